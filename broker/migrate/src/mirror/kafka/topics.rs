//! Creating the source's topics at the target, and keeping their sizes and configs alike.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError::{self, InvalidConfig, InvalidRequest, PolicyViolation};

use super::Mirror;
use super::client::{Config, Configs, Fault, Result};

const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
/// The most that one batch for Kafka takes, unless it has only one record.
const BATCH_BYTES: usize = 1_000_000;
/// Carried even where they are the source's defaults, since the target's may differ.
const ALWAYS: [&str; 7] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
];
const REFUSALS: &[ResponseError] = &[InvalidConfig, InvalidRequest, PolicyViolation];

#[derive(Default)]
pub struct Topic {
    pub is_compacted: Cell<bool>,
    pub batch_bytes: Cell<usize>,
    /// The source's values that the target has taken or refused.
    settled: RefCell<BTreeMap<String, String>>,
}

impl Topic {
    /// Takes note of the source's configs, and leaves those that the target is to get.
    pub fn choose(&self, configs: &mut Configs) {
        let policy = configs.get("cleanup.policy");
        self.is_compacted.set(policy.is_some_and(|it| it.value.contains("compact")));
        let settled = self.settled.borrow();
        configs.retain(|name, it| {
            // Lists of throttled replicas name the source's brokers.
            (it.is_own || ALWAYS.contains(&name.as_str()) || name == MAX_MESSAGE_BYTES)
                && !name.ends_with(".throttled.replicas")
                && settled.get(name) != Some(&it.value)
        });
    }

    fn settle(&self, topic: &str, name: &str, config: &Config, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(fault) if fault.is(REFUSALS) => {
                tracing::warn!("The topic {topic} goes without {name}={}: {fault}", config.value);
            }
            outcome => outcome?,
        }
        self.settled.borrow_mut().insert(name.into(), config.value.clone());
        Ok(())
    }

    pub async fn create(
        &self,
        mirror: &Mirror,
        topic: &str,
        partitions: usize,
        wanted: &Configs,
    ) -> Result<()> {
        let to = &mirror.to;
        let all =
            Vec::from_iter(wanted.iter().filter(|it| it.1.is_own || it.0 != MAX_MESSAGE_BYTES));
        match to.create_topic(topic, partitions, &all, false).await {
            Err(fault) if fault.is(REFUSALS) => {}
            outcome => return outcome,
        }
        // The fault may lie with no config at all.
        to.create_topic(topic, partitions, &[], true).await?;
        let (mut taken, mut refused) = (Vec::new(), Vec::<(_, Fault)>::new());
        for config in all {
            match to.create_topic(topic, partitions, &[config], true).await {
                Ok(()) => taken.push(config),
                Err(fault) if fault.is(REFUSALS) => refused.push((config, fault)),
                Err(fault) => return Err(fault),
            }
        }
        to.create_topic(topic, partitions, &taken, false).await?;
        refused.into_iter().try_for_each(|(it, fault)| self.settle(topic, it.0, it.1, Err(fault)))
    }

    pub async fn configure(
        &self,
        mirror: &Mirror,
        topic: &Rc<str>,
        wanted: &Configs,
    ) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let held = mirror.to.configs(&[topic]).await?.pop().transpose()?.unwrap_or_default();
        let mut limit = held.get(MAX_MESSAGE_BYTES).map_or(BATCH_BYTES, bytes);
        for (name, config) in wanted {
            let is_due = held.get(name).is_none_or(|held| match name.as_str() {
                // An operator may have raised it to let a batch through.
                MAX_MESSAGE_BYTES if held.is_own || !config.is_own => bytes(config) > bytes(held),
                _ => held.value != config.value,
            });
            let outcome = match is_due {
                true => mirror.to.set_config(topic, name, &config.value).await,
                false => Ok(()),
            };
            if is_due && name == MAX_MESSAGE_BYTES && outcome.is_ok() {
                limit = bytes(config);
            }
            self.batch_bytes.set(limit.min(BATCH_BYTES));
            self.settle(topic, name, config, outcome)?;
        }
        Ok(())
    }

    /// Learns how large a batch the target takes, if that is not known.
    pub async fn measure(&self, mirror: &Mirror, topic: &Rc<str>) -> Result<()> {
        if self.batch_bytes.get() == 0 && !mirror.to.takes_copies() {
            let held = mirror.to.configs(&[topic]).await?.pop().transpose()?.unwrap_or_default();
            let limit = held.get(MAX_MESSAGE_BYTES).map_or(BATCH_BYTES, bytes);
            self.batch_bytes.set(limit.min(BATCH_BYTES));
        }
        Ok(())
    }
}

fn bytes(config: &Config) -> usize {
    config.value.parse().unwrap_or(BATCH_BYTES)
}
