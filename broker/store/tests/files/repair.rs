//! What a repair keeps, and what it says is lost.

use std::fs;

use ringmq_store::check::Finding;
use ringmq_store::repair::{LostOffsets, repair};
use ringmq_store::{GroupId, LogId, Now, OsDisk, QueueOffset, StoreError};

use crate::common::{parse, position_of, queue_of};
use crate::site::{QUEUES, Site, assert_holds, close, fill, flip, send, writable};
use crate::timers::settle;

fn lost(queue: usize, offset: u64) -> LostOffsets {
    let (name, range) =
        (Some(("topic-0".into(), queue as u32)), QueueOffset(offset)..QueueOffset(offset + 1));
    LostOffsets { queue: QUEUES[queue], name, offsets: vec![range] }
}

#[test]
fn a_sound_store_is_left_alone() {
    let (site, _) = Site::filled();
    let before = site.snapshot();
    assert!(site.repair().is_empty());
    assert!(site.snapshot() == before);
}

#[test]
fn damaged_frames_are_set_aside_and_all_others_keep_their_offsets() {
    let (site, mut records) = Site::filled();
    let (path, offset) = site.damage(&records[40]);
    let damaged = fs::read(path).unwrap()[offset as usize..][..60 + records[40].len()].to_vec();
    site.damage(&records[99]);

    let repaired = site.repair().remove(0);
    assert_eq!(repaired.lost, [lost(0, 20), lost(1, 49)]);
    assert!(!repaired.may_have_lost_more);
    assert_eq!(fs::read(&repaired.set_aside[0]).unwrap(), damaged);
    records.remove(99);
    records.remove(40);
    assert_holds(&site, &records);

    // Only the old index knew that offset 49 had been used.
    site.delete_indexes();
    let next = send(&mut site.open().unwrap().logs[0].log, QUEUES[1], b"next");
    assert_eq!(parse(&next).queue_offset(), 50);
}

#[test]
fn a_look_up_of_a_lost_message_finds_nothing_and_no_new_damage() {
    let (site, records) = Site::filled();
    site.damage(&records[40]);
    site.repair();
    let look_up = |number: usize| {
        let log = &site.open().unwrap().logs[0].log;
        let found = log.position_search(position_of(&records[number])).unwrap().run(queue_of);
        found.map(|it| it.is_some()).map_err(drop)
    };
    assert_eq!([40, 41].map(look_up), [Ok(false), Ok(true)]);
    site.damage(&records[41]);
    assert_eq!([40, 41].map(look_up), [Ok(false), Err(())]);
}

#[test]
fn an_interrupted_repair_brings_back_no_deleted_message() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let records = fill(log, 6);
    let deletion = log.end().0;
    log.delete_before(QUEUES[0], QueueOffset(2));
    settle(log).unwrap();
    send(log, QUEUES[1], b"last");
    close(store);
    flip(&site.place(&records[0]).0, deletion + 50);

    // As a repair leaves it that is killed before it has changed the log.
    fs::write(site.options.root.join("repairing"), "1 false 0\n").unwrap();
    assert_eq!(site.repair().remove(0).lost, []);
    assert_eq!(site.open().unwrap().logs[0].log.bounds(QUEUES[0]).min, QueueOffset(2));
}

#[test]
fn missing_and_short_segments_lose_only_what_they_held() {
    for (gone, keeps) in [(0..1, 0), (1..3, 0), (3..4, 0), (0..4, 0), (1..2, 9000), (3..4, 3000)] {
        let (site, mut records) = Site::filled();
        let paths = site.segments(1)[gone].to_vec();
        for path in &paths {
            match keeps {
                0 => fs::remove_file(path).unwrap(),
                len => writable(path).set_len(len).unwrap(),
            }
        }
        records.retain(|record| {
            let (path, offset) = site.place(record);
            !paths.contains(&path) || offset + record.len() as u64 <= keeps
        });
        let told = site.repair().remove(0).lost.into_iter().flat_map(|lost| lost.offsets);
        assert_eq!(
            told.flat_map(|it| it.start.until(it.end)).count(),
            100 - records.len(),
            "{paths:?}"
        );
        assert_holds(&site, &records);
        assert_eq!(site.open().unwrap().logs[0].log.bounds(QUEUES[0]).next.0, 50);
    }
}

#[test]
fn past_the_checkpoint_a_groups_offset_shows_what_was_used() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let records = fill(log, 6);
    log.commit_offset(QUEUES[0], GroupId(0), QueueOffset(3), Now::read());
    log.commit_offset(QUEUES[1], GroupId(0), QueueOffset(1 << 40), Now::read());
    close(store);
    site.delete_indexes();
    site.damage(&records[4]);

    let repaired = site.repair().remove(0);
    assert!(repaired.may_have_lost_more);
    assert_eq!(repaired.lost, [lost(0, 2)]);
    let log = &site.open().unwrap().logs[0].log;
    assert_eq!(QUEUES.map(|queue| log.bounds(queue).next.0), [3, 3]);
}

#[test]
fn rows_of_the_catalog_come_back_from_its_checkpoint() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    store.catalog.put_blocking([("topic/orders", "{}")], Now::read()).unwrap();
    close(store);
    fs::remove_file(&site.segments(0)[0]).unwrap();
    site.repair();
    site.delete_indexes();
    assert_eq!(site.open().unwrap().catalog.rows("topic/orders").count(), 1);
}

#[test]
fn a_log_that_the_catalog_has_lost_is_listed_again() {
    let (site, records) = Site::filled();
    site.delete_indexes();
    fs::remove_file(&site.segments(0)[0]).unwrap();
    assert!(matches!(site.open(), Err(StoreError::Damaged(damage)) if damage.log == LogId(1)));
    assert!(site.repair()[0].may_have_lost_more);
    assert_holds(&site, &records);
}

#[test]
fn an_unfinished_repair_keeps_the_broker_out_and_tells_its_losses_again() {
    let (site, records) = Site::filled();
    site.damage(&records[0]);
    let (root, folders) = (&site.options.root, &site.options.log_folders);
    drop(repair(&OsDisk::ReadWrite, root, folders, None, Now::read(), drop).unwrap());
    assert!(matches!(site.refusal(), StoreError::RepairUnfinished(_)));
    assert!(site.check().unwrap().needs_repair());
    assert_eq!(site.repair()[0].lost, [lost(0, 0)]);
    assert_holds(&site, &records[1..]);
}

#[test]
fn an_intact_index_of_another_history_is_damage() {
    let (site, records) = Site::filled();
    let mut twin = Site::new();
    twin.options.fresh_id = site.options.fresh_id;
    let mut store = twin.open().unwrap();
    (0..5).for_each(|_| _ = send(&mut store.logs[0].log, QUEUES[1], b"other"));
    close(store);
    fs::copy(&twin.indexes()[0], &site.indexes()[0]).unwrap();

    let is_it = |f: &Finding| matches!(f, Finding::Damage(d) if d.path == site.indexes()[0]);
    assert!(site.check().unwrap().findings().any(is_it));
    assert!(site.repair()[0].lost.is_empty());
    assert_holds(&site, &records);
}

#[test]
fn damage_to_a_gap_frame_is_repaired_in_its_turn() {
    let (site, mut records) = Site::filled();
    let (path, offset) = site.damage(&records.remove(10));
    site.repair();
    flip(&path, offset + 500);
    assert!(site.check().unwrap().needs_repair());
    assert_eq!(site.repair()[0].lost, [lost(0, 5)]);
    assert_holds(&site, &records);
}
