//! Topics that store a unique key once within their window.

use ringmq_remoting::Command;
use ringmq_remoting::code::response::*;
use ringmq_remoting::send::batch;

use crate::asks::*;
use crate::wire::{Wire, noise, property, send};
use crate::*;

const WINDOW: &str = "+dedup.window=3600";

/// All that a repeat must be told again.
fn gist(answer: &Command) -> [Option<String>; 5] {
    assert_eq!(answer.head.code, SUCCESS, "{answer:?}");
    let names = ["msgId", "queueId", "queueOffset", "transactionId", "recallHandle"];
    names.map(|name| answer.get(name).map(String::from))
}

fn batch_of(queue: i32, keys: &[&str]) -> Command {
    let mut entries = Vec::new();
    for key in keys {
        let properties = property("UNIQ_KEY", key);
        let (body, properties) = (key.as_bytes(), properties.as_bytes());
        batch::Entry { flag: 0, body, properties }.write(&mut entries);
    }
    send("d", queue, entries).with("batch", true)
}

fn stored(wire: &mut Wire) -> u64 {
    (0..4).map(|id| wire.max_offset("d", id)).sum()
}

#[test]
fn a_repeat_gets_the_first_answer_whatever_its_queue_and_across_restarts() {
    with_each_thread_count("", |broker, wire| {
        wire.ok(&set_topic("d", 4, WINDOW));
        wire.ok(&set_topic("other", 1, WINDOW));
        let at = now() + HOUR;
        let sends = |id| {
            let fired = keyed("d", id, "fired").and("TIMER_DELAY_MS", 1);
            let halves = ["open", "committed"].map(|key| half("d", id, key));
            [keyed("d", id, "plain"), timer("d", id, "held", at), fired].into_iter().chain(halves)
        };
        let first = all_ok(wire, sends(1));
        wire.ok(&end(token(&first[4]), "committed", COMMIT));
        await_messages(broker, "d", 1, 3);
        for start_again in [|_: &mut _, _: &mut _| {}, crash, restart] {
            start_again(broker, wire);
            for id in [-1, 1, 3] {
                for (again, first) in wire.pipeline(sends(id)).iter().zip(&first) {
                    assert_eq!(gist(again), gist(first));
                }
            }
            assert_eq!((stored(wire), broker.counter("transactionsOpen")), (3, 1));
        }
        all_ok(wire, [keyed("other", 0, "plain"), send("d", 0, "no key"), send("d", 0, "no key")]);
        assert_eq!((wire.max_offset("other", 0), stored(wire)), (1, 5));
    });
}

#[test]
fn timers_are_remembered_from_index_files_that_have_no_message() {
    let (mut broker, mut wire) = start(1, SMALL_SEGMENTS);
    wire.ok(&set_topic("d", 4, WINDOW));
    let at = now() + HOUR;
    let timers = || (0..100).map(|n| timer("d", 0, &n.to_string(), at).with_body(noise(0, 40_000)));
    let first = all_ok(&mut wire, timers());
    restart(&mut broker, &mut wire);
    assert!(all_ok(&mut wire, timers()).iter().map(gist).eq(first.iter().map(gist)));
}

#[test]
fn connections_that_race_get_one_answer() {
    with_each_thread_count("", |broker, wire| {
        wire.ok(&set_topic("d", 4, WINDOW));
        let race = |id| {
            let answers =
                connect(broker).pipeline((0..2000).map(|n| keyed("d", id, &n.to_string())));
            answers.iter().map(gist).collect::<Vec<_>>()
        };
        let answers = std::thread::scope(|scope| {
            [0, 1, 2, 3].map(|id| scope.spawn(move || race(id))).map(|racer| racer.join().unwrap())
        });
        assert!(answers.iter().all(|theirs| *theirs == answers[0]));
        assert_eq!(stored(wire), 2000);
    });
}

