//! What a wire protocol has to provide.

use std::ops::Range;

use anyhow::Result;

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
