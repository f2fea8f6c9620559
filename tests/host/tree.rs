//! Makes a sysfs and a procfs in a folder, laid out and worded as the kernel's are.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use ringmq_harness::{Process, run, scratch};
use serde_json::Value;
use tempfile::TempDir;

pub struct Tree {
    folder: TempDir,
    cpus: usize,
}

/// What `ringmq tune check --json` has printed.
pub struct Checked(pub Value);

pub fn list(cpus: impl IntoIterator<Item = usize>, separator: &str) -> String {
    Vec::from_iter(cpus.into_iter().map(|cpu| cpu.to_string())).join(separator)
}

impl Tree {
    /// With a distribution's defaults. `nodes` have `cores` each, with `threads` on each core.
    pub fn new(nodes: usize, cores: usize, threads: usize, memory_gib: u64) -> Self {
        let (all_cores, cpus) = (nodes * cores, nodes * cores * threads);
        let tree = Self { folder: scratch(), cpus };
        for cpu in 0..cpus {
            let siblings = list((cpu % all_cores..cpus).step_by(all_cores), ",");
            tree.put(
                format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"),
                siblings,
            );
        }
        for node in 0..nodes {
            let own = (0..cpus).filter(|cpu| cpu % all_cores / cores == node);
            tree.put(format!("sys/devices/system/node/node{node}/cpulist"), list(own, ","));
        }
        tree.put("sys/devices/system/cpu/online", format!("0-{}", cpus - 1));
        tree.put(
            "proc/self/status",
            "Name:\tringmq\nCpus_allowed_list:\t0-511\nMems_allowed_list:\t0",
        );
        tree.put(
            "proc/meminfo",
            format!("MemTotal:       {} kB\nMemFree:  1000 kB", memory_gib << 20),
        );
        tree.put(
            "proc/self/limits",
            "Limit               Soft Limit  Hard Limit  Units\n\
                                      Max open files      1024        524288      files\n\
                                      Max locked memory   8388608     8388608     bytes",
        );
        tree.put(
            "proc/interrupts",
            "            CPU0\n   0:         44   IO-APIC   2-edge      timer",
        );
        tree.put(
            "proc/net/route",
            "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT",
        );
        tree.put("proc/1/comm", "systemd");
        tree.put("proc/self/cgroup", "0::/user.slice");
        tree.put(
            "proc/self/mountinfo",
            "26 22 0:23 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw",
        );
        tree.files(
            "proc/sys",
            "vm/swappiness=60|vm/zone_reclaim_mode=0|vm/dirty_ratio=20|vm/dirty_bytes=0|\
            vm/dirty_background_ratio=10|vm/dirty_background_bytes=0|net/core/somaxconn=4096|\
            net/core/netdev_max_backlog=1000|net/ipv4/tcp_max_syn_backlog=4096|\
            net/ipv4/tcp_rmem=4096\t131072\t6291456|net/ipv4/tcp_wmem=4096\t16384\t4194304",
        );
        tree.put("proc/sys/kernel/numa_balancing", u8::from(nodes > 1));
        tree.files(
            "sys/kernel/mm/transparent_hugepage",
            "enabled=[always] madvise never|\
            defrag=always defer defer+madvise [madvise] never",
        );
        tree.clock("tsc", "tsc hpet acpi_pm ");
        tree.put("broker.conf", "storePathRootDir=/var/lib/ringmq/store\nbrokerCores=auto");
        tree
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn put(&self, path: impl AsRef<Path>, text: impl Display) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }

