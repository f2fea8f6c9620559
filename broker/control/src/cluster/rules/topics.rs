//! The changes to a topic's partitions.
//!
//! Invariant: a partition keeps its group and its queue for as long as the topic keeps its id.

use std::collections::BTreeMap;

use ringmq_cluster::catalog::{
    ClusterCatalog, MAX_PARTITIONS, Placement, Row, Shape, TopicMap, Uuid,
};
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::Excerpt;

use super::{AttributeChanges, Report};
use crate::cluster_view::new_id;

/// RocketMQ's tools delete a topic group by group. Deletions this close together count as one.
const DELETION_MILLIS: i64 = 60_000;

pub(super) fn new_map() -> TopicMap {
    TopicMap { id: new_id(), ..TopicMap::default() }
}

/// Takes on what a group has of a topic, however that came about.
pub(super) fn report(catalog: &ClusterCatalog, broker: &str, report: Report, now: i64) -> Vec<Row> {
    let (Report { topic, listed, has, has_deleted }, mut rows) = (report, Vec::new());
    if let Some(deletion) = catalog.deletions.get(&topic)
        && let Some(deleted) = deletion.get(broker)
    {
        if has.as_ref().is_some_and(|has| deleted.map_or(!has_deleted, |it| it == has.incarnation))
        {
            return rows;
        }
        let mut deletion = deletion.clone();
        deletion.remove(broker);
        rows.push(Row::Deletion(topic.clone(), Some(deletion).filter(|it| !it.is_empty())));
    }
    let current = catalog.topics.get(&topic);
    let had = current.and_then(|map| map.placements.get(broker)?.incarnation());
    if had != listed || had.is_none() && has.is_none() {
        return rows;
    }
    let mut map = current.cloned().unwrap_or_else(new_map);
    let placement = map.placements.entry(broker.into()).or_default();
    let is_same = had == has.as_ref().map(|has| has.incarnation);
    if had.is_some() && !is_same {
        (placement.deleted_millis, placement.wanted) = (Some(now), None);
    }
    if placement.deleted_millis.is_some() && !is_same && has.is_some() {
        map.id = new_id();
    }
    placement.wanted.take_if(|wanted| has.as_ref().is_some_and(|it| it.shape.fulfils(wanted)));
    placement.has = has;
    number_new_queues(&mut map, broker);
    let is_gone = |it: &Placement| {
        it.deleted_millis
            .is_some_and(|at| it.shape().is_none() || now.saturating_sub(at) <= DELETION_MILLIS)
    };
    // Numbers that no client can have seen need not be kept.
    let is_in_use = catalog.head.as_ref().is_some_and(|head| head.is_in_use);
    if !is_in_use || map.placements.values().all(|it| is_gone(it)) {
        begin_again(&mut map);
    }
    let map = Some(map).filter(is_anywhere);
    if map.as_ref() != current {
        rows.push(Row::Topic(topic, map));
    }
    rows
}

fn is_anywhere(map: &TopicMap) -> bool {
    map.placements.values().any(|it| it.shape().is_some())
}

fn number_new_queues(map: &mut TopicMap, broker: &str) {
    let queues = map.placements[broker].has.as_ref().map_or(0, |has| has.shape.queues);
    let (numbered, room) = (map.partitions_on(broker), MAX_PARTITIONS - map.partition_count());
    map.push(broker, numbered, queues.saturating_sub(numbered).min(room));
}

/// Makes it a new topic if it has partitions without a queue, and leaves those out.
fn begin_again(map: &mut TopicMap) {
    let lacks = |(broker, queue): (&str, u32)| {
        map.placements[broker].shape().is_none_or(|shape| queue >= shape.queues)
    };
    if map.partitions().any(lacks) {
        let mut placements = std::mem::replace(map, new_map()).placements;
        placements.retain(|_, it| it.shape().is_some());
        for (broker, placement) in placements {
            let room = MAX_PARTITIONS - map.partition_count();
            map.push(&broker, 0, placement.shape().map_or(0, |it| it.queues).min(room));
            map.placements.insert(broker, placement);
        }
    }
    map.placements.values_mut().for_each(|it| it.deleted_millis = None);
}

