//! Fetch sessions and long polls.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::{FetchTopic, ForgottenTopic};
use kafka_protocol::messages::*;
use ringmq_client::Message;
use ringmq_harness::{block_on, cores, queue};

use crate::client::{Client, KafkaBroker, topic_name};
use crate::records::*;

const TOPICS: [&str; 2] = ["a", "b"];
const PARTITIONS: i32 = 3;

type Partition = (&'static str, i32);

/// A consumer that does anything that one may, and what the broker must hold.
struct Model<'a> {
    broker: &'a KafkaBroker,
    rng: Rng,
    logs: BTreeMap<Partition, Vec<String>>,
    writer: Client,
    sender: ringmq_client::Broker,
    reader: Client,
    /// Its id, and the epoch of its next request.
    session: (i32, i32),
    /// Each partition's offset and limit: as the consumer has them, and as it last sent them.
    wanted: BTreeMap<Partition, (i64, i32)>,
    sent: BTreeMap<Partition, (i64, i32)>,
}

impl Model<'_> {
    fn end(&self, partition: &Partition) -> i64 {
        self.logs.get(partition).map_or(0, Vec::len) as i64
    }

    fn limit(&mut self) -> i32 {
        [0, 150, 1000, 40_000, 1 << 20][self.rng.usize(..5)]
    }

    fn write(&mut self, (topic, number): Partition) {
        let mut value =
            || format!("{:.<1$}", self.rng.u32(..), [0, 0, 200, 9000][self.rng.usize(..4)]);
        let mut values = vec![value(), value(), value()];
        values.truncate(self.rng.usize(1..=3));
        if self.rng.u8(..3) == 0 {
            let messages = Vec::from_iter(values.iter().cloned().map(Message::new));
            block_on(self.sender.send("p", &queue(topic, number), &messages)).unwrap();
        } else {
            let request = produce(topic, &[(number, &batch(&values.join(" ")))]);
            assert_eq!(
                stored(&self.writer.call(PRODUCE, &request)),
                [Ok(self.end(&(topic, number)))]
            );
        }
        self.logs.entry((topic, number)).or_default().extend(values);
    }

    fn step(&mut self) {
        let partition = (TOPICS[self.rng.usize(..2)], self.rng.i32(0..PARTITIONS));
        match self.rng.u8(..100) {
            0..30 => self.write(partition),
            30..42 => {
                let end = self.end(&partition);
                let wanted = (self.rng.i64((end - 4).max(0)..=end), self.limit());
                self.wanted.insert(partition, wanted);
            }
            42..46 => drop(self.wanted.remove(&partition)),
            46..48 => self.session.1 = self.rng.i32(-1..=0),
            48 => {
                let request =
                    self.request().with_max_wait_ms(FOR_EVER).with_min_bytes(self.limit());
                self.reader.send(FETCH, &request);
                (self.reader, self.session) = (self.broker.connect(), (0, 0));
            }
            49 => {
                assert_eq!(self.writer.delete(partition.0), 0);
                self.writer.create(partition.0, PARTITIONS);
                self.logs.retain(|it, _| it.0 != partition.0);
            }
            _ => self.fetch(),
        }
    }

    fn request(&mut self) -> FetchRequest {
        let (id, epoch) = self.session;
        let mut request = FetchRequest::default().with_session_id(id).with_session_epoch(epoch);
        let sent = std::mem::replace(&mut self.sent, self.wanted.clone());
        for (partition, wish) in
            self.wanted.iter().filter(|it| epoch < 1 || sent.get(it.0) != Some(it.1))
        {
            let partitions = vec![wanted(partition.1, wish.0).with_partition_max_bytes(wish.1)];
            let topic = FetchTopic::default().with_topic(topic_name(partition.0));
            request.topics.push(topic.with_partitions(partitions));
        }
        for &(topic, number) in sent.keys().filter(|it| epoch > 0 && !self.wanted.contains_key(it))
        {
            let topic = ForgottenTopic::default().with_topic(topic_name(topic));
            request.forgotten_topics_data.push(topic.with_partitions(vec![number]));
        }
        self.rng.shuffle(&mut request.topics);
        request.with_min_bytes(1).with_max_bytes(self.limit())
    }

    fn has_news(&self) -> bool {
        self.wanted.iter().any(|(partition, wish)| wish.0 != self.end(partition))
    }

    fn fetch(&mut self) {
        let had_news = self.has_news();
        let late =
            self.rng.choice(self.wanted.keys().copied()).filter(|_| !had_news && self.rng.bool());
        let waits = had_news || late.is_some();
        let request = self.request().with_max_wait_ms(if waits { FOR_EVER } else { 0 });
        self.reader.send(FETCH, &request);
        late.into_iter().for_each(|partition| self.write(partition));
        let response = self.reader.receive::<FetchRequest>(FETCH);
        assert_eq!(response.error_code, 0);
        self.session = match (response.session_id, self.session.1) {
            (0, epoch) => (0, epoch.min(0)),
            (id, epoch) => (id, epoch + 1),
        };

        let (mut listed, mut sizes, mut errors) = (Vec::new(), Vec::new(), 0);
        for topic in &response.responses {
            let name = *TOPICS.iter().find(|&&it| it == topic.topic.as_str()).unwrap();
            for it in &topic.partitions {
                let partition = (name, it.partition_index);
                assert!(!listed.contains(&partition));
                listed.push(partition);
                let (end, values) = (self.end(&partition), values_of(it));
                let (offset, limit) =
                    self.wanted.get_mut(&partition).expect("it is in the session");
                if it.error_code != 0 {
                    assert!(it.error_code == OffsetOutOfRange.code() && *offset > end, "{it:?}");
                    (*offset, errors) = (0, errors + 1);
                }
                let own = Vec::from_iter(batches_of(it).map(|it| it.bytes().len()));
                assert!(own.len() <= 1 || own.iter().sum::<usize>() <= *limit as usize);
                sizes.extend(own);
                let Some(&(first, _)) = values.first() else { continue };
                let next = first + values.len() as i64;
                assert!(
                    (first..next).contains(offset)
                        && next <= it.high_watermark
                        && it.high_watermark <= end
                );
                let expected =
                    (first..).zip(self.logs[&partition][first as usize..next as usize].to_vec());
                assert!(values.into_iter().eq(expected), "{partition:?} from {first}");
                // A consumer that drops a response must get its records again.
                *offset = if self.rng.u8(..10) == 0 { *offset } else { next };
            }
        }
        assert!(sizes.len() <= 1 || sizes.iter().sum::<usize>() <= request.max_bytes as usize);
        assert_eq!(sizes.len() + errors > 0, waits, "{request:?} {response:?}");
        assert!(request.session_epoch > 0 || listed.len() == self.wanted.len());
    }
}

