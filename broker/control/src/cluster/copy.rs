//! Storing this group's copy of the cluster catalog, and passing it from master to master.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::catalog::{CatalogPage, ClusterCatalog, Head, Row, RowKey, Uuid, Version};
use ringmq_engine::{Error, LogCommand};
use ringmq_store::LogId;
use tokio::sync::{Mutex, MutexGuard};
use tracing::error;

use super::calls::Calls;
use crate::cluster_view::ViewWriter;
use crate::shared::Shared;

const READ_CHANGES: &str = "catalog.changes";
const READ_PAGE: &str = "catalog.page";
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// A master that is further behind copies the whole catalog.
const MAX_HISTORY_KEYS: usize = 4096;
/// A page ends with the row that takes it past this.
const PAGE_BYTES: usize = 512 << 10;
/// Several times what the largest catalog takes.
const MAX_PAGES: usize = 4096;

pub(super) struct CatalogCopy {
    shared: Arc<Shared>,
    view: Rc<ViewWriter>,
    /// The keys that have changed after each of the latest versions.
    history: RefCell<VecDeque<(Version, Vec<RowKey>)>>,
    /// Held from planning a change until it is published.
    turn: Mutex<Turn>,
}

#[derive(Default)]
pub(super) struct Turn {
    /// The rows of writes that have failed. The log may still keep them, so they are written again.
    doubtful: BTreeSet<RowKey>,
}

/// The head and the rows after `after` that are `wanted`, as many as make a page.
pub(super) fn page(
    catalog: &ClusterCatalog,
    after: &RowKey,
    wanted: impl Fn(&RowKey) -> bool,
) -> CatalogPage {
    let keys = [RowKey::Head].into_iter().chain(catalog.keys_after(after).filter(wanted));
    page_of(catalog, keys)
}

fn page_of(catalog: &ClusterCatalog, keys: impl Iterator<Item = RowKey>) -> CatalogPage {
    let (mut page, mut bytes) = (CatalogPage::default(), 0);
    for row in keys.filter_map(|key| catalog.row(&key)) {
        if bytes > PAGE_BYTES {
            page.more_after = page.rows.last().map(|last| last.key().to_string());
            break;
        }
        let (key, value) = row.encode();
        bytes += key.len() + value.map_or(0, |it| it.len());
        page.rows.push(row);
    }
    page
}

impl CatalogCopy {
    pub fn new(shared: &Arc<Shared>, view: &Rc<ViewWriter>) -> Self {
        let (history, turn) = Default::default();
        Self { shared: shared.clone(), view: view.clone(), history, turn }
    }

    pub fn serve(self: &Rc<Self>, calls: &Calls) {
        let copy = Rc::clone(self);
        calls.serve(READ_CHANGES, move |(id, since)| {
            std::future::ready(Ok(copy.changes(id, since)))
        });
        let view = Rc::clone(&self.view);
        calls.serve(READ_PAGE, move |after: RowKey| {
            std::future::ready(Ok(page(&view.catalog(), &after, |_| true)))
        });
    }

