//! Who leads each broker group. A plain state machine: time is an argument, from any origin.
//!
//! Every controller gives its [`Monitor`] each heartbeat, and a [`tick`](Monitor::tick) at least
//! every 100 ms. The leader also asks it to [`decide`](Monitor::decide), and what Raft commits is
//! [applied](Groups::apply) to every controller's [`Groups`].
//!
//! Safety needs no clock. An election picks from the in-sync set and names one process, and a
//! decision counts only if the sync-state set has not changed since it was made. Time only says
//! when.

mod clock;
mod election;
mod groups;
mod liveness;
mod monitor;
#[cfg(test)]
mod tests;
mod validation;

pub use groups::{Cause, Decision, Groups};
pub use monitor::Monitor;
pub use validation::HeartbeatError;

pub const MAX_GROUPS: usize = 1024;
/// The most replicas of one group.
pub const MAX_MEMBERS: usize = 16;
