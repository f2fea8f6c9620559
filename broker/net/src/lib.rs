//! One thread's connections, for any wire protocol.
//!
//! [`Net`] receives bytes, decrypts them, and gives whole frames to its [`Handler`], within the
//! thread's memory budget. A front end opens a request in [`Connections`] for each frame that it
//! takes on, and responds to it whenever it can. `Net` then sends the responses, in the order of
//! their requests if the connection asks for that.

mod budget;
mod connections;
mod ids;
mod input;
mod listener;
mod net;
mod output;
mod pool;
mod share;
mod throttle;

pub use budget::{Budget, Charge, Shares};
pub use connections::{Connections, Push};
pub use ids::{ConnectionId, Peer, PerConnection, PerRequest, Protocol, RequestId};
pub use input::Stall;
pub use listener::{ListenerId, Listeners};
pub use net::{Closed, Counters, Handler, Handoff, Handshake, Malformed, Net};
pub use output::Response;
pub use pool::BufferPool;
pub use throttle::Throttle;
