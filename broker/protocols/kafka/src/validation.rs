//! Checking the batches of a produce. One that inflates to much is checked off the data threads.

use std::sync::{Arc, OnceLock};

use ringmq_config::BrokerConfig;
use ringmq_records::batch::{Batch, BatchError, Validated};
use ringmq_records::compression::Inflater;
use ringmq_records::limits::MAX_INFLATED_BYTES;

use crate::wire::Head;
use crate::wire::produce::{Item, ProduceRequest};

/// What all batches of one request may inflate to.
const MAX_REQUEST_BYTES: usize = 16 * MAX_INFLATED_BYTES;
/// Setting a decoder up costs about as much as so many bytes.
const LEAST_COST: usize = 1024;

/// One for each partition of a request, in order, once they are known.
pub type Verdicts = Arc<OnceLock<Vec<Result<Validated, BatchError>>>>;

/// The largest batch that a topic takes. The broker's limit may have been lowered since the topic's
/// was set.
#[inline]
pub(crate) fn max_batch_bytes(config: &BrokerConfig, of_topic: Option<u32>) -> usize {
    config.max_message_size.min(of_topic.map_or(usize::MAX, |own| own as usize))
}

/// A partition's records must be exactly one batch.
#[inline]
pub(crate) fn only_batch(records: &[u8]) -> Result<Batch<'_>, BatchError> {
    match Batch::parse(records) {
        _ if records.is_empty() => Err(BatchError::Invalid("it is empty")),
        Ok(batch) if batch.bytes().len() < records.len() => {
            Err(BatchError::Invalid("a partition has more than one in a request"))
        }
        parsed => parsed,
    }
}

/// Validates a batch that may inflate to what is `left`, and takes its cost from that.
#[inline]
pub(crate) fn validate(
    (batch, is_copy): (Batch<'_>, bool),
    inflater: &mut Inflater,
    left: &mut usize,
) -> Result<Validated, BatchError> {
    let validate = |inflater: &mut Inflater, limit| match is_copy {
        true => batch.validate_copy(inflater, limit),
        false => batch.validate(inflater, limit),
    };
    if batch.codec()?.is_none() {
        return validate(inflater, 0);
    } else if *left == 0 {
        return Err(BatchError::InflatesPast(0));
    }
    inflater.release();
    let verdict = validate(inflater, MAX_INFLATED_BYTES.min(*left));
    *left = left.saturating_sub(inflater.written().max(LEAST_COST));
    verdict
}

/// The request must have been parsed before. Blocks, but not once its connection has closed.
pub(crate) fn validate_all(head: Head, body: &[u8], verdicts: &Verdicts) {
    let (mut inflater, mut all, mut left) = (Inflater::default(), Vec::new(), MAX_REQUEST_BYTES);
    let request = ProduceRequest::parse(head, body).expect("it has been parsed");
    request.for_each(|item| {
        if let Item::Partition { records, .. } = item {
            if Arc::strong_count(verdicts) == 1 {
                left = 0;
            }
            all.push(
                only_batch(records).and_then(|batch| {
                    validate((batch, request.has_copies), &mut inflater, &mut left)
                }),
            );
        }
    });
    let _ = verdicts.set(all);
}
