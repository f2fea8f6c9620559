//! The name server, which tells clients which brokers hold a topic.
//!
//! Nodes are independent: each broker registers with all of them, and none talks to another. Routes
//! live in memory only, and leave with a broker's connection or after its silence. The requests are
//! RocketMQ's own, so brokers of either kind may register.
//!
//! A name server may also run a failover controller, on a second port.

mod connection;
mod error;
mod http;
mod kv;
mod requests;
mod routes;
mod security;
mod server;
mod state;

use std::sync::{Mutex, MutexGuard};

pub use error::StartError;
pub use server::NameServer;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics while it holds a table")
}
