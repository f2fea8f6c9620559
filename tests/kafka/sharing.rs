//! Share sessions: what wakes them, what a crash and a closed connection leave, and bad acknowledgements.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::share_fetch_request::{
    AcknowledgementBatch, FetchPartition, FetchTopic,
};
use kafka_protocol::messages::*;
use ringmq_harness::{block_on, cores, eventually, queue};

use crate::client::{Client, KafkaBroker, text};
use crate::records::*;
use crate::transactor::Transactor;

const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
/// First and last offsets, each with its count of deliveries.
type Acquired = Vec<(i64, i64, i16)>;

struct Sharer {
    client: Client,
    request: ShareFetchRequest,
}

fn configure(client: &mut Client, name: &str, value: &str) -> Outcome<()> {
    let config = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let group =
        AlterConfigsResource::default().with_resource_type(32).with_resource_name(text("g"));
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![group.with_configs(vec![config])]);
    outcome(client.call(1, &request).responses[0].error_code, ())
}

impl Sharer {
    fn new(broker: &KafkaBroker, member: &str) -> Self {
        let mut client = broker.connect();
        let topic = FetchTopic::default()
            .with_topic_id(client.describe("t").topic_id)
            .with_partitions(vec![FetchPartition::default()]);
        let request = ShareFetchRequest::default()
            .with_group_id(Some(GroupId(text("g"))))
            .with_member_id(Some(text(member)));
        Self {
            client,
            request: request.with_max_bytes(1 << 20).with_max_records(100).with_topics(vec![topic]),
        }
    }

    fn send(&mut self, wait: i32, acknowledged: &[(i64, i64, &[i8])]) {
        let batches = acknowledged.iter().map(|&(first, last, types)| {
            AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.into())
        });
        (self.request.max_wait_ms, self.request.topics[0].partitions[0].acknowledgement_batches) =
            (wait, batches.collect());
        self.client.send(2, &self.request);
        self.request.share_session_epoch += 1;
    }

    fn receive(&mut self) -> Outcome<Acquired> {
        let response = self.client.receive::<ShareFetchRequest>(2);
        let mut acquired = outcome(response.error_code, Acquired::new())?;
        for partition in response.responses.iter().flat_map(|it| &it.partitions) {
            outcome(partition.error_code, ()).and(outcome(partition.acknowledge_error_code, ()))?;
            acquired.extend(
                partition
                    .acquired_records
                    .iter()
                    .map(|it| (it.first_offset, it.last_offset, it.delivery_count)),
            );
        }
        Ok(acquired)
    }

    fn fetch(&mut self, wait: i32, acknowledged: &[(i64, i64, &[i8])]) -> Outcome<Acquired> {
        self.send(wait, acknowledged);
        self.receive()
    }
}

#[test]
fn a_waiting_member_gets_what_arrives_is_released_or_was_held_by_a_closed_connection() {
    let broker = KafkaBroker::start(&cores(3));
    let mut client = broker.connect();
    client.create("t", 1);
    client.produce("t", &batch("before")).unwrap();
    let [mut first, mut second] = ["first", "second"].map(|member| Sharer::new(&broker, member));
    assert_eq!(first.fetch(0, &[]), Ok(vec![]));
    first.send(FOR_EVER, &[]);
    client.produce("t", &batch("a b c")).unwrap();
    assert_eq!(first.receive(), Ok(vec![(1, 3, 1)]));

    assert_eq!(second.fetch(0, &[]), Ok(vec![]));
    assert_eq!(second.fetch(0, &[(1, 1, &[ACCEPT])]), Err(InvalidRecordState));
    for malformed in
        [(2, 1, &[ACCEPT][..]), (-1, 1, &[ACCEPT]), (1, 3, &[ACCEPT; 2]), (1, 1, &[9]), (1, 1, &[])]
    {
        assert_eq!(first.fetch(0, &[malformed]), Err(InvalidRequest));
    }
    assert_eq!(first.fetch(0, &[(1, i64::MAX, &[ACCEPT])]), Err(InvalidRecordState));
    second.send(FOR_EVER, &[]);
    first.request.max_records = 0;
    assert_eq!(first.fetch(0, &[(1, 2, &[ACCEPT, RELEASE])]), Ok(vec![]));
    assert_eq!(second.receive(), Ok(vec![(2, 2, 2)]));
    second.send(FOR_EVER, &[(2, 2, &[ACCEPT])]);
    drop(first);
    assert_eq!(second.receive(), Ok(vec![(3, 3, 2)]));
    second.request.share_session_epoch += 1;
    assert_eq!(second.fetch(0, &[]), Err(InvalidShareSessionEpoch));
}

#[test]
fn a_crash_repeats_only_what_was_not_accepted_and_markers_are_never_leased() {
    let mut broker = KafkaBroker::start("");
    let mut client = broker.connect();
    client.create("t", 1);
    for (name, value) in [
        ("share.auto.offset.reset", "earliest"),
        ("share.isolation.level", " READ_COMMITTED "),
        ("share.record.lock.duration.ms", "3000"),
        ("share.delivery.count.limit", "2"),
    ] {
        configure(&mut client, name, value).unwrap();
        assert_eq!(configure(&mut client, name, "by_duration:soon"), Err(InvalidConfig));
    }
    let mut producer = Transactor::new(broker.connect(), "id");
    for (words, is_commit) in [("aborted", false), ("a b c", true)] {
        producer.send("t", words).unwrap();
        producer.end(is_commit).unwrap();
    }
    producer.send("t", "open").unwrap();
    let mut member = Sharer::new(&broker, "m");
    assert_eq!(member.fetch(FOR_EVER, &[]), Ok(vec![(2, 4, 1)]));
    assert_eq!(member.fetch(0, &[(3, 3, &[ACCEPT])]), Ok(vec![]));

    broker.kill();
    broker.boot();
    let mut member = Sharer::new(&broker, "m");
    assert_eq!(member.fetch(FOR_EVER, &[]), Ok(vec![(2, 2, 2), (4, 4, 2)]));
    assert_eq!(member.fetch(0, &[(2, 2, &[RELEASE]), (4, 4, &[ACCEPT])]), Ok(vec![]));
    eventually("the group's offset is the last stable one", || {
        block_on(broker.client().consumer_offset("g", &queue("t", 0))).unwrap() == Some(6)
    });
}
