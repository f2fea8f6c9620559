//! RocketMQ's Remoting protocol: frames, headers, bodies and signatures. It opens no socket.
//!
//! [`frame`], [`send`] and [`pull`] are the data path. They borrow from the caller's buffers and
//! allocate nothing once those have grown. Every decoder takes untrusted bytes, keeps to
//! [`limits`], and returns an error rather than panicking.

pub mod access;
pub mod body;
pub mod code;
mod error;
pub mod frame;
pub mod limits;
pub mod pop;
pub mod pull;
pub mod recall;
mod refusal;
pub mod send;

pub use error::{DecodeError, FieldError};
pub use frame::{Codec, Command, Decoder, Fields, Frame, FrameWriter, Head, Language};
pub use refusal::refuse_requests;
