//! One seed: a store that is opened, worked, and stopped in some way, again and again.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq_store::{
    AppendError, Class, DirectWrites, Flush, LogId, Now, Store, StoreError, StoreOptions,
};

use crate::disk::{SimDisk, Skipped};
use crate::driver::Driver;
use crate::model::Model;

pub const TAGS: [&str; 3] = ["red", "green", "blue"];
pub const KEYS: [&str; 5] = ["a", "b", "order-1", "order-2", "7F000001"];
pub const ROW_PREFIX: &str = "row/";
pub const LONGEST_FLUSH: Duration = Duration::from_secs(3);
const OFFSET_WINDOW: Duration = Duration::from_secs(1);
/// Two failures in a row may each have to wait for their retry.
const RETRIES: Duration = Duration::from_secs(2);
const REBUILD_PAUSE: Duration = Duration::from_secs(30);

/// How often each kind of event has happened.
pub type Counts = BTreeMap<&'static str, u64>;

pub struct World {
    pub rng: Rng,
    pub disk: SimDisk,
    pub options: StoreOptions,
    pub now: Now,
    /// By log id. Empty while the store is closed.
    pub drivers: Vec<Driver>,
    /// By log id. Empty while the store is open.
    pub models: Vec<Model>,
    pub next_waiter: u64,
    /// How many queues have been dropped.
    pub drops: u32,
    pub indexes_are_suspect: bool,
    /// Unsynced data may have gone since the store was last open.
    lossy: bool,
    /// The disk's count of faults when all of them were known to have passed.
    faults_passed: u64,
    pub counts: Counts,
    pub verbose: bool,
}

impl World {
    pub fn new(seed: u64, skipped: Option<Skipped>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = SimDisk::new(rng.fork());
        disk.machine().copy_on_write = rng.u8(..4) == 0;
        disk.machine().skipped = skipped;
        let class = |name: &str| Class { name: name.into(), flush: Flush::Sync, max_bytes: None };
        let options = StoreOptions {
            root: "/srv/store".into(),
            log_folders: ["/srv/store/commitlog", "/disk2"][..rng.usize(1..=2)]
                .iter()
                .map(PathBuf::from)
                .collect(),
            classes: ["default", "other"][..rng.usize(1..=2)].iter().copied().map(class).collect(),
            logs_per_class: None,
            threads: 1,
            largest_segment: 16 << rng.choice([10, 10, 10, 11, 12, 14]).unwrap(),
            largest_append: 1 << 20,
            index_keys: true,
            fresh_id: rng.u64(..),
        };
        Self {
            rng,
            disk,
            options,
            now: Now { instant: Instant::now(), unix_millis: 1_800_000_000_000 },
            drivers: Vec::new(),
            models: Vec::new(),
            next_waiter: 0,
            drops: 0,
            indexes_are_suspect: false,
            lossy: false,
            faults_passed: 0,
            counts: Counts::new(),
            verbose: false,
        }
    }

    pub fn trace(&self, event: impl Display) {
        if self.verbose {
            println!("{} {event}", self.now.unix_millis);
        }
    }

    pub fn count(&mut self, event: &'static str) {
        self.trace(event);
        *self.counts.entry(event).or_default() += 1;
    }

