//! What has become of one message, from its send to each group that reads its topic.

use std::collections::BTreeMap;

use ringmq_protocol::body::MessageQueue;
use ringmq_protocol::{Excerpt, TagFilter, name};
use serde::Serialize;
use utoipa::ToSchema;

use crate::census::Census;
use crate::{Admin, Error, Message, Result, Search};

const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// Of each kind.
const MAX_COPIES: usize = 200;
const MAX_GROUPS: usize = 200;

#[derive(Debug, Serialize, ToSchema)]
pub struct Timeline {
    pub message: Message,
    /// In the order of their times.
    pub events: Vec<Event>,
    pub fates: Vec<Fate>,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Event {
    pub unix_millis: i64,
    pub kind: EventKind,
    pub group: Option<String>,
    pub text: String,
}

/// `consumed` and `failed` are known only from a consumer that has tracing on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Sent,
    Stored,
    Consumed,
    Failed,
    Retried,
    DeadLetter,
}

/// Where the message stands with one group.
#[derive(Debug, Serialize, ToSchema)]
pub struct Fate {
    pub group: String,
    pub state: State,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    InFlight,
    /// The group's offset is past it. A retry that is not due yet looks the same.
    Consumed,
    Filtered,
    DeadLetter,
    Unknown,
}

/// It is stored, and will join its queue at its time or its commit.
fn is_held(message: &Message, queued: &[Message]) -> bool {
    queued.iter().all(|it| it.offset_id != message.offset_id)
}

/// A trace has records that end in U+0002, with U+0001 between their fields.
fn traced(trace: &Message, id: &str) -> Vec<Event> {
    let event = |record: &str| {
        let fields = Vec::from_iter(record.split('\u{1}'));
        let ["SubAfter", _, message, millis, succeeded, _, _, rest @ ..] = &fields[..] else {
            return None;
        };
        let (kind, verb) = if *succeeded == "true" {
            (EventKind::Consumed, "consumed")
        } else {
            (EventKind::Failed, "failed")
        };
        (*message == id).then(|| Event {
            unix_millis: rest
                .first()
                .and_then(|at| at.parse().ok())
                .unwrap_or(trace.born_timestamp),
            kind,
            group: rest.get(1).map(|group| group.to_string()),
            text: format!("{verb} in {millis} ms, at {}", trace.born_host),
        })
    };
    trace.body.iter().flat_map(|body| body.split('\u{2}')).filter_map(event).collect()
}

impl Admin {
    pub async fn timeline(
        &self,
        topic: &str,
        id: &str,
        max_body: Option<usize>,
    ) -> Result<Timeline> {
        let by_id = Search { id: Some(id.into()), max_body, ..Search::default() };
        let found = self.search(topic, &by_id).await?;
        let Some(mut message) = found.messages.into_iter().next() else {
            return Err(Error::NotFound(format!(
                "{topic} has no message with the id {}{}; it may have expired, and one that waits for its time or its commit is found only by its offset id",
                Excerpt::of(id),
                found.warnings.first().map(|it| format!(" ({it})")).unwrap_or_default(),
            )));
        };
        let (census, mut warnings) = (self.topic_census(topic).await?, found.warnings);
        let queued = self.copies(topic, &message.id, max_body, &mut warnings).await;
        let waits = ["TIMER_OUT_MS", "TRAN_MSG", "DELAY"]
            .iter()
            .any(|it| message.properties.contains_key(*it));
        let is_held = waits && is_held(&message, &queued);
        let text = format!("sent from {}", message.born_host);
        let mut events = vec![Event {
            unix_millis: message.born_timestamp,
            kind: EventKind::Sent,
            group: None,
            text,
        }];
        let mut stored = |it: &Message, text| {
            events.push(Event {
                unix_millis: it.store_timestamp,
                kind: EventKind::Stored,
                group: None,
                text,
            })
        };
        if is_held {
            stored(&message, format!("held on {} for its time or its commit", message.broker));
        }
        for copy in
            if queued.is_empty() && !is_held { std::slice::from_ref(&message) } else { &queued }
        {
            stored(
                copy,
                format!(
                    "stored on {}, in queue {} at offset {}",
                    copy.broker, copy.queue_id, copy.queue_offset
                ),
            );
        }
        let mut fates = Vec::new();
        if !is_held || !queued.is_empty() {
            message = if is_held { queued[0].clone() } else { message };
            fates = self.fates(&census, &message, &mut events, &mut warnings).await?;
        }
        let by_key =
            Search { key: Some(message.id.clone()), limit: Some(MAX_COPIES), ..Search::default() };
        if let Ok(traces) = self.search(TRACE_TOPIC, &by_key).await {
            events.extend(traces.messages.iter().flat_map(|trace| traced(trace, &message.id)));
        }
        // The producer's clock may be ahead.
        events[1..].sort_by_key(|event| event.unix_millis);
        warnings.dedup();
        Ok(Timeline { message, events, fates, warnings })
    }

