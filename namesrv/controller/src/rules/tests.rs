use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringmq_cluster::replicas::{
    Change, Condition, Proposal, ReplicaHeartbeat, ReplicaId, Room, SyncStateSet,
};

use super::*;

fn heartbeat(id: u64) -> ReplicaHeartbeat {
    ReplicaHeartbeat {
        cluster: "east".into(),
        broker_name: "a".into(),
        id: ReplicaId(id),
        incarnation: id * 100,
        address: format!("h{id}:1"),
        ha_address: format!("h{id}:2"),
        is_whole: true,
        min_in_sync: 2,
        timeout_millis: 1800,
        ..ReplicaHeartbeat::default()
    }
}

fn ids(ids: &[u64]) -> BTreeSet<ReplicaId> {
    ids.iter().copied().map(ReplicaId).collect()
}

/// One controller, and brokers that heartbeat every 200 ms.
struct World {
    now: Duration,
    monitor: Monitor,
    groups: Groups,
    running: BTreeMap<u64, ReplicaHeartbeat>,
    causes: Vec<Cause>,
}

impl World {
    fn of(brokers: impl IntoIterator<Item = u64>) -> Self {
        let now = Duration::from_secs(1000);
        let running = brokers.into_iter().map(|id| (id, heartbeat(id))).collect();
        Self {
            now,
            monitor: Monitor::new(now),
            groups: Groups::default(),
            running,
            causes: Vec::new(),
        }
    }

    /// 1 leads in epoch 1, and 1 to 3 are in sync.
    fn settled() -> Self {
        let mut world = Self::of(1..=3);
        world.run(200);
        world.propose(1, Change::InSync(ids(&[1, 2, 3])));
        assert_eq!(world.run(6000), [Cause::InSync]);
        world
    }

    /// Returns why the sync-state set changed meanwhile.
    fn run(&mut self, millis: u64) -> Vec<Cause> {
        for _ in 0..millis / 25 {
            self.now += Duration::from_millis(25);
            if self.now.as_millis().is_multiple_of(200) {
                self.running.clone().into_values().for_each(|heartbeat| drop(self.hear(heartbeat)));
            }
            self.decide();
        }
        std::mem::take(&mut self.causes)
    }

    fn hear(&mut self, heartbeat: ReplicaHeartbeat) -> Result<(), HeartbeatError> {
        self.monitor.hear(&self.groups, heartbeat, self.now).map(|()| self.decide())
    }

    fn decide(&mut self) {
        for decision in self.monitor.decide(&self.groups, self.now) {
            self.causes.push(decision.cause);
            assert!(self.groups.apply(decision.clone()) && !self.groups.apply(decision));
        }
    }

    fn broker(&mut self, id: u64) -> &mut ReplicaHeartbeat {
        self.running.entry(id).or_insert_with(|| heartbeat(id))
    }

    fn restart(&mut self, id: u64, is_whole: bool) {
        self.broker(id).incarnation += 1;
        self.broker(id).is_whole = is_whole;
    }

    fn propose(&mut self, id: u64, change: Change) {
        self.broker(id).proposal = Some(Proposal { version: self.set().version, change });
    }

    fn set(&self) -> &SyncStateSet {
        self.groups.get("a").unwrap()
    }

    /// The master and the epoch.
    fn lead(&self) -> (u64, u32) {
        (self.set().master.0, self.set().epoch)
    }

    fn dead(&self) -> BTreeSet<ReplicaId> {
        self.monitor.view(&self.groups, "a", true, self.now).dead
    }
}

#[test]
fn the_first_to_heartbeat_founds_the_group_above_its_own_epoch() {
    let mut world = World::of([]);
    world.hear(ReplicaHeartbeat { highest_epoch: 6, ..heartbeat(9) }).unwrap();
    world.hear(heartbeat(4)).unwrap();
    assert_eq!((world.lead(), &world.set().in_sync), ((9, 7), &ids(&[9])));
    let broker_ids = world.set().members.iter().map(|(id, member)| (id.0, member.broker_id));
    assert_eq!(broker_ids.collect::<Vec<_>>(), [(4, 2), (9, 1)]);
}

