//! The broker's core, which knows no wire protocol.
//!
//! A [`Shard`] owns some of the store's logs. It is a state machine: it takes typed operations,
//! commands and the time, and gives typed results, and [`Action`]s for its owner to carry out.
//! `docs/architecture.md` traces a send and a POP through it.

mod barrier;
pub mod catalog;
mod client;
mod command;
mod conversion;
mod counters;
mod duplicates;
mod error;
mod filter;
pub mod group_state;
mod ids;
mod leases;
mod log;
mod login;
mod offsets;
mod op;
mod outbox;
mod output;
mod participants;
pub mod quota;
mod shard;
mod throttled;
pub mod timers;
mod traffic;
pub mod transactions;
mod waiting;

pub use client::{Client, ClientId};
pub use command::{
    Commit, Ending, IndexEntry, LogCommand, LogStatus, Probe, QueueStats, Reply, ShardCommand,
};
pub use counters::{Cause, Counters};
pub use duplicates::DedupWindow;
pub use error::{Error, ErrorKind};
pub use filter::{Filter, FilterCache, FilterKind};
pub use ids::{GroupQueue, LinkId, QueueRef, ReplyTo, ShardId, by_log};
pub use leases::{
    Acquire, Holder, LeaseRequest, LeaseScan, Receipt, Settlement, Settlements, Start,
};
pub use log::{Acks, Done, Log, Waiter};
pub use login::{Login, Policy};
pub use op::{Append, BatchKind, Fetch, MAX_WAIT, Op, Read};
pub use outbox::Batch;
pub use output::{
    Acquired, FetchResult, Leased, LeasedQueue, Output, Placement, ReadOutcome, ReadResult,
};
pub use participants::{Participant, TransactionalWrite, Verification};
pub use shard::{Action, Prefetch, Shard, ShardConfig};
pub use traffic::TrafficCount;
pub use waiting::Watcher;
