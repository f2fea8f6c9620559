//! Between the records of Kafka's batches and RocketMQ's, for a reader of the other protocol.
//! `docs/kafka.md` has the mapping.

mod escape;
mod key;
mod to_batches;
mod to_record;

pub use key::compaction_key;
pub use to_batches::{Converted, to_batches};
pub use to_record::{BatchPlace, Source};

/// Some of the message's properties are escaped.
const ESCAPED: &[u8] = b"KAFKA_ESCAPED";
/// The empty body stands for a null value.
const NULL_VALUE: &[u8] = b"KAFKA_NULL_VALUE";
/// So many headers, counting the key, have had no room among the properties.
const OMITTED: &[u8] = b"KAFKA_OMITTED_HEADERS";
/// The value is a body that does not decompress, as it was sent.
const COMPRESSED: &[u8] = b"ROCKETMQ_COMPRESSED";
