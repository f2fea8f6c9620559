//! Which cores a broker takes, which queues each of them has, and what suits its disks.

use std::cmp::Reverse;
use std::fmt;

use ringmq_config::Cores;
use serde::Serialize;

use crate::Host;
use crate::block::{Device, Kind};
use crate::cpus::{Cpus, show_list};

/// One core in so many is left for the system.
const SYSTEM_SHARE: usize = 8;
const SPINNING_READ_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=16 << 20;

/// One data thread's CPU and queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ThreadPlacement {
    pub cpu: usize,
    /// The thread's queue of the first card, once `tune apply` has steered its interrupts.
    pub nic_queue: Option<usize>,
    /// The thread's queue of the first disk, which the kernel has fixed for each CPU.
    pub disk_queue: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Plan {
    pub seats: Vec<ThreadPlacement>,
    /// The NUMA node that the cores were chosen on, if there are several.
    pub node: Option<usize>,
    pub system_cpus: Vec<usize>,
    pub nic: Option<String>,
    pub disk: Option<String>,
    /// The number of logs for each storage class.
    pub logs: usize,
    /// `readAheadBytes`, if the disks want more than its default.
    pub read_ahead_bytes: Option<u64>,
    /// A quota on CPU time has cut the number of threads. It names no CPUs, so pinning would put
    /// every such container on the same ones.
    pub floats: bool,
}

impl Plan {
    pub fn has_spinning_disks(&self) -> bool {
        self.read_ahead_bytes.is_some()
    }

    pub fn new(host: &Host, cores: &Cores) -> Self {
        let allowed = &host.topology.allowed;
        let node = home_node(host).filter(|_| *cores == Cores::Auto);
        let mut cpus = match cores {
            Cores::Listed(cpus) => cpus.clone(),
            Cores::Allowed => allowed.iter().copied().collect(),
            Cores::Auto => choose_cores(host, node),
        };
        let floats = !matches!(cores, Cores::Listed(_)) && cpus.len() > host.limits.threads();
        if floats {
            cpus.truncate(host.limits.threads());
        }
        let nic = host.nics.first();
        let disk = host.log_devices().flat_map(Device::disks).next();
        let thread = |(index, &cpu): (usize, &usize)| ThreadPlacement {
            cpu,
            nic_queue: nic.and_then(|nic| index.checked_rem(nic.receive_queues)),
            disk_queue: disk.and_then(|disk| queue_of(disk, cpu)),
        };
        let spinning = || host.log_devices().filter(|device| device.spins());
        let streams = spinning().map(streams).reduce(usize::saturating_add);
        let widest =
            spinning().map(|it| it.striped().map_or(0, |(_, stripe)| stripe.width())).max();
        let (least, most) = SPINNING_READ_BYTES.into_inner();
        Self {
            seats: cpus.iter().enumerate().map(thread).collect(),
            system_cpus: allowed.iter().copied().filter(|cpu| !cpus.contains(cpu)).collect(),
            nic: nic.map(|nic| nic.name.clone()),
            disk: disk.map(|disk| disk.name.clone()),
            logs: streams.map_or(cpus.len(), |streams| streams.min(cpus.len())),
            read_ahead_bytes: widest.map(|width| width.clamp(least, most)),
            node,
            floats,
        }
    }

    /// The CPU of each data thread.
    pub fn cpus(&self) -> Vec<usize> {
        self.seats.iter().map(|thread| thread.cpu).collect()
    }
}

pub(crate) fn queue_of(disk: &Device, cpu: usize) -> Option<usize> {
    let Kind::Disk { queues, .. } = &disk.kind else {
        return None;
    };
    queues.iter().position(|cpus| cpus.contains(&cpu))
}

/// Each log is one sequential stream, and heads that go back and forth between many write little.
fn streams(device: &Device) -> usize {
    device.striped().map_or(1, |(_, stripe)| (stripe.data_disks as usize / 2).max(1))
}

pub(crate) fn disk_nodes(host: &Host) -> Vec<usize> {
    let node = |disk: &Device| if let Kind::Disk { node, .. } = disk.kind { node } else { None };
    host.log_devices().flat_map(Device::disks).filter_map(node).collect()
}

/// The NUMA node to run on. The card's comes first, as every byte crosses that twice or more.
fn home_node(host: &Host) -> Option<usize> {
    let (topology, disks) = (&host.topology, disk_nodes(host));
    let rank = |(&node, cpus): (&usize, &Cpus)| {
        let usable = cpus.intersection(&topology.allowed).count();
        let cards = host.nics.iter().filter(|nic| nic.node == Some(node)).count();
        let disks = disks.iter().filter(|&&at| at == node).count();
        (usable > 0).then_some((cards, disks, usable, Reverse(node)))
    };
    let (.., Reverse(node)) = topology.nodes.iter().filter_map(rank).max()?;
    (topology.nodes.len() > 1).then_some(node)
}

/// Two data threads on one core would share its caches, and gain little.
fn choose_cores(host: &Host, node: Option<usize>) -> Vec<usize> {
    let topology = &host.topology;
    let near = node.map_or(topology.allowed.clone(), |it| &topology.nodes[&it] & &topology.allowed);
    let mut cores = topology.one_for_each_core(&near);
    let has_other_cpus = topology.allowed.len() > cores.len();
    let reserved = match cores.len() {
        1 => 0,
        2 if has_other_cpus => 0,
        count => (count / SYSTEM_SHARE).max(1),
    };
    // The lowest, since CPU 0 has work that cannot be moved.
    cores.split_off(reserved)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let threads = match self.seats.len() {
            1 => "1 thread".into(),
            count => format!("{count} threads"),
        };
        if self.floats {
            return write!(f, "{threads}, unpinned, as the cgroup's CPU quota allows no more");
        }
        write!(f, "{threads} on CPUs {}", show_list(self.cpus()))?;
        if let Some(node) = self.node {
            write!(f, " of NUMA node {node}")?;
        }
        let of_nic = Vec::from_iter(self.seats.iter().filter_map(|thread| thread.nic_queue));
        let of_disk = Vec::from_iter(self.seats.iter().filter_map(|thread| thread.disk_queue));
        for (name, queues) in [(&self.nic, of_nic), (&self.disk, of_disk)] {
            if let Some(name) = name.as_ref().filter(|_| !queues.is_empty()) {
                write!(f, "; queues {} of {name}", show_list(queues))?;
            }
        }
        write!(f, "; left for the system: {}", show_list(self.system_cpus.clone()))
    }
}
