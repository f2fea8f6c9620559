//! Bringing the backup of one log's archive up to date.

use crate::archive::{Archive, ArchiveError, Result, RootLink};
use crate::archiver::{UNCLAIMED_MARKER, copy_tree};
use crate::log_dir::LogDir;
use crate::os_disk::OsDisk;

pub(super) struct ArchiveBackup {
    source: std::sync::Arc<Archive>,
    target: std::sync::Arc<Archive>,
    /// The last link in the frames that this run has copied. Without one, nothing has changed.
    pub root: Option<RootLink>,
}

impl ArchiveBackup {
    pub(super) fn new(source: &LogDir<OsDisk>, target: &LogDir<OsDisk>) -> Self {
        Self { source: Archive::of(source, None), target: Archive::of(target, None), root: None }
    }

    /// False if the broker has deleted some of the objects since, as it does once a later root is stored.
    pub(super) fn copy(&self, count: &mut impl FnMut(u64)) -> Result<bool> {
        let Some(root) = self.root else { return Ok(true) };
        if root.is_remote {
            // A broker on the backup must not change the bucket while the original uses it.
            return self.target.folder.put(UNCLAIMED_MARKER, Vec::new()).map(|()| true);
        }
        let fetch = |link| self.source.folder.read_whole(link).inspect(|it| count(it.len() as u64));
        match copy_tree(root.object, &self.target.folder, fetch, u64::MAX) {
            Err(ArchiveError::Missing(_)) if !self.source.folder.has(root.object)? => Ok(false),
            other => other,
        }
    }

    /// Deletes the objects that only earlier runs have needed.
    pub(super) fn expire(&self) -> Result<()> {
        let (Some(link), folder) = (self.root, &self.target.folder) else { return Ok(()) };
        let root = (!link.is_remote).then(|| self.target.root(link)).transpose()?;
        let unused = folder
            .unlinked(&folder.list("", usize::MAX)?, root.as_deref().map(|it| (link.object, it)))?;
        let mut unused = Vec::from_iter(unused.into_iter().map(|(text, name)| (name.kind, text)));
        unused.sort_unstable();
        folder.delete(unused.into_iter().map(|(_, text)| text))
    }
}
