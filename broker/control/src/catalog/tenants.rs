//! Whether a tenant's quotas leave room for a topic, more queues or a group.

use ringmq_cluster::quota::{Measure, QuotaEntity};
use ringmq_engine::Error;
use ringmq_engine::catalog::{Catalog, Row};
use ringmq_records::name;

use crate::catalog_index::CatalogIndex;
use crate::catalog_index::holdings::{goes_with_group, is_for_undo};

/// Refuses a row that `catalog` does not have yet, if it would take its tenant past a quota.
pub(super) fn check(row: &Row, catalog: &Catalog, index: &CatalogIndex) -> Result<(), Error> {
    let has_group = |name: &str| catalog.group(name).is_some();
    let check = |name, measure, added: usize| {
        if added > 0
            && let Some(tenant) = name::namespace(name).map(QuotaEntity::tenant)
            && let Some(&limit) = catalog.limits_of(&tenant).and_then(|limits| limits.get(&measure))
            && index.holdings(&tenant.name)[&measure] + added as u64 > limit
        {
            return Err(Error::quota_exceeded(&tenant, measure, limit));
        }
        Ok(())
    };
    match row {
        Row::Topic(topic) => {
            let (name, current) = (topic.name(), catalog.topic(topic.name()));
            let is_of_group = goes_with_group(name, has_group);
            // A message that has failed must have somewhere to go.
            if is_of_group && topic.queue_count() <= 1 {
                return Ok(());
            }
            let had = current.map_or(0, |current| current.queues.len());
            check(name, Measure::Topics, (!is_of_group && current.is_none()).into())?;
            check(name, Measure::Queues, topic.queues.len().saturating_sub(had))
        }
        Row::Group(group) => {
            let name = group.name();
            let is_new = !has_group(name) && !is_for_undo(name, has_group);
            check(name, Measure::Groups, is_new.into())
        }
    }
}
