//! Idempotent producers that send batches among other messages, and retry through every fault.
//! Each batch must be stored once, in order, and be found by its offsets, its time and its positions.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq_records::batch::{self, Batch, BatchBuilder, Sequence};
use ringmq_store::check::{Finding, check};
use ringmq_store::repair::repair;
use ringmq_store::{
    AppendError, Class, DiskFile, Extent, FORMAT, Flush, Limits, Log, Miss, Now, Position, QueueId,
    QueueOffset, Store, StoreError, StoreOptions, Stored, Work,
};

use crate::common::{encode, parse};
use crate::disk::SimDisk;
use crate::world::Counts;

const SEEDS: u64 = 150;
const QUEUES: u32 = 3;
const IN_FLIGHT: usize = 5;
const EVENTS: [&str; 8] = [
    "more records than bytes",
    "out of sequence",
    "power cut",
    "repaired",
    "repeat",
    "start in mid-batch",
    "stopped inside a disk operation",
    "trimmed",
];

/// A producer's number and its batch's, or `None` for anything else.
type Waiter = Option<(usize, usize)>;
type File = <SimDisk as ringmq_store::Disk>::File;

#[derive(Default)]
struct Producer {
    /// Each with its offset, once that has been told or seen.
    batches: Vec<(Vec<u8>, Option<u64>)>,
    next_sequence: i32,
    /// So many are acknowledged, and so many sent since it last went back to those.
    acknowledged: usize,
    sent: usize,
    unanswered: usize,
}

/// A batch or a message, as it reads back.
#[derive(Debug)]
struct Unit {
    offsets: std::ops::Range<u64>,
    max_timestamp: i64,
    /// A batch's position, leader epoch and bytes.
    batch: Option<(Position, u32, Vec<u8>)>,
}

struct Run {
    rng: Rng,
    disk: SimDisk,
    options: StoreOptions,
    now: Now,
    /// Producer `n` sends to the queue `n % QUEUES`.
    producers: Vec<Producer>,
    counts: Counts,
}

fn queue_of(producer: usize) -> QueueId {
    QueueId(producer as u32 % QUEUES)
}

