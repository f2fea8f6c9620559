//! The topics, queues and groups that each tenant has, and whether its quotas allow more.

use std::collections::BTreeMap;

use ringmq_cluster::TopicSettings;
use ringmq_cluster::quota::{Amounts, Measure, QuotaEntity};
use ringmq_engine::Error;
use ringmq_engine::catalog::Catalog;
use ringmq_records::name;

/// A group's own retry and dead-letter topics come with it, and count as no topics.
fn goes_with_group(catalog: &Catalog, topic: &str) -> bool {
    let group = name::retrying_group(topic).or(topic.strip_prefix(name::DLQ_PREFIX));
    group.is_some_and(|group| catalog.group(group).is_some())
}

/// The group that undoes another's rewind counts as no group.
fn is_for_undo(catalog: &Catalog, group: &str) -> bool {
    name::undone_group(group)
        .is_some_and(|it| !name::is_undo_group(it) && catalog.group(it).is_some())
}

/// The topics, queues and groups in each namespace.
pub(crate) fn holdings(catalog: &Catalog) -> BTreeMap<&str, Amounts> {
    let mut all = BTreeMap::<_, Amounts>::new();
    let mut add = |name, measure, amount: usize| {
        if let Some(tenant) = name::namespace(name) {
            *all.entry(tenant).or_default().entry(measure).or_default() += amount as u64;
        }
    };
    for topic in catalog.topics() {
        add(topic.name(), Measure::Topics, (!goes_with_group(catalog, topic.name())).into());
        add(topic.name(), Measure::Queues, topic.queues.len());
    }
    for group in catalog.groups() {
        add(group.name(), Measure::Groups, (!is_for_undo(catalog, group.name())).into());
    }
    all
}

/// Refuses a topic that gains so many `added` queues, unless its tenant's quotas leave room.
pub(super) fn check_topic(
    catalog: &Catalog,
    topic: &TopicSettings,
    added: usize,
) -> Result<(), Error> {
    let is_of_group = goes_with_group(catalog, &topic.name);
    // A message that has failed must have somewhere to go.
    if is_of_group && topic.queue_count() <= 1 {
        return Ok(());
    }
    let is_new = !is_of_group && catalog.topic(&topic.name).is_none();
    check(catalog, &topic.name, Measure::Topics, is_new.into())?;
    check(catalog, &topic.name, Measure::Queues, added)
}

pub(super) fn check_new_group(catalog: &Catalog, name: &str) -> Result<(), Error> {
    check(catalog, name, Measure::Groups, (!is_for_undo(catalog, name)).into())
}

fn check(catalog: &Catalog, name: &str, measure: Measure, added: usize) -> Result<(), Error> {
    if added > 0
        && let Some(tenant) = name::namespace(name).map(QuotaEntity::tenant)
        && let Some(&limit) = catalog.limits_of(&tenant).and_then(|limits| limits.get(&measure))
    {
        let held = holdings(catalog).get(&*tenant.name).and_then(|it| it.get(&measure).copied());
        if held.unwrap_or(0) + added as u64 > limit {
            return Err(Error::quota_exceeded(&tenant, measure, limit));
        }
    }
    Ok(())
}
