//! A disk with a page cache above its medium, which does the worst that Linux allows.
//!
//! Only a sync makes a sector or a name durable. A power cut keeps any subset of
//! the rest. A failed sync marks its pages clean whether or not they were stored.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use ringmq_store::{Advice, Disk, DiskFile, FileUse};

const SECTOR: usize = 512;
const PAGE: u64 = 4096;
const EIO: i32 = 5;

/// Both images are as long as the furthest write, and zeros follow up to `len`.
#[derive(Default)]
struct Inode {
    len: u64,
    cache: Vec<u8>,
    medium: Vec<u8>,
    dirty: BTreeSet<usize>,
    cold_pages: BTreeSet<u64>,
    /// Sectors that give EIO until they are written.
    unreadable: BTreeSet<usize>,
}

impl Inode {
    fn store(&mut self, sector: usize) {
        let range = sector * SECTOR..(sector + 1) * SECTOR;
        self.medium[range.clone()].copy_from_slice(&self.cache[range]);
    }

    fn grow(&mut self, end: usize) {
        let len = self.cache.len().max(end.next_multiple_of(SECTOR));
        self.cache.resize(len, 0);
        self.medium.resize(len, 0);
    }

    /// Stores each dirty sector with a chance of `in_four`, and calls them all clean.
    fn write_back(&mut self, in_four: u8, rng: &mut Rng) {
        for sector in std::mem::take(&mut self.dirty) {
            if in_four == 4 || rng.u8(..4) < in_four {
                self.store(sector);
            }
        }
    }
}

fn sectors(offset: u64, len: usize) -> Range<usize> {
    let first = offset as usize / SECTOR;
    first..if len == 0 { first } else { (offset as usize + len).div_ceil(SECTOR) }
}

#[derive(Clone, Copy)]
enum Node {
    Folder,
    File(usize),
}

/// One atomic change to a folder.
struct Relink {
    from: Option<PathBuf>,
    to: Option<(PathBuf, Node)>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<PathBuf, Node>) {
        self.from.iter().for_each(|from| _ = names.remove(from));
        names.extend(self.to.clone());
    }

    fn is_in(&self, folder: &Path) -> bool {
        let path = self.from.as_ref().or(self.to.as_ref().map(|(path, _)| path));
        path.and_then(|path| path.parent()) == Some(folder)
    }
}

/// Syncs that report success and do nothing, as if they had been left out of the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skipped {
    SegmentSyncs,
    FolderSyncs,
    SyncsDuringRecovery,
}

#[derive(Default)]
pub struct Machine {
    rng: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    unsynced: Vec<Relink>,
    /// The process stops during the operation that brings this to zero.
    pub fuse: Option<u32>,
    /// One operation in this many fails with EIO.
    pub error_odds: Option<u32>,
    pub capacity: Option<u64>,
    /// A full disk refuses overwrites too.
    pub copy_on_write: bool,
    /// Suspends the fuse and the errors.
    pub gentle: bool,
    /// Only writes, syncs and changes of names fail.
    pub reads_are_sound: bool,
    pub recovering: bool,
    pub skipped: Option<Skipped>,
    pub stopped: bool,
    pub faults: u64,
    pub failed_syncs: u64,
}

impl Machine {
    fn operate(&mut self) -> io::Result<()> {
        if !self.gentle {
            self.fuse = self.fuse.map(|left| left.saturating_sub(1));
            self.stopped |= self.fuse == Some(0);
        }
        let fails = !self.gentle && self.error_odds.is_some_and(|odds| self.rng.u32(..odds) == 0);
        self.faults += u64::from(fails);
        if fails || self.stopped { Err(io::Error::from_raw_os_error(EIO)) } else { Ok(()) }
    }

    pub fn used(&self) -> u64 {
        self.files().map(|(_, inode)| self.inodes[inode].len).sum()
    }

    fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        if self.capacity.is_some_and(|capacity| self.used() + bytes > capacity) {
            self.faults += 1;
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn files(&self) -> impl Iterator<Item = (&PathBuf, usize)> {
        self.names.iter().filter_map(|(path, node)| match node {
            Node::File(inode) => Some((path, *inode)),
            Node::Folder => None,
        })
    }

    fn inode_at(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Node::File(inode)) => Ok(*inode),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn expect_folder(&self, path: Option<&Path>) -> io::Result<()> {
        let exists = path.is_none_or(|p| p.parent().is_none() || self.names.contains_key(p));
        if exists { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn relink(&mut self, from: Option<&Path>, to: Option<(&Path, Node)>) {
        let to = to.map(|(path, node)| (path.to_owned(), node));
        let change = Relink { from: from.map(Path::to_owned), to };
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    pub fn cut_power(&mut self) {
        for inode in &mut self.inodes {
            inode.write_back(self.rng.u8(..=4), &mut self.rng);
            inode.cache.clone_from(&inode.medium);
        }
        for change in self.unsynced.drain(..).filter(|_| self.rng.bool()) {
            change.apply(&mut self.durable_names);
        }
        self.names.clear();
        for (path, node) in std::mem::take(&mut self.durable_names) {
            if self.expect_folder(path.parent()).is_ok() {
                self.names.insert(path, node);
            }
        }
        self.durable_names = self.names.clone();
    }

    /// Drops the clean pages. True if a failed sync had left some of them unstored.
    pub fn drop_caches(&mut self) -> bool {
        let mut lost = false;
        for Inode { cache, medium, dirty, .. } in &mut self.inodes {
            let pairs = cache.chunks_mut(SECTOR).zip(medium.chunks(SECTOR)).enumerate();
            for (_, (cached, stored)) in pairs.filter(|(sector, _)| !dirty.contains(sector)) {
                lost |= cached != stored;
                cached.copy_from_slice(stored);
            }
        }
        lost
    }

    /// Makes the reads that must not wait miss.
    pub fn chill(&mut self) {
        for inode in &mut self.inodes {
            inode.cold_pages = (0..(inode.cache.len() as u64).div_ceil(PAGE)).collect();
        }
    }

    pub fn paths(&self, folder: &Path, extension: &str) -> Vec<PathBuf> {
        let wanted = |path: &&PathBuf| {
            path.starts_with(folder) && path.extension().is_some_and(|found| found == extension)
        };
        self.files().map(|(path, _)| path).filter(wanted).cloned().collect()
    }

    fn inode(&mut self, path: &Path) -> &mut Inode {
        let inode = self.inode_at(path).expect("the file exists");
        &mut self.inodes[inode]
    }

    pub fn len_of(&mut self, path: &Path) -> u64 {
        self.inode(path).len
    }

    pub fn contents(&mut self, path: &Path) -> &[u8] {
        &self.inode(path).cache
    }

    /// Changes stored bytes behind the store's back.
    pub fn corrupt(&mut self, path: &Path, range: Range<usize>, change: impl Fn(u8) -> u8) {
        let inode = self.inode(path);
        inode.grow(range.end);
        for image in [&mut inode.cache, &mut inode.medium] {
            image[range.clone()].iter_mut().for_each(|byte| *byte = change(*byte));
        }
    }

    pub fn make_unreadable(&mut self, path: &Path, offset: usize) {
        self.inode(path).unreadable.insert(offset / SECTOR);
    }

    pub fn truncate(&mut self, path: &Path, len: usize) {
        let end = self.contents(path).len();
        self.corrupt(path, len.min(end)..end, |_| 0);
        self.inode(path).len = len as u64;
    }

    /// Removes a file or a whole folder, durably.
    pub fn delete(&mut self, path: &Path) {
        self.names.retain(|name, _| !name.starts_with(path));
        self.durable_names.retain(|name, _| !name.starts_with(path));
        self.unsynced.retain(|change| !change.to.iter().any(|(to, _)| to.starts_with(path)));
    }

    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (path, inode) in self.files() {
            (path, self.inodes[inode].len, &self.inodes[inode].cache).hash(&mut hasher);
        }
        hasher.finish()
    }
}

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

impl SimDisk {
    pub fn new(rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(Machine { rng, ..Machine::default() })))
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap()
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.machine();
        machine.operate().map(|()| machine)
    }
}

impl Disk for SimDisk {
    type File = SimFile;

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.operate()?;
        machine.expect_folder(path.parent())?;
        if machine.expect_folder(Some(path)).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        machine.relink(None, Some((path, Node::Folder)));
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let machine = &mut *self.operate()?;
        machine.expect_folder(Some(folder))?;
        let inside = machine.names.keys().filter(|path| path.parent() == Some(folder));
        let mut names: Vec<String> =
            inside.map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect();
        machine.rng.shuffle(&mut names);
        Ok(names)
    }

    fn create(&self, path: &Path, len: u64, purpose: FileUse) -> io::Result<SimFile> {
        let mut machine = self.operate()?;
        machine.expect_folder(path.parent())?;
        machine.reserve(len)?;
        let inode = machine.inodes.len();
        machine.inodes.push(Inode { len, ..Inode::default() });
        machine.relink(None, Some((path, Node::File(inode))));
        Ok(SimFile { disk: self.clone(), inode, purpose, in_memory: Mutex::default() })
    }

    fn open(&self, path: &Path, purpose: FileUse) -> io::Result<SimFile> {
        Ok(SimFile {
            disk: self.clone(),
            inode: self.operate()?.inode_at(path)?,
            purpose,
            in_memory: Mutex::default(),
        })
    }

    fn in_memory(&self, bytes: ringmq_store::Buffer) -> SimFile {
        let in_memory = Mutex::new([(0, bytes)].into());
        SimFile { disk: self.clone(), inode: usize::MAX, purpose: FileUse::Other, in_memory }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.operate()?;
        let inode = machine.inode_at(from)?;
        machine.relink(Some(from), Some((to, Node::File(inode))));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.operate()?;
        machine.inode_at(path)?;
        machine.relink(Some(path), None);
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let machine = &mut *self.operate()?;
        machine.expect_folder(Some(folder))?;
        if machine.skipped != Some(Skipped::FolderSyncs) {
            for change in machine.unsynced.extract_if(.., |change| change.is_in(folder)) {
                change.apply(&mut machine.durable_names);
            }
        }
        Ok(())
    }
}

