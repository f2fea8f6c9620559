//! What has gone into each of a shard's queues, and out to each group.
//!
//! The control plane takes the counts once a second, so only queues in use have any here.

use std::sync::Arc;

use foldhash::HashMap;
use ringmq_cluster::stats::Totals;
use ringmq_store::GroupId;

use crate::counters::Counters;
use crate::ids::{GroupQueue, QueueRef};

/// The traffic into a queue, or from it to a group.
pub type TrafficCount = (QueueRef, Option<GroupId>, Totals);

pub(crate) struct Traffic {
    counters: Arc<Counters>,
    counts: HashMap<(QueueRef, Option<GroupId>), Totals>,
}

impl Traffic {
    pub(crate) fn new(counters: Arc<Counters>) -> Self {
        Self { counters, counts: HashMap::default() }
    }

    #[inline]
    pub(crate) fn count_received(&mut self, queue: QueueRef, messages: usize, bytes: usize) {
        self.count((queue, None), messages, bytes);
    }

    pub(crate) fn count_delivered(&mut self, key: GroupQueue, messages: usize, bytes: usize) {
        if messages > 0 {
            self.count((key.queue, Some(key.group)), messages, bytes);
        }
    }

    #[inline]
    fn count(&mut self, key: (QueueRef, Option<GroupId>), messages: usize, bytes: usize) {
        // The control plane leaves an idle shard asleep, so the first count is announced.
        if self.counts.is_empty() {
            self.counters.traffic.add(1);
        }
        let request = Totals { messages: messages as u64, bytes: bytes as u64, requests: 1 };
        *self.counts.entry(key).or_default() += request;
    }

    pub(crate) fn take(&mut self) -> Vec<TrafficCount> {
        self.counts.drain().map(|((queue, group), totals)| (queue, group, totals)).collect()
    }
}
