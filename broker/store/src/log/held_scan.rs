//! Listing the messages that some queues hold back: pending timers and open transactions.

use std::collections::BTreeSet;

use super::Log;
use crate::format::Salt;
use crate::format::held::{ENVELOPE_BYTES, Item};
use crate::index::{IndexFile, Timer};
use crate::segment::{self, Segment};
use crate::watermark::Watermarks;
use crate::{Disk, DiskFile, Extent, Position, QueueId, SearchError};

/// Timers whose recalls are beyond so many are listed as if they were pending.
const MAX_RECALLS: usize = 1_000_000;

/// A log prepares one at little cost. Running it blocks.
pub struct HeldScan<F> {
    queues: BTreeSet<QueueId>,
    halves: Vec<HeldMessage>,
    in_memory: Vec<Timer>,
    indexes: Vec<IndexFile<F>>,
    watermarks: Watermarks,
    segments: Vec<Segment<F>>,
    salt: Salt,
}

#[derive(Clone, Copy, Debug)]
pub struct HeldMessage {
    pub queue: QueueId,
    /// Where the message's record was first stored.
    pub origin: Position,
    /// `None` for a half message.
    pub due: Option<i64>,
    /// Where the message's item lies.
    position: Position,
    size: u32,
}

impl<D: Disk, W> Log<D, W> {
    pub fn held_scan(&self, queues: BTreeSet<QueueId>) -> HeldScan<D::File> {
        let halves =
            self.state.pending.halves.iter().filter(|(_, half)| queues.contains(&half.queue));
        let halves = halves.map(|(&origin, half)| HeldMessage {
            queue: half.queue,
            origin,
            due: None,
            position: half.position,
            size: half.size,
        });
        let timers = self.timers_in_memory();
        HeldScan {
            halves: halves.collect(),
            in_memory: timers.filter(|timer| queues.contains(&timer.queue)).copied().collect(),
            indexes: self.indexes_with_timers().cloned().collect(),
            watermarks: self.state.pending.watermarks.clone(),
            segments: self.segments.clone(),
            salt: self.dir.salt,
            queues,
        }
    }
}

impl<F: DiskFile> HeldScan<F> {
    /// Visits each in no particular order, and leaves out the timers that have been recalled.
    pub fn run(&self, mut visit: impl FnMut(HeldMessage)) -> Result<(), SearchError> {
        self.halves.iter().copied().for_each(&mut visit);
        // A recall can lie in any span, so all must be known first.
        let mut recalled = BTreeSet::new();
        self.each_timer(|timer| {
            if timer.is_recall() && recalled.len() < MAX_RECALLS {
                recalled.insert((timer.id, timer.queue));
            }
        })?;
        self.each_timer(|timer| {
            let Timer { id, queue, size, position } = timer;
            if !timer.is_recall() && !recalled.contains(&(id, queue)) {
                visit(HeldMessage { queue, origin: id.origin, due: Some(id.due), position, size });
            }
        })
    }

    /// Whether [`HeldScan::run`] leaves out every timer that has been recalled.
    pub fn is_exact(&self) -> Result<bool, SearchError> {
        let mut recalls = 0;
        self.each_timer(|timer| recalls += usize::from(timer.is_recall()))?;
        Ok(recalls <= MAX_RECALLS)
    }

    fn each_timer(&self, mut visit: impl FnMut(Timer)) -> Result<(), SearchError> {
        let mut offer = |timer: Timer| {
            if self.queues.contains(&timer.queue)
                && !self.watermarks.is_done(timer.id, timer.position)
            {
                visit(timer);
            }
            true
        };
        self.in_memory.iter().for_each(|&timer| _ = offer(timer));
        self.indexes.iter().try_for_each(|index| {
            let read =
                index.timers_after(self.watermarks.done_below(index.header.tip.end), &mut offer);
            read.map_err(|_| SearchError::DamagedIndex(index.header.start))
        })
    }

    /// Where a held record lies, to read the properties alone. Those bytes are not verified.
    pub fn extent(&self, held: &HeldMessage) -> Option<Extent<F>> {
        let segment = segment::holding(&self.segments, held.position)?;
        let offset = held.position - segment.start + ENVELOPE_BYTES as u64;
        let len = (held.size as usize).checked_sub(ENVELOPE_BYTES)?;
        Some(Extent { file: segment.file.clone(), offset, len, hot: false })
    }

    /// `None` if it is damaged.
    pub fn record(&self, held: &HeldMessage) -> Result<Option<Vec<u8>>, SearchError> {
        let Some(segment) = segment::holding(&self.segments, held.position) else {
            return Ok(None);
        };
        let mut bytes = vec![0; held.size as usize];
        segment.file.read(&mut bytes, held.position - segment.start)?;
        Ok(Item::verified(&bytes, self.salt).map(|item| item.record.to_vec()))
    }
}
