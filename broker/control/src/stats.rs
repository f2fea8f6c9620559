//! The stats of the broker, its topics and its groups, for tools, metrics and health checks.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use ringmq_cluster::stats::{Backlog, BrokerStats, GroupStats, Reading, TopicStats};
use ringmq_engine::catalog::{Catalog, Group, Topic};
use ringmq_engine::{Cause, Error, LogCommand, Probe};
use ringmq_http::{Health, Question, Scan};
use ringmq_records::name;
use ringmq_store::{AppendError, Now};
use tokio::sync::Mutex;

use crate::catalog::is_built_in;
use crate::catalog_index::CatalogIndex;
use crate::damage::Damage;
use crate::front_end::FrontEnds;
use crate::metering::Metering;
use crate::offset_keys::OffsetKeys;
use crate::queues::Queues;
use crate::quotas::QuotaUsage;
use crate::retention::Retention;
use crate::shared::{Shared, blocking};
use crate::thread::ThreadCommand;
use crate::transactions::Transactions;

/// The group in the metrics of Kafka's fetches, which name none.
const NO_GROUP: &str = "(unknown)";

pub struct Stats {
    pub(crate) archives: Rc<crate::archive::Archives>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) index: Rc<CatalogIndex>,
    pub(crate) queues: Rc<Queues>,
    pub(crate) metering: Rc<Metering>,
    pub(crate) retention: Rc<Retention>,
    pub(crate) damage: Rc<Damage>,
    pub(crate) quotas: Rc<QuotaUsage>,
    pub(crate) transactions: Rc<Transactions>,
    pub(crate) front_ends: Rc<FrontEnds>,
    /// Scans for the metrics go one at a time, however many scrape.
    pub(crate) scanning: Mutex<()>,
}

/// The run of probes that measures one group's backlog in one topic.
struct ProbeRun {
    row: usize,
    /// `None` for the group's dead letters.
    topic: Option<String>,
    probes: usize,
}

impl Stats {
    pub async fn broker(&self, history_seconds: u32) -> Result<BrokerStats, Error> {
        self.metering.collect().await;
        let (shared, catalog, now) = (&self.shared, self.shared.catalog(), Now::read().unix_millis);
        let mut stats = {
            let (meters, history) = (self.metering.meters(), self.metering.history());
            BrokerStats {
                version: env!("CARGO_PKG_VERSION").into(),
                unix_millis: now,
                started_millis: shared.started.unix_millis,
                permission: shared.live().broker_permission,
                received: meters.received.all.flow(meters.now),
                delivered: meters.delivered.all.flow(meters.now),
                threads: history.threads(shared),
                topics: catalog.topics().len(),
                groups: catalog.groups().len(),
                history: history.samples(history_seconds as usize),
                ..BrokerStats::default()
            }
        };
        self.retention.report(&mut stats);
        stats.archive = self.archives.stats().await?;
        stats.refusal = self.write_error().await.map(|why| why.to_string());
        stats.damage = self.damage.list().await?;
        let mut counts = Vec::new();
        for &log in &shared.message_logs {
            let (status, timers) =
                (shared.ask(log, LogCommand::Status), shared.ask(log, LogCommand::CountTimers));
            let status = status.await?;
            stats.unsynced_bytes += status.unsynced_bytes;
            stats.open_transactions += status.open_transactions as u64;
            let (sum, kept) = (&mut stats.kafka, status.producers);
            sum.producers += kept.producers as u64;
            sum.open_transactions += kept.open_transactions as u64;
            sum.aborted_transactions += kept.aborted_transactions as u64;
            sum.share_of_limit = sum.share_of_limit.max(kept.share);
            let late = status.next_timer.map_or(0, |due| now.saturating_sub(due).max(0) as u64);
            stats.timers_late_millis = stats.timers_late_millis.max(late);
            counts.push(timers.await?);
        }
        stats.timers = blocking(move || counts.iter().map(|count| count.run()).sum()).await?;
        Ok(stats)
    }

    /// Every counter, under the name that the broker's status gives it.
    pub async fn counts(&self) -> BTreeMap<&'static str, u64> {
        let (shared, catalog) = (&self.shared, self.shared.catalog());
        let mut counts = BTreeMap::from([
            ("bootTimestamp", shared.started.unix_millis as u64),
            ("threads", shared.threads.len() as u64),
            ("logs", shared.message_logs.len() as u64),
            ("memoryBudget", shared.memory_budget as u64),
            ("connections", shared.connections() as u64),
            ("topics", catalog.topics().len() as u64),
            ("queues", self.index.queue_count() as u64),
            ("consumerGroups", catalog.groups().len() as u64),
            ("transactionsGivenUp", self.transactions.given_up()),
            ("deletedUnread", self.retention.deleted_unread().values().sum()),
        ]);