#[test]
fn a_group_that_the_controllers_have_lost_waits_for_its_last_master_or_an_operator() {
    let without_master = || {
        let mut world = World::of([]);
        *world.broker(1) = ReplicaHeartbeat { highest_epoch: 6, was_slave: true, ..heartbeat(1) };
        // A master of an earlier epoch, and an empty replica.
        world.broker(2).highest_epoch = 5;
        world.broker(3);
        assert_eq!(world.run(5000), []);
        world
    };
    let mut world = without_master();
    world.broker(4).highest_epoch = 6;
    assert_eq!((world.run(200), world.lead()), (vec![Cause::NewGroup], (4, 7)));

    for version in [0, 9] {
        let mut world = without_master();
        world.broker(1).proposal = Some(Proposal { version, change: Change::Seize });
        assert_eq!((world.run(200), world.lead()), (vec![Cause::Operator], (1, 7)));
    }
}

#[test]
fn a_group_remembers_that_two_replicas_were_in_sync() {
    let mut world = World::of(1..=2);
    world.run(200);
    assert!(world.set().members.len() == 2 && !world.set().has_had_replicas());
    // An older release does not say, and may have let the set shrink.
    assert!(SyncStateSet { was_replicated: None, ..world.set().clone() }.has_had_replicas());
    world.propose(1, Change::InSync(ids(&[1, 2])));
    world.run(200);
    world.propose(2, Change::Seize);
    assert_eq!((world.run(200), &world.set().in_sync), (vec![Cause::Operator], &ids(&[2])));
    assert!(world.set().has_had_replicas());
}

#[test]
fn a_replica_with_a_full_disk_is_elected_last() {
    let mut world = World::settled();
    world.broker(2).room = Room::Full;
    world.running.remove(&1);
    assert_eq!((world.run(2000), world.lead()), (vec![Cause::MasterSilent], (3, 2)));
    world.running.remove(&3);
    assert_eq!((world.run(2000), world.lead()), (vec![Cause::MasterSilent], (2, 3)));
}

#[test]
fn a_silent_master_is_replaced_after_its_timeout_and_stays_in_sync() {
    let mut world = World::settled();
    world.running.remove(&1);
    world.broker(2).is_whole = false;
    world.broker(2).highest_epoch = 4;
    assert_eq!((world.run(1800), world.dead()), (vec![], ids(&[])));
    assert_eq!((world.run(25), world.dead()), (vec![Cause::MasterSilent], ids(&[1])));
    assert_eq!((world.lead(), world.set().incarnation), ((3, 5), 300));
    assert_eq!(world.set().in_sync, ids(&[1, 2, 3]));
}

#[test]
fn a_master_that_has_hung_up_is_replaced_early_unless_it_calls_again() {
    let mut world = World::settled();
    world.monitor.hang_up("a", ReplicaId(1), 100, world.now);
    assert_eq!(world.run(1000), []);
    world.running.remove(&1);
    // An earlier run's connection says nothing of this one.
    world.monitor.hang_up("a", ReplicaId(1), 99, world.now);
    assert_eq!(world.run(400), []);
    world.running.remove(&2);
    world.monitor.hang_up("a", ReplicaId(1), 100, world.now);
    world.monitor.hang_up("a", ReplicaId(2), 200, world.now);
    assert_eq!(world.run(225), []);
    assert_eq!((world.run(25), world.lead()), (vec![Cause::MasterSilent], (3, 2)));
    assert_eq!(world.dead(), ids(&[1, 2]));
}

#[test]
fn an_unfit_master_is_replaced_at_once_but_only_from_the_in_sync_set() {
    let mut world = World::settled();
    world.propose(1, Change::InSync(ids(&[1, 3])));
    world.run(200);
    world.broker(1).condition = Condition::Unfit;
    assert_eq!((world.run(200), world.lead()), (vec![Cause::MasterUnfit], (3, 2)));
    world.running.remove(&3);
    assert_eq!(world.run(9000), []);
    world.propose(2, Change::Seize);
    assert_eq!((world.run(1000), world.lead()), (vec![Cause::Operator], (2, 3)));
    assert_eq!(world.set().in_sync, ids(&[2]));
}

