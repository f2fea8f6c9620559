//! Topics and their configs on a lone broker.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use ringmq_harness::{NameServer, assert_says, block_on};
use ringmq_remoting::Command;
use ringmq_remoting::body::TopicConfig;
use ringmq_remoting::code::request::DELETE_TOPIC_IN_BROKER;

use crate::client::{Client, KafkaBroker, text, topic_name};
use crate::topics::{metadata_of, new_topic};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET_FOR_TOPIC: i8 = 1;

fn configs_request(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource =
        DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)])
}

pub fn configs(client: &mut Client, kind: i8, name: &str) -> BTreeMap<String, String> {
    let all = client.call(4, &configs_request(kind, name)).results.remove(0).configs.into_iter();
    all.map(|it| (it.name.to_string(), it.value.expect("it has a value").to_string())).collect()
}

fn alter_request(topic: &str, name: &str, value: Option<&str>) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::*;
    let config = AlterableConfig::default().with_name(text(name)).with_value(value.map(text));
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(topic))
        .with_configs(vec![config.with_config_operation(value.is_none().into())]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// Sets a config, or removes it. Returns the error code.
pub fn alter(client: &mut Client, topic: &str, name: &str, value: Option<&str>) -> i16 {
    client.call(1, &alter_request(topic, name, value)).responses[0].error_code
}

#[test]
fn either_protocol_sees_the_others_topics() {
    let name_server = NameServer::start("");
    let mut broker =
        KafkaBroker::start(&format!("defaultTopicQueueNums=3\n{}", name_server.setting()));
    let mut client = broker.connect();
    ["Orders", "%RETRY%g", "%DLQ%g"].into_iter().for_each(|name| broker.create_topic(name, 2));
    assert_eq!(client.leaders("Orders"), [1, 1]);
    assert!(client.describe("%DLQ%g").is_internal);
    client.create("made", 5);
    assert_eq!(client.describe("used").error_code, UnknownTopicOrPartition.code());
    assert_eq!(client.call(12, &metadata_of("used")).topics[0].partitions.len(), 3);
    for name in ["TBW102", "%RETRY%g", "__consumer_offsets"] {
        assert_eq!(
            client.call(12, &metadata_of(name)).topics[0].error_code,
            UnknownTopicOrPartition.code()
        );
    }
    assert_eq!(client.topic_names(), ["%DLQ%g", "Orders", "made", "used"]);
    assert_eq!(block_on(broker.client().topics()).unwrap()["made"].write_queue_nums, 5);
    assert_eq!(name_server.brokers_of("made"), ["broker-a"]);

    let before = client.all_metadata();
    broker.set("autoCreateTopicEnable=false\nbrokerName=renamed").kill();
    broker.boot();
    let mut client = broker.connect();
    // The topic that was named after the broker is now one like any other.
    assert_eq!(client.delete("broker-a"), 0);
    let after = client.all_metadata();
    assert_eq!((&after.cluster_id, &after.brokers), (&before.cluster_id, &before.brokers));
    assert!(
        after.topics.iter().map(|it| it.topic_id).eq(before.topics.iter().map(|it| it.topic_id))
    );
    let epoch = after.topics[0].partitions[0].leader_epoch;
    assert!(
        epoch > before.topics[0].partitions[0].leader_epoch
            && epoch as u32 == broker.report().epoch
    );
    assert_eq!(
        client.call(12, &metadata_of("other")).topics[0].error_code,
        UnknownTopicOrPartition.code()
    );

    assert_eq!([client.delete("made"), client.delete("made")], [0, UnknownTopicOrPartition.code()]);
    assert!(!block_on(broker.client().topics()).unwrap().contains_key("made"));
    assert_eq!(name_server.brokers_of("made"), [""; 0]);
    let id = client.describe("Orders").topic_id;
    block_on(
        broker.client().call(Command::request(DELETE_TOPIC_IN_BROKER).with("topic", "Orders")),
    )
    .unwrap();
    broker.create_topic("Orders", 1);
    let again = client.describe("Orders");
    assert!(again.topic_id != id && again.partitions.len() == 1, "{again:?}");

    let by_id = |id| MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    let found = client.call(
        12,
        &MetadataRequest::default().with_topics(Some(vec![by_id(id), by_id(again.topic_id)])),
    );
    assert_eq!((found.topics[0].error_code, &found.topics[1]), (UnknownTopicId.code(), &again));
    let by_id = |id| DeleteTopicState::default().with_topic_id(id);
    let deleted = client.call(
        6,
        &DeleteTopicsRequest::default().with_topics(vec![by_id(id), by_id(again.topic_id)]),
    );
    assert_eq!([0, 1].map(|at| deleted.responses[at].error_code), [UnknownTopicId.code(), 0]);
    assert_eq!(client.topic_names(), ["%DLQ%g", "used"]);
}

#[test]
fn a_topic_that_cannot_be_as_asked_is_not_made() {
    let broker = KafkaBroker::start("maxQueues=100");
    let mut client = broker.connect();
    client.create("a.b", 1);
    let assigned = |node| {
        let assignment =
            CreatableReplicaAssignment::default().with_broker_ids(vec![BrokerId(node)]);
        new_topic("t", -1, &[]).with_assignments(vec![assignment])
    };
    let refused: [(_, ResponseError, _); 14] = [
        (new_topic("a.b", 1, &[]), TopicAlreadyExists, "already exists"),
        (new_topic("a|b", 1, &[]), InvalidTopicException, "collides"),
        (new_topic("a b", 1, &[]), InvalidTopicException, "illegal character"),
        (new_topic("TBW102", 1, &[]), InvalidTopicException, "broker's own"),
        (new_topic("t", 0, &[]), InvalidPartitions, "above 0"),
        (new_topic("t", i32::MAX, &[]), PolicyViolation, "10000 partitions"),
        (new_topic("t", 200, &[]), PolicyViolation, "maxQueues"),
        (
            new_topic("t", 1, &[]).with_replication_factor(2),
            InvalidReplicationFactor,
            "has 1 replicas",
        ),
        (assigned(2), InvalidReplicaAssignment, "one broker group"),
        (new_topic("t", 1, &[("cleanup.policy", "shred")]), InvalidConfig, "compact,delete"),
        (new_topic("t", 1, &[("retention.ms", "-2")]), InvalidConfig, "-1 for ever"),
        (new_topic("t", 1, &[("segment.index.bytes", "1000")]), InvalidConfig, "no topic config"),
        (new_topic("t", 1, &[("max.message.bytes", "99999999")]), InvalidConfig, "maxMessageSize"),
        (new_topic("t", 1, &[("storage.class", "none")]), InvalidConfig, "no storage class"),
    ];
    for (topic, error, phrase) in refused {
        let result = client.try_create(topic);
        assert_says(&result.error_message.unwrap(), &[phrase]);
        assert_eq!(result.error_code, error.code(), "{phrase}");
    }
    let twice = CreateTopicsRequest::default().with_topics(vec![assigned(1); 2]);
    assert_eq!(
        Vec::from_iter(client.call(7, &twice).topics.iter().map(|it| it.error_code)),
        [InvalidRequest.code()]
    );
    let trial =
        CreateTopicsRequest::default().with_topics(vec![assigned(1)]).with_validate_only(true);
    assert_eq!(client.call(7, &trial).topics[0].error_code, 0);
    assert_eq!(client.topic_names(), ["a.b"]);

    let codes = [1, 200, 3].map(|count| client.grow("a.b", count));
    assert_eq!(codes, [InvalidPartitions.code(), PolicyViolation.code(), 0]);
    assert_eq!(client.leaders("a.b"), [1, 1, 1]);
}

#[test]
fn configs_are_honoured_or_refused() {
    let broker = KafkaBroker::start("fileReservedTime=2\nstorageClass.brief.fileReservedTime=1");
    let mut client = broker.connect();
    let set = [("storage.class", "brief"), ("compression.type", "producer")];
    assert_eq!(client.try_create(new_topic("t", 1, &set)).error_code, 0);
    assert_eq!(configs(&mut client, TOPIC, "t")["retention.ms"], "3600000");
    assert_eq!(configs(&mut client, BROKER, "1")["log.retention.ms"], "7200000");

    assert_eq!(alter(&mut client, "t", "max.message.bytes", Some("1000")), 0);
    assert_eq!(alter(&mut client, "t", "message.timestamp.type", Some("LogAppendTime")), 0);
    for (name, value) in [
        ("message.timestamp.type", "Soon"),
        ("storage.class", "default"),
        ("min.insync.replicas", "2"),
    ] {
        assert_eq!(alter(&mut client, "t", name, Some(value)), InvalidConfig.code(), "{name}");
    }
    let attributes = || block_on(broker.client().topics()).unwrap().remove("t").unwrap().attributes;
    assert_eq!(Vec::from_iter(attributes().values()), ["1000", "LogAppendTime", "brief"]);
    assert_eq!(alter(&mut client, "t", "max.message.bytes", None), 0);
    assert_eq!(configs(&mut client, TOPIC, "t")["max.message.bytes"], "4194304");

    // Consoles remove all that is set for the topic, unless their form has it.
    assert_eq!(alter(&mut client, "t", "dedup.window", Some("60")), 0);
    assert_eq!(alter(&mut client, "t", "message.type", Some("FIFO")), 0);
    let mut of_topic = client.call(4, &configs_request(TOPIC, "t")).results.remove(0).configs;
    of_topic.retain(|it| it.config_source == SET_FOR_TOPIC);
    assert_eq!(Vec::from_iter(of_topic.iter().map(|it| &*it.name)), ["message.timestamp.type"]);

    let nothing = alter_configs_request::AlterConfigsResource::default().with_resource_type(TOPIC);
    let request =
        AlterConfigsRequest::default().with_resources(vec![nothing.with_resource_name(text("t"))]);
    assert_eq!(client.call(2, &request).responses[0].error_code, 0);
    assert_eq!(configs(&mut client, TOPIC, "t")["message.timestamp.type"], "CreateTime");
    assert_eq!(Vec::from_iter(attributes().values()), ["60", "FIFO", "brief"]);
}

#[test]
fn a_retention_is_set_listed_and_replaced() {
    let broker = KafkaBroker::start("fileReservedTime=2");
    let mut client = broker.connect();
    let topic = TopicConfig::new("t", 1);
    let attributes = "+cleanup.policy=COMPACTION,+retention.until.consumed=true";
    block_on(broker.client().call(topic.request_with(attributes))).unwrap();
    assert_eq!(client.leaders("t"), [1]);
    let all = configs(&mut client, TOPIC, "t");
    let names = "cleanup.policy retention.ms segment.ms remote.storage.enable local.retention.ms";
    let shown = Vec::from_iter(names.split(' ').map(|name| &all[name]));
    assert_eq!(shown, ["compact", "7200000", "300000", "false", "-2"]);

    let (append, subtract) = (2, 3);
    for (operation, list, code, policy) in [
        (append, "delete,compact", 0, "compact,delete"),
        (subtract, "compact", 0, "delete"),
        (append, "shred", InvalidConfig.code(), "delete"),
        (subtract, "delete", InvalidConfig.code(), "delete"),
    ] {
        let mut request = alter_request("t", "cleanup.policy", Some(list));
        request.resources[0].configs[0].config_operation = operation;
        assert_eq!(client.call(1, &request).responses[0].error_code, code, "{list}");
        assert_eq!(configs(&mut client, TOPIC, "t")["cleanup.policy"], policy);
    }
    assert_eq!(alter(&mut client, "t", "min.compaction.lag.ms", Some("10")), 0);
    for (name, value) in [
        ("max.compaction.lag.ms", "9"),
        ("remote.storage.enable", "true"),
        ("local.retention.ms", "1000"),
    ] {
        assert_eq!(alter(&mut client, "t", name, Some(value)), InvalidConfig.code(), "{name}");
    }
    let mut of_topic = client.call(4, &configs_request(TOPIC, "t")).results.remove(0).configs;
    of_topic.retain(|it| it.config_source == SET_FOR_TOPIC);
    let names = Vec::from_iter(of_topic.iter().map(|it| &*it.name));
    assert_eq!(names, ["cleanup.policy", "min.compaction.lag.ms"]);

    let config = alter_configs_request::AlterableConfig::default().with_name(text("retention.ms"));
    let resource = alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text("t"))
        .with_configs(vec![config.with_value(Some(text("-1")))]);
    let request = AlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(client.call(2, &request).responses[0].error_code, 0);
    let stored = block_on(broker.client().topics()).unwrap().remove("t").unwrap().attributes;
    assert_eq!(Vec::from_iter(stored.keys()), ["retention.ms", "retention.until.consumed"]);
}

