use std::collections::BTreeMap;

use ringmq_cluster::{GroupSettings, TopicSettings, perm};
use ringmq_remoting::body::*;
use serde_json::{Value, json};

use crate::{HEARTBEAT, REGISTER, REGISTER_COMPRESSED};

#[test]
fn a_java_heartbeat_has_its_references_resolved() {
    let heartbeat: HeartbeatData = decode(HEARTBEAT).unwrap();
    assert_eq!(
        (heartbeat.client_id.as_str(), heartbeat.heartbeat_fingerprint, heartbeat.without_sub),
        ("10.0.0.2@1#2", 5, true)
    );
    assert_eq!(heartbeat.consumer_data_set.len(), 2);
    for consumer in &heartbeat.consumer_data_set {
        assert_eq!(
            (consumer.consume_type, consumer.message_model),
            (ConsumeType::Actively, MessageModel::Broadcasting)
        );
        assert_eq!(
            consumer.subscription_data_set,
            [SubscriptionData::by_tags("Orders", "A || B", 1_700_000_000_000)]
        );
    }
    assert_eq!(decode(&encode(&heartbeat)), Ok(heartbeat));
}

#[test]
fn heartbeats_may_have_ordinals_quoted_numbers_and_nulls() {
    let heartbeat: HeartbeatData = decode(
        br#"{"clientID":"c","producerDataSet":null,"consumerDataSet":[
        {"groupName":"cpp","consumeFromWhere":4,"consumeType":0,"messageModel":0,
         "subscriptionDataSet":[{"topic":"T","subString":"*","subVersion":"17"}]},
        {"groupName":"go","consumeFromWhere":"UNKNOWN","messageModel":"BroadCasting",
         "subscriptionDataSet":[{"topic":"T","codeSet":["65"],"tagsSet":null,"subVersion":1700000000000000000}]}]}"#,
    )
    .unwrap();
    let [cpp, go] = &heartbeat.consumer_data_set[..] else { panic!("{heartbeat:?}") };
    assert_eq!(
        (cpp.consume_from_where, cpp.consume_type),
        (ConsumeFromWhere::FirstOffset, ConsumeType::Actively)
    );
    assert_eq!([cpp.message_model, go.message_model], [MessageModel::Broadcasting; 2]);
    assert_eq!(cpp.subscription_data_set[0].sub_version, 17);
    assert!(
        go.subscription_data_set[0].filters_by_tag()
            && go.subscription_data_set[0].tag_filter().unwrap().is_all()
    );
}

#[test]
fn a_java_registration_reads_the_same_compressed_or_not() {
    let body = RegisterBrokerBody::decode(REGISTER).unwrap();
    let orders = TopicConfig { write_queue_nums: 4, ..TopicConfig::new("Orders", 8) };
    let template = TopicConfig { perm: perm::ALL, ..TopicConfig::new("TBW102", 8) };
    let version = DataVersion { timestamp: 1_700_000_000_000, ..DataVersion::default() };
    assert_eq!(body.topics, TopicConfigTable::new(version, [orders, template]));
    assert_eq!(RegisterBrokerBody::decode(REGISTER_COMPRESSED), Ok(body));
}