#[test]
fn a_session_gives_each_record_in_order_whatever_its_consumer_does() {
    for threads in [1, 3] {
        let broker = KafkaBroker::start(&cores(threads));
        let seed = std::env::var("SEED").map_or(threads as u64, |it| it.parse().unwrap());
        let [mut writer, reader] = [(); 2].map(|()| broker.connect());
        TOPICS.iter().for_each(|topic| writer.create(topic, PARTITIONS));
        let (rng, sender, (logs, wanted, sent)) =
            (Rng::with_seed(seed), broker.client(), Default::default());
        let mut model = Model {
            broker: &broker,
            rng,
            logs,
            writer,
            sender,
            reader,
            session: (0, 0),
            wanted,
            sent,
        };
        (0..2000).for_each(|_| model.step());
        while model.has_news() {
            model.fetch();
        }
    }
}

#[test]
fn an_idle_session_of_ten_thousand_partitions_reads_nothing() {
    let broker = KafkaBroker::start(&cores(3));
    let (mut reader, mut writer) = (broker.connect(), broker.connect());
    let topics = Vec::from_iter((0..10).map(|number| format!("t{number}")));
    topics.iter().for_each(|topic| writer.create(topic, 1000));
    let all = topics.iter().flat_map(|topic| fetch(topic, (0..1000).map(|it| (it, 0))).topics);
    // With room for one read at a time.
    let full =
        fetch("", []).with_topics(all.collect()).with_max_bytes(20_000).with_session_epoch(0);
    let id = reader.call(FETCH, &full).session_id;
    let reads = broker.counter("pullsEmpty");
    assert_eq!(reads, 10_000);

    let idle = |epoch| {
        FetchRequest::default().with_min_bytes(1).with_session_id(id).with_session_epoch(epoch)
    };
    for epoch in 1..20 {
        let response = reader.call(FETCH, &idle(epoch).with_max_wait_ms(2));
        assert_eq!((response.session_id, response.responses.len()), (id, 0));
    }
    writer.create("another", 1);
    reader.send(FETCH, &idle(20).with_max_wait_ms(FOR_EVER));
    writer.produce("t7", &batch("news")).unwrap();
    assert_eq!(values_of(&reader.fetched()), [(0, "news".into())]);
    // Nor does a consumer that has no session.
    assert_eq!(reader.call(FETCH, &full.with_session_epoch(-1)).responses.len(), 10);
    assert_eq!(broker.counter("pullsEmpty"), reads);
}