#[test]
fn a_topic_can_be_created_with_all_that_another_has() {
    let mut broker = KafkaBroker::start("storageClass.brief.fileReservedTime=1");
    let mut client = broker.connect();
    let set = [
        ("cleanup.policy", "compact,delete"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("retention.ms", "-1"),
        ("retention.until.consumed", "true"),
        ("dedup.window", "60"),
        ("max.message.bytes", "2000000"),
        ("message.timestamp.type", "LogAppendTime"),
        ("message.type", "FIFO"),
        ("storage.class", "brief"),
    ];
    for topic in [new_topic("plain", 2, &[]), new_topic("set", 2, &set)] {
        assert_eq!(client.try_create(topic).error_code, 0);
    }
    broker.set("maxMessageSize=1000000").restart();
    let mut client = broker.connect();
    for (name, window, kind) in [("plain", "0", "NORMAL"), ("set", "60", "FIFO")] {
        assert_eq!(client.leaders(name), [1, 1]);
        let (all, copy) = (configs(&mut client, TOPIC, name), format!("{name}-copy"));
        let shown = ["dedup.window", "message.type", "max.message.bytes"].map(|it| &all[it]);
        assert_eq!(shown, [window, kind, "1000000"]);
        let pairs = Vec::from_iter(all.iter().map(|(name, value)| (&**name, &**value)));
        assert_eq!(client.try_create(new_topic(&copy, 2, &pairs)).error_message, None);
        assert_eq!(configs(&mut client, TOPIC, &copy), all);
    }
    assert_eq!(alter(&mut client, "set", "dedup.window", Some("0")), 0);
    let topics = block_on(broker.client().topics()).unwrap();
    let has_window = |name: &str| topics[name].attributes.contains_key("dedup.window");
    assert_eq!(["plain-copy", "set", "set-copy"].map(has_window), [false, false, true]);
}

#[test]
fn partitions_come_in_pages() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    [("b", 3), ("a", 4)].into_iter().for_each(|(name, partitions)| client.create(name, partitions));
    let (mut cursor, mut pages) = (None, Vec::new());
    while pages.is_empty() || cursor.is_some() {
        let request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(2);
        let page = client.call(0, &request.with_cursor(cursor));
        let partitions = page.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|it| format!("{}{}", topic.name.as_ref().unwrap().0, it.partition_index))
        });
        pages.push(String::from_iter(partitions));
        cursor = page.next_cursor.map(|it| {
            let cursor = describe_topic_partitions_request::Cursor::default();
            cursor.with_topic_name(it.topic_name).with_partition_index(it.partition_index)
        });
    }
    assert_eq!(pages, ["a0a1", "a2a3", "b0b1", "b2"]);
}

