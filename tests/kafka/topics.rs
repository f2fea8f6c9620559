//! Making and describing topics, for the tests of other requests too.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;

use crate::client::{Client, text, topic_name};

pub fn new_topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(name, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(configs.iter().map(config).collect())
}

pub fn metadata_of(name: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

impl Client {
    pub fn try_create(&mut self, topic: CreatableTopic) -> CreatableTopicResult {
        self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics.remove(0)
    }

    #[track_caller]
    pub fn create(&mut self, name: &str, partitions: i32) {
        let result = self.try_create(new_topic(name, partitions, &[]));
        assert_eq!(result.error_code, 0, "{:?}", result.error_message);
    }

    /// Returns the error code.
    pub fn grow(&mut self, name: &str, count: i32) -> i16 {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(count);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![topic.with_assignments(None)]);
        self.call(3, &request).results[0].error_code
    }

    /// Returns the error code.
    pub fn delete(&mut self, name: &str) -> i16 {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]);
        self.call(5, &request).responses[0].error_code
    }

    /// It creates nothing.
    pub fn describe(&mut self, name: &str) -> MetadataResponseTopic {
        self.call(12, &metadata_of(name).with_allow_auto_topic_creation(false)).topics.remove(0)
    }

    pub fn all_metadata(&mut self) -> MetadataResponse {
        self.call(12, &MetadataRequest::default().with_topics(None))
    }

    pub fn topic_names(&mut self) -> Vec<String> {
        self.all_metadata().topics.iter().map(|it| it.name.as_ref().unwrap().to_string()).collect()
    }

    /// By partition.
    pub fn leaders(&mut self, name: &str) -> Vec<i32> {
        self.describe(name).partitions.iter().map(|it| it.leader_id.0).collect()
    }
}
