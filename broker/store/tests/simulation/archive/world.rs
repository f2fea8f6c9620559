//! One seed: sends, changes of policy, rounds of the archiver and faults, in any order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq_records::batch::{Batch, BatchBuilder};
use ringmq_records::properties::KEYS;
use ringmq_store::archiver::{Archiver, CompactionRule, QueueRule, Report, Rules, TrimRequest};
use ringmq_store::{
    ArchiveLimits, Class, Flush, GroupId, Now, OpenMode, QueueId, QueueOffset, StoreOptions,
};

use super::bucket::SimBucket;
use super::group::{Group, Owner, Setup};
use super::model::{CLASS_MILLIS, MIN_LAG_MILLIS, Message, Policy, Queue, Sent, TOMBSTONE_MILLIS};
use super::reads::{look_up, read_all};
use crate::common::encode;
use crate::disk::SimDisk;
use crate::world::Counts;

pub const QUEUES: u32 = 6;
pub const LEAD: OpenMode = OpenMode::Lead { epoch: 0 };
pub const GRACE: Duration = Duration::from_secs(3);
const GROUP: GroupId = GroupId(1);

pub struct World {
    pub group: Group,
    pub queues: Vec<Queue>,
    pub rng: Rng,
    pub counts: Counts,
    pub takes_over: bool,
}

/// The last two queues are the only ones with a limit in bytes, and are never compacted.
fn policy(queue: usize, rng: &mut Rng) -> Policy {
    let millis = rng
        .choice([None, None, Some(i64::MAX), Some(i64::MAX), Some(20_000), Some(600_000)])
        .unwrap();
    let is_sized = queue + 2 >= QUEUES as usize;
    let max_bytes = (is_sized && rng.bool()).then(|| rng.u64(..20_000));
    Policy {
        millis,
        max_bytes,
        until_consumed: rng.u8(..6) == 0,
        compacts: !is_sized && rng.bool(),
    }
}

fn send(group: &mut Group, queues: &mut [Queue], rng: &mut Rng) {
    let (id, now) = (QueueId(rng.u32(..QUEUES).min(rng.u32(..2 * QUEUES))), group.now.unix_millis);
    let message = |rng: &mut Rng| {
        let key = (rng.u8(..30) > 0).then(|| format!("key-{}", rng.u8(..40).min(rng.u8(..40))));
        let value = Vec::from_iter(std::iter::repeat_n(rng.u8(..), rng.usize(1..200)));
        Message { value: Some(value).filter(|_| key.is_none() || rng.u8(..5) > 0), key }
    };
    let (is_in_batch, mut bytes) = (rng.u8(..3) == 0, Vec::new());
    let messages =
        Vec::from_iter((0..if is_in_batch { rng.usize(1..8) } else { 1 }).map(|_| message(rng)));
    if is_in_batch {
        let mut builder = BatchBuilder::new(&mut bytes, None);
        for Message { key, value } in &messages {
            builder.push(
                rng.i64(0..1000),
                key.as_deref().map(str::as_bytes),
                value.as_deref(),
                std::iter::empty(),
            );
        }
        builder.finish(false);
        group.master.log.append_batch(id, Batch::parse(&bytes).unwrap(), false, 0);
    } else {
        let Message { key, value } = &messages[0];
        bytes = encode(
            id,
            value.as_deref().unwrap_or_default(),
            &Vec::from_iter(key.as_deref().map(|it| (KEYS, it))),
        );
        group.master.log.append(id, bytes.len(), 0, |out| out.extend(&bytes));
    }
    let sent = &mut queues[id.0 as usize].sent;
    sent.extend(messages.into_iter().map(|message| Sent {
        message,
        stored_at: now,
        position: None,
        bytes: 0,
        is_in_batch,
    }));
    sent.last_mut().unwrap().bytes = bytes.len() as u64;
    // A frame puts its batches first, so each send has its own.
    group.run();
    for (queue, offset, position) in group.acknowledged.drain(..) {
        queues[queue.0 as usize].sent[offset as usize].position = Some(position);
    }
}

