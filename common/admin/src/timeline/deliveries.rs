//! Where a message stands with each group that reads its topic.

use ringmq_client::{Broker, HeldId};
use ringmq_cluster::progress::DeliveryState;
use ringmq_records::{TagFilter, name, properties, sql};
use ringmq_remoting::body::{MessageProgress, SubscriptionData};
use ringmq_remoting::code::response::NO_PERMISSION;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Event, EventKind, MAX_COPIES};
use crate::humanize::count;
use crate::metadata::ClusterMetadata;
use crate::nodes::if_supported;
use crate::search::MAX_LIMIT;
use crate::{Admin, Error, Message, Reader, Result, Search, time};

const MAX_GROUPS: usize = 200;

/// Where the message stands with one group.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Fate)]
pub struct GroupDelivery {
    pub group: String,
    pub state: State,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    InFlight,
    /// The group has read its way past it, and has not asked for a retry.
    Consumed,
    /// The group has failed on it, and its next retry is not due yet.
    Retrying,
    /// The group started after it, or was moved past it.
    Skipped,
    Filtered,
    DeadLetter,
    Unknown,
}

fn is_filtered_out(subscription: &SubscriptionData, message: &Message) -> bool {
    let expression = &subscription.sub_string;
    if subscription.filters_by_tag() {
        return subscription.tag_filter().is_ok_and(|filter| !filter.is_all())
            && TagFilter::tags(expression).all(|tag| Some(tag) != message.tag.as_deref());
    }
    let mut stored = Vec::new();
    for (name, value) in &message.properties {
        properties::push(&mut stored, name.as_bytes(), value.as_bytes());
    }
    sql::Expression::parse(expression).is_ok_and(|filter| !filter.matches(&stored))
}

/// The event for a copy of the message: a retry or a dead letter.
fn event(group: &str, copy: &Message) -> Event {
    let (kind, text) = match copy.tries.max(0) as u64 {
        tries if name::is_dlq_topic(&copy.topic) => {
            (EventKind::DeadLetter, format!("given up after {}", count(tries, "attempt")))
        }
        0 => (EventKind::Retried, "resent from the dead letters".into()),
        tries => (EventKind::Retried, format!("retry {tries} fell due")),
    };
    Event { unix_millis: copy.store_timestamp, kind, group: Some(group.into()), text }
}

/// RocketMQ has only the group's offsets to go by.
async fn progress(broker: &Broker, group: &str, copy: &Message) -> Result<MessageProgress> {
    let queue = copy.queue();
    if let Some(known) =
        if_supported(broker.message_progress(group, &queue, copy.queue_offset).await)?
    {
        return Ok(known);
    }
    let mut offsets = broker.consume_stats(group, Some(&copy.topic)).await?.offset_table.0;
    let state = match offsets.remove(&queue).unwrap_or_default() {
        it if it.consumer_offset > copy.queue_offset => DeliveryState::Passed,
        it if it.pull_offset > copy.queue_offset => DeliveryState::InFlight,
        _ => DeliveryState::Waiting,
    };
    let members = broker.members(group).await?;
    let subscription = members.and_then(|mut it| it.subscription_table.remove(&copy.topic));
    Ok(MessageProgress { state, subscription })
}

