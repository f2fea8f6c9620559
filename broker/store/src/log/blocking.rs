//! Running a log on the calling thread, for start-up, tools and tests.

use super::{Log, Stored, Work};
use crate::format::metadata::Metadata;
use crate::{AppendError, Disk, DiskFile, Now, QueueId, QueueOffset, Result, StoreError};

impl<D: Disk, W> Log<D, W> {
    /// Does all the work that is due at `now`, blocking as it goes.
    pub fn run_blocking(
        &mut self,
        now: Now,
        mut answer: impl FnMut(W, Result<Stored<'_>, AppendError>),
    ) {
        loop {
            self.complete(&mut answer);
            match self.poll(now) {
                Some(Work::Write { file, offset, bytes, durable, .. }) => {
                    let written = file.write(&bytes, offset);
                    let result = written.and_then(|()| if durable { file.sync() } else { Ok(()) });
                    self.written(result.map(|()| bytes.len()), now);
                }
                Some(Work::Sync(file)) => self.synced(file.sync(), now),
                Some(Work::Task(task)) => self.task_done(task.run(drop), now),
                None => return self.complete(answer),
            }
        }
    }

    /// Makes records keep the store times that they come with, and stops all deliveries.
    pub fn begin_import(&mut self) {
        self.is_importing = true;
    }

    /// Gives a new queue its first offset. That must be stored before anything is appended.
    pub fn start_queue(&mut self, queue: QueueId, offset: QueueOffset) {
        self.stage_ordered(Metadata::Bounds { queue, min: offset, next: offset });
    }

    /// Sets rows, and returns once they meet the log's flush mode.
    pub fn put_blocking<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        rows: impl IntoIterator<Item = (K, V)>,
        now: Now,
    ) -> Result<()>
    where
        W: Default,
    {
        let mut waiting = 0;
        for (key, value) in rows {
            self.put(key.as_ref(), value.as_ref(), W::default());
            waiting += 1;
        }
        let mut error = None;
        self.run_blocking(now, |_, outcome| {
            waiting -= 1;
            error = error.take().or(outcome.err());
        });
        let stuck = self.commit.retry.cause.clone().filter(|_| waiting > 0);
        match error.or(stuck).or(self.failure.clone()) {
            Some(error) => Err(StoreError::Append { log: self.id(), cause: error }),
            None => Ok(()),
        }
    }

    /// Writes and syncs all that is pending, and a checkpoint after it.
    pub fn close_blocking(mut self, now: Now) -> Result<()> {
        self.close();
        self.run_blocking(now, |_, _| {});
        let closed = self.closed().expect("all its work has been done");
        closed.map_err(|error| StoreError::Append { log: self.id(), cause: error })
    }
}
