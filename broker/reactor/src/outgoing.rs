//! What is waiting to go out on one socket: bytes in memory and ranges of files.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::net::SendFlags;

use crate::{Buffer, FileRange};

pub enum Piece {
    /// The next so many bytes of the queue's own buffer.
    Bytes(usize),
    File {
        range: FileRange,
        /// Until then the range may be taken to be in the page cache.
        cached_until: Option<Instant>,
        /// The range's bytes, between [`Outgoing::pin`] and [`Outgoing::unpin`].
        pinned: Option<Buffer>,
    },
}

impl Piece {
    pub fn size(&self) -> usize {
        match self {
            Self::Bytes(len) => *len,
            Self::File { range, .. } => range.len,
        }
    }

    pub fn range(&self) -> Option<&FileRange> {
        match self {
            Self::Bytes(_) => None,
            Self::File { range, .. } => Some(range),
        }
    }

    /// Its range, unless that is known to be in memory or in the page cache.
    pub fn unchecked(&self, now: Instant) -> Option<&FileRange> {
        match self {
            Self::File { range, cached_until, pinned: None }
                if cached_until.is_none_or(|until| until <= now) =>
            {
                Some(range)
            }
            _ => None,
        }
    }
}

/// A queue of [`Piece`]s. It keeps its capacity, so reuse allocates nothing.
#[derive(Default)]
pub struct Outgoing {
    bytes: Vec<u8>,
    bytes_sent: usize,
    pieces: VecDeque<Piece>,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn pieces(&self) -> &VecDeque<Piece> {
        &self.pieces
    }

    /// Memory in use. File ranges count for their bookkeeping alone.
    pub fn footprint(&self) -> usize {
        self.bytes.len() + self.pieces.len() * size_of::<Piece>()
    }

    /// Memory kept for reuse.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.pieces.capacity() * size_of::<Piece>()
    }

    /// Queues whatever `write` appends. It must leave earlier bytes alone.
    pub fn push_bytes(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.bytes.len();
        write(&mut self.bytes);
        let added = self.bytes.len().checked_sub(before).expect("writers only append");
        match self.pieces.back_mut() {
            Some(Piece::Bytes(len)) => *len += added,
            _ if added > 0 => self.pieces.push_back(Piece::Bytes(added)),
            _ => {}
        }
    }

    pub fn push_file(&mut self, range: FileRange, cached_until: Option<Instant>) {
        if range.len > 0 {
            self.pieces.push_back(Piece::File { range, cached_until, pinned: None });
        }
    }

    pub(crate) fn set_cached(&mut self, index: usize, until: Instant) {
        if let Piece::File { cached_until, .. } = &mut self.pieces[index] {
            *cached_until = Some(until);
        }
    }

    /// Has a range go from memory, if its file has it there.
    pub fn pin(&mut self, index: usize) -> Option<&Piece> {
        let piece = self.pieces.get_mut(index)?;
        if let Piece::File { range, pinned: pinned @ None, .. } = piece {
            *pinned = range.file.in_memory(range.offset, range.len);
        }
        Some(piece)
    }

    /// Lets go of the memory of the first `pieces`, which a slow reader would otherwise keep.
    pub fn unpin(&mut self, pieces: usize) {
        for piece in self.pieces.iter_mut().take(pieces) {
            if let Piece::File { pinned, .. } = piece {
                *pinned = None;
            }
        }
    }

    /// Queues all of `later`, of which nothing has been sent.
    pub fn append(&mut self, later: Self) {
        let mut bytes = later.bytes.into_iter();
        for piece in later.pieces {
            match piece {
                Piece::Bytes(len) => self.push_bytes(|out| out.extend(bytes.by_ref().take(len))),
                file => self.pieces.push_back(file),
            }
        }
    }

    /// Drops `sent` bytes from the front, and returns how many came from files.
    pub fn advance(&mut self, mut sent: usize) -> usize {
        let mut from_files = 0;
        while sent > 0 {
            let piece = self.pieces.front_mut().expect("no more is sent than was queued");
            let taken = sent.min(piece.size());
            match piece {
                Piece::Bytes(len) => {
                    *len -= taken;
                    self.bytes_sent += taken;
                }
                Piece::File { range, pinned, .. } => {
                    *pinned = None;
                    range.offset += taken as u64;
                    range.len -= taken;
                    from_files += taken;
                }
            }
            if piece.size() == 0 {
                self.pieces.pop_front();
            }
            sent -= taken;
        }
        if self.pieces.is_empty() {
            self.bytes.clear();
            self.bytes_sent = 0;
        }
        from_files
    }

    /// Moves bytes from the front into `out`, for those who must see them, and returns how many. It
    /// stops at a range that is not in the page cache, and returns that too.
    pub fn take_front(&mut self, out: &mut [u8]) -> io::Result<(usize, Option<FileRange>)> {
        let mut taken = 0;
        while let Some(piece) = self.pieces.front().filter(|_| taken < out.len()) {
            let len = piece.size().min(out.len() - taken);
            let out = &mut out[taken..][..len];
            match piece {
                Piece::Bytes(_) => out.copy_from_slice(&self.unsent_bytes()[..len]),
                Piece::File { range, .. } => match range.file.read_cached(out, range.offset) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        return Ok((taken, Some(FileRange { len, ..range.clone() })));
                    }
                    read => read?,
                },
            }
            self.advance(len);
            taken += len;
        }
        Ok((taken, None))
    }

    pub fn starts_with_bytes(&self) -> bool {
        matches!(self.pieces.front(), Some(Piece::Bytes(_)))
    }

    /// Gives a socket what fits of the bytes at the front, and tells it that more follows.
    pub fn send_first_bytes(&self, socket: impl AsFd) -> io::Result<usize> {
        let Some(&Piece::Bytes(len)) = self.pieces.front() else {
            return Ok(0);
        };
        let flags = SendFlags::MORE | SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        Ok(rustix::net::send(socket, &self.unsent_bytes()[..len], flags)?)
    }

    pub(crate) fn unsent_bytes(&self) -> &[u8] {
        &self.bytes[self.bytes_sent..]
    }
}
