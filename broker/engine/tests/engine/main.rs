//! Shards on a simulated disk and a virtual clock, driven through the engine's public interface.

mod appends;
mod broker;
#[path = "../../../store/tests/common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the store's own simulation uses the rest")]
#[path = "../../../store/tests/simulation/disk.rs"]
mod disk;
mod duplicates;
mod hops;
mod leases;
mod offsets;
mod quotas;
mod reads;
mod timers;
