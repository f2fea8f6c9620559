//! Retention, compaction and the archive, on two replicas with faulty disks and a faulty bucket.

mod bucket;
mod cases;
mod group;
mod model;
mod reads;
mod world;

use std::panic::catch_unwind;
use std::path::Path;

use ringmq_store::check::check;
use ringmq_store::{Log, QueueId};

use self::world::World;
use crate::disk::SimDisk;
use crate::setting;
use crate::world::Counts;

/// A waiter is the number of an archiver's write, or else 0.
type SimLog = Log<SimDisk, u64>;

const SEEDS: u64 = 150;
const STEPS: usize = 250;
const EVENTS: [&str; 9] = [
    "failover",
    "looked up in the archive",
    "moved to a bucket",
    "read a compacted queue",
    "round failed",
    "round of a deposed master",
    "slave stopped for objects",
    "stopped in a round",
    "tombstone removed",
];

impl World {
    /// Runs rounds without faults until nothing is left to do, as time passes for so long.
    fn settle(&mut self, millis: u64) {
        self.set_bucket_errors(None);
        self.group.is_in_sync = true;
        for _ in 0..20 {
            self.group.pass(millis / 20);
            self.group.run();
            let has_rested = (0..20_000).any(|_| {
                let report = self.round(false);
                !report.has_more && report.error.is_none()
            });
            assert!(has_rested, "the archiver never rests: {:?}", self.round(false));
        }
    }

    /// The size of the message log's objects where they are, and in the slave's folder if there is one.
    fn stored_bytes(&self) -> Vec<u64> {
        let in_folder = |disk: &SimDisk| {
            let paths = ["root", "list", "data", "tmp"]
                .map(|it| disk.machine().paths(Path::new("/store/archive"), it));
            paths.iter().flatten().map(|path| disk.machine().len_of(path)).sum::<u64>()
        };
        let replicas = [&self.group.master].into_iter().chain(&self.group.slave);
        let folders = Vec::from_iter(replicas.map(|it| in_folder(&it.disk)));
        let Some(bucket) = &self.group.setup.bucket else { return folders };
        assert!(folders.iter().all(|&bytes| bytes == 0), "objects are left in a folder");
        let server = bucket.server();
        let objects = server
            .objects
            .iter()
            .filter(|(key, _)| key.contains("log-0001") && !key.contains("heads"));
        vec![objects.map(|(_, bytes)| bytes.len() as u64).sum()]
    }

    /// Once all faults have ended, all that should go has gone.
    fn check_convergence(&mut self) {
        self.group.setup.bucket.iter().for_each(|bucket| bucket.server().land_late_uploads());
        self.restart();
        self.settle(400_000);
        let now = self.group.now.unix_millis;
        self.settle(100_000);
        for (at, read) in self.verify().into_iter().enumerate() {
            let (queue, log) = (&self.queues[at], &self.group.master.log);
            let start = log.bounds(QueueId(at as u32)).min.0;
            // The class's time takes whole segments, and a size is kept to within a share.
            let is_exact = queue.policy.millis.is_some() && queue.policy.max_bytes.is_none();
            assert!(!is_exact || start >= queue.start(now), "queue {at} still starts at {start}");
            let bytes: u64 = queue.sent[start as usize..].iter().map(|it| it.bytes).sum();
            let limit = queue.policy.max_bytes.filter(|_| !queue.policy.until_consumed);
            assert!(
                limit.is_none_or(|max| bytes <= max + max / 100 + 2000),
                "queue {at} has {bytes} bytes"
            );
            if queue.policy.compacts {
                let (latest, last) = (queue.latest(), queue.sent.len() as u64);
                for (&offset, message) in read.iter().filter(|(_, it)| it.key.is_some()) {
                    let is_latest = latest[message.key.as_deref().unwrap()] == offset;
                    assert!(
                        is_latest && (message.value.is_some() || offset + 1 == last),
                        "offset {offset} of queue {at} is left: {message:?}"
                    );
                }
                if latest.values().any(|offset| *offset >= start && !read.contains_key(offset)) {
                    self.count("tombstone removed");
                }
            }
        }
        // With the calendar standing still nothing more expires, and the last objects have their time.
        for _ in 0..10 {
            self.group.now.instant += std::time::Duration::from_secs(20);
            self.settle(0);
        }
        let linked = self.group.master.log.archive_status().root.map_or(0, |it| it.stored_bytes());
        let stored = self.stored_bytes();
        assert!(stored.iter().all(|&it| it <= linked), "{stored:?} bytes are stored for {linked}");
        let (options, bucket) = (&self.group.setup.options, self.group.setup.bucket());
        for replica in [&self.group.master].into_iter().chain(&self.group.slave) {
            let report =
                check(&replica.disk, &options.root, &options.log_folders, bucket.as_ref(), drop)
                    .unwrap();
            assert!(!report.needs_repair(), "lost: {report:?}");
        }
    }
}

fn simulate(seed: u64) -> Result<Counts, String> {
    let run = || {
        let mut world = World::new(seed, seed.is_multiple_of(2));
        (0..STEPS).for_each(|_| world.step());
        world.verify();
        world.check_convergence();
        world.counts.insert("slave stopped for objects", world.group.stops_for_objects);
        world.counts
    };
    catch_unwind(run).map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"").to_string(),
    })
}

#[test]
fn seeds_keep_what_they_should_and_nothing_else() {
    let seeds =
        setting("RINGMQ_SEED").map_or(0..setting("RINGMQ_SEEDS").unwrap_or(SEEDS), |it| it..it + 1);
    let (mut totals, mut failures) = (Counts::new(), Vec::new());
    for seed in seeds.clone() {
        match simulate(seed) {
            Ok(counts) => {
                counts.iter().for_each(|(event, count)| *totals.entry(event).or_default() += count)
            }
            Err(why) => failures.push(format!("RINGMQ_SEED={seed}: {why:.400}")),
        }
        if failures.len() == crate::MAX_FAILURES {
            break;
        }
    }
    println!("seeds {seeds:?}: {totals:#?}");
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    for event in EVENTS.iter().filter(|_| seeds.end - seeds.start >= SEEDS) {
        assert!(totals.get(event).is_some_and(|&count| count > 0), "never: {event}");
    }
}
