//! What happens while the store is open.

use std::time::Duration;

use ringmq_records::properties;
use ringmq_store::{AppendError, GroupId, Position, QueueId, QueueOffset, TaskPool};

use crate::common::encode;
use crate::model::REMOVED;
use crate::world::{KEYS, ROW_PREFIX, TAGS, World};

impl World {
    /// Works until the steps run out or the process is stopped.
    pub fn work(&mut self) {
        let fuse = self.rng.bool().then(|| self.rng.u32(1..600));
        let error_odds = self.one_in(3).then(|| self.rng.u32(20..400));
        self.indexes_are_suspect |= error_odds.is_some();
        let mut machine = self.disk.machine();
        (machine.fuse, machine.error_odds, machine.gentle) = (fuse, error_odds, false);
        drop(machine);
        let (diligence, queues) = (self.rng.u32(1..8), self.rng.choice([1, 4, 4, 40]).unwrap());
        let (mut stalled, held_in_eight) = (None, self.rng.choice([0, 1, 3, 5]).unwrap());
        for _ in 0..self.rng.u32(1..400) {
            let at = if self.one_in(12) { 0 } else { self.rng.usize(1..self.drivers.len()) };
            if self.one_in(60) {
                stalled = self.rng.choice(TaskPool::ALL).filter(|_| self.rng.bool());
            }
            self.act(at, queues, held_in_eight);
            // Requests that arrive in one turn of the loop share a poll.
            if self.one_in(4) {
                self.act(at, queues, held_in_eight);
            }
            self.drivers[at].poll(self.now);
            for _ in 0..self.rng.u32(..=diligence) {
                let at = if self.rng.bool() { at } else { self.rng.usize(..self.drivers.len()) };
                self.drivers[at].step(&mut self.rng, self.now, stalled);
                if self.disk.machine().stopped {
                    return self.count("stopped inside a disk operation");
                }
            }
        }
    }

    fn act(&mut self, at: usize, queues: u32, held_in_eight: u8) {
        let queue = QueueId(self.rng.u32(..queues));
        if at > 0 && self.rng.u8(..8) < held_in_eight {
            return self.act_on_held(at, queue);
        }
        match self.rng.u32(..200) {
            0..100 if at > 0 => self.append(at, queue),
            0..112 => self.put(at),
            112..135 if at > 0 => {
                let (group, offset) = (GroupId(self.rng.u32(..3)), self.rng.u64(..4));
                self.commit_offset(at, queue, group, offset);
            }
            112..160 => {
                let most = self.rng.choice([5, 100, 100, 1500]).unwrap();
                let time = Duration::from_millis(self.rng.u64(..most));
                self.pass(time);
            }
            160..178 => {
                self.disk.machine().gentle = true;
                self.check_some_reads(at);
                self.disk.machine().gentle = false;
            }
            178..184 => {
                if let Some(segment) = self.rng.choice(self.drivers[at].log.summary()) {
                    self.trim(at, segment.end);
                }
            }
            184..189 => {
                if let Some(last) = self.drivers[at].log.summary().last() {
                    self.trace(format_args!("log {at}: roll at {}", last.end));
                    self.drivers[at].log.roll(last.end);
                }
            }
            _ => self.disturb(at),
        }
    }

    fn disturb(&mut self, at: usize) {
        match self.rng.u8(..12) {
            0 => {
                let mut machine = self.disk.machine();
                machine.capacity = Some(machine.used() + self.rng.u64(..6000));
                drop(machine);
                self.count("disk filled");
            }
            1 | 2 => self.disk.machine().capacity = None,
            3 | 4 => self.disk.machine().chill(),
            5 | 8 => self.step_the_clock(),
            6 => self.harm_indexes(),
            7 => self.drivers[at]
                .log
                .set_write_block(Some(AppendError::NoSpace("the gate is shut".into()))),
            _ => self.drivers[at].log.set_write_block(None),
        }
    }

