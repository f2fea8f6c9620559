//! Collecting the shards' counts of traffic, for rates and charts.

mod history;
mod meter;
mod meters;

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use history::{History, Snapshot};
pub use meter::{DAY, HOUR, MINUTE};
pub use meters::Meters;
use ringmq_engine::ShardCommand;
use ringmq_records::name;
use ringmq_store::Now;
use tokio::sync::Mutex;

use crate::catalog_index::CatalogIndex;
use crate::shared::Shared;
use ringmq_engine::catalog::Group;

pub struct Metering {
    shared: Arc<Shared>,
    index: Rc<CatalogIndex>,
    /// Each shard's `traffic` counter as it was last seen. Held while the counts are collected.
    seen: Mutex<Vec<u64>>,
    meters: RefCell<Meters>,
    history: RefCell<History>,
}

impl Metering {
    pub(crate) fn new(shared: &Arc<Shared>, index: &Rc<CatalogIndex>) -> Self {
        Self {
            shared: shared.clone(),
            index: index.clone(),
            seen: Mutex::new(vec![0; shared.threads.len()]),
            meters: RefCell::default(),
            history: RefCell::new(History::new(shared)),
        }
    }

    pub fn meters(&self) -> Ref<'_, Meters> {
        self.meters.borrow()
    }

    pub fn history(&self) -> Ref<'_, History> {
        self.history.borrow()
    }

    /// Adds to the history. Call it once a second.
    pub(crate) async fn sample(&self) {
        self.collect().await;
        self.history.borrow_mut().record(&self.shared, &self.meters());
    }

    /// Brings the meters up to date. An idle thread is left asleep.
    pub async fn collect(&self) {
        let mut seen = self.seen.lock().await;
        let now = Now::read().instant - self.shared.started.instant;
        let (mut asked, mut counts) = (Vec::new(), Vec::new());
        for (thread, seen) in self.shared.threads.iter().zip(seen.iter_mut()) {
            let latest = thread.counters.traffic.get();
            if std::mem::replace(seen, latest) != latest {
                asked.push(thread.ask(ShardCommand::TakeTraffic));
            }
        }
        for answer in asked {
            counts.extend(answer.await.unwrap_or_default());
        }
        let meters = &mut *self.meters.borrow_mut();
        let second = std::mem::replace(&mut meters.now, now.as_secs_f64()) as u32;
        self.index.take_deleted().iter().for_each(|deleted| meters.forget(deleted));
        for (queue, group, traffic) in counts {
            let direction =
                if group.is_some() { &mut meters.delivered } else { &mut meters.received };
            direction.all.add(second, traffic);
            // Nothing would ever remove the meter of a topic or a group that is gone.
            if let Some(topic) = self.index.topic_of(queue)
                && group.is_none_or(|id| id == Group::STAND_IN || self.index.group(id).is_some())
            {
                let labels = self.shared.config.metrics_max_series;
                direction.add((group, topic.name()), second, traffic, labels);
                if group.is_none() && name::is_dlq_topic(topic.name()) {
                    meters.dead_letters += traffic.messages;
                }
            }
        }
    }
}
