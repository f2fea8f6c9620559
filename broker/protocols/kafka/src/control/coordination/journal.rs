//! Storing coordinators' rows in log 0.
//!
//! Rows that change during a write share the next one. They do not go through the catalog's
//! writer, which makes one change at a time. A batch that fails is written again with the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use ringmq_control::Shared;
use ringmq_engine::{Error, LogCommand};
use ringmq_store::LogId;
use tokio::sync::{Notify, watch};

use super::{RETRY_AFTER, in_time};

/// No row has it.
const BARRIER_KEY: &str = "kafka/";
/// Log 0 takes no row above 1.5 MiB.
pub(in crate::control) const MAX_ROW_BYTES: usize = 1450 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::control) struct Batch(u64);

impl Batch {
    pub(in crate::control) const NONE: Self = Self(0);
}

#[derive(Default)]
struct Progress {
    /// All up to this batch are stored.
    stored: Batch,
    /// The last batch that was written, if that has failed.
    failed: Option<(Batch, Error)>,
}

pub(in crate::control) struct Journal {
    shared: Arc<Shared>,
    /// A batch fails unless the replicas that a send needs have it.
    needs_replicas: bool,
    staged: RefCell<BTreeMap<String, Option<Vec<u8>>>>,
    /// The batch that `staged` will be.
    next: Cell<Batch>,
    has_staged: Notify,
    progress: watch::Sender<Progress>,
}

impl Journal {
    pub(in crate::control) fn new(shared: &Arc<Shared>, needs_replicas: bool) -> Self {
        let (staged, has_staged, progress) = Default::default();
        Self {
            shared: Arc::clone(shared),
            needs_replicas,
            staged,
            next: Cell::new(Batch(1)),
            has_staged,
            progress,
        }
    }

    /// Sets a row, or with `None` removes it.
    pub(in crate::control) fn stage(&self, key: String, value: Option<Vec<u8>>) -> Batch {
        self.staged.borrow_mut().insert(key, value);
        self.has_staged.notify_one();
        self.next.get()
    }

    /// Stages a write that changes nothing. Once its batch is stored, so is all that log 0 has now.
    pub(in crate::control) fn stage_barrier(&self) -> Batch {
        self.stage(BARRIER_KEY.into(), None)
    }

    /// Why nothing can be stored at present.
    pub(in crate::control) fn failure(&self) -> Option<Error> {
        self.progress.borrow().failed.as_ref().map(|(_, error)| error.clone())
    }

    pub(in crate::control) async fn stored(&self, batch: Batch) -> Result<(), Error> {
        let outcome = |Progress { stored, failed }: &Progress| match failed {
            _ if *stored >= batch => Some(Ok(())),
            Some((failed, error)) if *failed >= batch => Some(Err(error.clone())),
            _ => None,
        };
        if let Some(outcome) = outcome(&self.progress.borrow()) {
            return outcome;
        }
        in_time(async {
            let mut progress = self.progress.subscribe();
            let done = progress.wait_for(|it| outcome(it).is_some()).await;
            done.ok().and_then(|it| outcome(&it)).unwrap_or_else(|| Err(Error::stopping()))
        })
        .await
    }

    /// The stored rows whose keys start with `prefix`, without it.
    pub(in crate::control) async fn rows(
        &self,
        prefix: &'static str,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let rows = self.shared.ask(LogId::CATALOG, |reply| LogCommand::Rows(prefix, reply)).await?;
        let rows = rows.into_iter().map(|(key, value)| Some((String::from_utf8(key).ok()?, value)));
        Ok(rows.flatten().collect())
    }

    async fn write(&self, rows: &BTreeMap<String, Option<Vec<u8>>>) -> Result<(), Error> {
        let rows = rows.iter().map(|(key, value)| (key.clone(), value.clone()));
        if self.needs_replicas {
            return self
                .shared
                .write(LogId::CATALOG, |done| LogCommand::PutRows(rows.collect(), done))
                .await;
        }
        let write = |(key, value)| {
            self.shared.write(LogId::CATALOG, |done| LogCommand::PutRow { key, value, done })
        };
        join_all(rows.map(write)).await.into_iter().collect()
    }

    /// Writes until it is dropped.
    pub(in crate::control) async fn run(&self) {
        loop {
            while self.staged.borrow().is_empty() {
                self.has_staged.notified().await;
            }
            let (rows, batch) = (self.staged.take(), self.next.get());
            self.next.set(Batch(batch.0 + 1));
            match self.write(&rows).await.err() {
                None => _ = self.progress.send_replace(Progress { stored: batch, failed: None }),
                Some(error) => {
                    let newer = self.staged.replace(rows);
                    self.staged.borrow_mut().extend(newer);
                    self.progress.send_modify(|it| it.failed = Some((batch, error)));
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    }
}
