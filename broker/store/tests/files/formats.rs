//! When a store's format rises, and what a failure to raise it costs.

use std::fs;
use std::time::Duration;

use ringmq_records::batch::{Batch, BatchBuilder, Sequence};
use ringmq_store::{AppendError, Now};

use crate::common::encode;
use crate::site::{QUEUES, Site, TestLog, close};

fn append_batch(log: &mut TestLog, first: i32) {
    append_from(log, 1, first);
}

fn append_from(log: &mut TestLog, producer: i64, first: i32) {
    let mut bytes = Vec::new();
    let mut builder = BatchBuilder::new(&mut bytes, Some(Sequence { producer, epoch: 0, first }));
    builder.push(0, None, None, std::iter::empty());
    log.append_batch(QUEUES[0], Batch::parse(builder.finish(false)).unwrap(), false, ());
}

fn outcomes(log: &mut TestLog, now: Now) -> Vec<Result<(), AppendError>> {
    let mut outcomes = Vec::new();
    log.run_blocking(now, |(), outcome| outcomes.push(outcome.map(drop)));
    outcomes
}

fn later(seconds: u64) -> Now {
    let now = Now::read();
    Now {
        instant: now.instant + Duration::from_secs(seconds),
        unix_millis: now.unix_millis + 1000 * seconds as i64,
    }
}

#[test]
fn a_refused_batch_leaves_the_format_as_it_is() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    log.set_write_block(Some(AppendError::NoSpace("it is full".into())));
    append_batch(log, 0);
    assert!(outcomes(log, later(0))[0].is_err());
    assert_eq!(log.format(), 1);

    log.set_write_block(None);
    append_batch(log, 0);
    assert_eq!((outcomes(log, later(0)), log.format()), (vec![Ok(())], 2));
}

#[test]
fn a_manifest_that_cannot_be_written_stops_only_batches() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let obstacle = site.options.log_folders[0].join("ringmq-store.tmp");
    fs::create_dir(&obstacle).unwrap();
    let (log, record) = (&mut store.logs[0].log, encode(QUEUES[0], b"message", &[]));
    append_batch(log, 0);
    log.append(QUEUES[0], record.len(), (), |out| out.extend(&record));
    assert!(matches!(outcomes(log, later(0))[..], [Err(AppendError::NoSpace(_)), Ok(())]));

    fs::remove_dir(&obstacle).unwrap();
    assert_eq!((outcomes(log, later(5)), log.format()), (vec![], 1));
    close(store);

    // The root's copy has been raised.
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(site.open().unwrap().logs[0].log.format(), 2);
}

#[test]
fn an_old_refusal_does_not_stop_a_producer_that_has_been_forgotten() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    append_batch(log, 0);
    log.set_write_block(Some(AppendError::NoSpace("it is full".into())));
    append_batch(log, 1);
    log.set_write_block(None);
    append_batch(log, 1);
    assert_eq!(outcomes(log, later(0)).iter().filter(|it| it.is_ok()).count(), 2);

    let two_days = 2 * 86_400;
    for _ in 0..2 {
        log.put(b"row", b"", ());
        log.roll(log.summary().last().unwrap().end);
        outcomes(log, later(two_days));
    }
    append_batch(log, 7);
    assert_eq!(outcomes(log, later(two_days)), [Ok(())]);
}

#[test]
fn a_log_with_many_producers_forgets_them_sooner() {
    let mut site = Site::new();
    site.options.largest_segment = 64 << 20;
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let mut kept_after = |producers: std::ops::Range<i64>, minutes: u64| {
        for producer in producers {
            append_from(log, producer, 0);
        }
        assert!(outcomes(log, later(60 * minutes)).iter().all(Result::is_ok));
        log.producer_counts().producers
    };
    assert_eq!([kept_after(0..10, 0), kept_after(10..11, 600)], [10, 11]);
    assert_eq!(kept_after(11..100_011, 600), 100_011);
    assert_eq!(
        [kept_after(200_000..200_001, 610), kept_after(300_000..300_001, 620)],
        [100_002, 2]
    );
}
