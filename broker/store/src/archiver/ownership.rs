//! Making sure that a bucket's prefix has one writer.
//!
//! Two small objects name the cluster and each broker group's store. Copies of one store, such as a
//! restored backup or a replaced master, are told apart by the log's **head**: the newest durable
//! link, under its root's name. A writer goes on only while no head is newer than its own root.

use super::rules::Rules;
use crate::archive::{Archive, ArchiveError, Bucket, Location, ObjectName, Result, RootLink};
use crate::archive_view::ArchiveView;
use crate::disk::DiskFile;

const CLUSTER_MARKER: &str = "ringmq-cluster";
const STORE_MARKER: &str = "ringmq-store";
/// In a log's local folder: the store came from a backup or a restore, and its original may be running.
pub(crate) const UNCLAIMED_MARKER: &str = "unclaimed";
/// Each writer deletes the heads before its own.
const MAX_HEADS: usize = 1000;

fn text(location: &Location, name: &str) -> Result<Option<String>> {
    match location.get(name, None) {
        Err(ArchiveError::Missing(_)) => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes?).trim().into())),
    }
}

/// The id of the store that a broker group's part of the bucket belongs to.
pub(crate) fn store_id_in(bucket: &Bucket) -> Result<u64> {
    let group = bucket.group();
    let id = text(&group, STORE_MARKER)?.and_then(|id| u64::from_str_radix(&id, 16).ok());
    id.ok_or_else(|| {
        ArchiveError::unavailable(format!(
            "there is no archive at {}; check archiveUrl and brokerName",
            group.describe(STORE_MARKER)
        ))
    })
}

/// Writes a marker if there is none. Returns what it says, if that is not `own`.
fn claim(location: &Location, name: &str, own: &str) -> Result<Option<String>> {
    if text(location, name)?.is_none() {
        location.put(name, format!("{own}\n"))?;
    }
    Ok(text(location, name)?.filter(|found| found != own))
}

pub(crate) struct Heads(Location);

impl Heads {
    pub(crate) fn of(archive: &Archive) -> Option<Self> {
        archive.in_bucket("heads/").map(Self)
    }

    /// Oldest first.
    fn names(&self) -> Result<Vec<ObjectName>> {
        Ok(self.0.list("", MAX_HEADS)?.iter().filter_map(|name| ObjectName::parse(name)).collect())
    }

    pub(crate) fn newest(&self) -> Result<Option<RootLink>> {
        let Some(name) = self.names()?.pop() else { return Ok(None) };
        let link = RootLink::decode(&self.0.get(name, None)?).filter(|it| it.object.name == name);
        link.map(Some).ok_or_else(|| self.0.damage(name))
    }
}

#[derive(Default)]
pub(super) struct Ownership {
    has_claimed_cluster: bool,
    /// The newest head when the operator let this store take over, which works once.
    taken_over: Option<Option<ObjectName>>,
    published: Option<RootLink>,
}

impl Ownership {
    /// The highest term of another writer that this store's roots must sort after.
    pub(super) fn foreign_term(&self) -> u32 {
        self.taken_over.flatten().map_or(0, |name| name.version.term)
    }

    pub(super) fn check<F: DiskFile>(
        &mut self,
        view: &ArchiveView<F>,
        rules: &Rules,
    ) -> Result<()> {
        let archive = &view.archive;
        let (Some(bucket), Some(heads)) = (&archive.bucket, Heads::of(archive)) else {
            return Ok(());
        };
        self.check_markers(bucket, archive.store_id, view.root.is_some_and(|it| it.is_remote))?;
        let own = view.root.map(|root| root.object.name);
        let newest = heads.names()?.pop();
        let is_foreign = |head: &ObjectName| {
            own.is_none_or(|own| head.version >= own.version && *head != own)
                && Some(*head) > self.taken_over.flatten()
        };
        let is_unclaimed = archive.folder.size(UNCLAIMED_MARKER)?.is_some();
        let why = match newest.filter(is_foreign) {
            Some(_) => "another copy of this store has written to it since this one last did",
            None if is_unclaimed => {
                "this store is a restored copy, whose original may still use it"
            }
            None => return Ok(()),
        };
        if rules.takes_over && self.taken_over.is_none() {
            archive.folder.delete([UNCLAIMED_MARKER])?;
            tracing::warn!("log {} takes over its archive, though {why}", archive.log);
            self.taken_over = Some(newest);
            return Ok(());
        }
        Err(ArchiveError::unavailable(format!(
            "nothing is written to {}, since {why}. If every other copy is gone for good, run \
             `ringmq config set archiveTakeOver={}`, which deletes what only they had uploaded",
            bucket.group().describe(""),
            rules.take_over_token
        )))
    }

    fn check_markers(&mut self, bucket: &Bucket, store_id: u64, has_written: bool) -> Result<()> {
        let (top, group) = (bucket.top(), bucket.group());
        if has_written {
            store_id_in(bucket)?;
        }
        if !self.has_claimed_cluster
            && let Some(other) = claim(&top, CLUSTER_MARKER, &bucket.cluster)?
        {
            return Err(ArchiveError::unavailable(format!(
                "{} says that the prefix belongs to the cluster {}; give each cluster its own in \
                 archiveUrl, or delete that object if the cluster has been renamed",
                top.describe(CLUSTER_MARKER),
                ringmq_records::Excerpt::of(&other)
            )));
        }
        self.has_claimed_cluster = true;
        let own = format!("{store_id:016x}");
        match has_written && text(&group, STORE_MARKER)?.is_some_and(|it| it == own) {
            true => Ok(()),
            false => claim(&group, STORE_MARKER, &own)?.map_or(Ok(()), |_| {
                Err(ArchiveError::unavailable(format!(
                    "{} belongs to another store with this brokerName; give each cluster its own \
                     prefix in archiveUrl, or bring that store back with `ringmq store restore`",
                    group.describe("")
                )))
            }),
        }
    }

    pub(super) fn has_published(&self, root: RootLink) -> bool {
        self.published == Some(root)
    }

    /// Makes a durable link the head, which a restore begins from.
    pub(super) fn publish(&mut self, archive: &Archive, root: RootLink) -> Result<()> {
        if let Some(heads) = Heads::of(archive).filter(|_| !self.has_published(root)) {
            heads.0.put(root.object.name, root.encode())?;
            heads.0.delete(heads.names()?.into_iter().filter(|&name| name < root.object.name))?;
            self.published = Some(root);
        }
        Ok(())
    }
}
