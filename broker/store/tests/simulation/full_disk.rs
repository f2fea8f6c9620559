//! A trim must free a full disk, whatever else is waiting for space.

use std::time::Duration;

use ringmq_store::{GroupId, Hold, QueueId};

use crate::world::World;

const QUEUE: QueueId = QueueId(0);
const HOUR: i64 = 3_600_000;

impl World {
    fn with_segments_of(bytes: u64) -> Self {
        let mut world = World::new(0, None);
        world.options.largest_segment = bytes;
        world.disk.machine().copy_on_write = false;
        world.open();
        world
    }

    fn appends(&mut self) -> bool {
        let stored = |world: &Self| world.drivers[1].log.bounds(QUEUE).next.0;
        let before = stored(self);
        self.append(1, QUEUE);
        self.poll_all();
        self.drain();
        stored(self) > before
    }

    fn grow_to(&mut self, segments: usize) {
        while self.drivers[1].log.summary().len() < segments {
            self.appends();
        }
    }

    fn hold_timers(&mut self, count: usize, delay: i64) {
        for _ in 0..count {
            self.hold(1, QueueId(1), Hold::Timer { due: self.now.unix_millis + delay });
            self.poll_all();
            self.drain();
        }
    }

    /// Leaves no room for messages, nor for committed offsets.
    fn fill_the_disk(&mut self, rounds: u64) {
        let used = self.disk.machine().used();
        self.disk.machine().capacity = Some(used);
        for offset in 0..rounds {
            self.appends();
            self.commit_offset(1, QUEUE, GroupId(0), offset);
            self.poll_all();
            self.run_promptly(Duration::from_millis(300));
        }
        assert!((0..10).all(|_| !self.appends()), "the disk is full");
    }

    /// There is no room to rebuild it.
    fn damage_index(&mut self, number: usize) {
        let indexes = self.disk.machine().paths(&self.index_folder().join("log-0001"), "index");
        let len = self.disk.machine().contents(&indexes[number]).len();
        self.disk.machine().corrupt(&indexes[number], 0..len, |byte| !byte);
        self.indexes_are_suspect = true;
    }

    fn assert_a_trim_makes_room(&mut self, segments: usize) {
        let before = self.drivers[1].log.summary()[segments - 1].end;
        self.trim(1, before);
        self.poll_all();
        self.run_promptly(Duration::from_secs(10));
        assert!(self.drivers[1].log.summary()[0].end > before, "the trim is stuck");
        assert!((0..10).any(|_| self.appends()), "the trim has made room");
        self.check_punctuality();
        self.disk.machine().capacity = None;
        self.come_to_rest();
        self.deliver_everything();
    }
}

#[test]
fn after_offsets_have_used_up_their_reserve() {
    let mut world = World::with_segments_of(16 << 10);
    world.grow_to(4);
    world.fill_the_disk(500);
    world.damage_index(2);
    world.assert_a_trim_makes_room(3);
}

#[test]
fn while_a_delivery_waits_and_timers_must_move_out_of_a_damaged_index() {
    let mut world = World::with_segments_of(256 << 10);
    world.hold_timers(3, 2 * HOUR);
    world.grow_to(4);
    world.hold_timers(20, HOUR);
    world.fill_the_disk(2000);
    world.now.unix_millis += HOUR;
    world.run_promptly(Duration::from_secs(1));
    assert_eq!(world.drivers[1].log.held_counts().delivered, 0, "there is no room for them");
    world.damage_index(0);
    world.assert_a_trim_makes_room(3);
    assert_eq!(world.drivers[1].log.held_counts().moved, 3);
}

#[test]
fn when_later_segments_hold_more_than_the_reserve_can_take() {
    let mut world = World::with_segments_of(64 << 10);
    world.grow_to(4);
    world.hold_timers(50, HOUR);
    world.grow_to(7);
    world.fill_the_disk(600);
    world.assert_a_trim_makes_room(6);
    assert_eq!(world.drivers[1].log.held_counts().moved, 50);
}

#[test]
fn and_a_delivery_that_waits_does_not_keep_the_log_from_closing() {
    let mut world = World::with_segments_of(64 << 10);
    world.hold_timers(20, HOUR);
    let used = world.disk.machine().used();
    world.disk.machine().capacity = Some(used);
    (0..400).for_each(|_| _ = world.appends());
    world.now.unix_millis += HOUR;
    world.run_promptly(Duration::from_secs(5));
    assert_eq!(world.drivers[1].log.held_counts().delivered, 0, "there is no room for them");
    world.close();
    assert_eq!(world.drivers[1].log.closed(), Some(Ok(())));
    world.stop();
    world.open();
    world.deliver_everything();
}
