//! One io_uring per thread, behind a safe interface.
//!
//! An operation takes ownership of every buffer and descriptor that the kernel
//! will touch, and its [`Completion`] hands them back. All of ringmq's `unsafe`
//! code is in the three modules marked below.

#[allow(unsafe_code)]
mod buffers;
pub mod cpu;
#[allow(unsafe_code)]
mod file;
mod outgoing;
#[allow(unsafe_code)]
mod ring;
mod setup;
mod waker;

pub use buffers::{RECEIVE_BUFFER_BYTES, RECEIVE_BUFFERS, Received};
pub use file::{File, FileRange};
pub use outgoing::{Outgoing, Piece};
pub use ring::{Completion, OpId, Ring, Socket};
pub use setup::SetupError;
pub use waker::Waker;