    pub fn count_if(&mut self, happened: bool, event: &'static str) {
        if happened {
            self.count(event);
        }
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn run(&mut self) {
        for _ in 0..self.rng.u32(2..7) {
            self.open();
            self.work();
            match self.rng.u8(..10) {
                _ if self.disk.machine().stopped => {}
                0 => self.close(),
                1..=3 => self.outlast_the_windows(),
                4 => self.damage_a_log(),
                _ => {}
            }
            self.stop();
            if self.one_in(3) {
                self.harm_indexes();
            }
            if self.one_in(4) {
                self.step_the_clock();
            }
            if self.one_in(8) {
                self.options.largest_segment = 16 << self.rng.u8(9..12);
            }
            if self.one_in(3) {
                self.check_finds_no_damage();
            }
        }
        self.open();
        self.check_liveness();
        self.close();
        self.stop();
        self.disk.machine().delete(&self.index_folder());
        self.open();
        self.deliver_everything();
        self.close();
        self.stop();
        self.check_finds_no_damage();
        self.add_up();
    }

    fn add_up(&mut self) {
        for event in self.models.iter().flat_map(|model| &model.held.happened) {
            *self.counts.entry(event).or_default() += 1;
        }
        let failed_syncs = self.disk.machine().failed_syncs;
        *self.counts.entry("failed sync").or_default() += failed_syncs;
    }

    pub fn index_folder(&self) -> PathBuf {
        self.options.root.join("index")
    }

    pub fn segment_paths(&self, log: LogId) -> Vec<PathBuf> {
        let mut paths = self.disk.machine().paths(Path::new("/"), "log");
        paths.retain(|path| path.parent().unwrap().ends_with(format!("log-{:04}", log.0)));
        paths
    }

    /// Opens the store, through any number of crashes in recovery, and checks all that it holds.
    pub fn open(&mut self) {
        let store = self.open_store();
        self.adopt(store);
        self.verify_reopened();
    }

    pub fn verify_reopened(&mut self) {
        for at in 0..self.drivers.len() {
            self.reconcile(at, self.lossy);
            self.check_every_message(at);
        }
        self.lossy = false;
        self.drivers.iter_mut().for_each(|driver| driver.log.set_write_block(None));
        self.poll_all();
    }

    pub fn open_store(&mut self) -> Store<SimDisk, u64> {
        for class in &mut self.options.classes {
            let interval = self.rng.choice([50, 500, LONGEST_FLUSH.as_millis() as u64]).unwrap();
            let asynchronous = Flush::Async(Duration::from_millis(interval));
            class.flush = if self.rng.bool() { Flush::Sync } else { asynchronous };
        }
        if self.one_in(8) {
            self.options.logs_per_class = Some(2);
        }
        self.through_crashes("stopped in recovery", |world| world.try_open())
    }

    pub fn try_open(&self) -> Result<Store<SimDisk, u64>, StoreError> {
        self.disk.machine().recovering = true;
        let opened = Store::open(&self.disk, &self.options, self.now);
        self.disk.machine().recovering = false;
        opened
    }

    /// Tries until it succeeds. Only an injected fault excuses a failure, and never as damage.
    pub fn through_crashes<T>(
        &mut self,
        event: &'static str,
        attempt: impl Fn(&Self) -> Result<T, StoreError>,
    ) -> T {
        loop {
            let fuse = self.one_in(3).then(|| self.rng.u32(1..300));
            let error_odds = self.one_in(6).then_some(60);
            let mut machine = self.disk.machine();
            (machine.fuse, machine.error_odds, machine.gentle) = (fuse, error_odds, false);
            let faults = machine.faults;
            drop(machine);
            let result = attempt(self);
            let mut machine = self.disk.machine();
            let (stopped, faulted) = (machine.stopped, machine.faults > faults);
            machine.capacity = None;
            machine.gentle = true;
            drop(machine);
            match result {
                Ok(done) if !stopped => return done,
                Ok(_) => {}
                Err(StoreError::Io { .. } | StoreError::Append { .. }) if stopped || faulted => {}
                Err(error) => panic!("a sound store was refused: {error}"),
            }
            self.count(event);
            self.stop();
        }
    }

    pub fn adopt(&mut self, store: Store<SimDisk, u64>) {
        let others = store.logs.into_iter().map(|l| (l.log, self.options.classes[l.class].flush));
        let others: Vec<_> = others.collect();
        let mut models = std::mem::take(&mut self.models).into_iter();
        for (mut log, flush) in std::iter::once((store.catalog, Flush::Sync)).chain(others) {
            assert_eq!(log.id().index(), self.drivers.len());
            // No delivery may come before the model has caught up.
            log.set_write_block(Some(AppendError::Failed("it is being verified".into())));
            if self.rng.bool() {
                log.set_tuning(self.tuning(), self.now.instant);
            }
            let model = models.next().unwrap_or_default();
            self.drivers.push(Driver::new(log, model, flush, self.disk.clone()));
        }
        assert!(models.next().is_none(), "lost: a whole log");
    }

    /// All but what makes a write or a sync later, which the checks of time would have to follow.
    fn tuning(&mut self) -> ringmq_store::Tuning {
        let mut size = || self.rng.choice([None, Some(1), Some(5000)]).unwrap();
        let (write_back_bytes, cached_bytes, cold_after_bytes) = (size(), size(), size());
        ringmq_store::Tuning {
            frame_bytes: self.rng.choice([100, 4096, 1 << 20]).unwrap(),
            pre_zeroes_segments: self.rng.bool(),
            direct_writes: self.rng.choice([DirectWrites::Never, DirectWrites::Always]).unwrap(),
            tail_bytes: self.rng.choice([0, 50_000]).unwrap(),
            write_back_bytes,
            cached_bytes,
            cold_after_bytes,
            ..Default::default()
        }
    }

    /// Ends the process, and perhaps the machine.
    pub fn stop(&mut self) {
        self.models.extend(self.drivers.drain(..).map(|driver| driver.model));
        let kind = self.rng.u8(..5);
        self.count(if kind < 2 { "power cut" } else { "kill" });
        let mut machine = self.disk.machine();
        (machine.stopped, machine.fuse, machine.gentle) = (false, None, true);
        if kind < 2 {
            machine.cut_power();
        }
        self.lossy |= kind < 2 || kind == 2 && machine.drop_caches();
    }

    pub fn pass(&mut self, time: Duration) {
        self.now.instant += time;
        self.now.unix_millis += time.as_millis() as i64;
        // As in the broker, nothing but its deadline wakes an idle log.
        for driver in &mut self.drivers {
            if driver.deadline.is_some_and(|deadline| deadline <= self.now.instant) {
                driver.poll(self.now);
            }
        }
    }

    pub fn poll_all(&mut self) {
        self.drivers.iter_mut().for_each(|driver| driver.poll(self.now));
    }

    /// Does all the work in hand, and all that follows from it at once.
    pub fn drain(&mut self) {
        for driver in &mut self.drivers {
            for steps in 0.. {
                if driver.is_idle() || self.disk.machine().stopped {
                    break;
                }
                assert!(steps < 10_000, "a log never runs out of work");
                driver.step(&mut self.rng, self.now, None);
            }
        }
    }

    /// Lets time pass on a disk that takes none.
    pub fn run_promptly(&mut self, time: Duration) {
        let end = self.now.instant + time;
        self.drain();
        while self.now.instant < end {
            let next = self.drivers.iter().filter_map(|driver| driver.deadline).min();
            self.pass(next.map_or(end, |next| next.min(end)) - self.now.instant);
            self.drain();
        }
    }

    pub fn await_rebuild(&mut self, at: usize) {
        assert!(self.indexes_are_suspect, "an intact index was taken for damaged");
        self.drivers[at].poll(self.now);
        if self.drivers[at].is_idle() {
            self.run_promptly(REBUILD_PAUSE);
        }
        self.drain();
    }

    fn end_faults(&mut self) {
        let mut machine = self.disk.machine();
        (machine.gentle, machine.capacity) = (true, None);
        let faults = machine.faults;
        drop(machine);
        self.drivers.iter_mut().for_each(|driver| driver.log.set_write_block(None));
        self.poll_all();
        self.drain();
        if std::mem::replace(&mut self.faults_passed, faults) != faults {
            self.run_promptly(RETRIES);
        }
    }

    /// Waits just as long as messages and committed offsets are allowed to take to become durable.
    pub fn outlast_the_windows(&mut self) {
        self.end_faults();
        let serials: Vec<_> = self.drivers.iter().map(|driver| driver.model.serial).collect();
        let wait = self.rng.choice([Duration::from_millis(500), OFFSET_WINDOW, LONGEST_FLUSH]);
        let wait = wait.unwrap();
        self.trace(format_args!("waiting {wait:?}"));
        self.run_promptly(wait);
        self.check_punctuality();
        // Timers have been delivered meanwhile, and those have had less time.
        for (driver, serial) in self.drivers.iter_mut().zip(serials) {
            assert!(driver.model.is_answered(), "a waiter is never answered");
            let durable = driver.model.durable;
            if driver.log.failure().is_none() {
                if wait >= OFFSET_WINDOW {
                    driver.model.all_is_durable();
                }
                let is_early = matches!(driver.flush, Flush::Async(interval) if interval > wait);
                driver.model.durable = if is_early { durable } else { durable.max(serial) };
            }
        }
    }

    pub fn come_to_rest(&mut self) {
        self.end_faults();
        self.run_promptly(3 * LONGEST_FLUSH);
    }

    /// Closes every log, with whatever faults the disk has.
    pub fn close(&mut self) {
        self.drivers.iter_mut().for_each(|driver| driver.log.close());
        self.poll_all();
        self.drain();
        let (stopped, faults) = {
            let machine = self.disk.machine();
            (machine.stopped, machine.faults)
        };
        for driver in self.drivers.iter_mut().filter(|_| !stopped) {
            match driver.log.closed().expect("a log without work has closed") {
                Ok(()) => {
                    assert!(driver.model.is_answered(), "closed with a waiter");
                    driver.model.all_is_durable();
                }
                Err(refusal) => assert!(faults > 0, "cannot close: {refusal}"),
            }
        }
        self.count("clean close");
    }

    /// On a sound disk, every log takes messages, and gives up all but its last segment.
    fn check_liveness(&mut self) {
        self.come_to_rest();
        for at in 0..self.drivers.len() {
            let acknowledged = self.drivers[at].model.serial;
            self.put(at);
            self.drivers[at].poll(self.now);
            self.drain();
            assert_eq!(self.drivers[at].model.serial, acknowledged + 1, "a row was refused");
            if self.rng.bool() {
                let last = self.drivers[at].log.summary().last().unwrap().end;
                self.drivers[at].log.roll(last);
                self.poll_all();
                self.drain();
                assert_ne!(self.drivers[at].log.summary().last().unwrap().end, last);
            }
            let Some(before) = self.drivers[at].log.summary().iter().rev().nth(1).map(|s| s.end)
            else {
                continue;
            };
            self.trim(at, before);
            self.poll_all();
            self.drain();
            let driver = &self.drivers[at];
            let summary = driver.log.summary();
            assert!(summary[0].end > before, "a trimmed segment stays");
            assert!(self.segment_paths(driver.log.id()).len() <= summary.len() + 1);
            for (id, queue) in driver.model.live_queues() {
                assert!(driver.log.bounds(id).min.0 >= queue.floor(before));
            }
            self.count("trimmed to the last segment");
            self.check_every_message(at);
        }
    }
}
