//! The failover controller, which keeps each broker group's master, epoch and in-sync set.
//!
//! [`rules`] decides, and Raft makes each decision stick. A name server runs the [`Controller`],
//! and has a [`Caller`] answer each connection to its port. [`survey`] and [`instruct`] are for
//! operators.

mod caller;
mod controller;
mod forming;
mod machine;
mod network;
mod raft;
mod report;
mod requests;
pub mod rules;
mod seating;
mod store;
mod survey;
mod yielding;

use std::sync::{Mutex, MutexGuard};

pub use caller::Caller;
pub use controller::Controller;
pub use report::{Instruction, RaftRole};
pub use store::StoreError;
pub use survey::{ControllerStatus, InstructError, Survey, instruct, survey};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics while it holds the lock")
}
