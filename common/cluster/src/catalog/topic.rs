//! Which queue of which broker group each partition of a topic is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Over all groups. Queues past it get no partition number.
pub const MAX_PARTITIONS: u32 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicMap {
    /// It changes whenever the offsets of a partition begin again.
    pub id: Uuid,
    /// The partitions, in the order of their numbers. New ones are appended.
    pub runs: Vec<Run>,
    /// By broker name. Each that a run names is here. Boxed, as even a map of one has room for 11.
    pub placements: BTreeMap<String, Box<Placement>>,
}

/// Partitions with consecutive numbers that are consecutive queues of one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(String, u32, u32)", into = "(String, u32, u32)")]
pub struct Run {
    pub broker: String,
    pub first_queue: u32,
    pub count: u32,
}

impl From<(String, u32, u32)> for Run {
    fn from((broker, first_queue, count): (String, u32, u32)) -> Self {
        Self { broker, first_queue, count }
    }
}

impl From<Run> for (String, u32, u32) {
    fn from(run: Run) -> Self {
        (run.broker, run.first_queue, run.count)
    }
}

/// One group's part of a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// What its master last reported. `None` before it has created the topic, and once the topic
    /// has been deleted on this group alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has: Option<LocalTopic>,
    /// What its master has yet to make of the topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted: Option<Shape>,
    /// When the coordinator last learnt that the topic was deleted on this group alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_millis: Option<i64>,
}

/// A topic as one group has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalTopic {
    pub incarnation: Incarnation,
    pub shape: Shape,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// With those that the topic has kept from before it shrank.
    pub queues: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

/// Tells a group's topic from any other of that name: the store's id, and the log and the id of
/// its first queue, which the store never gives out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation(pub u64, pub u16, pub u32);

impl Shape {
    /// Whether nothing is left to do for `wanted`.
    pub fn fulfils(&self, wanted: &Self) -> bool {
        self.queues >= wanted.queues && self.attributes == wanted.attributes
    }
}

impl Placement {
    pub fn incarnation(&self) -> Option<Incarnation> {
        self.has.as_ref().map(|has| has.incarnation)
    }

    /// What the group has, or is about to have.
    pub fn shape(&self) -> Option<&Shape> {
        self.wanted.as_ref().or(self.has.as_ref().map(|has| &has.shape))
    }

    pub fn has_queue(&self, queue: u32) -> bool {
        self.has.as_ref().is_some_and(|has| queue < has.shape.queues)
    }
}

impl TopicMap {
    /// The broker name and the queue number of each partition, in order.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, u32)> {
        self.runs.iter().flat_map(|run| {
            (run.first_queue..run.first_queue + run.count).map(|queue| (&*run.broker, queue))
        })
    }

    pub fn partition_count(&self) -> u32 {
        self.runs.iter().map(|run| run.count).sum()
    }

    /// How many of a group's queues are partitions. They are its first ones.
    pub fn partitions_on(&self, broker: &str) -> u32 {
        self.runs.iter().filter(|run| run.broker == broker).map(|run| run.count).sum()
    }

    /// Appends partitions.
    pub fn push(&mut self, broker: &str, first_queue: u32, count: u32) {
        match self.runs.last_mut() {
            _ if count == 0 => {}
            Some(last) if last.broker == broker && last.first_queue + last.count == first_queue => {
                last.count += count;
            }
            _ => self.runs.push(Run { broker: broker.into(), first_queue, count }),
        }
    }

    /// The attributes in the first group that has the topic. RocketMQ's tools can make them differ.
    pub fn attributes(&self) -> BTreeMap<String, String> {
        let first = self.placements.values().find_map(|it| it.shape());
        first.map(|shape| shape.attributes.clone()).unwrap_or_default()
    }

    /// Whether its numbers are within their limits, and every run has a placement.
    pub(super) fn is_valid(&self) -> bool {
        let is_valid = |run: &Run| {
            run.first_queue <= MAX_PARTITIONS && self.placements.contains_key(&run.broker)
        };
        let count: u64 = self.runs.iter().map(|run| u64::from(run.count)).sum();
        count <= MAX_PARTITIONS.into() && self.runs.iter().all(is_valid)
    }
}
