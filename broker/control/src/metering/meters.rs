//! A meter for each topic, and for each group's use of one.

use foldhash::HashMap;
use ringmq_cluster::stats::{Flow, Totals};
use ringmq_engine::catalog::Catalog;
use ringmq_store::GroupId;

use super::meter::Meter;

/// The most meters in each direction. Further topics and groups show no rates of their own.
const MAX_METERS: usize = 100_000;

/// One direction of traffic. What goes in has no group.
#[derive(Default)]
pub struct Direction {
    pub all: Meter,
    pub(crate) by_group: HashMap<Option<GroupId>, HashMap<String, Meter>>,
    /// What has gone through the meters that have no label in the metrics.
    pub(crate) unlabelled: Totals,
    meters: usize,
    labels: usize,
}

#[derive(Default)]
pub struct Meters {
    pub received: Direction,
    pub delivered: Direction,
    pub(crate) dead_letters: u64,
    /// When the counts were last collected, in seconds since the store session began.
    pub now: f64,
    catalog_version: i64,
}

impl Direction {
    /// Labels go to the first that come, and stay, so that no counter ever falls.
    pub(super) fn add(
        &mut self,
        key: (Option<GroupId>, &str),
        second: u32,
        traffic: Totals,
        labels: usize,
    ) {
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

    pub fn meter(&self, group: Option<GroupId>, topic: &str) -> Option<&Meter> {
        self.by_group.get(&group)?.get(topic)
    }

    /// The group, topic and totals of each meter that has series of its own in the metrics.
    pub(crate) fn labelled(&self) -> impl Iterator<Item = (Option<GroupId>, String, Totals)> {
        self.by_group.iter().flat_map(|(&group, topics)| {
            let labelled = topics.iter().filter(|(_, meter)| meter.is_labelled);
            labelled.map(move |(topic, meter)| (group, topic.clone(), meter.totals))
        })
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
    pub(super) fn forget_deleted(&mut self, catalog: &Catalog) {
        if std::mem::replace(&mut self.catalog_version, catalog.version) != catalog.version {
            self.received.forget_deleted(catalog);
            self.delivered.forget_deleted(catalog);
        }
    }

    /// The traffic into a topic, or from it to a group.
    pub fn flow(&self, group: Option<GroupId>, topic: &str) -> Flow {
        let direction = if group.is_some() { &self.delivered } else { &self.received };
        direction.meter(group, topic).map(|meter| meter.flow(self.now)).unwrap_or_default()
    }
}
