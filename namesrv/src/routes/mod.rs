//! Which brokers are alive, and which topics they hold. A plain state machine: time is an argument.
//!
//! Invariant: every route names a broker name with at least one live member.

mod epochs;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_cluster::perm;
use ringmq_records::Excerpt;
use ringmq_remoting::body::{
    BrokerData, ClusterInfo, DataVersion, MASTER_ID, QueueData, TopicConfigTable, TopicList,
    TopicRouteData,
};
use tracing::{info, warn};

use self::epochs::Epochs;
use self::topics::{MAX_ROUTES, Queues, Topics};

const MAX_BROKERS: usize = 4096;
/// Java brokers register some topics that clients could not create, so only the length is checked.
const MAX_NAME_BYTES: usize = 512;

/// Rises with each connection accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConnectionId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RouteError {
    #[error("{0} is empty, or longer than {MAX_NAME_BYTES} bytes")]
    Name(Excerpt),
    #[error("this name server has {MAX_BROKERS} brokers, the most that it takes")]
    TooManyBrokers,
    #[error("this name server takes {MAX_ROUTES} pairs of topic and broker; delete unused topics")]
    TooManyRoutes,
    #[error("this name server does not know the broker yet; register all of its topics first")]
    PartialFirstRegistration,
    #[error("{0} holds this broker name and id, with a later state version")]
    Superseded(Excerpt),
    #[error(
        "this master's epoch {epoch} is over, as its group has reached epoch {highest}; \
         it can register again as a slave, or once it is promoted"
    )]
    OldEpoch { epoch: i64, highest: i64 },
    #[error("this broker has since registered over a newer connection")]
    OldConnection,
    #[error("no broker named {0} is registered")]
    UnknownBroker(Excerpt),
}

#[derive(Clone, Debug)]
pub(crate) struct Registration<'a> {
    pub cluster: &'a str,
    pub name: &'a str,
    pub id: u64,
    pub address: &'a str,
    pub ha_address: &'a str,
    /// Whether a slave would stand in for its master. `None` from RocketMQ 4, which never says.
    pub acts_as_master: Option<bool>,
    /// Only from ringmq, whose state version is then an epoch of this store.
    pub store_id: Option<u64>,
    pub timeout: Duration,
    pub connection: ConnectionId,
    pub table: TopicConfigTable,
}

/// One broker process.
#[derive(Debug)]
pub(crate) struct Member {
    pub address: String,
    pub ha_address: String,
    version: DataVersion,
    connection: ConnectionId,
    timeout: Duration,
    last_heard: Instant,
}

/// The brokers of one name: a master and its slaves.
#[derive(Debug, Default)]
struct Group {
    cluster: String,
    acts_as_master: bool,
    members: BTreeMap<u64, Member>,
    epochs: Epochs,
}

#[derive(Debug, Default)]
pub(crate) struct Routes {
    groups: BTreeMap<Arc<str>, Group>,
    topics: Topics,
}

impl Routes {
    /// Adds and updates topics. One that a registration leaves out stays, as it may be a partial one.
    pub fn register(&mut self, now: Instant, broker: Registration<'_>) -> Result<(), RouteError> {
        self.admit(&broker)?;
        let Registration { name, id, address, table, .. } = broker;
        let key = self.key(name).unwrap_or_else(|| name.into());
        let group = self.groups.entry(key.clone()).or_default();
        group.cluster = broker.cluster.into();
        group.acts_as_master = broker.acts_as_master == Some(true);
        let epoch = table.data_version.state_version;
        if let Some(store_id) = broker.store_id {
            group.epochs.note(store_id, epoch);
        }
        // A slave that becomes the master comes back under another id.
        group.members.retain(|&other, member| other == id || member.address != address);
        let member = Member {
            address: address.into(),
            ha_address: broker.ha_address.into(),
            version: table.data_version,
            connection: broker.connection,
            timeout: broker.timeout,
            last_heard: now,
        };
        let has_news = match group.members.insert(id, member) {
            Some(old) if old.address == address => old.version != table.data_version,
            Some(old) if old.version.state_version < epoch => {
                info!("broker {name:?} id {id} passed from {:?} to {address:?}", old.address);
                true
            }
            Some(old) => {
                warn!(
                    "broker {name:?} id {id} moved from {:?} to {address:?}; \
                     if both are running, give each its own brokerName",
                    old.address
                );
                true
            }
            None => {
                info!("broker {name:?} id {id} registered from {address:?}");
                true
            }
        };

        let leads = group.members.keys().next() == Some(&id);
        if id == MASTER_ID || leads && broker.acts_as_master.is_some() {
            let allowed = if id != MASTER_ID && group.acts_as_master { !perm::WRITE } else { !0 };
            for (topic, config) in &table.topic_config_table {
                // A mere refresh must not undo an operator's change of permission.
                if has_news || !self.topics.has(topic, name) {
                    self.topics.set(topic, &key, Queues::of_topic(config, allowed));
                }
            }
        }
        Ok(())
    }

