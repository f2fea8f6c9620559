//! Taking a broker out of the producers' routes, and telling when it holds nothing unread.

use ringmq_cluster::perm;
use ringmq_cluster::settings::Setting;
use ringmq_cluster::stats::BrokerStats;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::UPDATE_BROKER_CONFIG;
use serde::Serialize;
use utoipa::ToSchema;

use crate::census::Topics;
use crate::humanize::{count, some};
use crate::metadata::Scope;
use crate::nodes::{Node, if_supported, is_unsupported, named};
use crate::overview::stats_at;
use crate::plan::Phase;
use crate::{Admin, Error, Plan, Reader, Result, rocketmq};

const MAX_LAGGING: usize = 100;
/// A drain asks every second, and an exact count reads each timer.
const MAX_TIMERS_TO_RECOUNT: u64 = 1_000_000;

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct DrainState {
    pub is_out_of_routes: bool,
    /// How long nothing has been sent to it, up to ten minutes. Stock producers keep a route for 30 s.
    pub quiet_seconds: u64,
    /// RocketMQ does not say that. It is quiet for as long as this stays the same.
    #[serde(skip)]
    pub log_end: Option<u64>,
    pub unread: u64,
    pub timers: u64,
    pub open_transactions: u64,
    /// The partitions that Kafka's clients can use there. A drain does not move them.
    pub partitions: u64,
    /// The first 100 that have unread messages there.
    pub lagging: Vec<Reader>,
}

impl DrainState {
    fn of(stats: &BrokerStats) -> Self {
        let quiet = stats.history.iter().rev().take_while(|sample| sample.received.messages == 0.0);
        Self {
            is_out_of_routes: !perm::is_writable(stats.permission),
            quiet_seconds: quiet.count() as u64,
            timers: stats.timers,
            open_transactions: stats.open_transactions,
            ..Self::default()
        }
    }

    async fn of_rocketmq(broker: &ringmq_client::Broker) -> Result<Self> {
        let rocketmq::Pending { timers, open_transactions, log_end } =
            rocketmq::pending(broker).await?;
        let is_out_of_routes = !perm::is_writable(rocketmq::permission(broker).await?);
        let log_end = Some(log_end);
        Ok(Self { is_out_of_routes, log_end, timers, open_transactions, ..Self::default() })
    }

    pub fn is_drained(&self, quiet_seconds: u64) -> bool {
        self.is_out_of_routes
            && self.quiet_seconds >= quiet_seconds
            && self.unread + self.timers + self.open_transactions == 0
    }
}

impl Admin {
    /// The replicas of one broker name, with the master first.
    pub(crate) async fn replicas_of(&self, broker: &str) -> Result<Vec<Node>> {
        let mut nodes = self.nodes().await?;
        let names = std::collections::BTreeSet::from_iter(
            named(&nodes, &[broker.into()])?.into_iter().map(|it| it.name.clone()),
        );
        if names.len() > 1 {
            return Err(Error::Invalid(format!(
                "{broker} is a cluster; name one of its brokers: {}",
                some(names)
            )));
        }
        nodes.retain(|node| names.contains(&node.name));
        Ok(nodes)
    }

    /// Plans to open or close a broker to producers. Its slaves change too, for a failover.
    pub(crate) async fn set_writable(
        &self,
        plan: &mut Plan,
        replicas: &[Node],
        is_wanted: bool,
    ) -> Result<()> {
        for node in replicas {
            let broker = self.broker(node).await?;
            let (permission, is_remote) = match broker.broker_stats(0).await {
                Err(error) if is_unsupported(&error) => {
                    (rocketmq::permission(&broker).await?, false)
                }
                stats => {
                    let is_set =
                        |it: &Setting| it.key == "brokerPermission" && it.source == "remote";
                    (stats?.permission, broker.settings().await?.iter().any(is_set))
                }
            };
            if perm::is_writable(permission) == is_wanted {
                continue;
            }
            let (value, step) = match is_wanted {
                true if is_remote => (String::new(), format!("put {node} back in")),
                true => ((permission | perm::WRITE).to_string(), format!("put {node} back in")),
                false => ((permission & !perm::WRITE).to_string(), format!("take {node} out of")),
            };
            plan.steps.push(format!("{step} the producers' routes"));
            let request = Command::request(UPDATE_BROKER_CONFIG)
                .with_body(format!("brokerPermission={value}"));
            plan.call(Phase::Open, &node.address, request);
        }
        Ok(())
    }

