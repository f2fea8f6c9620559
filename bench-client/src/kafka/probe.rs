//! One attempt of the probe: a new client, and so fresh metadata, and a send with `acks=all`.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::ClientContext;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::{Cluster, config};
use crate::Options;
use crate::clock::unix_seconds;
use crate::driver::{Acknowledgement, check_in_sync};

const POLL: Duration = Duration::from_millis(10);

/// When the send was acknowledged, or why it was not.
#[derive(Default)]
struct Outcome(OnceLock<KafkaResult<f64>>);

impl ClientContext for Outcome {}

impl ProducerContext for Outcome {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.get_or_init(|| match result {
            Ok(_) => Ok(unix_seconds()),
            Err((error, _)) => Err(error.clone()),
        });
    }
}

pub(crate) fn attempt(options: &Options, in_sync: Option<usize>) -> Result<Acknowledgement> {
    let address = options.kafka.as_deref().context("--kafka is missing")?;
    let topic = &options.topic_names()?[0];
    let client: BaseProducer<Outcome> = config(options, address)
        .set("acks", "all")
        .set("linger.ms", "0")
        .set("retries", "0")
        .set("allow.auto.create.topics", "false")
        .create_with_context(Outcome::default())?;
    let leader = || -> Result<(String, usize)> {
        let metadata = client.client().fetch_metadata(Some(topic), options.timeout)?;
        let Some(partition) = metadata.topics().iter().find_map(|t| t.partitions().first()) else {
            Cluster::prepare(options, address, &[])?;
            bail!("the topic {topic} is not known yet");
        };
        let leader = metadata.brokers().iter().find(|broker| broker.id() == partition.leader());
        let leader = leader.context("the partition has no leader")?;
        Ok((format!("{}:{}", leader.host(), leader.port()), partition.isr().len()))
    };
    leader()?;

    let message = vec![0; options.size];
    let record = BaseRecord::<(), _>::to(topic).partition(0).payload(&message);
    client.send(record).map_err(|(error, _)| error)?;
    let sent = Instant::now();
    let at = loop {
        client.poll(POLL);
        if let Some(outcome) = client.context().0.get() {
            break outcome.clone()?;
        }
        ensure!(sent.elapsed() < options.timeout, "no answer came");
    };
    // Asked again, because librdkafka follows a change of leader by itself.
    let (master, found) = leader()?;
    in_sync.map(|wanted| check_in_sync(found, wanted)).transpose()?;
    Ok(Acknowledgement { master, at })
}
