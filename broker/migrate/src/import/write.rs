//! Filling the new store with what the inventory lists.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use ringmq_cluster::GroupSettings;
use ringmq_config::BrokerConfig;
use ringmq_control::catalog::NewCatalog;
use ringmq_engine::QueueRef;
use ringmq_engine::catalog::ConsumeMode;
use ringmq_records::Record;
use ringmq_records::record::{self, NewRecord};
use ringmq_remoting::body::RequestMode;
use ringmq_store::import::Draft;
use ringmq_store::{Flush, GroupId, Hold, Log, LogId, Now, OsDisk, QueueOffset, Store, StoreError};

use super::held::{Held, as_delivered, destination};
use super::inventory::{Inventory, is_queued};
use super::source::Source;
use super::{ImportError, Result, Stage, Watcher, report};

/// So much is staged among all logs before it is written. Long frames give pulls long runs.
const STAGED_BYTES: usize = 8 << 20;
const SYNC_EVERY: Duration = Duration::from_secs(2);
/// Wider hosts, a longer topic and a held message's envelope fit in this.
const GROWTH_BYTES: usize = 1024;

/// Where the inventory's topics and groups are in the new store.
#[derive(Default)]
pub(super) struct Placement {
    /// Each queue in the new store, by its topic's old name and then by queue id.
    pub queues: BTreeMap<String, Vec<QueueRef>>,
    pub groups: BTreeMap<String, GroupId>,
}

struct Writer {
    logs: BTreeMap<LogId, Log<OsDisk, ()>>,
    store_host: Option<SocketAddr>,
    /// Frames bear the time of their messages, by which retention goes.
    unix_millis: i64,
    staged: usize,
    unanswered: usize,
    record: Vec<u8>,
}

pub(super) fn fill(
    draft: &Draft,
    source: &Source,
    inventory: &Inventory,
    (config, store_host): (&BrokerConfig, Option<SocketAddr>),
    watcher: Watcher<'_>,
) -> Result<Placement> {
    let mut options = ringmq_broker::store_options(config)?;
    (options.root, options.log_folders) = (draft.root(), draft.log_folders());
    options.largest_append = options.largest_append.max(inventory.largest_record + GROWTH_BYTES);
    options.classes.iter_mut().for_each(|class| class.flush = Flush::Async(SYNC_EVERY));
    let Store { mut catalog, logs, .. } = Store::open(&OsDisk::ReadWrite, &options, Now::read())?;
    let mut rows = NewCatalog::new(&logs, config);
    let placement = place(&mut rows, source, inventory)?;
    catalog.put_blocking(rows.rows(), Now::read())?;
    catalog.close_blocking(Now::read())?;

    let logs = logs.into_iter().map(|open| (open.log.id(), open.log)).collect();
    let mut writer =
        Writer { logs, store_host, unix_millis: 0, staged: 0, unanswered: 0, record: Vec::new() };
    writer.start_queues(inventory, &placement)?;
    let mut done = 0;
    let mut count = |record: &Record<'_>| {
        done += record.size() as u64;
        report(watcher, Stage::Copying, done, inventory.summary.bytes)
    };
    source.log.scan(|record| {
        let (name, id) = (&*String::from_utf8_lossy(record.topic()), record.queue_id());
        let Some(topic) = inventory.topics.get(name).filter(|_| is_queued(&record)) else {
            return Ok(());
        };
        if topic.queues.get(&id).is_some_and(|it| record.physical_offset() >= it.first_position) {
            let to = (&*topic.config.name, id, placement.queues[name][id as usize]);
            writer.add(&record, to, None)?;
            count(&record)?;
        }
        Ok(())
    })?;
    writer.write()?;
    writer.unix_millis = Now::read().unix_millis;
    let mut buffer = Vec::new();
    for &Held { location, hold } in &inventory.held {
        let record = source.log.read(location, &mut buffer)?;
        let found = destination(&record).and_then(|(name, id)| {
            let stored = *placement.queues.get(name)?.get(id as usize)?;
            Some((&*inventory.topics[name].config.name, id, stored))
        });
        let to = found
            .ok_or_else(|| source.log.damage(location.position, "it has changed meanwhile"))?;
        writer.add(&record, to, Some(hold))?;
        count(&record)?;
    }
    writer.write()?;
    writer.logs.into_values().try_for_each(|log| log.close_blocking(Now::read()))?;
    Ok(placement)
}

