//! Replaying a backlog that is not in the page cache.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use ringmq_harness::{Broker, LoopDisk, cores, eventually, evict};

use crate::probe::{Threads, bystander};
use crate::wire::{Wire, bodies, noise, pull, send};

/// Each queue's messages and their size: scattered runs are gathered, long ones go by `sendfile`.
const BACKLOGS: [(u64, usize); 2] = [(1500, 2000), (100, 200_000)];

/// A broker whose backlog and index files are on the disk only.
fn start_cold(settings: &str) -> Broker {
    let mut broker = Broker::start(settings);
    let mut wire = Wire::to(&broker.address());
    for (queue, (count, bytes)) in (0..).zip(BACKLOGS) {
        for n in 0..count {
            wire.ok(&send("t", queue, noise(n, bytes)));
        }
    }
    // Mapped pages cannot be evicted, and a restart leaves none.
    broker.restart();
    bystander(&broker.address(), 10, 100_000);
    // For so long the broker takes what it has written to be cached.
    std::thread::sleep(Duration::from_secs(5));
    evict(&broker.store());
    broker
}

fn replay(address: &str, queue: usize) {
    let (mut wire, (count, bytes), mut next) = (Wire::to(address), BACKLOGS[queue], 0);
    while next < count {
        for body in bodies(&wire.call(&pull("t", queue as i32, next))) {
            assert!(body == noise(next, bytes));
            next += 1;
        }
    }
}

#[test]
fn a_cold_replay_takes_no_major_fault_on_a_data_thread() {
    let broker = start_cold("");
    let data = Threads::named(broker.pid(), "data-");
    let faults = data.major_faults();
    for queue in 0..BACKLOGS.len() {
        let before = broker.counter("coldReads");
        replay(&broker.address(), queue);
        let reads = broker.counter("coldReads") - before;
        if reads == 0 {
            return ringmq_harness::skip("this file system keeps its files in memory");
        }
        println!("queue {queue}: {reads} reads through the ring");
    }
    assert_eq!(data.major_faults(), faults);
}

/// A wait in `sendfile` or `pread` is no fault, so here the device stops answering. A loop
/// device serves its requests in turn, and one write to a frozen image holds up every read.
#[test]
fn others_are_served_while_a_replay_waits_for_the_disk() {
    let Some(outer) = LoopDisk::new("ext4", 1024) else { return };
    let disk = outer.nest("ext4", 512);
    let broker = start_cold(&format!("{}\n{}", disk.setting(), cores(1)));
    let (address, mut wire) = (&broker.address(), Wire::to(&broker.address()));
    let offset = wire.ok(&send("bystander", 0, "cached")).required("queueOffset").unwrap();
    // With their index pages read in, the replays get as far as sending.
    for queue in 0..BACKLOGS.len() as i32 {
        wire.ok(&pull("t", queue, 0).with("maxMsgNums", 1));
    }
    let plug = std::fs::File::create(disk.path().join("plug")).unwrap();
    plug.write_all_at(&[1; 4096], 0).and_then(|()| plug.sync_all()).unwrap();
    std::thread::scope(|scope| {
        let (frozen, reads) = (outer.freeze(), broker.counter("coldReads"));
        scope.spawn(|| plug.write_all_at(&[2; 4096], 0).and_then(|()| plug.sync_data()).unwrap());
        std::thread::sleep(Duration::from_millis(500));
        let replays = [0, 1].map(|queue| scope.spawn(move || replay(address, queue)));
        eventually("both replays wait", || broker.counter("coldReads") >= reads + 2);
        for _ in 0..1000 {
            assert_eq!(bodies(&wire.call(&pull("bystander", 0, offset))), [b"cached"]);
        }
        assert!(replays.iter().all(|replay| !replay.is_finished()));
        assert_eq!(broker.counter("coldReads"), reads + 2, "the disk has answered");
        drop(frozen);
    });
}
