//! Making the catalog's rows: placing queues in logs, giving out ids, and the
//! form in which log 0 stores them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringmq_cluster::attributes::{DEDUP_WINDOW, STORAGE_CLASS};
use ringmq_cluster::perm;
use ringmq_config::BrokerConfig;
use ringmq_records::{Excerpt, name};
use ringmq_remoting::body::{SubscriptionGroupConfig, TopicConfig};
use ringmq_store::{GroupId, LogId, Now, OpenLog, OsDisk, QueueId, Store};
use serde::{Deserialize, Serialize};

use super::topic::{check_attributes, has_priorities, window_of};
use super::{Catalog, Entry, FormerReaders, Group, Mode, Place, Topic};
use crate::StartError;
use crate::mail::Waiter;
use crate::rejection::Rejection;

pub(super) const TOPIC_KEY: &str = "topic/";
pub(super) const GROUP_KEY: &str = "group/";
/// The next queue id of each log, so that no deleted topic's ids are given out again.
const NEXT_QUEUES_KEY: &str = "next-queues";
/// The same for groups.
const NEXT_GROUP_KEY: &str = "next-group";
/// Keeps a topic's row well inside one of log 0's frames.
const MAX_QUEUES_IN_TOPIC: u32 = 65_536;
/// What RocketMQ gives the topic named after the cluster.
const CLUSTER_TOPIC_QUEUES: u32 = 16;

#[derive(Clone)]
pub(crate) enum Row {
    Topic(Arc<Topic>),
    Group(Arc<Group>),
}

#[derive(Serialize, Deserialize)]
struct StoredTopic {
    config: TopicConfig,
    class: String,
    /// The log and the queue id of each queue.
    queues: Vec<(u16, u32)>,
}

#[derive(Serialize, Deserialize)]
struct StoredGroup {
    id: u32,
    config: SubscriptionGroupConfig,
    #[serde(default)]
    modes: BTreeMap<String, Mode>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
}

impl Row {
    /// The key and the value in log 0.
    pub(crate) fn encode(&self) -> (String, Vec<u8>) {
        let (key, value) = match self {
            Self::Topic(topic) => {
                let queues =
                    topic.places.iter().map(|place| (place.log.0, place.queue.0)).collect();
                let stored = StoredTopic {
                    config: topic.config.clone(),
                    class: topic.class.clone(),
                    queues,
                };
                (format!("{TOPIC_KEY}{}", topic.config.topic_name), serde_json::to_vec(&stored))
            }
            Self::Group(group) => {
                let stored = StoredGroup {
                    id: group.id.0,
                    config: group.config.clone(),
                    modes: group.modes.clone(),
                    deleted: group.is_deleted,
                };
                (format!("{GROUP_KEY}{}", group.config.group_name), serde_json::to_vec(&stored))
            }
        };
        (key, value.expect("its maps have text keys"))
    }

    /// `None` for a row that is the store's own.
    pub(super) fn decode(key: &[u8], value: &[u8]) -> Option<serde_json::Result<Self>> {
        if key.starts_with(TOPIC_KEY.as_bytes()) {
            return Some(serde_json::from_slice(value).map(
                |StoredTopic { config, class, queues }| {
                    let place = |&(log, queue)| Place { log: LogId(log), queue: QueueId(queue) };
                    Self::Topic(Arc::new(Topic::new(
                        config,
                        class,
                        queues.iter().map(place).collect(),
                    )))
                },
            ));
        }
        let group = |StoredGroup { id, config, modes, deleted }| {
            Self::Group(Arc::new(Group { id: GroupId(id), config, modes, is_deleted: deleted }))
        };
        key.starts_with(GROUP_KEY.as_bytes()).then(|| serde_json::from_slice(value).map(group))
    }
}

/// The logs of one storage class, which take new queues in turn.
#[derive(Default)]
struct ClassLogs {
    logs: Vec<LogId>,
    turn: usize,
}

/// Planning a row changes nothing. Its ids are [reserved](Self::reserve) before it is written, since
/// a write that fails may still be kept, and its queues are [counted](Self::count) once it is stored.
#[derive(Default)]
pub(crate) struct Editor {
    classes: HashMap<String, ClassLogs>,
    next_queue: HashMap<LogId, u32>,
    next_group: u32,
    /// Over all topics.
    queues_placed: usize,
    pub former_readers: FormerReaders,
}

