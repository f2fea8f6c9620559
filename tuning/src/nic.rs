//! The network cards that clients reach, with their queues and interrupts.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::Root;

pub(crate) const FOLDER: &str = "/sys/class/net";
/// How many layers of VLANs, bridges and bonds are followed.
const MAX_DEPTH: usize = 8;
/// Drivers name the interrupts of their queues with one of these, and the queue's number last.
const QUEUE_WORDS: [&str; 6] = ["rx", "tx", "comp", "input", "output", "-fp-"];

pub(crate) struct Nic {
    pub name: String,
    pub node: Option<usize>,
    pub receive_queues: usize,
    pub transmit_queues: usize,
    /// The card's interrupts, each with its queue.
    pub irqs: Vec<(usize, usize)>,
}

/// The interface that has this address, or else the default route.
pub(crate) fn interface_for(root: &Root, address: Option<IpAddr>) -> Option<String> {
    let mut wanted = 0;
    match address {
        Some(address) if address.is_loopback() => return None,
        Some(IpAddr::V4(address)) => wanted = u32::from_ne_bytes(address.octets()),
        Some(IpAddr::V6(address)) => {
            let (table, hex) =
                (root.read("/proc/net/if_inet6"), format!("{:032x}", address.to_bits()));
            let line = table.iter().flat_map(|it| it.lines()).find(|line| line.starts_with(&hex));
            if let Some(name) = line.and_then(|line| line.split_whitespace().last()) {
                return Some(name.into());
            }
        }
        None => {}
    }
    let routes = root.read("/proc/net/route")?;
    let rank = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let hex = |at: usize| u32::from_str_radix(fields.get(at)?, 16).ok();
        let (network, metric, mask) = (hex(1)?, fields.get(6)?.parse::<u32>().ok()?, hex(7)?);
        (wanted & mask == network).then(|| (mask.count_zeros(), metric, fields[0].to_owned()))
    };
    routes.lines().filter_map(rank).min().map(|(.., name)| name)
}

impl Nic {
    /// The cards under an interface, which may be a bond, a VLAN or a bridge.
    pub(crate) fn under(root: &Root, interface: &str) -> Vec<Self> {
        let (mut level, mut cards) = (vec![interface.to_owned()], Vec::<Self>::new());
        let interrupts = root.read("/proc/interrupts").unwrap_or_default();
        for _ in 0..MAX_DEPTH {
            for name in std::mem::take(&mut level) {
                let folder = Path::new(FOLDER).join(&name);
                let names = root.list(&folder);
                let lower = Vec::from_iter(names.iter().filter_map(|it| it.strip_prefix("lower_")));
                level.extend(lower.iter().map(|name| name.to_string()));
                if let Some(device) = root.resolve(folder.join("device"))
                    && lower.is_empty()
                    && cards.iter().all(|card| card.name != name)
                {
                    cards.push(Self::read(root, name, &device, &interrupts));
                }
            }
            level.sort();
            level.dedup();
        }
        cards
    }

    fn read(root: &Root, name: String, device: &Path, interrupts: &str) -> Self {
        // A virtio device has its interrupts on the PCI function above it.
        let folders = device.ancestors().take(2).map(|folder| folder.join("msi_irqs"));
        let own = folders.map(|folder| root.numbered(folder, "")).find(|irqs| !irqs.is_empty());
        let own = own.unwrap_or_default();
        let of_queue = |line: &str| {
            let (irq, rest) = line.trim().split_once(':')?;
            let irq = irq.parse().ok().filter(|irq| own.contains(irq))?;
            Some((irq, queue_in(rest.split_whitespace().last()?)?))
        };
        let queues = Path::new(FOLDER).join(&name).join("queues");
        let count = |prefix| root.numbered(&queues, prefix).len();
        let (receive_queues, transmit_queues) = (count("rx-"), count("tx-"));
        let is_used = |&(_, queue): &(usize, usize)| queue < receive_queues.max(transmit_queues);
        let irqs = interrupts.lines().filter_map(of_queue).filter(is_used).collect();
        Self { node: root.node_of(device), name, receive_queues, transmit_queues, irqs }
    }

    /// The path of a queue's file, such as `rx-3/rps_cpus`.
    pub(crate) fn queue_file(&self, file: &str) -> PathBuf {
        Path::new(FOLDER).join(&self.name).join("queues").join(file)
    }
}

fn queue_in(irq_name: &str) -> Option<usize> {
    let name = irq_name.split('@').next()?.to_lowercase();
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    QUEUE_WORDS.iter().any(|word| stem.contains(word)).then(|| name[stem.len()..].parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::queue_in;

    #[test]
    fn drivers_name_their_queues_in_many_ways() {
        for (name, queue) in [
            ("i40e-ens1f0-TxRx-12", Some(12)),
            ("eth0-Tx-Rx-3", Some(3)),
            ("mlx5_comp7@pci:0000:3b:00.0", Some(7)),
            ("virtio2-output.1", Some(1)),
            ("eno1-fp-4", Some(4)),
            ("mlx5_async0@pci:0000:3b:00.0", None),
            ("i40e-0000:3b:00.0:misc", None),
            ("virtio2-config", None),
            ("eth0", None),
        ] {
            assert_eq!(queue_in(name), queue, "{name}");
        }
    }
}
