//! The real file system.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringmq_reactor::{Buffer, File};
use rustix::fs::{FallocateFlags, SeekFrom};
use rustix::io::Errno;

use crate::disk::{ensure_folder, parent_of};
use crate::error::IoContext;
use crate::{Advice, Disk, DiskFile, FileUse, Result, StoreError};

/// A killed broker's rings, which hold its locks, take a moment to wind down.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OsDisk {
    ReadWrite,
    /// Opens files without asking to write them.
    ReadOnly,
}

fn wrap(file: fs::File, purpose: FileUse) -> io::Result<File> {
    match purpose {
        FileUse::Segment => File::mapped(file),
        FileUse::Other => Ok(File::unmapped(file)),
    }
}

impl Disk for OsDisk {
    type File = File;

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(folder)?.map(|entry| entry.map(name)).collect()
    }

    fn create(&self, path: &Path, len: u64, purpose: FileUse) -> io::Result<File> {
        // A failing `fallocate` first takes every free block, from other programs too.
        if Space::of(parent_of(path))?.available < len {
            return Err(Errno::NOSPC.into());
        }
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(true).open(path)?;
        if len > 0 {
            match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, len) {
                Err(Errno::OPNOTSUPP) => file.set_len(len)?,
                allocated => allocated?,
            }
        }
        wrap(file, purpose)
    }

    fn open(&self, path: &Path, purpose: FileUse) -> io::Result<File> {
        wrap(OpenOptions::new().read(true).write(*self == Self::ReadWrite).open(path)?, purpose)
    }

    fn in_memory(&self, bytes: Buffer) -> File {
        File::of_bytes(bytes)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        fs::File::open(folder)?.sync_all()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.as_std().metadata()?.len())
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let Some(bytes) = self.in_memory(offset, buffer.len()) else {
            return self.as_std().read_exact_at(buffer, offset);
        };
        buffer.copy_from_slice(&bytes);
        Ok(())
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        File::read_cached(self, buffer, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.as_std().write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.as_std().sync_data()
    }

    fn advise(&self, advice: Advice, range: Range<u64>) {
        match advice {
            Advice::WriteBack => self.start_write_back(range),
            Advice::Evict => self.evict(range),
            Advice::Read => self.start_reading(range),
        }
    }

    fn keep_in_memory(&self, offset: u64, bytes: Buffer) {
        File::keep_in_memory(self, offset, bytes);
    }

    fn forget(&self, offset: u64) {
        File::forget(self, offset);
    }

    fn written_ranges(&self, mut offset: u64) -> io::Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        loop {
            let start = match rustix::fs::seek(self.as_std(), SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => return Ok(ranges),
                start => start?,
            };
            offset = rustix::fs::seek(self.as_std(), SeekFrom::Hole(start))?;
            ranges.push(start..offset);
        }
    }
}

/// The bytes of one file system, as `df` counts them: blocks reserved for root
/// are neither used nor available.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub used: u64,
    pub available: u64,
}

impl Space {
    pub fn of(path: &Path) -> io::Result<Self> {
        let stat = rustix::fs::statvfs(path)?;
        Ok(Self {
            used: stat.f_blocks.saturating_sub(stat.f_bfree) * stat.f_frsize,
            available: stat.f_bavail * stat.f_frsize,
        })
    }

    #[must_use]
    pub fn after_writing(self, bytes: u64) -> Self {
        let bytes = bytes.min(self.available);
        Self { used: self.used + bytes, available: self.available - bytes }
    }

    /// Rounded up, like `df`'s Use%.
    pub fn used_percent(self) -> u32 {
        let total = u128::from(self.used) + u128::from(self.available);
        (u128::from(self.used) * 100).div_ceil(total.max(1)) as u32
    }
}

/// Takes each of a store's folders for this process, creating those that are
/// missing. The locks last as long as the files, or any ring that holds them.
/// Locking the folders themselves leaves a foreign store untouched.
pub fn lock_folders<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Result<Vec<fs::File>> {
    let mut seen: Vec<PathBuf> = Vec::new();
    let mut locks = Vec::new();
    for folder in folders {
        if !folder.exists() {
            ensure_folder(&OsDisk::ReadWrite, folder)?;
        }
        let real = folder.canonicalize().doing("open", folder)?;
        if !seen.contains(&real) {
            locks.push(lock(folder)?);
            seen.push(real);
        }
    }
    Ok(locks)
}

fn lock(folder: &Path) -> Result<fs::File> {
    let file = fs::File::open(folder).doing("open", folder)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(cause).doing("lock", folder),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                return Err(StoreError::Locked(folder.to_owned()));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}
