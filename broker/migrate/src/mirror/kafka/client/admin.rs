//! The requests about topics and their configs.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};
use kafka_protocol::protocol::Request;

use super::{Client, Result, text};

const TOPIC_RESOURCE: i8 = 2;
const SET_FOR_TOPIC: i8 = 1;
const TIMEOUT_MILLIS: i32 = 15_000;

#[derive(Clone)]
pub struct Config {
    pub value: String,
    /// It is set for the topic, and is no default.
    pub is_own: bool,
}

pub type Configs = BTreeMap<String, Config>;

impl Client {
    async fn call_controller<R: Request>(&self, request: &R) -> Result<R::Response> {
        match &self.layout().controller {
            Some(controller) => self.call(controller, request).await,
            None => self.call_any(request).await,
        }
    }

    /// In the order of `topics`.
    pub async fn configs(&self, topics: &[&Rc<str>]) -> Result<Vec<Result<Configs>>> {
        let resources = topics.iter().map(|topic| {
            DescribeConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(text(topic))
                .with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let results = self.call_any(&request).await?.results;
        let configs_of = |topic: &&Rc<str>| {
            let found = results.iter().find(|it| it.resource_name.as_str() == &***topic);
            let found = found.ok_or_else(|| self.left_out())?;
            self.check(found.error_code, found.error_message.as_deref())?;
            Ok(Configs::from_iter(found.configs.iter().filter_map(|it| {
                let (value, is_own) = (it.value.as_ref()?, it.config_source == SET_FOR_TOPIC);
                Some((it.name.to_string(), Config { value: value.to_string(), is_own }))
            })))
        };
        Ok(topics.iter().map(configs_of).collect())
    }

    /// With the cluster's default count of replicas.
    pub async fn create_topic(
        &self,
        topic: &str,
        partitions: usize,
        configs: &[(&String, &Config)],
        is_dry_run: bool,
    ) -> Result<()> {
        let configs = configs.iter().map(|(name, it)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(&it.value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(topic).into())
            .with_num_partitions(partitions as i32)
            .with_replication_factor(-1)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MILLIS)
            .with_validate_only(is_dry_run);
        let result = self.call_controller(&request).await?.topics.pop();
        let result = result.ok_or_else(|| self.left_out())?;
        self.check(result.error_code, result.error_message.as_deref())
    }

    pub async fn grow_topic(&self, topic: &str, partitions: usize) -> Result<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(text(topic).into())
            .with_count(partitions as i32)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MILLIS);
        let result = self.call_controller(&request).await?.results.pop();
        let result = result.ok_or_else(|| self.left_out())?;
        self.check(result.error_code, result.error_message.as_deref())
    }

    pub async fn set_config(&self, topic: &str, name: &str, value: &str) -> Result<()> {
        let config = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(topic))
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let result = self.call_controller(&request).await?.responses.pop();
        let result = result.ok_or_else(|| self.left_out())?;
        self.check(result.error_code, result.error_message.as_deref())
    }
}
