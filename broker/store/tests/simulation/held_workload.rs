//! The workload's timers, transactions, group state and drops, and the checks of them.

use std::time::Duration;

use ringmq_store::{Bounds, GroupId, GroupStateKey, Hold, Position, QueueId, QueueOffset, TimerId};

use crate::held::{Fate, Item, Request};
use crate::reads::group_states_of;
use crate::world::World;

/// Queues from this id on are used one after another, until each is dropped.
const FIRST_DROPPED: u32 = 100;
const LONGEST_DELAY: i64 = 600_000;

impl World {
    pub fn act_on_held(&mut self, at: usize, queue: QueueId) {
        let to_drop = QueueId(FIRST_DROPPED + self.drops);
        let queue = if self.one_in(4) { to_drop } else { queue };
        let now = self.now.unix_millis;
        match self.rng.u8(..100) {
            0..36 => {
                let most = self.rng.choice([3, 300, 3000, 30_000, LONGEST_DELAY]).unwrap();
                // Coarse times make ties.
                let due = (now + self.rng.i64(-2..most)) / 4 * 4;
                self.hold(at, queue, Hold::Timer { due });
            }
            36..48 => {
                let (claim, check_at) = (self.rng.u64(..), now + self.rng.i64(..).rem_euclid(2000));
                self.hold(at, queue, Hold::Half { claim, check_at });
            }
            48..60 => self.recall(at),
            60..72 => {
                if let Some((origin, _)) = self.pick(at, |hold| matches!(hold, Hold::Half { .. })) {
                    let (commits, has_claim) = (!self.one_in(3), !self.one_in(8));
                    self.decide(at, origin, commits, has_claim);
                }
            }
            72..76 => self.verify_check_backs(at, 700),
            76..92 => self.set_group_states(at, queue),
            92..97 => {
                // A send may be on its way while its topic is deleted.
                let late = self.rng.u32(..=self.drops.min(2));
                self.append(at, QueueId(to_drop.0 - late));
            }
            _ => {
                self.trace(format_args!("log {at}: drop {to_drop:?}"));
                let log = &mut self.drivers[at].log;
                log.commit_offset(to_drop, GroupId(0), QueueOffset(1), self.now);
                log.commit_offset_at_once(to_drop, GroupId(1), QueueOffset(1), self.now);
                log.drop_queue(to_drop);
                self.drops += 1;
            }
        }
    }

    pub fn hold(&mut self, at: usize, queue: QueueId, hold: Hold) {
        let (waiter, longest) = (self.waiter(), if self.one_in(25) { 14_000 } else { 600 });
        let record = self.record(waiter, queue, longest);
        self.trace(format_args!("log {at}: hold {waiter} for {queue:?}, {hold:?}"));
        let driver = &mut self.drivers[at];
        driver.log.hold(queue, hold, record.len(), waiter, |out| out.extend(&record));
        driver.model.queues.entry(queue).or_default();
        driver.model.held.waiting.insert(waiter, Request::Hold { hold, record });
    }

    /// Mostly one that is still waiting, and often the next that is due.
    fn pick(&mut self, at: usize, is_wanted: impl Fn(Hold) -> bool) -> Option<(Position, Item)> {
        let (any, current) = (self.rng.u8(..4) == 0, &self.drivers[at].model.held.current);
        let mut items: Vec<_> = current.items.iter().collect();
        items.retain(|(_, item)| is_wanted(item.hold) && (any || item.fate == Fate::Waiting));
        let first = current.first_timer(Position(u64::MAX)).filter(|_| self.rng.bool());
        let first = items.iter().find(|(origin, _)| first.is_some_and(|id| id.origin == **origin));
        first.or(self.rng.choice(&items)).map(|&(&origin, item)| (origin, item.clone()))
    }

    fn recall(&mut self, at: usize) {
        let Some((origin, item @ Item { hold: Hold::Timer { due }, .. })) =
            self.pick(at, |hold| matches!(hold, Hold::Timer { .. }))
        else {
            return;
        };
        let (waiter, is_right) = (self.waiter(), !self.one_in(8));
        let queue = QueueId(item.queue.0 ^ u32::from(!is_right));
        self.trace(format_args!("log {at}: recall {waiter} of {origin} in {queue:?}"));
        let driver = &mut self.drivers[at];
        let held = &mut driver.model.held;
        if driver.log.recall(queue, TimerId { due, origin }, waiter, self.now).is_ok() {
            assert!(due > self.now.unix_millis, "a recall is taken after its time");
            held.waiting.insert(waiter, Request::Recall { origin, is_right });
        } else {
            assert!(due <= held.latest_time.max(self.now.unix_millis), "a recall is refused");
        }
    }

