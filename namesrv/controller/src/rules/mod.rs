//! Who leads each broker group. A plain state machine: time is an argument, from any origin.
//!
//! Every controller gives its [`Watch`] each pulse, and a [`tick`](Watch::tick) at least every
//! 100 ms. The leader also asks it to [`decide`](Watch::decide), and what Raft commits is
//! [applied](Groups::apply) to every controller's [`Groups`].
//!
//! Safety needs no clock. An election picks from the in-sync set and names one process, and a
//! decision counts only if the roster has not changed since it was made. Time only says when.

mod clock;
mod election;
mod groups;
mod hearing;
mod refusal;
#[cfg(test)]
mod tests;
mod watch;

pub use groups::{Cause, Decision, Groups};
pub use refusal::Refusal;
pub use watch::Watch;

pub const MAX_GROUPS: usize = 1024;
/// Of one group.
pub const MAX_MEMBERS: usize = 16;