#[test]
fn a_restarted_master_gets_a_new_epoch_only_if_it_is_whole() {
    let mut world = World::settled();
    world.restart(1, true);
    assert_eq!((world.run(1000), world.lead()), (vec![Cause::MasterRestarted], (1, 2)));
    world.broker(1).highest_epoch = 8;
    assert_eq!((world.run(1000), world.lead()), (vec![Cause::EpochBehind], (1, 9)));
    world.restart(1, false);
    assert_eq!((world.run(1000), world.lead()), (vec![Cause::MasterNotWhole], (2, 10)));
}

#[test]
fn with_none_whole_the_group_waits_for_all_that_were_in_sync() {
    let mut world = World::settled();
    world.running.clear();
    world.run(3000);
    world.restart(1, false);
    world.restart(2, false);
    assert_eq!(world.run(9000), []);
    world.restart(3, false);
    assert_eq!((world.run(9000), world.lead()), (vec![Cause::MasterRestarted], (1, 2)));
}

#[test]
fn a_stalled_master_yields_to_enough_orphans_and_not_twice_in_a_row() {
    let mut world = World::settled();
    world.broker(1).condition = Condition::Stalled;
    world.broker(3).condition = Condition::Orphaned;
    assert_eq!(world.run(1000), []);
    world.broker(2).condition = Condition::Orphaned;
    assert_eq!((world.run(200), world.lead()), (vec![Cause::MasterStalled], (2, 2)));
    world.broker(1).condition = Condition::Orphaned;
    world.broker(2).condition = Condition::Stalled;
    assert_eq!(world.run(4800), []);
    assert_eq!((world.run(600), world.lead()), (vec![Cause::MasterStalled], (1, 3)));
}

#[test]
fn a_proposal_needs_the_right_sender_version_and_members() {
    let mut world = World::settled();
    world.broker(3).is_whole = false;
    for (from, change) in [
        (2, Change::InSync(ids(&[1, 2]))),
        (2, Change::HandOver(ReplicaId(2))),
        (1, Change::InSync(ids(&[2, 3]))),
        (1, Change::InSync(ids(&[1, 7]))),
        (1, Change::HandOver(ReplicaId(3))),
        (1, Change::HandOver(ReplicaId(1))),
    ] {
        world.run(200);
        world.propose(from, change.clone());
        assert_eq!(world.run(400), [], "{change:?}");
    }
    world.propose(1, Change::InSync(ids(&[1, 2, 3])));
    assert_eq!(world.run(1000), [Cause::InSync]);
    world.propose(1, Change::InSync(ids(&[1])));
    world.restart(1, true);
    assert_eq!(world.run(1000), [Cause::MasterRestarted]);
    world.propose(1, Change::HandOver(ReplicaId(2)));
    assert_eq!((world.run(1000), world.lead()), (vec![Cause::HandOver], (2, 3)));
    assert_eq!(world.set().in_sync, ids(&[1, 2, 3]));
}

#[test]
fn a_controller_that_was_frozen_cut_off_or_restarted_gives_the_master_its_whole_timeout() {
    let faults: [fn(&mut World); 3] = [
        |world| world.now += Duration::from_secs(60),
        |world| drop(world.run(60_000)),
        |world| world.monitor = Monitor::new(world.now),
    ];
    for fault in faults {
        let mut world = World::settled();
        world.running.clear();
        fault(&mut world);
        world.broker(2);
        assert_eq!(world.run(2000), []);
        assert_eq!((world.run(200), world.lead()), (vec![Cause::MasterSilent], (2, 2)));
    }
}

