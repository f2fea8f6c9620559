//! Compaction, as both protocols see it.

use ringmq_records::batch::BatchBuilder;

use crate::records::{batches_of, compressed, fetch};
use crate::*;

pub const AT_ONCE: &str = "+cleanup.policy=compact,+min.cleanable.dirty.ratio=0";

/// Each message as `offset:body`.
pub fn pull_all(broker: &Broker, topic: &str) -> Vec<String> {
    let all = broker.read_sparse(&queue(topic, 0));
    all.iter().map(|it| format!("{}:{}", it.queue_offset, text(it))).collect()
}

fn fetch_all(broker: &KafkaBroker, topic: &str) -> Vec<String> {
    let (mut kafka, mut all, mut offset) = (kafka_for(broker, topic), Vec::new(), 0);
    loop {
        let (fetched, from) = (kafka.fetch(&fetch(topic, [(0, offset)])), offset);
        assert_eq!(fetched.error_code, 0);
        if offset >= fetched.high_watermark {
            return all;
        }
        for batch in batches_of(&fetched) {
            let mut inflater = Default::default();
            let plain = batch.inflate(&mut inflater, usize::MAX).unwrap();
            for record in batch.records(plain).map(Result::unwrap) {
                let value = String::from_utf8_lossy(record.value.unwrap_or_default());
                all.push(format!("{}:{value}", batch.base_offset() + record.delta as u64));
            }
            offset = batch.base_offset() as i64 + i64::from(batch.count());
        }
        assert!(offset > from, "a fetch from {from} does not advance");
    }
}

/// Of words like `a1`, whose letter is the key. A letter alone is a tombstone.
pub fn batch(words: &str) -> Vec<u8> {
    let mut out = Vec::new();
    let mut builder = BatchBuilder::new(&mut out, None);
    for word in words.split(' ').map(str::as_bytes) {
        builder.push(now(), Some(&word[..1]), Some(word).filter(|it| it.len() > 1), [].into_iter());
    }
    builder.finish(false);
    out
}

pub fn send(broker: &Broker, topic: &str, words: &str) {
    for word in words.split(' ') {
        let message = Message::new(word).with_key(&word[..1]);
        block_on(broker.client().send("p", &queue(topic, 0), &[message])).unwrap();
    }
}

#[track_caller]
pub fn await_left(broker: &Broker, topic: &str, left: &str) {
    eventually(&format!("{left} is left"), || pull_all(broker, topic).join(" ") == left);
}

#[test]
fn the_last_of_each_key_stays_at_its_offset_and_a_tombstone_for_its_time() {
    let mut broker = KafkaBroker::start(EAGER);
    set_topic(&broker, "prices", 1, AT_ONCE);
    let mut kafka = kafka_for(&broker, "prices");
    kafka.produce("prices", &batch("a1 b1 c1 d1")).unwrap();
    kafka.produce("prices", &compressed(&batch("a2 e1 b2 f1"))).unwrap();
    send(&broker, "prices", "a3");
    kafka.produce("prices", &batch("c")).unwrap();
    send(&broker, "prices", "g1");
    kafka.produce("prices", &batch("f g2")).unwrap();
    let left = "3:d1 5:e1 6:b2 8:a3 9: 11: 12:g2";
    await_left(&broker, "prices", left);
    assert_eq!(fetch_all(&broker, "prices").join(" "), left);
    assert_eq!(first_offset(&broker, "prices"), 0);

    broker.kill();
    broker.boot();
    assert_eq!(pull_all(&broker, "prices").join(" "), left);
    set_topic(&broker, "prices", 1, "+delete.retention.ms=1");
    let left = "3:d1 5:e1 6:b2 8:a3 12:g2";
    await_left(&broker, "prices", left);
    assert_eq!(fetch_all(&broker, "prices").join(" "), left);
    let (mut wire, mut popped) = (connect(&broker), Vec::new());
    while popped.len() < 5 {
        popped.extend(popping::take(&mut wire, &popping::long_pop("prices")));
    }
    assert_eq!(popping::texts_of(&popped), ["d1", "e1", "b2", "a3", "g2"]);
}

#[test]
fn the_lags_hold_compaction_back_and_force_it() {
    let broker = KafkaBroker::start(EAGER);
    set_topic(&broker, "prices", 1, &format!("{AT_ONCE},+min.compaction.lag.ms=3600000"));
    send(&broker, "prices", "a1 a2 b1 c1");
    throughout(MOMENT, "all are too young", || pull_all(&broker, "prices").len() == 4);
    set_topic(&broker, "prices", 1, "-min.compaction.lag.ms,+min.cleanable.dirty.ratio=0.9");
    await_left(&broker, "prices", "1:a2 2:b1 3:c1");

    send(&broker, "prices", "b2");
    throughout(MOMENT, "too little is new", || pull_all(&broker, "prices").len() == 4);
    set_topic(&broker, "prices", 1, "+max.compaction.lag.ms=100");
    await_left(&broker, "prices", "1:a2 3:c1 4:b2");
}

#[test]
fn only_with_delete_does_a_compacted_topic_expire() {
    let broker = KafkaBroker::start(&format!("{EAGER}\n{}", retention::SHORT_CLASS));
    set_topic(&broker, "prices", 1, "+cleanup.policy=COMPACTION");
    send(&broker, "prices", "a-first a-second b-only");
    eventually("the segment has gone", || !log_holds(&broker, "b-only"));
    await_left(&broker, "prices", "1:a-second 2:b-only");
    let refused = kafka_for(&broker, "prices").delete_before("prices", 2);
    assert_eq!(refused, Err(kafka_protocol::ResponseError::PolicyViolation));
    set_topic(&broker, "prices", 1, "+cleanup.policy=compact,delete");
    eventually("it has expired", || first_offset(&broker, "prices") == 3);
}
