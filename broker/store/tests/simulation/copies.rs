//! A store as another's copy: what a crash can leave of a copied write, or of a cut.

use std::time::Instant;

use fastrand::Rng;
use ringmq_store::check::check;
use ringmq_store::{Class, CopyPlan, DiskFile, Flush, Log, LogDescriptor, LogId, Now, Position};
use ringmq_store::{LogSlice, OpenMode, QueueId, Store, StoreError, StoreOptions, Work};

use crate::common::encode;
use crate::disk::{SimDisk, SimFile};

type SimStore = Store<SimDisk, ()>;

const QUEUE: QueueId = QueueId(0);

fn now() -> Now {
    Now { instant: Instant::now(), unix_millis: 1_800_000_000_000 }
}

fn options() -> StoreOptions {
    StoreOptions {
        root: "/store".into(),
        log_folders: vec!["/store/commitlog".into()],
        classes: vec![Class { name: "default".into(), flush: Flush::Sync, max_bytes: None }],
        logs_per_class: None,
        threads: 1,
        largest_segment: 16 << 10,
        largest_append: 1024,
        index_keys: true,
        fresh_id: 7,
    }
}

fn send(log: &mut Log<SimDisk, ()>, count: usize) {
    let record = encode(QUEUE, &[1; 900], &[]);
    for _ in 0..count {
        log.append(QUEUE, record.len(), (), |out| out.extend(&record));
        log.run_blocking(now(), |(), outcome| assert!(outcome.is_ok()));
    }
}

fn master(disk: &SimDisk, messages: usize) -> SimStore {
    let mut store = Store::open(disk, &options(), now()).unwrap();
    send(&mut store.logs[0].log, messages);
    store
}

fn copy_plan(master: &SimStore) -> CopyPlan {
    let model = |log: &Log<_, _>, class: &str| LogDescriptor {
        id: log.id(),
        class: class.into(),
        epoch_history: log.epoch_history(),
    };
    let logs = vec![model(&master.catalog, ""), model(&master.logs[0].log, "default")];
    CopyPlan { store_id: 7, logs, is_whole_store: true, tail_was_served: true }
}

fn open_copy(disk: &SimDisk) -> SimStore {
    let role = OpenMode::Copy { logs: vec![(LogId(1), "default".into())] };
    Store::open_as(disk, &options(), &role, now()).unwrap()
}

/// A copy that has received all of the master's messages, and written none.
fn supplied_copy(disk: &SimDisk, master: &SimStore) -> SimStore {
    copy_plan(master).prepare_store(disk, &options(), now()).unwrap();
    let mut copy = open_copy(disk);
    let slice = master.logs[0].log.slice_from(Position(0), usize::MAX).unwrap().unwrap();
    receive(&mut copy.logs[0].log, &slice);
    copy
}

pub fn receive<W>(copy: &mut Log<SimDisk, W>, slice: &LogSlice<SimFile>) {
    let mut bytes = vec![0; slice.bytes.len];
    slice.bytes.file.read(&mut bytes, slice.bytes.offset).unwrap();
    copy.receive(&slice.segment, slice.position, &bytes);
}

fn needs_repair(disk: &SimDisk) -> Result<bool, StoreError> {
    check(disk, &options().root, &options().log_folders, None, drop)
        .map(|report| report.needs_repair())
}

fn disk() -> SimDisk {
    SimDisk::new(Rng::with_seed(1))
}

/// Stops `attempt` in the disk's operation of this number, if it gets that far, and cuts the power.
fn cut_power_in(disk: &SimDisk, fuse: u32, attempt: impl FnOnce() -> bool) -> bool {
    disk.machine().fuse = Some(fuse);
    let is_done = attempt();
    let mut machine = disk.machine();
    (machine.fuse, machine.stopped) = (None, false);
    machine.cut_power();
    is_done
}