impl Admin {
    /// Where the message stands with each group. Adds its retries and dead letters to `events`.
    pub(super) async fn deliveries(
        &self,
        metadata: &ClusterMetadata,
        message: &Message,
        events: &mut Vec<Event>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<GroupDelivery>> {
        let (mut readers, mut deliveries) = (metadata.users_readers(), Vec::new());
        if readers.len() > MAX_GROUPS {
            warnings
                .push(format!("only the first {MAX_GROUPS} of {} groups are shown", readers.len()));
            readers.truncate(MAX_GROUPS);
        }
        let routed = self.cluster.name_servers().topics().await?;
        for reader in readers {
            let (state, text) =
                match self.delivery(metadata, &reader, message, &routed, events).await {
                    Ok(delivery) => delivery,
                    Err(Error::Client(why)) if why.code() == Some(NO_PERMISSION) => (
                        State::Unknown,
                        "this user may not read its retries or dead letters".into(),
                    ),
                    Err(why) => (State::Unknown, why.to_string()),
                };
            deliveries.push(GroupDelivery { group: reader.group, state, text });
        }
        Ok(deliveries)
    }

    async fn delivery(
        &self,
        metadata: &ClusterMetadata,
        Reader { group, lag, .. }: &Reader,
        message: &Message,
        routed: &[String],
        events: &mut Vec<Event>,
    ) -> Result<(State, String)> {
        let (retries, dlq) = (name::retry_topic(group), name::dlq_topic(group));
        let (mut pending, mut copies) = (None, Vec::new());
        if routed.contains(&retries) {
            // Before the queues, so that a retry which falls due in between is not missed.
            pending = self.find_held(&retries, HeldId::Message(&message.id)).await?;
            copies = self.copies(&retries, message).await?;
        }
        if routed.contains(&dlq) {
            copies.extend(self.copies(&dlq, message).await?);
            copies
                .extend(self.copies(&name::pop_retry_topic(group, &message.topic), message).await?);
        }
        // Within one millisecond, a resent copy is later than its dead letter.
        copies.sort_by_key(|it| (it.store_timestamp, it.tries == 0, it.topic == dlq));
        events.extend(copies.iter().map(|copy| event(group, copy)));
        if let Some((_, held)) = pending {
            let due = time::Zone::new(None)?.show(held.due.unwrap_or_default());
            let retry = held.message.reconsume_times;
            return Ok((State::Retrying, format!("retry {retry} is due at {due}")));
        }
        let (state, text) = match copies.last().unwrap_or(message) {
            last if last.topic == dlq && !copies.is_empty() => {
                (State::DeadLetter, "it is a dead letter")
            }
            _ if lag.is_none() => (State::Unknown, "its members keep their own offsets"),
            last => self.state(metadata, group, last).await?,
        };
        Ok((state, text.into()))
    }

    /// The copies of a message in one of a group's topics, which need not exist.
    async fn copies(&self, topic: &str, message: &Message) -> Result<Vec<Message>> {
        let has_key = message.id != message.offset_id;
        let mut search = Search { max_body: Some(0), ..Search::default() };
        if has_key {
            (search.id, search.limit) = (Some(message.id.clone()), Some(MAX_COPIES));
        } else {
            // Without a unique key they are in no index.
            (search.from, search.limit) =
                (Some(message.store_timestamp.to_string()), Some(MAX_LIMIT));
        }
        let Some(mut found) = self.search_queues(topic, &search).await? else {
            return Ok(Vec::new());
        };
        if let Some(warning) = found.warnings.pop() {
            return Err(Error::Conflict(warning));
        }
        if found.more.is_some() && !has_key {
            let why = "it has no unique key, and the group has too many retries to look through";
            return Err(Error::Conflict(why.into()));
        }
        let is_copy = |it: &Message| it.properties.get("ORIGIN_MESSAGE_ID") == Some(&message.id);
        found.messages.retain(|it| has_key || is_copy(it));
        Ok(found.messages)
    }

    async fn state(
        &self,
        metadata: &ClusterMetadata,
        group: &str,
        copy: &Message,
    ) -> Result<(State, &'static str)> {
        let Some(host) = metadata.hosts.iter().find(|host| host.node.name == copy.broker) else {
            return Ok((State::Unknown, "its broker does not answer"));
        };
        let progress = progress(&self.broker(&host.node).await?, group, copy).await?;
        Ok(match progress.state {
            _ if progress.subscription.is_some_and(|it| is_filtered_out(&it, copy)) => {
                (State::Filtered, "the group's present filter leaves it out")
            }
            DeliveryState::Passed => (State::Consumed, "the group has read past it"),
            DeliveryState::Skipped => {
                (State::Skipped, "the group started after it, or was moved past it")
            }
            DeliveryState::InFlight => (State::InFlight, "it is delivered, and not yet committed"),
            DeliveryState::Waiting => (State::Waiting, "the group has not got this far"),
            DeliveryState::Unknown => (
                State::Unknown,
                "the group is past it, and has been moved too often or has too long a filter to tell how",
            ),
        })
    }
}
