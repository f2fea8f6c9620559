//! Keeping the archive in each replica's folder, where there is no bucket.
//!
//! A copy stores no link before it has the objects. So that it need not stop for them, a master
//! announces each root first, and waits until the replicas that are in sync have fetched it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_engine::{Error, ErrorKind, LogCommand};
use ringmq_store::archiver::Archiver;
use ringmq_store::{ArchiveError, Link, LogId, ObjectName, RootLink};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::owner::on_thread;
use crate::cluster::{Calls, Peers};
use crate::shared::{Shared, blocking};

const ANNOUNCE: &str = "announceArchive";
const ROOT: &str = "archiveRoot";
const READ: &str = "readArchive";
/// A replica that takes longer stops at the link instead, and may fall out of sync.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const PIECE_BYTES: u32 = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Read {
    log: LogId,
    name: ObjectName,
    at: u32,
    len: u32,
}

pub(super) struct Replicas {
    shared: Arc<Shared>,
    calls: Rc<Calls>,
    peers: Rc<Peers>,
}

impl Replicas {
    pub(super) fn new(shared: &Arc<Shared>, calls: &Rc<Calls>, peers: &Rc<Peers>) -> Self {
        Self { shared: Arc::clone(shared), calls: Rc::clone(calls), peers: Rc::clone(peers) }
    }

    pub(super) fn serve<F>(&self, mirror: impl Fn(LogId, RootLink) -> F + 'static)
    where
        F: Future<Output = Result<(), Error>> + 'static,
    {
        self.calls.serve(ANNOUNCE, move |(log, root)| mirror(log, root));
        let shared = Arc::clone(&self.shared);
        self.calls.serve(ROOT, move |log| {
            let status = shared.ask(log, LogCommand::ArchiveStatus);
            async { Ok(status.await?.root) }
        });
        let shared = Arc::clone(&self.shared);
        self.calls.serve_bytes(READ, move |Read { log, name, at, len }| {
            let status = shared.ask(log, LogCommand::ArchiveStatus);
            let range = at.into()..u64::from(at) + u64::from(len.min(PIECE_BYTES));
            async move {
                let archive = status.await?.archive;
                let read = blocking(move || archive.read_from_folder(name, range)).await?;
                read.map(Vec::from).map_err(|error| ErrorKind::Other.because(error))
            }
        });
    }

    /// A failure is the replica's to mend, when it comes to the link.
    pub(super) async fn announce(&self, log: LogId, root: RootLink) {
        let replicas = self.shared.report.borrow().replicas.clone();
        let calls =
            replicas.into_iter().filter(|it| it.is_linked && it.is_in_sync).map(|replica| {
                let calls = Rc::clone(&self.calls);
                spawn_local(async move {
                    calls
                        .call::<()>(&replica.address, ANNOUNCE, &(log, root), ANNOUNCE_TIMEOUT)
                        .await
                })
            });
        join_all(Vec::from_iter(calls)).await;
    }

    /// Has the archiver fetch `wanted`, or a later root, from the first replica that can give it.
    pub(super) async fn mirror(
        &self,
        log: LogId,
        wanted: RootLink,
        mut archiver: Archiver,
    ) -> Result<(Archiver, Result<(), Error>), Error> {
        let source = self.shared.report.borrow().source.as_ref().map(|it| it.address.clone());
        let others = self.peers.replicas().into_iter().filter(|it| Some(it) != source.as_ref());
        let mut outcome =
            Err(ErrorKind::Unavailable.because("no other replica is up to copy the archive from"));
        for (turn, address) in source.clone().into_iter().chain(others).enumerate() {
            let fetched = match self
                .calls
                .call::<Option<RootLink>>(&address, ROOT, &log, CALL_TIMEOUT)
                .await
            {
                Ok(stored) => {
                    // Only the source's later roots are sure to come in the log.
                    let later = stored
                        .filter(|it| Some(&address) == source.as_ref() && it.supersedes(&wanted));
                    let (root, fetched);
                    root = later.unwrap_or(wanted);
                    (archiver, fetched) = self.fetch(log, root, &address, archiver).await?;
                    let has_stored = later.is_some();
                    fetched.map(|()| {
                        self.shared
                            .tell(log, LogCommand::SetMirrored { root: root.into(), has_stored })
                    })
                }
                Err(error) => Err(error),
            };
            if fetched.is_ok() || turn == 0 {
                let why = |error| format!("cannot copy the archive from {address}: {error}");
                outcome = fetched.map_err(|error| ErrorKind::Unavailable.because(why(error)));
            }
            if outcome.is_ok() {
                break;
            }
        }
        Ok((archiver, outcome))
    }

    async fn fetch(
        &self,
        log: LogId,
        root: RootLink,
        address: &str,
        mut archiver: Archiver,
    ) -> Result<(Archiver, Result<(), Error>), Error> {
        let archive = self.shared.ask(log, LogCommand::ArchiveStatus).await?.archive;
        let (ask, mut asked) = mpsc::unbounded_channel();
        let work = on_thread(move || {
            let fetch = |link| {
                let (reply, answer) = std::sync::mpsc::channel();
                let _ = ask.send((link, reply));
                answer
                    .recv()
                    .unwrap_or_else(|_| Err(Error::stopping()))
                    .map_err(ArchiveError::unavailable)
            };
            let outcome = archiver.mirror(&archive, root, |link| fetch(link).map(Vec::into));
            (archiver, outcome.map_err(|error| ErrorKind::Other.because(error)))
        });
        let serve = async {
            while let Some((link, reply)) = asked.recv().await {
                let _ = reply.send(self.read(log, link, address).await);
            }
        };
        tokio::join!(work, serve).0
    }

    async fn read(
        &self,
        log: LogId,
        Link { name, len, .. }: Link,
        address: &str,
    ) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for at in (0..len).step_by(PIECE_BYTES as usize) {
            let read = Read { log, name, at, len: PIECE_BYTES.min(len - at) };
            bytes.extend(self.calls.call_for_bytes(address, READ, &read, CALL_TIMEOUT).await?);
        }
        Ok(bytes)
    }
}
