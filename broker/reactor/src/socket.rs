//! Receiving at once, into the caller's own buffer.

use std::io;
use std::net::TcpStream;

use rustix::net::RecvFlags;

/// Appends up to `limit` bytes that the socket has, and never waits. 0 is the end of the stream.
pub fn receive_into(socket: &TcpStream, buffer: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
    buffer.reserve(limit);
    let room = &mut buffer.spare_capacity_mut()[..limit];
    let ((filled, _), _) = rustix::net::recv(socket, room, RecvFlags::DONTWAIT)?;
    let len = filled.len();
    // SAFETY: the kernel has just written so many bytes at the start of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + len) };
    Ok(len)
}
