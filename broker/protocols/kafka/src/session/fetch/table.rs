//! The partitions that one connection fetches: its fetch session, if it has asked for one.
//!
//! A partition that has been read to its end keeps a watch on its log's shard, and is not looked at
//! again until that fires. So a fetch costs what has changed, with or without a session.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_engine::QueueRef;
use ringmq_reactor::File;
use ringmq_store::{AbortedTransaction, Extent, QueueOffset};
use slab::Slab;

use crate::wire::TopicRef;
use crate::wire::fetch::Wanted;

/// Partitions outside the session are kept while they are this few, since clients take out and
/// put back each one whose records they are working on.
const SPARE_PARTITIONS: usize = 1024;
/// So many bytes of topics' names count as one partition, which takes about as many.
const NAME_BYTES: usize = 128;

/// Records of a response.
pub(super) enum Piece {
    Stored(Extent<File>),
    Converted(Box<[u8]>),
}

/// What a response says of a partition's offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Watermarks {
    pub start: QueueOffset,
    pub stable: QueueOffset,
    pub end: QueueOffset,
}

impl Watermarks {
    /// The offset at which a reader has to wait.
    pub(super) fn limit(self, is_committed_only: bool) -> QueueOffset {
        if is_committed_only { self.stable } else { self.end }
    }
}

enum TopicKey {
    Name(Arc<str>),
    Id(u128),
}

pub(super) struct Topic {
    key: TopicKey,
    /// An error code unless this user may read it. `None` until it has been looked up.
    pub found: Option<Result<Arc<ClusterTopic>, i16>>,
    partitions: HashMap<i32, u32>,
}

impl Topic {
    pub(super) fn as_named(&self) -> TopicRef<'_> {
        match &self.key {
            TopicKey::Name(name) => TopicRef::Name(name),
            &TopicKey::Id(id) => TopicRef::Id(id),
        }
    }
}

#[derive(Default)]
pub(super) struct Partition {
    pub topic: u32,
    pub number: i32,
    pub wanted: Wanted,
    pub is_in_session: bool,
    is_candidate: bool,
    /// The queue that its watch is on.
    pub watched: Option<QueueRef>,
    /// As of its last read, and so still true while it is watched.
    pub bounds: Option<Watermarks>,
    /// What its session was last told.
    pub reported: Option<Watermarks>,
    /// Its last read has met RocketMQ's messages.
    pub needs_conversion: bool,
    /// Where its next read starts.
    pub next: QueueOffset,

    /// For the fetch under way.
    pub is_listed: bool,
    pub error: i16,
    pub messages: usize,
    pub bytes: usize,
    pub pieces: Vec<Piece>,
    pub aborted: Vec<AbortedTransaction>,
}

#[derive(Default)]
pub(super) struct Table {
    pub topics: Slab<Topic>,
    by_name: HashMap<Arc<str>, u32>,
    by_id: HashMap<u128, u32>,
    name_bytes: usize,
    /// A partition's key is the number of its watch.
    pub partitions: Slab<Partition>,
    in_session: usize,
    /// Twice what the last pruning had to keep outside the session, so that it is not repeated in vain.
    kept_outside: usize,
    /// The partitions that may have something to tell, in the order of their turns.
    candidates: VecDeque<u32>,
}

impl Table {
    /// How much it holds, in partitions.
    fn size(&self) -> usize {
        self.partitions.len() + self.topics.len() + self.name_bytes / NAME_BYTES
    }

    /// For the thread's limit. A slab keeps the memory of the keys below its highest.
    pub(super) fn footprint(&self) -> usize {
        self.size().max((self.partitions.capacity() + self.topics.capacity()) / 2)
    }

    pub(super) fn is_session_empty(&self) -> bool {
        self.in_session == 0
    }

    pub(super) fn get(&mut self, key: u32) -> &mut Partition {
        &mut self.partitions[key as usize]
    }

    pub(super) fn topic_key(&mut self, named: TopicRef<'_>) -> u32 {
        let mut add = |key| {
            self.topics.insert(Topic { key, found: None, partitions: HashMap::default() }) as u32
        };
        match named {
            TopicRef::Id(id) => *self.by_id.entry(id).or_insert_with(|| add(TopicKey::Id(id))),
            TopicRef::Name(name) => self.by_name.get(name).copied().unwrap_or_else(|| {
                self.name_bytes += name.len();
                let entry = self.by_name.entry(name.into());
                *entry.or_insert_with_key(|name| add(TopicKey::Name(Arc::clone(name))))
            }),
        }
    }

