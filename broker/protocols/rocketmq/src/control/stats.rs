//! What RocketMQ's tools ask about queues, offsets and traffic.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_access::{Identity, Kind};
use ringmq_control::Control;
use ringmq_control::metering::{DAY, HOUR, MINUTE};
use ringmq_engine::catalog::Topic;
use ringmq_engine::{Error, Probe, QueueStats};
use ringmq_records::{Excerpt, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::stats::{self as wire, ConsumeOffsets, ConsumeStats};
use ringmq_remoting::body::{self, MessageQueue, QueueTable, TopicList};
use ringmq_store::QueueOffset;
use serde::Serialize;
use serde_json::json;

use super::{Answer, named_topic, offsets_of, success};
use crate::rejection::Rejection;

const MAX_INDEX_ENTRIES: usize = 1024;

fn answer(request: &Command, body: &impl Serialize) -> Answer {
    Ok(success(request).with_body(body::encode_with_queue_keys(body)))
}

/// The first `count` queues of a topic, as `group` sees them.
async fn queues(
    control: &Control,
    topic: &Topic,
    count: u32,
    group: Option<&str>,
) -> Result<Vec<(MessageQueue, QueueStats)>, Error> {
    let group = group.map(|name| offsets_of(control, name));
    let probe = |&queue| Probe { queue, group, with_times: true };
    let probes = topic.first_queues(count).iter().map(probe);
    let queue = |queue_id| MessageQueue {
        broker_name: control.shared.config.broker_name.clone(),
        queue_id,
        topic: topic.name().into(),
    };
    Ok((0..).map(queue).zip(control.queues.probe(&Vec::from_iter(probes)).await?).collect())
}

pub(super) async fn topic(control: &Control, request: &Command) -> Answer {
    let topic = named_topic(control, request)?;
    let stats = |(queue, QueueStats { bounds, last_stored, .. })| {
        let (min_offset, max_offset) = (bounds.min.0, bounds.next.0);
        (queue, wire::QueueStats { min_offset, max_offset, last_update_timestamp: last_stored })
    };
    let queues = queues(control, &topic, topic.settings.queue_count(), None).await?;
    let topic_put_tps = control.metering.meters().flow(None, topic.name()).minute.messages;
    let offset_table = QueueTable(queues.into_iter().map(stats).collect());
    answer(request, &wire::TopicStatsTable { offset_table, topic_put_tps })
}

/// The topics in which a group has offsets. Tools ask for the route of each.
async fn topics_read_by(control: &Control, group: &str) -> Result<BTreeSet<String>, Error> {
    let id = offsets_of(control, group);
    let mut topics =
        control.queues.topics_with_offsets(Some(id)).await?.remove(&id).unwrap_or_default();
    topics.retain(|topic| name::popped_beside(topic).is_none());
    Ok(topics)
}

async fn progress(
    control: &Control,
    group: &str,
    topics: &BTreeSet<String>,
) -> Result<ConsumeStats, Error> {
    let (catalog, mut stats) = (control.shared.catalog(), ConsumeStats::default());
    for topic in topics.iter().filter_map(|name| catalog.topic(name)) {
        for (queue, probed) in
            queues(control, topic, topic.settings.read_queues, Some(group)).await?
        {
            let consumer_offset = probed.committed.map_or(0, |it| it.0);
            let offsets = ConsumeOffsets {
                broker_offset: probed.bounds.next.0,
                consumer_offset,
                pull_offset: consumer_offset.max(probed.delivered_to.0),
                last_timestamp: probed.last_consumed_stored,
                backlog: Some(probed.backlog),
            };
            stats.offset_table.0.insert(queue, offsets);
        }
        if let Some(id) = catalog.offsets_of(group) {
            let flow = control.metering.meters().flow(Some(id), topic.name());
            stats.consume_tps += flow.minute.messages;
        }
    }
    Ok(stats)
}

pub(super) async fn consumption(
    control: &Control,
    who: &Identity<'_>,
    request: &Command,
) -> Answer {
    let group = request.required("consumerGroup")?;
    let given = |field| request.get(field).filter(|it| !it.trim().is_empty());
    let mut topics = match given("topicList").or(given("topic")) {
        Some(list) => {
            let catalog = control.shared.catalog();
            list.split(';').map(|it| catalog.real_name(it).into()).collect()
        }
        None => topics_read_by(control, group).await?,
    };
    topics.retain(|topic| who.sees(Kind::Topic, topic));
    answer(request, &progress(control, group, &topics).await?)
}

pub(super) async fn all_consumption(control: &Control, request: &Command) -> Answer {
    #[derive(Default, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct List {
        broker_addr: String,
        consume_stats_list: Vec<BTreeMap<String, Vec<ConsumeStats>>>,
        total_diff: i64,
        total_inflight_diff: i64,
    }
    let (catalog, only_ordered) =
        (control.shared.catalog(), request.optional("isOrder")? == Some(true));
    let mut list = List { broker_addr: control.shared.config.advertised_addr(), ..List::default() };
    for (group, mut topics) in readers(control).await? {
        let subscriptions = catalog.subscriptions(&group);
        topics.retain(|name| {
            catalog.topic(name).is_some_and(|topic| topic.settings.is_ordered || !only_ordered)
                && subscriptions.is_none_or(|it| it.topics.contains_key(name))
        });
        let mut each = Vec::new();
        for topic in topics {
            each.push(progress(control, &group, &[topic].into()).await?);
        }
        for queue in each.iter().flat_map(|stats| stats.offset_table.0.values()) {
            let beyond = |offset: u64| offset as i64 - queue.consumer_offset as i64;
            list.total_diff = list.total_diff.saturating_add(beyond(queue.broker_offset));
            list.total_inflight_diff += beyond(queue.pull_offset);
        }
        list.consume_stats_list.push([(group, each)].into());
    }
    answer(request, &list)
}

