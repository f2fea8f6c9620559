//! One link at sizes that the simulation does not reach, and with a peer that breaks the rules.

#[path = "../../store/tests/common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the store's own simulation uses the rest")]
#[path = "../../store/tests/simulation/disk.rs"]
mod disk;

use std::time::{Duration, Instant};

use disk::SimDisk;
use fastrand::Rng;
use ringmq_cluster::replicas::ReplicaId;
use ringmq_replication::wire::Message;
use ringmq_replication::{AckPolicy, LinkError, LinkOutput, LinkTimeouts, Links};
use ringmq_store::{Class, CopyPlan, DiskFile, Flush, Log, LogDescriptor, LogId, Now, Position};
use ringmq_store::{OpenMode, QueueId, Store, StoreOptions};

const QUEUE: QueueId = QueueId(0);
const SESSION: u64 = 99;
const SLAVE: ReplicaId = ReplicaId(2);
const SEGMENT_BYTES: u64 = 16 << 20;

struct End {
    log: Log<SimDisk, ()>,
    links: Links<()>,
    answered: usize,
}

struct Pair {
    master: End,
    slave: End,
    now: Now,
}

impl End {
    fn open(role: OpenMode, now: Now) -> Self {
        let options = StoreOptions {
            root: "/store".into(),
            log_folders: vec!["/store/commitlog".into()],
            classes: vec![Class { name: "default".into(), flush: Flush::Sync, max_bytes: None }],
            logs_per_class: None,
            threads: 1,
            largest_segment: SEGMENT_BYTES,
            largest_append: 1024,
            index_keys: true,
            fresh_id: 7,
        };
        let disk = SimDisk::new(Rng::with_seed(1));
        if let OpenMode::Copy { logs } = &role {
            let (id, class) = logs[0].clone();
            let logs = vec![LogDescriptor { id, class, epoch_history: Default::default() }];
            let plan = CopyPlan { store_id: 7, logs, is_whole_store: true, tail_was_served: false };
            plan.prepare_store(&disk, &options, now).unwrap();
        }
        let mut log = Store::open_as(&disk, &options, &role, now).unwrap().logs.remove(0).log;
        log.await_confirmations(true);
        let silence = Duration::from_secs(60);
        let timeouts = LinkTimeouts { lag: None, gap: u64::MAX, silence, catch_up_rate: 1 << 20 };
        Self { log, links: Links::new(timeouts), answered: 0 }
    }

    /// Takes `input`, and returns what it has to send.
    fn run(&mut self, input: &[u8], now: Now) -> Result<Vec<u8>, LinkError> {
        self.links.receive((), input, &mut self.log, now)?;
        let mut sent = Vec::new();
        self.log.run_blocking(now, |(), outcome| self.answered += usize::from(outcome.is_ok()));
        while let Some(output) = self.links.poll(&mut self.log, now.instant) {
            match output {
                LinkOutput::Send { message, bytes, .. } => {
                    sent.extend(message);
                    for extent in bytes.iter() {
                        let start = sent.len();
                        sent.resize(start + extent.len, 0);
                        extent.file.read(&mut sent[start..], extent.offset).unwrap();
                    }
                }
                LinkOutput::Close { why, .. } => return Err(why),
            }
        }
        Ok(sent)
    }
}

impl Pair {
    /// The master waits for the slave if that `is_awaited`, and otherwise for nobody.
    fn new(is_awaited: bool) -> Self {
        let now = Now { instant: Instant::now(), unix_millis: 1_800_000_000_000 };
        let mut master = End::open(OpenMode::Lead { epoch: 1 }, now);
        let mut slave = End::open(OpenMode::Copy { logs: vec![(LogId(1), "default".into())] }, now);
        let of = is_awaited.then_some(SLAVE).into_iter().collect();
        master.links.set_ack_policy(AckPolicy::All { of, is_short: false });
        master.links.add_feed((), (SLAVE, SESSION), Position(0), &master.log, now.instant);
        let source = (SESSION, true);
        slave.links.set_source((), source, Position(0), &mut slave.log, now.instant).unwrap();
        Self { master, slave, now }
    }

