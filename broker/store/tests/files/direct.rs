//! Direct writes on real files, and the tail that readers find in memory.

use std::io;

use ringmq_reactor::{DirectWriter, File};
use ringmq_store::{DirectWrites, DiskFile, Extent, Limits, Miss, Now, QueueOffset, Tuning, Work};

use crate::common::{encode, fetch, parse};
use crate::site::{QUEUES, Site, TestLog, close};

const TAIL_BYTES: u64 = 256 << 10;

fn site() -> Site {
    let mut site = Site::new();
    (site.options.largest_segment, site.options.largest_append) = (1 << 20, 100_000);
    site
}

fn tuning(direct_writes: DirectWrites) -> Tuning {
    Tuning { direct_writes, tail_bytes: TAIL_BYTES, cacheable_bytes: 1 << 30, ..Tuning::default() }
}

fn body(n: usize, len: usize) -> Vec<u8> {
    Vec::from_iter((0..len).map(|at| (n + at % 251) as u8))
}

/// Stores one message as the broker would, and returns whether its frame was written directly.
fn store(log: &mut TestLog, body: &[u8]) -> bool {
    let (record, now, mut was_direct) = (encode(QUEUES[0], body, &[]), Now::read(), false);
    log.append(QUEUES[0], record.len(), (), |out| out.extend(&record));
    while let Some(work) = log.poll(now) {
        match work {
            Work::Write { file, offset, bytes, direct, .. } => {
                let file = DirectWriter::default().open(&file).filter(|_| direct).unwrap_or(file);
                let written: io::Result<()> = file.write(&bytes, offset).and_then(|()| file.sync());
                log.written(written.map(|()| bytes.len()), now);
                was_direct = direct;
            }
            Work::Sync(file) => log.synced(file.sync(), now),
            Work::Task(task) => log.task_done(task.run(drop), now),
        }
        log.complete(|(), outcome| assert!(outcome.is_ok()));
    }
    was_direct
}

fn try_read(log: &mut TestLog, offset: usize) -> Result<Extent<File>, Miss<File>> {
    let (limits, mut extents) = (Limits { messages: 1, bytes: 1, scanned: 1 }, Vec::new());
    log.read(QUEUES[0], QueueOffset(offset as u64), limits, |_| true, Now::read(), &mut extents)?;
    Ok(extents.remove(0))
}

fn read(log: &mut TestLog, offset: usize) -> Vec<u8> {
    loop {
        match try_read(log, offset) {
            Ok(extent) => return parse(&fetch(&[extent])[0]).body().to_vec(),
            Err(Miss::Cold { file, offset, len, .. }) => {
                std::os::unix::fs::FileExt::read_exact_at(file.as_std(), &mut vec![0; len], offset)
                    .unwrap();
            }
            Err(_) => panic!("offset {offset} cannot be read"),
        }
    }
}

#[test]
fn frames_of_any_length_read_back_whichever_way_each_was_written() {
    let (site, mut bodies, mut direct) = (site(), Vec::new(), 0);
    for _ in 0..2 {
        let mut opened = site.open().unwrap();
        let log = &mut opened.logs[0].log;
        for (n, len) in
            [1, 3900, 4096, 7, 70_000, 300, 8192].into_iter().cycle().take(90).enumerate()
        {
            let mode = if n % 5 == 4 { DirectWrites::Never } else { DirectWrites::Always };
            log.set_tuning(tuning(mode), Now::read().instant);
            bodies.push(body(n, len));
            direct += usize::from(store(log, &bodies[bodies.len() - 1]));
            assert!(read(log, bodies.len() - 1) == bodies[bodies.len() - 1]);
        }
        (0..bodies.len()).for_each(|offset| assert!(read(log, offset) == bodies[offset]));
        close(opened);
        assert_eq!(site.check().unwrap().findings().next(), None);
    }
    // After a start, it does not know what its last block holds until it has written past that.
    assert!((140..=144).contains(&direct), "{direct}");
}

#[test]
fn the_tail_is_served_unverified_from_memory_and_what_has_left_it_is_verified() {
    let site = site();
    let log = &mut site.open().unwrap().logs.remove(0).log;
    log.set_tuning(tuning(DirectWrites::Always), Now::read().instant);
    (0..10).for_each(|n| assert!(store(log, &body(n, 50_000))));
    let is_in_memory = |it: Extent<File>| !it.hot && it.file.in_memory(it.offset, it.len).is_some();
    assert!((6..10).all(|offset| try_read(log, offset).is_ok_and(is_in_memory)));
    assert_eq!(log.verified_bytes(), 0);

    assert!(read(log, 5) == body(5, 50_000));
    assert!(!try_read(log, 5).is_ok_and(is_in_memory) && log.verified_bytes() > 50_000);
    let verified = log.verified_bytes();
    assert!(try_read(log, 9).is_ok_and(is_in_memory) && log.verified_bytes() == verified);
}

#[test]
fn a_reader_that_nears_the_end_of_the_tail_brings_the_page_cache_back() {
    let site = site();
    let log = &mut site.open().unwrap().logs.remove(0).log;
    log.set_tuning(tuning(DirectWrites::WhereFaster), Now::read().instant);
    let mut count = 0;
    while !store(log, &body(0, 50_000)) {
        count += 1;
        assert!(count < 100, "large frames are never written directly");
    }
    read(log, count);
    assert!(store(log, &body(0, 50_000)));
    read(log, count - 3);
    assert!(!store(log, &body(0, 50_000)));
}
