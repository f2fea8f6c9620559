//! What this process's control groups allow it, in version 1 or 2.

use std::path::PathBuf;

use crate::Root;
use crate::mounts::Mount;

/// Version 1 of cgroups shows no limit as a number above this.
const UNLIMITED: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// CPU-seconds for each second.
    pub cpus: Option<f64>,
    /// Bytes of memory, in which the page cache counts too.
    pub memory: Option<u64>,
}

impl Limits {
    pub fn read(root: &Root) -> Self {
        let (mounts, memberships) = (Mount::all(root), root.read("/proc/self/cgroup"));
        let groups = |controller| groups(&mounts, memberships.as_deref().unwrap_or(""), controller);
        let quota = |group: PathBuf| {
            let old = |name: &str| root.read(group.join(format!("cpu.cfs_{name}_us")));
            let both = root.read(group.join("cpu.max"));
            let both = both.or_else(|| Some(format!("{} {}", old("quota")?, old("period")?)))?;
            let (quota, period) = both.split_once(' ')?;
            Some(quota.parse::<u64>().ok()? as f64 / period.parse::<u64>().ok()?.max(1) as f64)
        };
        let memory = |group: PathBuf| {
            let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
            files.into_iter().filter_map(move |file| root.number(group.join(file)))
        };
        Self {
            cpus: groups("cpu").into_iter().filter_map(quota).min_by(f64::total_cmp),
            memory: groups("memory").into_iter().flat_map(memory).filter(|&n| n < UNLIMITED).min(),
        }
    }

    /// How many busy threads the quota pays for. More would all be stopped at once, each period.
    pub(crate) fn threads(&self) -> usize {
        self.cpus.map_or(usize::MAX, |cpus| (cpus as usize).max(1))
    }
}

/// The folders of the groups that this process is in, and of those above them.
fn groups(mounts: &[Mount], memberships: &str, controller: &str) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, path] = Vec::from_iter(line.splitn(3, ':'))[..] else {
            continue;
        };
        let is_its_mount = |mount: &&Mount| match controllers {
            "" => mount.kind == "cgroup2",
            listed => {
                mount.kind == "cgroup"
                    && mount.has(controller)
                    && listed.split(',').any(|name| name == controller)
            }
        };
        for mount in mounts.iter().filter(is_its_mount) {
            if let Ok(inside) = std::path::Path::new(path).strip_prefix(&mount.subtree) {
                folders.extend(inside.ancestors().map(|group| mount.point.join(group)));
            }
        }
    }
    folders
}