#[test]
fn short_stalls_do_not_count_and_their_backlog_elects_nobody() {
    let mut world = World::settled();
    world.running.remove(&1);
    world.run(1200);
    world.now += Duration::from_millis(600);
    assert_eq!(world.run(200), []);
    world.now += Duration::from_millis(600);
    world.running.clear();
    world.hear(heartbeat(2)).unwrap();
    assert_eq!((world.run(200), world.dead()), (vec![], ids(&[1])));
}

#[test]
fn late_heartbeats_of_an_earlier_process_do_no_lasting_harm() {
    let mut world = World::settled();
    world.restart(1, true);
    world.run(200);
    for _ in 0..10 {
        world.hear(ReplicaHeartbeat { condition: Condition::Unfit, ..heartbeat(1) }).unwrap();
        assert_eq!(world.run(200), []);
    }
    // One that this controller never knew passes for the newest, until the real one outlasts it.
    world.hear(ReplicaHeartbeat { incarnation: 5, ..heartbeat(1) }).unwrap();
    world.run(5000);
    assert_eq!((world.set().master.0, world.set().incarnation), (1, 101));
}

#[test]
fn a_copied_store_is_refused_but_a_moved_one_is_not() {
    let copy = ReplicaHeartbeat { incarnation: 7, address: "copy:1".into(), ..heartbeat(1) };
    let is_refused =
        |world: &mut World| matches!(world.hear(copy.clone()), Err(HeartbeatError::Copy { .. }));
    let mut world = World::settled();
    world.monitor = Monitor::new(world.now);
    assert!(is_refused(&mut world));
    world.run(200);
    assert!(is_refused(&mut world));
    world.run(3000);
    world.running.remove(&1);
    world.run(3000);
    assert!(is_refused(&mut world));

    *world.broker(3) =
        ReplicaHeartbeat { incarnation: 8, address: "moved:1".into(), ..heartbeat(3) };
    assert_eq!(world.run(3000), [Cause::Members]);
    assert_eq!(world.set().members[&ReplicaId(3)].address, "moved:1");
}

#[test]
fn only_a_dead_member_out_of_sync_makes_room() {
    let mut world = World::of(1..=16);
    world.run(200);
    world.propose(1, Change::InSync(ids(&[1, 2])));
    world.running.remove(&2);
    world.run(3000);
    assert_eq!(world.hear(heartbeat(17)), Err(HeartbeatError::TooManyMembers));
    world.running.retain(|id, _| ![5, 9].contains(id));
    world.run(3000);
    world.hear(ReplicaHeartbeat { address: heartbeat(9).address, ..heartbeat(17) }).unwrap();
    world.hear(ReplicaHeartbeat { address: heartbeat(2).address, ..heartbeat(18) }).unwrap();
    let broker_id = |id| world.set().members.get(&ReplicaId(id)).map(|member| member.broker_id);
    assert_eq!([2, 5, 9, 17, 18].map(broker_id), [Some(2), None, None, Some(9), Some(5)]);
}

#[test]
fn odd_heartbeats_are_refused_and_the_groups_are_bounded() {
    let mut world = World::settled();
    for odd in [
        ReplicaHeartbeat { cluster: "west".into(), ..heartbeat(4) },
        ReplicaHeartbeat { broker_name: String::new(), ..heartbeat(4) },
        ReplicaHeartbeat { address: "a\nb".into(), ..heartbeat(4) },
        ReplicaHeartbeat { ha_address: "h".repeat(260), ..heartbeat(4) },
        ReplicaHeartbeat { highest_epoch: u32::MAX, ..heartbeat(4) },
    ] {
        assert!(world.hear(odd.clone()).is_err(), "{odd:?}");
    }
    let named = |n| ReplicaHeartbeat {
        broker_name: format!("g{n}"),
        timeout_millis: u64::MAX,
        ..heartbeat(1)
    };
    let taken = (0..2 * MAX_GROUPS)
        .filter(|&n| world.monitor.hear(&world.groups, named(n), world.now).is_ok())
        .count();
    world.decide();
    assert_eq!((taken, world.groups.by_name().len()), (MAX_GROUPS - 1, MAX_GROUPS));
}
