//! Topics and groups as a file, to keep, to compare with a cluster, and to apply to one.

use std::collections::BTreeMap;

use ringmq_cluster::{GroupSettings, TopicSettings};
use ringmq_records::name::is_internal_group;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::groups::set_group;
use crate::humanize::some;
use crate::metadata::{BrokerMetadata, ClusterMetadata, Scope};
use crate::nodes::{chosen, named};
use crate::{Access, Admin, Error, GroupOptions, Plan, Result};

/// Stands for every broker that is not named.
const EVERY_BROKER: &str = "*";

/// Each topic and group by name, and then by broker. `*` is every broker that is not named.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub topics: BTreeMap<String, BTreeMap<String, TopicEntry>>,
    pub groups: BTreeMap<String, BTreeMap<String, GroupOptions>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicEntry {
    pub queues: u32,
    /// The queues that producers use, if they are fewer than `queues`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_queues: Option<u32>,
    #[serde(default)]
    pub access: Access,
    #[serde(default)]
    pub ordered: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kinds {
    #[default]
    Both,
    Topics,
    Groups,
}

impl TopicEntry {
    fn of(topic: &TopicSettings) -> Self {
        Self {
            queues: topic.read_queues,
            write_queues: Some(topic.write_queues).filter(|&it| it != topic.read_queues),
            access: Access::of(topic.perm),
            ordered: topic.is_ordered,
            attributes: topic.attributes.clone(),
        }
    }

    fn over(&self, topic: TopicSettings) -> TopicSettings {
        TopicSettings {
            read_queues: self.queues,
            write_queues: self.write_queues.unwrap_or(self.queues),
            perm: self.access.over(topic.perm),
            is_ordered: self.ordered,
            attributes: self.attributes.clone(),
            ..topic
        }
    }
}

impl Manifest {
    fn of(metadata: &ClusterMetadata, kinds: Kinds) -> Self {
        let mut manifest = Self::default();
        for BrokerMetadata { node, topics, groups } in &metadata.hosts {
            let has_topics = kinds != Kinds::Groups;
            for (name, topic) in topics.iter().filter(|(_, it)| has_topics && !it.is_internal) {
                let by_broker = manifest.topics.entry(name.clone()).or_default();
                by_broker.insert(node.name.clone(), TopicEntry::of(&topic.config));
            }
            let has_groups = kinds != Kinds::Topics;
            for (name, group) in groups.iter().filter(|it| has_groups && !is_internal_group(it.0)) {
                let by_broker = manifest.groups.entry(name.clone()).or_default();
                by_broker.insert(node.name.clone(), GroupOptions::of(&group.config));
            }
        }
        manifest
    }
}

/// The entry for each broker that has one.
fn placed<'a, T>(
    metadata: &'a ClusterMetadata,
    entries: &'a BTreeMap<String, T>,
) -> Result<Vec<(&'a BrokerMetadata, &'a T)>> {
    let nodes = metadata.nodes();
    named(&nodes, &Vec::from_iter(entries.keys().filter(|it| *it != EVERY_BROKER).cloned()))?;
    if entries.contains_key(EVERY_BROKER) {
        chosen(&nodes, &[])?;
    }
    let entry = |host: &'a BrokerMetadata| {
        let names = [&*host.node.name, &host.node.address, &host.node.cluster, EVERY_BROKER];
        Some((host, names.into_iter().find_map(|name| entries.get(name))?))
    };
    Ok(metadata.hosts.iter().filter_map(entry).collect())
}

fn describe<T>(kind: &str, entries: &BTreeMap<String, BTreeMap<String, T>>) -> Vec<String> {
    let places = entries.iter().flat_map(|(name, on)| on.keys().map(move |broker| (name, broker)));
    places.map(|(name, broker)| format!("the {kind} {name} on {broker}")).collect()
}

impl Admin {
    pub async fn export(&self, kinds: Kinds) -> Result<Manifest> {
        let metadata = self.metadata(Scope::All).await?.complete()?;
        match metadata.warnings().pop() {
            Some(why) => Err(Error::Conflict(format!("the export would be incomplete: {why}"))),
            None => Ok(Manifest::of(&metadata, kinds)),
        }
    }

    /// Plans to create and change, never to delete. What only the cluster has is a caution.
    pub async fn plan_manifest(&self, manifest: &Manifest, kinds: Kinds) -> Result<Plan> {
        let metadata = self.metadata(Scope::All).await?.complete()?;
        let mut plan = Plan::default().leaving_out(&metadata.census, &[]);
        let mut extra = Manifest::of(&metadata, kinds);
        for (name, entries) in
            Vec::from_iter(manifest.topics.iter().filter(|_| kinds != Kinds::Groups))
        {
            for (host, entry) in placed(&metadata, entries)? {
                let current = host.topics.get(name).map(|topic| topic.config.clone());
                let wanted = entry.over(current.unwrap_or_else(|| TopicSettings::new(name, 0)));
                self.set_topic(&mut plan, &metadata, host, &wanted).await?;
                extra.topics.get_mut(name).map(|brokers| brokers.remove(&host.node.name));
            }
        }
        for (name, entries) in manifest.groups.iter().filter(|_| kinds != Kinds::Topics) {
            for (host, entry) in placed(&metadata, entries)? {
                let current = host.groups.get(name).map(|group| group.config.clone());
                let current = current.unwrap_or_else(|| GroupSettings::new(name));
                set_group(&mut plan, host, &entry.over(current))?;
                extra.groups.get_mut(name).map(|brokers| brokers.remove(&host.node.name));
            }
        }
        let extra = [describe("topic", &extra.topics), describe("group", &extra.groups)].concat();
        if !extra.is_empty() {
            plan.count("not_in_file", extra.len() as u64);
            plan.caution(format!("not in the file, and left as they are: {}", some(extra)));
        }
        Ok(plan)
    }
}
