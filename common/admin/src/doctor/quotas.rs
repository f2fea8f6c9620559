//! Quotas that are used up, and so refuse requests until someone acts.

use ringmq_cluster::quota::{Holder, HolderKind, Measure, Usage};
use ringmq_records::name;

use super::{Diagnosis, Severity};
use crate::census::Census;
use crate::tenants::QuotaRow;

/// With `only`, of the quotas that bear on that topic.
pub(super) fn check_quotas(
    diagnosis: &mut Diagnosis,
    rows: &[QuotaRow],
    census: &Census,
    only: Option<&str>,
) {
    let bears_on = |Holder { kind, name }: &Holder, topic: &str| match kind {
        HolderKind::Tenant => name::namespace(topic) == Some(name),
        HolderKind::Topic => topic == name,
        HolderKind::Group => !census.hosts(name).is_empty(),
    };
    for QuotaRow { broker, usage: Usage { holder, limits, used, .. } } in rows {
        if only.is_some_and(|topic| !bears_on(holder, topic)) {
            continue;
        }
        for (measure, limit) in limits.iter().filter(|&(it, limit)| used.get(it) >= Some(limit)) {
            let (severity, effect, remedy) = match (measure, holder.kind) {
                (Measure::Backlog, HolderKind::Topic) => {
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
                "On {broker}, {holder} is at its quota {} of {limit}, so {effect}.",
                measure.name()
            );
            let remedy = format!("{remedy}, or raise it with `ringmq quota set`.");
            let finding = diagnosis.add(severity, "quota", problem, &remedy);
            let named = |kind| (holder.kind == kind).then(|| holder.name.clone());
            (finding.topic, finding.group) = (named(HolderKind::Topic), named(HolderKind::Group));
        }
    }
}
