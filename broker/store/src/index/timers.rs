//! The timers of a span, and their sorted section of its index file.

use bytes::{Buf, BufMut};

use super::header::TIMER_BYTES;
use super::{IndexError, IndexFile, Pages, Timer, Wait};
use crate::watermark::Watermarks;
use crate::{DiskFile, Position, QueueId, TimerId};

const TIMERS_PER_READ: u32 = 128;

impl Timer {
    pub(super) fn encode(&self, span_start: Position, out: &mut Vec<u8>) {
        out.put_i64_le(self.id.due);
        out.put_u64_le(self.id.origin.0);
        out.put_u32_le(self.queue.0);
        out.put_u32_le(self.size);
        out.put_u32_le((self.position - span_start) as u32);
    }
}

impl<F: DiskFile> IndexFile<F> {
    /// False if the header shows that none of its timers is both pending and after `id`.
    pub(crate) fn may_have_after(&self, id: TimerId, watermarks: &Watermarks) -> bool {
        let summary = &self.header.timers;
        summary.count > 0
            && summary.last_due >= id.max(watermarks.done_below(self.header.tip.end)).due
    }

    /// Visits the timers that follow `after`, in order, until `visit` returns false. Blocks.
    pub(crate) fn timers_after(
        &self,
        after: TimerId,
        mut visit: impl FnMut(Timer) -> bool,
    ) -> Result<(), IndexError> {
        let (summary, pages) = (self.header.timers, &mut Pages::new(Wait::Allowed));
        let low = self.timers_through(after, pages)?;
        for first in (low..summary.count).step_by(TIMERS_PER_READ as usize) {
            let len = TIMERS_PER_READ.min(summary.count - first) as usize * TIMER_BYTES;
            for bytes in self.read(pages, self.header.timer_at(first), len)?.chunks(TIMER_BYTES) {
                if !visit(self.decode_timer(bytes)?) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// How many of the file's timers come no later than `id`.
    fn timers_through(&self, id: TimerId, pages: &mut Pages) -> Result<u32, IndexError> {
        let summary = self.header.timers;
        let (mut low, mut high) = (0, if summary.first_due > id.due { 0 } else { summary.count });
        while low < high {
            let middle = low.midpoint(high);
            let bytes = self.read(pages, self.header.timer_at(middle), TIMER_BYTES)?;
            if self.decode_timer(bytes)?.id <= id { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    /// How many of the file's timers and recalls are not done. Blocks.
    pub(crate) fn pending_timers(&self, watermarks: &Watermarks) -> Result<u64, IndexError> {
        // Between these two, it depends on where in the span a timer lies.
        let [all_done, some_done] =
            [self.header.tip.end, self.header.start + 1].map(|end| watermarks.done_below(end));
        let mut count = 0;
        if all_done < some_done {
            self.timers_after(all_done, |timer| {
                count += u64::from(
                    timer.id <= some_done && !watermarks.is_done(timer.id, timer.position),
                );
                timer.id <= some_done
            })?;
        }
        let passed = self.timers_through(some_done, &mut Pages::new(Wait::Allowed))?;
        Ok(count + u64::from(self.header.timers.count - passed))
    }

    fn decode_timer(&self, mut bytes: &[u8]) -> Result<Timer, IndexError> {
        let timer = Timer {
            id: TimerId { due: bytes.get_i64_le(), origin: Position(bytes.get_u64_le()) },
            queue: QueueId(bytes.get_u32_le()),
            size: bytes.get_u32_le(),
            position: self.header.start + bytes.get_u32_le().into(),
        };
        let is_in_span = timer.position + timer.size.into() <= self.header.tip.end;
        if is_in_span && timer.id.origin < Position::LIMIT {
            Ok(timer)
        } else {
            Err(IndexError::Damaged)
        }
    }
}
