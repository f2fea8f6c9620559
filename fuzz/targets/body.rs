//! The JSON bodies, and a broker's compressed registration.
#![no_main]

use ringmq_cluster::damage;
use ringmq_remoting::body::*;

/// Whatever is read must be read again once we have written it.
macro_rules! round_trips {
    ($bytes:expr, $($type:ty),*) => {$(
        if let Ok(value) = decode::<$type>($bytes) {
            decode::<$type>(&encode(&value)).unwrap();
        }
    )*};
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    round_trips!(bytes, HeartbeatData, CheckClientRequest, LockRequest, LockResponse);
    round_trips!(bytes, ConsumerIdList, TopicRouteData, ClusterInfo, TopicList, KvTable);
    round_trips!(bytes, TopicConfigTable, SubscriptionGroupTable);
    round_trips!(bytes, AssignmentRequest, SetRequestMode);
    _ = decode::<Vec<damage::DamageReport>>(bytes).map(|all| all.first().map(ToString::to_string));
    _ = decode::<Vec<damage::DamagedRange>>(bytes);
    // The file of the retention clock.
    let mut history = ringmq_store::retention::ClockHistory::decode(bytes);
    history.observe(0, 1000);
    assert!(history.earliest_reading(std::time::Duration::from_secs(3600)) <= 0);
    let acks = decode::<ringmq_remoting::pop::BatchAcks>(bytes).unwrap_or_default().acks;
    acks.iter().for_each(|ack| assert!(ack.offsets(8).is_none_or(|offsets| offsets.len() <= 8)));
    let change =
        ringmq_remoting::Command::request(0).with("settingsBefore", String::from_utf8_lossy(bytes));
    let (topic, group) = (TopicConfig::new("t", 1), SubscriptionGroupConfig::new("g"));
    _ = (topic.clone().merged(&change, Some(&topic)), group.clone().merged(&change, Some(&group)));
    _ = (SubscriptionGroupConfig::decode(bytes), RegisterBrokerBody::decode(bytes));
});