    pub fn get(&self, path: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.path(path)).unwrap().trim().into()
    }

    pub fn add_line(&self, path: &str, line: impl Display) {
        self.put(path, format!("{}\n{line}", self.get(path)));
    }

    /// `name=value`, with `|` between.
    pub fn files(&self, folder: &str, files: &str) {
        for (name, value) in files.split('|').map(|file| file.split_once('=').unwrap()) {
            self.put(format!("{folder}/{name}"), value);
        }
    }

    /// Relative, as all of sysfs's are.
    pub fn link(&self, from: &str, to: &str) {
        std::fs::create_dir_all(self.path(from).parent().unwrap()).unwrap();
        let up = "../".repeat(from.matches('/').count());
        std::os::unix::fs::symlink(up + to, self.path(from)).unwrap();
    }

    pub fn clock(&self, current: &str, available: &str) {
        let files = format!("current_clocksource={current}|available_clocksource={available}");
        self.files("sys/devices/system/clocksource/clocksource0", &files);
    }

    pub fn governor(&self, name: &str) {
        for cpu in 0..self.cpus {
            let policy = format!("sys/devices/system/cpu/cpufreq/policy{cpu}");
            self.put(format!("{policy}/scaling_governor"), name);
            self.link(&format!("sys/devices/system/cpu/cpu{cpu}/cpufreq"), &policy);
        }
    }

    pub fn pci(&self, address: &str, node: i32) -> String {
        let folder = format!("sys/devices/pci0000:00/0000:{address}");
        self.put(format!("{folder}/numa_node"), node);
        folder
    }

    /// `device` is the function `pci` itself, or lies below it.
    pub fn nic(
        &self,
        name: &str,
        pci: &str,
        device: &str,
        queues: usize,
        irqs: (usize, Vec<String>),
    ) {
        let (folder, no_cpus) =
            (format!("{device}/net/{name}"), vec!["00000000"; self.cpus.div_ceil(32)]);
        for queue in 0..queues {
            self.put(format!("{folder}/queues/rx-{queue}/rps_cpus"), no_cpus.join(","));
            self.put(format!("{folder}/queues/tx-{queue}/xps_cpus"), no_cpus.join(","));
        }
        self.link(&format!("sys/class/net/{name}"), &folder);
        self.link(&format!("{folder}/device"), device);
        for (irq, action) in (irqs.0..).zip(irqs.1) {
            self.put(format!("{pci}/msi_irqs/{irq}"), "msix");
            self.put(format!("proc/irq/{irq}/smp_affinity_list"), format!("0-{}", self.cpus - 1));
            self.add_line(
                "proc/interrupts",
                format!(" {irq}:  1200  IR-PCI-MSI 524288-edge      {action}"),
            );
        }
    }

    /// A bond, a VLAN or a bridge.
    pub fn stacked_interface(&self, name: &str, lower: &[&str]) {
        let folder = format!("sys/devices/virtual/net/{name}");
        lower.iter().for_each(|it| {
            self.link(&format!("{folder}/lower_{it}"), &format!("sys/class/net/{it}"))
        });
        self.link(&format!("sys/class/net/{name}"), &folder);
    }

    pub fn route(&self, interface: &str, network: [u8; 4], mask: [u8; 4]) {
        let [network, mask] = [network, mask].map(u32::from_ne_bytes);
        self.add_line(
            "proc/net/route",
            format!("{interface}\t{network:08X}\t00000000\t0001\t0\t0\t0\t{mask:08X}\t0\t0\t0"),
        );
    }

    pub fn block(&self, folder: &str, below: &[&str]) -> String {
        let name = folder.rsplit('/').next().unwrap();
        self.files(
            &format!("{folder}/queue"),
            "read_ahead_kb=128|minimum_io_size=512|optimal_io_size=0",
        );
        self.link(&format!("sys/class/block/{name}"), folder);
        below.iter().for_each(|it| {
            self.link(&format!("{folder}/slaves/{it}"), &format!("sys/class/block/{it}"))
        });
        folder.into()
    }

    pub fn disk(&self, folder: &str, rotational: u8, queues: usize, scheduler: &str) -> String {
        let files = format!(
            "rotational={rotational}|scheduler={scheduler}|rq_affinity=1|write_cache=write back"
        );
        self.files(&format!("{folder}/queue"), &files);
        for queue in 0..queues {
            self.put(
                format!("{folder}/mq/{queue}/cpu_list"),
                list((queue..self.cpus).step_by(queues), ", "),
            );
        }
        self.block(folder, &[])
    }

    pub fn partition(&self, disk: &str, name: &str, first_sector: u64) -> String {
        let folder = format!("{disk}/{name}");
        self.files(&folder, &format!("partition=1|start={first_sector}|alignment_offset=0"));
        self.link(&format!("sys/class/block/{name}"), &folder);
        folder
    }

    pub fn volume(&self, name: &str, below: &str) -> String {
        self.put("sys/devices/virtual/block/dm-0/dm/name", name);
        self.block("sys/devices/virtual/block/dm-0", &[below])
    }

    pub fn mount(&self, device: &str, point: &str, kind_source_options: &str) {
        let number = format!("250:{}", self.get("proc/self/mountinfo").lines().count());
        self.link(&format!("sys/dev/block/{number}"), device);
        let line = format!("30 1 {number} / {point} rw,relatime shared:1 - {kind_source_options}");
        self.add_line("proc/self/mountinfo", line);
    }

    /// `ringmq tune WORDS` for this tree.
    #[track_caller]
    pub fn tune(&self, words: &str) -> Process {
        let (root, config) = (self.path(""), self.path("broker.conf"));
        let mut args = Vec::from_iter(["tune"].into_iter().chain(words.split(' ')));
        args.extend(["--root", root.to_str().unwrap()]);
        args.extend(
            ["-c", config.to_str().unwrap()].into_iter().filter(|_| !words.starts_with("revert")),
        );
        run(args)
    }

    #[track_caller]
    pub fn check(&self) -> Checked {
        Checked(serde_json::from_str(&self.tune("check --json").succeeds()).unwrap())
    }
}

impl Checked {
    /// The item's verdict, its current value and its remedy.
    #[track_caller]
    pub fn assert(&self, name: &str, verdict: &str, phrases: &[&str]) {
        let item = self.0["items"].as_array().unwrap().iter().find(|item| item["name"] == name);
        let item = item.unwrap_or_else(|| panic!("no {name} in {:#}", self.0));
        assert_eq!(item["verdict"], verdict, "{item:#}");
        ringmq_harness::assert_says(&format!("{} {}", item["current"], item["remedy"]), phrases);
    }

    /// That field of each seat.
    pub fn seats(&self, field: &str) -> Vec<u64> {
        let seats = self.0["plan"]["seats"].as_array().unwrap();
        seats.iter().map(|seat| seat[field].as_u64().unwrap()).collect()
    }

    /// The names of the items with this verdict.
    pub fn all(&self, verdict: &str) -> Vec<&str> {
        let items =
            self.0["items"].as_array().unwrap().iter().filter(|it| it["verdict"] == verdict);
        items.map(|item| item["name"].as_str().unwrap()).collect()
    }
}