/// Java's consumer goes by names while it has no metadata, as after a broker's restart.
#[test]
fn a_session_keeps_to_names_or_to_ids() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    client.create("t", 1);
    client.produce("t", &batch("a")).unwrap();
    let by_name = fetch("t", [(0, 0)]).with_session_epoch(0);
    let by_id = client.by_id(by_name.clone());

    // Each replaces the session before it, as a client does that has been refused.
    let versions = [(12, 17), (17, 12), (11, 13), (13, 11), (12, 11), (13, 17)];
    for (first, second) in versions {
        let full = if first > FETCH { &by_id } else { &by_name };
        let opened = client.call(first, full);
        assert_eq!(opened.responses.len(), 1);
        assert_eq!(values_of(&opened.responses[0].partitions[0]), [(0, "a".into())]);

        let next = FetchRequest::default().with_session_id(opened.session_id).with_session_epoch(1);
        let response = client.call(second, &next);
        let expected = match (first > FETCH) == (second > FETCH) {
            true => (0, 1),
            false => (FetchSessionTopicIdError.code(), 0),
        };
        assert_eq!((response.error_code, response.responses.len()), expected, "{first}, {second}");
    }
}

#[test]
fn a_long_poll_ends_with_a_timer_its_topic_or_its_broker() {
    let mut broker = KafkaBroker::start("");
    let (mut reader, mut writer) = (broker.connect(), broker.connect());
    writer.create("t", 1);
    let poll = |offset| fetch("t", [(0, offset)]).with_max_wait_ms(FOR_EVER);
    reader.send(FETCH, &poll(0));
    let timer = Message::new("due").with_delay(Duration::from_millis(100));
    block_on(broker.client().send("p", &queue("t", 0), &[timer])).unwrap();
    assert_eq!(values_of(&reader.fetched()), [(0, "due".into())]);

    let by_id = writer.by_id(poll(1));
    let mut error_by_id = || reader.call(17, &by_id).responses[0].partitions[0].error_code;
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(writer.delete("t"), 0));
        assert!(
            [UnknownTopicId, UnknownTopicOrPartition].map(|it| it.code()).contains(&error_by_id())
        );
    });
    writer.create("t", 1);
    assert_eq!(error_by_id(), UnknownTopicId.code());

    let reads = broker.counter("pullsEmpty");
    reader.send(FETCH, &poll(0));
    ringmq_harness::eventually("it waits", || broker.counter("pullsEmpty") > reads);
    broker.stop();
    assert_eq!((reader.fetched().error_code, reader.receive_frame()), (0, None));
}
