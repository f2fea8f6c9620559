//! What the seeds leave out: damage, restores, and two stores that meet in one bucket.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use ringmq_records::batch::{Batch, Marker, Sequence};
use ringmq_store::check::check;
use ringmq_store::repair::repair;
use ringmq_store::restore::restore;
use ringmq_store::{GroupId, Hold, QueueId, QueueOffset};

use super::model::Policy;
use super::reads::read_all;
use super::world::{QUEUES, World};
use crate::common::encode;
use crate::copies::receive;
use crate::disk::SimDisk;
use crate::transactions::transactional_batch;

const FOREVER: Policy =
    Policy { millis: Some(i64::MAX), max_bytes: None, until_consumed: false, compacts: false };

/// All of its messages are kept for ever, and have left the log.
fn archived(seed: u64, has_bucket: bool) -> World {
    let mut world = World::new(seed, has_bucket);
    world.queues.iter_mut().for_each(|queue| queue.policy = FOREVER);
    for _ in 0..6 {
        world.send(100);
        world.settle(20_000);
    }
    let last = world.group.master.log.summary().last().unwrap().end;
    world.group.master.log.roll(last);
    world.settle(500_000);
    assert!(world.group.master.log.summary().iter().all(|it| !it.has_messages));
    world
}

fn keys_in_bucket(world: &World) -> Vec<String> {
    world.group.setup.bucket.as_ref().unwrap().server().objects.keys().cloned().collect()
}

#[test]
fn a_bucket_that_drops_objects_is_caught() {
    let mut world = World::new(0, true);
    world.queues.iter_mut().for_each(|queue| queue.policy = FOREVER);
    world.group.setup.bucket.as_ref().unwrap().server().loses_data = true;
    let run = || {
        world.send(300);
        world.check_convergence();
    };
    let why = catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast::<String>().unwrap();
    assert!(why.starts_with("lost") && why.contains("the archive lacks"), "{why}");
}

#[test]
fn nothing_leaves_the_log_while_the_bucket_is_down() {
    let mut world = World::new(1, true);
    world.queues.iter_mut().for_each(|queue| queue.policy = FOREVER);
    world.set_bucket_errors(Some(1));
    world.send(600);
    let segments = world.group.master.log.summary().len();
    world.group.pass(500_000);
    for _ in 0..5 {
        let report = world.round(false);
        assert!(
            report.holds_back_trim && report.pending_bytes > 0 && !report.has_more,
            "{report:?}"
        );
        assert!(report.error.unwrap().to_string().contains("the server is down"));
    }
    assert!(segments > 1 && world.group.master.log.summary().len() >= segments);
    world.check_convergence();
    assert_eq!(world.group.master.log.summary().len(), 1);
}

