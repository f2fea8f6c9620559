//! How many topics, queues and groups each namespace has, as its tenant's quotas count them.

use std::collections::BTreeMap;

use ringmq_cluster::quota::{Amounts, Measure};
use ringmq_engine::catalog::Topic;
use ringmq_records::name;

const MEASURES: [Measure; 3] = [Measure::Topics, Measure::Queues, Measure::Groups];

/// A group's own retry and dead-letter topics come with it, and count as no topics.
pub(crate) fn goes_with_group(topic: &str, has_group: impl Fn(&str) -> bool) -> bool {
    name::retrying_group(topic).or(topic.strip_prefix(name::DLQ_PREFIX)).is_some_and(has_group)
}

/// The group that undoes another's rewind counts as no group.
pub(crate) fn is_for_undo(group: &str, has_group: impl Fn(&str) -> bool) -> bool {
    name::undone_group(group).is_some_and(|it| !name::is_undo_group(it) && has_group(it))
}

/// The [`MEASURES`] of each namespace that has anything. A `sign` is 1 to add, and -1 to take away.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Holdings(BTreeMap<String, [i64; 3]>);

impl Holdings {
    pub fn of(&self, tenant: &str) -> Amounts {
        let amounts = self.0.get(tenant).copied().unwrap_or_default();
        MEASURES.into_iter().zip(amounts.map(|it| it as u64)).collect()
    }

    pub fn count_topic(&mut self, topic: &Topic, sign: i64, has_group: impl Fn(&str) -> bool) {
        if let Some(tenant) = name::namespace(topic.name()) {
            let topics = i64::from(!goes_with_group(topic.name(), has_group));
            self.add(tenant, [sign * topics, sign * topic.queues.len() as i64, 0]);
        }
    }

    pub fn count_group(&mut self, group: &str, sign: i64, has_group: impl Fn(&str) -> bool) {
        if let Some(tenant) = name::namespace(group) {
            self.add(tenant, [0, 0, sign * i64::from(!is_for_undo(group, has_group))]);
        }
    }

    fn add(&mut self, tenant: &str, changes: [i64; 3]) {
        let amounts = self.0.entry(tenant.into()).or_default();
        amounts.iter_mut().zip(changes).for_each(|(amount, change)| *amount += change);
        if *amounts == [0; 3] {
            self.0.remove(tenant);
        }
    }
}
