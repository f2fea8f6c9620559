//! What a host is like, where a broker should run on it, and what should be changed.
//!
//! Everything is read from files under a [`Root`], so a copy of another machine's sysfs and
//! procfs does as well as the real ones. What is missing or unreadable counts as unknown.
//! Only [`apply`] and [`revert`] write to them.

mod apply;
mod block;
mod cgroup;
mod checks;
mod cpus;
mod host;
mod item;
mod mounts;
mod nic;
mod plan;
mod raid;
mod root;
mod write_test;

pub use apply::{ApplyError, Outcome, apply, revert, script};
pub use cgroup::Limits;
pub use checks::check;
pub use host::{Host, HostError};
pub use item::{Change, Item, Setting, Verdict, bytes};
pub use plan::{Plan, ThreadPlacement};
pub use root::Root;
pub use write_test::{WriteStats, WriteTest};
