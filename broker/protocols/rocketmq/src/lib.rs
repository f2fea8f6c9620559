//! The front end for RocketMQ's clients and tools, with all of its codes, headers and quirks.
//!
//! [`Sessions`] runs on each data thread. It turns sends, pulls, pops and requests about offsets
//! into the engine's operations, and their results into responses. It passes every other request
//! to [`control`], on the main thread.

pub mod control;
mod deferral;
pub mod operator;
mod rejection;
mod session;
mod subscription;

pub use rejection::refuse_connection;
pub use session::{Context, Sessions};
