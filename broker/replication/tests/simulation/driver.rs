//! One log's thread. Only input or a deadline wakes it, and its disk takes any time.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Instant;

use ringmq_cluster::replicas::ReplicaId;
use ringmq_replication::{AckPolicy, Link, LinkEnd, LinkError, LinkOutput, Links};
use ringmq_store::{
    AckStatus, AppendError, DirectWrites, DiskFile, Log, Position, Stored, TaskDone, TaskPool,
    Tuning, Work,
};

use crate::common::split;
use crate::disk::{SimDisk, SimFile};
use crate::env::{Env, Flaw};
use crate::history::LogPoint;
use crate::network::{Closed, Socket};

/// The id of a row, and 0 for anything else.
pub type Waiter = u64;
pub type SimLog = Log<SimDisk, Waiter>;

type Command = Box<dyn FnOnce(&mut Driver, &mut Env)>;

fn fenced() -> AppendError {
    AppendError::Fenced("it takes no writes now".into())
}

enum Stage {
    Asked(Work<SimDisk>),
    Written(io::Result<usize>),
    Synced(io::Result<()>),
    TaskDone(TaskDone<SimFile>),
}

struct Job {
    due: Instant,
    lane: Option<TaskPool>,
    stage: Stage,
}

pub struct Driver {
    pub host: usize,
    replica: ReplicaId,
    pub log: SimLog,
    pub links: Links<u64>,
    /// By session.
    sockets: BTreeMap<u64, Socket>,
    /// As the role logic has set it, whatever a flaw makes of it.
    pub policy: AckPolicy,
    /// Each with the time at which it arrives, unless an earlier one is later.
    commands: VecDeque<(Instant, Command)>,
    /// Where the log ended when it began to fetch back its tail.
    fetches_from: Option<Position>,
    has_left_group: bool,
    pub is_closing: bool,
    jobs: Vec<Job>,
    deadline: Option<Instant>,
}

