//! The store's file systems, and the disks under them.

use super::Context;
use crate::block::{Device, Kind};
use crate::cpus::Cpus;
use crate::host::Volume;
use crate::item::distinct;
use crate::plan::queue_of;
use crate::{Change, Item, bytes};

/// The kernel's own default.
const SOLID_READ_AHEAD_KIB: u64 = 128;
const SPINNING_READ_AHEAD_KIB: std::ops::RangeInclusive<u64> = 2048..=32768;

pub(super) fn check(cx: &Context<'_>) -> Vec<Item> {
    let mut items = Vec::new();
    for volume in &cx.host.volumes {
        let mut own = vec![file_system(volume), mount_options(volume)];
        let stack = Item::new("devices", "local disks", "Syncs wait for the slowest of them.");
        match &volume.device {
            None => own.push(stack.unknown(format!("none under {}", volume.mount.source))),
            Some(device) => {
                let kind = if device.spins() { "spinning" } else { "solid or virtual" };
                own.push(stack.is(format!("{}; {kind}", device.describe())));
                let checks = [queues, completions, scheduler, read_ahead, write_cache];
                own.extend(checks.map(|check| check(cx, device)));
            }
        }
        let point = volume.mount.point.display();
        items
            .extend(own.into_iter().map(|it| Item { name: format!("{point}: {}", it.name), ..it }));
    }
    items
}

fn file_system(volume: &Volume) -> Item {
    let kind = &*volume.mount.kind;
    Item::new(
        "file system",
        "xfs or ext4",
        "They reserve a segment's space in advance, and the broker's power cuts are tested on them.",
    )
    .is(kind)
    .warn_if(
        matches!(kind, "tmpfs" | "ramfs" | "overlay"),
        "this store ends with the machine or the container; move it to a disk or a volume",
    )
    .advise_if(!matches!(kind, "xfs" | "ext4"), "give the store a file system of its own")
}

fn mount_options(Volume { mount, .. }: &Volume) -> Item {
    let among = |options: &[&str]| distinct(options.iter().filter(|option| mount.has(option)));
    let unsafe_ones = among(&["nobarrier", "barrier=0"]);
    let slow_ones = among(&["sync", "data=journal", "discard"]);
    let mut options = mount.options.clone();
    let mut seen = std::collections::BTreeSet::new();
    options.retain(|option| seen.insert(option.clone()));
    Item::new(
        "mount options",
        "none of nobarrier, sync, data=journal and discard",
        "Without barriers a sync is no sync. The others slow each write, or each deletion.",
    )
    .is(options.join(","))
    .warn_if(!unsafe_ones.is_empty(), format!("mount it without {unsafe_ones}"))
    .advise_if(
        !slow_ones.is_empty(),
        format!("mount it without {slow_ones}; fstrim.timer does what discard does"),
    )
}

fn queues(cx: &Context<'_>, device: &Device) -> Item {
    let item = Item::new(
        "disk queues",
        "one for each core, where the disk has them",
        "Cores that share one share its lock. The driver fixes which CPU has which.",
    );
    let cores = Cpus::from_iter(cx.plan.cpus());
    let count = |disk: &&Device| {
        let used = Cpus::from_iter(cores.iter().filter_map(|&cpu| queue_of(disk, cpu))).len();
        (used > 0).then(|| format!("{used} for {} cores", cores.len()))
    };
    match distinct(device.disks().iter().filter_map(count)) {
        counts if counts.is_empty() => item,
        counts => item.is(counts),
    }
}

/// One setting of every disk. `better` is given the disk and its present value.
fn of_each_disk(
    item: Item,
    cx: &Context<'_>,
    device: &Device,
    file: &str,
    better: impl Fn(&Device, &str) -> Option<&'static str>,
) -> Item {
    let change = |disk: &Device| {
        let current = cx.root.value(disk.queue_file(file))?;
        Change::of(cx.root, disk.queue_file(file), better(disk, &current).unwrap_or(&current))
    };
    match Vec::from_iter(device.disks().into_iter().filter_map(change)) {
        changes if changes.is_empty() => item,
        changes => item.is(distinct(changes.iter().map(|it| &it.undo.value))).set(changes),
    }
}

fn completions(cx: &Context<'_>, device: &Device) -> Item {
    let item = Item::new("rq_affinity", 2, "A write then completes on the core that asked for it.");
    of_each_disk(item, cx, device, "rq_affinity", |_, _| Some("2"))
}

fn scheduler(cx: &Context<'_>, device: &Device) -> Item {
    let wanted = |disk: &Device| if disk.spins() { "mq-deadline" } else { "none" };
    let item = Item::new(
        "scheduler",
        distinct(device.disks().into_iter().map(wanted)),
        "Spinning disks gain from sorted requests. Others only wait for the sorting.",
    );
    of_each_disk(item, cx, device, "scheduler", |disk, _| {
        Some(wanted(disk)).filter(|it| cx.root.offers(disk.queue_file("scheduler"), it))
    })
}

fn read_ahead(cx: &Context<'_>, device: &Device) -> Item {
    let stripes = device.striped().map_or(0, |(_, stripe)| stripe.width() / 512);
    let (least, most) = SPINNING_READ_AHEAD_KIB.into_inner();
    let wanted = if device.spins() { stripes.clamp(least, most) } else { SOLID_READ_AHEAD_KIB };
    let item = Item::new(
        format!("read_ahead_kb of {}", device.whole().name),
        format!("at least {wanted} ({})", bytes(wanted << 10)),
        "A replay should keep every disk of a stripe busy, and seek seldom: two stripes, if they spin.",
    );
    item.of_file(cx.root, device.whole().queue_file("read_ahead_kb"), |current| {
        (current.parse::<u64>().ok()? < wanted).then(|| wanted.to_string())
    })
}

fn write_cache(cx: &Context<'_>, device: &Device) -> Item {
    let item = Item::new(
        "write cache",
        "as the disk itself says",
        "Under `write through` a sync flushes nothing, which is right only if a power cut spares the cache.",
    );
    // Writing that into the queue's file turns off the flushes, and not the cache.
    let caches = |disk: &Device| {
        let scsi = disk.folder.join("device/scsi_disk");
        let files = cx.root.list(&scsi).into_iter().map(|name| scsi.join(name));
        let mut kinds =
            files.chain([disk.folder.clone()]).filter_map(|it| cx.root.read(it.join("cache_type")));
        matches!(disk.kind, Kind::Disk { .. }) && kinds.any(|kind| kind.starts_with("write back"))
    };
    let item = of_each_disk(item, cx, device, "write_cache", |disk, _| {
        caches(disk).then_some("write back")
    });
    let is_unflushed = !item.changes.is_empty();
    item.warn_if(
        is_unflushed,
        "a disk caches writes and is never flushed; `ringmq tune apply` mends that",
    )
}
