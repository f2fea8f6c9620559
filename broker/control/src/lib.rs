//! The control plane: all that is off the data path and that every protocol needs, as tasks on
//! one Tokio thread.
//!
//! It alone changes the catalog, talks to the name servers and enforces retention. It reaches a
//! log only by commands to the log's shard. No `RefCell` in here stays borrowed across an `await`.

mod archive;
mod archived_keys;
mod batches;
pub mod catalog;
mod catalog_index;
pub mod cluster;
pub mod cluster_view;
mod control;
pub mod copies;
mod damage;
mod error;
mod front_end;
pub mod held;
pub mod lookups;
pub mod metering;
mod offset_keys;
mod offsets;
mod policy;
mod pool;
mod queues;
mod quotas;
mod registration;
mod reschedule;
mod retention;
pub mod security;
mod settings;
mod shared;
mod stats;
pub mod tasks;
mod thread;
mod transactions;

pub use control::{Control, Event, Parts};
pub use error::StartError;
pub use front_end::{Check, FrontEnd, FrontEnds, OffsetReset};
pub use offsets::ResetTarget;
pub use registration::register;
pub use retention::{LogSite, Retention, Storage};
pub use settings::{Settings, as_it_would_start};
pub use shared::{PendingDeletes, Shared};
pub use thread::{DataThread, ThreadCommand};

pub type Store = ringmq_store::Store<ringmq_store::OsDisk, ringmq_engine::Waiter>;
