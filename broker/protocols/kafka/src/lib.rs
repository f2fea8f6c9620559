//! The front end for Kafka's clients and tools, with all of its keys, versions and error codes.
//!
//! [`Sessions`] runs on each data thread. It signs users in, turns produces, fetches and questions
//! about offsets into the engine's operations, and their results into responses. It passes every
//! other request to [`control`], on the main thread.

mod apis;
pub mod control;
mod groups;
mod names;
mod partitions;
mod refusal;
pub mod sasl;
mod session;
mod transactions;
mod validation;
pub mod wire;

pub use apis::is_served;
pub use session::{Context, Sessions};