pub(super) fn place(
    catalog: &mut NewCatalog<'_>,
    source: &Source,
    inventory: &Inventory,
) -> Result<Placement> {
    let (settings, mut placement) = (&source.settings, Placement::default());
    let refused = |kind, name: &String| {
        let name = name.clone();
        move |remark| ImportError::Refused { kind, name, remark }
    };
    for (name, topic) in &inventory.topics {
        let queues = topic.queues.keys().last().map_or(0, |last| last.saturating_add(1));
        let added = catalog.add_topic(&topic.config, queues);
        placement.queues.insert(name.clone(), added.map_err(refused("topic", name))?);
    }
    for name in &inventory.groups {
        let modes = settings.modes.values().filter_map(|it| it.get(name)).map(|it| {
            let uses_leases = it.mode == RequestMode::Pop;
            (it.topic.clone(), ConsumeMode { uses_leases, share: it.pop_share_queue_num })
        });
        let known = settings.groups.get(name);
        let config = known.map_or_else(|| GroupSettings::new(name), |it| it.settings().portable());
        let id = catalog.add_group(&config, modes.collect(), known.is_none());
        placement.groups.insert(name.clone(), id.map_err(refused("group", name))?);
    }
    Ok(placement)
}

impl Writer {
    fn log(&mut self, stored: QueueRef) -> &mut Log<OsDisk, ()> {
        self.logs.get_mut(&stored.log).expect("the catalog places queues in these logs")
    }

    fn start_queues(&mut self, inventory: &Inventory, placement: &Placement) -> Result<()> {
        let now = Now::read();
        self.logs.values_mut().for_each(Log::begin_import);
        for (name, topic) in &inventory.topics {
            for (&id, queue) in &topic.queues {
                let stored = placement.queues[name][id as usize];
                let log = self.log(stored);
                log.start_queue(stored.id, QueueOffset(queue.offsets.start));
                for (group, &offset) in &queue.committed {
                    let group = placement.groups[group];
                    log.commit_offset_at_once(stored.id, group, QueueOffset(offset), now);
                }
            }
        }
        self.logs.values_mut().for_each(|log| log.after_metadata(()));
        self.unanswered += self.logs.len();
        self.write()
    }

    fn add(
        &mut self,
        old: &Record<'_>,
        (topic, queue_id, stored): (&str, u32, QueueRef),
        hold: Option<Hold>,
    ) -> Result<()> {
        let edited = hold.map(|hold| as_delivered(old, hold));
        let (sys_flag, properties) =
            edited.as_ref().map_or((old.sys_flag(), old.properties()), |(flags, it)| (*flags, it));
        let mut new = std::mem::take(&mut self.record);
        new.clear();
        NewRecord {
            topic,
            queue_id,
            flag: old.flag(),
            sys_flag,
            born_timestamp: old.born_timestamp(),
            born_host: old.born_host(),
            store_host: self.store_host.unwrap_or(old.store_host()),
            reconsume_times: old.reconsume_times(),
            prepared_transaction_offset: 0,
            body: old.body(),
        }
        .encode(properties, &mut new);
        record::stamp(&mut new, 0, 0, old.store_timestamp());
        let (log, copy) = (self.log(stored), |out: &mut Vec<u8>| out.extend_from_slice(&new));
        match hold {
            Some(hold) => log.hold(stored.id, hold, new.len(), (), copy),
            None => log.append(stored.id, new.len(), (), copy),
        }
        self.unix_millis = self.unix_millis.max(old.store_timestamp());
        (self.staged, self.unanswered) = (self.staged + new.len(), self.unanswered + 1);
        self.record = new;
        if self.staged >= STAGED_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        let now = Now { unix_millis: self.unix_millis, ..Now::read() };
        for (&id, log) in &mut self.logs {
            let mut refusal = None;
            log.run_blocking(now, |(), outcome| {
                self.unanswered -= 1;
                refusal = refusal.take().or(outcome.err());
            });
            if let Some(refusal) = refusal.or(log.failure().or(log.write_error()).cloned()) {
                return Err(StoreError::Append { log: id, cause: refusal }.into());
            }
        }
        self.staged = 0;
        match self.unanswered {
            0 => Ok(()),
            _ => Err(ImportError::Mismatch("messages that could not be written".into())),
        }
    }
}
