//! Reading a queue as clients do, wherever its messages are.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use fastrand::Rng;
use ringmq_records::batch;
use ringmq_records::compression::Inflater;
use ringmq_records::properties::{self, KEYS};
use ringmq_store::{DiskFile, Extent, Limits, Miss, Now, QueueId, QueueOffset, TimeBound};

use super::SimLog;
use super::model::{Message, Queue};
use crate::common::{parse, split, topic};
use crate::disk::SimFile;

/// Asks until nothing is missing. The error is why the archive cannot be read.
fn resolve<T>(
    log: &mut SimLog,
    mut now: Now,
    mut ask: impl FnMut(&mut SimLog) -> Result<T, Miss<SimFile>>,
) -> Result<T, String> {
    for _ in 0..1000 {
        match ask(log) {
            Ok(answer) => return Ok(answer),
            Err(Miss::Cold { file, offset, len, .. }) => {
                file.read(&mut vec![0; len], offset).unwrap()
            }
            Err(Miss::Downloading | Miss::Rebuilding) => {
                log.run_blocking(now, |_, _| {});
                // A full cache keeps a block for a while for the reader that has begun it.
                now.instant += std::time::Duration::from_millis(100);
            }
            Err(Miss::Archive(why)) => return Err(why.to_string()),
            Err(Miss::Damaged(frames)) => panic!("lost: {}", frames.damage),
        }
    }
    panic!("a read never ends");
}

fn bytes_of(extents: &[Extent<SimFile>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for extent in extents {
        let start = bytes.len();
        bytes.resize(start + extent.len, 0);
        extent.file.read(&mut bytes[start..], extent.offset).unwrap();
    }
    bytes
}

pub fn message_of(record: &[u8]) -> (u64, Message) {
    let record = parse(record);
    let key =
        properties::get(record.properties(), KEYS).map(|it| String::from_utf8_lossy(it).into());
    (
        record.queue_offset(),
        Message { key, value: Some(record.body().to_vec()).filter(|it| !it.is_empty()) },
    )
}

/// All of the queue, in reads of any size.
pub fn read_all(
    log: &mut SimLog,
    queue: QueueId,
    now: Now,
    rng: &mut Rng,
) -> Result<BTreeMap<u64, Message>, String> {
    let (bounds, mut read) = (log.bounds(queue), BTreeMap::new());
    let mut from = bounds.min;
    while from < bounds.next {
        let limits = Limits {
            messages: rng.usize(1..40),
            bytes: rng.usize(..5000),
            scanned: rng.usize(1..50),
        };
        let (mut extents, before) = (Vec::new(), from);
        let fetched =
            resolve(log, now, |log| log.read(queue, from, limits, |_| true, now, &mut extents))?;
        let records = split(&bytes_of(&std::mem::take(&mut extents)));
        assert!(records.len() == fetched.messages && records.len() <= limits.messages);
        for (offset, message) in records.iter().map(|it| message_of(it)) {
            assert!((from.0..fetched.next.0).contains(&offset) && offset - from.0 < 1 << 20);
            assert!(read.insert(offset, message).is_none(), "offset {offset} came twice");
        }
        from = fetched.next;
        if fetched.batch_end.is_some() {
            let fetched = resolve(log, now, |log| {
                log.read_batches(queue, (from, limits.bytes), now, &mut extents)
            })?;
            for batch in batch::iter(&bytes_of(&extents)).map(Result::unwrap) {
                assert!(batch.crc_matches());
                let mut inflater = Inflater::default();
                for record in batch
                    .records(batch.inflate(&mut inflater, 1 << 20).unwrap())
                    .map(Result::unwrap)
                {
                    let (offset, key) = (
                        batch.base_offset() + record.delta as u64,
                        record.key.map(String::from_utf8_lossy),
                    );
                    let message =
                        Message { key: key.map(Into::into), value: record.value.map(Vec::from) };
                    assert!(
                        offset < from.0 || read.insert(offset, message).is_none(),
                        "offset {offset} came twice"
                    );
                }
            }
            from = fetched.next;
        }
        assert!(from > before, "a read from {from} gets nowhere");
    }
    Ok(read)
}

/// Looks one of the messages that were `read` up by its time, its position and its key. Returns
/// whether only the archive has it.
pub fn look_up(
    log: &mut SimLog,
    (id, queue): (QueueId, &Queue),
    read: &BTreeMap<u64, Message>,
    now: Now,
    rng: &mut Rng,
) -> bool {
    let Some(&offset) = rng.choice(read.keys()) else { return false };
    let sent = &queue.sent[offset as usize];
    let found =
        resolve(log, now, |log| log.offset_by_time(id, sent.stored_at, TimeBound::Lower, now))
            .unwrap();
    let first = read.keys().find(|&&it| queue.sent[it as usize].stored_at >= sent.stored_at);
    assert_eq!(read.range(found.0..).next().map(|it| it.0), first, "by time");
    let entry = log.scan_queue(id).first_since(QueueOffset(offset), i64::MIN).unwrap().unwrap();
    assert!((entry.first.0..entry.end().0).contains(&offset), "{entry:?} is not at {offset}");
    let Some(position) = sent.position.filter(|&it| log.position_search(it).is_none()) else {
        return false;
    };
    let search = log.archive_search().unwrap();
    let found = search.by_position(position).unwrap().expect("lost: it is at no position");
    assert_eq!(
        (found.queue, found.is_batch, found.stored_at),
        (id, sent.is_in_batch, sent.stored_at)
    );
    if let Some(key) = sent.message.key.as_deref().filter(|_| !sent.is_in_batch) {
        assert_eq!(message_of(&found.bytes), (offset, sent.message.clone()));
        let mut offsets = Vec::new();
        let visit = |it: ringmq_store::ArchivedMessage| {
            offsets.push(message_of(&it.bytes).0);
            ControlFlow::Continue(())
        };
        search
            .by_key((&topic(id), key, &[id]), (0, i64::MAX, rng.bool()), |_| true, visit)
            .unwrap();
        assert!(
            offsets.contains(&offset),
            "lost: {offset} is not among {offsets:?} with the key {key}"
        );
        assert!(
            offsets.iter().all(|&it| queue.sent[it as usize].message.key.as_deref() == Some(key))
        );
    }
    true
}