pub struct SimFile {
    disk: SimDisk,
    pub inode: usize,
    purpose: FileUse,
    in_memory: Mutex<BTreeMap<u64, ringmq_store::Buffer>>,
}

impl SimFile {
    fn read_from_memory(&self, buffer: &mut [u8], offset: u64) -> Option<()> {
        let kept = self.in_memory.lock().unwrap();
        let (start, bytes) = kept.range(..=offset).next_back()?;
        buffer.copy_from_slice(bytes.get((offset - start) as usize..)?.get(..buffer.len())?);
        Some(())
    }
}

impl DiskFile for SimFile {
    fn keep_in_memory(&self, offset: u64, bytes: ringmq_store::Buffer) {
        let mut kept = self.in_memory.lock().unwrap();
        assert!(kept.last_key_value().is_none_or(|(start, it)| start + it.len() as u64 <= offset));
        kept.insert(offset, bytes);
    }

    fn forget(&self, offset: u64) {
        self.in_memory.lock().unwrap().remove(&offset).expect("it was kept");
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.operate()?.inodes[self.inode].len)
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.read_from_memory(buffer, offset).is_some() {
            return Ok(());
        }
        let machine = &mut *self.disk.machine();
        if !machine.reads_are_sound {
            machine.operate()?;
        }
        let inode = &mut machine.inodes[self.inode];
        let end = offset + buffer.len() as u64;
        if !buffer.is_empty() && end > inode.len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if inode.unreadable.range(sectors(offset, buffer.len())).next().is_some() {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        inode.cold_pages.retain(|page| !(offset / PAGE..end.div_ceil(PAGE)).contains(page));
        let held = inode.cache.get(offset as usize..).unwrap_or_default();
        let (filled, rest) = buffer.split_at_mut(held.len().min(buffer.len()));
        filled.copy_from_slice(&held[..filled.len()]);
        rest.fill(0);
        Ok(())
    }

    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.read_from_memory(buffer, offset).is_some() {
            return Ok(());
        }
        let end = offset + buffer.len() as u64;
        let would_wait = {
            let inode = &self.disk.machine().inodes[self.inode];
            // The kernel answers a miss and the end of the file alike, with a short read.
            end > inode.len || inode.cold_pages.range(offset / PAGE..end.div_ceil(PAGE)).count() > 0
        };
        if would_wait { Err(ErrorKind::WouldBlock.into()) } else { self.read(buffer, offset) }
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let machine = &mut *self.disk.machine();
        let was_running = !machine.stopped;
        let mut result = machine.operate();
        if result.is_ok() && machine.copy_on_write {
            result = machine.reserve(bytes.len() as u64);
        }
        let len = match result {
            Ok(()) => bytes.len(),
            Err(_) if was_running => machine.rng.usize(..=bytes.len()),
            Err(_) => 0,
        };
        let inode = &mut machine.inodes[self.inode];
        let range = offset as usize..offset as usize + len;
        inode.grow(range.end);
        for sector in sectors(offset, len) {
            // The kernel may have written an earlier version back by itself.
            if !inode.dirty.insert(sector) && machine.rng.u8(..4) == 0 {
                inode.store(sector);
            }
            inode.unreadable.remove(&sector);
        }
        if len > 0 {
            inode.len = inode.len.max(range.end as u64);
        }
        inode.cache[range].copy_from_slice(&bytes[..len]);
        result
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.disk.machine();
        let result = machine.operate();
        let skipped = match machine.skipped {
            Some(Skipped::SegmentSyncs) => self.purpose == FileUse::Segment,
            Some(Skipped::SyncsDuringRecovery) => machine.recovering,
            _ => false,
        };
        if !machine.stopped && !skipped {
            machine.failed_syncs += u64::from(result.is_err());
            let in_four = if result.is_ok() { 4 } else { machine.rng.u8(..4) };
            machine.inodes[self.inode].write_back(in_four, &mut machine.rng);
        }
        result
    }

    fn advise(&self, advice: Advice, range: Range<u64>) {
        let inode = &mut self.disk.machine().inodes[self.inode];
        assert!(range.start < range.end && range.end <= inode.len, "{advice:?} for {range:?}");
        let within = sectors(range.start, (range.end - range.start) as usize);
        match advice {
            // Dirty they stay, since only a sync says whether that has worked.
            Advice::WriteBack => {
                Vec::from_iter(inode.dirty.range(within).copied())
                    .into_iter()
                    .for_each(|at| inode.store(at));
            }
            Advice::Evict => inode.cold_pages.extend(range.start / PAGE..range.end / PAGE),
            Advice::Read => inode.cold_pages.retain(|page| !range.contains(&(page * PAGE))),
        }
    }

    fn written_ranges(&self, offset: u64) -> io::Result<Vec<Range<u64>>> {
        let inode = &self.disk.operate()?.inodes[self.inode];
        let written = offset..inode.len.min(inode.cache.len() as u64);
        Ok(Some(written).into_iter().filter(|range| !range.is_empty()).collect())
    }
}