impl World {
    pub fn new(seed: u64, has_bucket: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let flush = if rng.bool() {
            Flush::Sync
        } else {
            Flush::Async(Duration::from_millis(rng.u64(..20_000)))
        };
        let options = StoreOptions {
            root: "/store".into(),
            log_folders: vec!["/store/commitlog".into()],
            classes: vec![Class { name: "default".into(), flush, max_bytes: None }],
            logs_per_class: None,
            threads: 1,
            largest_segment: 16 << rng.u8(10..13),
            largest_append: 4096,
            index_keys: true,
            fresh_id: rng.u64(..),
        };
        let block_bytes = rng.usize(300..3000);
        let limits = ArchiveLimits {
            block_bytes,
            object_bytes: block_bytes * rng.usize(1..6),
            buffer_bytes: block_bytes * rng.usize(6..12),
            list_blocks: rng.usize(3..30),
            small_objects: rng.usize(9..12),
            copy_bytes: rng.u64(1000..50_000),
            step_bytes: rng.u64(2000..50_000),
            keys: rng.usize(8..60),
            listed_names: rng.usize(5..200),
        };
        let setup = Setup { options, limits, bucket: has_bucket.then(|| new_bucket(&mut rng)) };
        let now = Now { instant: Instant::now(), unix_millis: 1_800_000_000_000 };
        let master = setup.open(SimDisk::new(rng.fork()), &LEAD, now, &mut rng);
        let (slave, is_in_sync, is_deposed, acknowledged, stops_for_objects) = Default::default();
        let group = Group {
            setup,
            rng: rng.fork(),
            now,
            master,
            slave,
            is_in_sync,
            is_deposed,
            acknowledged,
            stops_for_objects,
            awaited: 0,
        };
        let queues = (0..QUEUES as usize)
            .map(|at| Queue { policy: policy(at, &mut rng), ..Queue::default() })
            .collect();
        Self { group, queues, rng, counts: Counts::new(), takes_over: false }
    }

    pub fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    pub fn send(&mut self, count: usize) {
        for _ in 0..count {
            self.group.pass(self.rng.u64(..200));
            send(&mut self.group, &mut self.queues, &mut self.rng);
        }
    }

    fn rules(&self) -> Rules {
        let now = self.group.now.unix_millis;
        let rule = |Policy { millis, max_bytes, until_consumed, compacts }| QueueRule {
            expired_before: Some(now.saturating_sub(millis.unwrap_or(CLASS_MILLIS)))
                .filter(|_| millis != Some(i64::MAX)),
            slack_millis: 1000,
            has_class_time: millis.is_none(),
            max_bytes,
            consumers: until_consumed.then(|| [GROUP].into()),
            outlives_class: until_consumed || millis > Some(CLASS_MILLIS),
            compaction: compacts.then_some(CompactionRule {
                compactable_before: now - MIN_LAG_MILLIS,
                overdue_before: now - 100_000,
                tombstones_before: now - TOMBSTONE_MILLIS,
                min_dirty_ppm: 300_000,
            }),
            interval: None,
            group: u8::from(compacts) + 2 * u8::from(millis.is_some()),
        };
        let own = (0..).zip(&self.queues).filter(|(_, it)| it.policy != Policy::default());
        let segments = self.group.master.log.summary();
        let closed = segments[..segments.len().saturating_sub(1)].iter();
        let expired =
            closed.take_while(|it| it.stored.is_none_or(|(_, last)| last < now - CLASS_MILLIS));
        Rules {
            unix_millis: now,
            default: rule(Policy::default()),
            queues: own.map(|(id, it)| (QueueId(id), Arc::new(rule(it.policy)))).collect(),
            trim: expired.last().map(|it| TrimRequest { before: it.end, is_forced: false }),
            latest_plausible: now + 60_000,
            local_before: now - 30_000,
            roll_before: now - 30_000,
            needed_since: None,
            interval: Duration::from_secs(10),
            grace: GRACE,
            take_over_token: "token".into(),
            takes_over: self.takes_over,
        }
    }

