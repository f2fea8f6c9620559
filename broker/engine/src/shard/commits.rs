//! Commits that are answered only once they are stored, and reading them back.

use ringmq_store::{Disk, GroupId, LogId, QueueId};

use super::Shard;
use crate::command::Commit;
use crate::error::{Error, ErrorKind};
use crate::ids::{GroupQueue, QueueRef};
use crate::offsets::check_room;

impl<D: Disk> Shard<D> {
    /// Stages a commit, or with `None` its removal. Returns whether that has changed anything.
    ///
    /// It ends a reset: its consumer asks for its offset when it starts, and is never moved.
    pub(super) fn stage_commit(
        &mut self,
        key: GroupQueue,
        commit: Option<Commit>,
    ) -> Result<bool, Error> {
        let (log, queue, group) = (self.logs.get(key.queue.log), key.queue.id, key.group);
        log.check_writable()?;
        if log.is_dropped(queue) {
            return Err(ErrorKind::UnknownTopic.because("the topic has been deleted"));
        }
        let before = log.committed_offset(queue, group);
        let was_reset = self.offsets.take_reset(log, key).is_some();
        let Some(Commit { offset, annotation }) = commit else {
            self.leases.abandon(log, key, None);
            if before.is_some() {
                let now = self.now;
                self.annotations
                    .replace(log, key, None, |log| log.remove_offset(queue, group, now));
            }
            return Ok(before.is_some());
        };
        if before == Some(offset) && self.annotations.of(key, offset) == &*annotation {
            return Ok(was_reset);
        }
        check_room(log, key)?;
        self.annotations.check_room(key, &annotation)?;
        self.commit(key, offset, false)?;
        let (log, now) = (self.logs.get(key.queue.log), self.now);
        self.annotations.replace(log, key, Some((offset, annotation)), |log| {
            log.commit_offset_at_once(queue, group, offset, now)
        });
        Ok(true)
    }

    /// A group's commits in these queues, or with `None` in all.
    pub(super) fn commits(
        &mut self,
        id: LogId,
        group: GroupId,
        queues: Option<Vec<QueueId>>,
    ) -> Vec<(QueueId, Commit)> {
        let log = self.logs.get(id);
        let mut queues = queues.unwrap_or_else(|| log.queues_with_offset(group));
        queues.sort_unstable();
        queues.dedup();
        let commit = |queue| {
            let offset = log.committed_offset(queue, group)?;
            let key = GroupQueue { queue: QueueRef { log: id, id: queue }, group };
            Some((queue, Commit { offset, annotation: self.annotations.of(key, offset).into() }))
        };
        queues.into_iter().filter_map(commit).collect()
    }
}
