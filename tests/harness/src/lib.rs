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
mod name_server;
mod ports;
mod process;
mod wait;

use std::io::Write;
use std::path::PathBuf;

pub use broker::{Broker, cores, queue};
pub use name_server::NameServer;
pub use ports::Port;
pub use process::{Process, Signal, ringmq, run};
use tempfile::TempDir;
pub use wait::{PATIENCE, block_on, eventually, eventually_some, spawn, within};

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