#[test]
fn every_listed_version_is_served() {
    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    let listed = client.call(3, &ApiVersionsRequest::default()).api_keys;
    let versions = |key: ApiKey| {
        let range = listed.iter().find(|it| it.api_key == key as i16).unwrap();
        range.min_version..=range.max_version
    };
    for version in versions(ApiKey::CreateTopics) {
        let topics = vec![new_topic(&format!("t{version}"), 1, &[]), new_topic("", 1, &[])];
        let created =
            client.call(version, &CreateTopicsRequest::default().with_topics(topics)).topics;
        assert_eq!(
            [created[0].error_code, created[1].error_code],
            [0, InvalidTopicException.code()]
        );
    }
    for version in versions(ApiKey::Metadata) {
        let request = MetadataRequest::default().with_topics((version == 0).then(Vec::new));
        let request = request.with_include_topic_authorized_operations(version >= 8);
        let all = client.call(
            version,
            &request.with_include_cluster_authorized_operations((8..=10).contains(&version)),
        );
        assert_eq!((all.topics.len(), all.brokers[0].port), (6, broker.kafka_port.number().into()));
        assert_eq!(
            all.topics[0].topic_authorized_operations,
            if version >= 8 { 3576 } else { i32::MIN }
        );
        assert_eq!(
            client.call(version, &metadata_of("a b")).topics[0].error_code,
            InvalidTopicException.code()
        );
    }
    for version in versions(ApiKey::CreatePartitions) {
        let topic =
            create_partitions_request::CreatePartitionsTopic::default().with_name(topic_name("t2"));
        let topic = topic.with_count(i32::from(version) + 2).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        assert_eq!(client.call(version, &request).results[0].error_code, 0);
    }
    for version in versions(ApiKey::DescribeConfigs) {
        let request = configs_request(TOPIC, "t2")
            .with_include_synonyms(true)
            .with_include_documentation(version >= 3);
        assert_eq!(client.call(version, &request).results[0].configs[0].synonyms.len(), 1);
    }
    for version in versions(ApiKey::IncrementalAlterConfigs) {
        let request = alter_request("none", "max.message.bytes", None);
        assert_eq!(
            client.call(version, &request).responses[0].error_code,
            UnknownTopicOrPartition.code()
        );
    }
    for version in versions(ApiKey::AlterConfigs) {
        let request = AlterConfigsRequest::default().with_resources(vec![Default::default()]);
        assert_eq!(client.call(version, &request).responses[0].error_code, InvalidRequest.code());
    }
    for version in versions(ApiKey::DeleteTopics) {
        let name = topic_name(&format!("t{}", version + 1));
        let request = match version {
            6 => DeleteTopicsRequest::default()
                .with_topics(vec![DeleteTopicState::default().with_name(Some(name))]),
            _ => DeleteTopicsRequest::default().with_topic_names(vec![name]),
        };
        assert_eq!(client.call(version, &request).responses[0].error_code, 0);
    }
    let mut ids = BTreeSet::new();
    for version in versions(ApiKey::InitProducerId) {
        let ask = |id: Option<&str>| {
            InitProducerIdRequest::default().with_transactional_id(id.map(|it| text(it).into()))
        };
        let given = client.call(version, &ask(None));
        assert!(given.error_code == 0 && given.producer_id.0 >= 0 && ids.insert(given.producer_id));
        assert_eq!(client.call(version, &ask(Some(""))).error_code, InvalidRequest.code());
    }
    for version in versions(ApiKey::DescribeCluster) {
        assert_eq!(client.call(version, &DescribeClusterRequest::default()).controller_id, 1);
    }
    for version in versions(ApiKey::DescribeLogDirs) {
        assert_eq!(client.call(version, &DescribeLogDirsRequest::default()).results.len(), 1);
    }
    for version in versions(ApiKey::DescribeAcls) {
        let create = CreateAclsRequest::default().with_creations(vec![Default::default()]);
        let delete = DeleteAclsRequest::default().with_filters(vec![Default::default()]);
        let codes = [
            client.call(version, &DescribeAclsRequest::default()).error_code,
            client.call(version, &create).results[0].error_code,
            client.call(version, &delete).filter_results[0].error_code,
        ];
        assert_eq!(codes, [SecurityDisabled.code(); 3]);
    }
    for version in versions(ApiKey::DescribeClientQuotas) {
        assert_eq!(client.call(version, &DescribeClientQuotasRequest::default()).error_code, 0);
    }
    assert_eq!(client.call(0, &ListPartitionReassignmentsRequest::default()).error_code, 0);
}

