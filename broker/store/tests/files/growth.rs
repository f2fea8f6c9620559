//! What a large state adds to a trim and to the index files.

use std::fs;

use ringmq_store::{DiskFile, GroupId, Now, QueueOffset, Work};

use crate::common::encode;
use crate::site::{QUEUES, SEGMENT_BYTES, Site, TestLog, close, fill};
use crate::timers::settle;

const OFFSET_BYTES: u64 = 17;

fn commit_offsets(log: &mut TestLog, groups: u32, offset: u64) {
    for group in (0..groups).map(GroupId) {
        log.commit_offset_at_once(QUEUES[0], group, QueueOffset(offset), Now::read());
    }
}

fn append(log: &mut TestLog, count: usize) {
    let bytes = encode(QUEUES[1], b"", &[]).repeat(count);
    log.append(QUEUES[1], bytes.len(), (), |out| out.extend(&bytes));
}

/// Deletes the oldest segment. Returns how far the log has grown for that.
fn trim_one(log: &mut TestLog) -> u64 {
    let (end, before) = (log.end(), log.summary()[0].end);
    log.trim(before);
    settle(log).unwrap();
    assert!(log.summary()[0].end > before, "the trim is stuck");
    log.end() - end
}

#[track_caller]
fn assert_offsets_replay(site: &Site, groups: u32, offset: impl Fn(u32) -> u64) {
    assert_eq!(site.check().unwrap().findings().next(), None);
    site.delete_indexes();
    let log = &site.open().unwrap().logs[0].log;
    for group in 0..groups {
        let found = log.committed_offset(QUEUES[0], GroupId(group));
        assert_eq!(found, Some(QueueOffset(offset(group))), "group {group}");
    }
}

#[test]
fn the_state_is_restated_once_for_each_turnover_of_the_log() {
    for groups in [300, 3000] {
        let site = Site::new();
        let mut store = site.open().unwrap();
        let log = &mut store.logs[0].log;
        commit_offsets(log, groups, 1);
        fill(log, 200);
        let (whole, older) = (u64::from(groups) * OFFSET_BYTES, log.summary().len() - 1);
        assert!(trim_one(log) > whole);
        fill(log, 40);
        // A frame that moves on to the next segment would count the rest of its own.
        let later = (1..older).map(|_| trim_one(log)).filter(|&it| it < 512).count();
        assert!(later >= older - 2 && older > 5, "{later} of {older} trims are small");
        assert!(trim_one(log) > whole, "the last restatement is deleted, and not made again");
        close(store);
        assert_offsets_replay(&site, groups, |_| 1);
    }
}

#[test]
fn every_frame_of_a_restatement_takes_sends_and_newer_offsets() {
    const GROUPS: u32 = 3000;
    const FRAMES: u32 = 150;
    let site = Site::new();
    let mut store = site.open().unwrap();
    let (log, now) = (&mut store.logs[0].log, Now::read());
    commit_offsets(log, GROUPS, 1);
    fill(log, 40);
    let before = log.summary().iter().rev().nth(1).unwrap().end;
    log.trim(before);
    let Some(Work::Task(find_min_offsets)) = log.poll(now) else { panic!("the trim is stuck") };
    log.task_done(find_min_offsets.run(drop), now);
    let (mut frames, mut answers, mut longest, mut is_staged) = (0, 0, 0, false);
    while frames < FRAMES {
        if !std::mem::replace(&mut is_staged, true) {
            append(log, 1);
            // Some of these are ahead of the restatement, and some behind it.
            let group = GroupId(frames * 1009 % GROUPS);
            log.commit_offset_at_once(QUEUES[0], group, QueueOffset(2), now);
        }
        match log.poll(now).expect("there is something to write") {
            Work::Write { file, offset, bytes, .. } => {
                while let Some(Work::Task(task)) = log.poll(now) {
                    log.task_done(task.run(drop), now);
                }
                let len = bytes.len();
                file.write(&bytes, offset).unwrap();
                log.written(Ok(len), now);
                log.complete(|(), outcome| answers += u32::from(outcome.is_ok()));
                (frames, longest, is_staged) = (frames + 1, longest.max(len as u64), false);
            }
            Work::Sync(_) => log.synced(Ok(()), now),
            Work::Task(task) => log.task_done(task.run(drop), now),
        }
    }
    assert!((SEGMENT_BYTES / 128..SEGMENT_BYTES / 32).contains(&longest), "{longest} bytes");
    assert!(answers >= FRAMES - 1, "{answers} sends in {FRAMES} frames");
    settle(log).unwrap();
    assert!(log.summary()[0].end > before, "the trim is stuck");
    close(store);
    let is_newer = |group| (0..FRAMES).any(|frame| frame * 1009 % GROUPS == group);
    assert_offsets_replay(&site, GROUPS, |group| 1 + u64::from(is_newer(group)));
}

#[test]
fn a_span_grows_with_the_checkpoint_that_it_follows() {
    let files = [50_000, 500_000].map(|groups| {
        let mut site = Site::new();
        (site.options.largest_segment, site.options.largest_append) = (64 << 20, 32 << 20);
        let mut store = site.open().unwrap();
        commit_offsets(&mut store.logs[0].log, groups, 1);
        close(store);
        let mut store = site.open().unwrap();
        let log = &mut store.logs[0].log;
        for _ in 0..26 {
            append(log, 10_000);
            settle(log).unwrap();
        }
        let sizes = site.indexes().into_iter().map(|path| fs::metadata(path).unwrap().len());
        sizes.inspect(|&size| assert!(size > u64::from(groups) * OFFSET_BYTES)).count()
    });
    assert_eq!(files, [2, 1], "260,000 messages fill a span only beside the smaller state");
}
