//! Why a request, or one part of it, has failed, in Kafka's terms.

use std::fmt::Display;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use ringmq_engine::{Cause, Error, ErrorKind};
use ringmq_records::batch::BatchError;

/// Clients act on the code. The message names the cause and the remedy, where a response has room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

impl Refusal {
    #[cold]
    pub(crate) fn new(error: ResponseError, message: impl Display) -> Self {
        Self { error, message: message.to_string() }
    }

    pub(crate) fn code(&self) -> i16 {
        self.error.code()
    }

    pub(crate) fn text(&self) -> Option<StrBytes> {
        Some(self.message.clone().into())
    }

    /// What the metrics count it under.
    pub(crate) fn cause(&self) -> Cause {
        use ResponseError::*;
        match self.error {
            KafkaStorageError => Cause::DiskFailed,
            NotLeaderOrFollower | NotEnoughReplicas | NotEnoughReplicasAfterAppend => {
                Cause::Unavailable
            }
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | ClusterAuthorizationFailed => Cause::Denied,
            PolicyViolation => Cause::Forbidden,
            ThrottlingQuotaExceeded => Cause::Quota,
            UnknownTopicOrPartition | UnknownTopicId => Cause::NoTopic,
            CorruptMessage | InvalidRecord | InvalidTimestamp | MessageTooLarge => {
                Cause::IllegalMessage
            }
            _ => Cause::Other,
        }
    }
}

/// For a request about a partition or a topic. One about a group has codes of its own.
impl From<Error> for Refusal {
    fn from(Error { kind, message }: Error) -> Self {
        use ResponseError::*;
        let error = match kind {
            ErrorKind::InvalidArgument => InvalidRequest,
            ErrorKind::InvalidMessage => MessageTooLarge,
            ErrorKind::UnknownTopic | ErrorKind::UnknownQueue => UnknownTopicOrPartition,
            ErrorKind::UnknownGroup => GroupIdNotFound,
            ErrorKind::Unauthorized => TopicAuthorizationFailed,
            ErrorKind::Forbidden | ErrorKind::LimitReached | ErrorKind::QuotaExceeded => {
                PolicyViolation
            }
            ErrorKind::Busy => RequestTimedOut,
            ErrorKind::OffsetOutOfRange => OffsetOutOfRange,
            ErrorKind::OutOfSequence => OutOfOrderSequenceNumber,
            ErrorKind::StaleProducerEpoch => InvalidProducerEpoch,
            ErrorKind::UnknownProducer => InvalidProducerIdMapping,
            ErrorKind::UnknownTransaction => InvalidTxnState,
            ErrorKind::TooFewReplicas => NotEnoughReplicas,
            ErrorKind::Unavailable | ErrorKind::Fenced => NotLeaderOrFollower,
            ErrorKind::NoSpace | ErrorKind::DiskFailed | ErrorKind::Damaged => KafkaStorageError,
            _ => UnknownServerError,
        };
        Self { error, message }
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Corrupt(_) => ResponseError::CorruptMessage,
            BatchError::Invalid(_) => ResponseError::InvalidRecord,
            BatchError::InflatesPast(_) => ResponseError::MessageTooLarge,
            BatchError::ClaimsAppendTime => ResponseError::InvalidTimestamp,
        };
        Self::new(code, error)
    }
}
