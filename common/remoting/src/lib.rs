//! RocketMQ's Remoting protocol: frames, headers, bodies and the message record. No I/O.
//!
//! [`frame`], [`properties`], [`record`], [`send`] and [`pull`] are the data path. They borrow from
//! the caller's buffers and allocate nothing once those have grown. Every decoder takes untrusted
//! bytes, keeps to [`limits`], and returns an error rather than panicking.

pub mod body;
pub mod code;
mod error;
mod find;
pub mod frame;
mod hex;
pub mod limits;
pub mod name;
mod offset_id;
pub mod pop;
pub mod properties;
pub mod pull;
mod reader;
pub mod recall;
pub mod record;
pub mod send;
pub mod sql;
mod tag_filter;

pub use error::{DecodeError, Excerpt, FieldError};
pub use frame::{Codec, Command, Decoder, Fields, Frame, FrameWriter, Head, Language};
pub use offset_id::{InvalidOffsetId, OffsetId};
pub use record::Record;
pub use tag_filter::{TagFilter, TagFilterError};
