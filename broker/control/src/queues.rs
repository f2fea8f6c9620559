//! Measuring many queues, a few at a time, so that no data thread has a long turn.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use ringmq_engine::catalog::{Group, Topic};
use ringmq_engine::{Error, ErrorKind, IndexEntry, LogCommand, Probe, QueueRef, QueueStats, Reply};
use ringmq_reactor::File;
use ringmq_store::{Bounds, DiskFile, GroupId, LogId, Miss, QueueOffset};

use crate::catalog_index::CatalogIndex;
use crate::offset_keys::OffsetKeys;
use crate::shared::Shared;

const PROBES_IN_TURN: usize = 256;
/// Misses in a row, with no queue done. A search among the index files takes fewer.
const MAX_MISSES: usize = 64;
/// How often to see whether an index has been rebuilt.
pub(crate) const REBUILD_CHECK: Duration = Duration::from_millis(50);
/// Clients give a look-up 6 s at least.
pub(crate) const REBUILD_TIMEOUT: Duration = Duration::from_secs(5);
/// Within the 3 s that an operator's tool waits.
const ESTABLISHED_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Queues {
    shared: Arc<Shared>,
    index: Rc<CatalogIndex>,
}

impl Queues {
    pub(crate) fn new(shared: &Arc<Shared>, index: &Rc<CatalogIndex>) -> Self {
        Self { shared: Arc::clone(shared), index: Rc::clone(index) }
    }

    /// The topics in which each group has an offset, or just one group.
    pub async fn topics_with_offsets(
        &self,
        only: Option<GroupId>,
    ) -> Result<BTreeMap<GroupId, BTreeSet<String>>, Error> {
        let keys = self.offset_keys(&self.shared.message_logs, only, |_, _| true).await?;
        Ok(keys.groups().map(|group| (group, keys.topics_of(group, &self.index))).collect())
    }

    /// Where these groups have offsets.
    pub async fn offsets_of(&self, groups: &[Arc<Group>]) -> Result<OffsetKeys, Error> {
        let only = match groups {
            [] => return Ok(OffsetKeys::default()),
            [group] => Some(group.id),
            _ => None,
        };
        let ids = HashSet::from_iter(groups.iter().map(|group| group.id));
        self.offset_keys(&self.shared.message_logs, only, |group, _| ids.contains(&group)).await
    }

    /// Which groups have offsets in this topic.
    pub async fn offsets_in(&self, topic: &Topic) -> Result<OffsetKeys, Error> {
        let logs = BTreeSet::from_iter(topic.queues.iter().map(|queue| queue.log));
        let queues = HashSet::from_iter(&topic.queues);
        self.offset_keys(&logs, None, |_, queue| queues.contains(&queue)).await
    }

    async fn offset_keys(
        &self,
        logs: impl IntoIterator<Item = &LogId>,
        only: Option<GroupId>,
        wanted: impl Fn(GroupId, QueueRef) -> bool,
    ) -> Result<OffsetKeys, Error> {
        let mut found = Vec::new();
        for &log in logs {
            let keys = self.shared.ask(log, |it| LogCommand::OffsetKeys(only, it)).await?;
            let keys = keys.into_iter().map(|(id, group)| (group, QueueRef { log, id }));
            found.extend(keys.filter(|&(group, queue)| wanted(group, queue)));
        }
        Ok(OffsetKeys::new(found))
    }

    /// The stats of each probe, in order. Times are 0 in a log whose index does not answer.
    pub async fn probe(&self, probes: &[Probe]) -> Result<Vec<QueueStats>, Error> {
        let mut by_log = BTreeMap::<_, Vec<_>>::new();
        (0..probes.len()).for_each(|at| by_log.entry(probes[at].queue.log).or_default().push(at));
        let mut results = vec![QueueStats::default(); probes.len()];
        for (log, indexes) in by_log {
            let (mut rest, mut misses) = (&indexes[..], 0);
            while !rest.is_empty() {
                let probes = rest.iter().take(PROBES_IN_TURN).map(|&at| probes[at]).collect();
                let uses_index = misses < MAX_MISSES;
                let command = |reply| LogCommand::Probe { probes, uses_index, reply };
                let (found, miss) = self.shared.ask(log, command).await?;
                misses = if found.is_empty() || !uses_index { misses + 1 } else { 0 };
                rest.iter().zip(&found).for_each(|(&at, &stats)| results[at] = stats);
                rest = &rest[found.len()..];
                if let Some(miss) = miss {
                    self.resolve(log, miss).await;
                }
            }
        }
        Ok(results)
    }

    /// The stats of each queue as `group` sees it, without store times.
    pub(crate) async fn measure(
        &self,
        queues: impl IntoIterator<Item = &QueueRef>,
        group: Option<GroupId>,
    ) -> Result<Vec<QueueStats>, Error> {
        let probe = |&queue| Probe { queue, group, with_times: false };
        self.probe(&Vec::from_iter(queues.into_iter().map(probe))).await
    }

