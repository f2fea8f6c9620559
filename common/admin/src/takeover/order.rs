//! Keeping the order of an ordered topic's keys through a takeover.
//!
//! A producer picks a key's queue from all that can be written, so a takeover moves keys. If they
//! move only from the old broker to the new, the new one's queues are closed to consumers until the
//! old one's are read. If they would also move among queues that are being read, only a pause of
//! the producers keeps their order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ringmq_client::Broker;
use ringmq_cluster::{TopicSettings, perm};
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, TopicConfig, TopicRouteData};
use ringmq_remoting::code::request::{GET_CONSUMER_RUNNING_INFO, PUT_KV_CONFIG};
use serde::Deserialize;

use super::TakeoverOptions;
use crate::humanize::{count, some, span};
use crate::metadata::{BrokerMetadata, ClusterMetadata, Scope, topics_of};
use crate::plan::Phase;
use crate::{Admin, Error, Plan, Result, time};

/// The name servers' namespace for lists of a topic's queues, such as `a:8;b:8`. Producers use such
/// a list in place of the route's.
const QUEUE_LISTS: &str = "ORDER_TOPIC_CONFIG";

/// The ordered topics whose queues on the new broker are closed to consumers.
pub struct ClosedTopics {
    old: String,
    new: String,
    quiet_for: Duration,
    /// By topic, the sum of its queues' ends on the old broker, and since when that has stood.
    ends: BTreeMap<String, Option<(u64, Instant)>>,
    waiting_since: Option<Instant>,
}

impl ClosedTopics {
    pub fn names(&self) -> impl ExactSizeIterator<Item = &String> {
        self.ends.keys()
    }

    pub(super) fn contains(&self, topic: &str) -> bool {
        self.ends.contains_key(topic)
    }
}

/// The number of queues that producers write to, by broker.
fn write_queues(route: &TopicRouteData) -> BTreeMap<&str, u32> {
    match route.order_topic_conf.as_deref().filter(|list| !list.is_empty()) {
        Some(list) => {
            let entries = list.split(';').filter_map(|entry| entry.split_once(':'));
            entries.filter_map(|(broker, queues)| Some((broker, queues.parse().ok()?))).collect()
        }
        None => (route.queue_datas.iter())
            .filter(|it| perm::is_writable(it.perm) && it.write_queue_nums > 0)
            .map(|it| (&*it.broker_name, it.write_queue_nums))
            .collect(),
    }
}

/// The list with `new` in the place of `old`, or without `old` if it has both.
fn replace_in_list(list: &str, old: &str, new: &str) -> String {
    let entries = Vec::from_iter(list.split(';').filter_map(|entry| entry.split_once(':')));
    let has_new = entries.iter().any(|(broker, _)| *broker == new);
    let kept = entries.iter().filter(|(broker, _)| !has_new || *broker != old);
    let entry = |&(broker, queues): &(&str, &str)| {
        format!("{}:{queues}", if broker == old { new } else { broker })
    };
    Vec::from_iter(kept.map(entry)).join(";")
}

fn has_unread(host: &BrokerMetadata, metadata: &ClusterMetadata, topic: &str) -> bool {
    let groups = metadata.readers(topic).into_keys().filter_map(|group| host.groups.get(group));
    groups.filter_map(|group| group.topics.get(topic)?.backlog).any(|it| it.messages > 0)
}

/// RocketMQ does not say which groups lock queues, so one member of the group is asked.
async fn consumes_in_order(broker: &Broker, group: &str) -> Option<bool> {
    #[derive(Deserialize)]
    struct RunningInfo {
        properties: BTreeMap<String, serde_json::Value>,
    }
    let member = broker.members(group).await.ok()??.connection_set.into_iter().next()?;
    let request = Command::request(GET_CONSUMER_RUNNING_INFO)
        .with("consumerGroup", group)
        .with("clientId", member.client_id)
        .with("jstackEnable", false);
    let info: RunningInfo = body::decode(&broker.call(request).await.ok()?.body).ok()?;
    Some(info.properties.get("PROP_CONSUMEORDERLY")? == "true")
}

