//! What has become of one message, from its send to each group that reads its topic.

mod deliveries;

use deliveries::GroupDelivery;
use ringmq_client::HeldId;
use ringmq_records::{Excerpt, OffsetId};
use serde::Serialize;
use utoipa::ToSchema;

use crate::nodes::is_unsupported;
use crate::{Admin, Error, Message, Result, Search, time};

const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// The most retries, dead letters or traces of one message that are looked up.
const MAX_COPIES: usize = 200;

#[derive(Debug, Serialize, ToSchema)]
pub struct Timeline {
    pub message: Message,
    /// In the order of their times.
    pub events: Vec<Event>,
    #[serde(rename = "fates")]
    pub deliveries: Vec<GroupDelivery>,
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

/// What a message that was stored for later still waits for.
enum Hold {
    Timer(i64),
    Transaction,
    Over,
    Unknown,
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
        let at = rest.first().and_then(|at| at.parse().ok());
        (*message == id).then(|| Event {
            unix_millis: at.unwrap_or(trace.born_timestamp),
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
                "{topic} has no message with the id {}{}; it may have expired",
                Excerpt::of(id),
                found.warnings.first().map(|it| format!(" ({it})")).unwrap_or_default(),
            )));
        };
        let (metadata, mut warnings) = (self.topic_metadata(topic).await?, found.warnings);
        let waits = ["TIMER_OUT_MS", "TRAN_MSG", "DELAY"]
            .iter()
            .any(|it| message.properties.contains_key(*it));
        // Before the queues, so that one which is delivered in between is not missed.
        let hold = if waits { self.hold_of(&message, &mut warnings).await } else { Hold::Over };
        message.is_held = matches!(hold, Hold::Timer(_) | Hold::Transaction);
        let mut queued = Vec::new();
        if !message.is_held {
            let by_id = Search { id: Some(message.id.clone()), limit: Some(MAX_COPIES), ..by_id };
            if let Some(found) = self.search_queues(topic, &by_id).await? {
                warnings.extend(found.more.map(|more| format!("{topic}: {more}")));
                queued = found.messages;
            }
        }
        let was_held = waits && queued.iter().all(|it| it.offset_id != message.offset_id);
        let event = |unix_millis, kind, text| Event { unix_millis, kind, group: None, text };
        // Kafka's records do not say where they are from, and have the broker's address for that.
        let store_host = message.offset_id.parse::<OffsetId>().map(|id| id.store_host.to_string());
        let text = match store_host.is_ok_and(|host| host == message.born_host) {
            true => "sent by a Kafka client".into(),
            false => format!("sent from {}", message.born_host),
        };
        let mut events = vec![event(message.born_timestamp, EventKind::Sent, text)];
        let mut stored =
            |it: &Message, text| events.push(event(it.store_timestamp, EventKind::Stored, text));
        if was_held {
            let until = match hold {
                Hold::Timer(due) => format!("for {}", time::Zone::new(None)?.show(due)),
                Hold::Transaction => "for its commit".into(),
                Hold::Over if queued.is_empty() && warnings.is_empty() => {
                    "and since recalled, rolled back or given up".into()
                }
                _ => "for its time or its commit".into(),
            };
            stored(&message, format!("held on {} {until}", message.broker));
        }
        let only = (queued.is_empty() && !was_held).then_some(&message);
        for copy @ Message { broker, queue_id, queue_offset, .. } in queued.iter().chain(only) {
            stored(
                copy,
                format!("stored on {broker}, in queue {queue_id} at offset {queue_offset}"),
            );
        }
        let mut deliveries = Vec::new();
        if !was_held || !queued.is_empty() {
            message = if was_held { queued[0].clone() } else { message };
            deliveries = self.deliveries(&metadata, &message, &mut events, &mut warnings).await?;
        }
        let by_key =
            Search { key: Some(message.id.clone()), limit: Some(MAX_COPIES), ..Search::default() };
        if let Ok(Some(traces)) = self.search_queues(TRACE_TOPIC, &by_key).await {
            events.extend(traces.messages.iter().flat_map(|trace| traced(trace, &message.id)));
        }
        // The producer's clock may be ahead.
        events[1..].sort_by_key(|event| event.unix_millis);
        warnings.dedup();
        Ok(Timeline { message, events, deliveries, warnings })
    }

    async fn hold_of(&self, message: &Message, warnings: &mut Vec<String>) -> Hold {
        let ask = async {
            let id = message.offset_id.parse::<OffsetId>().ok();
            let id = HeldId::PhysicalOffset(id.map_or(0, |id| id.physical_offset));
            let broker = self.cluster.broker_of(&message.queue()).await?;
            broker.find_held(&message.topic, id).await
        };
        match ask.await {
            Ok(Some(held)) => held.due.map_or(Hold::Transaction, Hold::Timer),
            Ok(None) => Hold::Over,
            Err(why) => {
                let warning = format!("whether it is still held is unknown: {why}");
                warnings.extend((!is_unsupported(&why)).then_some(warning));
                Hold::Unknown
            }
        }
    }
}
