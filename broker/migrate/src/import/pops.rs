//! The messages that RocketMQ has leased to popping consumers, and that none has acknowledged.
//!
//! It commits a group's offset when it leases, and keeps the receipts in a topic of its own. They
//! cannot be carried, so the offset goes back to the first such message.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_records::Record;
use ringmq_records::properties::TAGS;
use ringmq_remoting::body;
use serde::Deserialize;

use super::held::text;

pub(super) const TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";

/// A receipt, or an acknowledgement of one or of several messages.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviveRecord {
    #[serde(rename = "t", alias = "topic")]
    topic: String,
    #[serde(rename = "c", alias = "consumerGroup")]
    group: String,
    #[serde(rename = "q", alias = "queueId")]
    queue: u32,
    #[serde(rename = "pt", alias = "popTime")]
    popped_at: i64,
    #[serde(rename = "so", alias = "startOffset")]
    start: u64,
    #[serde(rename = "n")]
    count: u8,
    /// Each message's distance from `start`. Empty if the messages are consecutive.
    #[serde(rename = "d")]
    distances: Vec<u64>,
    /// A bit for each message that was acknowledged before the receipt was stored.
    #[serde(rename = "bm")]
    done: i64,
    #[serde(rename = "ao", alias = "ackOffset")]
    acknowledged: Option<i64>,
    #[serde(rename = "aol", alias = "ackOffsetList")]
    all_acknowledged: Vec<u64>,
}

/// A topic, a group and a queue.
type Reader = (String, String, u32);

/// Offsets, each with the time of its pop.
#[derive(Default)]
pub(super) struct Pops {
    leased: BTreeSet<(Reader, u64, i64)>,
    acknowledged: BTreeSet<(Reader, u64, i64)>,
}

impl Pops {
    pub(super) fn add(&mut self, record: &Record<'_>) {
        // RocketMQ passes over what it cannot read, too.
        let Ok(revive) = body::decode::<ReviveRecord>(record.body()) else { return };
        let key = |offset| {
            ((revive.topic.clone(), revive.group.clone(), revive.queue), offset, revive.popped_at)
        };
        match text(record, TAGS) {
            Some("ck") => {
                let open = (0..revive.count)
                    .filter(|&n| revive.done.checked_shr(n.into()).unwrap_or(0) & 1 == 0);
                let distance =
                    |n: u8| revive.distances.get(usize::from(n)).copied().unwrap_or(n.into());
                self.leased.extend(open.map(|n| key(revive.start.saturating_add(distance(n)))));
            }
            Some("ack") => self.acknowledged.extend(revive.acknowledged.map(|it| key(it as u64))),
            _ => self.acknowledged.extend(revive.all_acknowledged.iter().copied().map(key)),
        }
    }

    /// The first of them for each reader, and how many there are in all.
    pub(super) fn unacknowledged(&self) -> (BTreeMap<Reader, u64>, u64) {
        let (mut first, mut count) = (BTreeMap::new(), 0);
        for (reader, offset, _) in self.leased.difference(&self.acknowledged) {
            first.entry(reader.clone()).or_insert(*offset);
            count += 1;
        }
        (first, count)
    }
}
