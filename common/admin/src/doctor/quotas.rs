//! Quotas that are used up, and so refuse requests until someone acts.

use ringmq_cluster::quota::{EntityKind, Measure, QuotaEntity, Usage};
use ringmq_records::name;

use super::{Diagnosis, Severity};
use crate::metadata::ClusterMetadata;
use crate::tenants::QuotaRow;

/// Reports the quotas that are used up: all, or `only` those that bear on one topic.
pub(super) fn check_quotas(
    diagnosis: &mut Diagnosis,
    rows: &[QuotaRow],
    metadata: &ClusterMetadata,
    only: Option<&str>,
) {
    let bears_on = |QuotaEntity { kind, name }: &QuotaEntity, topic: &str| match kind {
        EntityKind::Tenant => name::namespace(topic) == Some(name),
        EntityKind::Topic => topic == name,
        EntityKind::Group => !metadata.group_hosts(name).is_empty(),
    };
    for QuotaRow { broker, usage: Usage { entity, limits, used, .. } } in rows {
        if only.is_some_and(|topic| !bears_on(entity, topic)) {
            continue;
        }
        for (measure, limit) in limits.iter().filter(|&(it, limit)| used.get(it) >= Some(limit)) {
            let (severity, effect, remedy) = match (measure, entity.kind) {
                (Measure::Backlog, EntityKind::Topic) => {
                    (Severity::Error, "every send to it is refused", "Let its consumers catch up")
                }
                (Measure::Backlog, _) => (
                    Severity::Error,
                    "every send to its topics is refused",
                    "Let the consumers catch up",
                ),
                (Measure::Connections, _) => {
                    (Severity::Warning, "further clients are refused", "Close some")
                }
                // A rate only slows its clients down.
                _ if measure.is_rate() => continue,
                _ => (Severity::Warning, "no more can be created", "Delete some"),
            };
            let problem = format!(
                "On {broker}, {entity} is at its quota {} of {limit}, so {effect}.",
                measure.name()
            );
            let remedy = format!("{remedy}, or raise it with `ringmq quota set`.");
            let finding = diagnosis.add(severity, "quota", problem, &remedy);
            let named = |kind| (entity.kind == kind).then(|| entity.name.clone());
            (finding.topic, finding.group) = (named(EntityKind::Topic), named(EntityKind::Group));
        }
    }
}