#[test]
fn a_damaged_or_missing_object_is_an_error_until_a_repair_names_what_is_lost() {
    for seed in 0..40 {
        let mut world = archived(seed, seed % 2 == 0);
        let (extension, is_deleted) =
            (["data", "data", "list", "root"][seed as usize / 2 % 4], world.rng.bool());
        let disk = world.group.master.disk.clone();
        if let Some(bucket) = &world.group.setup.bucket {
            let key = world
                .rng
                .choice(Vec::from_iter(
                    keys_in_bucket(&world)
                        .into_iter()
                        .filter(|it| it.ends_with(extension) && !it.contains("heads")),
                ))
                .unwrap();
            let mut bytes = bucket.server().objects.remove(&key).unwrap().to_vec();
            bytes[3] ^= 1;
            bucket.server().objects.extend((!is_deleted).then(|| (key, bytes.into())));
        } else {
            let path = world
                .rng
                .choice(disk.machine().paths(Path::new("/store/archive"), extension))
                .unwrap();
            match is_deleted {
                true => disk.machine().delete(&path),
                false => disk.machine().corrupt(&path, 3..4, |byte| byte ^ 1),
            }
        }
        world.lead_with(disk.clone());
        let read = |world: &mut World| {
            let read = |id| {
                read_all(&mut world.group.master.log, QueueId(id), world.group.now, &mut world.rng)
            };
            Vec::from_iter((0..QUEUES).map(read))
        };
        let before = read(&mut world);
        assert!(
            before.iter().any(|it| it.as_ref().is_err_and(|why| why.contains("store repair"))),
            "seed {seed}"
        );
        for (read, queue) in before.iter().zip(&world.queues) {
            assert!(
                read.as_ref().map_or(true, |it| it.len() == queue.sent.len()),
                "seed {seed} has a gap"
            );
        }

        let (setup, now) = (world.group.setup.clone(), world.group.now);
        let (root, folders, bucket) =
            (&setup.options.root, &setup.options.log_folders, setup.bucket());
        assert!(check(&disk, root, folders, bucket.as_ref(), drop).unwrap().needs_repair());
        let done = repair(&disk, root, folders, bucket.as_ref(), now, drop).unwrap();
        let lost = BTreeMap::from_iter(
            done.logs[0].lost.iter().map(|it| (it.queue.0, it.offsets.clone())),
        );
        done.finish().unwrap();
        assert!(
            !check(&disk, root, folders, bucket.as_ref(), drop).unwrap().needs_repair(),
            "seed {seed}"
        );
        world.lead_with(disk);
        for ((id, read), queue) in (0..).zip(read(&mut world)).zip(&world.queues) {
            let is_lost = |&offset: &u64| {
                lost.get(&id).into_iter().flatten().any(|it| it.contains(&QueueOffset(offset)))
            };
            let kept = (0..queue.sent.len() as u64).filter(|it| !is_lost(it));
            assert!(read.unwrap().into_keys().eq(kept), "seed {seed}, queue {id}");
        }
        // One bad byte costs one block.
        assert!(
            extension != "data" || is_deleted || lost.values().flatten().count() == 1,
            "seed {seed}: {lost:?}"
        );
        world.send(100);
        world.settle(500_000);
    }
}

fn restored_disk(world: &mut World, takes_over: bool) -> SimDisk {
    let (disk, setup) = (SimDisk::new(world.rng.fork()), &world.group.setup);
    let folders = (setup.options.root.as_path(), &setup.options.log_folders[..]);
    let attempt = || restore(&disk, folders, &setup.bucket().unwrap(), takes_over, world.group.now);
    disk.machine().fuse = Some(world.rng.u32(8..60));
    if attempt().is_err() {
        let mut machine = disk.machine();
        (machine.fuse, machine.stopped) = (None, false);
        machine.cut_power();
        drop(machine);
        attempt().unwrap();
    }
    disk.machine().fuse = None;
    disk
}

#[test]
fn a_store_is_restored_from_its_bucket_with_offsets_and_timers() {
    for seed in 0..20 {
        let mut world = World::new(seed, true);
        (0..100).for_each(|_| world.step());
        let (spare, now) = (QueueId(QUEUES), world.group.now);
        for (body, millis) in [("fired", 1000), ("pending", 10_000_000)] {
            let (record, hold) = (
                encode(spare, body.as_bytes(), &[]),
                Hold::Timer { due: now.unix_millis + millis },
            );
            world.group.master.log.hold(spare, hold, record.len(), 0, |out| out.extend(&record));
        }
        world.group.master.log.commit_offset_at_once(QueueId(0), GroupId(9), QueueOffset(3), now);
        world.settle(100_000);
        world.upload_catalog();

        let disk = restored_disk(&mut world, true);
        world.group.slave = None;
        let ends = Vec::from_iter(world.queues.iter().map(|it| it.sent.len()));
        world.lead_with(disk);
        assert!(world.queues.iter().map(|it| it.sent.len()).eq(ends), "seed {seed}");
        world.verify();
        assert_eq!(
            world.group.master.log.committed_offset(QueueId(0), GroupId(9)),
            Some(QueueOffset(3))
        );
        assert_eq!(world.group.master.log.bounds(spare).next.0, 1);
        (0..50).for_each(|_| world.step());
        world.set_bucket_errors(None);
        world.group.pass(10_000_000);
        world.group.run();
        let read =
            read_all(&mut world.group.master.log, spare, world.group.now, &mut world.rng).unwrap();
        assert_eq!(
            read.last_key_value().map(|(offset, it)| (*offset, it.value.as_deref())),
            Some((1, Some(&b"pending"[..])))
        );
        world.check_convergence();
    }
}