impl Admin {
    /// Decides which topics to close, and refuses a takeover that would reorder one. `closing` is
    /// the plan that takes the old broker out of the routes.
    pub(super) async fn plan_order(
        &self,
        [plan, closing]: [&mut Plan; 2],
        metadata: &ClusterMetadata,
        [from, to]: [&BrokerMetadata; 2],
        options: TakeoverOptions,
    ) -> Result<ClosedTopics> {
        let (old, new) = (&*from.node.name, &*to.node.name);
        let read_in_order = self.topics_read_in_order(from, plan).await?;
        let (mut closed, mut reordered, mut idle, mut busy) =
            (BTreeMap::new(), Vec::new(), Vec::new(), Vec::new());
        for (topic, stats) in from.topics.iter().filter(|(_, it)| !it.is_internal) {
            let was_readable = perm::is_readable(stats.config.perm);
            let is_readable = to.topics.get(topic).map(|it| perm::is_readable(it.config.perm));
            if !was_readable && is_readable == Some(true) && has_unread(from, metadata, topic) {
                return Err(Error::Conflict(format!(
                    "{topic} has unread messages on {old}, where consumers cannot read it; finish \
                     the takeover of {new} first, or give it `--access read-write` there"
                )));
            }
            // An interrupted takeover has left it so, and its consumers may have gone since.
            let is_closed = was_readable && is_readable == Some(false);
            if !(is_closed || metadata.is_ordered(topic) || read_in_order.contains(topic)) {
                continue;
            }
            let route = self.cluster.name_servers().route(topic).await?.unwrap_or_default();
            let (queues, list) = (write_queues(&route), route.order_topic_conf.as_deref());
            if let Some(list) = list.filter(|list| !list.is_empty() && queues.contains_key(old)) {
                self.replace_list(closing, topic, &replace_in_list(list, old, new));
            }
            let is_shared = queues.keys().any(|broker| ![old, new].contains(broker));
            let moves_only_to_new = match (queues.get(old), queues.get(new)) {
                (None, Some(_)) if is_closed => true,
                (None, Some(_)) => continue,
                (None, None) if !perm::is_writable(stats.config.perm) => continue,
                (Some(_), None) if list.is_some() => true,
                (Some(old), Some(new)) => old == new && !is_shared,
                (_, None) => !is_shared,
            };
            match (options.allows_reordering, moves_only_to_new && was_readable) {
                (true, _) => reordered.push(topic),
                (_, true) => _ = closed.insert(topic.clone(), None),
                _ if self.is_idle(metadata, topic, options.quiet_for).await? => idle.push(topic),
                _ => busy.push(topic),
            }
        }
        let quiet_for = span(options.quiet_for.as_millis() as u64);
        if !busy.is_empty() {
            return Err(Error::Conflict(format!(
                "the keys of {} would move among queues that are being read, and overtake their \
                 earlier messages; stop the producers for {quiet_for} and until all is consumed, \
                 or add --allow-reordering",
                some(busy)
            )));
        }
        if !closed.is_empty() {
            plan.steps.push(format!(
                "keep {} closed to consumers on {new} until read on {old}: {}",
                count(closed.len() as u64, "ordered topic"),
                some(closed.keys())
            ));
        }
        if !idle.is_empty() {
            plan.caution(format!("the keys of {} will move to other queues; keep the producers stopped until {old} is drained", some(idle)));
        }
        if !reordered.is_empty() {
            plan.caution(format!("the keys of ordered topics will move to other queues, and may overtake their earlier messages: {}", some(reordered)));
        }
        Ok(ClosedTopics {
            old: old.into(),
            new: new.into(),
            quiet_for: options.quiet_for,
            ends: closed,
            waiting_since: None,
        })
    }

