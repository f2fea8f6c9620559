//! Kafka's transactions in a log that is synced only when they ask for it, through every fault.
//!
//! What was acknowledged must survive, and a reader must be shown exactly the committed batches.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq_records::batch::{self, Batch, BatchBuilder, Marker, Sequence};
use ringmq_store::check::check;
use ringmq_store::{
    Class, DiskFile, Flush, Log, Miss, Now, QueueId, QueueOffset, Store, StoreOptions, Stored, Work,
};

use crate::common::encode;
use crate::disk::SimDisk;
use crate::world::Counts;

const SEEDS: u64 = 150;
const QUEUES: u32 = 2;
const PRODUCERS: i64 = 4;
const EVENTS: [&str; 6] =
    ["aborted", "committed", "open", "open from before the start", "power cut", "pruned"];

/// A queue and an offset.
type Place = (QueueId, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Batch,
    Marker { is_commit: bool },
}

struct Run {
    rng: Rng,
    disk: SimDisk,
    options: StoreOptions,
    now: Now,
    /// All that has been acknowledged or read back, with its producer.
    known: BTreeMap<Place, (i64, Unit)>,
    /// Each batch has a new epoch's first number, so that none is out of sequence.
    epoch: i16,
    counts: Counts,
}

pub fn transactional_batch(sequence: Sequence, value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut builder = BatchBuilder::new(&mut bytes, Some(sequence));
    builder.push(1, None, Some(value), std::iter::empty());
    batch::set_transactional(builder.finish(false));
    bytes
}

