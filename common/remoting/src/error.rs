//! The errors that several decoders share.

use ringmq_records::Excerpt;

use crate::limits::{MAX_FIELDS, MAX_FRAME_BYTES, MAX_HEADER_BYTES, MAX_NESTING};

/// Bytes that are not a frame. A connection cannot continue after one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "a frame claims {0} bytes, outside 8 to {MAX_FRAME_BYTES}; \
         the peer must speak RocketMQ's Remoting protocol"
    )]
    FrameLength(i64),
    #[error("a header claims {0} bytes, more than its frame or the limit of {MAX_HEADER_BYTES}")]
    HeaderLength(usize),
    #[error("unknown header codec {0}; only JSON (0) and ROCKETMQ (1) exist")]
    UnknownCodec(u8),
    #[error("malformed JSON header: expected {expected} at byte {at}")]
    JsonHeader { expected: &'static str, at: usize },
    #[error("malformed binary header: a length runs past its end")]
    BinaryHeader,
    #[error("a header has more than {MAX_FIELDS} fields")]
    TooManyFields,
    #[error("a header is nested more than {MAX_NESTING} deep")]
    TooDeep,
}

/// A header that lacks a field, or holds the wrong thing in it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the header lacks the field {name}")]
    Missing { name: &'static str },
    #[error("the header field {name} must be {expected}, not {value}")]
    Invalid { name: &'static str, expected: &'static str, value: Excerpt },
}
