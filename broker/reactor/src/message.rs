//! The arguments of a gathered send.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use crate::{Outgoing, Piece};

pub(crate) struct Message {
    pub header: libc::msghdr,
    pub slices: Vec<libc::iovec>,
}

/// With `more`, the socket is told that further bytes follow at once.
pub(crate) fn flags(more: bool) -> i32 {
    libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | if more { libc::MSG_MORE } else { 0 }
}

impl Message {
    pub(crate) fn new() -> Self {
        // SAFETY: a `msghdr` is integers and pointers, for which zero is valid.
        Self { header: unsafe { std::mem::zeroed() }, slices: Vec::new() }
    }

    /// Points at the first `pieces`, which stay where they are until `outgoing` is changed.
    pub(crate) fn gather(&mut self, outgoing: &Outgoing, pieces: usize) {
        self.slices.clear();
        let mut bytes = outgoing.unsent_bytes();
        for piece in outgoing.pieces().iter().take(pieces) {
            let start = match piece {
                Piece::Bytes(len) => bytes.split_off(..*len).map(<[u8]>::as_ptr),
                Piece::File { pinned: Some(bytes), .. } => Some(bytes.as_ptr()),
                Piece::File { range, .. } => range.file.address(range.offset, range.len),
            };
            let start = start.expect("a piece lies inside its buffer or mapping");
            let slice = libc::iovec { iov_base: start.cast_mut().cast(), iov_len: piece.size() };
            self.slices.push(slice);
        }
        self.header.msg_iov = self.slices.as_mut_ptr();
        self.header.msg_iovlen = self.slices.len() as _;
    }

    /// Gives the socket what fits of the first `pieces`.
    pub(crate) fn send_now(
        &mut self,
        socket: &TcpStream,
        outgoing: &Outgoing,
        pieces: usize,
        more: bool,
    ) -> io::Result<usize> {
        self.gather(outgoing, pieces);
        // SAFETY: the header points at `slices`, and those into `outgoing`, which is borrowed
        // for the call. The kernel only reads them.
        let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &self.header, flags(more)) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }
}
