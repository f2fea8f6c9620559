//! Frequency, the clock, and NUMA.

use super::Context;
use crate::cpus::{self, show_list};
use crate::item::distinct;
use crate::plan::disk_nodes;
use crate::{Change, Item};

const CLOCKS: &str = "/sys/devices/system/clocksource/clocksource0";
/// The clock sources that are read without a system call, the best first.
const FAST_CLOCKS: [&str; 4] =
    ["tsc", "arch_sys_counter", "kvm-clock", "hyperv_clocksource_tsc_page"];

pub(super) fn check(cx: &Context<'_>) -> Vec<Item> {
    vec![
        governor(cx),
        clock(cx),
        numa(cx),
        cx.at_most(
            "kernel.numa_balancing",
            0,
            "It unmaps pages to see who uses them, which pinned threads pay for in faults.",
        ),
    ]
}

fn governor(cx: &Context<'_>) -> Item {
    let item = Item::new(
        "CPU governor",
        "performance",
        "Under any other, a core meets each burst at a low frequency.",
    );
    let folder = |cpu| cx.root.resolve(format!("{}/cpu{cpu}/cpufreq", cpus::FOLDER));
    // Several CPUs can share one policy.
    let folders =
        std::collections::BTreeSet::from_iter(cx.plan.cpus().into_iter().filter_map(folder));
    let change = |folder: &std::path::PathBuf| {
        Change::of(cx.root, folder.join("scaling_governor"), "performance")
    };
    let changes = Vec::from_iter(folders.iter().filter_map(change));
    if changes.is_empty() {
        return item.unknown("none; the firmware or the hypervisor sets the frequency");
    }
    item.is(distinct(changes.iter().map(|change| &change.undo.value))).set(changes)
}

fn clock(cx: &Context<'_>) -> Item {
    let offered = format!("{CLOCKS}/available_clocksource");
    let best = FAST_CLOCKS.into_iter().find(|name| cx.root.offers(&offered, name));
    let item = Item::new(
        "clock source",
        "tsc, or another that needs no system call",
        "The data threads read the time in every turn of their loops.",
    );
    let item = item.of_file(cx.root, format!("{CLOCKS}/current_clocksource"), |current| {
        best.filter(|_| !FAST_CLOCKS.contains(&current)).map(String::from)
    });
    let remedy = "the kernel offers no better one; `dmesg | grep -i tsc` says why";
    item.advise_if(best.is_none() && cx.root.exists(offered), remedy)
}

fn numa(cx: &Context<'_>) -> Item {
    let (host, nodes) = (cx.host, &cx.host.topology.nodes);
    let item = Item::new(
        "NUMA",
        "the cores, the network card and the disks on one node",
        "Otherwise every byte crosses between sockets.",
    );
    if nodes.len() < 2 {
        return item.is("one node");
    }
    let cpus = cx.plan.cpus();
    let used = nodes.iter().filter(|(_, own)| cpus.iter().any(|cpu| own.contains(cpu)));
    let used = Vec::from_iter(used.map(|(&node, _)| node));
    let (cards, disks) =
        (Vec::from_iter(host.nics.iter().filter_map(|nic| nic.node)), disk_nodes(host));
    let devices = cpus::Cpus::from_iter(cards.iter().chain(&disks).copied());
    let is_astray =
        used.len() > 1 || !devices.is_empty() && !used.iter().all(|it| devices.contains(it));
    let [used, cards, disks] = [used, cards, disks].map(show_list);
    item.is(format!("of {} nodes, cores on {used}, card on {cards}, disks on {disks}", nodes.len()))
        .advise_if(is_astray, "set brokerCores=auto")
        .advise_if(devices.len() > 1, "move the card or the disks to slots of one socket")
}