/// Appends a partition for each of `brokers`, with a queue that its master has yet to make.
pub(super) fn extend(
    catalog: &ClusterCatalog,
    mut map: TopicMap,
    brokers: &[String],
) -> Result<TopicMap, Error> {
    if let Some(unknown) = brokers.iter().find(|it| !catalog.groups.contains_key(*it)) {
        return Err(Error::invalid(format!("there is no broker group {}", Excerpt::of(unknown))));
    }
    if brokers.is_empty()
        || map.partition_count() as usize + brokers.len() > MAX_PARTITIONS as usize
    {
        let why = format!("a topic has from 1 to {MAX_PARTITIONS} partitions");
        return Err(ErrorKind::LimitReached.because(why));
    }
    let mut queues = NewQueues::of(&map);
    brokers.iter().for_each(|broker| map.push(broker, queues.take(broker), 1));
    queues.order(&mut map);
    Ok(map)
}

/// Gives the partitions of a group that is gone new, empty queues in `heirs`, by turns.
pub(super) fn move_partitions(map: &TopicMap, gone: &str, heirs: &[&str], id: Uuid) -> TopicMap {
    let mut moved = TopicMap { id, runs: Vec::new(), placements: map.placements.clone() };
    moved.placements.remove(gone);
    let (mut queues, mut heirs) = (NewQueues::of(map), heirs.iter().cycle());
    for (broker, queue) in map.partitions() {
        match (broker == gone).then(|| heirs.next()).flatten() {
            Some(heir) => moved.push(heir, queues.take(heir), 1),
            None => moved.push(broker, queue, 1),
        }
    }
    queues.order(&mut moved);
    moved
}

/// Gives out the numbers of queues that do not exist yet.
struct NewQueues {
    /// By broker name: its next queue, and whether any has been taken.
    next: BTreeMap<String, (u32, bool)>,
}

impl NewQueues {
    fn of(map: &TopicMap) -> Self {
        let mut next = BTreeMap::<String, (u32, bool)>::new();
        map.runs.iter().for_each(|run| next.entry(run.broker.clone()).or_default().0 += run.count);
        Self { next }
    }

    fn take(&mut self, broker: &str) -> u32 {
        let next = self.next.entry(broker.into()).or_default();
        *next = (next.0 + 1, true);
        next.0 - 1
    }

    /// Has the groups make the queues that were taken.
    fn order(self, map: &mut TopicMap) {
        let usual = map.attributes();
        for (broker, (queues, _)) in self.next.into_iter().filter(|(_, (_, is_taken))| *is_taken) {
            let placement = map.placements.entry(broker).or_default();
            let attributes = placement.shape().map_or(&usual, |it| &it.attributes).clone();
            placement.wanted = Some(Shape { queues, attributes });
        }
    }
}

pub(in super::super) fn changed(mut shape: Shape, attributes: &AttributeChanges) -> Shape {
    for (name, value) in attributes.iter().cloned() {
        match value {
            Some(value) => shape.attributes.insert(name, value),
            None => shape.attributes.remove(&name),
        };
    }
    shape
}

pub(super) fn configure(map: &mut TopicMap, attributes: &AttributeChanges) {
    for placement in map.placements.values_mut() {
        let wanted = placement.shape().map(|shape| changed(shape.clone(), attributes));
        // A master may be carrying out an earlier change, even if this one takes that back.
        if wanted.as_ref() != placement.shape() {
            placement.wanted = wanted;
        }
    }
}

/// The deletion goes first, so that a crash between the two rows cannot bring the topic back.
pub(super) fn delete(catalog: &ClusterCatalog, topic: String, map: &TopicMap) -> Vec<Row> {
    let mut deletion = catalog.deletions.get(&topic).cloned().unwrap_or_default();
    let holders = map.placements.iter().filter(|(_, it)| it.shape().is_some());
    deletion.extend(holders.map(|(broker, it)| (broker.clone(), it.incarnation())));
    vec![Row::Deletion(topic.clone(), Some(deletion)), Row::Topic(topic, None)]
}