    pub async fn take_turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().await
    }

    /// The head and the rows that differ from a version, if those are known and make one page.
    fn changes(&self, id: Uuid, since: Version) -> Option<Vec<Row>> {
        let (catalog, history) = (self.view.catalog(), self.history.borrow());
        let head = catalog.head.as_ref().filter(|head| head.id == id)?;
        let is_current = (head.version == since).then_some(history.len());
        let from = is_current.or_else(|| history.iter().position(|it| it.0 == since))?;
        let keys = history.range(from..).flat_map(|it| it.1.iter().cloned());
        let page = page_of(&catalog, BTreeSet::from_iter(keys.chain([RowKey::Head])).into_iter());
        page.more_after.is_none().then_some(page.rows)
    }

    /// Stores a change that this master has made. The head goes first, so that whatever a crash
    /// leaves of it is under a version that no other broker has.
    pub async fn commit(&self, turn: &mut Turn, head: Head, rows: Vec<Row>) -> Result<(), Error> {
        let rows = Vec::from_iter([Row::Head(head)].into_iter().chain(rows));
        self.write(turn, &rows).await?;
        self.publish(turn, rows);
        Ok(())
    }

    /// Stores rows that another master has. The head goes last, so that after a crash the rest is
    /// copied again.
    async fn store(&self, turn: &mut Turn, head: Head, mut rows: Vec<Row>) -> Result<(), Error> {
        self.write(turn, &rows).await?;
        turn.doubtful.insert(RowKey::Head);
        rows.push(Row::Head(head));
        self.put(&rows[rows.len() - 1]).await?;
        self.publish(turn, rows);
        Ok(())
    }

    async fn write(&self, turn: &mut Turn, rows: &[Row]) -> Result<(), Error> {
        let current = |key| self.view.catalog().row(key);
        let again = Vec::from_iter(turn.doubtful.iter().filter_map(current));
        turn.doubtful.extend(rows.iter().map(Row::key));
        for stored in Vec::from_iter(again.iter().chain(rows).map(|row| self.put(row))) {
            stored.await?;
        }
        Ok(())
    }

    fn put(&self, row: &Row) -> impl Future<Output = Result<(), Error>> + use<> {
        let (key, value) = row.encode();
        self.shared.write(LogId::CATALOG, |done| LogCommand::PutRow { key, value, done })
    }

    fn publish(&self, turn: &mut Turn, rows: Vec<Row>) {
        turn.doubtful.clear();
        let (before, keys) = (self.view.head(), rows.iter().map(Row::key).collect());
        self.view.apply(rows);
        let (mut history, now) = (self.history.borrow_mut(), self.view.head());
        match before.filter(|before| now.is_some_and(|now| now.id == before.id)) {
            Some(before) => history.push_back((before.version, keys)),
            None => history.clear(),
        }
        let mut keys: usize = history.iter().map(|it| it.1.len()).sum();
        while keys > MAX_HISTORY_KEYS {
            keys -= history.pop_front().map_or(0, |it| it.1.len());
        }
    }

    /// Makes this copy that of another group's master, which must have the catalog `id`. A version
    /// of the same catalog is taken only if it is higher.
    pub async fn copy_from(&self, calls: &Calls, group: &str, id: Uuid) -> Result<(), Error> {
        let turn = &mut *self.take_turn().await;
        let own = self.view.head().filter(|own| own.id == id).map(|own| own.version);
        let changes: Option<Vec<Row>> = match own {
            Some(own) => calls.call_master(group, READ_CHANGES, &(id, own), READ_TIMEOUT).await?,
            None => None,
        };
        let (head, rows) = match changes {
            Some(rows) => split_head(rows, id)?,
            None => {
                let (head, rows) = read_all(calls, group, id).await?;
                (head, self.difference(rows))
            }
        };
        if own.is_some_and(|own| own >= head.version) {
            return Ok(());
        }
        self.report_renumbering(&rows, group);
        self.store(turn, head, rows).await
    }

    /// Begins an empty catalog.
    pub async fn create(&self, head: Head) -> Result<(), Error> {
        self.store(&mut *self.take_turn().await, head, self.difference(Vec::new())).await
    }

    /// The rows that turn this copy into one with just `rows`.
    fn difference(&self, mut rows: Vec<Row>) -> Vec<Row> {
        let (catalog, empty) = (self.view.catalog(), ClusterCatalog::default());
        let kept = BTreeSet::from_iter(rows.iter().map(Row::key));
        rows.retain(|row| catalog.row(&row.key()).as_ref() != Some(row));
        let gone = catalog.keys_after(&RowKey::Head).filter(|key| !kept.contains(key));
        rows.extend(gone.filter_map(|key| empty.row(&key)));
        rows
    }

    /// A coordinator that has lost rows, while all who had them were down, may reuse numbers.
    fn report_renumbering(&self, rows: &[Row], source: &str) {
        let catalog = self.view.catalog();
        for row in rows {
            if let Row::Topic(name, Some(new)) = row
                && let Some(old) = catalog.topics.get(name).filter(|old| old.id == new.id)
                && old.partitions().zip(new.partitions()).any(|(old, new)| old != new)
            {
                error!(
                    "the cluster catalog of {source} numbers the partitions of {name} otherwise \
                     than this broker's did, and now counts; restart that topic's Kafka clients"
                );
            }
        }
    }
}

/// The head is that of the first page, so whatever changes meanwhile is copied again afterwards.
async fn read_all(calls: &Calls, group: &str, id: Uuid) -> Result<(Head, Vec<Row>), Error> {
    let (mut first, mut all, mut after) = (None, Vec::new(), RowKey::Head);
    for _ in 0..MAX_PAGES {
        let page: CatalogPage = calls.call_master(group, READ_PAGE, &after, READ_TIMEOUT).await?;
        let (head, rows) = split_head(page.rows, id)?;
        all.extend(rows);
        let head = first.get_or_insert(head);
        match page.more_after.as_deref().and_then(RowKey::parse) {
            Some(key) => after = key,
            None => return Ok((head.clone(), all)),
        }
    }
    Err(Error::invalid(format!("the cluster catalog of {group} has no end")))
}

fn split_head(mut rows: Vec<Row>, id: Uuid) -> Result<(Head, Vec<Row>), Error> {
    rows.iter().try_for_each(Row::check).map_err(Error::invalid)?;
    let heads = Vec::from_iter(rows.extract_if(.., |row| matches!(row, Row::Head(_))));
    match heads.into_iter().next() {
        Some(Row::Head(head)) if head.id == id => Ok((head, rows)),
        _ => Err(Error::invalid("the broker to copy from has taken another cluster catalog")),
    }
}
