//! More sends than the disk takes.

use std::time::{Duration, Instant};

use ringmq_harness::{Broker, LoopDisk, cores};
use ringmq_remoting::code::response::{SERVICE_NOT_AVAILABLE, SUCCESS};

use crate::flood::{Flood, Shape};
use crate::probe::{MIB, can_open, peak_anonymous_bytes};
use crate::wire::{Wire, bodies, pull, send};

/// What `docs/limits.md` allows beside `memoryBudget`, with a log whose tail is the smallest.
const FIXED_PER_THREAD: u64 = (48 + 16) * MIB;
const FIXED_PER_CONNECTION: u64 = 12 << 10;

const FEW: Shape = Shape { connections: 4, sends: 40_000, body_bytes: 1024 };
const MANY: Shape = Shape { connections: 2000, sends: 12, body_bytes: 8000 };
const LARGE: Shape = Shape { connections: 48, sends: 1, body_bytes: 4 << 20 };

fn stored(broker: &Broker) -> u64 {
    let mut wire = Wire::to(&broker.address());
    (0..4).map(|queue| wire.max_offset("t", queue)).sum()
}

/// With a `disk`, that is frozen until the producers are held back.
fn overload(threads: usize, budget: u64, shape: Shape, disk: Option<&LoopDisk>) {
    let place = disk.map(LoopDisk::setting).unwrap_or_default();
    let settings = format!(
        "{}\nmemoryBudget={budget}\ntailCacheBytes=8MiB\nflushDiskType=SYNC_FLUSH\n{place}",
        cores(threads)
    );
    let mut broker = Broker::start(&settings);
    broker.create_topic("t", 4);
    let peak = peak_anonymous_bytes(broker.pid(), || {
        let frozen = disk.map(LoopDisk::freeze);
        let flood = Flood::start(&broker.address(), shape);
        if frozen.is_some() {
            flood.wait_until_held_back();
            // Requests that need no disk are still served.
            assert_eq!(stored(&broker), 0);
            ringmq_harness::eventually("it pushes back", || {
                broker.counter("backpressureStalls") > 0
            });
        }
        drop(frozen);
        assert_eq!(flood.finish(), [(SUCCESS, shape.total())].into());
    });
    assert_eq!(stored(&broker), shape.total());
    let allowed = budget
        + threads as u64 * FIXED_PER_THREAD
        + shape.connections as u64 * FIXED_PER_CONNECTION;
    println!(
        "{shape:?}, {threads} threads, budget {} MiB, frozen {}: peak {} of {} MiB, {} stalls",
        budget / MIB,
        disk.is_some(),
        peak / MIB,
        allowed / MIB,
        broker.counter("backpressureStalls"),
    );
    assert!(peak <= allowed);
    broker.stop();
    std::fs::remove_dir_all(broker.store()).unwrap();
}

#[test]
fn a_flood_stays_inside_the_budget() {
    if can_open(MANY.connections) {
        overload(1, 32 * MIB, MANY, None);
        overload(2, 32 * MIB, LARGE, None);
    }
}

#[test]
fn a_flood_against_a_stopped_disk_stays_inside_the_budget() {
    if can_open(MANY.connections)
        && let Some(disk) = LoopDisk::new("ext4", 1024)
    {
        for (threads, shape) in [(2, FEW), (2, MANY), (1, LARGE)] {
            overload(threads, 32 * MIB, shape, Some(&disk));
        }
    }
}

#[test]
#[ignore = "writes 12 GiB"]
fn floods_at_full_scale() {
    let few = Shape { sends: 250_000, ..FEW };
    let many = Shape { connections: 10_000, ..MANY };
    let large = Shape { connections: 256, ..LARGE };
    if can_open(many.connections)
        && let Some(disk) = LoopDisk::new("ext4", 4096)
    {
        for shape in [few, many, large] {
            for (threads, disk) in [(1, None), (2, None), (1, Some(&disk)), (2, Some(&disk))] {
                overload(threads, 256 * MIB, shape, disk);
            }
        }
    }
}

#[test]
fn a_refused_message_is_never_stored() {
    let mut broker = Broker::start(
        "maxStoreBytes=32MiB
         mappedFileSizeCommitLog=2MiB
         cleanFileForciblyEnable=false
         cleanResourceInterval=20
         memoryBudget=32MiB",
    );
    broker.create_topic("t", 4);
    let (mut accepted, mut refused) = (0, 0);
    ringmq_harness::eventually("the store is full", || {
        let shape = Shape { connections: 8, sends: 1000, body_bytes: 2000 };
        for (code, count) in Flood::start(&broker.address(), shape).finish() {
            match code {
                SUCCESS => accepted += count,
                SERVICE_NOT_AVAILABLE => refused += count,
                _ => panic!("{count} sends got the code {code}"),
            }
        }
        refused > 0
    });
    assert!(accepted > 0);
    assert_eq!(stored(&broker), accepted);
    broker.kill();
    broker.boot();
    assert_eq!(stored(&broker), accepted);
}

#[test]
fn a_pull_gets_past_its_connections_sends_while_the_disk_is_stalled() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let broker = Broker::start(&format!("{}\n{}", cores(1), disk.setting()));
    let mut wire = Wire::to(&broker.address());
    wire.ok(&send("t", 0, "before"));
    wire.ok(&pull("t", 0, 0));
    let frozen = disk.freeze();
    // Three times the window that such connections share.
    (0..12).for_each(|_| wire.post(&send("t", 0, vec![1; 1 << 20])));
    assert_eq!(bodies(&wire.call(&pull("t", 0, 0))), [b"before"]);
    drop(frozen);
    (0..12).for_each(|_| assert_eq!(wire.next().unwrap().head.code, SUCCESS));
}

#[test]
fn a_disk_stall_fails_no_send() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let mut broker = Broker::new(&disk.setting());
    for (mode, threads) in [("ASYNC_FLUSH", 1), ("SYNC_FLUSH", 2)] {
        broker.set(&format!("flushDiskType={mode}\n{}", cores(threads))).boot();
        let mut wire = Wire::to(&broker.address());
        let offset = wire.ok(&send("t", 0, "before")).required("queueOffset").unwrap();
        wire.ok(&pull("t", 0, offset));
        let (before, shape) =
            (stored(&broker), Shape { connections: 8, sends: 2000, body_bytes: 1024 });

        let (frozen, start) = (disk.freeze(), Instant::now());
        let flood = Flood::start(&broker.address(), shape);
        let mut reads = 0;
        while reads == 0 || start.elapsed() < Duration::from_millis(500) {
            assert_eq!(bodies(&wire.call(&pull("t", 0, offset))), [b"before"]);
            reads += 1;
        }
        assert_eq!(stored(&broker), before, "the disk has not stalled");
        drop(frozen);

        assert_eq!(flood.finish(), [(SUCCESS, shape.total())].into());
        assert_eq!(stored(&broker), before + shape.total());
        println!("{mode}: no send failed, and {reads} pulls were served during the stall");
        broker.stop();
    }
}
