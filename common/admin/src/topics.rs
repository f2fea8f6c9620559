//! Listing and showing topics.

use std::collections::BTreeMap;

use ringmq_cluster::perm;
use ringmq_cluster::retention::TopicRetention;
use ringmq_cluster::stats::{Backlog, GroupStats, Rate, TopicStats};
use ringmq_cluster::storage::TopicStorage;
use ringmq_records::name::{alias, has_alias, is_dlq_topic, is_internal_group};
use serde::Serialize;
use utoipa::ToSchema;

use crate::listing::{Keys, Row};
use crate::metadata::{ClusterMetadata, Scope};
use crate::nodes::if_supported;
use crate::{Access, Admin, List, Listing, Result, retention};

/// A topic, summed over all brokers.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct TopicRow {
    pub name: String,
    pub is_internal: bool,
    pub brokers: Vec<String>,
    /// The other brokers that have it, which are down. The figures leave them out.
    pub brokers_down: Vec<String>,
    /// The queues that the topic's permission leaves open to consumers.
    pub read_queues: u64,
    pub write_queues: u64,
    /// The messages that the topic holds now. Unknown on RocketMQ's brokers.
    pub messages: Option<u64>,
    pub received: Rate,
    pub groups: usize,
    /// The lag of the group that is furthest behind.
    pub lag: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TopicDetail {
    pub topic: TopicRow,
    /// The name for RocketMQ's clients, if they refuse the topic's own.
    pub alias: Option<String>,
    pub is_ordered: bool,
    /// What the topic keeps, in words, if that is known and the same on all of its brokers.
    pub retention: Option<String>,
    /// An estimate of its bytes on the masters' disks. Unknown on RocketMQ's brokers.
    pub local_bytes: Option<u64>,
    /// Its bytes in object storage. Recent messages are also among the local ones.
    pub remote_bytes: Option<u64>,
    pub placements: Vec<Placement>,
    pub queues: Vec<QueueRow>,
    pub readers: Vec<Reader>,
    pub warnings: Vec<String>,
}

/// A topic on one broker.
#[derive(Debug, Serialize, ToSchema)]
pub struct Placement {
    pub broker: String,
    pub read_queues: u32,
    pub write_queues: u32,
    pub access: Access,
    pub storage_class: String,
    pub attributes: BTreeMap<String, String>,
    /// What it keeps, in words. Like its bytes, that is unknown on RocketMQ's brokers.
    pub retention: Option<String>,
    pub local_bytes: Option<u64>,
    pub remote_bytes: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct QueueRow {
    /// Its number for Kafka's clients, if the cluster serves them.
    pub partition: Option<u32>,
    pub broker: String,
    pub queue_id: i32,
    pub min_offset: u64,
    /// The one that its next message gets.
    pub max_offset: u64,
    pub last_stored: Option<i64>,
}

/// One group's use of one topic, over all brokers.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Reader {
    pub group: String,
    pub topic: String,
    pub members: usize,
    /// None if the group's members keep their offsets themselves.
    pub lag: Option<Backlog>,
    pub delivered: Rate,
    /// That of the group's members, while it has any. What Kafka's are given is not known.
    pub protocol: Option<String>,
}

impl Reader {
    pub fn unread(&self) -> u64 {
        self.lag.map_or(0, |lag| lag.messages)
    }
}

impl TopicRow {
    fn add(&mut self, broker: &str, topic: &TopicStats) {
        let config = &topic.config;
        self.name.clone_from(&config.name);
        self.is_internal |= topic.is_internal;
        self.brokers.push(broker.into());
        self.read_queues +=
            u64::from(perm::is_readable(config.perm)) * u64::from(config.read_queues);
        self.write_queues +=
            u64::from(perm::is_writable(config.perm)) * u64::from(config.write_queues);
        self.messages =
            topic.messages.map(|own| own + self.messages.unwrap_or(0)).or(self.messages);
        self.received += topic.flow.unwrap_or_default().now;
    }
}

impl Row for TopicRow {
    fn keys(&self) -> Keys<'_> {
        let (rate, lag) = (self.received.messages, self.lag);
        Keys { name: &self.name, is_internal: self.is_internal, rate, lag }
    }
}

/// Each group's use of each topic, in the order of the groups and then of the topics.
pub(crate) fn readers<'a>(groups: impl Iterator<Item = &'a GroupStats>) -> Vec<Reader> {
    let mut readers = BTreeMap::<_, Reader>::new();
    for group in groups {
        for (topic, reading) in &group.topics {
            let name = &group.config.name;
            let new = || Reader { group: name.clone(), topic: topic.clone(), ..Reader::default() };
            let reader = readers.entry((name, topic)).or_insert_with(new);
            reader.members = reader.members.max(group.members);
            reader.protocol = reader.protocol.take().or(group.protocol.clone());
            reader.delivered += reading.flow.unwrap_or_default().now;
            reading.backlog.into_iter().for_each(|own| *reader.lag.get_or_insert_default() += own);
        }
    }
    readers.into_values().collect()
}