    pub fn decide(&mut self, at: usize, origin: Position, commits: bool, has_claim: bool) {
        let waiter = self.waiter();
        self.trace(format_args!("log {at}: decision {waiter} on {origin}, {commits}"));
        let driver = &mut self.drivers[at];
        let held = &mut driver.model.held;
        let Item { hold: Hold::Half { claim, .. }, is_doubtful, .. } = held.current.items[&origin]
        else {
            panic!("{origin} is a timer");
        };
        let is_first = has_claim && !held.decided.contains_key(&origin);
        let is_open = held.current.owed().any(|(owed, _)| owed == origin);
        // A failed log refuses every decision, and so does not say which is the first.
        if driver.log.failure().is_some() || is_doubtful && !is_first {
            return;
        }
        let claims = [claim ^ u64::from(!has_claim)];
        let is_taken = driver.log.end_transaction(origin, &claims, commits, waiter).is_ok();
        assert!(is_doubtful || is_taken == (is_first && is_open), "lost: decision on {origin}");
        if is_taken {
            held.decided.insert(origin, commits);
            held.waiting.insert(waiter, Request::Decision { origin });
        }
    }

    fn verify_check_backs(&mut self, at: usize, interval: i64) {
        let (driver, now) = (&mut self.drivers[at], self.now);
        if driver.log.check_writable().is_err() {
            return;
        }
        let held = &driver.model.held;
        let check_backs = driver.log.due_check_backs(now, interval, usize::MAX);
        let found = check_backs
            .iter()
            .filter(|check_back| !held.current.items[&check_back.origin].is_doubtful);
        let found: Vec<_> = found.map(|d| (d.origin, d.queue, d.claim, d.checks)).collect();
        let expected = held.current.owed().filter_map(|(origin, item)| match item.hold {
            Hold::Half { claim, check_at } if check_at <= now.unix_millis => {
                Some((origin, item.queue, claim, item.checks + 1))
            }
            _ => None,
        });
        let expected = expected.filter(|(origin, ..)| !held.decided.contains_key(origin));
        assert_eq!(found, expected.collect::<Vec<_>>(), "lost: the open transactions");
        self.count_if(!found.is_empty(), "half checked");
    }

    fn set_group_states(&mut self, at: usize, queue: QueueId) {
        if self.drivers[at].log.check_writable().is_err() {
            return;
        }
        for _ in 0..self.rng.u8(1..5) {
            let (group, number) = (GroupId(self.rng.u32(..2)), self.rng.u64(..2));
            let key = GroupStateKey { queue, group, kind: 1, number };
            let value = self.waiter().to_le_bytes().repeat(self.rng.usize(..3));
            self.trace(format_args!("log {at}: group state {key:?}, {value:?}"));
            self.drivers[at].log.set_group_state(key, &value);
            self.drivers[at].model.group_states.given.push((key, value));
        }
        let (waiter, driver) = (self.waiter(), &mut self.drivers[at]);
        if queue.0 < FIRST_DROPPED && self.rng.bool() {
            let (group, offset) = (GroupId(self.rng.u32(..3)), self.rng.u64(..4));
            driver.log.commit_offset_at_once(queue, group, QueueOffset(offset), self.now);
            driver.model.commit_offset(queue, group, offset);
        }
        if self.rng.bool() {
            driver.log.after_metadata(waiter);
            driver.model.group_states.waiting.insert(waiter, driver.model.group_states.given.len());
        }
    }

    /// The group state, and that nothing is left of the queues that were dropped.
    pub fn check_group_states(&self, at: usize, required: u64) {
        let (log, model) = (&self.drivers[at].log, &self.drivers[at].model);
        let dropped = &model.held.current.dropped;
        model.group_states.check(&group_states_of(log), dropped, required);
        for &queue in dropped {
            assert!(log.is_dropped(queue) && log.bounds(queue) == Bounds::default(), "{queue:?}");
            assert_eq!([0, 1].map(|group| log.committed_offset(queue, GroupId(group))), [None; 2]);
        }
    }

    /// On a sound disk that has done its work, no timer is overdue.
    pub fn check_punctuality(&self) {
        for driver in self.drivers.iter().filter(|driver| driver.log.failure().is_none()) {
            let first = driver.model.held.current.first_timer(Position(u64::MAX));
            assert!(
                first.is_none_or(|id| id.due > self.now.unix_millis),
                "lost: {first:?} is late"
            );
        }
    }

    /// Commits every transaction, and lets every timer come due.
    pub fn deliver_everything(&mut self) {
        for at in 1..self.drivers.len() {
            let owed = self.drivers[at].model.held.current.owed();
            let halves = owed.filter(|(_, item)| matches!(item.hold, Hold::Half { .. }));
            for origin in halves.map(|(origin, _)| origin).collect::<Vec<_>>() {
                self.decide(at, origin, true, true);
            }
        }
        self.poll_all();
        self.drain();
        // Nothing tells a log that the clock has stepped.
        self.now.unix_millis += 100 * LONGEST_DELAY;
        self.run_promptly(Duration::from_secs(1));
        for at in 1..self.drivers.len() {
            let owed = self.drivers[at].model.held.current.owed().next();
            assert!(owed.is_none(), "lost: {owed:?}");
            self.verify_check_backs(at, 0);
            self.check_every_message(at);
        }
    }
}
