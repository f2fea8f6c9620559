//! How much of each quota is in use, with the backlogs that have a limit.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use ringmq_cluster::quota::{EntityKind, Measure, QuotaEntity, Usage};
use ringmq_engine::catalog::Topic;
use ringmq_engine::quota::{Quota, Quotas, Readers};
use ringmq_engine::{Error, QueueStats};
use ringmq_records::name;
use ringmq_store::GroupId;
use tokio::sync::Mutex;

use crate::catalog_index::CatalogIndex;
use crate::queues::Queues;
use crate::shared::Shared;
use crate::thread::ThreadCommand;

pub struct QuotaUsage {
    shared: Arc<Shared>,
    index: Rc<CatalogIndex>,
    queues: Rc<Queues>,
    /// Held while the backlogs are measured.
    measuring: Mutex<()>,
}

fn limiting(quota: Option<&Arc<Quota>>) -> Option<&Arc<Quota>> {
    quota.filter(|it| it.limit(Measure::Backlog).is_some())
}

impl QuotaUsage {
    pub(crate) fn new(shared: &Arc<Shared>, index: &Rc<CatalogIndex>, queues: &Rc<Queues>) -> Self {
        let (shared, index, queues) = (shared.clone(), index.clone(), queues.clone());
        Self { shared, index, queues, measuring: Mutex::default() }
    }

    pub fn list(&self) -> Vec<Usage> {
        let now = Instant::now();
        let mut rows = Vec::from_iter(self.shared.quotas.load().all().map(|it| it.usage(now)));
        rows.sort_by(|a, b| a.entity.cmp(&b.entity));
        for row in rows.iter_mut().filter(|row| row.entity.kind == EntityKind::Tenant) {
            row.used.extend(self.index.holdings(&row.entity.name));
        }
        rows
    }

    /// Call it once a second.
    pub(crate) async fn sample(&self) {
        let now = Instant::now();
        self.shared.quotas.load().all().for_each(|quota| quota.sample(now));
        let _ = self.measure_backlogs().await;
    }

    /// A group's backlog is all that it has not consumed. A topic's is that of its slowest group,
    /// or without one all of its messages. A tenant's is the sum of its topics'.
    pub async fn measure_backlogs(&self) -> Result<(), Error> {
        let _turn = self.measuring.lock().await;
        let (quotas, catalog) = (self.shared.quotas.load_full(), self.shared.catalog());
        let limited = quotas.all().filter_map(|it| limiting(Some(it)));
        let limited = Vec::from_iter(limited.map(|it| (it, it.backlog())));
        if limited.is_empty() {
            return Ok(());
        }
        let of_topic =
            |name| [quotas.get(EntityKind::Topic, name), quotas.tenant_of(name)].map(limiting);
        let mut by_topic = BTreeMap::<&str, u64>::new();
        let mut measured = BTreeMap::<&QuotaEntity, u64>::new();
        let mut with_offsets = self.queues.topics_with_offsets(None).await?;
        let mut readers = Readers::default();
        for group in catalog.groups().filter(|it| !name::is_system_group(it.name())) {
            let own = limiting(quotas.get(EntityKind::Group, group.name()));
            let online = catalog.subscriptions(group.name());
            let subscribed = online.into_iter().flat_map(|it| it.topics.keys());
            if online.is_some_and(|it| it.is_broadcast) {
                // Its members keep their offsets themselves.
                for topic in subscribed.filter_map(|name| catalog.topic(name)) {
                    by_topic.entry(topic.name()).or_default();
                }
                continue;
            }
            let mut topics = with_offsets.remove(&group.id).unwrap_or_default();
            topics.extend(subscribed.cloned());
            for topic in topics.iter().filter_map(|name| catalog.topic(name)) {
                if own.is_some() || of_topic(topic.name()).iter().any(Option::is_some) {
                    let unread = self.unread(topic, Some(group.id)).await?;
                    let most = by_topic.entry(topic.name()).or_default();
                    *most = unread.max(*most);
                    if let Some(quota) = own {
                        *measured.entry(&quota.entity).or_default() += unread;
                        readers.entry(topic.name().into()).or_default().push(Arc::clone(quota));
                    }
                }
            }
        }
        for topic in catalog.topics().filter(|it| !name::is_dlq_topic(it.name())) {
            for quota in of_topic(topic.name()).into_iter().flatten() {
                let unread = match by_topic.get(topic.name()) {
                    Some(&unread) => unread,
                    None => self.unread(topic, None).await?,
                };
                *measured.entry(&quota.entity).or_default() += unread;
            }
        }
        for (quota, before) in limited {
            quota.correct_backlog(before, measured.get(&quota.entity).copied().unwrap_or(0));
        }
        let current = self.shared.quotas.load_full();
        if !current.has_readers(&readers) {
            self.shared.quotas.store(Arc::new(Quotas::clone(&current).with_readers(readers)));
            self.shared.tell_all(|| ThreadCommand::RenewPolicy { spared: None }).await;
        }
        Ok(())
    }

    async fn unread(&self, topic: &Topic, group: Option<GroupId>) -> Result<u64, Error> {
        let unread = |it: &QueueStats| match (group, it.committed) {
            (None, _) => it.bounds.next - it.bounds.min,
            (_, Some(_)) => it.backlog.messages,
            // A new group may start at the end, and says so only much later.
            _ if it.delivered_to == it.bounds.min => 0,
            _ => it.bounds.next - it.delivered_to,
        };
        Ok(self.queues.measure(topic.readable_queues(), group).await?.iter().map(unread).sum())
    }
}
