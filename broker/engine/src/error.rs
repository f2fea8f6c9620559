//! Why an operation has failed. Each front end maps the kinds to its protocol's codes.

use std::fmt::Display;

use ringmq_cluster::quota::{Measure, QuotaEntity};
use ringmq_records::Excerpt;
use ringmq_records::name::NameError;
use ringmq_store::{AppendError, DamagedFrames};
use serde::{Deserialize, Serialize};

/// The message names the cause and the remedy, and is shown to the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

/// Brokers send each other these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    InvalidArgument,
    InvalidMessage,
    InvalidFilter,
    UnknownTopic,
    UnknownQueue,
    UnknownGroup,
    /// The receipt is for no message that is leased.
    UnknownLease,
    /// No open transaction matches.
    UnknownTransaction,
    /// The timer has fired, or could never have been set.
    NotRecallable,
    OffsetOutOfRange,
    /// The producer's batch is not its next.
    OutOfSequence,
    StaleProducerEpoch,
    /// The producer id is not that of its transactional id.
    UnknownProducer,
    /// Nothing was stored, since too few replicas are there to acknowledge it.
    TooFewReplicas,
    /// A setting of the broker, the topic or the group rules it out.
    Forbidden,
    /// The user is unknown, or lacks the right.
    Unauthorized,
    QuotaExceeded,
    /// A table that does not empty by itself is full.
    LimitReached,
    /// Too many requests are waiting.
    Busy,
    /// The broker is stopping, or does not yet know what its replicas have.
    Unavailable,
    /// This replica is not the master, or lacks the replicas that it must wait for.
    Fenced,
    /// The broker that asks is no longer the master of its group.
    Superseded,
    NoSpace,
    DiskFailed,
    /// Stored bytes do not read back.
    Damaged,
    #[serde(other)]
    Other,
}

impl ErrorKind {
    #[cold]
    pub fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl Error {
    pub fn invalid(message: impl Display) -> Self {
        ErrorKind::InvalidArgument.because(message)
    }

    pub fn stopping() -> Self {
        ErrorKind::Unavailable.because("the broker is shutting down")
    }

    pub fn not_established() -> Self {
        ErrorKind::Unavailable.because(
            "this broker cannot tell yet which of its messages are replicated; see `ringmq \
             cluster status`",
        )
    }

    pub fn unreadable(cause: impl Display) -> Self {
        let message = format!("cannot read its messages: {cause}; check the store's disk");
        ErrorKind::Damaged.because(message)
    }

    pub fn unknown_topic(topic: &str) -> Self {
        ErrorKind::UnknownTopic.because(format!(
            "the topic {} does not exist on this broker; create it, or set \
             autoCreateTopicEnable=true and send to it",
            Excerpt::of(topic)
        ))
    }

    pub fn unknown_group(group: &str) -> Self {
        ErrorKind::UnknownGroup.because(format!(
            "the consumer group {} does not exist on this broker; create it, or set \
             autoCreateSubscriptionGroup=true and consume with it",
            Excerpt::of(group)
        ))
    }

    pub fn quota_exceeded(entity: &QuotaEntity, measure: Measure, limit: u64) -> Self {
        let (unit, remedy) = match measure {
            _ if measure.is_rate() => (" a second", "slow down"),
            Measure::Connections => ("", "close one"),
            Measure::Backlog => (" messages", "let its consumers catch up"),
            _ => ("", "delete some"),
        };
        ErrorKind::QuotaExceeded.because(format!(
            "{entity} is at its quota {} of {limit}{unit} on this broker; {remedy}, or have it \
             raised with `ringmq quota set`",
            measure.name()
        ))
    }
}

impl From<ringmq_access::AuthError> for Error {
    fn from(error: ringmq_access::AuthError) -> Self {
        ErrorKind::Unauthorized.because(error)
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::invalid(error)
    }
}

impl From<&DamagedFrames> for Error {
    fn from(frames: &DamagedFrames) -> Self {
        ErrorKind::Damaged.because(format!("{}; see `ringmq doctor`", frames.damage))
    }
}

impl From<AppendError> for Error {
    fn from(error: AppendError) -> Self {
        let kind = match error {
            AppendError::TooLarge { .. } => ErrorKind::InvalidMessage,
            AppendError::NoSpace(_) => ErrorKind::NoSpace,
            AppendError::Failed(_) => ErrorKind::DiskFailed,
            AppendError::Fenced(_) => ErrorKind::Fenced,
            AppendError::Damaged(_) => ErrorKind::Damaged,
            AppendError::Dropped => ErrorKind::UnknownTopic,
            AppendError::OutOfSequence { .. }
            | AppendError::Repeated { .. }
            | AppendError::Misplaced { .. } => ErrorKind::OutOfSequence,
            AppendError::StaleProducerEpoch { .. } => ErrorKind::StaleProducerEpoch,
            AppendError::TooFewReplicas => ErrorKind::TooFewReplicas,
        };
        kind.because(error)
    }
}
