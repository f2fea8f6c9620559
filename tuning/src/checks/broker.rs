//! The broker's own settings that follow from the host.

use ringmq_config::Cores;

use super::Context;
use crate::cpus::show_list;
use crate::{Item, Plan, bytes};

pub(super) fn check(cx: &Context<'_>) -> Vec<Item> {
    let (config, plan) = (cx.config, cx.plan);
    let (auto, is_auto) = (Plan::new(cx.host, &Cores::Auto), config.broker_cores == Cores::Auto);
    let is_unknown = |cpu: &usize| !cx.host.topology.allowed.contains(cpu);
    let unknown = Vec::from_iter(plan.cpus().into_iter().filter(is_unknown));
    let cores = Item::new(
        "brokerCores",
        format!("auto ({})", show_list(auto.cpus())),
        "One thread for each core near the card and the disks, with some cores left for the system.",
    )
    .is(if is_auto { "auto".into() } else { show_list(plan.cpus()) })
    .warn_if(!unknown.is_empty(), format!("CPUs {} are not available here", show_list(unknown)))
    .advise_if(config.broker_cores == Cores::Allowed && auto.cpus() != plan.cpus(), "set brokerCores=auto");

    let by_default = if is_auto { plan.logs } else { plan.seats.len() };
    let count = config.log_count.map_or(by_default, usize::from);
    let spins = plan.read_ahead_bytes.is_some();
    let logs = Item::new(
        "logCount",
        if spins { format!("at most {}", plan.logs) } else { format!("at least {}", plan.logs) },
        "Each log is one stream of writes by one thread. Spinning disks want few, and others one a thread.",
    )
    .is(count)
    .advise_if(spins && count > plan.logs, format!("set logCount={} before the store is made", plan.logs))
    .advise_if(!spins && count < plan.logs, format!("set logCount={}", plan.logs));

    let current = config.tuning.read_ahead_bytes as u64;
    let least = plan.read_ahead_bytes.unwrap_or(0);
    let read_ahead = Item::new(
        "readAheadBytes",
        if spins { format!("at least {}", bytes(least)) } else { "any".into() },
        "On spinning disks, a read that misses the cache should bring a whole stripe for its seek.",
    )
    .is(bytes(current))
    .advise_if(current < least, format!("set readAheadBytes={}KiB", least >> 10));
    vec![cores, logs, read_ahead]
}