#[test]
fn a_restored_copy_changes_nothing_in_the_bucket_until_it_takes_over_and_then_the_original_stops() {
    let mut world = archived(2, true);
    world.upload_catalog();
    let (original, copy) = (world.group.master.disk.clone(), restored_disk(&mut world, false));
    let is_refused = |world: &mut World, why: &str| {
        let keys = keys_in_bucket(world);
        world.send(50);
        for _ in 0..5 {
            world.group.pass(20_000);
            let error = world.round(false).error.unwrap().to_string();
            assert!(error.contains(why) && error.contains("archiveTakeOver=token"), "{error}");
        }
        assert_eq!(keys_in_bucket(world), keys);
    };
    world.lead_with(copy);
    is_refused(&mut world, "is a restored copy");
    world.verify();
    world.takes_over = true;
    world.check_convergence();

    world.takes_over = false;
    world.queues.iter_mut().flat_map(|it| &mut it.sent).for_each(|it| it.position = None);
    world.lead_with(original);
    is_refused(&mut world, "another copy of this store");
}

#[test]
fn a_second_store_cannot_use_the_prefix() {
    let (first, mut second) = (archived(4, true), World::new(6, true));
    second.group.setup.bucket.clone_from(&first.group.setup.bucket);
    second.restart();
    let keys = keys_in_bucket(&first);
    second.send(50);
    second.group.pass(20_000);
    let error = second.round(false).error.unwrap().to_string();
    assert!(error.contains("belongs to another store"), "{error}");
    assert_eq!(keys_in_bucket(&first), keys);
}

#[test]
fn a_message_from_a_clock_that_was_ahead_expires_with_the_next() {
    const YEAR: i64 = 365 * 86_400_000;
    for (has_bucket, millis) in [(false, 20_000), (false, 600_000), (true, 600_000)] {
        let mut world = World::new(5, has_bucket);
        let policy = Policy { millis: Some(millis), ..Policy::default() };
        world.queues.iter_mut().for_each(|queue| queue.policy = policy);
        world.group.now.unix_millis += YEAR;
        world.send(100);
        world.group.now.unix_millis -= YEAR;
        world.send(100);
        world.settle(1_000_000);
        for id in (0..QUEUES).map(QueueId) {
            let bounds = world.group.master.log.bounds(id);
            assert_eq!(bounds.min, bounds.next, "{id:?} for {millis} ms");
        }
    }
}

#[test]
fn a_copy_that_begins_inside_an_aborted_transaction_never_shows_it() {
    let (mut world, queue, producer) = (World::new(0, true), QueueId(0), 5);
    world.queues.iter_mut().for_each(|queue| queue.policy = FOREVER);
    let [first, second] =
        [0, 1].map(|first| transactional_batch(Sequence { producer, epoch: 0, first }, b"aborted"));
    let (first, group) = (Batch::parse(&first).unwrap(), &mut world.group);
    group.slave = None;
    group.master.log.append_batch(queue, first, false, 0);
    group.run();
    group.pass(500_000);
    group.master.log.roll(group.master.log.summary().last().unwrap().end);
    group.run();
    group.master.log.append_batch(queue, Batch::parse(&second).unwrap(), false, 0);
    let abort = Marker { producer, epoch: 0, is_commit: false };
    group.master.log.append_marker(queue, abort, 0, group.now);
    group.run();
    for _ in 0..5 {
        world.round(false);
        world.group.run();
    }

    let group = &mut world.group;
    group.add_slave(SimDisk::new(world.rng.fork()));
    let (master, copy) = (&group.master.log, &mut group.slave.as_mut().unwrap().log);
    assert!(!master.transactions().is_committed(queue, &first));
    let mut from = master.epoch_history().start;
    assert!(from.0 > 0);
    while let Some(slice) = master.slice_from(from, 16).unwrap() {
        receive(copy, &slice);
        copy.run_blocking(group.now, |_, _| {});
        from = slice.position + slice.bytes.len as u64;
        let bounds = copy.bounds(queue);
        let has_first = bounds.min.0 == 0 && bounds.next.0 > 0;
        assert!(!(has_first && copy.transactions().is_committed(queue, &first)), "at {from}");
    }
    assert_eq!((copy.bounds(queue).min.0, copy.bounds(queue).next.0), (0, 3));
}
