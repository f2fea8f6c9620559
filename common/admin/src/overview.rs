//! The cluster at a glance: each broker's load, and the busiest topics and groups.

use std::collections::BTreeMap;

use ringmq_cluster::perm;
use ringmq_cluster::stats::{Backlog, BrokerStats, Rate};
use serde::Serialize;
use utoipa::ToSchema;

use crate::census::{Absent, Census, Topics};
use crate::metadata::Scope;
use crate::nodes::{Node, is_unsupported, named};
use crate::{Admin, Error, GroupRow, Listing, Order, Result, TopicRow};

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Overview {
    pub brokers: Vec<BrokerOverview>,
    pub received: Rate,
    pub delivered: Rate,
    pub lag: Backlog,
    pub dead_letters: u64,
    pub topics: usize,
    pub groups: usize,
    pub busiest_topics: Vec<TopicRow>,
    pub slowest_groups: Vec<GroupRow>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct BrokerOverview {
    pub cluster: String,
    pub name: String,
    pub address: String,
    pub is_master: bool,
    /// The cluster catalog lists it, and no replica of its group is in the routes.
    pub is_down: bool,
    #[serde(rename = "vitals")]
    pub stats: Option<BrokerStats>,
    /// Why `vitals` is missing.
    pub problem: Option<String>,
    /// Why a master refuses sends, whether for its store or for its group.
    pub refusal: Option<String>,
}

pub(crate) fn stats_at<'a>(
    brokers: &'a [BrokerOverview],
    address: &str,
) -> Option<&'a BrokerStats> {
    brokers.iter().find(|it| it.address == address)?.stats.as_ref()
}

/// False only if the broker at this address is known to be drained, or to refuse sends.
pub(crate) fn takes_sends(brokers: &[BrokerOverview], address: &str) -> bool {
    let stats = stats_at(brokers, address);
    stats.is_none_or(|it| perm::is_writable(it.permission) && it.refusal.is_none())
}

impl Admin {
    /// Every broker in the routes or in a group that is down, with so many seconds of its history.
    pub async fn brokers(&self, history_seconds: u32) -> Result<Vec<BrokerOverview>> {
        let Census { nodes, absent, .. } = self.census(Topics::None).await?;
        let answers = self
            .ask_each(&nodes, |broker| async move {
                Ok((broker.broker_stats(history_seconds).await?, broker.replica_report().await?))
            })
            .await;
        let mut brokers = Vec::new();
        for (node, answer) in nodes.into_iter().zip(answers) {
            let refusal = answer.as_ref().ok().and_then(|(stats, report)| {
                let of_role = report.write_refusal().filter(|_| node.is_master());
                of_role.or(stats.refusal.as_ref()).cloned()
            });
            let (stats, problem) = match answer {
                Ok((stats, _)) => (Some(stats), None),
                Err(error) if is_unsupported(&error) => {
                    (None, Some("it is not a ringmq broker".into()))
                }
                Err(error) => (None, Some(Error::from(error).to_string())),
            };
            let (is_master, Node { cluster, name, address, .. }) = (node.is_master(), node);
            brokers.push(BrokerOverview {
                cluster,
                name,
                address,
                is_master,
                is_down: false,
                stats,
                problem,
                refusal,
            });
        }
        for Absent { cluster, name, addresses } in absent {
            brokers.extend(addresses.into_iter().map(|address| BrokerOverview {
                cluster: cluster.clone(),
                name: name.clone(),
                address,
                is_down: true,
                problem: Some("down".into()),
                ..BrokerOverview::default()
            }));
        }
        brokers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(brokers)
    }

    /// The cluster at a glance, with `rows` of the busiest topics and of the groups that lag most.
    pub async fn overview(&self, history_seconds: u32, rows: usize) -> Result<Overview> {
        let mut overview =
            Overview { brokers: self.brokers(history_seconds).await?, ..Overview::default() };
        for stats in overview.brokers.iter().flat_map(|broker| &broker.stats) {
            overview.received += stats.received.now;
            overview.delivered += stats.delivered.now;
        }
        let metadata = match self.metadata(Scope::All).await {
            Ok(metadata) => metadata,
            Err(why) => return Ok(Overview { warnings: vec![why.to_string()], ..overview }),
        };
        let mut groups = metadata.group_rows();
        for group in groups.iter().filter(|group| !group.is_internal) {
            overview.lag += group.lag;
            overview.dead_letters += group.dead_letters;
        }
        groups.sort_by(|a, b| b.delivered.messages.total_cmp(&a.delivered.messages));
        let top = |sort| Listing { sort, limit: Some(rows), ..Listing::default() };
        let topics = top(Order::Rate).of(metadata.topic_rows(), Vec::new());
        let groups = top(Order::Lag).of(groups, Vec::new());
        Ok(Overview {
            topics: topics.total,
            groups: groups.total,
            busiest_topics: topics.rows,
            slowest_groups: groups.rows,
            warnings: metadata.warnings(),
            ..overview
        })
    }

    /// The counters of the broker with this name or address.
    pub async fn counters(&self, broker: &str) -> Result<BTreeMap<String, String>> {
        let nodes = self.nodes().await?;
        let named = named(&nodes, &[broker.into()])?;
        let node = named[0];
        if named.iter().any(|other| other.name != node.name) {
            return Err(Error::Invalid(format!("{broker} is a cluster; name one of its brokers")));
        }
        Ok(self.broker(node).await?.runtime_info().await?)
    }
}