    /// A round of each replica's archiver. If it `is_busy`, messages come in the middle of the master's.
    pub fn round(&mut self, is_busy: bool) -> Report {
        let (view, rules, now) =
            (self.group.master.log.archive_view(), self.rules(), self.group.now);
        let Self { group, queues, rng, .. } = self;
        queues.iter_mut().for_each(|queue| queue.allow_expiry(now.unix_millis));
        let mut archiver = group.master.archiver.take().unwrap();
        let mut meanwhile = |group: &mut Group| {
            if is_busy && !group.is_deposed && rng.bool() {
                send(group, queues, rng);
            }
        };
        let report = archiver.run(
            view,
            &rules,
            &mut Owner { group, meanwhile: &mut meanwhile },
            now.instant,
        );
        group.master.archiver = Some(archiver);
        group.run();
        if let Some(slave) = &mut group.slave {
            slave.log.run_blocking(now, |_, _| {});
            let report = slave.archiver.as_mut().unwrap().run_on_copy(
                &slave.log.archive_view(),
                GRACE,
                now.instant,
            );
            assert_eq!(report.error, None, "on the slave");
        }
        let is_stopped = group.master.disk.machine().stopped;
        assert!(
            report.error.as_ref().is_none_or(|it| !it.is_loss() || is_stopped || group.is_deposed),
            "lost: {:?}",
            report.error
        );
        report
    }

    /// Uploads the catalog, which the broker has an archiver of its own for.
    pub fn upload_catalog(&mut self) {
        let master = &mut self.group.master;
        std::mem::swap(&mut master.log, &mut master.catalog);
        let (mut archiver, slave) =
            (Archiver::new(self.group.setup.limits, self.rng.u64(..)), self.group.slave.take());
        for _ in 0..10 {
            let (view, now) = (self.group.master.log.archive_view(), self.group.now.instant);
            archiver.run(
                view,
                &Rules::default(),
                &mut Owner { group: &mut self.group, meanwhile: &mut |_| {} },
                now,
            );
            self.group.run();
        }
        let master = &mut self.group.master;
        std::mem::swap(&mut master.log, &mut master.catalog);
        self.group.slave = slave;
    }

    /// Reads every queue of the master, and checks it.
    pub fn verify(&mut self) -> Vec<BTreeMap<u64, Message>> {
        self.set_bucket_errors(None);
        // A failure is remembered for a moment.
        self.group.pass(2000);
        self.group.run();
        let (now, mut all) = (self.group.now, Vec::new());
        for id in (0..QUEUES).map(QueueId) {
            let (log, queue) = (&mut self.group.master.log, &self.queues[id.0 as usize]);
            let (bounds, rng) = (log.bounds(id), &mut self.rng);
            assert_eq!(bounds.next.0, queue.sent.len() as u64, "lost: the end of {id:?}");
            let read = read_all(log, id, now, rng).unwrap_or_else(|why| panic!("lost: {why}"));
            queue.check(bounds.min.0, &read, now.unix_millis);
            let is_archived = look_up(log, (id, queue), &read, now, rng);
            let is_compacted = (read.len() as u64) < bounds.next - bounds.min;
            let events = [
                (is_archived, "looked up in the archive"),
                (is_compacted, "read a compacted queue"),
            ];
            events.into_iter().filter(|it| it.0).for_each(|it| self.count(it.1));
            all.push(read);
        }
        all
    }

    pub fn set_bucket_errors(&mut self, odds: Option<u32>) {
        self.group.setup.bucket.iter().for_each(|bucket| bucket.server().error_odds = odds);
    }

    /// Opens the master's store again after a kill or a power cut, and takes what that has left.
    pub fn restart(&mut self) {
        let disk = self.group.master.disk.clone();
        let mut machine = disk.machine();
        (machine.fuse, machine.stopped) = (None, false);
        if self.rng.bool() {
            machine.cut_power();
        }
        drop(machine);
        self.lead_with(disk);
        if let Some(slave) = self.group.slave.take() {
            self.group.add_slave(slave.disk);
        }
    }

