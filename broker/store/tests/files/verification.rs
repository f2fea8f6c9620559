//! No read gives bytes whose frame fails its checksum.

use std::time::Duration;

use ringmq_store::{Limits, Miss, Now, QueueOffset, SearchError, Tuning};

use crate::common::{fetch, position_of, queue_of, topic};
use crate::site::{QUEUES, Site, TestLog, close, fill, flip, read_all, send};
use crate::timers::settle;

/// The records of the first queue from its start, up to any damage.
fn read_until_damage(log: &mut TestLog, now: Now) -> Vec<Vec<u8>> {
    let limits = Limits { messages: 7, bytes: 1 << 20, scanned: 1000 };
    let (mut from, mut extents) = (QueueOffset::ZERO, Vec::new());
    while from < log.bounds(QUEUES[0]).next {
        match log.read(QUEUES[0], from, limits, |_| true, now, &mut extents) {
            Ok(fetched) => from = fetched.next,
            Err(Miss::Damaged(_)) => break,
            Err(_) => log.run_blocking(now, |_, _| {}),
        }
    }
    fetch(&extents)
}

fn later(seconds: u64) -> Now {
    let Now { instant, unix_millis } = Now::read();
    let unix_millis = unix_millis + 1000 * seconds as i64;
    Now { instant: instant + Duration::from_secs(seconds), unix_millis }
}

#[test]
fn a_flip_of_any_byte_of_a_frame_stops_readers_there_until_it_is_undone() {
    let (site, records) = Site::filled();
    let own = Vec::from_iter(records.iter().step_by(2).cloned());
    let (path, start) = site.place(&own[20]);
    let (frame, len) = (start - 60, 60 + own[20].len() as u64);
    for byte in (0..160).chain(len - 30..len) {
        flip(&path, frame + byte);
        let mut store = site.open().unwrap();
        let log = &mut store.logs[0].log;
        assert!(read_until_damage(log, Now::read()) == own[..20], "byte {byte}");
        let found = Vec::from_iter(log.damage().cloned());
        assert_eq!((&found[0].damage.path, found[0].damage.offset), (&path, frame));
        assert_eq!(found[0].end - found[0].damage.position, len);
        assert_eq!(Vec::from_iter(found[0].messages.clone()), [(QUEUES[0], 1)]);

        flip(&path, frame + byte);
        log.run_blocking(later(6), |_, _| {});
        assert_eq!(log.damage().count(), 0);
        assert!(read_until_damage(log, later(6)) == own);
    }
}

#[test]
fn damage_that_is_given_up_stays_so_and_costs_no_other_message() {
    let (site, mut records) = Site::filled();
    let lost = records.remove(40);
    site.damage(&lost);
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let by_key = |log: &TestLog| {
        log.key_search(&topic(QUEUES[0]), "key", 0, i64::MAX).run(1000, usize::MAX, queue_of)
    };
    let by_position = log.position_search(position_of(&lost)).unwrap().run(queue_of);
    assert!(matches!(by_position, Err(SearchError::DamagedFrame(_))));
    assert!(matches!(by_key(log), Err(SearchError::DamagedFrame(_))));

    read_until_damage(log, Now::read());
    let ranges = Vec::from_iter(log.damage().map(|it| it.damage.position..it.end));
    let wider = ranges[0].start..ranges[0].end + 1;
    assert!(log.give_up(&[wider], ()).is_err());
    log.give_up(&ranges, ()).unwrap();
    settle(log).unwrap();
    assert!(read_all(log) == records && by_key(log).unwrap().len() == records.len());
    drop(store);

    let log = &mut site.open().unwrap().logs[0].log;
    assert!(read_all(log) == records && log.damage().count() == 0);
}

#[test]
fn fresh_frames_are_not_verified_and_older_ones_once_a_minute() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let bytes = fill(log, 100).concat().len() as u64;
    assert_eq!(read_until_damage(log, Now::read()).len(), 50);
    assert_eq!(log.verified_bytes(), 0);
    for (seconds, passes) in [(30, 0), (61, 1), (100, 1), (130, 2)] {
        assert_eq!(read_until_damage(log, later(seconds)).len(), 50);
        assert_eq!((log.verified_bytes() + bytes / 2) / bytes, passes);
    }
}

#[test]
fn a_fresh_frame_that_the_log_has_evicted_is_verified_whoever_brings_it_back() {
    let mut site = Site::new();
    (site.options.largest_segment, site.options.largest_append) = (16 << 20, 4 << 20);
    let log = &mut site.open().unwrap().logs[0].log;
    let records = [b"first", b"other"].map(|body| send(log, QUEUES[0], body));
    send(log, QUEUES[1], &vec![1; 3 << 20]);
    log.set_tuning(Tuning { cached_bytes: Some(0), ..Tuning::default() }, Now::read().instant);
    [0, 2].into_iter().for_each(|seconds| log.run_blocking(later(seconds), |(), _| {}));

    let segment = &site.segments(1)[0];
    flip(segment, position_of(&records[1]).0 + 90);
    std::fs::read(segment).unwrap();
    assert_eq!(read_until_damage(log, later(2)), records[..1]);
}

#[test]
fn a_body_that_imitates_frames_is_no_damage_and_hides_none() {
    let mut site = Site::new();
    site.options.largest_segment = 16 << 20;
    site.options.largest_append = 4 << 20;
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    // The second is too far from the start of the span to be verified from there.
    send(log, QUEUES[1], &vec![1; 2 << 20]);
    let mut body = Vec::new();
    for at in (log.end().0 + 60 + 88..).step_by(48).take(100) {
        body.extend(b"\xa7rng\0\0\0\0\x01\0\x01\0");
        body.extend(100_u32.to_le_bytes().into_iter().chain([0; 8]));
        body.extend(at.to_le_bytes().into_iter().chain([0; 16]));
    }
    let imitation = crate::common::encode(QUEUES[0], &body, &[]);
    log.append(QUEUES[0], imitation.len(), (), |out| out.extend(&imitation));
    let plain = crate::common::encode(QUEUES[0], &[2; 200], &[]);
    log.append(QUEUES[0], plain.len(), (), |out| out.extend(&plain));
    settle(log).unwrap();
    let records = read_until_damage(log, Now::read());
    // A start verifies the last frame.
    send(log, QUEUES[1], b"last");
    close(store);

    let second = |site: &Site| {
        let log = &mut site.open().unwrap().logs[0].log;
        let (one, mut extents) = (Limits { messages: 1, bytes: 0, scanned: 1 }, Vec::new());
        let first_try =
            log.read(QUEUES[0], QueueOffset(1), one, |_| true, Now::read(), &mut extents);
        assert!(matches!(first_try, Err(Miss::Rebuilding)), "the imitation is taken for a header");
        settle(log).unwrap();
        log.read(QUEUES[0], QueueOffset(1), one, |_| true, Now::read(), &mut extents)
            .map(|_| fetch(&extents))
            .ok()
    };
    assert_eq!(second(&site).as_deref(), Some(&records[1..]));
    flip(&site.segments(1)[0], position_of(&records[1]).0 + 100);
    assert_eq!(second(&site), None);
}