fn bytes_of(extents: &[Extent<File>]) -> Vec<u8> {
    let read = |extent: &Extent<File>| {
        let mut bytes = vec![0; extent.len];
        extent.file.read(&mut bytes, extent.offset).map(|()| bytes).unwrap()
    };
    extents.iter().flat_map(read).collect()
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let options = StoreOptions {
            root: "/store".into(),
            log_folders: vec!["/store/commitlog".into()],
            classes: vec![Class { name: "default".into(), flush: Flush::Sync, max_bytes: None }],
            logs_per_class: None,
            threads: 1,
            largest_segment: 16 << rng.u8(10..13),
            largest_append: 4096,
            index_keys: true,
            fresh_id: rng.u64(..),
        };
        let now = Now { instant: Instant::now(), unix_millis: 1_800_000_000_000 };
        let producers = (0..rng.usize(1..8)).map(|_| Producer::default()).collect();
        Self { disk: SimDisk::new(rng.fork()), rng, options, now, producers, counts: Counts::new() }
    }

    fn count(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }

    fn open(&self) -> Log<SimDisk, Waiter> {
        Store::open(&self.disk, &self.options, self.now).unwrap().logs.remove(0).log
    }

    fn new_batch(&mut self, producer: usize) -> Vec<u8> {
        let (mut bytes, first) = (Vec::new(), self.producers[producer].next_sequence);
        let mut builder = BatchBuilder::new(
            &mut bytes,
            Some(Sequence { producer: producer as i64, epoch: 0, first }),
        );
        for _ in 0..self.rng.choice([1, 1, 2, 5, 20]).unwrap() {
            builder.push(
                self.rng.i64(0..1000),
                None,
                Some(&vec![7; self.rng.usize(..60)]),
                std::iter::empty(),
            );
        }
        builder.finish(false);
        // The store reads only the header, so this stands for records that compress to nothing.
        if self.rng.u8(..20) == 0 {
            let count = bytes.len() as i32 + self.rng.i32(1..500);
            bytes[23..27].copy_from_slice(&(count - 1).to_be_bytes());
            bytes[57..61].copy_from_slice(&count.to_be_bytes());
            self.count("more records than bytes");
        }
        self.producers[producer].next_sequence += Batch::parse(&bytes).unwrap().count() as i32;
        bytes
    }

    fn send(&mut self, log: &mut Log<SimDisk, Waiter>, number: usize) {
        let producer = &mut self.producers[number];
        if producer.unanswered == 0 {
            producer.sent = producer.acknowledged;
        }
        if producer.sent - producer.acknowledged == IN_FLIGHT {
            return;
        }
        if producer.sent == producer.batches.len() {
            let bytes = self.new_batch(number);
            self.producers[number].batches.push((bytes, None));
        }
        let producer = &mut self.producers[number];
        let batch = Batch::parse(&producer.batches[producer.sent].0).unwrap();
        log.append_batch(queue_of(number), batch, false, Some((number, producer.sent)));
        (producer.sent, producer.unanswered) = (producer.sent + 1, producer.unanswered + 1);
    }

    fn stored_at(&mut self, (producer, batch): (usize, usize), offset: u64) {
        let known = self.producers[producer].batches[batch].1.replace(offset);
        assert!(
            known.is_none_or(|known| known == offset),
            "a batch is at {known:?} and at {offset}"
        );
    }

    fn answer(&mut self, waiter: Waiter, outcome: Result<Stored<'_>, AppendError>) {
        let Some((number, batch)) = waiter else { return };
        self.producers[number].unanswered -= 1;
        match outcome {
            Ok(Stored::Batch { batch: stored, .. }) => {
                self.stored_at((number, batch), stored.base_offset());
                let producer = &mut self.producers[number];
                producer.acknowledged += usize::from(producer.acknowledged == batch);
            }
            // Its first copy may be in the frame that is being written. `verify` acknowledges it.
            Err(AppendError::Repeated { offset, .. }) => {
                self.count("repeat");
                let producer = &mut self.producers[number];
                if producer.batches[batch].1.is_some() {
                    producer.acknowledged += usize::from(producer.acknowledged == batch);
                    self.stored_at((number, batch), offset.0);
                }
            }
            Err(AppendError::OutOfSequence { .. }) => self.count("out of sequence"),
            Err(AppendError::NoSpace(_) | AppendError::Failed(_)) => {}
            _ => panic!("a batch has had another kind of answer"),
        }
    }

    /// Does some of the log's work. False once the process has stopped.
    fn work(&mut self, log: &mut Log<SimDisk, Waiter>, steps: u32) -> bool {
        for _ in 0..steps {
            log.complete(|waiter, outcome| self.answer(waiter, outcome));
            match log.poll(self.now) {
                Some(Work::Write { file, offset, bytes, .. }) => {
                    let format = log.frame_being_written().unwrap()[8];
                    assert!(
                        format < FORMAT || self.manifests_say(FORMAT),
                        "a frame is ahead of the manifest"
                    );
                    let result = file.write(&bytes, offset).and_then(|()| file.sync());
                    log.written(result.map(|()| bytes.len()), self.now);
                }
                Some(Work::Sync(file)) => log.synced(file.sync(), self.now),
                Some(Work::Task(task)) => log.task_done(task.run(drop), self.now),
                None => break,
            }
            if self.disk.machine().stopped {
                self.count("stopped inside a disk operation");
                return false;
            }
        }
        log.complete(|waiter, outcome| self.answer(waiter, outcome));
        true
    }

    fn manifests_say(&self, format: u8) -> bool {
        let says = |path| {
            self.disk
                .machine()
                .contents(Path::new(path))
                .starts_with(format!("format={format}").as_bytes())
        };
        says("/store/ringmq-store") && says("/store/commitlog/ringmq-store")
    }

    fn act(&mut self, log: &mut Log<SimDisk, Waiter>) {
        let queue = QueueId(self.rng.u32(..QUEUES));
        match self.rng.u8(..100) {
            0..70 => {
                let producer = self.rng.usize(..self.producers.len());
                self.send(log, producer);
            }
            70..82 => {
                let record = encode(queue, b"message", &[]);
                log.append(queue, record.len(), None, |out| out.extend(&record));
            }
            82..84 => log.set_write_block(Some(AppendError::NoSpace("it is full".into()))),
            84..92 => log.set_write_block(None),
            92 => log.delete_before(queue, QueueOffset(self.rng.u64(..=log.bounds(queue).next.0))),
            93 => {
                self.rng.choice(log.summary()).into_iter().for_each(|segment| log.trim(segment.end))
            }
            _ => {
                let millis = self.rng.u64(..1500);
                self.now.instant += Duration::from_millis(millis);
                self.now.unix_millis += millis as i64;
            }
        }
    }

    fn retry<T>(
        &mut self,
        log: &mut Log<SimDisk, Waiter>,
        mut ask: impl FnMut(&mut Log<SimDisk, Waiter>) -> Result<T, Miss<File>>,
    ) -> T {
        loop {
            match ask(log) {
                Ok(answer) => return answer,
                Err(Miss::Cold { file, offset, len, .. }) => {
                    file.read(&mut vec![0; len], offset).unwrap()
                }
                Err(_) => panic!("a sound log cannot be read"),
            }
        }
    }

    /// The first unit that reaches past `from`, if any.
    fn unit_from(
        &mut self,
        log: &mut Log<SimDisk, Waiter>,
        queue: QueueId,
        from: u64,
    ) -> Option<Unit> {
        let (mut extents, now, from) = (Vec::new(), self.now, QueueOffset(from));
        let found = self.retry(log, |log| log.read_batches(queue, (from, 0), now, &mut extents));
        if let Some((position, _)) = found.first {
            let bytes = bytes_of(&extents);
            let batch = Batch::parse(&bytes).unwrap();
            assert_eq!(found.next.0, batch.base_offset() + u64::from(batch.count()));
            let (offsets, max_timestamp) =
                (batch.base_offset()..found.next.0, batch.max_timestamp());
            return Some(Unit {
                offsets,
                max_timestamp,
                batch: Some((position, batch.leader_epoch() as u32, bytes)),
            });
        }
        let one = Limits { messages: 1, bytes: 0, scanned: 1 };
        let read =
            self.retry(log, |log| log.read(queue, found.next, one, |_| true, now, &mut extents));
        assert_eq!(read.messages == 1, found.is_at_message);
        found.is_at_message.then(|| {
            let bytes = bytes_of(&extents);
            let (offset, max_timestamp) =
                (parse(&bytes).queue_offset(), parse(&bytes).store_timestamp());
            Unit { offsets: offset..offset + 1, max_timestamp, batch: None }
        })
    }

    fn units(&mut self, log: &mut Log<SimDisk, Waiter>, queue: QueueId) -> Vec<Unit> {
        let mut units: Vec<Unit> = Vec::new();
        while let Some(unit) = self.unit_from(
            log,
            queue,
            units.last().map_or(log.bounds(queue).min.0, |it| it.offsets.end),
        ) {
            units.push(unit);
        }
        units
    }

    fn verify(&mut self, log: &mut Log<SimDisk, Waiter>) {
        for queue in (0..QUEUES).map(QueueId) {
            let (bounds, units) = (log.bounds(queue), self.units(log, queue));
            assert!(units.windows(2).all(|pair| pair[0].offsets.end == pair[1].offsets.start));
            assert_eq!(units.last().map_or(bounds.min.0, |it| it.offsets.end), bounds.next.0);
            if units.first().is_some_and(|it| it.offsets.start < bounds.min.0) {
                self.count("start in mid-batch");
            }
            let mut found = BTreeMap::new();
            for (_, _, bytes) in units.iter().filter_map(|it| it.batch.as_ref()) {
                let (batch, sent) =
                    (Batch::parse(bytes).unwrap(), |it: &(Vec<u8>, _)| it.0[16..] == bytes[16..]);
                let producer = batch.sequence().unwrap().producer as usize;
                let number =
                    self.producers[producer].batches.iter().position(sent).expect("it was sent");
                self.stored_at((producer, number), batch.base_offset());
                found.insert(batch.base_offset(), producer);
            }
            for (number, producer) in
                self.producers.iter().enumerate().filter(|it| queue_of(it.0) == queue)
            {
                let offsets = Vec::from_iter(producer.batches.iter().filter_map(|it| it.1));
                assert!(offsets.is_sorted(), "a producer's batches are reordered");
                let mut kept = offsets.iter().filter(|&&offset| offset >= bounds.min.0);
                assert!(kept.all(|offset| found.get(offset) == Some(&number)), "a batch is lost");
            }
            self.verify_look_ups(log, queue, &units);
        }
    }

    fn verify_look_ups(&mut self, log: &mut Log<SimDisk, Waiter>, queue: QueueId, units: &[Unit]) {
        let (bounds, now) = (log.bounds(queue), self.now);
        for unit in (0..4).filter_map(|_| self.rng.choice(units)).collect::<Vec<_>>() {
            let offset = self.rng.u64(unit.offsets.start.max(bounds.min.0)..unit.offsets.end);
            assert_eq!(self.unit_from(log, queue, offset).unwrap().offsets, unit.offsets);

            let scan = log.scan_queue(queue);
            let first = scan.first_since(bounds.min, unit.max_timestamp).unwrap().unwrap();
            let expected = units.iter().find(|it| it.max_timestamp >= unit.max_timestamp).unwrap();
            assert_eq!(first.first.0..first.end().0, expected.offsets);
            assert_eq!(
                scan.max_timestamp(bounds.min).unwrap(),
                units.iter().map(|it| it.max_timestamp).max()
            );

            let Some((position, epoch, bytes)) = &unit.batch else { continue };
            let search = log.position_search(*position + (offset - unit.offsets.start)).unwrap();
            assert_eq!(search.batch().unwrap().unwrap().bytes, *bytes);
            let (last, end) = self.retry(log, |log| log.epoch_end(queue, *epoch, now));
            let is_on_its_side = |it: &Unit| {
                it.batch
                    .as_ref()
                    .is_none_or(|batch| (batch.1 <= *epoch) == (it.offsets.end <= end.0))
            };
            assert!(
                last == *epoch && units.iter().all(is_on_its_side),
                "epoch {epoch} does not end at {end}"
            );

            let (mut extents, max_bytes) = (Vec::new(), self.rng.usize(..5000));
            let read = self.retry(log, |log| {
                log.read_batches(queue, (QueueOffset(offset), max_bytes), now, &mut extents)
            });
            let within =
                units.iter().filter(|it| it.offsets.end > offset && it.offsets.end <= read.next.0);
            let together = bytes_of(&extents);
            assert!(
                batch::iter(&together).map(|it| it.unwrap().bytes()).eq(within.map(|it| &it
                    .batch
                    .as_ref()
                    .unwrap()
                    .2))
            );
            assert!(
                read.bytes <= max_bytes.max(bytes.len())
                    && read.messages as u64 == read.next.0 - offset
            );
        }
    }

    fn stop(&mut self) {
        self.producers.iter_mut().for_each(|producer| producer.unanswered = 0);
        let (is_power_cut, mut machine) = (self.rng.bool(), self.disk.machine());
        (machine.stopped, machine.fuse, machine.error_odds, machine.gentle) =
            (false, None, None, true);
        if is_power_cut {
            machine.cut_power();
        }
        if self.rng.u8(..4) == 0 {
            machine.delete(Path::new("/store/index"));
        }
        drop(machine);
        if is_power_cut {
            self.count("power cut");
        }
    }

    fn findings(&self) -> Result<Vec<Finding>, StoreError> {
        let report = check(&self.disk, &self.options.root, &self.options.log_folders, None, drop)?;
        Ok(report.findings().cloned().collect())
    }

    /// Every producer gets all of its batches acknowledged, each as its only copy.
    fn finish(&mut self) -> Log<SimDisk, Waiter> {
        let mut log = self.open();
        self.verify(&mut log);
        for number in 0..self.producers.len() {
            for _ in 0..=IN_FLIGHT {
                self.send(&mut log, number);
                self.work(&mut log, 1000);
            }
            let Producer { batches, acknowledged, .. } = &self.producers[number];
            assert_eq!(*acknowledged, batches.len(), "a producer is stuck");
        }
        self.verify(&mut log);
        log
    }

    /// Damage takes one frame's batches, and the others keep their offsets.
    fn damage_and_repair(&mut self, mut log: Log<SimDisk, Waiter>) {
        let units = self.units(&mut log, QueueId(0));
        let (start, next) = (log.summary()[0].end, log.bounds(QueueId(0)).next);
        log.close_blocking(self.now).unwrap();
        assert!(self.findings().unwrap().is_empty());
        let paths = self.disk.machine().paths(Path::new("/store/commitlog/log-0001"), "log");
        if start.0 > self.options.largest_segment {
            self.count("trimmed");
        }
        let Some((position, ..)) = self.rng.choice(&units).and_then(|it| it.batch.as_ref()) else {
            return;
        };
        let start_of =
            |path: &Path| path.file_name().unwrap().to_str().unwrap()[..20].parse::<u64>().unwrap();
        let path = paths.iter().rfind(|path| start_of(path) <= position.0).unwrap();
        let at = (position.0 - start_of(path)) as usize + 30;
        self.disk.machine().corrupt(path, at..at + 1, |byte| !byte);
        repair(&self.disk, &self.options.root, &self.options.log_folders, None, self.now, drop)
            .unwrap()
            .finish()
            .unwrap();
        assert!(self.findings().unwrap().is_empty());
        let mut log = self.open();
        let left = self.units(&mut log, QueueId(0));
        let is_as_before = |unit: &Unit| {
            units.iter().any(|it| it.offsets == unit.offsets && it.batch == unit.batch)
        };
        assert!(
            left.len() < units.len()
                && units.len() - left.len() <= 40
                && left.iter().all(is_as_before)
        );
        assert_eq!(log.bounds(QueueId(0)).next, next);
        self.count("repaired");
    }

    fn run(&mut self) {
        self.disk.machine().gentle = true;
        for _ in 0..self.rng.u32(1..6) {
            let mut log = self.open();
            self.verify(&mut log);
            let (fuse, error_odds) = (
                self.rng.bool().then(|| self.rng.u32(1..400)),
                (self.rng.u8(..4) == 0).then_some(200),
            );
            let mut machine = self.disk.machine();
            (machine.fuse, machine.error_odds, machine.gentle) = (fuse, error_odds, false);
            drop(machine);
            for _ in 0..self.rng.u32(..600) {
                self.act(&mut log);
                let steps = self.rng.u32(..6).saturating_sub(3);
                if !self.work(&mut log, steps) {
                    break;
                }
            }
            self.stop();
        }
        let log = self.finish();
        self.damage_and_repair(log);
    }
}

#[test]
fn batches_are_stored_once_and_in_order() {
    crate::run_seeds(SEEDS, &EVENTS, |seed| {
        let mut run = Run::new(seed);
        run.run();
        run.counts
    });
}