#[test]
fn a_partition_shows_its_size_and_its_producers() {
    use produce_request::{PartitionProduceData, TopicProduceData};
    use ringmq_records::batch::{BatchBuilder, Sequence};

    let broker = KafkaBroker::start("");
    let mut client = broker.connect();
    client.create("t", 2);
    let mut sent = 0;
    for first in [0, 100, 200] {
        let mut batch = Vec::new();
        let mut builder =
            BatchBuilder::new(&mut batch, Some(Sequence { producer: 7, epoch: 1, first }));
        (0..100).for_each(|_| builder.push(5000, None, Some(b"value"), [].into_iter()));
        sent += builder.finish(false).len() as i64;
        let data = PartitionProduceData::default().with_index(1).with_records(Some(batch.into()));
        let data =
            TopicProduceData::default().with_name(topic_name("t")).with_partition_data(vec![data]);
        let produced =
            client.call(9, &ProduceRequest::default().with_acks(-1).with_topic_data(vec![data]));
        assert_eq!(produced.responses[0].partition_responses[0].error_code, 0);
    }
    let folder =
        client.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results.remove(0);
    assert_eq!(
        Vec::from_iter(folder.topics[0].partitions.iter().map(|it| it.partition_size)),
        [0, sent]
    );

    let topic = describe_producers_request::TopicRequest::default().with_name(topic_name("t"));
    let request = DescribeProducersRequest::default()
        .with_topics(vec![topic.with_partition_indexes(vec![0, 1, 2])]);
    let [idle, used, none] = &client.call(0, &request).topics.remove(0).partitions[..] else {
        panic!()
    };
    assert_eq!((idle.active_producers.len(), none.error_code), (0, UnknownTopicOrPartition.code()));
    let [it] = &used.active_producers[..] else { panic!("{used:?}") };
    assert_eq!(
        (it.producer_id.0, it.producer_epoch, it.last_sequence, it.last_timestamp),
        (7, 1, 299, 5000)
    );
}