    pub async fn bounds(&self, queue: QueueRef) -> Result<Bounds, Error> {
        Ok(self.measure([&queue], None).await?[0].bounds)
    }

    /// Where the queue's oldest open transaction begins, or else its end.
    pub async fn last_stable_offset(&self, queue: QueueRef) -> Result<QueueOffset, Error> {
        Ok(self.measure([&queue], None).await?[0].stable)
    }

    /// The first offset on the local disk, and the last in the bucket.
    pub async fn tiers(
        &self,
        queue: QueueRef,
    ) -> Result<(QueueOffset, Option<QueueOffset>), Error> {
        let scan = self.shared.ask(queue.log, |it| LogCommand::ScanQueue(queue.id, it)).await?;
        Ok(match scan.copied_end.filter(|_| self.shared.config.archive.url.is_some()) {
            Some(end) => (scan.local_start.max(scan.bounds.min), Some(QueueOffset(end.0 - 1))),
            None => (scan.bounds.min, None),
        })
    }

    /// The offset of the first message that was stored at this time or later.
    pub(crate) async fn offset_at(
        &self,
        queue: QueueRef,
        unix_millis: i64,
    ) -> Result<QueueOffset, Error> {
        let command = |reply| LogCommand::OffsetAt { queue: queue.id, unix_millis, reply };
        self.ask_index(queue.log, Instant::now() + REBUILD_TIMEOUT, command).await
    }

    /// The epoch in which the message at this offset was written, if that is known.
    pub async fn epoch_of(
        &self,
        queue: QueueRef,
        offset: QueueOffset,
    ) -> Result<Option<u32>, Error> {
        let command = |reply| LogCommand::EpochOf { queue: queue.id, offset, reply };
        self.ask_index(queue.log, Instant::now() + REBUILD_TIMEOUT, command).await
    }

    /// The last epoch up to this one that has written, and the queue's first offset of any later.
    pub async fn epoch_end(
        &self,
        queue: QueueRef,
        epoch: u32,
    ) -> Result<(u32, QueueOffset), Error> {
        let command = |reply| LogCommand::EpochEnd { queue: queue.id, epoch, reply };
        self.ask_index(queue.log, Instant::now() + REBUILD_TIMEOUT, command).await
    }

    /// The size of a queue's messages in the segments, judged by samples.
    pub async fn estimate_bytes(&self, queue: QueueRef) -> Result<u64, Error> {
        let command = |reply| LogCommand::EstimateBytes(queue.id, reply);
        self.ask_index(queue.log, Instant::now() + REBUILD_TIMEOUT, command).await
    }

    /// Up to `count` entries of a queue's index.
    pub async fn index_entries(
        &self,
        queue: QueueRef,
        from: QueueOffset,
        count: usize,
    ) -> Result<Vec<IndexEntry>, Error> {
        let (deadline, mut entries) = (Instant::now() + REBUILD_TIMEOUT, Vec::new());
        while entries.len() < count {
            let (from, count) = (from.saturating_add(entries.len() as u64), count - entries.len());
            let command = |reply| LogCommand::IndexEntries { queue: queue.id, from, count, reply };
            let found = self.ask_index(queue.log, deadline, command).await?;
            if found.is_empty() {
                break;
            }
            entries.extend(found.into_iter().take(count));
        }
        Ok(entries)
    }

    /// Waits, as a read does, while a log may have a tail that is to be cut.
    pub async fn await_established(&self) -> Result<(), Error> {
        let deadline = Instant::now() + ESTABLISHED_TIMEOUT;
        for &log in &self.shared.message_logs {
            while !self.shared.ask(log, LogCommand::Status).await?.is_established {
                if Instant::now() >= deadline {
                    return Err(Error::not_established());
                }
                tokio::time::sleep(REBUILD_CHECK).await;
            }
        }
        Ok(())
    }

    /// Repeats the command until the index can answer it.
    async fn ask_index<T>(
        &self,
        log: LogId,
        deadline: Instant,
        command: impl Fn(Reply<Result<T, Miss<File>>>) -> LogCommand<File>,
    ) -> Result<T, Error> {
        while Instant::now() < deadline {
            match self.shared.ask(log, &command).await? {
                Ok(found) => return Ok(found),
                Err(Miss::Archive(why)) => return Err(ErrorKind::Damaged.because(why)),
                Err(miss) => self.resolve(log, miss).await,
            }
        }
        Err(ErrorKind::Other.because(
            "the queue's index is being rebuilt, or its archive is slow; try again shortly",
        ))
    }

    /// Reads in the page that the index lacked, or waits a little for its rebuild.
    async fn resolve(&self, log: LogId, miss: Miss<File>) {
        if let Miss::Cold { file, offset, len, index } = miss {
            let prefetch = move || file.read(&mut vec![0; len], offset).is_ok();
            if tokio::task::spawn_blocking(prefetch).await.unwrap_or(false) {
                return;
            }
            if let Some(start) = index {
                self.shared.tell(log, LogCommand::RebuildIndex(start));
            }
        }
        tokio::time::sleep(REBUILD_CHECK).await;
    }
}
