//! What producers, consumers and retention ask of a broker.

use ringmq_store::{Bounds, GroupId, Hold, Limits, QueueId};

use crate::common::{encode, fetch};
use crate::driver::Driver;
use crate::env::{Env, Flaw, LOGS};
use crate::history::is_doomed;
use crate::process::Process;

pub const QUEUES: [QueueId; 3] = [QueueId(0), QueueId(1), QueueId(2)];
pub const ROW_PREFIX: &str = "row/";
pub const LONGEST_DELAY_MILLIS: i64 = 6000;

fn new_id(is_doomed: bool, env: &mut Env) -> u64 {
    env.rng.u64(1..u64::MAX / 2) * 2 + u64::from(is_doomed)
}

fn record(id: u64, queue: QueueId, env: &mut Env) -> Vec<u8> {
    let longest = if env.one_in(30) { 5000 } else { 400 };
    let mut body = vec![0; 8 + env.rng.usize(..longest)];
    env.rng.fill(&mut body);
    body[..8].copy_from_slice(&id.to_le_bytes());
    encode(queue, &body, &[])
}

impl Driver {
    /// Returns the message's id.
    pub fn send(&mut self, queue: QueueId, env: &mut Env) -> u64 {
        let id = new_id(false, env);
        let bytes = record(id, queue, env);
        self.log.append(queue, bytes.len(), 0, |out| out.extend(&bytes));
        id
    }

    fn hold(&mut self, id: u64, queue: QueueId, hold: Hold, env: &mut Env) {
        let bytes = record(id, queue, env);
        self.log.hold(queue, hold, bytes.len(), 0, |out| out.extend(&bytes));
    }

    /// Checks back on the open transactions. A half message's claim is its id.
    pub fn decide(&mut self, host: usize, env: &mut Env) {
        if self.log.check_writable().is_ok() {
            for doubt in self.log.due_check_backs(env.clock_of(host), 500, usize::MAX) {
                self.log
                    .end_transaction(doubt.origin, &[doubt.claim], !is_doomed(doubt.claim), 0)
                    .unwrap();
            }
        }
    }

    /// Reads the newest `count` messages of a queue.
    pub fn consume(&mut self, queue: QueueId, count: u64, host: usize, env: &mut Env) {
        let (Bounds { min, next }, epoch_history) =
            (self.log.bounds(queue), self.log.epoch_history());
        let has_beginning = epoch_history.epochs.first().is_none_or(|epoch| epoch.fingerprint != 0);
        assert!(has_beginning || env.is_maimed, "host {host} is read before it has the trim");
        let limits = Limits { messages: 1 << 20, bytes: 1 << 30, scanned: 1 << 20 };
        let (from, mut extents) = (next.saturating_sub(count).max(min), Vec::new());
        let read = self.log.read(queue, from, limits, |_| true, env.clock_of(host), &mut extents);
        let records = fetch(&extents);
        assert!(read.is_ok() && records.len() as u64 == next - from, "host {host} cannot read");
        for record in &records {
            env.histories[self.log.id().index()].message(record, &epoch_history);
        }
        if !records.is_empty() {
            env.tally(if self.log.is_copy() { "read on a slave" } else { "read on a master" });
        }
    }
}

impl Process {
    pub fn take_a_request(&mut self, is_seeding: bool, env: &mut Env) {
        let at = if env.one_in(12) { 0 } else { env.rng.usize(1..LOGS) };
        let host = self.host;
        let Some(driver) = self.drivers.get_mut(at) else {
            return;
        };
        let (queue, now) = (env.rng.choice(QUEUES).unwrap(), env.clock_of(host));
        // That flaw must be caught by the conflict that it causes, before a slave is read.
        let is_spared = env.has_flaw(Flaw::AnswersWhileCopying) && driver.log.is_copy();
        let is_readable = driver.log.is_established() && !is_seeding && !is_spared;
        match env.rng.u8(..100) {
            0..15 if is_readable => driver.consume(queue, 4, host, env),
            15..18 if is_readable => {
                driver.log.commit_offset(queue, GroupId(0), driver.log.bounds(queue).next, now);
            }
            _ if driver.log.is_copy() => return,
            18..20 => {
                driver.log.summary().last().into_iter().for_each(|it| driver.log.roll(it.end))
            }
            20..22 => {
                if let Some(segment) = env.rng.choice(driver.log.summary()) {
                    for queue in QUEUES.into_iter().filter(|_| is_readable) {
                        driver.consume(queue, u64::MAX, host, env);
                    }
                    driver.log.trim(segment.end);
                    env.histories[at].trimmed = env.histories[at].trimmed.max(segment.end);
                }
            }
            22..45 if at == 0 => {
                let id = new_id(false, env);
                driver.log.put(format!("{ROW_PREFIX}{id}").as_bytes(), b"value", id);
            }
            _ if at == 0 => {}
            22..32 => {
                let due = now.unix_millis + env.rng.i64(..).rem_euclid(LONGEST_DELAY_MILLIS);
                driver.hold(new_id(false, env), queue, Hold::Timer { due }, env);
            }
            32..40 => {
                let claim = new_id(env.one_in(3), env);
                driver.hold(claim, queue, Hold::Half { claim, check_at: now.unix_millis }, env);
            }
            40..43 => driver.decide(host, env),
            _ => _ = driver.send(queue, env),
        }
        driver.poll(env);
    }
}
