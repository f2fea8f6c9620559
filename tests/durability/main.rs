//! The promises of `docs/durability.md`, tested on the real binary.

mod backup;
mod checksums;
mod classes;
mod damage;
mod deletion;
mod fixture;
mod full_disk;
mod indexes;
mod kills;
mod power;
mod retention;
#[path = "../requests/wire.rs"]
mod wire;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringmq_client::Error;
use ringmq_harness::{Broker, assert_says, files_in};

const MIB: u64 = 1 << 20;
/// Many files from little data.
const SMALL_SEGMENTS: &str = "mappedFileSizeCommitLog=1MiB";

fn files_ending(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files = files_in(folder);
    files.retain(|path| path.extension().is_some_and(|found| found == extension));
    files
}

fn segments(broker: &Broker, log: u16) -> Vec<PathBuf> {
    files_ending(&broker.store().join(format!("commitlog/log-{log:04}")), "log")
}

fn index_files(broker: &Broker) -> Vec<PathBuf> {
    files_ending(&broker.store().join("index"), "index")
}

fn bytes_in(folder: &Path) -> u64 {
    files_in(folder).iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

fn flip_byte(path: &Path, offset: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

fn cut_in_half(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
}

/// How long a round of load runs. The first outlasts the second that offsets may lag.
fn round_time(round: u32) -> Duration {
    Duration::from_millis(if round == 0 { 1500 } else { fastrand::u64(0..1500) })
}

/// Lets a broker with `cleanResourceInterval=100` look at its disks several times.
fn let_retention_run() {
    std::thread::sleep(Duration::from_millis(1200));
}

#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(outcome: Result<T, Error>, phrases: &[&str]) {
    let error = outcome.expect_err("it should be refused");
    assert_eq!(error.code(), Some(14), "{error}");
    assert_says(&error.to_string(), phrases);
}
