//! Usage against quotas.

use ringmq_cluster::quota::Usage;

use super::page::Page;

/// Of the first `most` tenants, topics and groups, in that order.
pub(super) fn add(page: &mut Page, all: &[Usage], most: usize) {
    for usage in all.iter().take(most) {
        let entity = [("kind", usage.entity.kind.name()), ("name", &*usage.entity.name)];
        for (about, amounts) in [
            (
                (
                    "ringmq_quota_limit",
                    "A quota on this broker; those of traffic are for each second",
                ),
                &usage.limits,
            ),
            (
                (
                    "ringmq_quota_used",
                    "What is in use of it; traffic is over the last five seconds",
                ),
                &usage.used,
            ),
        ] {
            for (measure, &amount) in amounts {
                page.add(about, &[entity[0], entity[1], ("quota", measure.name())], amount as f64);
            }
        }
        page.add(
            ("ringmq_quota_slowed_total", "Times that a request has waited for a quota"),
            &entity,
            usage.slowed as f64,
        );
        page.add(
            ("ringmq_quota_refused_total", "Requests refused for a rate, a backlog or connections"),
            &entity,
            usage.refused as f64,
        );
    }
}
