//! What names a queue, a shard, a request and a replication link.

use std::collections::BTreeMap;

use ringmq_store::{GroupId, LogId, QueueId};

/// Where a queue's messages are, for life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueRef {
    pub log: LogId,
    pub id: QueueId,
}

/// One group's use of one queue, which is what has an offset and leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupQueue {
    pub queue: QueueRef,
    pub group: GroupId,
}

/// A shard, and so the data thread that runs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u16);

impl ShardId {
    /// The one of `shards` that writes a log. Logs are not tied to a number of shards.
    #[inline]
    pub fn owning(log: LogId, shards: usize) -> Self {
        Self((log.index() % shards) as u16)
    }

    pub fn all(shards: usize) -> impl Iterator<Item = Self> {
        (0..shards as u16).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Where the one result of an operation goes. The numbers mean something only to the front end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyTo {
    /// The shard that the operation was submitted to.
    pub shard: ShardId,
    pub request: u32,
    /// Tells apart the operations of a request that names many queues.
    pub part: u32,
}

/// The owner's name for the connection that carries a log to or from another replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub u64);

pub fn by_log<'a>(queues: impl IntoIterator<Item = &'a QueueRef>) -> BTreeMap<LogId, Vec<QueueId>> {
    let mut logs = BTreeMap::<_, Vec<_>>::new();
    queues.into_iter().for_each(|queue| logs.entry(queue.log).or_default().push(queue.id));
    logs
}
