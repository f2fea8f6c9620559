//! Arrays: their kind and health, and whether what lies on them fits their stripes.

use super::Context;
use crate::block::{Device, Kind};
use crate::mounts::Mount;
use crate::raid::{Raid, Stripe};
use crate::{Item, bytes};

/// ext4 counts in blocks, which have this size on any disk large enough for a store.
const EXT4_BLOCK: u64 = 4096;
const SECTOR: u64 = 512;

pub(super) fn check(cx: &Context<'_>) -> Vec<Item> {
    let mut items = Vec::<Item>::new();
    for volume in &cx.host.volumes {
        let Some(top) = &volume.device else { continue };
        let mut own = Vec::new();
        for device in top.all() {
            if let Kind::Md(raid) = &device.kind {
                own.extend([level(device, raid), health(device, raid)]);
            }
        }
        if let Some((device, stripe)) = top.striped() {
            if !matches!(device.kind, Kind::Md(_)) {
                own.push(geometry(device, stripe));
            }
            own.push(alignment(cx, &volume.mount, top, device, stripe));
        }
        // Two file systems may share an array.
        own.retain(|item| items.iter().all(|known| known.name != item.name));
        items.extend(own);
    }
    items
}

fn level(device: &Device, raid: &Raid) -> Item {
    Item::new(
        format!("{}: level", device.name),
        "raid10 or raid1",
        "With parity, each small sync reads and rewrites a stripe.",
    )
    .is(raid.describe())
    .warn_if(raid.has_parity(), "rebuild it as RAID10, or expect syncs several times slower")
    .advise_if(
        raid.is_far() && device.spins(),
        "the far layout seeks for every write; use --layout=n2",
    )
}

fn health(device: &Device, raid: &Raid) -> Item {
    let name = &device.name;
    let degraded = (raid.missing > 0)
        .then(|| format!("degraded: {} of {} disks missing", raid.missing, raid.disks));
    let faulty = (!raid.faulty.is_empty()).then(|| format!("faulty: {}", raid.faulty.join(", ")));
    let is_damaged = degraded.is_some() || faulty.is_some() || raid.odd_state.is_some();
    let signs = [raid.odd_state.clone(), degraded, faulty, raid.activity.clone()];
    let signs = Vec::from_iter(signs.into_iter().flatten());
    Item::new(
        format!("{name}: health"),
        "whole and idle",
        "A degraded array may not survive the next failure, and a resync takes the disks' time.",
    )
    .is(if signs.is_empty() { "whole and idle".into() } else { signs.join("; ") })
    .warn_if(raid.activity.is_some(), "expect slower syncs until /proc/mdstat shows it done")
    .warn_if(is_damaged, format!("see `mdadm --detail /dev/{name}`, and replace what has failed"))
}

fn geometry(device: &Device, stripe: Stripe) -> Item {
    Item::new(
        format!("{}: stripe", device.name),
        "RAID10",
        "The kernel shows only its geometry. Ask the controller's tool, or `lvs`, for its level and health.",
    )
    .is(format!("{} data disks, {} chunks", stripe.data_disks, bytes(stripe.chunk)))
}

/// Where a partition between the file system and the array begins off a chunk.
fn astray<'a>(device: &'a Device, array: &Device, chunk: u64) -> Option<&'a Device> {
    match device.kind {
        _ if device.name == array.name => None,
        Kind::Partition { start } if !start.is_multiple_of(chunk) => Some(device),
        _ => device.below.iter().find_map(|below| astray(below, array, chunk)),
    }
}

fn alignment(
    cx: &Context<'_>,
    mount: &Mount,
    top: &Device,
    array: &Device,
    stripe: Stripe,
) -> Item {
    let (chunk, width) = (stripe.chunk, stripe.width());
    let item = Item::new(
        format!("{}: alignment", mount.point.display()),
        format!("a stripe of {}", bytes(width)),
        "Otherwise segments begin in mid-chunk, and writes touch more disks than they need.",
    );
    let (known, remedy) = match &*mount.kind {
        "ext4" => {
            // The mount's own options leave out what the superblock has set.
            let all = cx.root.read(format!("/proc/fs/ext4/{}/options", top.name));
            let stored =
                all.and_then(|it| it.lines().find_map(|l| l.strip_prefix("stripe=")?.parse().ok()));
            let (stride, blocks) = (chunk / EXT4_BLOCK, width / EXT4_BLOCK);
            let remedy = format!(
                "`tune2fs -E stride={stride},stripe_width={blocks} {}`, and mount it again",
                mount.source
            );
            (stored.or(mount.number("stripe")).unwrap_or(0).saturating_mul(EXT4_BLOCK), remedy)
        }
        "xfs" => {
            let remedy =
                format!("mount it with sunit={},swidth={}", chunk / SECTOR, width / SECTOR);
            (mount.number("swidth").unwrap_or(0).saturating_mul(SECTOR), remedy)
        }
        _ => return item,
    };
    let is_offset =
        cx.root.number(top.folder.join("alignment_offset")).is_some_and(|it: i64| it != 0);
    let misplaced = astray(top, array, chunk).or(is_offset.then_some(top)).map(|it| &it.name);
    let mut current =
        if known == 0 { "no stripe".into() } else { format!("a stripe of {}", bytes(known)) };
    current.extend(misplaced.map(|name| format!("; {name} begins in mid-chunk")));
    item.is(current)
        .warn_if(
            misplaced.is_some(),
            format!("make it again, starting at a multiple of {}", bytes(width)),
        )
        // mkfs gives the far and offset layouts a stripe over all their disks.
        .warn_if(known == 0 || !known.is_multiple_of(width), remedy)
}
