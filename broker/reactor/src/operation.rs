//! What goes into an operation, and what comes out, on either back end.

use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;

use crate::{Buffer, File, Outgoing, Received};

/// Buffered writes and syncs run on other threads: a write and a sync for each log.
pub(crate) const MAX_DISK_WORKERS: u32 = 16;

pub type Socket = Rc<TcpStream>;

/// Names an operation, to cancel it. Harmless once the operation has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpId(pub(crate) u64);

pub enum Completion {
    /// The socket is non-blocking. Without `more`, the operation has ended.
    Accepted {
        socket: io::Result<TcpStream>,
        more: bool,
    },
    /// `Ok(None)` is the end of the stream. Without `more`, the operation has ended.
    Received {
        bytes: io::Result<Option<Received>>,
        more: bool,
    },
    Sent {
        outgoing: Outgoing,
        sent: io::Result<usize>,
    },
    /// Bytes have come. If the stream `has_ended`, its end follows them with no further completion.
    /// Without `more`, the operation has ended.
    Readable {
        has_ended: bool,
        more: bool,
    },
    Writable,
    Read {
        buffer: Vec<u8>,
        read: io::Result<usize>,
    },
    Written(io::Result<usize>),
    Synced(io::Result<()>),
}

pub struct Write {
    pub file: Arc<File>,
    pub offset: u64,
    pub bytes: Buffer,
    /// What completes has been synced.
    pub durable: bool,
    /// Its completion ends a [`Ring::wait_batched`](crate::Ring::wait_batched).
    pub wakes: bool,
}

/// An operation on a file, with all that the kernel will touch.
pub(crate) enum FileOp {
    Read { file: Arc<File>, offset: u64, buffer: Vec<u8>, len: usize },
    Write(Write),
    Sync(Arc<File>),
}

impl FileOp {
    /// Hands the buffer back with the operation's result.
    pub(crate) fn complete(self, result: io::Result<usize>) -> Completion {
        match self {
            Self::Read { buffer, .. } => Completion::Read { buffer, read: result },
            Self::Write(_) => Completion::Written(result),
            Self::Sync(_) => Completion::Synced(result.map(drop)),
        }
    }
}
