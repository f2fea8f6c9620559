//! The first reading of the CommitLog: which records are live, and what they add up to.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_admin::humanize::{count, some};
use ringmq_cluster::TopicSettings;
use ringmq_config::BrokerConfig;
use ringmq_engine::transactions::claim;
use ringmq_records::Record;
use ringmq_records::name::{self, DELAY_TOPIC};
use ringmq_records::properties::{PGROUP, UNIQ_KEY};
use ringmq_records::record::sys_flag::*;
use ringmq_store::Hold;

use super::commit_log::{End, Location};
use super::consume_queue::{self, ConsumeQueues};
use super::digest::Digest;
use super::held::{Held, as_delivered, destination, text};
use super::pops::{self, Pops};
use super::source::Source;
use super::timers::{self, Timers};
use super::transactions::{DECISIONS_TOPIC, Transactions};
use super::{ImportError, Result, Stage, Summary, Watcher, report};

/// RocketMQ 5.4 and later put half messages here when RocksDB keeps their state.
const ROCKSDB_TOPIC_PREFIX: &str = "RMQ_SYS_ROCKSDB_";

/// A queue's messages: one run of offsets, none of which lies before `first_position`.
#[derive(Clone, Default)]
pub(super) struct Queue {
    pub first_position: u64,
    pub offsets: std::ops::Range<u64>,
    pub messages: Digest,
    pub held: Digest,
    /// Each group's committed offset.
    pub committed: BTreeMap<String, u64>,
    pub oldest: Option<i64>,
}

pub(super) struct Topic {
    /// Under its new name.
    pub config: TopicSettings,
    pub queues: BTreeMap<u32, Queue>,
}

#[derive(Default)]
pub(super) struct Inventory {
    /// The topics that are carried, by their old names.
    pub topics: BTreeMap<String, Topic>,
    pub groups: BTreeSet<String>,
    pub held: Vec<Held>,
    pub largest_record: usize,
    /// How many messages stay behind because their topic was deleted.
    pub of_deleted_topics: u64,
    pub summary: Summary,
}

struct Scan<'a> {
    source: &'a Source,
    config: &'a BrokerConfig,
    consume_queues: ConsumeQueues,
    /// How far into the CommitLog the consume queues reach.
    dispatched: u64,
    inventory: Inventory,
    timers: Timers,
    transactions: Transactions,
    pops: Pops,
    last_store_time: i64,
}

/// Whether the record is in a consume queue.
pub(super) fn is_queued(record: &Record<'_>) -> bool {
    matches!(record.sys_flag() & TRANSACTION_MASK, 0 | TRANSACTION_COMMIT)
}

/// Whether RocketMQ keeps its own state in the topic.
fn is_internal(topic: &str) -> bool {
    topic.starts_with("rmq_sys_")
        || topic.starts_with(ROCKSDB_TOPIC_PREFIX)
        || [DELAY_TOPIC, name::HALF_TOPIC, DECISIONS_TOPIC, "CHECKPOINT_TOPIC"].contains(&topic)
}

impl Inventory {
    pub(super) fn of(source: &Source, config: &BrokerConfig, watcher: Watcher<'_>) -> Result<Self> {
        let mut scan = Scan::new(source, config)?;
        let (start, dispatched) = (source.log.start(), scan.dispatched);
        let end = source.log.scan(|record| {
            let done = record.physical_offset() - start;
            report(watcher, Stage::Reading, done, dispatched.saturating_sub(start).max(done))?;
            scan.add(&record)
        })?;
        scan.check_end(&end)?;
        scan.finish_queues(end.position);
        scan.finish_held(watcher)?;
        scan.finish_offsets();
        scan.summarize()
    }
}

