//! Choosing how the next pieces of a connection's output are sent.
//!
//! A long run of stored bytes goes without a copy, as does a row of runs that are not too short.
//! The rest is gathered from the mapping, or from a log's tail in memory. Any of those calls would
//! block on a page that is not cached, so pages are checked first, and missing ones are read in.

use std::time::Instant;

use ringmq_reactor::{FileRange, Outgoing, Piece, Pipe, ResidencyCheck};

use crate::output::PIECES_PER_CALL;

/// More than a socket takes at once is not worth checking for one call.
pub(super) const BYTES_PER_CALL: usize = 1 << 20;
/// Each further run of a row takes a call, which costs as much as copying this does.
const RUN_COST_BYTES: usize = 8 << 10;

pub(super) enum Step {
    /// Send so many pieces together. With `more`, stored bytes follow at once.
    Gather {
        pieces: usize,
        more: bool,
    },
    /// Send so many runs. A socket takes no more of the first than `first` has.
    ZeroCopy {
        first: FileRange,
        pieces: usize,
    },
    Prefetch(FileRange),
}

/// Runs are sent without a copy from `least` bytes in all.
pub(super) fn next_step(
    outgoing: &mut Outgoing,
    residency: &mut ResidencyCheck,
    least: usize,
    is_prefetched: bool,
    now: Instant,
) -> Step {
    let (mut bytes, mut has_checked) = (0, false);
    for index in 0..outgoing.pieces().len() {
        if index == PIECES_PER_CALL || bytes >= BYTES_PER_CALL {
            return Step::Gather { pieces: index, more: false };
        }
        let piece = outgoing.pin(index).expect("it is in the queue");
        bytes += piece.size();
        let Piece::File { range, pinned: None, .. } = piece else { continue };
        let len = if range.len >= least { range.len.min(BYTES_PER_CALL) } else { range.len };
        if piece.unchecked(now).is_some() && !std::mem::replace(&mut has_checked, true) {
            residency.run(outgoing, index, Pipe::BYTES, now);
        }
        // That check has covered the short runs, so one that is still unchecked is missing.
        let unchecked = outgoing.pieces()[index].unchecked(now);
        let is_cached = is_prefetched && index == 0
            || unchecked.is_none_or(|it| it.len >= Pipe::BYTES && it.is_cached(len));
        let first = |outgoing: &Outgoing| FileRange {
            len,
            ..outgoing.pieces()[0].range().expect("it is a run").clone()
        };
        if !is_cached {
            return match index {
                0 => Step::Prefetch(first(outgoing)),
                _ => Step::Gather { pieces: index, more: false },
            };
        }
        if let Some(pieces) = row(outgoing, index, least, now) {
            return match index {
                0 => Step::ZeroCopy { first: first(outgoing), pieces },
                _ => Step::Gather { pieces: index, more: true },
            };
        }
    }
    Step::Gather { pieces: outgoing.pieces().len(), more: false }
}

/// How many runs from the one at `first` go together without a copy, if that pays.
fn row(outgoing: &mut Outgoing, first: usize, least: usize, now: Instant) -> Option<usize> {
    let (mut count, mut bytes) = (1, outgoing.pieces()[first].size());
    let mut paying = (bytes >= least).then_some(1);
    while bytes < Pipe::BYTES
        && let Some(piece @ Piece::File { range, pinned: None, .. }) = outgoing.pin(first + count)
        && piece.unchecked(now).is_none()
        && let Some(saved) = (bytes + range.len).checked_sub(count * RUN_COST_BYTES)
    {
        (count, bytes) = (count + 1, bytes + range.len);
        paying = (saved >= least).then_some(count).or(paying);
    }
    paying
}