    /// Those with this id in a topic that need not exist.
    async fn copies(
        &self,
        topic: &str,
        id: &str,
        max_body: Option<usize>,
        warnings: &mut Vec<String>,
    ) -> Vec<Message> {
        let search =
            Search { id: Some(id.into()), limit: Some(MAX_COPIES), max_body, ..Search::default() };
        match self.search(topic, &search).await {
            Ok(found) => {
                warnings.extend(found.more.map(|more| format!("{topic}: {more}")));
                found.messages
            }
            Err(Error::NotFound(_)) => Vec::new(),
            Err(why) => {
                warnings.push(format!("{topic} is left out: {why}"));
                Vec::new()
            }
        }
    }

    async fn fates(
        &self,
        census: &Census,
        message: &Message,
        events: &mut Vec<Event>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Fate>> {
        let (mut readers, mut fates) = (census.users_readers(), Vec::new());
        if readers.len() > MAX_GROUPS {
            warnings
                .push(format!("only the first {MAX_GROUPS} of {} groups are shown", readers.len()));
            readers.truncate(MAX_GROUPS);
        }
        let topics = self.cluster.name_servers().topics().await?;
        for reader in readers {
            let (group, mut copies) = (reader.group, BTreeMap::new());
            for (topic, kind) in [
                (name::retry_topic(&group), EventKind::Retried),
                (name::dlq_topic(&group), EventKind::DeadLetter),
            ] {
                if topics.contains(&topic) {
                    for copy in self.copies(&topic, &message.id, Some(0), warnings).await {
                        copies.insert((copy.store_timestamp, copy.offset_id.clone()), (kind, copy));
                    }
                }
            }
            for (kind, copy) in copies.values() {
                let text = match (kind, copy.tries) {
                    (EventKind::DeadLetter, tries) => format!(
                        "given up after {}",
                        crate::words::count(tries.max(0) as u64, "attempt")
                    ),
                    (_, 0) => "resent from the dead letters".into(),
                    (_, tries) => format!("retry {tries} fell due"),
                };
                events.push(Event {
                    unix_millis: copy.store_timestamp,
                    kind: *kind,
                    group: Some(group.clone()),
                    text,
                });
            }
            let (state, text) = match copies.values().next_back() {
                Some((EventKind::DeadLetter, _)) => (State::DeadLetter, "it is a dead letter"),
                _ if reader.lag.is_none() => (State::Unknown, "its members keep their own offsets"),
                last => self.state(census, &group, last.map_or(message, |(_, copy)| copy)).await?,
            };
            fates.push(Fate { group, state, text: text.into() });
        }
        Ok(fates)
    }

    async fn state(
        &self,
        census: &Census,
        group: &str,
        copy: &Message,
    ) -> Result<(State, &'static str)> {
        let Some(part) = census.parts.iter().find(|part| part.site.name == copy.broker) else {
            return Ok((State::Unknown, "its broker does not answer"));
        };
        let broker = self.broker(&part.site).await?;
        let queue = MessageQueue {
            broker_name: copy.broker.clone(),
            queue_id: copy.queue_id as i32,
            topic: copy.topic.clone(),
        };
        let offsets =
            broker.consume_stats(group, Some(&copy.topic)).await?.offset_table.0.remove(&queue);
        let filter = broker
            .members(group)
            .await?
            .and_then(|mut it| it.subscription_table.remove(&copy.topic));
        let is_filtered = filter.is_some_and(|it| {
            it.filters_by_tag()
                && it.tag_filter().is_ok_and(|filter| !filter.is_all())
                && TagFilter::tags(&it.sub_string).all(|tag| Some(tag) != copy.tag.as_deref())
        });
        Ok(match offsets.unwrap_or_default() {
            _ if is_filtered => (State::Filtered, "the group subscribes to other tags"),
            it if it.consumer_offset > copy.queue_offset => {
                (State::Consumed, "the group's offset is past it")
            }
            it if it.pull_offset > copy.queue_offset => {
                (State::InFlight, "it is delivered, and not yet committed")
            }
            _ => (State::Waiting, "the group has not got this far"),
        })
    }
}
