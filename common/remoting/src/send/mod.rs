//! Sending messages: request codes 10, 310 and 320.
//!
//! A broker parses the request, [plans](SendRequest::plan) it, which refuses all that can be
//! refused, [encodes](SendRequest::encode) its records, stores them, and answers with
//! their [`SendEcho`]. A client [writes](SendRequest::write) the request and reads a
//! [`SendResponse`].

pub mod batch;
mod plan;
mod refusal;
mod request;
mod response;
mod scan;

use std::net::SocketAddr;

pub use plan::SendPlan;
pub use refusal::SendRefusal;
pub use request::SendRequest;
pub use response::{SendEcho, SendResponse, write_response};

use ringmq_records::{OffsetId, properties};

/// Something that a message asks of the broker, besides being delivered at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Feature {
    /// Delivery after one of the fixed delay levels.
    #[display("delayed delivery")]
    Delay,
    /// Delivery at a time of the producer's choice, which may have passed.
    #[display("timed delivery")]
    Timer,
    /// Delivery once the producer commits.
    #[display("transactional delivery")]
    Transaction,
}

/// What is the same for every send to one broker.
#[derive(Clone, Debug)]
pub struct SendContext {
    /// The address that the broker advertises.
    pub store_host: SocketAddr,
    /// The most bytes in one body, or in one batch as it is sent.
    pub max_message_size: usize,
    /// What every offset id starts with.
    offset_id_prefix: String,
    region: String,
    trace_on: bool,
    /// The properties that the broker adds to every message.
    suffix: Vec<u8>,
}

impl SendContext {
    pub fn new(
        cluster: &str,
        region: &str,
        trace_on: bool,
        store_host: SocketAddr,
        max_message_size: usize,
    ) -> Self {
        let mut suffix = Vec::new();
        properties::push(&mut suffix, properties::MSG_REGION, region.as_bytes());
        properties::push(&mut suffix, properties::TRACE_ON, trace_on.to_string().as_bytes());
        properties::push(&mut suffix, properties::CLUSTER, cluster.as_bytes());
        let mut offset_id_prefix = OffsetId { store_host, physical_offset: 0 }.to_string();
        offset_id_prefix.truncate(offset_id_prefix.len() - 2 * size_of::<u64>());
        Self {
            store_host,
            max_message_size,
            offset_id_prefix,
            region: region.to_owned(),
            trace_on,
            suffix,
        }
    }
}

/// The most that [`SendPlan::bytes`] can be.
///
/// Each record of a batch repeats the topic and the broker's properties, so a batch of tiny
/// messages grows many times over.
pub fn max_encoded_bytes(max_message_size: usize) -> usize {
    max_message_size.saturating_mul(2).saturating_add(64 << 10)
}