#[test]
fn integer_keys_are_written_bare_on_request_and_read_either_way() {
    let tables = BTreeMap::from(
        ["", "\n", "7"].map(|key| (key.to_owned(), BTreeMap::from([(0u64, 1), (12, 2)]))),
    );
    let bare = encode_with_bare_keys(&tables);
    assert_eq!(str::from_utf8(&bare), Ok(r#"{"":{0:1,12:2},"\n":{0:1,12:2},"7":{0:1,12:2}}"#));
    assert_eq!(decode(&bare).as_ref(), Ok(&tables));
    assert_eq!(decode(&encode(&tables)), Ok(tables));
}

#[test]
fn an_object_key_arrives_as_its_text() {
    let table: BTreeMap<String, u64> =
        decode(br#"{{"brokerName":"a","queueId":1,"topic":"T"}:7}"#).unwrap();
    let (key, offset) = table.first_key_value().unwrap();
    let queue = MessageQueue { broker_name: "a".into(), queue_id: 1, topic: "T".into() };
    assert_eq!((decode(key.as_bytes()), *offset), (Ok(queue), 7));
}

#[test]
fn references_reach_only_earlier_values() {
    let read = |text: &str| decode::<Value>(text.as_bytes());
    assert_eq!(
        read(r#"{"a-b":{0:[1]},"c":{"$ref":"$.a\\-b[0]"}}"#),
        Ok(json!({"a-b": {"0": [1]}, "c": [1]}))
    );
    for bad in [r#"{"a":{"$ref":"$"}}"#, r#"{"a":{"$ref":"$.b"},"b":[]}"#, r#"{"$ref":".."}"#] {
        assert!(matches!(read(bad), Err(BodyError::Reference(_))), "{bad}");
    }
}

#[test]
fn bodies_are_bounded() {
    let error = |text: String| decode::<serde::de::IgnoredAny>(text.as_bytes()).unwrap_err();
    assert_eq!(error("[".repeat(100_000)), BodyError::TooDeep);
    assert_eq!(error(format!("[{}0]", "0,".repeat(2 << 20))), BodyError::TooLarge);
    let doublings: String =
        (0..40).map(|n| format!(r#",[{{"$ref":"$[{n}]"}},{{"$ref":"$[{n}]"}}]"#)).collect();
    assert_eq!(error(format!("[[0]{doublings}]")), BodyError::TooLarge);
}

#[test]
fn a_topic_header_changes_the_current_attributes() {
    let mut topic = TopicConfig::new("Orders", 4);
    topic.attributes =
        [("a", "1"), ("b", "2")].map(|(name, value)| (name.into(), value.into())).into();
    let request = topic.to_request();
    assert_eq!(TopicConfig::from_header(&request.fields(), None).as_ref(), Ok(&topic));
    let with = |name, value| {
        TopicConfig::from_header(&request.clone().with(name, value).fields(), Some(&topic))
    };
    assert_eq!(
        Vec::from_iter(with("attributes", "-a,+c=3").unwrap().attributes.keys()),
        ["b", "c"]
    );
    let listed = with("attributes", "+cleanup.policy=compact,delete,-a").unwrap().attributes;
    assert_eq!(Vec::from_iter(listed.values()), ["2", "compact,delete"]);
    for (name, value) in [
        ("attributes", "+c=3,4"),
        ("attributes", "c=3"),
        ("attributes", "é"),
        ("perm", "8"),
        ("readQueueNums", "-1"),
        ("topic", "a/b"),
    ] {
        assert!(with(name, value).is_err(), "{name}={value}");
    }
}

#[test]
fn a_group_keeps_the_keys_that_it_does_not_know() {
    let group = SubscriptionGroupConfig::decode(
        br#"{"groupName":"g","retryMaxTimes":3,"groupRetryPolicy":{"type":"CUSTOMIZED"}}"#,
    )
    .unwrap();
    assert!(group.consume_enable && group.retry_max_times == 3);
    assert_eq!(
        decode::<Value>(&encode(&group)).unwrap()["groupRetryPolicy"],
        json!({"type": "CUSTOMIZED"})
    );
}

#[test]
fn stored_rows_have_the_bytes_of_the_wire_structs() {
    let topic = r#"{"attributes":{"message.type":"FIFO"},"order":true,"perm":4,"readQueueNums":8,"topicFilterType":"MULTI_TAG","topicName":"t","topicSysFlag":1,"writeQueueNums":2}"#;
    let wire: TopicConfig = decode(topic.as_bytes()).unwrap();
    let row: TopicSettings = serde_json::from_str(topic).unwrap();
    assert_eq!([encode(&wire), encode(&row)], [topic.as_bytes(); 2]);
    assert_eq!((wire.settings(), TopicConfig::from(row.clone())), (row, wire));

    let group = r#"{"brokerId":2,"consumeBroadcastEnable":false,"consumeEnable":true,"consumeFromMinEnable":false,"consumeMessageOrderly":true,"groupName":"g","notifyConsumerIdsChangedEnable":false,"retryMaxTimes":-1,"retryQueueNums":3,"whichBrokerWhenConsumeSlowly":4,"groupSysFlag":0}"#;
    let wire: SubscriptionGroupConfig = decode(group.as_bytes()).unwrap();
    let row: GroupSettings = serde_json::from_str(group).unwrap();
    assert_eq!([encode(&wire), encode(&row)], [group.as_bytes(); 2]);
    assert_eq!((wire.settings(), SubscriptionGroupConfig::from(row.clone())), (row, wire));
}

#[test]
fn new_rows_have_the_released_defaults() {
    let topic = r#"{"attributes":{},"order":false,"perm":6,"readQueueNums":4,"topicFilterType":"SINGLE_TAG","topicName":"t","topicSysFlag":0,"writeQueueNums":4}"#;
    assert_eq!(encode(&TopicSettings::new("t", 4)), topic.as_bytes());
    let group = r#"{"brokerId":0,"consumeBroadcastEnable":true,"consumeEnable":true,"consumeFromMinEnable":true,"consumeMessageOrderly":false,"groupName":"g","notifyConsumerIdsChangedEnable":true,"retryMaxTimes":16,"retryQueueNums":1,"whichBrokerWhenConsumeSlowly":1}"#;
    assert_eq!(encode(&GroupSettings::new("g")), group.as_bytes());
}
