//! A group of replicas and its controller, on simulated disks and a simulated network.
//!
//! The logs, links, role logic and elections are the real ones. Each broker's `Replica` runs on a
//! `SimHost`, and its tasks are polled in a fixed order as virtual time passes.
//!
//! `RINGMQ_SEEDS=10000` runs that many seeds, from `RINGMQ_FIRST_SEED` if that is set.
//! `RINGMQ_SEED=7` replays one and prints its events.

mod clients;
#[path = "../../../store/tests/common/mod.rs"]
mod common;
mod controller;
#[allow(dead_code, reason = "the store's own simulation uses the rest")]
#[path = "../../../store/tests/simulation/disk.rs"]
mod disk;
mod driver;
mod env;
mod faults;
mod history;
mod holding;
mod host;
mod network;
mod process;
mod recovery;
mod running;
mod tails;
mod threads;
mod world;

use std::panic::catch_unwind;

use env::{Counts, Flaw};
use world::World;

const DEFAULT_SEEDS: u64 = 150;
const MAX_FAILURES: usize = 10;
/// A simulation in which one of these never happens proves less than it seems to.
const EVENTS: [&str; 29] = [
    "answered as late",
    "answered as on too few",
    "clean stop",
    "copy restarted",
    "disk wiped",
    "election: handover",
    "election: master not whole",
    "election: master restarted",
    "election: master silent",
    "election: master stopping",
    "election: operator",
    "held messages delivered",
    "in-sync set changed",
    "kill",
    "last copy lost",
    "link overtaken by a trim",
    "link silent",
    "log failed",
    "one replica left by force, with the default minimum",
    "power cut",
    "promotion",
    "read on a master",
    "read on a slave",
    "sent while being written",
    "stopped in a copy plan",
    "stopped in recovery",
    "stopped in the metadata file",
    "tail fetched back",
    "tail set aside",
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// The seed's events, or why it failed.
fn simulate(seed: u64, flaw: Option<Flaw>) -> Result<Counts, String> {
    let run = || {
        let mut world = World::new(seed, flaw);
        world.env().verbose = setting("RINGMQ_SEED").is_some();
        world.run();
        std::mem::take(&mut world.env().counts)
    };
    catch_unwind(run).map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"").to_string(),
    })
}

#[test]
fn seeds_lose_nothing_and_recover() {
    let count = setting("RINGMQ_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let first = setting("RINGMQ_FIRST_SEED").unwrap_or(0);
    let seeds = setting("RINGMQ_SEED").map_or(first..first + count, |seed| seed..seed + 1);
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

/// In this seed, one slave has the most frames and the other has the latest epoch.
#[test]
fn a_master_fetches_back_from_slaves_that_have_diverged() {
    let events = simulate(2375, None).unwrap();
    assert!(events.contains_key("tail fetched back") && events.contains_key("tail set aside"));
}

#[test]
fn a_seed_repeats_to_the_byte() {
    let digests = |seed| {
        let mut world = World::new(seed, None);
        world.run();
        Vec::from_iter(world.env().hosts.iter().map(|host| host.disk.machine().digest()))
    };
    for seed in 0..4 {
        assert_eq!(digests(seed), digests(seed), "seed {seed}");
    }
    assert_ne!(digests(0), digests(1));
}

fn assert_caught(flaw: Flaw, symptom: &str) {
    let shows = |why: String| why.contains(symptom);
    let caught = (0..10 * DEFAULT_SEEDS).any(|seed| simulate(seed, Some(flaw)).is_err_and(shows));
    assert!(caught, "no seed shows {flaw:?}");
}

#[test]
fn an_early_acknowledgement_is_caught() {
    assert_caught(Flaw::AcknowledgesEarly, "lost: ");
}

#[test]
fn other_broken_rules_are_caught() {
    assert_caught(Flaw::ShowsUnconfirmed, "lost: ");
    assert_caught(Flaw::AlwaysWhole, "lost: ");
    assert_caught(Flaw::WholeOnceLinked, "lost: ");
    assert_caught(Flaw::NeverFetchesBack, "lost: ");
    assert_caught(Flaw::StopsWaitingBeforeTheRemoval, "early: ");
    assert_caught(Flaw::ProposesWhoIsNotCaughtUp, "early: ");
    assert_caught(Flaw::AnswersWhileCopying, "stuck: ");
    assert_caught(Flaw::ForgetsItsReplicas, "is answered with 1 copies");
}
