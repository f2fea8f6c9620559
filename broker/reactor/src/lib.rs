//! One event loop per thread, on io_uring or on epoll, behind a safe interface.
//!
//! An operation takes ownership of every buffer and descriptor that the kernel
//! will touch, and its [`Completion`] hands them back. All of ringmq's `unsafe`
//! code is in the modules marked below.

#[allow(unsafe_code)]
mod arena;
#[allow(unsafe_code)]
mod buffers;
pub mod cpu;
mod direct;
mod disk_threads;
mod epoll;
#[allow(unsafe_code)]
mod file;
#[allow(unsafe_code)]
mod message;
mod operation;
mod outgoing;
mod overlay;
mod pipe;
mod received;
mod residency;
mod ring;
mod setup;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
mod uring;
mod waker;

pub use arena::{Arena, BLOCK_BYTES, Buffer, BufferMut};
pub use buffers::{RECEIVE_BUFFER_BYTES, RECEIVE_BUFFERS};
pub use direct::DirectWriter;
pub use file::{File, FileRange};
pub use operation::{Completion, OpId, Socket, Write};
pub use outgoing::{Outgoing, Piece};
pub use pipe::Pipe;
pub use received::Received;
pub use residency::ResidencyCheck;
pub use ring::Ring;
pub use setup::{Features, SetupError};
pub use socket::receive_into;
pub use waker::Waker;
