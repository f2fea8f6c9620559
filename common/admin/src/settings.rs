//! The brokers' settings: where each value comes from, where they differ, and changing them.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_cluster::settings::Setting;
use ringmq_config::{BrokerConfig, print_changes};
use ringmq_remoting::Command;
use ringmq_remoting::code::request::UPDATE_BROKER_CONFIG;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::census::{Absent, Census, Topics};
use crate::nodes::{Node, chosen, is_unsupported, named};
use crate::{Admin, Error, PlanDigest, Result};

/// The keys that tell one broker from another, and so are expected to differ.
const OWN_KEYS: &str = "brokerName brokerId brokerRole brokerIP1 brokerIP2 bindAddress listenPort \
    haListenPort haMasterAddress httpListenAddress storePathRootDir storePathCommitLog \
    kafkaListenPort kafkaAdvertisedAddress kafkaExternalListenPort kafkaExternalAdvertisedAddress";

#[derive(Debug, Serialize, ToSchema)]
pub struct SettingsReport {
    pub brokers: Vec<BrokerSettings>,
    /// The keys whose values are not the same on all, but for names, addresses and paths.
    pub differing: BTreeSet<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct BrokerSettings {
    pub broker: String,
    pub address: String,
    pub settings: Vec<Setting>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsChange {
    /// Names of brokers or clusters, or addresses. By default all. A name includes the slaves.
    pub brokers: Vec<String>,
    /// An empty value drops the key's earlier change.
    pub values: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SettingsChanged {
    pub outcomes: Vec<Outcome>,
    /// What it may do besides. If there are any, it is made only when it is confirmed.
    pub cautions: Vec<String>,
    pub is_applied: bool,
    /// The id of a dry run through the API. Repeat the request with it to make just these changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<String>,
}

impl SettingsChanged {
    pub fn digest(&self) -> PlanDigest {
        PlanDigest::of(&self.outcomes)
    }
}

#[derive(Debug, Hash, Serialize, ToSchema)]
pub struct Outcome {
    pub broker: String,
    pub address: String,
    pub key: String,
    pub before: String,
    /// The new value. Unknown for a key that is only planned to be unset.
    pub after: Option<String>,
    pub needs_restart: bool,
}

/// A change to any of these can delete messages that would have been kept.
const RETENTION_KEYS: [&str; 3] =
    ["fileReservedTime", "diskSpaceCleanForciblyRatio", "cleanFileForciblyEnable"];

impl Admin {
    pub async fn settings(&self, brokers: &[String]) -> Result<SettingsReport> {
        let Census { mut nodes, mut absent, .. } = self.census(Topics::None).await?;
        absent.retain(|it| it.is_among(brokers));
        if !brokers.is_empty() {
            nodes = named(&nodes, brokers)?.into_iter().cloned().collect();
        }
        let (mut brokers, mut warnings) =
            (Vec::new(), Vec::from_iter(absent.iter().map(Absent::warning)));
        for (node, answer) in nodes.iter().zip(self.settings_of(&nodes).await) {
            let (broker, address) = (node.name.clone(), node.address.clone());
            match answer {
                Ok(settings) => brokers.push(BrokerSettings { broker, address, settings }),
                Err(why) => warnings.push(node.left_out(&why)),
            }
        }
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for setting in brokers.iter().flat_map(|it| &it.settings) {
            values.entry(&setting.key).or_default().push(&setting.value);
        }
        values.retain(|key, all| {
            (all.len() < brokers.len() || all.iter().any(|it| *it != all[0]))
                && OWN_KEYS.split(' ').all(|own| own != *key)
        });
        Ok(SettingsReport { differing: values.into_keys().cloned().collect(), brokers, warnings })
    }

    async fn settings_of(&self, nodes: &[Node]) -> Vec<Result<Vec<Setting>>> {
        let answers = self.ask_each(nodes, |broker| async move { broker.settings().await }).await;
        let explain = |(node, answer): (&Node, ringmq_client::Result<_>)| match answer {
            Err(error) if is_unsupported(&error) => {
                Err(Error::Conflict(format!("{node} is not a ringmq broker; use mqadmin for it")))
            }
            answer => Ok(answer?),
        };
        nodes.iter().zip(answers).map(explain).collect()
    }

    /// Every broker must answer before any is changed. Unless `applies`, none is.
    pub async fn change_settings(
        &self,
        change: &SettingsChange,
        applies: bool,
    ) -> Result<SettingsChanged> {
        let asked = BrokerConfig::check_changes(&change.values).map_err(Error::Invalid)?;
        let Census { nodes: all, absent, .. } = self.census(Topics::None).await?;
        let nodes = Vec::from_iter(chosen(&all, &change.brokers)?.into_iter().cloned());
        let before = self.settings_of(&nodes).await.into_iter().collect::<Result<Vec<_>>>()?;
        let mut outcomes = Vec::new();
        let request =
            Command::request(UPDATE_BROKER_CONFIG).with_body(print_changes(&change.values));
        for (done, (node, before)) in nodes.iter().zip(before).enumerate() {
            let mut after = Vec::<Setting>::new();
            if applies {
                let answer = async { Ok(self.broker(node).await?.call(request.clone()).await?) };
                let stopped = |why: Error| match done {
                    0 => why,
                    _ => Error::Stopped(format!(
                        "only {done} of {} brokers have the change: {why}",
                        nodes.len()
                    )),
                };
                after = serde_json::from_slice(&answer.await.map_err(stopped)?.body)
                    .unwrap_or_default();
            }
            for before in before.into_iter().filter(|it| change.values.contains_key(&it.key)) {
                let (now, planned) =
                    (after.iter().find(|it| it.key == before.key), asked.get(&before.key));
                let is_live = BrokerConfig::live_keys().any(|key| key == before.key);
                outcomes.push(Outcome {
                    broker: node.name.clone(),
                    address: node.address.clone(),
                    after: now
                        .map(|it| it.after_restart.clone().unwrap_or(it.value.clone()))
                        .or(planned.cloned()),
                    needs_restart: now.map_or(!is_live && planned != Some(&before.value), |it| {
                        it.after_restart.is_some()
                    }),
                    key: before.key,
                    before: before.value,
                });
            }
        }
        let may_delete = |it: &&Outcome| {
            RETENTION_KEYS.contains(&&*it.key) && it.after.as_ref() != Some(&it.before)
        };
        let keys = BTreeSet::from_iter(outcomes.iter().filter(may_delete).map(|it| &it.key));
        let caution = |key| format!("{key} decides when messages are deleted, read or not");
        let absent = absent.iter().filter(|it| it.is_among(&change.brokers));
        let cautions = keys.into_iter().map(caution).chain(absent.map(Absent::warning)).collect();
        Ok(SettingsChanged { outcomes, cautions, is_applied: applies, plan_id: None })
    }
}
