//! The failover controller, which keeps each broker group's master, epoch and in-sync set.
//!
//! [`rules`] decides, and Raft makes each decision stick. A name server runs the [`Controller`],
//! and has a [`Caller`] answer each connection to its port. [`describe_quorum`] and [`instruct`]
//! are for operators.

mod controller;
mod network;
mod quorum;
mod raft;
mod report;
pub mod rules;
mod state_machine;
mod store;

use std::sync::{Mutex, MutexGuard};

pub use controller::{Caller, Controller};
pub use quorum::{ControllerStatus, InstructError, QuorumStatus, describe_quorum, instruct};
pub use report::{Instruction, RaftRole};
pub use store::StoreError;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics while it holds the lock")
}
