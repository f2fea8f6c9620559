//! Dirty pages, swap and huge pages.

use super::{Context, sysctl_path};
use crate::{Change, Item, bytes};

const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage";
const MOST_BACKGROUND_BYTES: u64 = 256 << 20;
/// The kernel's own default.
const DIRTY_PERCENT: u64 = 20;

pub(super) fn check(cx: &Context<'_>) -> Vec<Item> {
    let huge = |file: &str, wanted: &str, wrong: &[&str], reason| {
        let item = Item::new(format!("huge pages: {file}"), wanted, reason);
        item.of_file(cx.root, format!("{HUGE_PAGES}/{file}"), |current| {
            wrong.contains(&current).then(|| "madvise".into())
        })
    };
    vec![
        background(cx),
        throttle(cx),
        cx.at_most("vm.swappiness", 1, "Otherwise a long log in the page cache pushes the broker's own memory out."),
        cx.at_most(
            "vm.zone_reclaim_mode",
            0,
            "Otherwise a write waits for cached pages to be dropped while another node has free ones.",
        ),
        huge("enabled", "madvise", &["always", "never"], "Direct writes cost far less from them. Elsewhere, making and splitting them stalls a thread."),
        huge("defrag", "anything but always", &["always"], "Otherwise a page fault can wait for memory to be compacted."),
    ]
}

/// A limit on dirty pages, which is set in bytes or as a ratio. Setting one clears the other.
struct Dirty {
    bytes: u64,
    of_memory: u64,
    shown: String,
    /// The file that is in force.
    file: String,
}

impl Dirty {
    fn read(cx: &Context<'_>, name: &str) -> Option<Self> {
        let table = cx.root.read("/proc/meminfo")?;
        let total = table.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        let of_memory = total.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)?;
        let number = |unit: &str| cx.root.number::<u64>(sysctl_path(&format!("{name}_{unit}")));
        let (count, unit, shown) = match (number("bytes")?, number("ratio")?) {
            (0, ratio) => {
                let count = of_memory / 100 * ratio.min(100);
                (count, "ratio", format!("{ratio}% of memory, up to {}", bytes(count)))
            }
            (count, _) => (count, "bytes", bytes(count)),
        };
        Some(Self { bytes: count, of_memory, shown, file: format!("{name}_{unit}") })
    }

    fn change(&self, cx: &Context<'_>, name: &str, value: u64) -> Option<Change> {
        let undo = Change::of(cx.root, sysctl_path(&self.file), "")?.undo;
        Some(Change { undo, ..Change::of(cx.root, sysctl_path(name), value)? })
    }
}

fn background(cx: &Context<'_>) -> Item {
    let item = Item::new(
        "dirty pages before write-back",
        format!("at most {}", bytes(MOST_BACKGROUND_BYTES)),
        "Otherwise gigabytes go to the disk at once, and syncs wait behind them.",
    );
    let Some(dirty) = Dirty::read(cx, "vm.dirty_background") else {
        return item;
    };
    let change = dirty.change(cx, "vm.dirty_background_bytes", MOST_BACKGROUND_BYTES);
    item.is(&dirty.shown).set(change.filter(|_| dirty.bytes > MOST_BACKGROUND_BYTES))
}

fn throttle(cx: &Context<'_>) -> Item {
    let item = Item::new(
        "dirty pages before writers are held up",
        format!("at least {}% of memory", DIRTY_PERCENT / 2),
        "The broker syncs what it writes, so a low limit only stalls it in a burst.",
    );
    let Some(dirty) = Dirty::read(cx, "vm.dirty") else {
        return item;
    };
    let is_low = dirty.bytes < dirty.of_memory / 100 * (DIRTY_PERCENT / 2);
    item.is(&dirty.shown).set(dirty.change(cx, "vm.dirty_ratio", DIRTY_PERCENT).filter(|_| is_low))
}
