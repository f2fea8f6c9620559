//! A partition's offsets by time and by leader epoch, and its start.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use ringmq_harness::{queue, run, scratch};

use crate::client::{Client, KafkaBroker, topic_name};
use crate::records::*;

const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

/// Compares every kind of question with the records' times, from `start` on.
#[track_caller]
fn check_times(client: &mut Client, times: &[i64], start: usize) {
    let mut at = |time| client.offset_at("t", time).map(|it| (it.0, it.1)).unwrap();
    let kept = || (0..).zip(times.iter().copied()).skip(start);
    let since = |time| kept().find(|it| it.1 >= time).unwrap_or((-1, -1));
    assert_eq!([at(EARLIEST), at(LATEST)], [(start as i64, -1), (times.len() as i64, -1)]);
    assert_eq!(at(MAX_TIMESTAMP), since(kept().map(|it| it.1).max().unwrap_or(0)));
    (0..100).step_by(5).for_each(|time| assert_eq!(at(time), since(time), "at {time}"));
}

#[test]
fn times_and_starts_are_exact_within_a_batch_in_memory_and_on_disk() {
    let mut broker = KafkaBroker::start("");
    let (mut client, mut times) = (broker.connect(), Vec::new());
    client.create("t", 1);
    let mut add = |client: &mut Client, batches: &[&[i64]]| {
        for (number, some) in batches.iter().enumerate() {
            let built = build(None, some.iter().map(|&time| (time, time.to_string())));
            client.produce("t", &if number % 2 == 0 { compressed(&built) } else { built }).unwrap();
            times.extend_from_slice(some);
        }
        times.clone()
    };
    let some = add(&mut client, &[&[10, 90, 30, 70, 20], &[40, 15], &[70, 60, 70]]);
    check_times(&mut client, &some, 0);
    assert_eq!(client.delete_before("t", 2), Ok(2));
    check_times(&mut client, &some, 2);

    broker.restart();
    let mut client = broker.connect();
    check_times(&mut client, &some, 2);
    let all = add(&mut client, &[&[50, 65, 5]]);
    for start in [4, 8] {
        assert_eq!(client.delete_before("t", start as i64), Ok(start as i64));
        check_times(&mut client, &all, start);
    }

    broker.kill();
    broker.boot();
    let mut client = broker.connect();
    check_times(&mut client, &all, 8);
    assert_eq!(client.fetch(&fetch("t", [(0, 7)])).error_code, OffsetOutOfRange.code());
    assert_eq!(client.read("t", 8), "60 70 50 65 5");
    assert_eq!(broker.read(&queue("t", 0))[0].stored_body, b"60");

    let backup = scratch();
    let [store, copy] =
        [broker.store(), backup.path().join("copy")].map(|it| it.display().to_string());
    run(["store", "backup", &store, "--into", &copy]).succeeds();
    assert_eq!(client.delete_before("t", LATEST), Ok(13));
    check_times(&mut client, &all, 13);
    broker.stop();
    [&store, &copy].iter().for_each(|it| drop(run(["store", "check", it]).succeeds()));
    broker.set(&format!("storePathRootDir={copy}")).boot();
    check_times(&mut broker.connect(), &all, 8);
    assert_eq!(broker.connect().read("t", 8), "60 70 50 65 5");
    broker.stop();
}

fn end_of(client: &mut Client, epoch: i32) -> (i32, i64) {
    let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
    let topic =
        OffsetForLeaderTopic::default().with_topic(topic_name("t")).with_partitions(partitions);
    let response = client.call(4, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]));
    let it = &response.topics[0].partitions[0];
    outcome(it.error_code, (it.leader_epoch, it.end_offset)).unwrap()
}

#[test]
fn each_start_is_an_epoch_that_ends_where_the_next_begins() {
    let mut broker = KafkaBroker::start("");
    broker.connect().create("t", 1);
    let mut epochs = Vec::new();
    for words in ["a b", "", "c"] {
        let mut client = broker.connect();
        epochs.push(client.offset_at("t", LATEST).unwrap().2);
        assert!(words.is_empty() || client.produce("t", &batch(words)).is_ok());
        if words == "c" {
            broker.kill()
        } else {
            broker.stop()
        }
        broker.boot();
    }
    let mut client = broker.connect();
    let ([first, idle, third], now) =
        (epochs[..].try_into().unwrap(), client.offset_at("t", LATEST).unwrap().2);
    assert!(first < idle && idle < third && third < now);
    ringmq_harness::eventually("its metadata has the epoch", || {
        client.describe("t").partitions[0].leader_epoch == now
    });
    assert_eq!(
        [first, third, now].map(|it| end_of(&mut client, it)),
        [(first, 2), (third, 3), (now, 3)]
    );
    assert!([(first, 2), (idle, 2)].contains(&end_of(&mut client, idle)));
    assert_eq!(client.offset_at("t", EARLIEST).unwrap().2, first);

    let mut fetch_in = |epoch| {
        let mut request = fetch("t", [(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        let it = client.fetch(&request);
        outcome(it.error_code, Vec::from_iter(batches_of(&it).map(|it| it.leader_epoch())))
    };
    let expected = [Err(FencedLeaderEpoch), Ok(vec![first, third]), Err(UnknownLeaderEpoch)];
    assert_eq!([third, now, now + 1].map(&mut fetch_in), expected);
}
