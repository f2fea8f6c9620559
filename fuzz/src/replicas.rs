//! Small stores on the simulated disk, for the targets about replication.

use std::sync::LazyLock;
use std::time::Instant;

use ringmq_store::{
    Class, Flush, GroupId, Hold, Log, Now, QueueId, QueueOffset, Store, StoreOptions,
};

use crate::disk::SimDisk;

pub const STORE_ID: u64 = 7;
pub const QUEUE: QueueId = QueueId(0);
pub const CLASS: &str = "default";

pub fn now() -> Now {
    static INSTANT: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { instant: *INSTANT, unix_millis: 1_800_000_000_000 }
}

pub fn options() -> StoreOptions {
    StoreOptions {
        root: "/store".into(),
        log_folders: vec!["/store/logs".into()],
        classes: vec![Class { name: CLASS.into(), flush: Flush::Sync, max_bytes: None }],
        logs_per_class: None,
        threads: 1,
        largest_segment: 4096,
        largest_append: 1024,
        index_keys: true,
        fresh_id: STORE_ID,
    }
}

pub fn blank_disk() -> SimDisk {
    SimDisk::new(fastrand::Rng::with_seed(0))
}

fn write(log: &mut Log<SimDisk, ()>) {
    let mut bytes = Vec::new();
    crate::record(b"body").encode(b"", &mut bytes);
    log.append(QUEUE, bytes.len(), (), |out| out.extend(&bytes));
    log.hold(QUEUE, Hold::Timer { due: i64::MAX }, bytes.len(), (), |out| out.extend(&bytes));
    log.commit_offset_at_once(QUEUE, GroupId(0), QueueOffset(1), now());
    log.run_blocking(now(), |(), outcome| assert!(outcome.is_ok()));
}

/// Its log of messages has two segments, each with an epoch of its own.
pub fn master(disk: &SimDisk) -> Store<SimDisk, ()> {
    let open = || Store::open(disk, &options(), now()).unwrap();
    write(&mut open().logs[0].log);
    let mut store = open();
    let log = &mut store.logs[0].log;
    log.roll(log.summary()[0].end);
    log.run_blocking(now(), |(), _| {});
    write(log);
    store
}
