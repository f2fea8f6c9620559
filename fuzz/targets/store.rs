//! A store's own files. The input patches a sound store, whose checksums are then put right
//! as `docs/store-format.md` describes, so that the decoders behind them are reached.
#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crc_fast::crc32_iscsi;
use ringmq_records::batch::{Batch, Sequence};
use ringmq_records::record::{NewRecord, Record};
use ringmq_store::{
    Bounds, Class, Flush, GroupId, GroupStateKey, Hold, Limits, Log, Now, OsDisk, PhysicalOffset,
    Position, QueueId, QueueOffset, Store, StoreError, StoreOptions, Stored, TimeBound, TimerId,
};

const SALT: u32 = 7;
const SEGMENT: &str = "logs/log-0001/00000000000000000000-00000000000000016384.log";
const INDEX: &str = "index/log-0001/00000000000000000000.index";
const QUEUES: [QueueId; 2] = [QueueId(0), QueueId(1)];
const DROPPED: QueueId = QueueId(2);
const CLAIM: u64 = 9;
/// The sound store is made at this time, and read a little later.
const MADE_AT: i64 = 1_800_000_000_000;
/// The sound frames and index pages lie within this.
const PATCHED_BYTES: usize = 3072;

fn at(delay: i64) -> Now {
    Now { unix_millis: MADE_AT + delay, ..Now::read() }
}

/// Holds a message, and returns its origin.
fn hold(log: &mut Log<OsDisk, ()>, hold: Hold) -> Position {
    let (mut bytes, mut origin) = (Vec::new(), None);
    ringmq_fuzz::record(b"held").encode(b"", &mut bytes);
    log.hold(QUEUES[0], hold, bytes.len(), (), |out| out.extend(&bytes));
    log.run_blocking(at(0), |(), outcome| {
        if let Stored::Held { record, .. } = outcome.unwrap() {
            origin =
                PhysicalOffset::unpack(Record::parse(record).unwrap().physical_offset() as i64);
        }
    });
    origin.unwrap().position
}

/// Every kind of held item, and of metadata about them.
fn add_pending(log: &mut Log<OsDisk, ()>) {
    let [_, _, recalled] = [0, 1, 2].map(|delay| hold(log, Hold::Timer { due: MADE_AT + delay }));
    let [ended, _] = [(); 2].map(|()| hold(log, Hold::Half { claim: CLAIM, check_at: MADE_AT }));
    log.recall(QUEUES[0], TimerId { due: MADE_AT + 2, origin: recalled }, (), at(0)).unwrap();
    log.end_transaction(ended, &[CLAIM], false, ()).unwrap();
    assert_eq!(log.due_check_backs(at(0), 1, 1).len(), 1);
    for (queue, value) in [(QUEUES[0], "note"), (QUEUES[1], ""), (DROPPED, "note")] {
        log.set_group_state(
            GroupStateKey { queue, group: GroupId(0), kind: 1, number: 0 },
            value.as_bytes(),
        );
    }
    log.drop_queue(DROPPED);
    log.remove(b"other", ());
    log.run_blocking(at(0), |(), outcome| assert!(outcome.is_ok()));
}

/// A batch of an idempotent producer, which the checkpoint then has a record of.
fn add_batch(log: &mut Log<OsDisk, ()>, first: i32) {
    let bytes = ringmq_fuzz::batch(Some(Sequence { producer: 1, epoch: 0, first }), 3);
    log.append_batch(QUEUES[1], Batch::parse(&bytes).unwrap(), false, ());
}

fn open(root: &Path) -> Result<Store<OsDisk, ()>, StoreError> {
    let options = StoreOptions {
        root: root.into(),
        log_folders: vec![root.join("logs")],
        classes: vec![Class { name: "default".into(), flush: Flush::Sync, max_bytes: None }],
        logs_per_class: None,
        threads: 1,
        largest_segment: 16 << 10,
        largest_append: 1024,
        index_keys: true,
        fresh_id: SALT.into(),
    };
    Store::open(&OsDisk::ReadWrite, &options, Now::read())
}

/// Its root, and the sound bytes of its segment and of its index.
static SOUND: LazyLock<(PathBuf, Vec<u8>, Vec<u8>)> = LazyLock::new(|| {
    let root = std::env::temp_dir().join(format!("ringmq-fuzz-{}", std::process::id()));
    let mut log = open(&root).unwrap().logs.remove(0).log;
    for queue in QUEUES.repeat(2) {
        let mut bytes = Vec::new();
        let record = NewRecord { queue_id: queue.0, ..ringmq_fuzz::record(b"body") };
        record.encode(b"KEYS\x01key\x02", &mut bytes);
        log.append(queue, bytes.len(), (), |out| out.extend(&bytes));
        log.commit_offset(queue, GroupId(0), QueueOffset(1), Now::read());
        log.put(b"row", b"value", ());
        log.run_blocking(at(0), |(), outcome| assert!(outcome.is_ok()));
    }
    add_batch(&mut log, 0);
    log.run_blocking(at(0), |(), outcome| assert!(outcome.is_ok()));
    add_pending(&mut log);
    log.close_blocking(at(0)).unwrap();
    let [segment, index] = [SEGMENT, INDEX].map(|name| fs::read(root.join(name)).unwrap());
    assert!(index.len() <= PATCHED_BYTES && segment[PATCHED_BYTES..].iter().all(|&b| b == 0));
    (root, segment, index)
});

