//! The broker's counters, as `ringmq status` and `mqadmin brokerStatus` show them.

use std::collections::BTreeMap;

use ringmq_cluster::stats::DiskUse;
use ringmq_config::BrokerConfig;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, KvTable};
use ringmq_remoting::frame::VERSION;

use super::{Answer, Control, success};

/// Of each kind of line about a group. It keeps the answer within a frame; the log has them all.
const MAX_GROUPS: usize = 500;

impl Control {
    pub(super) async fn counts(&self) -> BTreeMap<&'static str, u64> {
        let (shared, catalog) = (&self.shared, self.catalog());
        let mut counts = BTreeMap::from([
            ("brokerVersion", VERSION as u64),
            ("bootTimestamp", shared.started.unix_millis as u64),
            ("threads", shared.threads.len() as u64),
            ("logs", shared.message_logs as u64),
            ("memoryBudget", shared.memory_budget as u64),
            ("connections", shared.connections() as u64),
            ("topics", catalog.topics().len() as u64),
            ("queues", catalog.topics().map(|topic| topic.places.len() as u64).sum()),
            ("consumerGroups", catalog.groups().len() as u64),
            ("consumers", self.consumers.borrow().members() as u64),
            ("producers", self.producers.borrow().count() as u64),
            ("transactionsGivenUp", self.transactions_given_up.get()),
            ("deletedUnread", self.janitor.deleted_unread().values().sum()),
        ]);
        let mut add = |name, count| *counts.entry(name).or_default() += count;
        for log in self.janitor.message_logs() {
            let asked = shared.with_log(log, |log, _| (log.held_counts(), log.verified_bytes()));
            let (held, verified) = asked.await.unwrap_or_default();
            add("verifiedBytes", verified);
            add("heldDelivered", held.delivered);
            add("heldMoved", held.moved);
            add("heldDamaged", held.damaged);
        }
        shared
            .threads
            .iter()
            .flat_map(|it| it.counters.values())
            .for_each(|(name, n)| add(name, n));
        counts
    }

    pub(super) async fn status(&self, request: &Command) -> Answer {
        let (vitals, mut counts) = (self.vitals(0).await?, self.counts().await);
        counts.extend([
            ("storeBytes", vitals.store_bytes),
            ("unsyncedBytes", vitals.unsynced_bytes),
            ("transactionsOpen", vitals.open_transactions),
            ("damagedRanges", vitals.damage.len() as u64),
            ("timersPending", vitals.timers),
            ("epoch", self.report.borrow().epoch.into()),
        ]);
        let mut table = match request.optional("own")? {
            Some(true) => BTreeMap::new(),
            _ => self.legacy_status(&vitals, &counts).await,
        };
        table.extend(counts.iter().map(|(name, count)| (name.to_string(), count.to_string())));
        let backend = match counts["threadsOnEpoll"] {
            0 => "uring",
            all if all == counts["threads"] => "epoll",
            _ => "uring and epoll",
        };
        let (report, values) = (self.report.borrow(), self.live().values());
        let refusal = report.refusal.as_ref().or(vitals.refusal.as_ref());
        let fullest = vitals.disks.iter().map(DiskUse::used_share).fold(0.0, f64::max);
        let words = [
            ("ioBackend", backend.into()),
            ("ringmqVersion", vitals.version.clone()),
            ("role", if report.is_leading { "master" } else { "slave" }.into()),
            ("sends", refusal.map_or("accepted".into(), |why| format!("refused: {why}"))),
            ("commitLogDiskRatio", ((fullest * 100.0).ceil() / 100.0).to_string()),
        ];
        table.extend(words.map(|(name, value)| (name.to_owned(), value)));
        table.extend(
            BrokerConfig::tuning_keys().map(|it| (format!("config.{it}"), values[it].clone())),
        );
        for (group, conflict) in self.consumers.borrow().conflicts().take(MAX_GROUPS) {
            table.insert(format!("conflicts.{group}"), conflict.into());
        }
        for (group, count) in self.janitor.deleted_unread().into_iter().take(MAX_GROUPS) {
            table.insert(format!("deletedUnread.{group}"), count.to_string());
        }
        Ok(success(request).with_body(body::encode(&KvTable { table })))
    }
}