/// The topics in which each group has offsets, without the groups that undo rewinds.
async fn readers(control: &Control) -> Result<BTreeMap<String, BTreeSet<String>>, Error> {
    let (catalog, mut topics) =
        (control.shared.catalog(), control.queues.topics_with_offsets(None).await?);
    let groups = catalog.groups().filter(|it| !name::is_undo_group(it.name()));
    Ok(groups.map(|it| (it.name().into(), topics.remove(&it.id).unwrap_or_default())).collect())
}

pub(super) async fn all_offsets(control: &Control, request: &Command) -> Answer {
    let (catalog, mut table) = (control.shared.catalog(), BTreeMap::new());
    for (group, topics) in readers(control).await? {
        for topic in topics.iter().filter_map(|name| catalog.topic(name)) {
            let queues = queues(control, topic, u32::MAX, Some(&group)).await?.into_iter();
            let offsets = queues.filter_map(|(queue, it)| Some((queue.queue_id, it.committed?.0)));
            table.insert(format!("{}@{group}", topic.name()), BTreeMap::from_iter(offsets));
        }
    }
    let table = BTreeMap::from([("offsetTable", table)]);
    Ok(success(request).with_body(body::encode_with_bare_keys(&table)))
}

pub(super) async fn groups_of_topic(
    control: &Control,
    who: &Identity<'_>,
    request: &Command,
) -> Answer {
    let topic: &str = request.required("topic")?;
    let offsets = match control.shared.catalog().topic(topic) {
        Some(topic) => control.queues.offsets_in(topic).await?,
        None => Default::default(),
    };
    let readers = control.stats.readers(topic, &offsets);
    let names = readers.iter().map(|group| group.name());
    let seen = names.filter(|name| !name::is_undo_group(name) && who.sees(Kind::Group, name));
    answer(request, &json!({ "groupList": BTreeSet::from_iter(seen) }))
}

