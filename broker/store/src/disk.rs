//! All that the store asks of a file system. Every call but `read_cached` and those about memory
//! may block.

use std::io;
use std::ops::Range;
use std::path::Path;

use ringmq_reactor::Buffer;

use crate::Result;
use crate::error::IoContext;

/// Ends the name of a file that is still being made. Recovery removes such files.
pub(crate) const UNFINISHED: &str = ".tmp";
const MAX_TEXT_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileUse {
    /// A file whose bytes are sent to sockets.
    Segment,
    Other,
}

/// What the page cache should do with a range of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    WriteBack,
    Evict,
    Read,
}

pub trait Disk: Clone + Send + Sync + 'static {
    type File: DiskFile;

    /// Makes a folder whose parent exists.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder, or `NotFound`.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Makes or replaces a file of `len` zeros, with its space reserved.
    fn create(&self, path: &Path, len: u64, purpose: FileUse) -> io::Result<Self::File>;
    fn open(&self, path: &Path, purpose: FileUse) -> io::Result<Self::File>;
    /// A file that is on no disk, and can only be read.
    fn in_memory(&self, bytes: Buffer) -> Self::File;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the folder's names durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

pub trait DiskFile: Send + Sync + 'static {
    fn size(&self) -> io::Result<u64>;
    /// Fills all of `buffer`.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Like `read`, but fails with `WouldBlock` rather than wait for the device.
    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes`.
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Advises the page cache. That may do nothing, and makes nothing durable.
    fn advise(&self, advice: Advice, range: Range<u64>);
    /// Has reads find these bytes in memory, which lie after all that is kept there already.
    fn keep_in_memory(&self, offset: u64, bytes: Buffer);
    /// Ends the `keep_in_memory` with this offset.
    fn forget(&self, offset: u64);
    /// The ranges from `offset` on that may hold anything but zeros.
    fn written_ranges(&self, offset: u64) -> io::Result<Vec<Range<u64>>>;
}

/// Lists a folder in order. One that does not exist is empty.
pub(crate) fn names_in(disk: &impl Disk, folder: &Path) -> Result<Vec<String>> {
    let mut names = match disk.list(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        listed => listed.doing("list", folder)?,
    };
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn exists(disk: &impl Disk, folder: &Path, name: &str) -> Result<bool> {
    Ok(names_in(disk, folder)?.iter().any(|found| found == name))
}

/// The start of a small text file, or `None` if the folder has no such file.
pub(crate) fn read_text(disk: &impl Disk, folder: &Path, name: &str) -> Result<Option<String>> {
    if !exists(disk, folder, name)? {
        return Ok(None);
    }
    let path = folder.join(name);
    let file = disk.open(&path, FileUse::Other).doing("open", &path)?;
    let mut bytes = vec![0; file.size().doing("read", &path)?.min(MAX_TEXT_BYTES) as usize];
    file.read(&mut bytes, 0).doing("read", &path)?;
    Ok(Some(String::from_utf8_lossy(&bytes).into()))
}

pub(crate) fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a folder and its missing parents, durably.
pub(crate) fn ensure_folder(disk: &impl Disk, folder: &Path) -> Result<()> {
    let parent = parent_of(folder);
    let mut created = disk.create_folder(folder);
    if created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        && parent != folder
    {
        ensure_folder(disk, parent)?;
        created = disk.create_folder(folder);
    }
    match created {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => sync_name(disk, folder),
        created => {
            created.doing("create", folder)?;
            disk.sync_folder(parent).doing("sync", parent)
        }
    }
}

/// Makes the name of a folder durable, in case a start made it and died before its sync.
/// A parent that we may not open or write holds no name of ours.
pub(crate) fn sync_name(disk: &impl Disk, folder: &Path) -> Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    match disk.sync_folder(parent_of(folder)) {
        Err(error)
            if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput) =>
        {
            Ok(())
        }
        synced => synced.doing("sync", parent_of(folder)),
    }
}

/// Makes a file that, after any crash, is either whole or absent.
pub(crate) fn publish<D: Disk>(
    disk: &D,
    path: &Path,
    len: u64,
    purpose: FileUse,
    fill: impl FnOnce(&D::File) -> io::Result<()>,
) -> Result<D::File> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(UNFINISHED);
    let draft = Path::new(&draft);
    let made = disk.create(draft, len, purpose).and_then(|file| {
        fill(&file)?;
        file.sync()?;
        disk.rename(draft, path)?;
        disk.sync_folder(parent_of(path))?;
        Ok(file)
    });
    if made.is_err() {
        // Gives the space back. If it fails too, the next start sweeps the draft up.
        let _ = disk.remove(draft);
    }
    made.doing("create", path)
}

/// Removes a file durably. One that is already gone is no error.
pub(crate) fn discard(disk: &impl Disk, path: &Path) -> Result<()> {
    match disk.remove(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        removed => removed.doing("remove", path)?,
    }
    match disk.sync_folder(parent_of(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        synced => synced.doing("sync", parent_of(path)),
    }
}
