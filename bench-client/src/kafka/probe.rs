//! One attempt of the probe: fresh metadata, and a send with `acks=all` to the leader.

use std::iter;

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use ringmq_records::batch::BatchBuilder;

use super::admin::{Peer, address_of};
use super::wire::succeeded;
use super::{produce, topic_names};
use crate::Options;
use crate::clock::unix_millis;
use crate::driver::{Acknowledgement, check_in_sync};

pub(crate) fn attempt(options: &Options, in_sync: Option<usize>) -> Result<Acknowledgement> {
    let addresses = options.kafka.as_deref().context("--kafka is missing")?;
    let topics = topic_names(options)?;
    let mut peer = Peer::bootstrap(addresses, options)?;
    let metadata = peer.metadata(&topics)?;
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    if metadata.topics.iter().any(|topic| topic.error_code == unknown) {
        peer.create_topics(&topics, options)?;
        bail!("the topic {} is not known yet", topics[0].0);
    }
    let address = address_of(&metadata, first_partition(&metadata)?.leader_id);
    let address = address.context("the partition has no leader")?;

    let mut records = Vec::new();
    let mut builder = BatchBuilder::new(&mut records, None);
    builder.push(unix_millis(), None, Some(&vec![0; options.size]), iter::empty());
    builder.finish(false);
    let mut leader = Peer::connect(&address, options)?;
    let response = leader.call(&produce::request(&topics[0], 0, records, options))?;
    let outcome = produce::outcome(&response)?;
    succeeded(outcome.error_code, outcome.error_message.as_deref())?;
    let acknowledgement = Acknowledgement::now(address);
    if let Some(wanted) = in_sync {
        check_in_sync(first_partition(&leader.metadata(&topics)?)?.isr_nodes.len(), wanted)?;
    }
    Ok(acknowledgement)
}

fn first_partition(metadata: &MetadataResponse) -> Result<&MetadataResponsePartition> {
    let topic = metadata.topics.first().context("the metadata has no topic")?;
    succeeded(topic.error_code, None)?;
    let first = topic.partitions.iter().find(|partition| partition.partition_index == 0);
    first.context("the topic has no partition")
}