/// Takes the next thing from `rest`, which is `extra` longer than the length at `at` says.
fn take<'a>(rest: &mut &'a mut [u8], at: usize, extra: usize) -> Option<&'a mut [u8]> {
    let len = u32::from_le_bytes(*rest.get(at..)?.first_chunk()?);
    rest.split_off_mut(..len as usize + extra)
}

fn seal_items(mut runs: &mut [u8]) {
    while let Some(run) = take(&mut runs, 8, 12) {
        let (is_held, mut items) = (run[0] == 3, &mut run[12..]);
        while let Some(item) = take(&mut items, 4, 37).filter(|_| is_held) {
            let checksum = crc32_iscsi(&item[4..]) ^ SALT;
            item[..4].copy_from_slice(&checksum.to_le_bytes());
        }
    }
}

fn seal_frames(mut rest: &mut [u8]) {
    let mut previous = [0; 4];
    while let Some(frame) = take(&mut rest, 12, 0).filter(|frame| frame.len() >= 48) {
        seal_items(&mut frame[48..]);
        frame[20..24].copy_from_slice(&previous);
        previous = (crc32_iscsi(&frame[8..]) ^ SALT).to_le_bytes();
        frame[4..8].copy_from_slice(&previous);
    }
}

fn seal_pages(index: &mut [u8]) {
    for (number, page) in (0u64..).zip(index.chunks_exact_mut(1024)) {
        let place = (number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32;
        let checksum = crc32_iscsi(&page[..1020]) ^ SALT ^ place;
        page[1020..].copy_from_slice(&checksum.to_le_bytes());
    }
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u16, u8)>)| {
    let ((harms_index, patches), (root, segment, index)) = (input, &*SOUND);
    let (mut segment, mut index) = (segment.clone(), index.clone());
    let harmed = if harms_index { &mut index } else { &mut segment };
    let len = harmed.len().min(PATCHED_BYTES);
    patches.iter().for_each(|&(at, byte)| harmed[usize::from(at) % len] = byte);
    seal_frames(&mut segment);
    seal_pages(&mut index);
    for (name, bytes) in [(SEGMENT, segment), (INDEX, index)] {
        let path = root.join(name);
        let folder = path.parent().unwrap();
        fs::remove_dir_all(folder).and_then(|()| fs::create_dir(folder)).unwrap();
        if name == SEGMENT || harms_index {
            fs::write(path, bytes).unwrap();
        }
    }

    let report =
        ringmq_store::check::check(&OsDisk::ReadOnly, root, &[root.join("logs")], None, drop);
    assert!(!patches.is_empty() || report.unwrap().findings().next().is_none() || !harms_index);
    let Ok(mut store) = open(root) else {
        return;
    };
    let log = &mut store.logs[0].log;
    let limits = Limits { messages: 32, bytes: 1 << 20, scanned: 100 };
    for queue in QUEUES {
        _ = log.read(queue, log.bounds(queue).min, limits, |_| true, Now::read(), &mut Vec::new());
        _ = log.offset_by_time(queue, 1, TimeBound::Lower, Now::read());
        let Bounds { min, next } = log.bounds(queue);
        let last = next.previous().unwrap_or(min);
        _ = log.read_batches(queue, (last, 1 << 20), Now::read(), &mut Vec::new());
        _ = (log.epoch_of(queue, last), log.epoch_end(queue, 0, Now::read()));
        let scan = log.scan_queue(queue);
        _ = (scan.max_timestamp(min), scan.first_since(min, 1));
        for entry in scan.batches_between(i64::MIN, i64::MAX).flatten() {
            _ = scan.read_batch(&entry, &mut Default::default());
        }
    }
    _ = log.key_search("t", "key", i64::MIN, i64::MAX).run(64, 1 << 20, |_| Some(QUEUES[0]));
    _ = log.summary();
    [0, 3].into_iter().for_each(|first| add_batch(log, first));
    log.visit_recent(&QUEUES.into(), 0, 32, at(0), |record, _| _ = record.outline(&mut Vec::new()));
    for check_back in log.due_check_backs(at(9), 1, 32) {
        _ = log.position_search(check_back.origin).map(|search| search.held());
        _ = log.end_transaction(check_back.origin, &[check_back.claim], true, ());
    }
    log.run_blocking(at(9), |(), _| {});
    let damage = Vec::from_iter(log.damage().map(|it| it.damage.position..it.end));
    assert!(log.give_up(&damage, ()).is_ok());
    log.run_blocking(at(9), |(), _| {});
});