        let mut add = |(name, count)| *counts.entry(name).or_default() += count;
        self.front_ends.counts().for_each(&mut add);
        for &log in &shared.message_logs {
            let status = shared.ask(log, LogCommand::Status).await;
            let (held, verified) =
                status.map(|it| (it.held, it.verified_bytes)).unwrap_or_default();
            add(("verifiedBytes", verified));
            add(("heldDelivered", held.delivered));
            add(("heldMoved", held.moved));
            add(("heldDamaged", held.damaged));
        }
        for thread in &shared.threads {
            thread.counters.values().chain(thread.net_counters.values()).for_each(&mut add);
        }
        counts
    }

    pub async fn topics(&self, topics: &[Arc<Topic>]) -> Result<Vec<TopicStats>, Error> {
        self.metering.collect().await;
        let queues = topics.iter().flat_map(|topic| &topic.queues);
        let mut queues = self.queues.measure(queues, None).await?.into_iter();
        let meters = self.metering.meters();
        let row = |topic: &Arc<Topic>| {
            let (name, own) = (topic.name(), queues.by_ref().take(topic.queues.len()));
            TopicStats {
                config: topic.settings.clone(),
                class: topic.class.clone(),
                is_internal: is_built_in(name, &self.shared.config)
                    || name::is_retry_topic(name)
                    || name::is_dlq_topic(name),
                messages: Some(own.map(|it| it.bounds.next - it.bounds.min).sum()),
                flow: Some(meters.flow(None, name)),
            }
        };
        Ok(topics.iter().map(row).collect())
    }

    /// The groups that have `offsets` in the topic or subscribe to it, in no order.
    pub fn readers(&self, topic: &str, offsets: &OffsetKeys) -> Vec<Arc<Group>> {
        let (catalog, subscribers) = (self.shared.catalog(), self.front_ends.subscribers(topic));
        let subscribers = subscribers.iter().filter_map(|name| catalog.group(name));
        let ids = BTreeSet::from_iter(offsets.groups().chain(subscribers.map(|group| group.id)));
        ids.into_iter().filter_map(|id| self.index.group(id)).collect()
    }

    /// The [`readers`](Self::readers), and the other groups that have been given its messages.
    pub async fn all_readers(&self, topic: &str, offsets: &OffsetKeys) -> Vec<Arc<Group>> {
        self.metering.collect().await;
        let (mut groups, meters) = (self.readers(topic, offsets), self.metering.meters());
        let known = foldhash::HashSet::from_iter(groups.iter().map(|group| group.id));
        let others = meters.delivered.groups_of(topic).filter(|id| !known.contains(id));
        groups.extend(others.filter_map(|id| self.index.group(id)));
        groups
    }

    /// With `only`, the stats of the groups that read this topic, and of that topic alone.
    /// `offsets` must have those that the stats are to cover.
    pub async fn groups(
        &self,
        catalog: &Catalog,
        groups: &[Arc<Group>],
        offsets: &OffsetKeys,
        only: Option<&str>,
    ) -> Result<Vec<GroupStats>, Error> {
        self.metering.collect().await;
        let resender = catalog.offsets_of(name::RESEND_GROUP).unwrap_or(Group::STAND_IN);
        let (mut rows, mut probes, mut runs) = (Vec::new(), Vec::new(), Vec::new());
        for group in groups {
            let mut measured = offsets.topics_of(group.id, &self.index);
            let mut row = self.without_backlogs(catalog, group, &mut measured);
            row.deleted_unread = self.retention.deleted_unread_by(group.name());
            row.topics.retain(|topic, _| only.is_none_or(|only| only == topic));
            if only.is_some() && row.topics.is_empty() {
                continue;
            }
            let measured = measured.iter().filter(|it| row.topics.contains_key(*it));
            let dead_letters = (name::dlq_topic(group.name()), resender, None);
            let read = measured.map(|topic| (topic.clone(), group.id, Some(topic.clone())));
            for (name, reader, topic) in read.chain([dead_letters]) {
                let queues = catalog.topic(&name).map_or(&[][..], |it| it.readable_queues());
                let probe = |&queue| Probe { queue, group: Some(reader), with_times: false };
                probes.extend(queues.iter().map(probe));
                runs.push(ProbeRun { row: rows.len(), topic, probes: queues.len() });
            }
            rows.push(row);
        }
        let mut queues = self.queues.probe(&probes).await?.into_iter();
        for ProbeRun { row, topic, probes } in runs {
            let mut backlog = Backlog::default();
            queues.by_ref().take(probes).for_each(|queue| backlog += queue.backlog);
            match topic {
                Some(topic) => rows[row].topics.entry(topic).or_default().backlog = Some(backlog),
                None => rows[row].dead_letters = backlog.messages,
            }
        }
        Ok(rows)
    }

    /// `measured` gains the topics that have a backlog although no offset is stored.
    fn without_backlogs(
        &self,
        catalog: &Catalog,
        group: &Group,
        measured: &mut BTreeSet<String>,
    ) -> GroupStats {
        let (meters, online) = (self.metering.meters(), catalog.subscriptions(group.name()));
        let is_broadcast = online.is_some_and(|it| it.is_broadcast);
        let others = self.front_ends.topics(group.name());
        let subscribed = || online.into_iter().flat_map(|it| it.topics.keys()).chain(&others);
        match is_broadcast {
            true => measured.clear(),
            false => measured.extend(subscribed().cloned()),
        }
        let delivered = meters.delivered.by_group.get(&Some(group.id));
        let delivered = delivered.into_iter().flat_map(|it| it.keys());
        let topics = measured.iter().chain(subscribed()).chain(delivered);
        let reading = |topic: &String| {
            let flow = Some(meters.flow(Some(group.id), topic));
            (topic.clone(), Reading { backlog: None, flow })
        };
        GroupStats {
            config: group.settings.clone(),
            members: self.front_ends.members(group.name()),
            protocol: self.front_ends.protocol(group.name()).map(str::to_lowercase),
            is_broadcast,
            is_orderly: catalog.holds_locks(group.id) || group.settings.is_ordered,
            conflict: self.front_ends.conflict(group.name()),
            topics: topics.filter(|topic| catalog.topic(topic).is_some()).map(reading).collect(),
            ..GroupStats::default()
        }
    }

    pub(crate) async fn answer(&self, question: Question) {
        match question {
            Question::Health(asker) => drop(asker.send(self.health().await)),
            Question::Scan(asker) => {
                let _turn = self.scanning.lock().await;
                if !asker.is_closed()
                    && let Ok(scan) = self.scan().await
                {
                    drop(asker.send(scan));
                }
            }
        }
    }

    /// Waits for a turn of every data thread.
    async fn health(&self) -> Health {
        self.shared.ask_all(ThreadCommand::Ping).await;
        match self.write_error().await {
            None => Health::Fit,
            Some(AppendError::Failed(why)) => Health::Failed(why.to_string()),
            Some(why) => Health::Refusing(why.to_string()),
        }
    }

    /// Why sends are refused, to any log.
    async fn write_error(&self) -> Option<AppendError> {
        let mut error = self.retention.write_block();
        for &log in &self.shared.message_logs {
            let status = self.shared.ask(log, LogCommand::Status).await;
            error = error.or(status.ok().and_then(|it| it.write_error));
        }
        error
    }

    async fn scan(&self) -> Result<Scan, Error> {
        let (shared, catalog) = (&self.shared, self.shared.catalog());
        let of_users = catalog.groups().filter(|it| !name::is_system_group(it.name()));
        let of_users = Vec::from_iter(of_users.cloned());
        let offsets = self.queues.offsets_of(&of_users).await?;
        let groups = self.groups(&catalog, &of_users, &offsets, None).await?;
        let (stats, counters) = (self.broker(0).await?, self.counts().await);
        let meters = self.metering.meters();
        let delivered =
            meters.delivered.labelled().filter_map(|(group, topic, totals)| match group? {
                Group::STAND_IN => Some((NO_GROUP.into(), topic, totals)),
                id => Some((self.index.group(id)?.name().to_owned(), topic, totals)),
            });
        let refused =
            |&(cause, label): &(Cause, _)| (label, shared.count(|it| &it.refusals[cause as usize]));
        Ok(Scan {
            stats,
            groups,
            counters,
            received: meters
                .received
                .labelled()
                .map(|(_, topic, totals)| (topic, totals))
                .collect(),
            delivered: delivered.collect(),
            unlabelled: [meters.received.unlabelled, meters.delivered.unlabelled],
            usage: self.quotas.list(),
            dead_letters: meters.dead_letters,
            refusals: Cause::ALL.iter().map(refused).collect(),
            send_micros: shared.histogram(|all| &all.send_micros),
            sync_micros: shared.histogram(|all| &all.sync_micros),
            commit_bytes: shared.histogram(|all| &all.commit_bytes),
        })
    }
}