impl<'a> Scan<'a> {
    fn new(source: &'a Source, config: &'a BrokerConfig) -> Result<Self> {
        let consume_queues = consume_queue::read_all(&source.root)?;
        let ends = consume_queues.values().flat_map(BTreeMap::values).map(|it| it.end_position);
        let mut inventory = Inventory::default();
        for (topic, config) in source.settings.topics.iter().filter(|(it, _)| !is_internal(it)) {
            let name = source.settings.new_name(topic);
            let config = TopicSettings { name, ..config.settings().without_ignored_attributes() };
            inventory.topics.insert(topic.clone(), Topic { config, queues: BTreeMap::new() });
        }
        Ok(Self {
            dispatched: ends.max().unwrap_or(0),
            timers: Timers::new(&source.root)?,
            transactions: Transactions::default(),
            pops: Pops::default(),
            last_store_time: 0,
            source,
            config,
            consume_queues,
            inventory,
        })
    }

    fn caution(&mut self, caution: String) {
        self.inventory.summary.cautions.push(caution);
    }

    fn add(&mut self, record: &Record<'_>) -> Result<()> {
        self.last_store_time = self.last_store_time.max(record.store_timestamp());
        self.inventory.largest_record = self.inventory.largest_record.max(record.size());
        if !is_queued(record) {
            return Ok(());
        }
        self.transactions.add_message(record);
        let (topic, settings) = (&*String::from_utf8_lossy(record.topic()), &self.source.settings);
        match topic {
            DELAY_TOPIC => self.add_delayed(record)?,
            timers::TOPIC => self.timers.add(record),
            name::HALF_TOPIC => self.transactions.add_half(record),
            DECISIONS_TOPIC => self.transactions.add_decisions(record),
            _ if topic.starts_with(pops::TOPIC_PREFIX) => {
                // This group commits the last one that it has dealt with.
                let done = settings.offset(topic, name::REVIVE_GROUP, record.queue_id());
                if Some(record.queue_offset()) > done {
                    self.pops.add(record);
                }
            }
            _ if topic.starts_with(ROCKSDB_TOPIC_PREFIX) => {
                let what = "transactions that are kept in RocksDB".into();
                return Err(ImportError::Unsupported(vec![what]));
            }
            _ if is_internal(topic) => {}
            _ => self.add_message(topic, record)?,
        }
        Ok(())
    }

    fn add_message(&mut self, topic: &str, record: &Record<'_>) -> Result<()> {
        let (position, mut offset) = (record.physical_offset(), record.queue_offset());
        let listed = self.consume_queues.get(topic).and_then(|it| it.get(&record.queue_id()));
        // After a crash, a consume queue may only be behind.
        let would_be_listed = position < self.dispatched
            && (!self.source.has_crashed
                || record.store_timestamp() < self.source.queues_flushed_at);
        let is_deleted = listed.map_or(would_be_listed, |it| position < it.first_position);
        let Some(found) = self.inventory.topics.get_mut(topic).filter(|_| !is_deleted) else {
            self.inventory.of_deleted_topics += 1;
            return Ok(());
        };
        let queue = found.queues.entry(record.queue_id()).or_default();
        // In 5.0 and 5.1.0 a refused send uses up an offset in the records, and none in the queue.
        if let Some(listed) =
            listed.filter(|_| queue.offsets.is_empty() || offset != queue.offsets.end)
        {
            let guess = if queue.offsets.is_empty() { offset } else { queue.offsets.end };
            offset = listed.offset_of(position, guess)?.unwrap_or(offset);
        }
        if queue.offsets.is_empty() || offset == 0 {
            self.inventory.of_deleted_topics += queue.messages.count;
            let oldest = Some(record.store_timestamp());
            *queue = Queue {
                first_position: position,
                offsets: offset..offset,
                oldest,
                ..Queue::default()
            };
        }
        if offset != queue.offsets.end || offset > i64::MAX as u64 / 2 {
            let what =
                format!("{topic:?} has the offset {offset} where {} was next", queue.offsets.end);
            return Err(self.source.log.damage(position, what));
        }
        queue.offsets.end += 1;
        queue.messages.add(record, record.sys_flag(), record.properties(), offset);
        Ok(())
    }

