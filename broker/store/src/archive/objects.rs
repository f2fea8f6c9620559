//! Where a log's objects are kept, and reading them with their checksums verified.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::error::{ArchiveError, Result};
use super::names::{Link, ObjectName, Part};
use super::tree::{List, Root};

/// Waits until an object is durable.
pub type Upload = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// A store of whole objects. Keys have slashes, and every call may block.
pub trait Objects: Send + Sync {
    /// The key as an operator would name it.
    fn describe(&self, key: &str) -> String;

    /// The object appears whole or not at all, even if the result is dropped.
    fn start_put(&self, key: &str, parts: Vec<Bytes>) -> Upload;

    /// Fails with `NotFound`, or with `UnexpectedEof` if the object ends before the range.
    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Bytes>;

    /// `None` if there is no such object.
    fn size(&self, key: &str) -> io::Result<Option<u64>>;

    /// One that is gone already is no error.
    fn delete(&self, keys: &[String]) -> io::Result<()>;

    /// The first `limit` names in a folder that sort after `after`, in order.
    fn list(&self, folder: &str, after: &str, limit: usize) -> io::Result<Vec<String>>;
}

/// One folder of a store of objects.
#[derive(Clone)]
pub(crate) struct Location {
    objects: Arc<dyn Objects>,
    folder: String,
}

impl Location {
    pub(crate) fn new(objects: &Arc<dyn Objects>, folder: String) -> Self {
        Self { objects: Arc::clone(objects), folder }
    }

    fn key(&self, name: impl std::fmt::Display) -> String {
        if self.folder.is_empty() { name.to_string() } else { format!("{}/{name}", self.folder) }
    }

    pub(crate) fn describe(&self, name: impl std::fmt::Display) -> String {
        self.objects.describe(&self.key(name))
    }

    fn failure(
        &self,
        action: &str,
        name: impl std::fmt::Display,
        cause: &io::Error,
    ) -> ArchiveError {
        ArchiveError::of_io(action, self.describe(name), cause)
    }

    pub(crate) fn damage(&self, name: ObjectName) -> ArchiveError {
        ArchiveError::Damaged(self.describe(name))
    }

    pub(crate) fn start_put(
        &self,
        name: impl ToString,
        parts: Vec<Bytes>,
    ) -> Box<dyn FnOnce() -> Result<()> + Send> {
        let name = name.to_string();
        let (upload, place) =
            (self.objects.start_put(&self.key(&name), parts), self.describe(name));
        Box::new(move || upload().map_err(|cause| ArchiveError::of_io("write", place, &cause)))
    }

    pub(crate) fn put(&self, name: impl ToString, bytes: impl Into<Bytes>) -> Result<()> {
        self.start_put(name, vec![bytes.into()])()
    }

    /// Nothing is verified.
    pub(crate) fn get(&self, name: impl ToString, range: Option<Range<u64>>) -> Result<Bytes> {
        let name = name.to_string();
        self.objects.get(&self.key(&name), range).map_err(|it| self.failure("read", name, &it))
    }

    pub(crate) fn read(&self, name: ObjectName, part: Part) -> Result<Bytes> {
        let bytes = self.get(name, Some(part.range()))?;
        if part.matches(&bytes) { Ok(bytes) } else { Err(self.damage(name)) }
    }

    pub(crate) fn read_whole(&self, link: Link) -> Result<Bytes> {
        self.read(link.name, link.whole())
    }

    pub(crate) fn decode<T: serde::de::DeserializeOwned>(&self, link: Link) -> Result<T> {
        postcard::from_bytes(&self.read_whole(link)?).map_err(|_| self.damage(link.name))
    }

    /// It goes past the cache, for work that passes over every list once.
    pub(crate) fn read_list(&self, link: Link) -> Result<List> {
        Some(self.decode(link)?).filter(List::is_ordered).ok_or_else(|| self.damage(link.name))
    }

    /// Those of `names` that are objects, and are not under the root. It reads every list.
    pub(crate) fn unlinked(
        &self,
        names: &[String],
        root: Option<(Link, &Root)>,
    ) -> Result<BTreeMap<String, ObjectName>> {
        let objects =
            names.iter().filter_map(|text| Some((text.clone(), ObjectName::of_file(text)?)));
        let mut unused = BTreeMap::from_iter(objects);
        let Some((link, root)) = root else { return Ok(unused) };
        let mut keep = |link: Link| _ = unused.remove(&link.name.to_string());
        root.leaves().chain([link]).for_each(&mut keep);
        for (_, list) in root.lists() {
            keep(list.link);
            self.read_list(list.link)?.objects.iter().for_each(|object| keep(object.link));
        }
        Ok(unused)
    }

    pub(crate) fn size(&self, name: impl ToString) -> Result<Option<u64>> {
        let name = name.to_string();
        self.objects.size(&self.key(&name)).map_err(|it| self.failure("look for", name, &it))
    }

    pub(crate) fn has(&self, link: Link) -> Result<bool> {
        Ok(self.size(link.name)? == Some(link.len.into()))
    }

    pub(crate) fn delete(&self, names: impl IntoIterator<Item: ToString>) -> Result<()> {
        let keys = Vec::from_iter(names.into_iter().map(|name| self.key(name.to_string())));
        let deleted = if keys.is_empty() { Ok(()) } else { self.objects.delete(&keys) };
        deleted.map_err(|cause| self.failure("delete from", "", &cause))
    }

    pub(crate) fn list(&self, after: &str, limit: usize) -> Result<Vec<String>> {
        self.objects.list(&self.folder, after, limit).map_err(|it| self.failure("list", "", &it))
    }
}
