//! How stored batches leave: from the page cache without a copy, and from the disk once.

use ringmq_harness::{cores, eventually, evict};

use crate::client::{Client, KafkaBroker};
use crate::records::*;

const PARTITIONS: i32 = 40;
const ROUNDS: i64 = 12;

/// About as large as a stock producer's batch.
fn value(partition: i32, offset: i64) -> String {
    format!("{partition}/{offset:.<16000}")
}

/// No two batches of a partition are adjacent.
fn start(settings: &str) -> KafkaBroker {
    let broker = KafkaBroker::start(&format!("{}\n{settings}", cores(1)));
    let mut writer = broker.connect();
    writer.create("t", PARTITIONS);
    for offset in 0..ROUNDS {
        let batches = Vec::from_iter((0..PARTITIONS).map(|it| batch(&value(it, offset))));
        let batches = Vec::from_iter((0..).zip(batches.iter().map(Vec::as_slice)));
        assert!(
            stored(&writer.call(PRODUCE, &produce("t", &batches)))
                .iter()
                .all(|it| *it == Ok(offset))
        );
    }
    broker
}

/// Returns the bytes of the batches, and the number of fetches.
fn read_all(reader: &mut Client) -> (u64, u64) {
    let (mut next, mut bytes, mut fetches) = ([0; PARTITIONS as usize], 0, 0);
    while next.iter().any(|&it| it < ROUNDS) {
        for data in &reader.call(FETCH, &fetch("t", (0..).zip(next))).responses[0].partitions {
            let next = &mut next[data.partition_index as usize];
            for found in values_of(data) {
                assert!(found == (*next, value(data.partition_index, *next)));
                *next += 1;
            }
            bytes += data.records.as_ref().unwrap().len() as u64;
        }
        fetches += 1;
    }
    (bytes, fetches)
}

#[test]
fn batches_of_the_usual_size_leave_without_a_copy() {
    let mut broker = start("commitLogWriteMode=buffered");
    // What has just been written is sent without a look at the page cache.
    broker.restart();
    let (bytes, _) = read_all(&mut broker.connect());
    let counted = || ["pullSendfileBytes", "pullGatheredBytes"].map(|name| broker.counter(name));
    eventually("every byte is counted once", || counted().iter().sum::<u64>() == bytes);
    // What a full socket leaves of a row may be short.
    assert!(counted()[0] > bytes * 9 / 10, "{:?}", counted());
}

#[test]
fn partitions_that_miss_the_same_frames_share_their_reads() {
    let mut broker = start("");
    broker.restart();
    evict(&broker.store());
    let (bytes, fetches) = read_all(&mut broker.connect());
    let [reads, verified] = ["coldReads", "verifiedBytes"].map(|name| broker.counter(name));
    println!("{reads} reads, {fetches} fetches, {verified} of {bytes} bytes verified");
    if reads == 0 {
        return ringmq_harness::skip("this file system keeps its files in memory");
    }
    assert!(verified >= bytes && reads < 100, "{reads} reads, {verified} bytes verified");
}