    /// Refuses before anything is changed, so that a registration counts whole or not at all.
    fn admit(&self, broker: &Registration<'_>) -> Result<(), RouteError> {
        let topics = &broker.table.topic_config_table;
        [broker.cluster, broker.name, broker.address].into_iter().try_for_each(check_name)?;
        if !broker.ha_address.is_empty() {
            check_name(broker.ha_address)?;
        }
        topics.keys().try_for_each(|topic| check_name(topic))?;
        let group = self.groups.get(broker.name);
        if let (Some(group), Some(store_id)) = (group, broker.store_id) {
            let epoch = broker.table.data_version.state_version;
            if broker.id == MASTER_ID
                && let Some(highest) = group.epochs.highest(store_id)
                && epoch < highest
            {
                return Err(RouteError::OldEpoch { epoch, highest });
            }
            // A partition can deliver a request long after its sender has given up on it.
            if group.members.values().any(|member| {
                member.address == broker.address && member.connection > broker.connection
            }) {
                return Err(RouteError::OldConnection);
            }
        }
        match group.and_then(|group| group.members.get(&broker.id)) {
            // Taking this would record a data version for a table that we never saw.
            None if topics.len() == 1 => return Err(RouteError::PartialFirstRegistration),
            None if self.members().count() >= MAX_BROKERS => {
                return Err(RouteError::TooManyBrokers);
            }
            Some(current)
                if current.address != broker.address
                    && current.version.state_version > broker.table.data_version.state_version =>
            {
                return Err(RouteError::Superseded(Excerpt::of(&current.address)));
            }
            _ => {}
        }
        self.topics
            .check_room(topics.keys().filter(|topic| !self.topics.has(topic, broker.name)).count())
    }

    /// Notes that a broker is alive, and returns the data version that it last registered.
    pub fn heard_from(&mut self, now: Instant, name: &str, address: &str) -> Option<DataVersion> {
        let member = self
            .groups
            .get_mut(name)?
            .members
            .values_mut()
            .find(|member| member.address == address)?;
        member.last_heard = now;
        Some(member.version)
    }

