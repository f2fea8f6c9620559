//! An archiver's thread, and how that reaches its log.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use ringmq_engine::{Error, ErrorKind, LogCommand, Reply};
use ringmq_reactor::File;
use ringmq_store::archiver::LogOwner;
use ringmq_store::{
    ArchiveError, ArchiveOrder, ArchiveRecord, LogId, QueueId, QueueScan, RootLink,
};
use tokio::sync::{mpsc, oneshot};

use crate::shared::Shared;

/// A write may wait for space that only the archiver can free.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a thread that waits looks whether the broker is stopping.
const STOP_CHECK: Duration = Duration::from_millis(200);

/// Runs `work` on a new thread, which nothing waits for when the broker stops.
pub(super) async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let (sender, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new().name("archive".into());
    thread
        .spawn(move || _ = sender.send(work()))
        .map_err(|cause| ErrorKind::Other.because(format!("cannot start a thread: {cause}")))?;
    outcome.await.map_err(|_| Error::stopping())
}

/// A root to announce, and what to drop once that is done.
pub(super) type Announcement = (RootLink, Sender<()>);

pub(super) struct Owner {
    shared: Arc<Shared>,
    log: LogId,
    /// It closes when the store session ends.
    announce: mpsc::UnboundedSender<Announcement>,
}

struct Unpark(std::thread::Thread);

impl std::task::Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Owner {
    pub(super) fn new(
        shared: &Arc<Shared>,
        log: LogId,
        announce: mpsc::UnboundedSender<Announcement>,
    ) -> Self {
        Self { shared: Arc::clone(shared), log, announce }
    }

    fn ask<T>(
        &self,
        command: impl FnOnce(Reply<T>) -> LogCommand<File>,
    ) -> Result<T, ArchiveError> {
        let (mut answer, began) = (Box::pin(self.shared.ask(self.log, command)), Instant::now());
        let waker = Arc::new(Unpark(std::thread::current())).into();
        while began.elapsed() < ANSWER_TIMEOUT {
            if let std::task::Poll::Ready(answer) =
                answer.poll_unpin(&mut std::task::Context::from_waker(&waker))
            {
                return answer.map_err(ArchiveError::unavailable);
            }
            self.check_running()?;
            std::thread::park_timeout(STOP_CHECK);
        }
        Err(ArchiveError::unavailable(format!(
            "log {} stores nothing; see `ringmq doctor`",
            self.log
        )))
    }
}

impl LogOwner<File> for Owner {
    fn scan_queue(&mut self, queue: QueueId) -> Result<QueueScan<File>, ArchiveError> {
        self.ask(|reply| LogCommand::ScanQueue(queue, reply))
    }

    fn store(&mut self, record: ArchiveRecord) -> Result<(), ArchiveError> {
        self.ask(|done| LogCommand::StoreArchiveRecord(record.into(), done))?
            .map_err(ArchiveError::unavailable)
    }

    fn order(&mut self, order: ArchiveOrder) {
        if let ArchiveOrder::Trim(before) = order {
            tracing::info!(
                "deleting log {} up to {before}; the archive has what is kept of that",
                self.log
            );
        }
        self.shared.tell(self.log, LogCommand::ArchiveOrder(order));
    }

    fn announce(&mut self, root: RootLink) {
        let (sender, done) = channel();
        let _ = self.announce.send((root, sender));
        let _ = done.recv();
    }

    fn check_running(&self) -> Result<(), ArchiveError> {
        if self.announce.is_closed() {
            Err(ArchiveError::unavailable(Error::stopping()))
        } else {
            Ok(())
        }
    }
}
