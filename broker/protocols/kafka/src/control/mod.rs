//! Kafka's requests that are served on the main thread.

mod admin;
mod asker;
mod coordination;
mod groups;
mod offsets;
mod pattern;
mod service;
mod transactions;

pub use asker::Asker;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use foldhash::HashMap;
use ringmq_engine::ClientId;
use ringmq_engine::{Error, QueueRef, Verification};
use ringmq_net::RequestId;
use ringmq_store::QueueOffset;
pub use service::Service;

use crate::validation::Verdicts;
use crate::wire::Head;

/// What a data thread tells the [`Service`].
pub enum Event {
    /// Its connection is served no further until it has the response.
    Request { request: RequestId, asker: Box<Asker>, body: Bytes },
    /// The connection is stalled on a produce whose batches inflate to much, until it is resumed.
    Validate { client: ClientId, head: Head, body: Bytes, verdicts: Verdicts },
    /// The connection is stalled on a ShareFetch for a group that this broker lacks, or that
    /// starts in these queues by time, until it is resumed.
    OpenShareGroup { client: ClientId, group: String, queues: Vec<QueueRef>, opened: Opened },
    /// Batches of transactions wait for the answers.
    Verify(Vec<Verification>),
}

/// Where a group that starts by time does so, in the queues in which it has no offset.
pub type Starts = HashMap<QueueRef, QueueOffset>;
/// How the main thread's work for a request has ended, once it has.
pub type Opened = Arc<OnceLock<Result<Starts, Error>>>;