    fn add_delayed(&mut self, record: &Record<'_>) -> Result<()> {
        let (queue, offset) = (record.queue_id(), record.queue_offset());
        let delivered = self.source.settings.delay_offsets.get(&queue.saturating_add(1));
        if delivered.is_some_and(|&delivered| offset < delivered) {
            return Ok(());
        }
        let listed = self.consume_queues.get(DELAY_TOPIC).and_then(|it| it.get(&queue));
        let tag = listed.map(|it| it.tag(offset, record.physical_offset())).transpose()?.flatten();
        let levels = &self.config.message_delay_level;
        let delay = levels.get(queue as usize).or(levels.last()).copied().unwrap_or_default();
        let by_level = record.store_timestamp().saturating_add(delay.as_millis() as i64);
        let due = tag.filter(|&due| due >= record.store_timestamp()).unwrap_or(by_level);
        let held = Held { location: Location::of(record), hold: Hold::Timer { due } };
        self.inventory.held.push(held);
        Ok(())
    }

    /// Only a crash may leave a tail that cannot be read, and only past what was flushed.
    fn check_end(&mut self, end: &End) -> Result<()> {
        let Source { log, has_crashed, log_flushed_at, .. } = self.source;
        let is_short = end.position < self.dispatched;
        if log.is_empty() && is_short {
            return Err(ImportError::NoCommitLog);
        }
        let was_flushed = !has_crashed || self.last_store_time < *log_flushed_at;
        let is_cut = end.is_torn && self.last_store_time < *log_flushed_at;
        if end.goes_on || is_cut || is_short && was_flushed {
            return Err(
                log.damage(end.position, "there is no intact record, though later ones exist")
            );
        }
        if end.is_torn && (*has_crashed || self.dispatched == 0) || is_short {
            let at = end.position;
            self.caution(format!("the CommitLog is torn at position {at}; what follows stays behind, as RocketMQ would cut it too"));
        }
        if *has_crashed {
            self.caution("RocketMQ did not stop cleanly, so what it delivered in its last seconds is delivered again".into());
        }
        Ok(())
    }

    /// A queue whose messages have all expired goes on from where it was.
    fn finish_queues(&mut self, end: u64) {
        for (name, queues) in &self.consume_queues {
            let Some(topic) = self.inventory.topics.get_mut(name) else { continue };
            for (&id, listed) in queues.iter().filter(|(_, it)| it.end_position <= end) {
                let offsets = listed.next_offset..listed.next_offset;
                let empty = Queue { first_position: u64::MAX, offsets, ..Queue::default() };
                topic.queues.entry(id).or_insert(empty);
            }
        }
    }

    fn finish_held(&mut self, watcher: Watcher<'_>) -> Result<()> {
        let (log, mut buffer) = (&self.source.log, Vec::new());
        let mut all = std::mem::take(&mut self.inventory.held);
        let mut go_on = || report(watcher, Stage::Reading, self.dispatched, self.dispatched);
        for location in std::mem::take(&mut self.timers.candidates) {
            go_on()?;
            let due = self.timers.due(&log.read(location, &mut buffer)?);
            all.extend(due.map(|due| Held { location, hold: Hold::Timer { due } }));
        }
        let checked_to =
            self.source.settings.offset(name::HALF_TOPIC, name::HALF_GROUP, 0).unwrap_or(0);
        for location in std::mem::take(&mut self.transactions).undecided(checked_to) {
            let record = log.read(location, &mut buffer)?;
            let [group, key] =
                [PGROUP, UNIQ_KEY].map(|it| text(&record, it).unwrap_or("").as_bytes());
            all.push(Held { location, hold: Hold::Half { claim: claim(group, key), check_at: 0 } });
        }
        for held in all {
            go_on()?;
            let record = log.read(held.location, &mut buffer)?;
            let (name, id) = destination(&record).unwrap_or_default();
            if name.starts_with(pops::TOPIC_PREFIX) {
                self.pops.add(&record);
            } else if let Some(topic) = self.inventory.topics.get_mut(name) {
                let (flags, properties) = as_delivered(&record, held.hold);
                topic.queue(id).held.add(&record, flags, &properties, 0);
                self.inventory.held.push(held);
            } else {
                self.inventory.of_deleted_topics += 1;
            }
        }
        Ok(())
    }

