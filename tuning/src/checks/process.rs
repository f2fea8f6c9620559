//! What a process may do: io_uring, and its limits. They are those of whoever runs the check.

use std::sync::Arc;

use ringmq_reactor::{Features, Ring, SetupError, Waker};

use super::{Context, sysctl_path};
use crate::{Item, bytes};

/// Twice a ring of full size, since rings keep to half of the limit.
const MEMLOCK_PER_THREAD: u64 = 288 << 10;

pub(super) fn check(cx: &Context<'_>) -> Vec<Item> {
    let [ring, features] = io_uring(cx);
    vec![ring, features, memlock(cx), open_files(cx), cgroup(cx)]
}

fn probe() -> Result<Features, SetupError> {
    let ring = Ring::<()>::uring(Arc::new(Waker::new()?), usize::MAX, Features::ALL)?;
    Ok(ring.features().expect("it is an io_uring"))
}

fn io_uring(cx: &Context<'_>) -> [Item; 2] {
    let ring = Item::new(
        "io_uring",
        "allowed",
        "Without it the broker runs on epoll, with more system calls.",
    );
    let features = Item::new(
        "io_uring's optional features",
        "all",
        "They spare the data threads interruptions, and a submission for each receive.",
    );
    let policy: Option<u8> = cx.root.number(sysctl_path("kernel.io_uring_disabled"));
    let remedy = "if your security policy allows, set the sysctl kernel.io_uring_disabled to 0, or \
                  to 1 with the broker's group in kernel.io_uring_group";
    match (policy, cx.root.is_this_machine().then(probe)) {
        (Some(policy @ 1..), None | Some(Err(_))) => [
            ring.is(format!("kernel.io_uring_disabled={policy}")).advise_if(true, remedy),
            features,
        ],
        (_, None) => {
            let why = "only the machine itself can be probed";
            [ring.is("not disabled by sysctl"), features.unknown(why)]
        }
        (_, Some(Err(error))) => [ring.is("unusable").advise_if(true, error), features],
        (_, Some(Ok(found))) => {
            // Root may have one where the broker's user may not.
            let ring = match policy == Some(1) {
                true => ring.is("allowed to root and to kernel.io_uring_group"),
                false => ring.is("allowed"),
            };
            let features = match &found.missing()[..] {
                [] => features.is("all"),
                missing => features
                    .is(format!("without {}", missing.join(" or ")))
                    .advise_if(true, "Linux 6.1 and newer have them all"),
            };
            [ring, features]
        }
    }
}

/// The soft and the hard value of one of the process's limits.
fn limit(cx: &Context<'_>, name: &str) -> Option<[u64; 2]> {
    let table = cx.root.read("/proc/self/limits")?;
    let mut fields = table.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace();
    let mut next = || fields.next().map(|field| field.parse().unwrap_or(u64::MAX));
    Some([next()?, next()?])
}

fn memlock(cx: &Context<'_>) -> Item {
    let wanted = cx.plan.seats.len() as u64 * MEMLOCK_PER_THREAD;
    let item = Item::new(
        "locked memory",
        format!("at least {}", bytes(wanted)),
        "Some kernels charge rings to it. With less they shrink, and in the end give way to epoll.",
    );
    let Some([soft, _]) = limit(cx, "Max locked memory") else {
        return item;
    };
    item.is(if soft == u64::MAX { "unlimited".into() } else { bytes(soft) })
        .advise_if(soft < wanted, "raise `ulimit -l`; the packaged unit sets LimitMEMLOCK=")
}

fn open_files(cx: &Context<'_>) -> Item {
    let wanted = (cx.config.max_connections as u64 * 4).div_ceil(3);
    let item = Item::new(
        "open files",
        format!("a hard limit of at least {wanted}"),
        "That is maxConnections, and a quarter for the store.",
    );
    let Some([_, hard]) = limit(cx, "Max open files") else {
        return item;
    };
    item.is(hard)
        .advise_if(hard < wanted, "raise `ulimit -Hn`; the packaged unit sets LimitNOFILE=")
}

fn cgroup(cx: &Context<'_>) -> Item {
    let limits = cx.host.limits;
    let cpus = limits.cpus.map_or("no CPU quota".into(), |cpus| format!("{cpus:.2} CPUs"));
    let memory = limits.memory.map_or("no memory limit".into(), bytes);
    let is_throttled = cx.plan.floats || cx.plan.seats.len() > limits.threads();
    Item::new(
        "cgroup limits",
        "whole CPUs, if any",
        "A quota stops all threads at once when it is used up. The memory limit covers the page cache.",
    )
    .is(format!("{cpus}, {memory}"))
    .advise_if(is_throttled, "give CPUs by --cpuset-cpus or AllowedCPUs=, rather than a quota")
}
