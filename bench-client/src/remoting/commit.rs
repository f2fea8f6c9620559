//! The one-way request that commits a half message.

use anyhow::{Context, Result};
use ringmq_records::OffsetId;
use ringmq_records::record::sys_flag;
use ringmq_remoting::code::request;
use ringmq_remoting::send::SendResponse;
use ringmq_remoting::{Frame, FrameWriter};

use super::{Broker, Cluster};

pub(super) struct Commit {
    queue: u32,
    unique_key: String,
    half_queue_offset: u64,
    physical_offset: u64,
}

impl Commit {
    /// From the response to the half message, which was sent to `queue`.
    pub fn new(response: &Frame<'_>, queue: u32) -> Result<Self> {
        let half = SendResponse::parse(response)?;
        let unique_key = half.transaction_id.context("the broker gave no transaction id")?;
        Ok(Self {
            queue,
            unique_key: unique_key.to_owned(),
            half_queue_offset: half.queue_offset,
            physical_offset: half.offset_ids.parse::<OffsetId>()?.physical_offset,
        })
    }

    pub fn write(&self, cluster: &Cluster<'_>, broker: &Broker, opaque: i32, out: &mut Vec<u8>) {
        FrameWriter::begin(out, cluster.head(request::END_TRANSACTION, opaque).oneway(), None)
            .text("topic", cluster.locate(self.queue).0)
            .text("producerGroup", &cluster.options.prefix)
            .number("tranStateTableOffset", self.half_queue_offset)
            .number("commitLogOffset", self.physical_offset)
            .number("commitOrRollback", sys_flag::TRANSACTION_COMMIT)
            .boolean("fromTransactionCheck", false)
            .text("msgId", &self.unique_key)
            .text("transactionId", &self.unique_key)
            .text("bname", &broker.name)
            .finish(&[]);
    }
}
