//! The store on the real file system.

#[path = "../common/mod.rs"]
mod common;
mod direct;
mod dropped;
mod formats;
mod growth;
mod growth_figures;
mod held;
mod held_repair;
mod opening;
mod outage;
mod recovery;
mod repair;
mod site;
mod timers;
mod tuning;
mod verification;
