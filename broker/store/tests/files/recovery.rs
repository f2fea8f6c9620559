//! What a start makes of torn tails, damage and bad indexes.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ringmq_records::record;
use ringmq_store::check::Finding;
use ringmq_store::{Bounds, Flush, GroupId, Now, PhysicalOffset, QueueOffset, StoreError};

use crate::common::{encode, parse, position_of, queue_of};
use crate::site::{QUEUES, Site, assert_holds, close, fill, flip, read_all, send, writable};

fn later(seconds: u64) -> Now {
    let now = Now::read();
    Now { instant: now.instant + Duration::from_secs(seconds), ..now }
}

fn never_synced() -> Site {
    let mut site = Site::new();
    site.options.classes[0].flush = Flush::Async(Duration::from_secs(3600));
    site
}

#[test]
fn a_torn_tail_is_erased_even_if_whole_frames_follow_it() {
    let site = never_synced();
    let records = fill(&mut site.open().unwrap().logs[0].log, 10);
    let (path, offset) = site.damage(&records[6]);

    let report = site.check().unwrap();
    let findings: Vec<_> = report.findings().collect();
    assert!(matches!(findings[..], [Finding::TornTail { offset: at, .. }] if *at == offset));
    assert!(!report.needs_repair());

    let mut store = site.open().unwrap();
    assert!(read_all(&mut store.logs[0].log) == records[..6]);
    assert!(fs::read(path).unwrap()[offset as usize..].iter().all(|&byte| byte == 0));
    assert_eq!(parse(&send(&mut store.logs[0].log, QUEUES[0], b"next")).queue_offset(), 3);
}

#[test]
fn damage_in_the_middle_is_named_and_nothing_is_cut() {
    let site = Site::new();
    let records = fill(&mut site.open().unwrap().logs[0].log, 10);
    let place = site.damage(&records[6]);
    let error = site.refusal();
    assert!(error.to_string().contains("ringmq store repair"));
    let StoreError::Damaged(damage) = error else { panic!("{error}") };
    assert_eq!((damage.path.clone(), damage.offset), place);
    assert!(site.check().unwrap().findings().eq([&Finding::Damage(damage)]));
}

#[test]
fn damage_to_the_last_frame_is_no_torn_tail_after_a_pause_a_restart_or_a_close() {
    for ending in ["pause", "restart", "close"] {
        let site = Site::new();
        let mut store = site.open().unwrap();
        let records = fill(&mut store.logs[0].log, 3);
        match ending {
            "pause" => store.logs[0].log.run_blocking(later(1), |_, _| {}),
            "restart" => site.open().unwrap().logs[0].log.run_blocking(Now::read(), |_, _| {}),
            _ => close(store),
        }
        site.delete_indexes();
        site.damage(&records[2]);
        assert!(matches!(site.open(), Err(StoreError::Damaged(_))), "{ending}");
    }
}

#[test]
fn a_missing_or_short_segment_is_damage() {
    for (segment, keeps) in [(0, None), (1, None), (3, None), (1, Some(5000)), (3, Some(0))] {
        let (site, _) = Site::filled();
        let path = &site.segments(1)[segment];
        match keeps {
            Some(len) => writable(path).set_len(len).unwrap(),
            None => fs::remove_file(path).unwrap(),
        }
        assert!(site.check().unwrap().needs_repair());
        assert!(matches!(site.open(), Err(StoreError::Damaged(_))), "{segment} {keeps:?}");
    }
}

#[test]
fn a_missing_short_or_damaged_index_is_rebuilt() {
    for file in [0, 1, 3] {
        for harm in ["delete", "empty", "shorten", "header", "page"] {
            let (site, records) = Site::filled();
            let path = &site.indexes()[file];
            let len = fs::metadata(path).unwrap().len();
            match harm {
                "delete" => fs::remove_file(path).unwrap(),
                "empty" => writable(path).set_len(0).unwrap(),
                "shorten" => writable(path).set_len(len - 1).unwrap(),
                "header" => flip(path, 20),
                _ => flip(path, len - 10),
            }
            let report = site.check().unwrap();
            let names_it = |f: &Finding| matches!(f, Finding::Index { path: p, .. } if p == path);
            // The newest span has no file after any crash, so that is not worth a word.
            assert_eq!(report.findings().any(names_it), (file, harm) != (3, "delete"), "{harm}");
            assert!(!report.needs_repair());
            assert_holds(&site, &records);
        }
    }
}

#[test]
fn an_index_that_is_damaged_under_a_running_log_is_rebuilt() {
    let (site, records) = Site::filled();
    let mut store = site.open().unwrap();
    flip(&site.indexes()[0], 200);
    writable(&site.indexes()[2]).set_len(10).unwrap();
    assert!(read_all(&mut store.logs[0].log) == records);
    close(store);
    assert_eq!(site.check().unwrap().findings().next(), None);
}