impl Driver {
    pub fn new(host: usize, replica: ReplicaId, mut log: SimLog, env: &mut Env) -> Self {
        if host.is_multiple_of(2) {
            let (direct_writes, tail_bytes) = (DirectWrites::Always, 20_000);
            log.set_tuning(Tuning { direct_writes, tail_bytes, ..Tuning::default() }, env.now);
        }
        let driver = Self {
            host,
            replica,
            log,
            links: Links::new(env.setup.timeouts),
            sockets: BTreeMap::new(),
            policy: AckPolicy::None,
            commands: VecDeque::new(),
            fetches_from: None,
            has_left_group: false,
            is_closing: false,
            jobs: Vec::new(),
            deadline: Some(env.now),
        };
        driver.note_reach(env);
        driver
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn post(&mut self, command: Command, env: &mut Env) {
        self.commands.push_back((env.now + env.some_time(&[1, 1, 1, 30]), command));
    }

    pub fn set_fence(&mut self, is_fenced: bool) {
        self.log.set_fence((is_fenced || self.has_left_group).then(fenced));
    }

    pub fn add_link(&mut self, Link { session, from, end, .. }: Link, socket: Socket, env: &Env) {
        let (links, log) = (&mut self.links, &mut self.log);
        match end {
            _ if self.has_left_group => return,
            // The copy may have been sent the frame whose write has failed.
            LinkEnd::Feeds(_) if from > log.sendable_end() && log.failure().is_some() => return,
            LinkEnd::Feeds(replica) => {
                assert!(
                    from <= log.sendable_end(),
                    "a copy that is aligned asks for what is past the end"
                );
                links.add_feed(session, (replica, session), from, log, env.now);
            }
            LinkEnd::Copies { is_from_master } => {
                if links.set_source(session, (session, is_from_master), from, log, env.now).is_err()
                {
                    return;
                }
                self.fetches_from = (!is_from_master).then_some(from);
            }
        }
        self.sockets.insert(session, socket);
    }

    pub fn stop_copying(&mut self, env: &mut Env) {
        self.links.source().into_iter().for_each(|link| self.unlink(link));
        if self.fetches_from.take().is_some_and(|from| from < self.log.end()) {
            env.count(self.host, "tail fetched back");
        }
    }

    pub fn leave_group(&mut self) {
        (self.has_left_group, self.policy) = (true, AckPolicy::None);
        self.set_fence(true);
        self.links.set_ack_policy(AckPolicy::None);
        while let Some(&link) = self.sockets.keys().next() {
            self.unlink(link);
        }
    }

    pub fn close(&mut self, env: &mut Env) {
        self.leave_group();
        self.log.abandon_unconfirmed(&fenced());
        self.log.close();
        self.is_closing = true;
        self.poll(env);
    }

    fn unlink(&mut self, link: u64) {
        self.sockets.remove(&link);
        self.links.remove(link, &mut self.log);
    }

    pub fn step(&mut self, env: &mut Env) {
        let mut is_woken = self.deadline.is_some_and(|deadline| deadline <= env.now);
        while self.commands.front().is_some_and(|(at, _)| *at <= env.now) {
            let (_, command) = self.commands.pop_front().unwrap();
            command(self, env);
            is_woken = true;
        }
        let reads = self.sockets.iter().map(|(&link, it)| (link, env.network.read(it, usize::MAX)));
        let arrived: Vec<_> =
            reads.filter(|(_, it)| !it.as_ref().is_ok_and(Vec::is_empty)).collect();
        for (link, read) in arrived {
            is_woken = true;
            let now = env.clock_of(self.host);
            match read.map(|bytes| self.links.receive(link, &bytes, &mut self.log, now)) {
                Ok(Ok(())) => {}
                Ok(Err(why)) => self.link_failed(link, why, env),
                Err(Closed) => self.unlink(link),
            }
        }
        if is_woken {
            self.poll(env);
        }
        while !self.is_idle() && !env.hosts[self.host].disk.machine().stopped && self.work(env) {}
    }

    fn link_failed(&mut self, link: u64, why: LinkError, env: &mut Env) {
        let event = match why {
            LinkError::Silent => "link silent",
            LinkError::Trimmed => "link overtaken by a trim",
            LinkError::Replaced => "link replaced",
            _ => panic!("host {} closed a sound link of log {}: {why}", self.host, self.log.id()),
        };
        env.count(self.host, event);
        self.unlink(link);
    }

    pub fn poll(&mut self, env: &mut Env) {
        let now = env.clock_of(self.host);
        self.poll_links(env);
        while let Some(work) = self.log.poll(now) {
            let lane = if let Work::Task(chore) = &work { Some(chore.pool()) } else { None };
            self.jobs.push(Job { due: self.after_latency(env), lane, stage: Stage::Asked(work) });
        }
        self.poll_links(env);
        self.log.take_released().for_each(drop);
        self.log.take_changed_rows();
        self.deadline =
            self.log.deadline(now).into_iter().chain(self.links.deadline(&self.log)).min();
    }

    fn poll_links(&mut self, env: &mut Env) {
        if self.has_left_group {
            self.log.abandon_unconfirmed(&fenced());
        } else if env.has_flaw(Flaw::AcknowledgesEarly) && !self.log.is_copy() {
            self.log.confirm(self.log.end(), AckStatus::Replicated);
        }
        while let Some(output) = self.links.poll(&mut self.log, env.now) {
            match output {
                LinkOutput::Send { link, message, bytes } => {
                    let mut packet = message.to_vec();
                    if let Some(extent) = bytes {
                        let frame = self.log.frame_being_written().map(<[u8]>::len);
                        if self.log.sendable_end() > self.log.end() && frame == Some(extent.len) {
                            env.tally("sent while being written");
                        }
                        packet.resize(message.len() + extent.len, 0);
                        extent.file.read(&mut packet[message.len()..], extent.offset).unwrap();
                    }
                    env.network.write(&self.sockets[&link], &packet);
                }
                LinkOutput::Close { link, why } => self.link_failed(link, why, env),
            }
        }
        self.settle(env);
    }

    fn settle(&mut self, env: &mut Env) {
        let (mut answers, mut refused) = (Vec::new(), None);
        self.log.complete_appends(|waiter, outcome, copies| match outcome {
            Ok(Stored::Messages { records, .. }) => {
                answers.extend(split(records).into_iter().map(|it| (Answer::Message(it), copies)));
            }
            Ok(Stored::Held { record, .. }) => answers.push((Answer::Held(record.into()), copies)),
            Ok(Stored::Batch { .. }) => unreachable!("no batch is sent"),
            Ok(Stored::Row) if waiter > 0 => answers.push((Answer::Row(waiter), copies)),
            Ok(Stored::Row) | Err(AppendError::Fenced(_)) => {}
            Err(refusal) => refused = Some(refusal),
        });
        assert_eq!(refused.filter(|_| !self.has_had_faults(env)), None, "a sound log refuses");
        for (answer, copies) in answers {
            self.answer(answer, copies, env);
        }
    }

    fn answer(&self, answer: Answer, copies: AckStatus, env: &mut Env) {
        let (epoch_history, at) = (self.log.epoch_history(), self.log.id().index());
        // A row is known only to lie below what is confirmed, which a timeout raises too.
        let is_exact = env.is_controlled() || !matches!(answer, Answer::Row(_));
        let history = &mut env.histories[at];
        let point = match &answer {
            Answer::Message(record) | Answer::Held(record) => LogPoint::of(record, &epoch_history),
            Answer::Row(_) => LogPoint::within(&epoch_history, self.log.confirmed()),
        };
        match answer {
            Answer::Message(record) => history.message(&record, &epoch_history),
            Answer::Held(record) => history.held(&record, &epoch_history),
            Answer::Row(id) => history.row(id, point, &epoch_history),
        }
        // That flaw must be caught by the loss that it causes.
        if copies == AckStatus::Replicated && is_exact && !env.has_flaw(Flaw::AcknowledgesEarly) {
            self.check_copies(point, env);
        }
        env.tally(match copies {
            AckStatus::Replicated => "answered",
            AckStatus::TimedOut => "answered as late",
            AckStatus::TooFewReplicas => "answered as on too few",
        });
    }

    fn check_copies(&self, point: LogPoint, env: &Env) {
        let reached = &env.histories[self.log.id().index()].reached;
        let copies = reached.values().filter(|&&reach| reach >= point).count();
        assert!(
            copies >= env.promised_copies(),
            "early: {point:?} is answered with {copies} copies"
        );
        if let Some(group) = env.controller.group().filter(|it| it.epoch == self.log.epoch()) {
            let lacking = group.in_sync.iter().find(|id| reached.get(id) < Some(&point));
            assert_eq!(lacking, None, "early: {point:?} is answered without a replica in sync");
        }
    }

    fn has_had_faults(&self, env: &Env) -> bool {
        env.hosts[self.host].disk.machine().faults > 0
    }

    fn note_reach(&self, env: &mut Env) {
        let point = LogPoint::within(&self.log.epoch_history(), self.log.end());
        let reach = env.histories[self.log.id().index()].reached.entry(self.replica).or_default();
        *reach = point.max(*reach);
    }

    fn after_latency(&self, env: &mut Env) -> Instant {
        let is_slow = env.hosts[self.host].slow_until > env.now;
        env.now + env.some_time(if is_slow { &[10, 200, 2000] } else { &[1, 1, 1, 12] })
    }

    /// Moves one job a stage on, if any is due.
    fn work(&mut self, env: &mut Env) -> bool {
        let is_ready = |&at: &usize| {
            let Job { due, lane, .. } = self.jobs[at];
            due <= env.now && (lane.is_none() || self.jobs[..at].iter().all(|job| job.lane != lane))
        };
        let ready: Vec<usize> = (0..self.jobs.len()).filter(is_ready).collect();
        let Some(at) = env.rng.choice(ready) else {
            return false;
        };
        let (Job { lane, stage, .. }, now) = (self.jobs.remove(at), env.clock_of(self.host));
        match stage {
            Stage::Asked(work) => {
                let stage = perform(work, env);
                self.jobs.insert(at, Job { due: self.after_latency(env), lane, stage });
                return true;
            }
            Stage::Written(result) => {
                self.log.written(result, now);
                self.note_reach(env);
            }
            Stage::Synced(result) => self.log.synced(result, now),
            Stage::TaskDone(done) => self.log.task_done(done, now),
        }
        let failure = self.log.failure().filter(|_| !self.has_had_faults(env));
        assert_eq!(failure, None, "a log has stopped on a sound disk");
        self.poll(env);
        true
    }
}

enum Answer {
    Message(Vec<u8>),
    Held(Vec<u8>),
    Row(u64),
}

fn perform(work: Work<SimDisk>, env: &mut Env) -> Stage {
    match work {
        Work::Write { file, offset, bytes, durable, .. } => {
            let len = if env.one_in(8) { env.rng.usize(1..=bytes.len()) } else { bytes.len() };
            let written = file.write(&bytes[..len], offset);
            let result = written.and_then(|()| if durable { file.sync() } else { Ok(()) });
            Stage::Written(result.map(|()| len))
        }
        Work::Sync(file) => Stage::Synced(file.sync()),
        Work::Task(chore) => Stage::TaskDone(chore.run(drop)),
    }
}
