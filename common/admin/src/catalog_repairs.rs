//! Repairs of the cluster catalog: forgetting what is gone for good, and choosing who keeps it.

use ringmq_cluster::catalog::{CatalogRepair, ClusterCatalog};
use ringmq_remoting::code::request::REPAIR_CLUSTER_CATALOG;
use ringmq_remoting::{Command, body};

use crate::census::{Census, Topics};
use crate::humanize::{count, some};
use crate::nodes::Node;
use crate::plan::Phase;
use crate::{Admin, Error, Plan, Result};

fn plan_of(step: String, address: &str, repair: &CatalogRepair) -> Plan {
    let mut plan = Plan::that_asks();
    plan.steps.push(step);
    let request = Command::request(REPAIR_CLUSTER_CATALOG).with_body(body::encode(repair));
    plan.call(Phase::Open, address, request);
    plan
}

impl Census {
    /// The master that makes changes to a cluster's catalog.
    pub(crate) fn coordinator(&self, cluster: &str) -> Result<&Node> {
        let head = self.catalogs.get(cluster).and_then(|it| it.head.as_ref());
        let name = head.map_or("", |head| &head.coordinator);
        self.nodes.iter().find(|it| it.name == name && it.is_master()).ok_or_else(|| {
            Error::Conflict(format!(
                "{name} coordinates the cluster catalog, and has no master; start it, or name \
                 another broker first with `ringmq cluster coordinate BROKER`"
            ))
        })
    }
}

/// Says what becomes of a forgotten group's topics.
fn caution_losses(plan: &mut Plan, catalog: &ClusterCatalog, name: &str) {
    let (mut lost, mut moved, mut partitions) = (Vec::new(), Vec::new(), 0);
    for (topic, map) in catalog.topics.iter().filter(|it| it.1.placements.contains_key(name)) {
        if map.placements.iter().any(|(other, it)| other != name && it.shape().is_some()) {
            partitions += u64::from(map.partitions_on(name));
            moved.push(topic);
        } else {
            lost.push(topic);
        }
    }
    plan.caution(format!("the messages and offsets on {name} are given up"));
    if !moved.is_empty() {
        let (partitions, topics) = (count(partitions, "partition"), some(moved));
        plan.caution(format!(
            "new, empty queues on the other brokers take the place of its {partitions}, of {topics}"
        ));
    }
    if !lost.is_empty() {
        plan.caution(format!("no other broker has these topics, so they go: {}", some(lost)));
    }
}

impl Admin {
    /// Plans to forget a broker group by its name, or one replica by its address.
    pub async fn plan_forget(&self, name: &str) -> Result<Plan> {
        let census = self.census(Topics::All).await?;
        if let Some(node) = census.nodes.iter().find(|it| it.name == name || it.address == name) {
            return Err(Error::Conflict(format!("{node} is up; drain it and stop it first")));
        }
        let repair = CatalogRepair::Forget(name.into());
        for (cluster, catalog) in &census.catalogs {
            let mut groups = catalog.groups.iter();
            let owner = groups.find(|(_, it)| it.nodes.iter().any(|node| node.address == name));
            let step = match owner {
                Some((owner, _)) => format!("forget the replica {name} of {owner}"),
                None if catalog.groups.contains_key(name) => format!("forget the broker {name}"),
                None => continue,
            };
            let mut plan = plan_of(step, &census.coordinator(cluster)?.address, &repair);
            if owner.is_none() {
                caution_losses(&mut plan, catalog, name);
            }
            return Ok(plan);
        }
        let known = census.catalogs.values().flat_map(|it| it.groups.keys());
        Err(Error::unknown("broker", name, known, "`ringmq cluster status` shows them"))
    }

    /// Plans to make a broker group the one that changes the cluster catalog.
    pub async fn plan_coordinate(&self, broker: &str) -> Result<Plan> {
        let node = self.replicas_of(broker).await?.swap_remove(0);
        let census = self.census(Topics::None).await?;
        let head = census.catalogs.get(&node.cluster).and_then(|it| it.head.as_ref());
        let former = head.map(|head| &head.coordinator);
        if former == Some(&node.name) {
            return Ok(Plan::default());
        }
        let step = format!("make {} the coordinator of the cluster catalog", node.name);
        let mut plan = plan_of(step, node.master()?, &CatalogRepair::Coordinate);
        if let Some(former) = former.filter(|_| census.coordinator(&node.cluster).is_err()) {
            plan.caution(format!(
                "{former} has no master, so any change to the catalog that only it has is lost"
            ));
        }
        Ok(plan)
    }

    /// Plans to have a broker group give up its catalog for the one that the others have.
    pub async fn plan_join(&self, broker: &str) -> Result<Plan> {
        let node = self.replicas_of(broker).await?.swap_remove(0);
        let step = format!("give {} the other brokers' cluster catalog", node.name);
        let mut plan = plan_of(step, node.master()?, &CatalogRepair::Join);
        plan.caution(format!(
            "the partitions on {} get new numbers, so restart the Kafka clients that use them",
            node.name
        ));
        Ok(plan)
    }
}
