//! A store's own files. The input patches a sound store, whose checksums are then put right
//! as `docs/store-format.md` describes, so that the decoders behind them are reached.
#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crc_fast::crc32_iscsi;
use ringmq_protocol::record::NewRecord;
use ringmq_store::{
    Class, Flush, GroupId, Limits, Now, OsDisk, QueueId, Store, StoreError, StoreOptions, TimeBound,
};

const SALT: u32 = 7;
const SEGMENT: &str = "logs/log-0001/00000000000000000000-00000000000000016384.log";
const INDEX: &str = "index/log-0001/00000000000000000000.index";
const QUEUES: [QueueId; 2] = [QueueId(0), QueueId(1)];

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
        log.set_cursor(queue, GroupId(0), 1, Now::read());
        log.put(b"row", b"value", ());
        log.run_blocking(Now::read(), |(), outcome| assert!(outcome.is_ok()));
    }
    log.close_blocking(Now::read()).unwrap();
    let [segment, index] = [SEGMENT, INDEX].map(|name| fs::read(root.join(name)).unwrap());
    (root, segment, index)
});

fn seal_frames(mut rest: &mut [u8]) {
    let mut previous = [0; 4];
    while let Some(len) = rest.get(12..16).map(|len| u32::from_le_bytes(len.try_into().unwrap()))
        && len >= 48
        && let Some(frame) = rest.split_off_mut(..len as usize)
    {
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
    patches.iter().for_each(|&(at, byte)| harmed[usize::from(at) % 1024] = byte);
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

    let report = ringmq_store::check::check(&OsDisk::ReadOnly, root, &[root.join("logs")], drop);
    assert!(!patches.is_empty() || report.unwrap().findings().next().is_none() || !harms_index);
    let Ok(mut store) = open(root) else {
        return;
    };
    let log = &mut store.logs[0].log;
    let limits = Limits { messages: 32, bytes: 1 << 20, scanned: 100 };
    for queue in QUEUES {
        _ = log.read(queue, log.bounds(queue).min, limits, |_| true, Now::read(), &mut Vec::new());
        _ = log.offset_by_time(queue, 1, TimeBound::Lower);
    }
    _ = log.key_search("t", "key", i64::MIN, i64::MAX).run(64, 1 << 20, |_| Some(QUEUES[0]));
    log.run_blocking(Now::read(), |(), _| {});
});