/// The topics that follow the broker's settings, and that no request may change.
fn built_in_topics(config: &BrokerConfig) -> impl Iterator<Item = TopicConfig> {
    let topic = |name: &str, queues, is_usable: bool| TopicConfig {
        perm: if is_usable { perm::ALL } else { perm::INHERIT },
        ..TopicConfig::new(name, queues)
    };
    let template = topic(name::AUTO_CREATE_TOPIC, config.default_topic_queue_nums, true);
    let cluster =
        topic(&config.broker_cluster_name, CLUSTER_TOPIC_QUEUES, config.cluster_topic_enable);
    let broker = topic(&config.broker_name, 1, config.broker_topic_enable);
    let broker = Some(broker).filter(|_| config.broker_name != config.broker_cluster_name);
    let replies = TopicConfig::new(name::reply_topic(&config.broker_cluster_name), 1);
    let traces =
        config.trace_topic_enable.then(|| TopicConfig::new(&config.msg_trace_topic_name, 1));
    let template = config.auto_create_topic_enable.then_some(template);
    [template, Some(cluster), broker, Some(replies), traces].into_iter().flatten()
}

impl Editor {
    /// It knows no row yet.
    pub(crate) fn for_logs<W>(logs: &[OpenLog<OsDisk, W>], config: &BrokerConfig) -> Self {
        let mut editor = Self::default();
        for open in logs {
            let class = editor.classes.entry(config.storage_classes[open.class].name.clone());
            class.or_default().logs.push(open.log.id());
            // A repair may have lost a row whose queue or group the log still knows.
            let (queue, group) = open.log.unused_ids();
            editor.next_queue.insert(open.log.id(), queue.0);
            editor.next_group = editor.next_group.max(group.0);
        }
        editor
    }

    pub(super) fn for_trial(config: &BrokerConfig) -> Self {
        let logs = || ClassLogs { logs: vec![LogId::CATALOG], ..ClassLogs::default() };
        let classes = config.storage_classes.iter().map(|class| (class.name.clone(), logs()));
        Self { classes: classes.collect(), ..Self::default() }
    }

    /// Reads the catalog from a store that has just been opened, and brings its
    /// built-in topics in line with `config`. Also returns the queues of deleted topics
    /// that their logs have not yet dropped.
    pub(crate) fn load(
        store: &mut Store<OsDisk, Waiter>,
        config: &BrokerConfig,
    ) -> Result<(Self, Catalog, Vec<Place>), StartError> {
        let mut editor = Self::for_logs(&store.logs, config);
        let (mut catalog, mut used_at_deletion) = (Catalog::default(), Vec::new());
        for (key, value) in store.catalog.rows("") {
            let bad_row =
                |cause| StartError::Catalog { key: String::from_utf8_lossy(key).into(), cause };
            if let Some(row) = Row::decode(key, value) {
                let row = row.map_err(|error| bad_row(error.to_string()))?;
                editor.account_for(&row).map_err(bad_row)?;
                catalog.insert(row);
            } else if let Some(entry) = Entry::decode(key, Some(value)) {
                catalog.register(entry.map_err(bad_row)?);
            } else if key == NEXT_QUEUES_KEY.as_bytes() {
                used_at_deletion =
                    serde_json::from_slice(value).map_err(|error| bad_row(error.to_string()))?;
            } else if key == FormerReaders::KEY.as_bytes() {
                editor.former_readers =
                    serde_json::from_slice(value).map_err(|error| bad_row(error.to_string()))?;
            } else if key == NEXT_GROUP_KEY.as_bytes() {
                let next = serde_json::from_slice(value).map_err(|it| bad_row(it.to_string()))?;
                editor.next_group = editor.next_group.max(next);
            }
        }
        for &(log, used) in &used_at_deletion {
            editor
                .next_queue
                .entry(LogId(log))
                .and_modify(|next: &mut u32| *next = (*next).max(used));
        }
        let deleted = undropped(store, &catalog, &used_at_deletion);
        let mut rows = Vec::new();
        for topic in built_in_topics(config) {
            let row = editor.topic(&catalog, topic, config);
            let row = row.map_err(|rejection| StartError::BuiltInTopic(rejection.remark))?;
            rows.extend(row.as_ref().map(Row::encode));
            row.into_iter().for_each(|row| editor.insert(&mut catalog, row));
        }
        warn_of_ignored_attributes(&catalog);
        store.catalog.put_blocking(rows, Now::read())?;
        if !config.auto_create_topic_enable {
            catalog.topics.remove_mut(name::AUTO_CREATE_TOPIC);
        }
        Ok((editor, catalog, deleted))
    }

    /// Takes a row that is stored.
    fn account_for(&mut self, row: &Row) -> Result<(), String> {
        if let Row::Topic(topic) = row {
            if let Some(place) =
                topic.places.iter().find(|it| !self.next_queue.contains_key(&it.log))
            {
                return Err(format!("log {} is not listed", place.log));
            }
            self.classes.get(&topic.class).ok_or("its class has no logs")?;
        }
        self.reserve(row);
        self.count(row, None);
        Ok(())
    }