#[test]
fn a_batch_stores_only_what_is_new() {
    with_each_thread_count("", |broker, wire| {
        wire.ok(&set_topic("d", 4, WINDOW));
        let batches = [(0, &["a", "b"][..]), (1, &["c", "b", "d", "c"]), (2, &["d", "a"])];
        let mut before = None;
        for _ in 0..2 {
            let answers = all_ok(wire, batches.map(|(id, keys)| batch_of(id, keys)));
            let ids: Vec<_> =
                answers.iter().flat_map(|a| a.get("msgId").unwrap().split(',')).collect();
            let messages = [0, 1, 2].map(|id| broker.read(&queue("d", id))).concat();
            assert_eq!(messages.iter().map(text).collect::<Vec<_>>(), ["a", "b", "c", "d"]);
            assert_eq!(ids, [0, 1, 2, 1, 3, 2, 3, 0].map(|n| messages[n].offset_id.to_string()));
            let gists: Vec<_> = answers.iter().map(gist).collect();
            assert_eq!(*before.get_or_insert(gists.clone()), gists);
            crash(broker, wire);
        }
    });
}

#[test]
fn a_key_is_stored_again_once_its_window_is_over() {
    let (mut broker, mut wire) = start(1, "");
    wire.ok(&set_topic("d", 4, "+dedup.window=1"));
    wire.ok(&keyed("d", 0, "key"));
    eventually("it is stored again", || {
        wire.ok(&keyed("d", 0, "key")).get("queueOffset") != Some("0")
    });
    let times: Vec<_> = broker.read(&queue("d", 0)).iter().map(|m| m.store_timestamp).collect();
    assert!(times[1] >= times[0] + 1000);

    // This puts the next sweep off until well after the window.
    await_time(times[1] + 800);
    wire.ok(&keyed("d", 1, "other"));
    await_time(times[1] + 1001);
    assert_eq!(wire.ok(&keyed("d", 0, "key")).get("queueOffset"), Some("2"));
    wire.ok(&set_topic("d", 4, WINDOW));
    crash(&mut broker, &mut wire);
    assert_eq!(wire.ok(&keyed("d", 0, "key")).get("queueOffset"), Some("2"));
}

#[test]
fn past_the_limit_the_oldest_keys_are_forgotten_and_counted() {
    let (mut broker, mut wire) = start(1, "maxDeduplicationKeys=100");
    wire.ok(&set_topic("d", 4, WINDOW));
    let sends = |numbers: std::ops::Range<i32>| numbers.map(|n| keyed("d", 0, &n.to_string()));
    all_ok(&mut wire, sends(0..300));
    assert_eq!(broker.counter("deduplicationKeysForgottenEarly"), 200);
    for _ in 0..2 {
        all_ok(&mut wire, sends(200..300));
        assert_eq!(stored(&mut wire), 300);
        crash(&mut broker, &mut wire);
    }
    all_ok(&mut wire, sends(199..200));
    assert_eq!(stored(&mut wire), 301);
}

#[test]
fn a_send_that_was_refused_leaves_no_key() {
    let (broker, mut wire) = start(1, SMALL_SEGMENTS);
    wire.ok(&set_topic("d", 4, WINDOW));
    let too_large = keyed("d", 0, "key").with_body(noise(0, 2 << 20));
    assert!(
        wire.pipeline([too_large.clone(), too_large])
            .iter()
            .all(|a| a.head.code == MESSAGE_ILLEGAL)
    );
    wire.ok(&keyed("d", 0, "key"));
    assert_eq!(texts(&broker, "d", 0), ["key"]);
}

#[test]
fn a_window_that_cannot_be_kept_is_refused() {
    let (_broker, mut wire) = start(3, "");
    wire.refused(INVALID_PARAMETER, "one log", &set_topic("t", 4, WINDOW));
    for value in ["0", "86401", "-1", "1h"] {
        let request = set_topic("d", 4, &format!("+dedup.window={value}"));
        wire.refused(INVALID_PARAMETER, "from 1 to 86400", &request);
    }
    wire.ok(&set_topic("d", 1, WINDOW));
    wire.ok(&set_topic("d", 4, ""));
    all_ok(&mut wire, (0..4).map(|id| keyed("d", id, "key")));
    assert_eq!(stored(&mut wire), 1);
    wire.ok(&set_topic("d", 4, "-dedup.window"));
    wire.ok(&keyed("d", 0, "key"));
    assert_eq!(stored(&mut wire), 2);
}
