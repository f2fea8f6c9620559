//! Runs the built `ringmq` binary for whole-process tests.
//!
//! ```no_run
//! use ringmq_client::Message;
//! use ringmq_harness::{Broker, block_on, queue};
//!
//! let mut broker = Broker::start("flushDiskType=SYNC_FLUSH");
//! broker.create_topic("orders", 4);
//! block_on(broker.client().send("shop", &queue("orders", 0), &[Message::new("hi")])).unwrap();
//! broker.kill();
//! broker.set("logCount=2").boot();
//! assert_eq!(broker.read(&queue("orders", 0)).len(), 1);
//! ```
//!
//! Every call blocks, and panics on failure, so tests are plain `#[test]` functions. Servers
//! listen on loopback only, die with the test, and print their output if it fails.

mod broker;
mod http;
mod load;
mod loop_disk;
mod name_server;
mod ports;
mod process;
mod s3_server;
mod tracker;
mod wait;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::{Path, PathBuf};

pub use broker::{Broker, cores, io_backend, queue};
pub use http::http;
pub use load::{Load, Tally};
pub use loop_disk::{Frozen, LoopDisk};
pub use name_server::NameServer;
pub use ports::Port;
pub use process::{Process, Signal, ringmq, run};
pub use s3_server::S3Server;
use tempfile::TempDir;
pub use tracker::AckTracker;
pub use wait::{TIMEOUT, block_on, eventually, eventually_some, spawn, throughout, within};

/// `target/debug`, or its like in another profile.
fn profile_folder() -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    test.ancestors().nth(2).expect("tests run from target/PROFILE/deps").to_owned()
}

/// A folder that is deleted on drop. It is under `target/tmp`, since `/tmp` may be in memory.
pub fn scratch() -> TempDir {
    let parent = profile_folder().with_file_name("tmp");
    std::fs::create_dir_all(&parent).expect("create target/tmp");
    tempfile::Builder::new().prefix("test-").tempdir_in(parent).expect("create a scratch folder")
}

/// Says that the calling test cannot run here; it should then return. Fails it if `CI=true`.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{test} cannot run: {reason}");
    // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
    let _ = std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes());
}

/// Every file below a folder, in order. A running broker may delete some meanwhile.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let files = |path: PathBuf| if path.is_dir() { files_in(&path) } else { vec![path] };
    let mut files: Vec<_> = entries.flat_map(|entry| files(entry.path())).collect();
    files.sort();
    files
}

/// The folders in `/proc` of a process's threads whose names start with `prefix`, by name.
///
/// Waits while two share a name, since a new thread has its parent's until it sets its own.
pub fn threads_named(pid: u32, prefix: &str) -> BTreeMap<String, PathBuf> {
    eventually_some("no two threads have one name", || {
        let mut threads = BTreeMap::new();
        for task in std::fs::read_dir(format!("/proc/{pid}/task")).expect("list threads").flatten()
        {
            let name = std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
            if name.starts_with(prefix) && threads.insert(name.trim().into(), task.path()).is_some()
            {
                return None;
            }
        }
        Some(threads)
    })
}

/// A number in the `status` file of a process or a thread, whose folder is in `/proc`.
pub fn status_field(folder: &Path, name: &str) -> u64 {
    let status = std::fs::read_to_string(folder.join("status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).expect(name)
}

/// What a process has in memory, beside the page cache.
pub fn anonymous_bytes(pid: u32) -> u64 {
    status_field(Path::new(&format!("/proc/{pid}")), "RssAnon:") << 10
}

/// Bytes that differ at every place, and for every seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Drops the files below a folder from the page cache, but for the pages that are mapped.
pub fn evict(folder: &Path) {
    for file in files_in(folder).iter().flat_map(std::fs::File::open) {
        file.sync_all().expect("sync a file");
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).expect("evict a file");
    }
}

/// Each file below a folder with a hash of its bytes, to show that nothing was touched.
pub fn fingerprint(folder: &Path) -> Vec<(PathBuf, u64)> {
    let hash = |path: &Path| {
        let bytes = std::fs::read(path).expect("read a file");
        BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes)
    };
    files_in(folder).into_iter().map(|path| (path.clone(), hash(&path))).collect()
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from:\n{text}");
    }
}