fn unit_of(batch: &Batch<'_>) -> (i64, Unit) {
    let marker = batch.is_marker().then(|| Unit::Marker { is_commit: !batch.is_abort_marker() });
    (batch.sequence().unwrap().producer, marker.unwrap_or(Unit::Batch))
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let flush =
            if rng.u8(..4) == 0 { Flush::Sync } else { Flush::Async(Duration::from_secs(3600)) };
        let options = StoreOptions {
            root: "/store".into(),
            log_folders: vec!["/store/commitlog".into()],
            classes: vec![Class { name: "default".into(), flush, max_bytes: None }],
            logs_per_class: None,
            threads: 1,
            largest_segment: 16 << 10,
            largest_append: 4096,
            index_keys: false,
            fresh_id: rng.u64(..),
        };
        let now = Now { instant: Instant::now(), unix_millis: 1_800_000_000_000 };
        Self {
            disk: SimDisk::new(rng.fork()),
            rng,
            options,
            now,
            known: BTreeMap::new(),
            epoch: 0,
            counts: Counts::new(),
        }
    }

    fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    fn act(&mut self, log: &mut Log<SimDisk, ()>) {
        let (queue, producer) = (QueueId(self.rng.u32(..QUEUES)), self.rng.i64(0..PRODUCERS));
        self.epoch += 1;
        match self.rng.u8(..100) {
            0..40 => {
                let sequence = Sequence { producer, epoch: self.epoch, first: 0 };
                let bytes = transactional_batch(sequence, &vec![7; self.rng.usize(..300)]);
                log.append_batch(queue, Batch::parse(&bytes).unwrap(), false, ());
            }
            // The first producer's transactions outlast segments.
            40..65 if producer > 0 || self.rng.u8(..20) == 0 => {
                log.append_marker(
                    queue,
                    Marker { producer, epoch: self.epoch, is_commit: self.rng.bool() },
                    (),
                    self.now,
                );
            }
            40..90 => {
                let record = encode(QueueId(QUEUES), &[0; 200], &[]);
                log.append(QueueId(QUEUES), record.len(), (), |out| out.extend(&record));
            }
            90..93 => {
                self.rng.choice(log.summary()).into_iter().for_each(|segment| log.trim(segment.end))
            }
            _ => {
                self.now.instant += Duration::from_millis(300);
                self.now.unix_millis += 300;
            }
        }
    }

    /// False once the process has stopped.
    fn work(&mut self, log: &mut Log<SimDisk, ()>, steps: u32) -> bool {
        for _ in 0..steps {
            match log.poll(self.now) {
                Some(Work::Write { file, offset, bytes, durable, .. }) => {
                    let result = file
                        .write(&bytes, offset)
                        .and_then(|()| if durable { file.sync() } else { Ok(()) });
                    log.written(result.map(|()| bytes.len()), self.now);
                }
                Some(Work::Sync(file)) => log.synced(file.sync(), self.now),
                Some(Work::Task(task)) => log.task_done(task.run(drop), self.now),
                None => break,
            }
            if self.disk.machine().stopped {
                return false;
            }
            log.complete(|(), outcome| {
                if let Ok(Stored::Batch { queue, batch }) = outcome {
                    assert_eq!(
                        self.known.insert((queue, batch.base_offset()), unit_of(&batch)),
                        None,
                        "an offset is used twice"
                    );
                }
            });
        }
        true
    }

    fn read_all(&self, log: &mut Log<SimDisk, ()>, queue: QueueId) -> Vec<u8> {
        let (mut from, mut bytes) = (log.bounds(queue).min, Vec::new());
        while from < log.bounds(queue).next {
            let mut extents = Vec::new();
            match log.read_batches(queue, (from, usize::MAX), self.now, &mut extents) {
                Ok(found) => from = found.next,
                Err(Miss::Cold { file, offset, len, .. }) => {
                    file.read(&mut vec![0; len], offset).unwrap()
                }
                Err(_) => panic!("a sound log cannot be read"),
            }
            for extent in extents {
                let start = bytes.len();
                bytes.resize(start + extent.len, 0);
                extent.file.read(&mut bytes[start..], extent.offset).unwrap();
            }
        }
        bytes
    }

    /// Whether the batch at this place is committed. `None` while its transaction is open.
    fn outcome(&self, (queue, offset): Place, producer: i64) -> Option<bool> {
        self.known.range((queue, offset)..=(queue, u64::MAX)).find_map(|(_, &unit)| match unit {
            (by, Unit::Marker { is_commit }) if by == producer => Some(is_commit),
            _ => None,
        })
    }

    fn verify(&mut self, log: &mut Log<SimDisk, ()>, queue: QueueId) {
        let (bytes, bounds) = (self.read_all(log, queue), log.bounds(queue));
        let batches = Vec::from_iter(batch::iter(&bytes).map(Result::unwrap));
        for batch in &batches {
            assert_eq!(
                *self.known.entry((queue, batch.base_offset())).or_insert(unit_of(batch)),
                unit_of(batch)
            );
        }
        assert_eq!(
            self.known.range((queue, bounds.min.0)..=(queue, u64::MAX)).count(),
            batches.len(),
            "lost"
        );

        let is_open = |it: &(&Place, &(i64, Unit))| {
            it.1.1 == Unit::Batch && self.outcome(*it.0, it.1.0).is_none()
        };
        let first_open = self
            .known
            .range((queue, 0)..=(queue, u64::MAX))
            .find(is_open)
            .map(|it| QueueOffset(it.0.1));
        let stable = log.stable_bounds(queue).next;
        assert_eq!(stable, first_open.map_or(bounds.next, |first| first.max(bounds.min)));
        if first_open.is_some_and(|first| first < bounds.min) {
            self.count("open from before the start");
        }
        for batch in batches.iter().filter(|it| !it.is_marker()) {
            let outcome = self.outcome((queue, batch.base_offset()), unit_of(batch).0);
            assert_eq!(log.transactions().is_committed(queue, batch), outcome == Some(true));
            self.count(
                outcome.map_or("open", |is_commit| if is_commit { "committed" } else { "aborted" }),
            );
        }
        for (at, batch) in batches.iter().enumerate() {
            let (from, markers) =
                (batch.base_offset(), batches[at..].iter().take_while(|it| it.is_marker()));
            if let Ok(next) = log.after_markers(queue, QueueOffset(from)) {
                assert_eq!(next.0 - from, markers.take(16).count() as u64);
            }
        }
        for _ in 0..5 {
            let from = self.rng.u64(bounds.min.0..=stable.0);
            let to = self.rng.u64(from..=stable.0);
            self.read_as_consumer(
                log,
                queue,
                &batches[(from - bounds.min.0) as usize..(to - bounds.min.0) as usize],
            );
        }
        let aborts = |it: &(&Place, &(i64, Unit))| {
            it.1.1 == Unit::Batch && self.outcome(*it.0, it.1.0) == Some(false)
        };
        if let Some((&(_, offset), _)) =
            self.known.range((queue, 0)..(queue, bounds.min.0)).find(aborts)
            && log.aborted_in(queue, QueueOffset(offset)..QueueOffset(offset + 1)).is_empty()
        {
            self.count("pruned");
        }
    }

    /// Drops batches as Kafka's consumers do, by the list that comes with one response.
    fn read_as_consumer(&self, log: &Log<SimDisk, ()>, queue: QueueId, batches: &[Batch<'_>]) {
        let Some(from) = batches.first().map(|it| QueueOffset(it.base_offset())) else { return };
        let (mut listed, mut dropping) =
            (log.aborted_in(queue, from..from + batches.len() as u64), Vec::new());
        for batch in batches {
            dropping.extend(
                listed.extract_if(.., |it| it.first.0 <= batch.base_offset()).map(|it| it.producer),
            );
            match unit_of(batch) {
                (producer, Unit::Marker { is_commit }) => {
                    dropping.retain(|&it| is_commit || it != producer)
                }
                (producer, Unit::Batch) => {
                    assert_eq!(
                        Some(!dropping.contains(&producer)),
                        self.outcome((queue, batch.base_offset()), producer)
                    );
                }
            }
        }
    }

    fn run(&mut self) {
        self.disk.machine().gentle = true;
        for _ in 0..self.rng.u32(2..7) {
            let mut log =
                Store::open(&self.disk, &self.options, self.now).unwrap().logs.remove(0).log;
            (0..QUEUES).for_each(|queue| self.verify(&mut log, QueueId(queue)));
            let fuse = self.rng.bool().then(|| self.rng.u32(1..600));
            let mut machine = self.disk.machine();
            (machine.fuse, machine.gentle) = (fuse, false);
            drop(machine);
            for _ in 0..self.rng.u32(..500) {
                self.act(&mut log);
                let steps = self.rng.u32(..4);
                if !self.work(&mut log, steps) {
                    break;
                }
            }
            let mut machine = self.disk.machine();
            (machine.stopped, machine.fuse, machine.gentle) = (false, None, true);
            if self.rng.u8(..4) == 0 {
                machine.delete(Path::new("/store/index"));
            }
            if self.rng.u8(..4) > 0 {
                machine.cut_power();
                *self.counts.entry("power cut").or_default() += 1;
            }
        }
        let log: Log<_, ()> =
            Store::open(&self.disk, &self.options, self.now).unwrap().logs.remove(0).log;
        log.close_blocking(self.now).unwrap();
        let report =
            check(&self.disk, &self.options.root, &self.options.log_folders, None, drop).unwrap();
        assert_eq!(Vec::from_iter(report.findings().map(|it| format!("{it:?}"))), [""; 0]);
    }
}

#[test]
fn readers_are_shown_exactly_what_is_committed() {
    crate::run_seeds(SEEDS, &EVENTS, |seed| {
        let mut run = Run::new(seed);
        run.run();
        run.counts
    });
}