    fn finish_offsets(&mut self) {
        let Inventory { topics, groups, .. } = &mut self.inventory;
        let (settings, (unacknowledged, leased)) =
            (&self.source.settings, self.pops.unacknowledged());
        let stored = settings.offsets.iter().flat_map(|(key, offsets)| {
            let (topic, group) = key.split_once('@').unwrap_or_default();
            offsets
                .iter()
                .filter_map(move |(&id, &offset)| Some((topic, group, id, offset.try_into().ok()?)))
        });
        let popped =
            unacknowledged.iter().map(|((topic, group, id), &at)| (&**topic, &**group, *id, at));
        // RocketMQ 4 makes a group of any name.
        let is_carried = |group: &str| {
            !name::is_internal_group(group) && name::check_portable_group(group).is_ok()
        };
        let illegal =
            some(settings.groups.keys().filter(|it| name::check_portable_group(it).is_err()));
        let mut behind = BTreeSet::new();
        groups.extend(settings.groups.keys().filter(|it| is_carried(it)).cloned());
        for (topic, group, id, offset) in stored.chain(popped) {
            let Some(topic) = topics.get_mut(topic).filter(|_| is_carried(group)) else {
                continue;
            };
            if id >= topic.config.queue_count() && !topic.queues.contains_key(&id) {
                continue;
            }
            // Past the end, where a crash can leave it, it would skip the next messages.
            let queue = topic.queue(id);
            let lowest = queue.committed.entry(group.into()).or_insert(queue.offsets.end);
            *lowest = offset.min(*lowest);
            behind.extend((offset < queue.offsets.start).then_some(group));
            groups.insert(group.into());
        }
        if !behind.is_empty() {
            self.caution(format!("the CommitLog lacks messages that {} had not read; unless they have expired, add the folders of readOnlyCommitLogStorePaths to --commit-log", some(behind)));
        }
        if !illegal.is_empty() {
            self.caution(format!("groups whose names no client can use stay behind: {illegal}"));
        }
        if leased > 0 {
            let groups = some(BTreeSet::from_iter(unacknowledged.keys().map(|it| &it.1)));
            self.caution(format!(
                "POP receipts are not carried: {groups} will pop again from the first of {}",
                count(leased, "unacknowledged message")
            ));
        }
    }

    fn summarize(mut self) -> Result<Inventory> {
        let is_used =
            |topic: &Topic| topic.queues.values().any(|it| it.messages.count + it.held.count > 0);
        self.inventory.topics.retain(|name, topic| !name::is_system_topic(name) || is_used(topic));
        self.merge_pop_retries()?;

        let Inventory { topics, groups, held, summary, .. } = &mut self.inventory;
        (summary.topics, summary.groups) = (topics.len() as u64, groups.len() as u64);
        for queue in topics.values().flat_map(|topic| topic.queues.values()) {
            summary.messages += queue.messages.count;
            summary.bytes += queue.messages.bytes + queue.held.bytes;
            summary.offsets += queue.committed.len() as u64;
        }
        summary.timers =
            held.iter().filter(|it| matches!(it.hold, Hold::Timer { .. })).count() as u64;
        summary.transactions = held.len() as u64 - summary.timers;
        Ok(self.inventory)
    }

    /// Where a group has both forms of a POP retry topic, the older must have been read to its end.
    fn merge_pop_retries(&mut self) -> Result<()> {
        let topics = &mut self.inventory.topics;
        let is_double = |(old, it): &(&String, &Topic)| {
            **old != it.config.name && topics.contains_key(&it.config.name)
        };
        for old in Vec::from_iter(topics.iter().filter(is_double).map(|(old, _)| old.clone())) {
            let is_unread = |it: &Queue| {
                it.committed.values().min().unwrap_or(&it.offsets.start) < &it.offsets.end
            };
            if topics.remove(&old).is_some_and(|it| it.queues.values().any(is_unread)) {
                let what = format!("unread retries in {old:?} beside its newer form");
                return Err(ImportError::Unsupported(vec![what]));
            }
        }
        Ok(())
    }
}

impl Topic {
    fn queue(&mut self, id: u32) -> &mut Queue {
        self.queues.entry(id).or_insert(Queue { first_position: u64::MAX, ..Queue::default() })
    }
}
