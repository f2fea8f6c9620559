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
pub struct ResidencyCheck {
    ranges: Vec<Unchecked>,
    /// The offsets of a group's missing pages.
    missing: Vec<u64>,
}

impl ResidencyCheck {
    /// Sets `cached_until` of the cached ranges under `max_len` from the piece at `first` on.
    pub fn run(&mut self, outgoing: &mut Outgoing, first: usize, max_len: usize, now: Instant) {
        self.collect(outgoing, first, max_len, now);
        let (mut rest, page) = (&self.ranges[..], rustix::param::page_size() as u64);
        while let Some(head) = rest.first() {
            let (count, end) = group(rest);
            let file = &outgoing.pieces()[head.index].range().expect("it was unchecked").file;
            self.missing.clear();
            file.find_missing(head.offset, (end - head.offset) as usize, |at| {
                self.missing.push(at)
            });
            for range in &rest[..count] {
                let before = self.missing.partition_point(|at| at + page <= range.offset);
                if self.missing.get(before).is_none_or(|&at| at >= range.end) {
                    outgoing.set_cached(range.index, now + CACHED_FOR);
                }
            }
            rest = &rest[count..];
        }
    }

    fn collect(&mut self, outgoing: &Outgoing, first: usize, max_len: usize, now: Instant) {
        let mut bytes = 0;
        self.ranges.clear();
        for (index, piece) in (first..).zip(outgoing.pieces().range(first..).take(MAX_PIECES)) {
            if let Some(FileRange { file, offset, len }) =
                piece.unchecked(now).filter(|it| it.len < max_len)
            {
                let file = Arc::as_ptr(file).addr();
                self.ranges.push(Unchecked {
                    file,
                    offset: *offset,
                    end: offset + *len as u64,
                    index,
                });
            }
            bytes += piece.size();
            if bytes >= MAX_BYTES {
                break;
            }
        }
        self.ranges.sort_unstable();
    }
}

/// How many of the sorted ranges share a check with the first, and where the last of those ends.
fn group(ranges: &[Unchecked]) -> (usize, u64) {
    let (head, mut end) = (ranges[0], ranges[0].end);
    for (count, it) in ranges.iter().enumerate() {
        if it.file != head.file
            || it.offset > end + MAX_GAP_BYTES
            || it.offset - head.offset > MAX_BYTES as u64
        {
            return (count, end);
        }
        end = end.max(it.end);
    }
    (ranges.len(), end)
}