impl ClusterMetadata {
    pub(crate) fn users_readers(&self) -> Vec<Reader> {
        let groups = self.hosts.iter().flat_map(|host| host.groups.values());
        readers(groups.filter(|group| !is_internal_group(&group.config.name)))
    }

    /// The users' readers that have unread messages.
    pub(crate) fn lagging_readers(&self) -> Vec<Reader> {
        self.users_readers().into_iter().filter(|reader| reader.unread() > 0).collect()
    }

    pub(crate) fn topic_rows(&self) -> Vec<TopicRow> {
        let mut rows = BTreeMap::<&str, TopicRow>::new();
        for host in &self.hosts {
            for (name, topic) in &host.topics {
                rows.entry(name).or_default().add(&host.node.name, topic);
            }
        }
        for absent in &self.census.absent {
            let topics = self.census.catalogs[&absent.cluster].topics.keys();
            for name in topics.filter(|topic| self.census.holds(absent, topic)) {
                let is_internal = is_dlq_topic(name);
                let new = || TopicRow { name: name.clone(), is_internal, ..TopicRow::default() };
                rows.entry(name).or_insert_with(new).brokers_down.push(absent.name.clone());
            }
        }
        for reader in self.users_readers() {
            if let Some(row) = rows.get_mut(&*reader.topic) {
                (row.groups, row.lag) = (row.groups + 1, row.lag.max(reader.unread()));
            }
        }
        rows.into_values().collect()
    }
}

impl Admin {
    pub async fn topics(&self, listing: &Listing) -> Result<List<TopicRow>> {
        let metadata = self.metadata(Scope::All).await?;
        Ok(listing.of(metadata.topic_rows(), metadata.warnings()))
    }

    pub async fn topic(&self, name: &str) -> Result<TopicDetail> {
        let metadata = self.topic_metadata(name).await?;
        let (mut placements, mut queues) = (Vec::new(), Vec::new());
        let mut warnings = metadata.warnings();
        for (host, TopicStats { config, class, .. }) in metadata.topic_hosts(name) {
            let broker = self.broker(&host.node).await?;
            let storage =
                if_supported(broker.topic_storage(name, true).await).unwrap_or_else(|why| {
                    warnings.push(format!("the bytes on {} are left out: {why}", host.node.name));
                    None
                });
            let (storage, kept) = (storage.as_ref(), TopicRetention::of(&config.attributes));
            placements.push(Placement {
                broker: host.node.name.clone(),
                read_queues: config.read_queues,
                write_queues: config.write_queues,
                access: Access::of(config.perm),
                storage_class: class.clone(),
                attributes: config.attributes.clone(),
                retention: storage.map(|it| retention::describe(&kept, it.class_retention_millis)),
                local_bytes: storage.map(TopicStorage::local_bytes),
                remote_bytes: storage.map(TopicStorage::remote_bytes),
            });
            let stats = broker.topic_stats_table(name).await?;
            let numbers = metadata.census.partition_numbers(&host.node, name);
            queues.extend(stats.offset_table.0.into_iter().map(|(queue, stats)| QueueRow {
                partition: numbers.get(queue.queue_id as usize).copied(),
                broker: queue.broker_name,
                queue_id: queue.queue_id,
                min_offset: stats.min_offset,
                max_offset: stats.max_offset,
                last_stored: Some(stats.last_update_timestamp).filter(|&at| at > 0),
            }));
        }
        queues.sort_by_key(|it| it.partition.unwrap_or(u32::MAX));
        let first = placements.first().and_then(|it| it.retention.clone());
        let total = |bytes: fn(&Placement) -> Option<u64>| {
            placements.iter().filter_map(bytes).reduce(|sum, own| sum + own)
        };
        Ok(TopicDetail {
            retention: first.clone().filter(|_| placements.iter().all(|it| it.retention == first)),
            local_bytes: total(|it| it.local_bytes),
            remote_bytes: total(|it| it.remote_bytes),
            topic: metadata.topic_rows().pop().expect("it exists"),
            alias: has_alias(name).then(|| alias(name).into()),
            is_ordered: metadata.is_ordered(name),
            readers: metadata.users_readers(),
            warnings,
            placements,
            queues,
        })
    }
}
