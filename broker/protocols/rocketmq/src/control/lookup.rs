//! Requests for messages by key or by id, for held messages, and for where one stands with a group.

use ringmq_access::{Actions, Identity};
use ringmq_cluster::progress::{DeliveryState, HeldCount};
use ringmq_control::Control;
use ringmq_control::held::{Found, Wanted};
use ringmq_control::lookups::KeyQuery;
use ringmq_engine::LogCommand;
use ringmq_records::Record;
use ringmq_remoting::Command;
use ringmq_remoting::body::{MessageProgress, SubscriptionData};
use ringmq_remoting::code::response;
use ringmq_remoting::limits::MAX_FRAME_BYTES;
use ringmq_store::{Now, PhysicalOffset, QueueOffset};

use super::clients::Clients;
use super::consumers::SHOWN_CHARS;
use super::{Answer, json, named_topic, offsets_of, success};
use crate::rejection::Rejection;

/// RocketMQ's `maxMsgsNumBatch`.
const MAX_FOUND: usize = 64;
/// RocketMQ's `defaultQueryMaxNum`.
const MAX_FOUND_BY_UNIQUE_KEY: usize = 32;
/// Leaves room in a frame for its header.
const MAX_FOUND_BYTES: usize = MAX_FRAME_BYTES - (64 << 10);

/// Checks the user's rights to the topic of a record, which the request did not name.
pub(super) fn demand_reading(
    control: &Control,
    who: &Identity<'_>,
    actions: Actions,
    record: &[u8],
) -> Result<(), Rejection> {
    let topic = Record::parse(record).map_or(&[][..], |record| record.topic());
    let catalog = control.shared.catalog();
    // Without the topic, nothing tells whose alias the record has.
    let topic = catalog.topic_known_as(&String::from_utf8_lossy(topic));
    let topic = topic.ok_or_else(|| Rejection::system("that message's topic has been deleted"))?;
    Ok(who.demand_unnamed(actions, topic.name())?)
}

pub(super) async fn by_key(control: &Control, request: &Command) -> Answer {
    let query = KeyQuery {
        topic: request.required("topic")?,
        key: request.required("key")?,
        store_times: request.required("beginTimestamp")?..=request.required("endTimestamp")?,
        max_records: match request.optional("_UNIQUE_KEY_QUERY")? {
            Some(true) => MAX_FOUND_BY_UNIQUE_KEY,
            _ => usize::try_from(request.required::<i32>("maxNum")?)
                .map_err(|_| Rejection::invalid("maxNum must not be negative"))?
                .min(MAX_FOUND),
        },
        max_bytes: MAX_FOUND_BYTES,
    };
    let (records, unsearched) = control.lookups.by_key(query).await?;
    // A client that cannot read `unsearchedUpTo` would take an empty answer for a whole one.
    let takes_part = request.optional("takesPart")? == Some(true);
    if let Some(time) = unsearched.filter(|_| records.is_empty() && !takes_part) {
        return Err(Rejection::system(format!(
            "Kafka's keys are not indexed, and no record since {time} (in Unix milliseconds) has \
             this one; search again, up to that time"
        )));
    }
    let why_none = match control.shared.config.message_index_enable {
        true => "no message has this key in this time range",
        false => "no message is indexed under this key; messageIndexEnable is false",
    };
    let response = match records.is_empty() && unsearched.is_none() {
        true => request.response(response::QUERY_NOT_FOUND).with_remark(why_none),
        false => success(request).with_body(Vec::from_iter(records.into_iter().rev().flatten())),
    };
    let response =
        unsearched.into_iter().fold(response, |it, time| it.with("unsearchedUpTo", time));
    // The index is never behind the log, and it has no single position to report.
    Ok(response
        .with("indexLastUpdateTimestamp", Now::read().unix_millis)
        .with("indexLastUpdatePhyoffset", 0))
}

pub(super) async fn by_offset(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    let record = control.lookups.stored_record(request.required("offset")?).await?;
    demand_reading(control, who, Actions::SUB | Actions::GET, &record)?;
    Ok(success(request).with_body(record))
}

/// A count for each queue of the topic, or without a topic one for the whole broker.
pub(super) async fn count_held(control: &Control, request: &Command) -> Answer {
    if request.get("topic").is_none() {
        let catalog = control.shared.catalog();
        let counts = control.held.count(catalog.topics().flat_map(|topic| &topic.queues)).await?;
        return json(request, &[counts.into_values().sum::<HeldCount>()]);
    }
    let topic = named_topic(control, request)?;
    let counts = control.held.count(&topic.queues).await?;
    let each = topic.queues.iter().map(|queue| counts.get(queue).copied().unwrap_or_default());
    json(request, &Vec::from_iter(each))
}

pub(super) async fn find_held(control: &Control, request: &Command) -> Answer {
    let topic = named_topic(control, request)?;
    let wanted = match request.get("id") {
        Some(id) => Wanted::Id(id.into()),
        None => Wanted::Origin(PhysicalOffset::unpack(request.required("offset")?)),
    };
    let Found { record, due } = (control.held.find(&topic.queues, wanted).await?)
        .ok_or_else(|| Rejection::new(response::QUERY_NOT_FOUND, "no such message is held"))?;
    Ok(due.into_iter().fold(success(request).with_body(record), |it, due| it.with("due", due)))
}

pub(super) async fn progress(control: &Control, clients: &Clients, request: &Command) -> Answer {
    let (topic, name) = (named_topic(control, request)?, request.required("group")?);
    let queue = topic.queue(request.required("queueId")?, topic.queues.len())?;
    let (group, offset) = (offsets_of(control, name), QueueOffset(request.required("offset")?));
    let command = |reply| LogCommand::DeliveryState { queue: queue.id, group, offset, reply };
    let mut state = control.shared.ask(queue.log, command).await?;

    let first = topic.queues[0];
    let command = |reply| LogCommand::SavedFilter { queue: first.id, group, reply };
    let saved = control.shared.ask(first.log, command).await?;
    let consumers = clients.consumers();
    let live = consumers.shown_subscriptions(name).and_then(|it| it.get(topic.name()));
    let mut subscription = live.cloned().or_else(|| serde_json::from_slice(&saved?).ok());
    // Only the start of a long filter is kept, which cannot tell what the group was given.
    let is_cut = |it: &mut SubscriptionData| it.sub_string.chars().count() >= SHOWN_CHARS;
    if subscription.take_if(is_cut).is_some() && state == DeliveryState::Passed {
        state = DeliveryState::Unknown;
    }
    json(request, &MessageProgress { state, subscription })
}
