//! What RocketMQ's tools ask about queues, offsets and traffic.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_access::{Identity, Kind};
use ringmq_records::{Excerpt, name};
use ringmq_remoting::Command;
use ringmq_remoting::body::stats::{ConsumeOffsets, ConsumeStats, QueueStats, TopicStatsTable};
use ringmq_remoting::body::{self, MessageQueue, QueueTable, TopicList};
use ringmq_store::{Candidate, Limits, PhysicalOffset};
use serde::Serialize;
use serde_json::json;

use super::census::places;
use super::lookup::REBUILD_PATIENCE;
use super::meter::{DAY, HOUR, MINUTE};
use super::{Answer, Control, stopping, success};
use crate::catalog::{Group, Topic};
use crate::rejection::Rejection;
use crate::worker::{Probe, Probed};

const MAX_INDEX_ENTRIES: usize = 1024;

fn answer(request: &Command, body: &impl Serialize) -> Answer {
    Ok(success(request).with_body(body::encode_with_queue_keys(body)))
}

impl Control {
    /// The first `count` queues of a topic, as `group` sees them.
    async fn queues(
        &self,
        topic: &Topic,
        count: u32,
        group: Option<&str>,
    ) -> Result<Vec<(MessageQueue, Probed)>, Rejection> {
        let group = group.map(|name| self.catalog().offsets_of(name).unwrap_or(Group::STAND_IN));
        let probes =
            places(topic, count).iter().map(|&place| Probe { place, group, with_times: true });
        let queue = |queue_id| MessageQueue {
            broker_name: self.shared.config.broker_name.clone(),
            queue_id,
            topic: topic.config.topic_name.clone(),
        };
        Ok((0..).map(queue).zip(self.probe(&Vec::from_iter(probes)).await?).collect())
    }

    pub(super) fn named_topic(
        &self,
        request: &Command,
    ) -> Result<std::sync::Arc<Topic>, Rejection> {
        let name = request.required("topic")?;
        self.catalog().topic(name).cloned().ok_or_else(|| Rejection::no_topic(name))
    }

    pub(super) async fn topic_stats(&self, request: &Command) -> Answer {
        let topic = self.named_topic(request)?;
        let stats = |(queue, Probed { bounds, last_stored, .. })| {
            let (min_offset, max_offset) = (bounds.min.0, bounds.next.0);
            (queue, QueueStats { min_offset, max_offset, last_update_timestamp: last_stored })
        };
        let queues = self.queues(&topic, topic.config.queue_count(), None).await?;
        let topic_put_tps =
            self.meters.borrow().flow(None, &topic.config.topic_name).minute.messages;
        let offset_table = QueueTable(queues.into_iter().map(stats).collect());
        answer(request, &TopicStatsTable { offset_table, topic_put_tps })
    }

    /// The topics in which a group has offsets. Tools ask for the route of each.
    async fn topics_read_by(&self, group: &str) -> Result<BTreeSet<String>, Rejection> {
        let id = self.catalog().offsets_of(group).unwrap_or(Group::STAND_IN);
        let mut topics = self.topics_with_offsets(Some(id)).await?.remove(&id).unwrap_or_default();
        topics.retain(|topic| name::popped_beside(topic).is_none());
        Ok(topics)
    }

    async fn progress(
        &self,
        group: &str,
        topics: &BTreeSet<String>,
    ) -> Result<ConsumeStats, Rejection> {
        let (catalog, mut stats) = (self.catalog(), ConsumeStats::default());
        for topic in topics.iter().filter_map(|name| catalog.topic(name)) {
            for (queue, probed) in
                self.queues(topic, topic.config.read_queue_nums, Some(group)).await?
            {
                let consumer_offset = probed.offset.unwrap_or(0);
                let offsets = ConsumeOffsets {
                    broker_offset: probed.bounds.next.0,
                    consumer_offset,
                    pull_offset: consumer_offset.max(probed.pulled_to),
                    last_timestamp: probed.last_consumed_stored,
                    backlog: Some(probed.backlog),
                };
                stats.offset_table.0.insert(queue, offsets);
            }
            if let Some(id) = catalog.offsets_of(group) {
                let flow = self.meters.borrow().flow(Some(id), &topic.config.topic_name);
                stats.consume_tps += flow.minute.messages;
            }
        }
        Ok(stats)
    }

    pub(super) async fn consume_stats(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let group = request.required("consumerGroup")?;
        let given = |field| request.get(field).filter(|it| !it.trim().is_empty());
        let mut topics = match given("topicList").or(given("topic")) {
            Some(list) => list.split(';').map(String::from).collect(),
            None => self.topics_read_by(group).await?,
        };
        topics.retain(|topic| who.sees(Kind::Topic, topic));
        answer(request, &self.progress(group, &topics).await?)
    }

