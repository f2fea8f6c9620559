//! A meter for each topic, and for each group's use of one.

use foldhash::{HashMap, HashSet};
use ringmq_cluster::stats::{Flow, Totals};
use ringmq_store::GroupId;

use super::meter::Meter;
use crate::catalog_index::Deleted;

/// The most meters in each direction. Further topics and groups show no rates of their own.
const MAX_METERS: usize = 100_000;

/// One direction of traffic. What goes in has no group.
#[derive(Default)]
pub struct Direction {
    pub all: Meter,
    pub(crate) by_group: HashMap<Option<GroupId>, HashMap<String, Meter>>,
    /// The groups that have a meter for each topic.
    groups_by_topic: HashMap<String, HashSet<GroupId>>,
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
            if let Some(group) = key.0 {
                self.groups_by_topic.entry(topic.into()).or_default().insert(group);
            }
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

    /// The groups that have a meter for the topic.
    pub(crate) fn groups_of(&self, topic: &str) -> impl Iterator<Item = GroupId> {
        self.groups_by_topic.get(topic).into_iter().flatten().copied()
    }

    fn forget_topic(&mut self, topic: &str) {
        let groups = self.groups_by_topic.remove(topic).unwrap_or_default();
        for group in groups.into_iter().map(Some).chain([None]) {
            let meter = self.by_group.get_mut(&group).and_then(|topics| topics.remove(topic));
            meter.inspect(|meter| self.uncount(meter));
        }
    }

    fn forget_group(&mut self, group: GroupId) {
        for (topic, meter) in self.by_group.remove(&Some(group)).unwrap_or_default() {
            self.uncount(&meter);
            let groups = self.groups_by_topic.get_mut(&topic);
            if groups.is_some_and(|groups| groups.remove(&group) && groups.is_empty()) {
                self.groups_by_topic.remove(&topic);
            }
        }
    }

    fn uncount(&mut self, meter: &Meter) {
        self.meters -= 1;
        self.labels -= usize::from(meter.is_labelled);
    }
}

impl Meters {
    pub(super) fn forget(&mut self, deleted: &Deleted) {
        match deleted {
            Deleted::Topic(topic) => {
                self.received.forget_topic(topic);
                self.delivered.forget_topic(topic);
            }
            &Deleted::Group(group) => self.delivered.forget_group(group),
        }
    }

    /// The traffic into a topic, or from it to a group.
    pub fn flow(&self, group: Option<GroupId>, topic: &str) -> Flow {
        let direction = if group.is_some() { &self.delivered } else { &self.received };
        direction.meter(group, topic).map(|meter| meter.flow(self.now)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_frees_its_own_meters_and_labels() {
        let (mut meters, [a, b]) = (Meters::default(), [1, 2].map(GroupId));
        for topic in ["t", "u"] {
            meters.received.add((None, topic), 0, Totals::default(), 3);
            meters.delivered.add((Some(a), topic), 0, Totals::default(), 3);
            meters.delivered.add((Some(b), topic), 0, Totals::default(), 3);
        }
        let counts = |it: &Meters| [it.received.meters, it.delivered.meters, it.delivered.labels];
        assert_eq!(counts(&meters), [2, 4, 3]);
        meters.forget(&Deleted::Topic("t".into()));
        assert_eq!(counts(&meters), [1, 2, 1]);
        meters.forget(&Deleted::Group(a));
        assert_eq!(counts(&meters), [1, 1, 0]);
        assert_eq!(Vec::from_iter(meters.delivered.groups_of("u")), [b]);
        meters.forget(&Deleted::Group(b));
        assert!(meters.delivered.groups_by_topic.is_empty());
    }
}
