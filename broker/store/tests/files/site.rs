//! A store in a temporary folder, and the ways to fill, read and harm it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ringmq_records::properties;
use ringmq_store::check::{Report, check};
use ringmq_store::repair::{RepairedLog, repair};
use ringmq_store::{
    Class, DiskFile, Flush, Limits, Log, Miss, Now, OsDisk, QueueId, QueueOffset, Store,
    StoreError, StoreOptions,
};
use tempfile::TempDir;

use crate::common::{encode, fetch, parse, position_of, split};

pub const SEGMENT_BYTES: u64 = 32 << 10;
pub const QUEUES: [QueueId; 2] = [QueueId(0), QueueId(1)];
pub type TestStore = Store<OsDisk, ()>;
pub type TestLog = Log<OsDisk, ()>;

pub struct Site {
    pub folder: TempDir,
    pub options: StoreOptions,
}

impl Site {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().join("store");
        let options = StoreOptions {
            log_folders: vec![root.join("commitlog")],
            root,
            classes: vec![Class { name: "default".into(), flush: Flush::Sync, max_bytes: None }],
            logs_per_class: None,
            threads: 1,
            largest_segment: SEGMENT_BYTES,
            largest_append: 4096,
            index_keys: true,
            fresh_id: fastrand::u64(..),
        };
        Self { folder, options }
    }

    /// A closed store whose log 1 has several segments, and the records in it.
    pub fn filled() -> (Self, Vec<Vec<u8>>) {
        let site = Self::new();
        let mut store = site.open().unwrap();
        let records = fill(&mut store.logs[0].log, 100);
        close(store);
        (site, records)
    }

    pub fn open(&self) -> Result<TestStore, StoreError> {
        Store::open(&OsDisk::ReadWrite, &self.options, Now::read())
    }

    /// Why the store does not open. Not a byte of it may change.
    pub fn refusal(&self) -> StoreError {
        let before = self.snapshot();
        let error = self.open().err().expect("the store is refused");
        assert!(self.snapshot() == before, "a refused store was changed: {error}");
        error
    }

    pub fn check(&self) -> Result<Report, StoreError> {
        let before = self.snapshot();
        let report =
            check(&OsDisk::ReadOnly, &self.options.root, &self.options.log_folders, None, drop);
        assert!(self.snapshot() == before, "a check changed the store");
        report
    }

    pub fn repair(&self) -> Vec<RepairedLog> {
        let (root, folders) = (&self.options.root, &self.options.log_folders);
        let done = repair(&OsDisk::ReadWrite, root, folders, None, Now::read(), drop).unwrap();
        let logs = done.logs.clone();
        done.finish().unwrap();
        assert_eq!(self.check().unwrap().findings().next(), None);
        logs
    }

    /// Every file's bytes, and every folder.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let (mut found, mut folders) = (BTreeMap::new(), vec![self.folder.path().to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in entries(&folder) {
                found.insert(path.clone(), path.is_file().then(|| fs::read(&path).unwrap()));
                folders.extend(path.is_dir().then_some(path));
            }
        }
        found
    }

    pub fn segments(&self, log: u16) -> Vec<PathBuf> {
        entries(&self.options.log_folders[0].join(format!("log-{log:04}")))
    }

    pub fn indexes(&self) -> Vec<PathBuf> {
        entries(&self.options.root.join("index/log-0001"))
    }

    pub fn delete_indexes(&self) {
        fs::remove_dir_all(self.options.root.join("index")).unwrap();
    }

    /// The file and the byte at which a record of log 1 starts.
    pub fn place(&self, record: &[u8]) -> (PathBuf, u64) {
        let position = position_of(record).0;
        let start = position - position % SEGMENT_BYTES;
        let name = format!("log-0001/{start:020}-{:020}.log", start + SEGMENT_BYTES);
        (self.options.log_folders[0].join(name), position - start)
    }

    /// Damages a record. Returns the file and the byte at which its frame starts.
    pub fn damage(&self, record: &[u8]) -> (PathBuf, u64) {
        let (path, offset) = self.place(record);
        flip(&path, offset + 100);
        (path, offset - 60)
    }
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn writable(path: &Path) -> fs::File {
    fs::File::options().read(true).write(true).open(path).unwrap()
}

pub fn flip(path: &Path, offset: u64) {
    let (file, mut byte) = (writable(path), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

/// Stores one message in a frame of its own, and returns its record.
pub fn send(log: &mut TestLog, queue: QueueId, body: &[u8]) -> Vec<u8> {
    let bytes = encode(queue, body, &[(properties::KEYS, "key")]);
    log.append(queue, bytes.len(), (), |out| out.extend(&bytes));
    let mut stored = Vec::new();
    log.run_blocking(Now::read(), |(), outcome| match outcome.unwrap() {
        ringmq_store::Stored::Messages { records, .. } => stored = split(records),
        _ => panic!("only messages were appended"),
    });
    stored.remove(0)
}

/// Sends to the [`QUEUES`] in turn.
pub fn fill(log: &mut TestLog, count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|n| send(log, QUEUES[n % 2], &[n as u8 + 1; 1000])).collect()
}

pub fn close(store: TestStore) {
    for log in store.logs.into_iter().map(|open| open.log).chain([store.catalog]) {
        log.close_blocking(Now::read()).unwrap();
    }
}

/// What the [`QUEUES`] hold, in the order of the log.
pub fn read_all(log: &mut TestLog) -> Vec<Vec<u8>> {
    let limits = Limits { messages: 32, bytes: 1 << 20, scanned: 1000 };
    let (mut extents, mut misses) = (Vec::new(), 0);
    for queue in QUEUES {
        let mut from = QueueOffset::ZERO;
        while from.max(log.bounds(queue).min) < log.bounds(queue).next {
            from = from.max(log.bounds(queue).min);
            match log.read(queue, from, limits, |_| true, Now::read(), &mut extents) {
                Ok(fetched) => from = fetched.next,
                Err(miss) => {
                    misses += 1;
                    assert!(misses < 1000, "a read never succeeds");
                    if let Miss::Cold { file, offset, len, index } = miss
                        && file.read(&mut vec![0; len], offset).is_err()
                    {
                        log.index_is_damaged(index.expect("segments can be read"));
                    }
                    log.run_blocking(Now::read(), |_, _| {});
                }
            }
        }
    }
    let mut records = fetch(&extents);
    records.sort_by_key(|record| parse(record).physical_offset());
    records
}

#[track_caller]
pub fn assert_holds(site: &Site, records: &[Vec<u8>]) {
    let mut store = site.open().unwrap();
    let found = read_all(&mut store.logs[0].log);
    assert!(found == records, "{} records differ from the {} expected", found.len(), records.len());
    close(store);
}