#[test]
fn an_index_entry_that_points_beyond_its_span_is_damage_whatever_its_checksum() {
    let (site, records) = Site::filled();
    let mut bytes = fs::read(&site.indexes()[0]).unwrap();
    let fact_bytes = u64::from_le_bytes(*bytes[64..].first_chunk().unwrap()) as usize;
    let first_entry = 88 + fact_bytes + QUEUES.len() * 20;
    bytes[first_entry + 3] = 1;
    let checksum = crc_fast::crc32_iscsi(&bytes[..1020]) ^ site.options.fresh_id as u32;
    bytes[1020..1024].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&site.indexes()[0], bytes).unwrap();
    let mut store = site.open().unwrap();
    assert!(read_all(&mut store.logs[0].log) == records);
}

#[test]
fn a_body_that_imitates_a_frame_does_not_turn_a_torn_tail_into_damage() {
    let site = never_synced();
    let mut store = site.open().unwrap();
    let first = send(&mut store.logs[0].log, QUEUES[0], b"first");
    // It has the right log and position, and claims that everything is synced.
    let position = position_of(&first).0 + first.len() as u64 + 60 + 88;
    let mut checked = [&[1, 0, 1, 0][..], &48u32.to_le_bytes(), &[0; 8]].concat();
    [position, position, 0].iter().for_each(|field| checked.extend(field.to_le_bytes()));
    let checksum = crc_fast::crc32_iscsi(&checked);
    let forgery = [b"\xa7rng", &checksum.to_le_bytes()[..], &checked].concat();
    let carrier = send(&mut store.logs[0].log, QUEUES[0], &forgery);
    drop(store);
    let (path, offset) = site.place(&carrier);
    assert_eq!(offset + 88, position);
    flip(&path, offset);
    assert!(!site.check().unwrap().needs_repair());

    // The salt is all that it lacks.
    let salted = checksum ^ site.options.fresh_id as u32;
    writable(&path).write_all_at(&salted.to_le_bytes(), position + 4).unwrap();
    assert!(site.check().unwrap().needs_repair());
    writable(&path).write_all_at(&forgery, position).unwrap();
    assert_holds(&site, &[first]);
}

#[test]
fn a_body_that_imitates_a_record_is_not_found_by_position() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let first = send(log, QUEUES[0], b"first");
    let position = position_of(&first) + first.len() as u64 + 60 + 88;
    let mut forgery = encode(QUEUES[0], b"forged", &[]);
    record::stamp(&mut forgery, 0, PhysicalOffset { log: log.id(), position }.pack(), 0);
    let carrier = send(log, QUEUES[0], &forgery);

    // First through the index in memory, then through its file.
    for _ in 0..2 {
        let log = &store.logs[0].log;
        let look_up = |position| log.position_search(position)?.run(queue_of).unwrap();
        assert_eq!(look_up(position_of(&carrier)).as_ref(), Some(&carrier));
        assert_eq!(look_up(position_of(&carrier) + 88), None);
        close(store);
        store = site.open().unwrap();
    }
}

#[test]
fn state_outlives_every_message_and_every_index() {
    let (site, _) = Site::filled();
    let mut store = site.open().unwrap();
    store.catalog.put_blocking([("topic/orders", "{}")], Now::read()).unwrap();
    store.logs[0].log.commit_offset(QUEUES[1], GroupId(7), QueueOffset(20), Now::read());
    for log in [&mut store.logs[0].log, &mut store.catalog] {
        let end = log.summary().last().unwrap().end;
        log.roll(end);
        log.run_blocking(later(1), |_, _| {});
        log.trim(end);
        log.run_blocking(later(1), |_, _| {});
        assert!(matches!(log.summary()[..], [only] if only.stored.is_none()));
    }
    assert_eq!(store.logs[0].log.take_lost()[0].count, 30);
    drop(store);
    assert_eq!((site.segments(0).len(), site.segments(1).len()), (1, 1));
    site.delete_indexes();

    let mut store = site.open().unwrap();
    assert!(store.catalog.rows("topic/").eq([(&b"orders"[..], &b"{}"[..])]));
    let log = &mut store.logs[0].log;
    assert_eq!(log.committed_offset(QUEUES[1], GroupId(7)), Some(QueueOffset(20)));
    assert_eq!(
        QUEUES.map(|queue| log.bounds(queue)),
        [Bounds { min: QueueOffset(50), next: QueueOffset(50) }; 2]
    );
    assert_eq!(parse(&send(log, QUEUES[0], b"next")).queue_offset(), 50);
}

#[test]
fn spans_end_within_a_segment_when_they_are_full() {
    let mut site = never_synced();
    (site.options.largest_segment, site.options.largest_append) = (64 << 20, 32 << 20);
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let batch = encode(QUEUES[0], b"", &[]).repeat(10_000);
    for _ in 0..26 {
        log.append(QUEUES[0], batch.len(), (), |out| out.extend(&batch));
        log.run_blocking(Now::read(), |(), outcome| assert!(outcome.is_ok()));
    }
    close(store);
    assert_eq!((site.segments(1).len(), site.indexes().len()), (1, 2));
    assert_eq!(site.check().unwrap().findings().next(), None);

    flip(&site.indexes()[0], 1 << 20);
    let found = read_all(&mut site.open().unwrap().logs[0].log);
    assert!(found.iter().map(|record| parse(record).queue_offset()).eq(0..260_000));
}