    pub fn lead_with(&mut self, disk: SimDisk) {
        self.group.master = self.group.setup.open(disk, &LEAD, self.group.now, &mut self.rng);
        self.group.acknowledged.clear();
        for (id, queue) in (0..).map(QueueId).zip(&mut self.queues) {
            let log = &self.group.master.log;
            let next = log.bounds(id).next.0 as usize;
            let is_synced = self.group.setup.options.classes[0].flush == Flush::Sync;
            assert!(
                !is_synced || queue.sent[next..].iter().all(|it| it.position.is_none()),
                "lost: a tail"
            );
            queue.sent.truncate(next);
            queue.kept_from = queue.kept_from.min(next as u64);
            queue.committed = queue.committed.min(next as u64);
        }
    }

    /// The slave takes over, while the former master goes on for a while and then joins as a slave.
    fn fail_over(&mut self) {
        self.group.is_in_sync = true;
        self.group.run();
        let Some(slave) = self.group.slave.take() else { return };
        let successor = self.group.setup.open(
            slave.disk,
            &OpenMode::Lead { epoch: self.group.master.log.epoch() + 1 },
            self.group.now,
            &mut self.rng,
        );
        let mut former = std::mem::replace(&mut self.group.master, successor);
        let deleted = |world: &Self| {
            let bucket = world.group.setup.bucket.as_ref();
            bucket.map(|it| {
                Vec::from_iter(
                    it.server().objects.keys().filter(|it| !it.contains("heads")).cloned(),
                )
            })
        };
        for _ in 0..self.rng.u8(..4) {
            self.group.pass(GRACE.as_millis() as u64);
            self.round(true);
            let before = deleted(self).unwrap_or_default();
            std::mem::swap(&mut self.group.master, &mut former);
            self.group.is_deposed = true;
            self.round(false);
            self.group.is_deposed = false;
            std::mem::swap(&mut self.group.master, &mut former);
            let after = deleted(self).unwrap_or_default();
            assert!(before.iter().all(|key| after.contains(key)), "a deposed master has deleted");
            self.count("round of a deposed master");
        }
        self.group.add_slave(former.disk);
        self.count("failover");
    }

    pub fn step(&mut self) {
        let (at, log) = (self.rng.usize(..QUEUES as usize), &mut self.group.master.log);
        let (id, queue) = (QueueId(at as u32), &mut self.queues[at]);
        match self.rng.u8(..100) {
            0..35 => self.send(self.rng.clone().usize(1..30)),
            35..70 => {
                self.group.pass(self.rng.choice([10, 1000, 5000, 20_000]).unwrap());
                let error = self.round(true).error;
                error.into_iter().for_each(|_| self.count("round failed"));
            }
            70..74 => queue.policy = policy(at, &mut self.rng),
            74..79 => {
                queue.committed = self.rng.u64(queue.committed..=queue.sent.len() as u64);
                log.commit_offset_at_once(id, GROUP, QueueOffset(queue.committed), self.group.now);
                self.group.run();
            }
            79 => {
                let start = self.rng.u64(..=queue.sent.len() as u64);
                queue.kept_from = queue.kept_from.max(start);
                log.delete_before(id, QueueOffset(start));
                self.group.run();
            }
            80..84 => self.set_bucket_errors(
                self.rng.clone().choice([None, Some(1), Some(5), Some(30)]).unwrap(),
            ),
            84..86 => self
                .group
                .setup
                .bucket
                .iter()
                .for_each(|bucket| bucket.server().land_late_uploads()),
            86..90 => {
                self.group.master.disk.machine().fuse = Some(self.rng.u32(1..80));
                self.group.pass(20_000);
                self.round(true);
                if self.group.master.disk.machine().stopped {
                    self.count("stopped in a round");
                }
                self.restart();
            }
            90 if self.group.setup.bucket.is_none() && self.rng.u8(..4) == 0 => {
                self.group.setup.bucket = Some(new_bucket(&mut self.rng));
                self.restart();
                self.count("moved to a bucket");
            }
            90..93 => {
                let disk = SimDisk::new(self.rng.fork());
                self.group.add_slave(disk);
                self.group.run();
            }
            93..95 => self.group.is_in_sync = self.rng.bool(),
            95..97 => self.fail_over(),
            _ => _ = self.verify(),
        }
    }
}

fn new_bucket(rng: &mut Rng) -> Arc<SimBucket> {
    let bucket = SimBucket::default();
    bucket.server().rng = rng.fork();
    Arc::new(bucket)
}