pub(super) async fn topics_of_group(
    control: &Control,
    who: &Identity<'_>,
    request: &Command,
) -> Answer {
    let topics = topics_read_by(control, request.required("group")?).await?.into_iter();
    let seen = topics.filter(|topic| who.sees(Kind::Topic, topic));
    let topic_list = seen.map(|topic| name::alias(&topic).into()).collect();
    answer(
        request,
        &TopicList { topic_list, broker_addr: Some(control.shared.config.advertised_addr()) },
    )
}

pub(super) async fn time_spans(control: &Control, request: &Command) -> Answer {
    let (topic, group) = (named_topic(control, request)?, request.required("group")?);
    let span = |(queue, it): (MessageQueue, QueueStats)| {
        let has_consumed = it.committed > Some(QueueOffset::ZERO);
        let consumed = if has_consumed { it.last_consumed_stored } else { it.first_stored };
        let [first, last, consumed] =
            [it.first_stored, it.last_stored, consumed].map(|at| if at == 0 { -1 } else { at });
        json!({
            "messageQueue": queue,
            "minTimeStamp": first,
            "maxTimeStamp": last,
            "consumeTimeStamp": consumed,
            "delayTime": it.backlog.millis,
        })
    };
    let queues = queues(control, &topic, topic.settings.write_queues, Some(group)).await?;
    answer(request, &json!({ "consumeTimeSpanSet": Vec::from_iter(queues.into_iter().map(span)) }))
}

pub(super) async fn index_entries(control: &Control, request: &Command) -> Answer {
    let topic = named_topic(control, request)?;
    let queue = topic.queue(request.required("queueId")?, topic.queue_count())?;
    let from = QueueOffset(request.required("index")?);
    let count = (request.required::<u32>("count")? as usize).min(MAX_INDEX_ENTRIES);
    let entries = control.queues.index_entries(queue, from, count).await?;
    let data = Vec::from_iter(entries.iter().map(
        |it| json!({ "physicOffset": it.at.pack(), "physicSize": it.len, "tagsCode": it.tag_hash }),
    ));
    let bounds = control.queues.bounds(queue).await?;
    let (min, max) = (bounds.min.0, bounds.next.0);
    answer(request, &json!({ "minQueueIndex": min, "maxQueueIndex": max, "queueData": data }))
}

pub(super) async fn traffic(control: &Control, request: &Command) -> Answer {
    let (kind, key): (&str, &str) = (request.required("statsName")?, request.required("statsKey")?);
    control.metering.collect().await;
    let (catalog, meters) = (control.shared.catalog(), control.metering.meters());
    let (subject, unit) = kind.rsplit_once('_').unwrap_or_default();
    let delivered = |topic: &str, group| {
        meters.delivered.meter(Some(catalog.offsets_of(group)?), catalog.real_name(topic))
    };
    let meter = match subject {
        "TOPIC_PUT" => meters.received.meter(None, catalog.real_name(key)),
        "BROKER_PUT" => Some(&meters.received.all),
        "BROKER_GET" => Some(&meters.delivered.all),
        "GROUP_GET" => key.split_once('@').and_then(|(topic, group)| delivered(topic, group)),
        "SNDBCK_PUT" => (key.split_once('@'))
            .and_then(|(_, group)| meters.received.meter(None, &name::retry_topic(group))),
        _ => None,
    };
    let meter = meter.filter(|_| matches!(unit, "NUMS" | "SIZE")).ok_or_else(|| {
        // RocketMQ's words.
        Rejection::system(format!(
            "The stats <{}> <{}> not exist",
            Excerpt::of(kind),
            Excerpt::of(key)
        ))
    })?;
    let [minute, hour, day] = [MINUTE, HOUR, DAY].map(|window| {
        let (totals, seconds) = meter.within(window, meters.now);
        let sum = if unit == "SIZE" { totals.bytes } else { totals.messages };
        let average = sum as f64 / totals.requests.max(1) as f64;
        json!({ "sum": sum, "tps": sum as f64 / seconds, "avgpt": average })
    });
    answer(request, &json!({ "statsMinute": minute, "statsHour": hour, "statsDay": day }))
}