    /// No later row gets the ids of this one.
    pub(crate) fn reserve(&mut self, row: &Row) {
        match row {
            Row::Group(group) => self.next_group = self.next_group.max(group.id.0 + 1),
            Row::Topic(topic) => {
                for Place { log, queue } in &topic.places {
                    let next = self.next_queue.entry(*log).or_default();
                    *next = (*next).max(queue.0 + 1);
                }
            }
        }
    }

    /// Counts the queues that the row adds to those in `catalog`, which does not have it yet.
    pub(crate) fn count(&mut self, row: &Row, catalog: Option<&Catalog>) {
        let Row::Topic(topic) = row else { return };
        let current = catalog.and_then(|catalog| catalog.topic(&topic.config.topic_name));
        let had = current.map_or(0, |current| current.places.len());
        let added = topic.places.len() - had;
        self.queues_placed += added;
        let class = self.classes.get_mut(&topic.class).expect("a topic's class has logs");
        class.turn += match stays_in_one_log(&topic.config) {
            true => usize::from(had == 0 && added > 0),
            false => added,
        };
    }

    /// For a row that is stored before the broker serves anyone.
    pub(super) fn insert(&mut self, catalog: &mut Catalog, row: Row) {
        self.reserve(&row);
        self.count(&row, Some(catalog));
        catalog.insert(row);
    }

    pub(crate) fn is_built_in(topic: &str, config: &BrokerConfig) -> bool {
        name::is_system_topic(topic)
            || topic == config.broker_name
            || topic == config.broker_cluster_name
            || config.trace_topic_enable && topic == config.msg_trace_topic_name
            || topic == name::reply_topic(&config.broker_cluster_name)
    }