    pub fn unregister(&mut self, name: &str, address: &str) {
        self.remove("it unregistered", |group, member| group == name && member.address == address);
    }

    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.remove("its connection closed", |_, member| member.connection == connection);
    }

    /// Drops the brokers that have been silent for too long, and returns their connections.
    pub fn expire(&mut self, now: Instant) -> Vec<ConnectionId> {
        self.remove("it fell silent", |_, member| {
            now.duration_since(member.last_heard) > member.timeout
        })
    }

    fn remove(&mut self, why: &str, is_gone: impl Fn(&str, &Member) -> bool) -> Vec<ConnectionId> {
        let mut connections = Vec::new();
        self.groups.retain(|name, group| {
            let before = connections.len();
            group.members.retain(|id, member| {
                let is_gone = is_gone(name, member);
                if is_gone {
                    info!("broker {name:?} id {id} at {:?} is out: {why}", member.address);
                    connections.push(member.connection);
                }
                !is_gone
            });
            if group.members.is_empty() {
                self.topics.remove_broker(name);
            } else if connections.len() > before
                && group.acts_as_master
                && !group.members.contains_key(&MASTER_ID)
            {
                self.topics.change_perm(name, |perm| perm & !perm::WRITE);
            }
            !group.members.is_empty()
        });
        connections
    }

    pub fn register_topic(&mut self, topic: &str, queues: &[QueueData]) -> Result<(), RouteError> {
        check_name(topic)?;
        let key = |data: &QueueData| {
            self.key(&data.broker_name)
                .ok_or_else(|| RouteError::UnknownBroker(Excerpt::of(&data.broker_name)))
        };
        let keys = queues.iter().map(key).collect::<Result<Vec<_>, _>>()?;
        self.topics.check_room(keys.iter().filter(|key| !self.topics.has(topic, key)).count())?;
        for (key, data) in keys.iter().zip(queues) {
            self.topics.set(topic, key, Queues::of_route(data));
        }
        Ok(())
    }

    /// Deletes the topic's routes to the brokers of one cluster, or of all.
    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        let in_cluster =
            |name: &str| cluster.is_none_or(|cluster| self.groups[name].cluster == cluster);
        self.topics.remove_topic(topic, in_cluster);
    }

    pub fn delete_topic_of(&mut self, topic: &str, broker_name: &str) {
        self.topics.remove_topic(topic, |name| name == broker_name);
    }

    /// Returns how many topics the broker has. Lasts until it registers a change to them.
    pub fn set_writable(&mut self, name: &str, writable: bool) -> usize {
        self.topics
            .change_perm(name, |perm| if writable { perm::READ_WRITE } else { perm & !perm::WRITE })
    }

    pub fn route(&self, topic: &str) -> Option<TopicRouteData> {
        let queue_datas = self.topics.queue_datas(topic)?;
        let broker_datas =
            queue_datas.iter().filter_map(|data| self.broker(&data.broker_name)).collect();
        Some(TopicRouteData { broker_datas, queue_datas, ..TopicRouteData::default() })
    }

    pub fn broker(&self, name: &str) -> Option<BrokerData> {
        self.groups.get(name).map(|group| BrokerData {
            broker_addrs: group
                .members
                .iter()
                .map(|(&id, member)| (id, member.address.clone()))
                .collect(),
            broker_name: name.into(),
            cluster: group.cluster.clone(),
        })
    }

    pub fn master(&self, name: &str) -> Option<&Member> {
        self.groups.get(name)?.members.get(&MASTER_ID)
    }

    pub fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for broker in self.groups.keys().filter_map(|name| self.broker(name)) {
            info.cluster_addr_table
                .entry(broker.cluster.clone())
                .or_default()
                .insert(broker.broker_name.clone());
            info.broker_addr_table.insert(broker.broker_name.clone(), broker);
        }
        info
    }

    /// The topics whose system flag passes a test on some broker.
    pub fn topics_by_flag(&self, wanted: impl Fn(i32) -> bool) -> TopicList {
        self.topics.list(|_, queues| wanted(queues.sys_flag))
    }

    pub fn topics_of_cluster(&self, cluster: &str) -> TopicList {
        self.topics.list(|name, _| self.groups[name].cluster == cluster)
    }

    /// The topics named after clusters and brokers, and a broker that knows the other system ones.
    pub fn system_topics(&self) -> TopicList {
        let info = self.cluster_info();
        TopicList {
            broker_addr: self.members().next().map(|member| member.address.clone()),
            topic_list: info
                .cluster_addr_table
                .into_keys()
                .chain(info.broker_addr_table.into_keys())
                .collect(),
        }
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.groups.values().flat_map(|group| group.members.values())
    }

    /// The one copy of a broker name that all of its routes share.
    fn key(&self, name: &str) -> Option<Arc<str>> {
        self.groups.get_key_value(name).map(|(key, _)| key.clone())
    }
}

fn check_name(name: &str) -> Result<(), RouteError> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err(RouteError::Name(Excerpt::of(name))),
    }
}
