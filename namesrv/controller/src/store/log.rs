//! Raft's log and vote.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use serde::{Deserialize, Serialize};

use super::{Job, Store};
use crate::lock;
use crate::raft::{Entry, LogId, NodeId, Types, Vote};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Log {
    pub name: String,
    pub node_id: NodeId,
    vote: Option<Vote>,
    /// Saved only along with other changes, so a restart may serve older sync-state sets for a
    /// moment.
    committed: Option<LogId>,
    pub purged: Option<LogId>,
    entries: Vec<Entry>,
}

impl Log {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), node_id: fastrand::u64(..), ..Self::default() }
    }
}

impl Store {
    pub fn last_log_id(&self) -> Option<LogId> {
        let log = lock(&self.log);
        log.entries.last().map(|entry| entry.log_id).or(log.purged)
    }

    /// It has neither voted nor taken an entry.
    pub fn is_blank(&self) -> bool {
        self.last_log_id().is_none()
            && lock(&self.log).vote.is_none_or(|vote| vote.leader_id.term == 0)
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let log = lock(&self.log);
        Ok(log.entries.iter().filter(|it| range.contains(&it.log_id.index)).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(lock(&self.log).vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_log_id = self.last_log_id();
        Ok(LogState { last_purged_log_id: lock(&self.log).purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        lock(&self.log).vote = Some(*vote);
        self.wait_for(Job::Log).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        lock(&self.log).committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(lock(&self.log).committed)
    }

    async fn append<I>(&mut self, entries: I, done: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut log = lock(&self.log);
        for entry in entries {
            let before = log.entries.partition_point(|it| it.log_id.index < entry.log_id.index);
            log.entries.truncate(before);
            log.entries.push(entry);
        }
        self.submit(Job::Log(done))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let last = last.map(|last| last.index);
        lock(&self.log).entries.retain(|entry| Some(entry.log_id.index) <= last);
        self.submit(Job::Log(IOFlushed::noop()))
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        let mut log = lock(&self.log);
        log.purged = Some(upto);
        log.entries.retain(|entry| entry.log_id.index > upto.index);
        self.submit(Job::Log(IOFlushed::noop()))
    }
}
