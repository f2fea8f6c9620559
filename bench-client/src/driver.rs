//! What a wire protocol has to provide.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::clock::unix_seconds;
use crate::consumer::Consumer;
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::Producer;

/// A cluster on which the run's topics exist. Queues are numbered through the whole run.
pub(crate) trait Driver: Sync {
    type Sender: Send;
    type Receiver: Send;

    fn broker_names(&self) -> Vec<String>;
    /// Each producer and consumer has one link for each of these ranges of queues.
    fn links(&self) -> Vec<Range<u32>>;
    /// The part of a link's queues that is of one topic.
    fn queues_of_topic(&self, link: usize, topic: usize) -> Range<u32>;
    /// Each queue's next offset before the run; may be empty without consumers.
    fn start_offsets(&self) -> &[u64];
    fn sender(&self, link: usize) -> Result<Self::Sender>;
    fn receiver(&self, link: usize) -> Result<Self::Receiver>;

    async fn produce(
        &self,
        sender: Self::Sender,
        producer: &mut Producer,
        payloads: &Payloads,
        phase: &Phase,
    ) -> Result<()>;

    async fn consume(
        &self,
        receiver: Self::Receiver,
        consumer: &mut Consumer<'_>,
        phase: &Phase,
    ) -> Result<()>;
}

/// The outcome of a probe's attempt that has succeeded.
#[derive(Clone, Debug, Serialize)]
pub struct Acknowledgement {
    /// The address of the master, or of the partition's leader.
    pub master: String,
    /// When the send was acknowledged, in seconds since 1970.
    pub at: f64,
}

impl Acknowledgement {
    pub(crate) fn now(master: String) -> Self {
        Self { master, at: unix_seconds() }
    }
}

pub(crate) fn check_in_sync(found: usize, wanted: usize) -> Result<()> {
    ensure!(found >= wanted, "only {found} of {wanted} replicas are in sync");
    Ok(())
}
