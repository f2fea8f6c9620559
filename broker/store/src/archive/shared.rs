//! One log's archive as all threads share it: where it is, and the roots and lists used last.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::error::{ArchiveError, Result};
use super::folder::Folder;
use super::names::{Link, ObjectName, RootLink};
use super::objects::{Location, Objects};
use super::tree::{List, Root};
use crate::disk::Disk;
use crate::ids::LogId;
use crate::log_dir::LogDir;

/// Enough for a search to bisect any number of lists, and for a few readers to go on in theirs.
const CACHED_LISTS: usize = 24;
const CACHED_ROOTS: usize = 2;

/// The prefix of a bucket that a cluster uses, and who uses it here.
#[derive(Clone)]
pub struct Bucket {
    pub objects: Arc<dyn Objects>,
    pub cluster: String,
    pub broker_name: String,
}

impl Bucket {
    pub(crate) fn top(&self) -> Location {
        Location::new(&self.objects, String::new())
    }

    pub(crate) fn group(&self) -> Location {
        Location::new(&self.objects, self.broker_name.clone())
    }
}

/// The values that were used last, by their objects' links.
struct Recent<T>(Mutex<VecDeque<(Link, Arc<T>)>>);

impl<T> Recent<T> {
    fn get(&self, link: Link, limit: usize, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock().iter().find(|it| it.0 == link).map(|it| Arc::clone(&it.1));
        let value = known.map_or_else(|| load().map(Arc::new), Ok)?;
        let mut values = lock();
        values.retain(|it| it.0 != link);
        values.push_front((link, Arc::clone(&value)));
        values.truncate(limit);
        Ok(value)
    }
}

/// One log's archive, which any thread may read.
pub struct Archive {
    pub(crate) log: LogId,
    pub(crate) folder: Location,
    pub(crate) store_id: u64,
    pub(crate) bucket: Option<Bucket>,
    roots: Recent<Root>,
    lists: Recent<List>,
}

impl Archive {
    pub(crate) fn of<D: Disk>(dir: &LogDir<D>, bucket: Option<Bucket>) -> Arc<Self> {
        let folder = Folder { disk: dir.disk.clone(), path: dir.archive_folder.clone() };
        let folder = Location::new(&(Arc::new(folder) as Arc<dyn Objects>), dir.id.folder_name());
        let (roots, lists) = (Recent(Mutex::default()), Recent(Mutex::default()));
        Arc::new(Self {
            log: dir.id,
            folder,
            store_id: dir.format.store_id(),
            bucket,
            roots,
            lists,
        })
    }

    /// The log's folder in the bucket, under `parent`. The store's id is part of its name, so no race
    /// for a prefix can mix two stores' objects.
    pub(crate) fn in_bucket(&self, parent: &str) -> Option<Location> {
        let (Bucket { objects, broker_name, .. }, id) = (self.bucket.as_ref()?, self.store_id);
        Some(Location::new(
            objects,
            format!("{broker_name}/{id:016x}/{parent}{}", self.log.folder_name()),
        ))
    }

    pub(crate) fn location(&self, is_remote: bool) -> Result<Location> {
        let unset = || {
            ArchiveError::unavailable(
                "this store's archive is in a bucket; set archiveUrl as it was",
            )
        };
        if is_remote { self.in_bucket("").ok_or_else(unset) } else { Ok(self.folder.clone()) }
    }

    pub(crate) fn root(&self, link: RootLink) -> Result<Arc<Root>> {
        self.roots
            .get(link.object, CACHED_ROOTS, || self.location(link.is_remote)?.decode(link.object))
    }

    pub(super) fn list(&self, location: &Location, link: Link) -> Result<Arc<List>> {
        self.lists.get(link, CACHED_LISTS, || location.read_list(link))
    }

    /// Spares the reading of what has just been written.
    pub(super) fn remember(&self, root: (Link, Root), lists: Vec<(Link, List)>) {
        let _ = self.roots.get(root.0, CACHED_ROOTS, || Ok(root.1));
        lists
            .into_iter()
            .for_each(|(link, list)| _ = self.lists.get(link, CACHED_LISTS, || Ok(list)));
    }

    /// Whether the root should be in the folder, and is not. Blocks.
    pub fn lacks(&self, root: RootLink) -> bool {
        !root.is_remote && !self.folder.has(root.object).unwrap_or(true)
    }

    /// Bytes of an object in the folder, for another replica. Nothing is verified.
    pub fn read_from_folder(&self, name: ObjectName, range: Range<u64>) -> Result<Bytes> {
        self.folder.get(name, Some(range))
    }
}