    /// In a frame of its own, unless too many wait.
    fn send(&mut self, bytes: usize) {
        let (record, master) = (common::encode(QUEUE, &vec![1; bytes], &[]), &mut self.master);
        master.log.append(QUEUE, record.len(), (), |out| out.extend(&record));
        master.log.run_blocking(self.now, |(), _| master.answered += 1);
    }

    /// Returns how much virtual time it took for the slave to show so many messages.
    fn deliver(&mut self, count: u64) -> Duration {
        let (began, mut to_master) = (self.now.instant, Vec::new());
        while !(self.slave.log.is_established() && self.slave.log.bounds(QUEUE).next.0 == count) {
            assert!(self.now.instant - began < Duration::from_secs(50), "the link is stuck");
            self.now.instant += Duration::from_millis(10);
            let to_slave = self.master.run(&to_master, self.now).unwrap();
            to_master = self.slave.run(&to_slave, self.now).unwrap();
        }
        self.master.run(&to_master, self.now).unwrap();
        self.now.instant - began
    }
}

#[test]
fn frames_longer_than_the_window_get_through_also_in_a_new_segment() {
    let mut pair = Pair::new(true);
    (0..4).for_each(|_| pair.send(5 << 20));
    assert_eq!(pair.master.answered, 0);
    pair.deliver(4);
    assert_eq!(pair.master.answered, 4);
    assert!(pair.slave.log.end() > Position(SEGMENT_BYTES));
}

#[test]
fn more_frames_than_may_wait_are_all_answered_and_shown() {
    let mut pair = Pair::new(true);
    (0..6000).for_each(|_| pair.send(10));
    assert_eq!((pair.master.answered, pair.master.log.bounds(QUEUE).next.0), (0, 0));
    pair.deliver(6000);
    assert_eq!(pair.master.answered, 6000);
}

#[test]
fn a_copy_takes_more_frames_at_once_than_it_can_hide_one_by_one() {
    let mut pair = Pair::new(false);
    for _ in 0..6000 {
        pair.send(10);
        pair.master.log.confirm(pair.master.log.end(), Default::default());
    }
    pair.deliver(6000);
    assert_eq!(pair.slave.log.epoch_history(), pair.master.log.epoch_history());
}

#[test]
fn only_a_copy_that_nobody_waits_for_is_throttled() {
    let [unawaited, awaited] = [false, true].map(|is_awaited| {
        let mut pair = Pair::new(is_awaited);
        (0..12).for_each(|_| pair.send(1 << 20));
        // What is written while it is linked would be allowed on top of the rate.
        let End { log, links, .. } = &mut pair.master;
        links.remove((), log);
        links.add_feed((), (SLAVE, SESSION), Position(0), log, pair.now.instant);
        pair.deliver(12).as_secs()
    });
    assert!((10..14).contains(&unawaited) && awaited == 0, "{unawaited} s and {awaited} s");
}

#[test]
fn nothing_but_a_true_acknowledgement_answers_a_send() {
    let ack = |stored: Position, session| {
        Message::Ack { stored, credit: stored + (4 << 20) }.encode(session).to_vec()
    };
    let mut pair = Pair::new(true);
    pair.send(10);
    let end = pair.master.log.end();
    let unsent = LinkError::Breach("it acknowledged what it was not sent");
    for (bytes, error) in [
        (ack(end, SESSION), unsent),
        (ack(end, SESSION + 1), LinkError::Garbled),
        (end.0.to_be_bytes().repeat(5), LinkError::Garbled),
    ] {
        assert_eq!(pair.master.run(&bytes, pair.now), Err(error));
        pair.master.run(&[], pair.now).unwrap();
        assert_eq!(pair.master.log.confirmed(), Position(0));
    }
}

#[test]
fn a_damaged_frame_is_neither_stored_nor_acknowledged() {
    let mut pair = Pair::new(true);
    pair.send(100);
    let credit = pair.slave.run(&[], pair.now).unwrap();
    let mut bytes = pair.master.run(&credit, pair.now).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    assert!(matches!(pair.slave.run(&bytes, pair.now), Err(LinkError::Mismatch(_))));
    assert_eq!(pair.slave.log.end(), Position(0));
}
