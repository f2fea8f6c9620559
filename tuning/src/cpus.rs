//! The processors, and the kernel's two notations for sets of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::Root;

pub(crate) const FOLDER: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";
/// The most that Linux can be built for.
const MAX_CPUS: usize = 8192;

pub(crate) type Cpus = BTreeSet<usize>;

/// Reads `0-3,8`, or `0, 1, 2`.
pub(crate) fn parse_list(text: &str) -> Cpus {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.trim().parse().ok()?..=last.trim().parse::<usize>().ok()?.min(MAX_CPUS))
    };
    text.split(',').filter_map(range).flatten().collect()
}

pub(crate) fn show_list(cpus: impl IntoIterator<Item = usize>) -> String {
    let cpus = Vec::from_iter(Cpus::from_iter(cpus));
    let show = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let list = Vec::from_iter(cpus.chunk_by(|a, b| a + 1 == *b).map(show)).join(",");
    if list.is_empty() { "none".into() } else { list }
}

/// Reads hexadecimal words of 32 bits, the highest first.
pub(crate) fn parse_mask(text: &str) -> Cpus {
    let words = text.rsplit(',').map(|word| u32::from_str_radix(word, 16).unwrap_or(0));
    let bits = |(at, word): (usize, u32)| {
        (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 32 * at + bit)
    };
    words.enumerate().flat_map(bits).collect()
}

pub(crate) fn show_mask(cpus: &Cpus) -> String {
    let mut words = vec![0_u32; cpus.last().map_or(1, |last| last / 32 + 1)];
    cpus.iter().for_each(|cpu| words[cpu / 32] |= 1 << (cpu % 32));
    let highest = format!("{:x}", words.pop().unwrap_or(0));
    words.iter().rev().fold(highest, |text, word| format!("{text},{word:08x}"))
}

pub(crate) struct Topology {
    /// The CPUs that this process may use.
    pub allowed: Cpus,
    /// The CPUs of each NUMA node. Empty on a kernel without NUMA.
    pub nodes: BTreeMap<usize, Cpus>,
    /// For each allowed CPU, the first hardware thread of its core.
    core_of: BTreeMap<usize, usize>,
}

impl Topology {
    pub(crate) fn read(root: &Root) -> Self {
        let list = |path: String| root.read(path).map(|text| parse_list(&text));
        let status = root.read("/proc/self/status").unwrap_or_default();
        let own = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let own = match root.is_this_machine() {
            true => ringmq_reactor::cpu::allowed().ok().map(Cpus::from_iter),
            false => own.map(parse_list),
        };
        let allowed = match (own, list(format!("{FOLDER}/online"))) {
            (Some(own), Some(online)) => &own & &online,
            (own, online) => own.or(online).unwrap_or_default(),
        };
        let node = |node| Some((node, list(format!("{NODES}/node{node}/cpulist"))?));
        let core = |&cpu: &usize| {
            let siblings = list(format!("{FOLDER}/cpu{cpu}/topology/thread_siblings_list"));
            (cpu, siblings.and_then(|siblings| siblings.first().copied()).unwrap_or(cpu))
        };
        Self {
            nodes: root.numbered(NODES, "node").into_iter().filter_map(node).collect(),
            core_of: allowed.iter().map(core).collect(),
            allowed,
        }
    }

    /// One of `cpus` for each physical core.
    pub(crate) fn one_for_each_core(&self, cpus: &Cpus) -> Vec<usize> {
        let mut seen = Cpus::new();
        cpus.iter().copied().filter(|cpu| seen.insert(self.core_of[cpu])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_masks() {
        let cpus = parse_list("0-2,8, 33,64-65");
        assert_eq!(show_list(cpus.clone()), "0-2,8,33,64-65");
        assert_eq!(show_mask(&cpus), "3,00000002,00000107");
        assert_eq!(parse_mask("0000,00000003,00000002,00000107"), cpus);
        assert_eq!((show_mask(&Cpus::new()), parse_list("")), ("0".into(), Cpus::new()));
        assert_eq!(parse_list("8190-99999999999,x").len(), 3);
    }
}
