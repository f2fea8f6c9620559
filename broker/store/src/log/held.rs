//! Taking held messages, and the requests about them: recalls, decisions and check-backs.

use super::Log;
use super::staging::Kind;
use crate::fetch::{FetchItem, HalfMessage};
use crate::format::held::{ENVELOPE_BYTES, Half, Hold, Item};
use crate::format::metadata::Metadata;
use crate::{AppendError, Disk, Extent, Now, Position, QueueId, TimerId, segment};

/// Open transactions are in memory, and in every checkpoint.
const MAX_HALVES: usize = 200_000;
/// A store time that is this far ahead is from a clock that has been set back since.
const CLOCK_ERROR_MILLIS: i64 = 3_600_000;

/// An open transaction that its producer should be asked about.
pub struct CheckBack<F> {
    pub origin: Position,
    pub queue: QueueId,
    /// How often the producer has been asked, counting this time.
    pub checks: u32,
    pub claim: u64,
    pub message: HalfMessage<F>,
    /// Where the half message's record lies. Only `message` can tell whether that is intact.
    pub record: Option<Extent<F>>,
}

impl<D: Disk, W> Log<D, W> {
    /// As [`Log::append`], for a record that joins its queue later. Its position is its origin.
    pub fn hold(
        &mut self,
        queue: QueueId,
        hold: Hold,
        bytes: usize,
        waiter: W,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        if matches!(hold, Hold::Half { .. }) && self.open_transactions() >= MAX_HALVES {
            let reason = format!(
                "a log keeps at most {MAX_HALVES} open transactions; commit or roll back, or \
                 lower transactionCheckMax"
            );
            return self.commit.refuse(waiter, AppendError::NoSpace(reason.into()));
        }
        let is_staged = self.stage(queue, Kind::Held, ENVELOPE_BYTES + bytes, waiter, |out| {
            Item::begin(out, queue, hold, Position(0), bytes);
            encode(out);
        });
        if let (Hold::Timer { due }, true) = (hold, is_staged) {
            let earliest = self.scheduler.earliest_unwritten.get_or_insert(due);
            *earliest = due.min(*earliest);
        }
    }

    /// False if every timer up to this time has been delivered. Otherwise a message for that time
    /// must be held even if the time has passed, or it would overtake them.
    pub fn may_have_timers_through(&self, due: i64) -> bool {
        self.scheduler.earliest_unwritten.is_some_and(|earliest| earliest <= due)
            || self.scheduler.upcoming.may_have_through(due)
    }

    /// Cancels a timer of this queue. `waiter` is handed back if it is too late for that.
    pub fn recall(&mut self, queue: QueueId, id: TimerId, waiter: W, now: Now) -> Result<(), W> {
        if id.origin >= self.state.tip.end
            || id.due <= now.unix_millis
            || self.state.pending.watermarks.is_delivered(id)
            || self.scheduler.is_delivering(id)
        {
            return Err(waiter);
        }
        let encode =
            |out: &mut _| Item::begin(out, queue, Hold::Timer { due: id.due }, id.origin, 0);
        if self.stage(queue, Kind::Recall, ENVELOPE_BYTES, waiter, encode) {
            *self.scheduler.recalling.entry(id).or_default() += 1;
        }
        Ok(())
    }

    pub fn open_transactions(&self) -> usize {
        self.state.pending.halves.len()
    }

    /// The queue that an open transaction's message is for.
    pub fn transaction_queue(&self, origin: Position) -> Option<QueueId> {
        self.state.pending.halves.get(&origin).map(|half| half.queue)
    }

    /// Ends a transaction. `waiter` is handed back unless it is open, undecided, and has one of
    /// these claims: the first decision wins.
    pub fn end_transaction(
        &mut self,
        origin: Position,
        claims: &[u64],
        commits: bool,
        waiter: W,
    ) -> Result<(), W> {
        let half = self.state.pending.halves.get(&origin);
        if let Some(failure) = self.failure.as_ref().or(self.stop_cause()) {
            self.commit.refuse(waiter, failure.clone());
        } else if half.is_some_and(|half| claims.contains(&half.claim))
            && self.scheduler.decided.insert(origin)
        {
            self.scheduler.decisions.push_back((origin, commits, waiter));
        } else {
            return Err(waiter);
        }
        Ok(())
    }

    /// Up to `limit` transactions whose check is due. Each is counted as checked, and is due
    /// again in `interval` milliseconds. Await [`Log::after_metadata`] before asking again.
    pub fn due_check_backs(
        &mut self,
        now: Now,
        interval: i64,
        limit: usize,
    ) -> Vec<CheckBack<D::File>> {
        let halves = self.state.pending.halves.iter().filter(|(origin, half)| {
            self.is_due(half, now, interval) && !self.scheduler.decided.contains(origin)
        });
        let due = halves.take(limit).map(|(&origin, half)| CheckBack {
            origin,
            queue: half.queue,
            checks: half.checks.saturating_add(1),
            claim: half.claim,
            message: HalfMessage {
                item: FetchItem {
                    segment: segment::holding(&self.segments, half.position).cloned(),
                    position: half.position,
                    size: half.size as usize,
                    recall: None,
                },
                salt: self.dir.salt,
            },
            record: self.held_record(half.position, half.size),
        });
        let due: Vec<_> = due.collect();
        let check_at = now.unix_millis.saturating_add(interval);
        for &CheckBack { origin, checks, .. } in &due {
            self.stage_ordered(Metadata::Checked { origin, checks, check_at });
        }
        due
    }

    /// Takes back the last check of a transaction, whose message could not be read to ask about it.
    pub fn check_failed(&mut self, origin: Position) {
        if let Some(&Half { position, checks, check_at, .. }) =
            self.state.pending.halves.get(&origin)
            && !self.is_given_up(position)
        {
            let checks = checks.saturating_sub(1);
            self.stage_ordered(Metadata::Checked { origin, checks, check_at });
            self.suspect(position);
        }
    }

    /// A check that was planned by a clock that was ahead is due too.
    fn is_due(&self, half: &Half, now: Now, interval: i64) -> bool {
        let implausible = now.unix_millis.saturating_add(interval.max(CLOCK_ERROR_MILLIS));
        let stored_ahead =
            || self.span_at(half.position).is_some_and(|(_, times)| times.last > implausible);
        half.check_at <= now.unix_millis
            || half.check_at > implausible && (half.checks > 0 || stored_ahead())
    }

    pub(super) fn held_record(&self, item: Position, size: u32) -> Option<Extent<D::File>> {
        let len = (size as usize).checked_sub(ENVELOPE_BYTES).filter(|&len| len > 0)?;
        self.extent(item + ENVELOPE_BYTES as u64, len)
    }
}
