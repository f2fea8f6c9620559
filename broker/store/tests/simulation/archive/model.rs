//! All that was ever sent to a queue, and which of that retention and compaction may have taken.

use std::collections::BTreeMap;

use ringmq_store::Position;

/// The storage class's retention.
pub const CLASS_MILLIS: i64 = 200_000;
pub const MIN_LAG_MILLIS: i64 = 5_000;
pub const TOMBSTONE_MILLIS: i64 = 40_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    /// `None` is the class's, and `i64::MAX` is for ever.
    pub millis: Option<i64>,
    pub max_bytes: Option<u64>,
    pub until_consumed: bool,
    pub compacts: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub key: Option<String>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
}

pub struct Sent {
    pub message: Message,
    pub stored_at: i64,
    /// Once it is acknowledged.
    pub position: Option<Position>,
    /// The size of its record, or of its batch if it is the last of one.
    pub bytes: u64,
    pub is_in_batch: bool,
}

#[derive(Default)]
pub struct Queue {
    pub policy: Policy,
    /// By offset.
    pub sent: Vec<Sent>,
    pub committed: u64,
    /// Nothing from here on may be gone, unless compaction has taken it.
    pub kept_from: u64,
    pub was_compacted: bool,
}

impl Queue {
    /// Where the policy has the queue start.
    pub fn start(&self, now: i64) -> u64 {
        let millis = self.policy.millis.unwrap_or(CLASS_MILLIS);
        let by_time = self.sent.partition_point(|it| it.stored_at < now.saturating_sub(millis));
        let (mut by_size, mut left) = (0, self.sent.iter().map(|it| it.bytes).sum::<u64>());
        for (offset, sent) in self.sent.iter().enumerate().filter(|(_, it)| it.bytes > 0) {
            left -= sent.bytes;
            by_size = if self.policy.max_bytes.is_some_and(|max| left >= max) {
                offset + 1
            } else {
                by_size
            };
        }
        let limit = if self.policy.until_consumed { self.committed } else { u64::MAX };
        (by_time.max(by_size) as u64).min(limit)
    }

    pub fn allow_expiry(&mut self, now: i64) {
        self.kept_from = self.kept_from.max(self.start(now));
        self.was_compacted |= self.policy.compacts;
    }

    /// The last offset of each key.
    pub fn latest(&self) -> BTreeMap<&str, u64> {
        self.sent
            .iter()
            .zip(0..)
            .filter_map(|(it, offset)| Some((it.message.key.as_deref()?, offset)))
            .collect()
    }

    /// Checks all that a reader has got, from the queue's `start` on.
    pub fn check(&self, start: u64, read: &BTreeMap<u64, Message>, now: i64) {
        // The start may pass over what compaction has removed.
        let start = start.min(self.kept_from);
        let sent = |offset: &u64| self.sent.get(*offset as usize).map(|it| &it.message);
        read.iter()
            .for_each(|(offset, message)| assert_eq!(Some(message), sent(offset), "at {offset}"));
        for (offset, sent) in
            (0..).zip(&self.sent).filter(|(it, _)| *it >= start && !read.contains_key(it))
        {
            let is_old = |it: &Sent, millis| it.stored_at < now - millis;
            let has_key = |it: &&Sent| it.message.key == sent.message.key;
            let is_replaced = self.sent[offset as usize + 1..]
                .iter()
                .filter(has_key)
                .any(|it| is_old(it, MIN_LAG_MILLIS));
            let is_old_tombstone = sent.message.value.is_none() && is_old(sent, TOMBSTONE_MILLIS);
            let may_go = self.was_compacted
                && sent.message.key.is_some()
                && (is_replaced || is_old_tombstone);
            assert!(
                may_go,
                "lost: offset {offset} of {start}..{}, under {:?}: {:?}",
                self.sent.len(),
                self.policy,
                sent.message
            );
        }
        let latest = self.latest();
        for (offset, key) in
            read.iter().filter_map(|(offset, it)| Some((offset, it.key.as_deref()?)))
        {
            assert!(read.contains_key(&latest[key]), "the deleted key {key} is back at {offset}");
        }
    }
}
