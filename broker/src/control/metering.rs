//! Collecting the threads' counts into a meter for each topic, and for each group's use of one.

use std::time::Duration;

use foldhash::HashMap;
use ringmq_cluster::stats::{Flow, Totals};
use ringmq_records::name;
use ringmq_store::{GroupId, Now};
use tokio::time::{MissedTickBehavior, interval_at};

use super::Control;
use super::meter::Meter;
use crate::catalog::Catalog;
use crate::worker::Worker;

const EVERY: Duration = Duration::from_secs(1);
/// Of each kind. Further ones show no rates of their own.
const MAX_METERS: usize = 100_000;

/// One direction of traffic. What goes in has no group.
#[derive(Default)]
pub(super) struct Direction {
    pub all: Meter,
    pub by_group: HashMap<Option<GroupId>, HashMap<String, Meter>>,
    /// What has gone through those that have no label in the metrics.
    pub unlabelled: Totals,
    meters: usize,
    labels: usize,
}

#[derive(Default)]
pub(super) struct Meters {
    pub received: Direction,
    pub delivered: Direction,
    pub dead_letters: u64,
    /// Of the last harvest, in seconds since the term began.
    pub now: f64,
    catalog_version: i64,
}

impl Direction {
    /// Labels go to the first that come, and stay, so that no counter ever falls.
    fn add(&mut self, key: (Option<GroupId>, &str), second: u32, traffic: Totals, labels: usize) {
        let (topics, topic) = (self.by_group.entry(key.0).or_default(), key.1);
        if !topics.contains_key(topic) && self.meters < MAX_METERS {
            let mut meter = Meter::default();
            meter.is_labelled = self.labels < labels;
            (self.meters, self.labels) =
                (self.meters + 1, self.labels + usize::from(meter.is_labelled));
            topics.insert(topic.into(), meter);
        }
        let meter = topics.get_mut(topic);
        if !meter.as_ref().is_some_and(|meter| meter.is_labelled) {
            self.unlabelled += traffic;
        }
        meter.into_iter().for_each(|meter| meter.add(second, traffic));
    }

    pub(super) fn meter(&self, group: Option<GroupId>, topic: &str) -> Option<&Meter> {
        self.by_group.get(&group)?.get(topic)
    }

    fn forget_deleted(&mut self, catalog: &Catalog) {
        let groups = foldhash::HashSet::from_iter(catalog.groups().map(|group| group.id));
        self.by_group.retain(|group, topics| {
            topics.retain(|topic, _| catalog.topic(topic).is_some());
            group.is_none_or(|group| groups.contains(&group))
        });
        let meters = || self.by_group.values().flat_map(HashMap::values);
        (self.meters, self.labels) =
            (meters().count(), meters().filter(|it| it.is_labelled).count());
    }
}

impl Meters {
    /// Into a topic, or from it to a group.
    pub(super) fn flow(&self, group: Option<GroupId>, topic: &str) -> Flow {
        let direction = if group.is_some() { &self.delivered } else { &self.received };
        direction.meter(group, topic).map(|meter| meter.flow(self.now)).unwrap_or_default()
    }
}

impl Control {
    pub(super) async fn keep_metering(&self) {
        let mut ticks = interval_at((self.shared.started.instant + EVERY).into(), EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            self.collect_traffic().await;
            self.history.borrow_mut().record(&self.shared, &self.meters.borrow());
            self.sample_quotas().await;
        }
    }

    /// Brings the meters up to date. An idle thread is left asleep.
    pub(super) async fn collect_traffic(&self) {
        let mut seen = self.harvest.lock().await;
        let now = Now::read().instant - self.shared.started.instant;
        let mut asked = Vec::new();
        for (thread, seen) in seen.iter_mut().enumerate() {
            let news = self.shared.threads[thread].counters.traffic.get();
            if std::mem::replace(seen, news) != news {
                asked.push(self.shared.on_thread(thread, Worker::harvest));
            }
        }
        let mut harvest = Vec::new();
        for counts in asked {
            harvest.extend(counts.await.unwrap_or_default());
        }
        let (catalog, meters) = (self.catalog(), &mut *self.meters.borrow_mut());
        let second = std::mem::replace(&mut meters.now, now.as_secs_f64()) as u32;
        if std::mem::replace(&mut meters.catalog_version, catalog.version) != catalog.version {
            meters.received.forget_deleted(&catalog);
            meters.delivered.forget_deleted(&catalog);
        }
        let topics = (!harvest.is_empty()).then(|| self.topics_by_place());
        for (place, group, traffic) in harvest {
            let direction =
                if group.is_some() { &mut meters.delivered } else { &mut meters.received };
            direction.all.add(second, traffic);
            if let Some(topic) = topics.as_ref().and_then(|topics| topics.get(&place)) {
                let (topic, labels) =
                    (&topic.config.topic_name, self.shared.config.metrics_max_series);
                direction.add((group, topic), second, traffic, labels);
                if group.is_none() && name::is_dlq_topic(topic) {
                    meters.dead_letters += traffic.messages;
                }
            }
        }
    }
}
