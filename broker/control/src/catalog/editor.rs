//! Planning the catalog's rows: placing queues in logs, and giving out ids.

use std::sync::Arc;

use foldhash::HashMap;
use ringmq_cluster::attributes::{self, DEDUP_WINDOW, STORAGE_CLASS};
use ringmq_cluster::retention::TopicRetention;
use ringmq_cluster::{GroupSettings, TopicSettings};
use ringmq_config::BrokerConfig;
use ringmq_engine::catalog::{Catalog, Group, Row, Topic};
use ringmq_engine::{Error, ErrorKind, QueueRef};
use ringmq_records::{Excerpt, name};
use ringmq_store::{GroupId, LogId, OpenLog, OsDisk, QueueId};

use super::former_readers::FormerReaders;

/// The row with the next queue id of each log, so that no deleted topic's ids are given out again.
pub(super) const NEXT_QUEUES_KEY: &str = "next-queues";
/// The row with the next group id, so that no deleted group's id is given out again.
pub(super) const NEXT_GROUP_KEY: &str = "next-group";
/// Keeps a topic's row well inside one of log 0's commit frames.
const MAX_QUEUES_IN_TOPIC: u32 = 65_536;

/// The logs of one storage class, which take new queues in turn.
#[derive(Default)]
struct ClassLogs {
    logs: Vec<LogId>,
    turn: usize,
}

/// Planning a row changes nothing. Its ids are reserved before it is written, since a write that
/// fails may still be kept, and its queues are counted once it is stored.
#[derive(Default)]
pub struct Editor {
    classes: HashMap<String, ClassLogs>,
    pub(super) next_queue: HashMap<LogId, u32>,
    pub(super) next_group: u32,
    /// Over all topics.
    pub(super) queues_placed: usize,
    pub(super) former_readers: FormerReaders,
}

