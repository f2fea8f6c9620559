//! What a repair makes of timers, halves, group state and removed rows, in the damage and after it.

use ringmq_store::{AppendError, GroupId, GroupStateKey, Now, QueueId, QueueOffset};

use crate::site::{QUEUES, Site, TestLog, close, flip, read_all, send};
use crate::timers::{HALF, decide, delivered, hold, run_at, settle, stage, store_staged, timer};

const DROPPED: QueueId = QUEUES[1];

fn key(queue: QueueId, number: u64) -> GroupStateKey {
    GroupStateKey { queue, group: GroupId(0), kind: 1, number }
}

fn rows_and_group_states(log: &TestLog) -> (Vec<String>, Vec<GroupStateKey>) {
    let rows = log.rows("").map(|(key, _)| String::from_utf8_lossy(key).into());
    (rows.collect(), log.group_states().map(|(key, _)| key).collect())
}

/// A closed store with two damaged frames, and its halves: before, rolled back, in and after.
fn damaged() -> (Site, [Vec<u8>; 4]) {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    let halves = ["before", "rolled back"].map(|body| hold(log, HALF, body));
    hold(log, timer(1), "timer before");
    stage(log, DROPPED, timer(1), b"dropped");
    stage(log, DROPPED, HALF, b"dropped");
    log.commit_offset_at_once(DROPPED, GroupId(0), QueueOffset(0), Now::read());
    for key in [key(QUEUES[0], 0), key(QUEUES[0], 1), key(DROPPED, 0)] {
        log.set_group_state(key, b"note");
    }
    log.put(b"removed in", b"row", ());
    log.put(b"removed after", b"row", ());
    settle(log).unwrap();

    log.remove(b"removed in", ());
    log.put(b"put in", b"row", ());
    log.set_group_state(key(QUEUES[0], 0), b"");
    log.set_group_state(key(QUEUES[0], 2), b"note");
    log.drop_queue(DROPPED);
    stage(log, QUEUES[0], HALF, b"in");
    stage(log, QUEUES[0], timer(1), b"timer in");
    let inside = store_staged(log).remove(0);
    decide(log, &halves[1], false).unwrap().unwrap();
    let (path, after_rollback) = site.place(&send(log, QUEUES[0], b"after"));

    log.remove(b"removed after", ());
    log.set_group_state(key(QUEUES[0], 1), b"");
    log.set_group_state(key(QUEUES[0], 3), b"note");
    hold(log, timer(1), "timer after");
    let after = hold(log, HALF, "after");
    close(store);
    site.damage(&inside);
    flip(&path, after_rollback - 62);
    let [before, rolled_back] = halves;
    (site, [before, rolled_back, inside, after])
}

#[test]
fn the_checkpoint_makes_up_for_all_but_the_held_messages_in_the_damage() {
    let (site, [before, rolled_back, inside, after]) = damaged();
    assert!(!site.repair()[0].may_have_lost_more);
    site.delete_indexes();
    let log = &mut site.open().unwrap().logs[0].log;
    assert_eq!(
        rows_and_group_states(log),
        (vec!["put in".into()], [2, 3].map(|n| key(QUEUES[0], n)).into())
    );
    assert_eq!((log.committed_offset(DROPPED, GroupId(0)), log.open_transactions()), (None, 3));
    assert_eq!(decide(log, &rolled_back, true), None);
    assert!(matches!(decide(log, &inside, true), Some(Err(AppendError::Damaged(_)))));
    assert_eq!(log.damage().count(), 0, "the gap is no new damage");
    [before, after].iter().for_each(|half| decide(log, half, true).unwrap().unwrap());
    run_at(log, 1);
    assert_eq!(delivered(log), ["before", "after", "timer before", "timer after"]);
}

#[test]
fn a_master_does_not_wait_for_a_replicas_copy_of_a_half_that_a_repair_has_lost() {
    let (site, [_, _, inside, _]) = damaged();
    site.repair();
    let log = &mut site.open().unwrap().logs[0].log;
    log.await_confirmations(false);
    // The first attempt has the log find out that this is a gap.
    for open in [3, 2] {
        assert!(matches!(decide(log, &inside, true), Some(Err(AppendError::Damaged(_)))));
        assert_eq!((log.open_transactions(), log.damage().count()), (open, 0));
    }
}

#[test]
fn without_a_checkpoint_the_damaged_frames_are_undone_and_the_repair_says_so() {
    let (site, [_, rolled_back, inside, _]) = damaged();
    site.delete_indexes();
    assert!(site.repair()[0].may_have_lost_more);
    let log = &mut site.open().unwrap().logs[0].log;
    let group_states = vec![key(QUEUES[0], 0), key(QUEUES[0], 3), key(DROPPED, 0)];
    assert_eq!(rows_and_group_states(log), (vec!["removed in".into()], group_states));
    assert_eq!(decide(log, &inside, true), None);
    assert_eq!(decide(log, &rolled_back, false), Some(Ok(())));
    run_at(log, 1);
    assert_eq!(delivered(log), ["timer before", "timer after", "dropped"]);
}

#[test]
fn a_delivery_in_the_damage_is_listed_as_lost_and_not_made_again() {
    let site = Site::new();
    let mut store = site.open().unwrap();
    let log = &mut store.logs[0].log;
    hold(log, timer(1), "lost");
    hold(log, timer(2), "later");
    run_at(log, 1);
    let delivery = read_all(log).remove(0);
    close(store);
    site.damage(&delivery);

    let lost = site.repair().remove(0).lost.remove(0);
    assert_eq!(
        lost.offsets.into_iter().flat_map(|it| it.start.0..it.end.0).collect::<Vec<_>>(),
        [0]
    );
    site.delete_indexes();
    let log = &mut site.open().unwrap().logs[0].log;
    run_at(log, 2);
    assert_eq!(delivered(log), ["later"]);
}