    /// The topics that a RocketMQ broker's groups read in order, which its metadata does not show.
    async fn topics_read_in_order<'a>(
        &self,
        host: &'a BrokerMetadata,
        plan: &mut Plan,
    ) -> Result<BTreeSet<&'a String>> {
        let (mut topics, mut silent) = (BTreeSet::new(), Vec::new());
        if self.is_rocketmq(&host.node).await? {
            let broker = self.broker(&host.node).await?;
            for (name, group) in host.groups.iter().filter(|(_, group)| group.members > 0) {
                match consumes_in_order(&broker, name).await {
                    Some(true) => topics.extend(group.topics.keys()),
                    Some(false) => {}
                    None => silent.push(name),
                }
            }
        }
        if !silent.is_empty() {
            plan.caution(format!(
                "these groups did not say whether they read in order, so their topics' order is kept only if those are marked `order` or FIFO: {}",
                some(silent)
            ));
        }
        Ok(topics)
    }

    fn replace_list(&self, closing: &mut Plan, topic: &str, list: &str) {
        closing.steps.push(format!("set the {QUEUE_LISTS} of {topic} to {list}"));
        let request = Command::request(PUT_KV_CONFIG).with("namespace", QUEUE_LISTS);
        let request = request.with("key", topic).with("value", list);
        for address in self.cluster.name_servers().addresses() {
            closing.call(Phase::Prepare, &address, request.clone());
        }
    }

    /// Whether all of the topic is consumed, and nothing has been sent to it for `quiet_for`.
    async fn is_idle(
        &self,
        metadata: &ClusterMetadata,
        topic: &str,
        quiet_for: Duration,
    ) -> Result<bool> {
        let since = time::now() - quiet_for.as_millis() as i64;
        for (host, _) in metadata.topic_hosts(topic) {
            let queues =
                self.broker(&host.node).await?.topic_stats_table(topic).await?.offset_table.0;
            if has_unread(host, metadata, topic)
                || queues.values().any(|queue| queue.last_update_timestamp > since)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Opens each closed topic that the old broker has stopped taking and that is consumed there.
    /// Returns the groups that others still wait for. Call it until none is closed.
    pub async fn open_ordered_topics(&self, closed: &mut ClosedTopics) -> Result<BTreeSet<String>> {
        let old = self.replicas_of(&closed.old).await?.swap_remove(0);
        old.master()?;
        let (broker, mut quiet) = (self.broker(&old).await?, Vec::new());
        // Timers move a topic's end too, so a broker that counts its sends is asked for those.
        let has_waited =
            closed.waiting_since.get_or_insert_with(Instant::now).elapsed() >= closed.quiet_for;
        let takes_no_sends = has_waited
            && self.drain_state(&closed.old).await?.quiet_seconds > closed.quiet_for.as_secs();
        // The ends are read first, so that no message slips in behind the count of unread ones.
        for (topic, seen) in &mut closed.ends {
            let queues = broker.topic_stats_table(topic).await?.offset_table.0;
            let end = queues.values().map(|queue| queue.max_offset).sum();
            let unchanged = seen.filter(|(before, _)| *before == end);
            let (_, since) = seen.insert(unchanged.unwrap_or((end, Instant::now())));
            if takes_no_sends || since.elapsed() >= closed.quiet_for {
                quiet.push(topic.clone());
            }
        }
        let mut lagging = self.metadata_of(vec![old], Scope::Groups).await?.lagging_readers();
        lagging.retain(|it| closed.contains(&it.topic));
        for topic in quiet.iter().filter(|topic| lagging.iter().all(|it| it.topic != **topic)) {
            let new = self.replicas_of(&closed.new).await?.swap_remove(0);
            let broker = self.cluster.broker_at(new.master()?).await?;
            if let Some(closed) = topics_of(&broker, Some(topic)).await?.pop().map(|it| it.config) {
                let open = TopicSettings { perm: closed.perm | perm::READ, ..closed.clone() };
                broker.call(TopicConfig::change(Some(&closed), &open)).await?;
            }
            closed.ends.remove(topic);
        }
        Ok(lagging.into_iter().map(|reader| reader.group).collect())
    }
}