    /// Empties the session, for a request that lists all of its partitions.
    pub(super) fn clear_session(&mut self) {
        for (_, partition) in &mut self.partitions {
            (partition.is_in_session, partition.is_candidate) = (false, false);
        }
        self.in_session = 0;
        self.candidates.clear();
    }

    /// Adds a partition to the session, or changes what is wanted of it. Returns its key.
    pub(super) fn want(&mut self, topic: u32, number: i32, wanted: Wanted) -> u32 {
        let new =
            || self.partitions.insert(Partition { topic, number, ..Partition::default() }) as u32;
        let key = *self.topics[topic as usize].partitions.entry(number).or_insert_with(new);
        let partition = &mut self.partitions[key as usize];
        if !std::mem::replace(&mut partition.is_in_session, true) {
            (partition.reported, self.in_session) = (None, self.in_session + 1);
        }
        (partition.wanted, partition.next) = (wanted, QueueOffset(wanted.offset as u64));
        self.push_candidate(key);
        key
    }

    pub(super) fn forget(&mut self, topic: u32, number: i32) {
        if let Some(&key) = self.topics[topic as usize].partitions.get(&number) {
            self.in_session -= usize::from(std::mem::take(&mut self.get(key).is_in_session));
        }
    }

    /// Has every partition of the topic looked at again.
    pub(super) fn push_topic(&mut self, topic: u32) {
        for key in Vec::from_iter(self.topics[topic as usize].partitions.values().copied()) {
            self.push_candidate(key);
        }
    }

    pub(super) fn push_candidate(&mut self, key: u32) {
        if !std::mem::replace(&mut self.get(key).is_candidate, true) {
            self.candidates.push_back(key);
        }
    }

    /// Its turn was not over, so it goes first.
    pub(super) fn push_first(&mut self, key: u32) {
        if !std::mem::replace(&mut self.get(key).is_candidate, true) {
            self.candidates.push_front(key);
        }
    }

    pub(super) fn candidate_count(&self) -> usize {
        self.candidates.len()
    }

    pub(super) fn pop_candidate(&mut self) -> Option<u32> {
        let key = self.candidates.pop_front()?;
        self.get(key).is_candidate = false;
        Some(key)
    }

    /// A watch has fired. It may be of a partition that has gone since, whose key another has.
    pub(super) fn on_arrival(&mut self, key: u32) {
        if let Some(partition) = self.partitions.get_mut(key as usize) {
            partition.watched = None;
            self.push_candidate(key);
        }
    }

    /// Drops what is outside the session and has no watch, once that is most. No fetch may be under way.
    pub(super) fn prune(&mut self) {
        if self.size() <= 4 * self.in_session + SPARE_PARTITIONS.max(self.kept_outside) {
            return;
        }
        let (topics, partitions) = (&mut self.topics, &mut self.partitions);
        partitions.retain(|_, it| {
            let is_kept = it.is_in_session || it.watched.is_some();
            if !is_kept {
                topics[it.topic as usize].partitions.remove(&it.number);
            }
            is_kept
        });
        self.candidates.retain(|&key| partitions.contains(key as usize));
        topics.retain(|_, it| {
            it.partitions.shrink_to_fit();
            !it.partitions.is_empty()
        });
        self.by_id.retain(|_, key| topics.contains(*key as usize));
        self.by_name.retain(|_, key| topics.contains(*key as usize));
        self.name_bytes = self.by_name.keys().map(|name| name.len()).sum();
        partitions.shrink_to_fit();
        topics.shrink_to_fit();
        self.by_id.shrink_to_fit();
        self.by_name.shrink_to_fit();
        self.candidates.shrink_to(partitions.capacity());
        self.kept_outside = 2 * (partitions.len() - self.in_session);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_and_spare_keys_count_until_they_are_dropped() {
        let mut table = Table::default();
        let long = table.topic_key(TopicRef::Name(&"x".repeat(1 << 20)));
        table.want(long, 0, Wanted::default());
        table.prune();
        assert!(table.footprint() >= (1 << 20) / NAME_BYTES);

        let short = table.topic_key(TopicRef::Name("t"));
        (0..5000).for_each(|number| _ = table.want(short, number, Wanted::default()));
        table.clear_session();
        table.want(short, 4999, Wanted::default());
        table.prune();
        assert_eq!((table.size(), table.footprint() >= 2500), (2, true));
        assert_eq!(table.topic_key(TopicRef::Name("t")), short);
    }
}
