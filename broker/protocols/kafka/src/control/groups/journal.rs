//! Storing the coordinator's rows in log 0.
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
use tracing::warn;

use super::{RETRY_AFTER, in_time};
use crate::groups::Row;

/// The group's name follows, then [`SEPARATOR`], which no name has, and the key within the group.
const GROUP_KEY: &str = "kafka/group/";
const SEPARATOR: char = '\t';
/// Log 0 takes no row above 1.5 MiB.
const MAX_ROW_BYTES: usize = 1450 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Batch(u64);

impl Batch {
    pub(super) const NONE: Self = Self(0);
}

#[derive(Default)]
struct Progress {
    /// All up to this batch are stored.
    stored: Batch,
    /// The last batch that was written, if that has failed.
    failed: Option<(Batch, Error)>,
}

pub(super) struct Journal {
    shared: Arc<Shared>,
    staged: RefCell<BTreeMap<String, Option<Vec<u8>>>>,
    /// The batch that `staged` will be.
    next: Cell<Batch>,
    has_staged: Notify,
    progress: watch::Sender<Progress>,
}

impl Journal {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let (staged, has_staged, progress) = Default::default();
        Self { shared: Arc::clone(shared), staged, next: Cell::new(Batch(1)), has_staged, progress }
    }

    /// Sets a row, or with `None` removes it.
    pub(super) fn stage(&self, key: String, value: Option<Vec<u8>>) -> Batch {
        self.staged.borrow_mut().insert(key, value);
        self.has_staged.notify_one();
        self.next.get()
    }

    pub(super) fn stage_group(&self, group: &str, rows: Vec<Row>) -> Batch {
        for Row { key, mut value } in rows {
            if value.take_if(|it| it.len() > MAX_ROW_BYTES).is_some() {
                warn!(
                    "a member of the group {group} has too many partitions to be stored, and must \
                     join again after a restart of this broker; use more members"
                );
            }
            self.stage(format!("{GROUP_KEY}{group}{SEPARATOR}{key}"), value);
        }
        self.next.get()
    }

    /// Why nothing can be stored at present.
    pub(super) fn failure(&self) -> Option<Error> {
        self.progress.borrow().failed.as_ref().map(|(_, error)| error.clone())
    }

    pub(super) async fn stored(&self, batch: Batch) -> Result<(), Error> {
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
    pub(super) async fn rows(&self, prefix: &'static str) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let rows = self.shared.ask(LogId::CATALOG, |reply| LogCommand::Rows(prefix, reply)).await?;
        let rows = rows.into_iter().map(|(key, value)| Some((String::from_utf8(key).ok()?, value)));
        Ok(rows.flatten().collect())
    }

    /// The stored rows of each group.
    pub(super) async fn groups(&self) -> Result<BTreeMap<String, Vec<(String, Vec<u8>)>>, Error> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in self.rows(GROUP_KEY).await? {
            if let Some((group, key)) = key.split_once(SEPARATOR) {
                groups.entry(group.to_owned()).or_default().push((key.to_owned(), value));
            }
        }
        Ok(groups)
    }

    /// Writes until it is dropped.
    pub(super) async fn run(&self) {
        loop {
            while self.staged.borrow().is_empty() {
                self.has_staged.notified().await;
            }
            let (rows, batch) = (self.staged.take(), self.next.get());
            self.next.set(Batch(batch.0 + 1));
            let write = |(key, value): (&String, &Option<Vec<u8>>)| {
                let (key, value) = (key.clone(), value.clone());
                self.shared.write(LogId::CATALOG, |done| LogCommand::PutRow { key, value, done })
            };
            match join_all(rows.iter().map(write)).await.into_iter().find_map(Result::err) {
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