    pub async fn plan_drain(&self, broker: &str, undo: bool) -> Result<Plan> {
        let (replicas, mut plan) = (self.replicas_of(broker).await?, Plan::default());
        self.set_writable(&mut plan, &replicas, undo).await?;
        if undo || plan.steps.is_empty() {
            return Ok(plan);
        }
        let (metadata, name) = (self.metadata(Scope::All).await?.complete()?, &replicas[0].name);
        let brokers = self.brokers(0).await?;
        let takes_sends = |other: &Node| {
            let stats = stats_at(&brokers, &other.address);
            other.name != *name
                && other.is_master()
                && stats.is_none_or(|it| perm::is_writable(it.permission))
        };
        let (mut alone, mut ordered) = (Vec::new(), Vec::new());
        let own =
            metadata.hosts.iter().filter(|it| it.node.name == *name).flat_map(|it| &it.topics);
        for (topic, _) in own.filter(|(_, topic)| !topic.is_internal) {
            let mut writers = metadata.topic_hosts(topic);
            writers.retain(|(_, it)| it.config.is_writable());
            if writers.iter().any(|(host, _)| host.node.name == *name) {
                alone.extend(
                    writers.iter().all(|(host, _)| !takes_sends(&host.node)).then_some(topic),
                );
                ordered.extend(metadata.is_ordered(topic).then_some(topic));
            }
        }
        if !alone.is_empty() {
            plan.caution(format!("sends will fail to the {} that no other broker takes ({}); `ringmq topic balance` spreads them", count(alone.len() as u64, "topic"), some(alone)));
        }
        if !ordered.is_empty() {
            plan.caution(format!("the keys of ordered topics will move to other queues, and may overtake their earlier messages: {}", some(ordered)));
        }
        let partitions = metadata.census.partitions_on(&replicas[0]);
        if !partitions.is_empty() {
            let topics = some(partitions.iter().map(|it| it.0));
            plan.caution(format!("Kafka's partitions stay on {name}, and their producers go on writing there, so it is drained only once those have stopped: {topics}"));
        }
        plan.asks_first = true;
        plan.count("unread", self.drain_state(broker).await?.unread);
        Ok(plan)
    }

    pub async fn drain_state(&self, broker: &str) -> Result<DrainState> {
        let node = self.replicas_of(broker).await?.swap_remove(0);
        node.master()?;
        // A timer or a commit that is delivered in between is then counted at least once.
        let peer = self.broker(&node).await?;
        let mut state = match peer.broker_stats(600).await {
            Err(error) if is_unsupported(&error) => DrainState::of_rocketmq(&peer).await?,
            stats => DrainState::of(&stats?),
        };
        if (1..=MAX_TIMERS_TO_RECOUNT).contains(&state.timers) {
            let held = if_supported(peer.held_total().await)?;
            state.timers = held.map_or(state.timers, |held| held.timers);
        }
        if self.census(Topics::None).await?.serves_kafka(&node.cluster) {
            let census = self.census(Topics::All).await?;
            state.partitions = census.partitions_on(&node).iter().map(|it| u64::from(it.1)).sum();
        }
        let mut lagging = self.metadata_of(vec![node], Scope::Groups).await?.lagging_readers();
        state.unread = lagging.iter().map(Reader::unread).sum();
        lagging.truncate(MAX_LAGGING);
        Ok(DrainState { lagging, ..state })
    }
}
