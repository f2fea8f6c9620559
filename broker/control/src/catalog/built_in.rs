//! The topics that follow the broker's settings, and that no request may change.

use ringmq_cluster::{TopicSettings, perm};
use ringmq_config::BrokerConfig;
use ringmq_records::name;

/// What RocketMQ gives the topic named after the cluster.
const CLUSTER_TOPIC_QUEUES: u32 = 16;

pub(super) fn topics(config: &BrokerConfig) -> impl Iterator<Item = TopicSettings> {
    let topic = |name: &str, queues, is_usable: bool| TopicSettings {
        perm: if is_usable { perm::ALL } else { perm::INHERIT },
        ..TopicSettings::new(name, queues)
    };
    let template = topic(name::AUTO_CREATE_TOPIC, config.default_topic_queue_nums, true);
    let cluster =
        topic(&config.broker_cluster_name, CLUSTER_TOPIC_QUEUES, config.cluster_topic_enable);
    let broker = topic(&config.broker_name, 1, config.broker_topic_enable);
    let broker = Some(broker).filter(|_| config.broker_name != config.broker_cluster_name);
    let replies = TopicSettings::new(name::reply_topic(&config.broker_cluster_name), 1);
    let traces =
        config.trace_topic_enable.then(|| TopicSettings::new(&config.msg_trace_topic_name, 1));
    let template = config.auto_create_topic_enable.then_some(template);
    [template, Some(cluster), broker, Some(replies), traces].into_iter().flatten()
}

pub fn is_built_in(topic: &str, config: &BrokerConfig) -> bool {
    name::is_system_topic(topic)
        || topic == config.broker_name
        || topic == config.broker_cluster_name
        || config.trace_topic_enable && topic == config.msg_trace_topic_name
        || topic == name::reply_topic(&config.broker_cluster_name)
}

/// The others belong to one broker or one consumer group, and are no topics to Kafka's clients.
pub fn is_in_cluster_catalog(topic: &str, config: &BrokerConfig) -> bool {
    !is_built_in(topic, config) && !name::is_retry_topic(topic)
}
