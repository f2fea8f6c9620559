//! Stating a log's metadata again for a trim, a piece to each frame.
//!
//! A piece is taken from the state as it is when its frame is made, and comes first in that frame.
//! So it undoes nothing newer, and sends and other metadata go on between the pieces.

use std::collections::VecDeque;
use std::ops::Range;

use crate::bounds::{Bounds, QueueBounds};
use crate::format::metadata::Metadata;
use crate::snapshot::Cursor;
use crate::state::State;
use crate::{GroupId, Position, QueueId, QueueOffset};

pub(super) struct Restatement {
    before: Position,
    /// The bounds at `before`. Each queue will begin where it ends there.
    at_trim: QueueBounds,
    /// Otherwise only the bounds that rise are stated, and the records that are in no table.
    pub is_whole: bool,
    next: Cursor,
}

impl Restatement {
    pub(super) fn new(before: Position, at_trim: QueueBounds, is_whole: bool) -> Self {
        let next = if is_whole { Cursor::FIRST } else { Cursor::Bounds(QueueId(0)) };
        Self { before, at_trim, is_whole, next }
    }

    /// Goes through about `bytes` of records, and adds those that must be stated to `out`.
    /// `passed` gets each group of a queue that loses offsets. True once the trim is added.
    pub(super) fn add_piece(
        &mut self,
        state: &State,
        bytes: usize,
        out: &mut VecDeque<Metadata>,
        mut passed: impl FnMut(QueueId, GroupId, Range<QueueOffset>),
    ) -> bool {
        let (snapshot, mut seen) = (state.snapshot(), 0);
        for (cursor, record) in snapshot.tables_from(self.next.clone()) {
            if !(self.is_whole || matches!(cursor, Cursor::Bounds(_))) {
                break;
            }
            if seen > 0 && seen >= bytes {
                self.next = cursor;
                return false;
            }
            seen += record.encoded_len();
            let Metadata::Bounds { queue, .. } = record else {
                out.push_back(record);
                continue;
            };
            let Bounds { min, next } = state.queues[&queue].bounds();
            let raised = self.at_trim.get(queue).map_or(min, |there| there.next.max(min));
            if raised > min {
                let groups = (queue, GroupId(0))..=(queue, GroupId(u32::MAX));
                for (&(_, group), _) in snapshot.offsets.range(groups) {
                    passed(queue, group, min..raised);
                    seen += Metadata::OFFSET_BYTES;
                }
            }
            if raised > min || self.is_whole {
                out.push_back(Metadata::Bounds { queue, min: raised, next });
            }
        }
        out.extend(snapshot.last_records(self.before));
        true
    }
}
