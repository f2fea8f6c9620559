//! Storing a unique key once within its topic's window.

use ringmq_engine::{DedupWindow, ErrorKind, QueueRef, ReplyTo, ShardCommand};
use ringmq_records::properties::UNIQ_KEY;
use ringmq_store::{AppendError, Hold};

use crate::broker::{Broker, DEDUP_QUEUES, Options, START, client};
use crate::common;

const QUEUE: QueueRef = DEDUP_QUEUES[0];
const WINDOW: u64 = 10_000;

/// Appends a record for each key, with the key as its body too.
fn submit_to(broker: &mut Broker, number: usize, keys: &[&str], hold: Option<Hold>) -> ReplyTo {
    let queue = DEDUP_QUEUES[number];
    let record = |key: &&str| common::encode(queue.id, key.as_bytes(), &[(UNIQ_KEY, key)]);
    let dedup = DedupWindow::of(&broker.topic(queue));
    let records = Vec::from_iter(keys.iter().flat_map(record));
    broker.append(queue, &records, |it| (it.dedup, it.hold) = (dedup, hold))
}

fn submit(broker: &mut Broker, keys: &[&str]) -> ReplyTo {
    submit_to(broker, 0, keys, None)
}

#[track_caller]
fn offsets(broker: &mut Broker, append: ReplyTo) -> Vec<u64> {
    broker.answer(append).placed().iter().map(|placement| placement.offset.0).collect()
}

#[track_caller]
fn send(broker: &mut Broker, keys: &[&str]) -> Vec<u64> {
    let append = submit(broker, keys);
    offsets(broker, append)
}

#[test]
fn a_repeat_gets_the_placement_of_the_first_whatever_its_queue_and_its_shard() {
    let mut broker = Broker::with_two_shards();
    send(&mut broker, &["a"]);
    let first = submit(&mut broker, &["b"]);
    let first = broker.answer(first).placed();
    assert_eq!((first[0].queue_number, first[0].offset.0), (0, 1));

    broker.client = client(1, 1);
    let repeat = submit_to(&mut broker, 1, &["b"], None);
    assert_eq!(broker.answer(repeat).placed(), first);
    assert_eq!(DEDUP_QUEUES.map(|queue| broker.contents(queue).concat()), ["ab", ""]);
    assert_eq!(broker.shard(0).counters().duplicates.get(), 1);
}

#[test]
fn of_an_append_of_many_records_only_the_new_keys_are_stored() {
    let mut broker = Broker::new();
    assert_eq!(send(&mut broker, &["a", "b"]), [0, 1]);
    assert_eq!(send(&mut broker, &["c", "a", "d", "c"]), [2, 0, 3, 2]);
    assert_eq!(broker.contents(QUEUE), ["a", "b", "c", "d"]);
}

#[test]
fn a_repeat_waits_for_the_disk_only_while_its_first_does() {
    let mut broker = Broker::new();
    send(&mut broker, &["a"]);
    broker.is_disk_stalled = true;
    let tries = [(); 2].map(|()| submit(&mut broker, &["b"]));
    assert_eq!(send(&mut broker, &["a"]), [0]);
    assert_eq!(tries.map(|it| broker.is_waiting(it)), [true; 2]);
    broker.is_disk_stalled = false;
    assert_eq!(tries.map(|it| offsets(&mut broker, it)), [[1]; 2]);
}

#[test]
fn a_repeat_fails_with_its_first() {
    let mut broker = Broker::new();
    send(&mut broker, &["a"]);
    broker.disk.machine().error_odds = Some(1);
    let tries = [(); 2].map(|()| submit(&mut broker, &["b"]));
    assert_eq!(tries.map(|it| broker.answer(it).error()), [ErrorKind::DiskFailed; 2]);
}

#[test]
fn a_fenced_shard_refuses_even_a_repeat() {
    let mut broker = Broker::new();
    send(&mut broker, &["a"]);
    broker.shard(0).command(ShardCommand::SetFence(Some(AppendError::Fenced("no slave".into()))));
    let repeat = submit(&mut broker, &["a"]);
    assert_eq!(broker.answer(repeat).error(), ErrorKind::Fenced);
}

#[test]
fn a_key_is_stored_again_after_its_window_however_the_clock_is_set() {
    for step in [0, 60_000, -60_000] {
        let mut broker = Broker::new();
        send(&mut broker, &["a"]);
        broker.now.unix_millis += step;
        broker.advance(WINDOW);
        assert_eq!(send(&mut broker, &["a"]), [0], "after a step of {step}");
        broker.advance(1);
        assert_eq!(send(&mut broker, &["a"]), [1], "after a step of {step}");
    }
}

#[test]
fn a_restart_reads_back_the_keys_that_are_within_the_window() {
    let mut broker = Broker::new();
    send(&mut broker, &["old"]);
    broker.advance(WINDOW);
    send(&mut broker, &["recent"]);
    broker.advance(1);
    broker.cut_power_and_restart();
    assert_eq!(send(&mut broker, &["old", "recent"]), [2, 1]);
}

#[test]
fn past_the_limit_on_keys_the_oldest_is_forgotten() {
    let mut options = Options::default();
    options.settings.max_deduplication_keys = 2;
    let mut broker = Broker::with(options);
    send(&mut broker, &["a", "b", "c"]);
    assert_eq!(broker.shard(0).counters().keys_forgotten_early.get(), 1);
    assert_eq!(send(&mut broker, &["a", "b", "c"]), [3, 1, 2]);
}

#[test]
fn a_repeated_timer_is_delivered_once() {
    let mut broker = Broker::new();
    let [first, repeat] = [(); 2].map(|()| {
        let append = submit_to(&mut broker, 0, &["a"], Some(Hold::Timer { due: START + 100 }));
        broker.answer(append).placed()
    });
    assert_eq!(repeat, first);
    broker.advance(100);
    assert_eq!(broker.contents(QUEUE), ["a"]);
}
