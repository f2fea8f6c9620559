//! The stored message record, and what works on it: properties, ids, names and filters. No I/O.
//!
//! [`record`] and [`properties`] are on the data path. They borrow from the caller's buffers and
//! allocate nothing once those have grown. Every decoder takes untrusted bytes, keeps to
//! [`limits`], and returns an error rather than panicking.

pub mod batch;
pub mod compression;
pub mod convert;
mod excerpt;
pub mod find;
pub mod hex;
pub mod limits;
pub mod name;
pub mod properties;
mod reader;
pub mod record;
pub mod sql;
mod tag_filter;

pub use excerpt::Excerpt;
pub use reader::{Reader, put_varint};
pub use record::offset_id::{InvalidOffsetId, OffsetId};
pub use record::{Record, RecordError};
pub use tag_filter::{TagFilter, TagFilterError};
