//! The real store on a simulated disk, checked against a model.
//!
//! `RINGMQ_SEEDS=10000` runs that many seeds, and `RINGMQ_SEED=7` replays one and
//! prints its events.

mod archive;
mod batches;
#[path = "../common/mod.rs"]
mod common;
mod copies;
mod damage;
mod disk;
mod driver;
mod frames;
mod full_disk;
mod group_state;
mod held;
mod held_workload;
mod model;
mod reads;
mod transactions;
mod workload;
mod world;

use std::panic::catch_unwind;

use disk::Skipped;
use world::{Counts, World};

const DEFAULT_SEEDS: u64 = 400;
const MAX_FAILURES: usize = 10;
/// A simulation in which one of these never happens proves less than it seems to.
const EVENTS: [&str; 28] = [
    "append to a dropped queue refused",
    "clock stepped",
    "decision refused",
    "half checked",
    "half committed",
    "half moved",
    "half rolled back",
    "timer delivered",
    "timer moved",
    "timer recalled",
    "unsynced held frame lost",
    "clean close",
    "damage refused at start",
    "message lost to damage",
    "repaired",
    "torn tail",
    "stopped in repair",
    "disk filled",
    "failed sync",
    "index harmed",
    "index rebuilt while running",
    "kill",
    "power cut",
    "stopped in recovery",
    "stopped inside a disk operation",
    "trimmed to the last segment",
    "unanswered append survived",
    "unsynced append lost",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// Runs the usual number of seeds, or those asked for. Over the usual ones, each event must happen.
fn run_seeds(usual: u64, events: &[&str], run: impl Fn(u64) -> Counts) {
    let seeds = setting("RINGMQ_SEED")
        .map_or(0..setting("RINGMQ_SEEDS").unwrap_or(usual), |seed| seed..seed + 1);
    let mut totals = Counts::new();
    for seed in seeds.clone() {
        println!("RINGMQ_SEED={seed}");
        totals.extend(run(seed));
    }
    for event in events.iter().filter(|_| seeds.end - seeds.start >= usual) {
        assert!(totals.contains_key(event), "never: {event}");
    }
}

/// The seed's events, or why it failed.
fn simulate(seed: u64, skipped: Option<Skipped>) -> Result<Counts, String> {
    let run = || {
        let mut world = World::new(seed, skipped);
        world.verbose = setting("RINGMQ_SEED").is_some();
        world.run();
        world.counts
    };
    catch_unwind(run).map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"").to_string(),
    })
}

#[test]
fn seeds_lose_nothing() {
    let count = setting("RINGMQ_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let seeds = setting("RINGMQ_SEED").map_or(0..count, |seed| seed..seed + 1);
    let (mut totals, mut failures) = (Counts::new(), Vec::new());
    for seed in seeds.clone() {
        match simulate(seed, None) {
            Ok(counts) => counts.iter().for_each(|(k, n)| *totals.entry(k).or_default() += n),
            Err(why) => failures.push(format!("RINGMQ_SEED={seed}: {why:.300}")),
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    println!("seeds {seeds:?}: {totals:#?}");
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    for event in EVENTS.iter().filter(|_| seeds.end - seeds.start >= DEFAULT_SEEDS) {
        assert!(totals.get(event).is_some_and(|&count| count > 0), "never: {event}");
    }
}

#[test]
fn a_seed_repeats_to_the_byte() {
    let digest = |seed| {
        let mut world = World::new(seed, None);
        world.run();
        world.disk.machine().digest()
    };
    for seed in 0..10 {
        assert_eq!(digest(seed), digest(seed), "seed {seed}");
    }
    assert_ne!(digest(0), digest(1));
}

#[test]
fn a_removed_sync_is_caught() {
    for skipped in [Skipped::SegmentSyncs, Skipped::FolderSyncs, Skipped::SyncsDuringRecovery] {
        let is_loss = |why: String| why.starts_with("lost") || why.contains("is damaged at");
        let caught =
            (0..DEFAULT_SEEDS).any(|seed| simulate(seed, Some(skipped)).is_err_and(is_loss));
        assert!(caught, "nothing was lost without {skipped:?}");
    }
}
