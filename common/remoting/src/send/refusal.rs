//! Why a send is refused for what it holds, whatever state the broker is in.

use ringmq_records::Excerpt;
use ringmq_records::limits::MAX_PROPERTIES_BYTES;
use ringmq_records::name::NameError;

use super::Feature;
use crate::code::response;
use crate::limits::MAX_BATCH_ENTRIES;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendRefusal {
    #[error(transparent)]
    TopicName(#[from] NameError),
    #[error("only the broker itself writes to the topic {0}; send to another")]
    SystemTopic(Excerpt),
    #[error("the message body is empty; send at least one byte")]
    EmptyBody,
    #[error(
        "the body has {len} bytes, over the limit of {max}; \
         send less at a time, or raise maxMessageSize"
    )]
    BodyTooLarge { len: usize, max: usize },
    #[error(
        "the properties would take {0} bytes, over the limit of {MAX_PROPERTIES_BYTES}; \
         move large values into the body"
    )]
    PropertiesTooLarge(usize),
    #[error("the property DELAY must be a delay level, such as 3")]
    InvalidDelayLevel,
    #[error("the property INNER_NUM is reserved for the broker; use another name")]
    ReservedProperty,
    #[error("sysFlag {0:#x} has bits that a producer may not set on this message")]
    ReservedSysFlag(i32),
    #[error("the batch entry at byte {at} runs past the end of the body")]
    MalformedBatch { at: usize },
    #[error("the batch has more than {MAX_BATCH_ENTRIES} messages; split it")]
    TooManyEntries,
    #[error("the batch would take more than {max} bytes once stored; split it")]
    BatchTooLarge { max: usize },
    #[error("a retry topic takes no batches; send the messages one by one")]
    BatchToRetryTopic,
    #[error("a batch cannot ask for {0}; send such messages one by one")]
    FeatureInBatch(Feature),
    /// It begins with RocketMQ's words.
    #[error("Required message key is missing: the topic is compacted; give each message its KEYS")]
    MissingKey,
}

impl SendRefusal {
    /// The response code.
    pub fn code(&self) -> i32 {
        match self {
            Self::TopicName(_) => response::INVALID_PARAMETER,
            Self::SystemTopic(_) => response::NO_PERMISSION,
            _ => response::MESSAGE_ILLEGAL,
        }
    }
}
