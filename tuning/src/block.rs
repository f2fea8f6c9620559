//! The block devices under a file system: through partitions, the device mapper and md.

use std::path::{Path, PathBuf};

use crate::Root;
use crate::cpus::{self, Cpus};
use crate::mounts::Mount;
use crate::raid::{Raid, Stripe};

const BY_NAME: &str = "/sys/class/block";
/// Far more devices than any stack has, and a bound for a tree that loops.
const MAX_DEVICES: usize = 1024;
const MAX_DEPTH: usize = 16;
/// The vendors whose disks claim to spin, whatever is behind them.
const HYPERVISORS: [&str; 5] = ["QEMU", "VMware", "Msft", "Google", "VBOX"];
/// A smaller preferred size is a sector or a page, and no chunk.
const LEAST_CHUNK: u64 = 16 << 10;

#[derive(Debug)]
pub(crate) enum Kind {
    Partition {
        start: u64,
    },
    /// LVM, encryption or multipath, with the name that people know it by.
    Mapper(String),
    Md(Raid),
    /// An NVMe namespace, whose paths have the queues.
    Namespace,
    Disk {
        spins: bool,
        node: Option<usize>,
        /// The CPUs of each hardware queue.
        queues: Vec<Cpus>,
    },
}

#[derive(Debug)]
pub(crate) struct Device {
    pub name: String,
    pub folder: PathBuf,
    pub kind: Kind,
    pub below: Vec<Device>,
    /// What the device says of its best sizes for writes, if that looks like a stripe.
    hint: Option<Stripe>,
}

impl Device {
    pub(crate) fn of(root: &Root, mount: &Mount) -> Option<Self> {
        // btrfs has a number of its own, and names one of its devices.
        let named = || {
            let name = Path::new(&mount.source).strip_prefix("/dev").ok()?.file_name()?.to_str()?;
            let is_it = |known: &String| {
                let alias = root.read(Path::new(BY_NAME).join(known).join("dm/name"));
                known == name || alias.as_deref() == Some(name)
            };
            root.resolve(Path::new(BY_NAME).join(root.list(BY_NAME).into_iter().find(is_it)?))
        };
        let folder = root.resolve(format!("/sys/dev/block/{}", mount.device)).or_else(named)?;
        let mut budget = MAX_DEVICES;
        Self::read(root, folder, MAX_DEPTH, &mut budget)
    }

    fn read(root: &Root, folder: PathBuf, depth: usize, budget: &mut usize) -> Option<Self> {
        *budget = budget.checked_sub(1).filter(|_| depth > 0)?;
        let name = folder.file_name()?.to_str()?.to_owned();
        let slaves = root.list(folder.join("slaves")).into_iter();
        let mut below: Vec<_> = slaves.map(|name| folder.join("slaves").join(name)).collect();
        let kind = if root.exists(folder.join("partition")) {
            below.push(folder.parent()?.to_owned());
            let sectors: u64 = root.number(folder.join("start")).unwrap_or(0);
            Kind::Partition { start: sectors.saturating_mul(512) }
        } else if let Some(raid) = Raid::read(root, &folder.join("md")) {
            Kind::Md(raid)
        } else if let Some(alias) = root.read(folder.join("dm/name")) {
            Kind::Mapper(alias)
        } else if let paths @ [_, ..] = &nvme_paths(root, &name)[..] {
            below.extend_from_slice(paths);
            Kind::Namespace
        } else {
            disk(root, &folder, &name)
        };
        let size = |file: &str| root.number::<u64>(folder.join("queue").join(file));
        let hint = size("minimum_io_size").zip(size("optimal_io_size"));
        let hint = hint
            .filter(|&(chunk, all)| {
                chunk >= LEAST_CHUNK && all > chunk && all.is_multiple_of(chunk)
            })
            .map(|(chunk, all)| Stripe { chunk, data_disks: all / chunk });
        let read = |path| Self::read(root, root.resolve(path)?, depth - 1, budget);
        let below = below.into_iter().filter_map(read).collect();
        Some(Self { name, folder, kind, below, hint })
    }

    /// This device, and all that are below it, each once.
    pub(crate) fn all(&self) -> Vec<&Self> {
        let mut all = vec![self];
        for device in self.below.iter().flat_map(Self::all) {
            if all.iter().all(|known| known.name != device.name) {
                all.push(device);
            }
        }
        all
    }

    pub(crate) fn disks(&self) -> Vec<&Self> {
        self.all().into_iter().filter(|it| matches!(it.kind, Kind::Disk { .. })).collect()
    }

    pub(crate) fn spins(&self) -> bool {
        self.all().iter().any(|it| matches!(it.kind, Kind::Disk { spins: true, .. }))
    }

    /// The topmost device that spreads its data, and how. md knows better than any hint.
    pub(crate) fn striped(&self) -> Option<(&Self, Stripe)> {
        let all = self.all();
        let of_md = all.iter().find_map(|&device| match &device.kind {
            Kind::Md(raid) => Some((device, raid.stripe()?)),
            _ => None,
        });
        // Hints are passed upwards, so the lowest device that has this one is its source.
        of_md.or_else(|| {
            let hint = all.iter().find_map(|device| device.hint)?;
            Some((*all.iter().rfind(|device| device.hint == Some(hint))?, hint))
        })
    }

    /// The device whose read-ahead a file system on this device has.
    pub(crate) fn whole(&self) -> &Self {
        match (&self.kind, self.below.first()) {
            (Kind::Partition { .. }, Some(whole)) => whole,
            _ => self,
        }
    }

    pub(crate) fn queue_file(&self, name: &str) -> PathBuf {
        self.folder.join("queue").join(name)
    }

    /// The stack of devices in words, such as `vg-store on md0 on sda1, sdb1`.
    pub(crate) fn describe(&self) -> String {
        let own = if let Kind::Mapper(alias) = &self.kind { alias } else { &self.name };
        match (&self.kind, &self.below[..]) {
            (Kind::Namespace, _) | (_, []) => own.clone(),
            (_, [only]) => format!("{own} on {}", only.describe()),
            (_, several) => {
                format!(
                    "{own} on {}",
                    Vec::from_iter(several.iter().map(|it| &*it.name)).join(", ")
                )
            }
        }
    }
}

fn disk(root: &Root, folder: &Path, name: &str) -> Kind {
    let vendor = root.read(folder.join("device/vendor")).unwrap_or_default();
    let is_virtual = ["vd", "xvd", "loop"].iter().any(|prefix| name.starts_with(prefix))
        || HYPERVISORS.contains(&&*vendor);
    let cpus_of =
        |queue| root.read(folder.join(format!("mq/{queue}/cpu_list"))).unwrap_or_default();
    let queues = root.numbered(folder.join("mq"), "").into_iter().map(cpus_of);
    Kind::Disk {
        spins: !is_virtual && root.number(folder.join("queue/rotational")) == Some(1),
        node: root.node_of(folder),
        queues: queues.map(|list| cpus::parse_list(&list)).collect(),
    }
}

/// `nvme0n1` has `nvme0c0n1`, and more if it is reached through several controllers.
fn nvme_paths(root: &Root, name: &str) -> Vec<PathBuf> {
    let Some((subsystem, namespace)) = name.strip_prefix("nvme").and_then(|it| it.split_once('n'))
    else {
        return Vec::new();
    };
    let (start, end) = (format!("nvme{subsystem}c"), format!("n{namespace}"));
    let paths = root.list(BY_NAME).into_iter();
    let paths = paths.filter(|path| path.starts_with(&start) && path.ends_with(&end));
    paths.map(|path| Path::new(BY_NAME).join(path)).collect()
}