    pub(super) async fn all_consume_stats(&self, request: &Command) -> Answer {
        #[derive(Default, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct List {
            broker_addr: String,
            consume_stats_list: Vec<BTreeMap<String, Vec<ConsumeStats>>>,
            total_diff: i64,
            total_inflight_diff: i64,
        }
        let (catalog, only_ordered) = (self.catalog(), request.optional("isOrder")? == Some(true));
        let mut list =
            List { broker_addr: self.shared.config.advertised_addr(), ..List::default() };
        for (group, mut topics) in self.readers().await? {
            let subscriptions = catalog.subscriptions(&group);
            topics.retain(|name| {
                catalog.topic(name).is_some_and(|topic| topic.config.order || !only_ordered)
                    && subscriptions.is_none_or(|it| it.topics.contains_key(name))
            });
            let mut each = Vec::new();
            for topic in topics {
                each.push(self.progress(&group, &[topic].into()).await?);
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
    async fn readers(&self) -> Result<BTreeMap<String, BTreeSet<String>>, Rejection> {
        let (catalog, mut topics) = (self.catalog(), self.topics_with_offsets(None).await?);
        let groups = catalog.groups().filter(|it| !name::is_undo_group(&it.config.group_name));
        let entry =
            |it: &Group| (it.config.group_name.clone(), topics.remove(&it.id).unwrap_or_default());
        Ok(groups.map(entry).collect())
    }

    pub(super) async fn all_offsets(&self, request: &Command) -> Answer {
        let (catalog, mut table) = (self.catalog(), BTreeMap::new());
        for (group, topics) in self.readers().await? {
            for topic in topics.iter().filter_map(|name| catalog.topic(name)) {
                let queues = self.queues(topic, u32::MAX, Some(&group)).await?.into_iter();
                let offsets = queues.filter_map(|(queue, it)| Some((queue.queue_id, it.offset?)));
                table.insert(
                    format!("{}@{group}", topic.config.topic_name),
                    BTreeMap::from_iter(offsets),
                );
            }
        }
        let table = BTreeMap::from([("offsetTable", table)]);
        Ok(success(request).with_body(body::encode_with_bare_keys(&table)))
    }

    pub(super) async fn groups_of_topic(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let (topic, catalog) = (request.required::<&str>("topic")?, self.catalog());
        let mut readers = self.readers().await?;
        readers.retain(|group, topics| {
            topics.contains(topic)
                || catalog.subscriptions(group).is_some_and(|it| it.topics.contains_key(topic))
        });
        readers.retain(|group, _| who.sees(Kind::Group, group));
        answer(request, &json!({ "groupList": Vec::from_iter(readers.into_keys()) }))
    }

    pub(super) async fn topics_of_group(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let topics = self.topics_read_by(request.required("group")?).await?.into_iter();
        let topic_list = topics.filter(|topic| who.sees(Kind::Topic, topic)).collect();
        answer(
            request,
            &TopicList { topic_list, broker_addr: Some(self.shared.config.advertised_addr()) },
        )
    }

    pub(super) async fn time_spans(&self, request: &Command) -> Answer {
        let (topic, group) = (self.named_topic(request)?, request.required("group")?);
        let span = |(queue, it): (MessageQueue, Probed)| {
            let has_consumed = it.offset.is_some_and(|offset| offset > 0);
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
        let queues = self.queues(&topic, topic.config.write_queue_nums, Some(group)).await?;
        answer(
            request,
            &json!({ "consumeTimeSpanSet": Vec::from_iter(queues.into_iter().map(span)) }),
        )
    }

    pub(super) async fn index_entries(&self, request: &Command) -> Answer {
        let topic = self.named_topic(request)?;
        let place = topic.place(request.required("queueId")?, topic.queue_count())?;
        let from: u64 = request.required("index")?;
        let count = (request.required::<u32>("count")? as usize).min(MAX_INDEX_ENTRIES);
        let deadline = std::time::Instant::now() + REBUILD_PATIENCE;
        let mut entries = Vec::new();
        while std::time::Instant::now() < deadline {
            let (from, scanned) =
                (from.saturating_add(entries.len() as u64), count - entries.len());
            let read = self.shared.with_log(place.log, move |log, now| {
                let (limits, mut found) = (Limits { messages: 1, bytes: 0, scanned }, Vec::new());
                let note = |it: Candidate<'_, _>| {
                    let token = PhysicalOffset { log: place.log, position: it.position() };
                    found.push((token.pack(), it.extent().len, it.tag_hash()));
                    Ok(Some(false))
                };
                let read = log.read_chosen(
                    place.queue,
                    ringmq_store::QueueOffset(from),
                    limits,
                    note,
                    now,
                    &mut Vec::new(),
                );
                read.map(|_| (found, log.bounds(place.queue)))
            });
            match read.await.map_err(|_| stopping())? {
                Err(miss) => self.overcome(place.log, miss).await,
                Ok((found, _)) if !found.is_empty() => {
                    entries.extend(found.into_iter().take(scanned))
                }
                Ok((_, bounds)) => {
                    let entry = |&(at, size, tag)| json!({ "physicOffset": at, "physicSize": size, "tagsCode": tag });
                    let data = Vec::from_iter(entries.iter().map(entry));
                    let body = json!({ "minQueueIndex": bounds.min.0, "maxQueueIndex": bounds.next.0, "queueData": data });
                    return answer(request, &body);
                }
            }
        }
        Err(Rejection::system("the queue's index is being rebuilt; try again shortly"))
    }

    pub(super) async fn traffic_stats(&self, request: &Command) -> Answer {
        let (kind, key): (&str, &str) =
            (request.required("statsName")?, request.required("statsKey")?);
        self.collect_traffic().await;
        let (catalog, meters) = (self.catalog(), self.meters.borrow());
        let (subject, unit) = kind.rsplit_once('_').unwrap_or_default();
        let delivered =
            |topic: &str, group| meters.delivered.meter(Some(catalog.offsets_of(group)?), topic);
        let meter = match subject {
            "TOPIC_PUT" => meters.received.meter(None, key),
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
            json!({ "sum": sum, "tps": sum as f64 / seconds, "avgpt": sum as f64 / totals.requests.max(1) as f64 })
        });
        answer(request, &json!({ "statsMinute": minute, "statsHour": hour, "statsDay": day }))
    }
}