impl Editor {
    /// An editor that knows no row yet.
    pub(super) fn for_logs<W>(logs: &[OpenLog<OsDisk, W>], config: &BrokerConfig) -> Self {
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

    /// Refuses a stored row that names a log or a class that the store lacks.
    pub(super) fn check_stored(&self, row: &Row) -> Result<(), String> {
        let Row::Topic(topic) = row else { return Ok(()) };
        if let Some(queue) = topic.queues.iter().find(|it| !self.next_queue.contains_key(&it.log)) {
            return Err(format!("log {} is not listed", queue.log));
        }
        self.classes.get(&topic.class).map(drop).ok_or_else(|| "its class has no logs".into())
    }

    /// No later row gets the ids of this one.
    pub(super) fn reserve(&mut self, row: &Row) {
        match row {
            Row::Group(group) => self.next_group = self.next_group.max(group.id.0 + 1),
            Row::Topic(topic) => {
                for QueueRef { log, id } in &topic.queues {
                    let next = self.next_queue.entry(*log).or_default();
                    *next = (*next).max(id.0 + 1);
                }
            }
        }
    }

    /// Counts the queues that the row adds to those in `catalog`, which does not have it yet.
    pub(super) fn count(&mut self, row: &Row, catalog: &Catalog) {
        let Row::Topic(topic) = row else { return };
        let had = catalog.topic(topic.name()).map_or(0, |current| current.queues.len());
        let added = topic.queues.len().saturating_sub(had);
        self.queues_placed += added;
        let class = self.classes.get_mut(&topic.class).expect("a topic's class has logs");
        class.turn += match stays_in_one_log(topic) {
            true => usize::from(had == 0 && added > 0),
            false => added,
        };
    }

    /// Takes a row that is stored before the broker serves anyone.
    pub(super) fn insert(&mut self, catalog: &mut Catalog, row: Row) {
        self.reserve(&row);
        self.count(&row, catalog);
        catalog.insert(row);
    }

    /// The row that creates or updates a topic. `None` if nothing would change.
    pub(super) fn topic(
        &self,
        catalog: &Catalog,
        settings: TopicSettings,
        config: &BrokerConfig,
    ) -> Result<Option<Row>, Error> {
        let current = catalog.topic(&settings.name).map(Arc::as_ref);
        if current.is_some_and(|current| current.settings == settings) {
            return Ok(None);
        }
        if current.is_none() {
            check_new_name(catalog, &settings.name)?;
        }
        check_attributes(&settings, current)?;
        let class = class_of(&settings, current, config)?;
        let mut queues = current.map(|current| current.queues.clone()).unwrap_or_default();
        let added = (settings.queue_count() as usize).saturating_sub(queues.len());
        if settings.queue_count() > MAX_QUEUES_IN_TOPIC {
            let why = format!("a topic has at most {MAX_QUEUES_IN_TOPIC} queues on one broker");
            return Err(Error::invalid(why));
        }
        if current.is_none() && catalog.topics().len() >= config.max_topics {
            return Err(over_limit("topics", "maxTopics", config.max_topics));
        }
        if added > 0 && self.queues_placed + added > config.max_queues {
            return Err(over_limit("queues", "maxQueues", config.max_queues));
        }
        let topic = Topic::new(settings, class, Vec::new());
        let most = config.max_message_size;
        if topic.max_message_bytes.is_some_and(|bytes| bytes as usize > most)
            && topic.max_message_bytes != current.and_then(|current| current.max_message_bytes)
        {
            return Err(Error::invalid(format!(
                "{} may be at most {most}; raise maxMessageSize on the brokers first",
                attributes::MAX_MESSAGE_BYTES
            )));
        }
        if topic.dedup_millis.is_some() && queues.iter().any(|queue| queue.log != queues[0].log) {
            return Err(Error::invalid(format!(
                "{DEDUP_WINDOW} needs all queues in one log, and this topic's are in several; \
                 create a new topic with that attribute"
            )));
        }
        let ClassLogs { logs, turn } = &self.classes[&topic.class];
        let mut next_queue = self.next_queue.clone();
        for turn in *turn..turn + added {
            let first = queues.first().map(|first| first.log).filter(|_| stays_in_one_log(&topic));
            let log = first.unwrap_or(logs[turn % logs.len()]);
            let next = next_queue.entry(log).or_default();
            queues.push(QueueRef { log, id: QueueId(*next) });
            *next += 1;
        }
        Ok(Some(Row::Topic(Arc::new(Topic::new(topic.settings, topic.class, queues)))))
    }

    /// The row that creates or updates a group. `None` if nothing would change.
    pub(super) fn group(
        &self,
        catalog: &Catalog,
        settings: GroupSettings,
        config: &BrokerConfig,
    ) -> Result<Option<Row>, Error> {
        name::check_group(&settings.name)?;
        let current = catalog.group(&settings.name);
        settings.check_attributes(current.map(|it| &it.settings)).map_err(Error::invalid)?;
        let group = match current {
            Some(current) if current.settings == settings => return Ok(None),
            Some(current) => Group { settings, ..Group::clone(current) },
            None => {
                if catalog.groups().len() >= config.max_groups {
                    return Err(over_limit("consumer groups", "maxGroups", config.max_groups));
                }
                let id = catalog.offsets_of(&settings.name).unwrap_or(GroupId(self.next_group));
                Group::new(id, settings)
            }
        };
        Ok(Some(Row::Group(Arc::new(group))))
    }
}

/// RocketMQ's clients must be able to tell any two topics apart.
fn check_new_name(catalog: &Catalog, topic: &str) -> Result<(), Error> {
    name::check_group_topic(topic)?;
    let alias = name::alias(topic);
    catalog.topic_known_as(&alias).map_or(Ok(()), |other| {
        Err(Error::invalid(format!(
            "{topic} collides with the topic {}, since RocketMQ's clients would know both as \
             {alias}; use that topic, or choose another name",
            other.name()
        )))
    })
}

/// Priorities hold across logs too, but each change of log costs a lease request a hop.
fn stays_in_one_log(topic: &Topic) -> bool {
    topic.dedup_millis.is_some() || topic.has_priorities
}

/// Refuses attributes that ask for what the broker would not do. Those that the topic has already
/// pass, so that its other settings can be changed.
fn check_attributes(settings: &TopicSettings, current: Option<&Topic>) -> Result<(), Error> {
    let had = |name| current.and_then(|current| current.settings.attributes.get(name));
    let mut new = settings.attributes.iter().filter(|(name, value)| had(*name) != Some(value));
    new.try_for_each(|(name, value)| attributes::check_for_topic(name, value))
        .map_err(Error::invalid)?;
    if current.is_some_and(|it| it.retention == TopicRetention::of(&settings.attributes)) {
        return Ok(());
    }
    attributes::check_together(&settings.name, &settings.attributes).map_err(Error::invalid)
}

fn class_of(
    settings: &TopicSettings,
    current: Option<&Topic>,
    config: &BrokerConfig,
) -> Result<String, Error> {
    match (settings.attributes.get(STORAGE_CLASS), current) {
        (Some(asked), Some(current)) if *asked != current.class => Err(Error::invalid(format!(
            "the topic is in the storage class {}, and keeps it for life; create a new topic",
            current.class
        ))),
        (_, Some(current)) => Ok(current.class.clone()),
        (Some(asked), None) => {
            config.class_named(asked).map(|it| it.name.clone()).ok_or_else(|| {
                let known =
                    Vec::from_iter(config.storage_classes.iter().map(|it| it.name.as_str()));
                let (asked, known) = (Excerpt::of(asked), known.join(", "));
                Error::invalid(format!(
                    "there is no storage class {asked}; this broker has: {known}"
                ))
            })
        }
        (None, None) => Ok(config.class_for_topic(&settings.name).name.clone()),
    }
}

fn over_limit(what: &str, key: &str, limit: usize) -> Error {
    let why = format!("the broker has room for {limit} {what}; raise {key}, or add a broker");
    ErrorKind::LimitReached.because(why)
}
