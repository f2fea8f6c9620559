//! An md array.

use std::path::Path;

use crate::{Root, bytes};

/// How data is spread over disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stripe {
    pub chunk: u64,
    pub data_disks: u64,
}

impl Stripe {
    pub(crate) fn width(self) -> u64 {
        self.chunk.saturating_mul(self.data_disks)
    }
}

#[derive(Debug)]
pub(crate) struct Raid {
    /// The RAID level, such as `raid10`.
    pub level: String,
    pub disks: u64,
    pub missing: u64,
    pub faulty: Vec<String>,
    /// What the array is busy with, such as `resync, 12% done`.
    pub activity: Option<String>,
    /// The array's state, unless it is one of the usual ones.
    pub odd_state: Option<String>,
    chunk: u64,
    layout: u32,
}

impl Raid {
    pub(crate) fn read(root: &Root, md: &Path) -> Option<Self> {
        // During a reshape, these show the new value and then the old.
        let number = |name: &str| root.read(md.join(name))?.split(' ').next()?.parse::<u64>().ok();
        let is_faulty = |name: &String| {
            root.read(md.join(name).join("state")).is_some_and(|state| state.contains("faulty"))
        };
        let members = root.list(md).into_iter().filter(is_faulty);
        let done = root.read(md.join("sync_completed")).and_then(|text| {
            let (done, all) = text.split_once(" / ")?;
            done.parse::<u64>().ok()?.saturating_mul(100).checked_div(all.parse().ok()?)
        });
        let action = root.read(md.join("sync_action")).filter(|action| action != "idle");
        let usual = ["clean", "active", "active-idle", "write-pending", "read-auto"];
        Some(Self {
            level: root.read(md.join("level"))?,
            disks: number("raid_disks")?,
            missing: number("degraded").unwrap_or(0),
            faulty: members.filter_map(|name| Some(name.strip_prefix("dev-")?.into())).collect(),
            activity: action
                .map(|it| done.map_or(it.clone(), |done| format!("{it}, {done}% done"))),
            odd_state: root.read(md.join("array_state")).filter(|it| !usual.contains(&&**it)),
            chunk: number("chunk_size").unwrap_or(0),
            layout: number("layout").unwrap_or(0) as u32,
        })
    }

    pub(crate) fn has_parity(&self) -> bool {
        matches!(&*self.level, "raid4" | "raid5" | "raid6")
    }

    /// For RAID10, the number of copies that lie side by side, and of those that lie apart.
    fn copies(&self) -> (u64, u64) {
        let [near, far, ..] = self.layout.to_le_bytes().map(|count| u64::from(count.max(1)));
        (near, far)
    }

    pub(crate) fn stripe(&self) -> Option<Stripe> {
        let data_disks = match &*self.level {
            "raid0" => self.disks,
            "raid4" | "raid5" => self.disks.checked_sub(1)?,
            "raid6" => self.disks.checked_sub(2)?,
            "raid10" => self.disks / (self.copies().0 * self.copies().1),
            _ => return None,
        };
        (self.chunk > 0 && data_disks > 0).then_some(Stripe { chunk: self.chunk, data_disks })
    }

    /// RAID10 whose copies lie far apart on each disk, so that every write seeks.
    pub(crate) fn is_far(&self) -> bool {
        self.level == "raid10" && self.copies().1 > 1 && self.layout >> 16 & 1 == 0
    }

    pub(crate) fn describe(&self) -> String {
        let mut text = format!("{} of {} disks", self.level, self.disks);
        if self.level == "raid10" {
            text += &match self.copies() {
                (near, 1) => format!(", near={near}"),
                (_, far) if self.is_far() => format!(", far={far}"),
                (_, far) => format!(", offset={far}"),
            };
        }
        self.stripe().map_or(text.clone(), |it| format!("{text}, {} chunks", bytes(it.chunk)))
    }
}
