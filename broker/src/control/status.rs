//! The broker's figures, as `ringmq status` and `mqadmin brokerStatus` show them.

use std::collections::BTreeMap;

use ringmq_config::BrokerConfig;
use ringmq_protocol::Command;
use ringmq_protocol::body::{self, KvTable};
use ringmq_protocol::frame::VERSION;

use super::{Answer, Control, success};

/// Keeps the answer within a frame. The log has them all.
const MAX_CONFLICTS: usize = 500;

impl Control {
    pub(super) async fn status(&self, request: &Command) -> Answer {
        let (shared, catalog) = (&self.shared, self.catalog());
        let mut counts = BTreeMap::from([
            ("brokerVersion", VERSION as u64),
            ("bootTimestamp", self.started.unix_millis as u64),
            ("threads", shared.threads.len() as u64),
            ("memoryBudget", shared.memory_budget as u64),
            ("connections", shared.connections() as u64),
            ("topics", catalog.topics().len() as u64),
            ("queues", catalog.topics().map(|topic| topic.places.len() as u64).sum()),
            ("consumerGroups", catalog.groups().len() as u64),
            ("consumers", self.consumers.borrow().members() as u64),
            ("transactionsGivenUp", self.transactions_given_up.get()),
        ]);
        let ask = |log| {
            shared.with_log(log, |log, _| {
                (log.held_counts(), log.open_transactions(), log.end() - log.synced_to())
            })
        };
        for figures in self.janitor.message_logs().into_iter().map(ask).collect::<Vec<_>>() {
            let (held, open, unsynced) = figures.await.unwrap_or_default();
            for (name, count) in [
                ("heldDelivered", held.delivered),
                ("heldMoved", held.moved),
                ("heldDamaged", held.damaged),
                ("transactionsOpen", open as u64),
                ("unsyncedBytes", unsynced),
            ] {
                *counts.entry(name).or_default() += count;
            }
        }
        for (name, count) in shared.threads.iter().flat_map(|thread| thread.counters.values()) {
            *counts.entry(name).or_default() += count;
        }
        let backend = match counts["threadsOnEpoll"] {
            0 => "uring",
            all if all == counts["threads"] => "epoll",
            _ => "uring and epoll",
        };
        let mut table: BTreeMap<_, _> =
            counts.into_iter().map(|(name, count)| (name.to_owned(), count.to_string())).collect();
        table.insert("ioBackend".into(), backend.into());
        let config = BrokerConfig { tuning: **shared.tuning.load(), ..shared.config.clone() };
        table.extend(config.live_settings().map(|(key, value)| (format!("config.{key}"), value)));
        table.insert("ringmqVersion".into(), env!("CARGO_PKG_VERSION").into());
        for (group, conflict) in self.consumers.borrow().conflicts().take(MAX_CONFLICTS) {
            table.insert(format!("conflicts.{group}"), conflict.into());
        }
        self.janitor.report(&mut table);
        let report = self.report.borrow();
        table.extend(report.refusal.iter().map(|why| ("sends".into(), format!("refused: {why}"))));
        table.insert("role".into(), if report.is_leading { "master" } else { "slave" }.into());
        table.insert("epoch".into(), report.epoch.to_string());
        Ok(success(request).with_body(body::encode(&KvTable { table })))
    }
}