#[test]
fn a_write_of_several_frames_may_be_torn_at_its_start() {
    let disk = disk();
    let mut copy = supplied_copy(&disk, &master(&self::disk(), 3));
    loop {
        match copy.logs[0].log.poll(now()).unwrap() {
            Work::Task(task) => copy.logs[0].log.task_done(task.run(drop), now()),
            Work::Write { file, bytes, .. } => break file.write(&bytes[512..], 512).unwrap(),
            Work::Sync(_) => panic!("nothing has been written"),
        }
    }
    drop(copy);
    assert!(!needs_repair(&disk).unwrap());
    assert_eq!(open_copy(&disk).logs[0].log.end(), Position(0));
}

#[test]
fn a_copy_whose_log_0_is_behind_needs_no_repair() {
    let disk = disk();
    let mut copy = supplied_copy(&disk, &master(&self::disk(), 3));
    copy.logs[0].log.run_blocking(now(), |(), _| {});
    assert_eq!((copy.catalog.end(), copy.logs[0].log.bounds(QUEUE).next.0), (Position(0), 3));
    assert!(!needs_repair(&disk).unwrap());
}

#[test]
fn a_copy_whose_log_0_is_behind_can_lead_after_a_power_cut_anywhere() {
    let master = master(&disk(), 3);
    for fuse in 1.. {
        let disk = disk();
        supplied_copy(&disk, &master).logs[0].log.run_blocking(now(), |(), _| {});
        let is_done =
            cut_power_in(&disk, fuse, || SimStore::open(&disk, &options(), now()).is_ok());
        assert!(!needs_repair(&disk).unwrap(), "after {fuse} operations");
        for next in [4, 5] {
            let mut store = SimStore::open(&disk, &options(), now()).unwrap();
            let [open] = &mut store.logs[..] else { panic!("{} logs", store.logs.len()) };
            send(&mut open.log, 1);
            assert_eq!(open.log.bounds(QUEUE).next.0, next, "after {fuse} operations");
        }
        if is_done {
            break;
        }
    }
}

#[test]
fn a_source_passes_over_no_segment_that_it_is_deleting() {
    let disk = disk();
    let mut log = master(&disk, 12).logs.remove(0).log;
    // So the first segment gets no index file, and its span is let go before the segment is.
    disk.machine().capacity = Some(0);
    log.roll(log.summary()[0].end);
    log.run_blocking(now(), |(), _| {});
    log.trim(log.summary()[0].end);
    while let Some(work) = log.poll(now()) {
        let slice = log.slice_from(Position(0), usize::MAX);
        assert!(slice.is_err() || slice.unwrap().is_some_and(|it| it.position == Position(0)));
        match work {
            Work::Task(task) => log.task_done(task.run(drop), now()),
            Work::Write { file, offset, bytes, .. } => {
                log.written(file.write(&bytes, offset).map(|()| bytes.len()), now());
            }
            Work::Sync(file) => log.synced(file.sync(), now()),
        }
        log.complete(|(), _| {});
    }
    assert!(log.epoch_history().start > Position(0));
}

#[test]
fn a_cut_of_every_segment_may_be_interrupted_anywhere() {
    let (copy_plan, mut unfinished) = (copy_plan(&master(&disk(), 0)), 0);
    for fuse in 1.. {
        let disk = disk();
        let mut log = master(&disk, 40).logs.remove(0).log;
        log.trim(log.summary()[0].end);
        log.run_blocking(now(), |(), _| {});
        assert!(log.epoch_history().start > Position(0));
        log.close_blocking(now()).unwrap();

        let is_done =
            cut_power_in(&disk, fuse, || copy_plan.prepare_store(&disk, &options(), now()).is_ok());
        match needs_repair(&disk) {
            Err(StoreError::CutUnfinished(_)) => unfinished += 1,
            other => assert!(!other.unwrap(), "after {fuse} operations"),
        }
        drop(open_copy(&disk));
        copy_plan.prepare_store(&disk, &options(), now()).unwrap();
        assert_eq!(open_copy(&disk).logs[0].log.end(), Position(0), "after {fuse} operations");
        assert!(!disk.machine().paths("/store/commitlog/set-aside".as_ref(), "bin").is_empty());
        if is_done {
            break;
        }
    }
    assert!(unfinished > 0);
}