    /// The row that must be stored before a topic's is removed, and then that one's key.
    pub(crate) fn deletion(&self, topic: &str) -> ((&'static str, Vec<u8>), String) {
        let next: Vec<_> = self.next_queue.iter().map(|(log, next)| (log.0, *next)).collect();
        let next = serde_json::to_vec(&next).expect("they are numbers");
        ((NEXT_QUEUES_KEY, next), format!("{TOPIC_KEY}{topic}"))
    }

    /// The same for a group that goes with its offsets.
    pub(crate) fn group_deletion(&self, group: &str) -> ((&'static str, Vec<u8>), String) {
        ((NEXT_GROUP_KEY, self.next_group.to_string().into()), format!("{GROUP_KEY}{group}"))
    }

    /// The row that deletes a group and keeps its offsets. `None` if there is no such group.
    pub(crate) fn retire_group(
        catalog: &Catalog,
        name: &str,
        config: &BrokerConfig,
    ) -> Result<Option<Row>, Rejection> {
        if catalog.deleted_groups.size() >= config.max_groups {
            return Err(Rejection::system(
                "the broker keeps the offsets of maxGroups deleted groups already; delete this \
                 one with its offsets",
            ));
        }
        Ok(catalog.group(name).map(|group| {
            let (config, modes) = (SubscriptionGroupConfig::new(name), BTreeMap::new());
            Row::Group(Arc::new(Group { id: group.id, config, modes, is_deleted: true }))
        }))
    }

    pub(crate) fn deleted(&mut self, topic: &Topic) {
        self.queues_placed -= topic.places.len();
    }

    /// The row that creates or updates a topic. `None` if nothing would change.
    pub(crate) fn topic(
        &self,
        catalog: &Catalog,
        topic: TopicConfig,
        config: &BrokerConfig,
    ) -> Result<Option<Row>, Rejection> {
        let current = catalog.topic(&topic.topic_name).map(Arc::as_ref);
        if current.is_some_and(|current| current.config == topic) {
            return Ok(None);
        }
        check_attributes(&topic, current)?;
        let class = class_of(&topic, current, config)?;
        let mut places = current.map(|current| current.places.clone()).unwrap_or_default();
        let added = (topic.queue_count() as usize).saturating_sub(places.len());
        if topic.queue_count() > MAX_QUEUES_IN_TOPIC {
            let remark = format!("a topic has at most {MAX_QUEUES_IN_TOPIC} queues on one broker");
            return Err(Rejection::invalid(remark));
        }
        if current.is_none() && catalog.topics().len() >= config.max_topics {
            return Err(over_limit("topics", "maxTopics", config.max_topics));
        }
        if added > 0 && self.queues_placed + added > config.max_queues {
            return Err(over_limit("queues", "maxQueues", config.max_queues));
        }
        catalog.room_for_topic(&topic, added)?;
        let is_spread = places.iter().any(|place| place.log != places[0].log);
        if window_of(&topic).is_some() && is_spread {
            return Err(Rejection::invalid(format!(
                "{DEDUP_WINDOW} needs all queues in one log, and this topic's are in several; \
                 create a new topic with that attribute"
            )));
        }
        let ClassLogs { logs, turn } = &self.classes[&class];
        let mut next_queue = self.next_queue.clone();
        for turn in *turn..turn + added {
            let first = places.first().map(|first| first.log).filter(|_| stays_in_one_log(&topic));
            let log = first.unwrap_or(logs[turn % logs.len()]);
            let next = next_queue.entry(log).or_default();
            places.push(Place { log, queue: QueueId(*next) });
            *next += 1;
        }
        Ok(Some(Row::Topic(Arc::new(Topic::new(topic, class, places)))))
    }

    /// The row that creates or updates a group. `None` if nothing would change.
    pub(crate) fn group(
        &self,
        catalog: &Catalog,
        group: SubscriptionGroupConfig,
        config: &BrokerConfig,
    ) -> Result<Option<Row>, Rejection> {
        name::check_group(&group.group_name)?;
        let current = catalog.group(&group.group_name);
        group
            .settings()
            .check_attributes(current.map(|it| it.config.settings()).as_ref())
            .map_err(Rejection::invalid)?;
        if current.is_none() {
            catalog.room_for_group(&group.group_name)?;
        }
        let modes = current.map(|current| current.modes.clone()).unwrap_or_default();
        let id = match current {
            Some(current) if current.config == group => return Ok(None),
            Some(current) => current.id,
            None if catalog.groups().len() >= config.max_groups => {
                return Err(over_limit("consumer groups", "maxGroups", config.max_groups));
            }
            None => catalog.offsets_of(&group.group_name).unwrap_or(GroupId(self.next_group)),
        };
        Ok(Some(Row::Group(Arc::new(Group { id, config: group, modes, is_deleted: false }))))
    }
}

/// Earlier versions stored any attribute.
fn warn_of_ignored_attributes(catalog: &Catalog) {
    let of_topics = catalog
        .topics()
        .map(|topic| &topic.config)
        .map(|topic| topic.settings())
        .flat_map(|topic| topic.attributes_missing_from(&topic.without_ignored_attributes()));
    let mut all =
        of_topics.chain(catalog.groups().flat_map(|it| it.config.settings().ignored_attributes()));
    if let Some(first) = all.next() {
        let (count, first) = (1 + all.count(), first.escape_debug());
        tracing::warn!("{count} stored attributes have no effect, such as {first}; remove them");
    }
}

/// The queues that existed at the last deletion, have no topic, and are not dropped.
fn undropped(store: &Store<OsDisk, Waiter>, catalog: &Catalog, used: &[(u16, u32)]) -> Vec<Place> {
    let live: HashSet<_> = catalog.topics().flat_map(|topic| &topic.places).collect();
    let mut places = Vec::new();
    for OpenLog { log, .. } in &store.logs {
        let used = used.iter().find(|(id, _)| *id == log.id().0).map_or(0, |&(_, used)| used);
        let all = (0..used).map(|queue| Place { log: log.id(), queue: QueueId(queue) });
        places.extend(all.filter(|place| !live.contains(place) && !log.is_dropped(place.queue)));
    }
    places
}

/// Priorities hold across logs too, but each change of log costs a pop a hop.
fn stays_in_one_log(topic: &TopicConfig) -> bool {
    window_of(topic).is_some() || has_priorities(topic)
}

fn class_of(
    topic: &TopicConfig,
    current: Option<&Topic>,
    config: &BrokerConfig,
) -> Result<String, Rejection> {
    match (topic.attributes.get(STORAGE_CLASS), current) {
        (Some(asked), Some(current)) if *asked != current.class => {
            Err(Rejection::invalid(format!(
                "the topic is in the storage class {}, and keeps it for life; create a new topic",
                current.class
            )))
        }
        (_, Some(current)) => Ok(current.class.clone()),
        (Some(asked), None) => {
            config.class_named(asked).map(|class| class.name.clone()).ok_or_else(|| {
                let known: Vec<_> =
                    config.storage_classes.iter().map(|class| class.name.as_str()).collect();
                let (asked, known) = (Excerpt::of(asked), known.join(", "));
                Rejection::invalid(format!(
                    "there is no storage class {asked}; this broker has: {known}"
                ))
            })
        }
        (None, None) => Ok(config.class_for_topic(&topic.topic_name).name.clone()),
    }
}

fn over_limit(what: &str, key: &str, limit: usize) -> Rejection {
    Rejection::system(format!(
        "the broker has room for {limit} {what}; raise {key}, or add a broker"
    ))
}