    pub fn step_the_clock(&mut self) {
        let most = self.rng.choice([100, 3000, 60_000]).unwrap();
        self.now.unix_millis += self.rng.i64(-most..most);
        self.count("clock stepped");
    }

    pub fn waiter(&mut self) -> u64 {
        self.next_waiter += 1;
        self.next_waiter
    }

    pub fn append(&mut self, at: usize, queue: QueueId) {
        let waiter = self.waiter();
        let count = if self.one_in(5) { self.rng.usize(2..8) } else { 1 };
        let longest = if self.one_in(25) { 14_000 } else { 600 };
        let records: Vec<_> = (0..count).map(|_| self.record(waiter, queue, longest)).collect();
        let bytes = records.concat();
        self.trace(format_args!("log {at}: append {waiter}, {} bytes to {queue:?}", bytes.len()));
        let driver = &mut self.drivers[at];
        driver.model.appended(waiter, queue, records);
        driver.log.append(queue, bytes.len(), waiter, |out| out.extend(&bytes));
    }

    pub fn record(&mut self, waiter: u64, queue: QueueId, longest: usize) -> Vec<u8> {
        let rng = &mut self.rng;
        let mut body = vec![0; 8 + rng.usize(..longest)];
        // Zeros look like space that was never written.
        if rng.u8(..4) > 0 {
            rng.fill(&mut body);
        }
        body[..8].copy_from_slice(&waiter.to_le_bytes());
        let keys = [(); 2].map(|()| rng.choice(KEYS).unwrap()).join(" ");
        let mut pairs = vec![
            (properties::TAGS, rng.choice(TAGS).unwrap()),
            (properties::KEYS, &keys),
            (properties::UNIQ_KEY, rng.choice(KEYS).unwrap()),
        ];
        pairs.retain(|_| rng.bool());
        encode(queue, &body, &pairs)
    }

    pub fn put(&mut self, at: usize) {
        let (waiter, key) = (self.waiter(), self.rng.u8(..6).to_string());
        let mut value = waiter.to_le_bytes().repeat(self.rng.usize(1..12));
        self.trace(format_args!("log {at}: put {waiter} in row {key}"));
        let (driver, row) = (&mut self.drivers[at], format!("{ROW_PREFIX}{key}"));
        if self.rng.u8(..4) == 0 {
            value = [REMOVED, &value].concat();
            driver.log.remove(row.as_bytes(), waiter);
        } else {
            driver.log.put(row.as_bytes(), &value, waiter);
        }
        driver.model.put(waiter, key, value);
    }

    pub fn commit_offset(&mut self, at: usize, queue: QueueId, group: GroupId, offset: u64) {
        self.trace(format_args!("log {at}: offset of {queue:?} and {group:?} to {offset}"));
        self.drivers[at].log.commit_offset(queue, group, QueueOffset(offset), self.now);
        self.drivers[at].model.commit_offset(queue, group, offset);
    }

    pub fn trim(&mut self, at: usize, before: Position) {
        self.trace(format_args!("log {at}: trim before {before}"));
        let driver = &mut self.drivers[at];
        driver.log.trim(before);
        driver.model.trim = driver.model.trim.max(before);
    }

    pub fn harm_indexes(&mut self) {
        let paths = self.disk.machine().paths(&self.index_folder(), "index");
        let Some(path) = self.rng.choice(paths) else {
            return;
        };
        self.indexes_are_suspect = true;
        self.count("index harmed");
        let mut machine = self.disk.machine();
        let (at, bit) = (self.rng.usize(..machine.contents(&path).len()), self.rng.u8(..8));
        match self.rng.u8(..8) {
            0 => machine.delete(&self.index_folder()),
            1 | 2 => machine.delete(&path),
            3 | 4 => machine.truncate(&path, at),
            _ => machine.corrupt(&path, at..at + 1, |byte| byte ^ 1 << bit),
        }
    }
}
