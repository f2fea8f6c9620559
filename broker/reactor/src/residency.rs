//! Finding out with few calls which of a queue's short ranges are in the page cache.
//!
//! The ranges of many partitions lie between each other in a log, so one check covers many of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{FileRange, Outgoing};

/// How long the result holds. A page that is dropped in this time is read during the send.
const CACHED_FOR: Duration = Duration::from_millis(100);
/// What one check looks at, which bounds its time.
const MAX_PIECES: usize = 8192;
const MAX_BYTES: usize = 16 << 20;
/// Passing over this much costs about as much as another call.
const MAX_GAP_BYTES: u64 = 64 << 10;
/// If a page of a group is missing, none of its ranges counts as cached.
const MAX_GROUP_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Unchecked {
    /// The address of its [`File`](crate::File).
    file: usize,
    offset: u64,
    end: u64,
    index: usize,
}

/// Its memory is kept from one check to the next.
#[derive(Default)]
pub struct ResidencyCheck(Vec<Unchecked>);

impl ResidencyCheck {
    /// Sets `cached_until` of the cached ranges under `max_len` from the piece at `first` on.
    pub fn run(&mut self, outgoing: &mut Outgoing, first: usize, max_len: usize, now: Instant) {
        let mut bytes = 0;
        self.0.clear();
        for (index, piece) in (first..).zip(outgoing.pieces().range(first..).take(MAX_PIECES)) {
            if let Some(FileRange { file, offset, len }) =
                piece.unchecked(now).filter(|it| it.len < max_len)
            {
                let file = Arc::as_ptr(file).addr();
                self.0.push(Unchecked { file, offset: *offset, end: offset + *len as u64, index });
            }
            bytes += piece.size();
            if bytes >= MAX_BYTES {
                break;
            }
        }
        self.0.sort_unstable();
        let mut rest = &self.0[..];
        while let Some(head) = rest.first() {
            let mut end = head.end;
            let joins = |it: &&Unchecked| {
                let joins = it.file == head.file
                    && it.offset <= end + MAX_GAP_BYTES
                    && it.end - head.offset <= MAX_GROUP_BYTES;
                end = if joins { end.max(it.end) } else { end };
                joins
            };
            let group = rest
                .split_off(..1 + rest[1..].iter().take_while(joins).count())
                .expect("it is within");
            let range = outgoing.pieces()[head.index].range().expect("it was unchecked");
            if range.file.is_cached(head.offset, (end - head.offset) as usize) {
                group.iter().for_each(|it| outgoing.set_cached(it.index, now + CACHED_FOR));
            }
        }
    }
}
