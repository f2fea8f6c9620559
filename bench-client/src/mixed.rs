//! Sends with one driver and reads with another, on the same queues of one broker.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::consumer::Consumer;
use crate::driver::Driver;
use crate::payload::Payloads;
use crate::phase::Phase;
use crate::producer::Producer;

pub(crate) struct Mixed<'a, W, R> {
    writer: &'a W,
    reader: &'a R,
}

impl<'a, W: Driver, R: Driver> Mixed<'a, W, R> {
    /// Only with one broker do both protocols number a topic's queues alike.
    pub fn new(writer: &'a W, reader: &'a R) -> Result<Self> {
        ensure!(
            writer.links().len() == 1
                && writer.links() == reader.links()
                && writer.start_offsets() == reader.start_offsets(),
            "with --remoting, --kafka and --namesrv must lead to the same, single broker"
        );
        Ok(Self { writer, reader })
    }
}

impl<W: Driver, R: Driver> Driver for Mixed<'_, W, R> {
    type Sender = W::Sender;
    type Receiver = R::Receiver;

    fn broker_names(&self) -> Vec<String> {
        self.writer.broker_names()
    }

    fn links(&self) -> Vec<Range<u32>> {
        self.writer.links()
    }

    fn queues_of_topic(&self, link: usize, topic: usize) -> Range<u32> {
        self.writer.queues_of_topic(link, topic)
    }

    fn start_offsets(&self) -> &[u64] {
        self.reader.start_offsets()
    }

    fn sender(&self, link: usize) -> Result<W::Sender> {
        self.writer.sender(link)
    }

    fn receiver(&self, link: usize) -> Result<R::Receiver> {
        self.reader.receiver(link)
    }

    async fn produce(
        &self,
        sender: W::Sender,
        producer: &mut Producer,
        payloads: &Payloads,
        phase: &Phase,
    ) -> Result<()> {
        self.writer.produce(sender, producer, payloads, phase).await
    }

    async fn consume(
        &self,
        receiver: R::Receiver,
        consumer: &mut Consumer<'_>,
        phase: &Phase,
    ) -> Result<()> {
        self.reader.consume(receiver, consumer, phase).await
    }
}
