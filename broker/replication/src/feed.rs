//! The sending end of a link: it keeps one copy supplied, as far as that copy's credit goes.

use std::time::{Duration, Instant};

use ringmq_cluster::replicas::ReplicaId;
use ringmq_store::{Disk, Extent, Log, LogSlice, Now, Position, Trimmed};

use crate::wire::{LinkError, Message, Reader};

const PING_EVERY: Duration = Duration::from_millis(250);
/// A confirmation waits this long for bytes to go with, rather than take a packet of its own.
const CONFIRM_WITHIN: Duration = Duration::from_millis(5);
/// A copy that reaches in this time what was then the end of the log has caught up.
const CURRENT_WITHIN: Duration = Duration::from_millis(500);
const STRETCH_BYTES: u64 = 1 << 20;
const THROTTLE_STEP: Duration = Duration::from_millis(20);

/// When a copy counts as behind or gone, and how fast it may catch up.
#[derive(Clone, Copy, Debug)]
pub struct LinkTimeouts {
    /// A copy that is behind by this time, or by `gap` bytes, is no longer current.
    pub lag: Option<Duration>,
    pub gap: u64,
    /// A link that is silent for so long is closed.
    pub silence: Duration,
    /// How fast a copy that nobody waits for may gain on this log, in bytes a second.
    pub catch_up_rate: u64,
}

/// A message, and the bytes that it announces.
type Sending<F> = (Message, Option<Extent<F>>);

pub(crate) struct Feed {
    pub replica: ReplicaId,
    pub reader: Reader,
    pub acked: Position,
    /// The copy has caught up, and has not fallen far behind since.
    pub is_current: bool,
    sent: Position,
    credit: Position,
    heard_at: Instant,
    /// What the end of the log was at that time, until the copy has it.
    goal: Option<(Position, Instant)>,
    told: Option<(Position, Instant)>,
    /// What a copy that is catching up may be sent, and the log's end when that was computed.
    allowance: u64,
    refilled: (Position, Instant),
    is_throttled: bool,
}

impl Feed {
    pub(crate) fn new(
        replica: ReplicaId,
        session: u64,
        from: Position,
        end: Position,
        now: Instant,
    ) -> Self {
        Self {
            replica,
            reader: Reader::new(session),
            // Even what it had before counts only once it has said so on this link.
            acked: Position(0),
            is_current: false,
            sent: from,
            credit: from,
            heard_at: now,
            goal: Some((end, now)),
            told: None,
            allowance: STRETCH_BYTES,
            refilled: (end, now),
            is_throttled: false,
        }
    }

    pub(crate) fn receive<D: Disk, W>(
        &mut self,
        mut bytes: &[u8],
        log: &mut Log<D, W>,
        now: Now,
    ) -> Result<(), LinkError> {
        while let Some(message) = self.reader.next(&mut bytes)? {
            self.heard_at = now.instant;
            match message {
                Message::Ack { stored, credit } if (self.acked..=self.sent).contains(&stored) => {
                    (self.acked, self.credit) = (stored, credit);
                    if let Some((_, since)) = self.goal.take_if(|(goal, _)| stored >= *goal) {
                        self.is_current |= now.instant - since <= CURRENT_WITHIN;
                    }
                    self.is_current |= stored >= log.end();
                }
                Message::Ack { .. } => {
                    return Err(LinkError::Breach("it acknowledged what it was not sent"));
                }
                Message::Offset { queue, group, offset } => {
                    log.raise_offset(queue, group, offset, now);
                }
                _ => return Err(LinkError::Breach("a copy sent what only its source may")),
            }
        }
        Ok(())
    }

    /// Notices that the copy has fallen behind, or silent.
    pub(crate) fn watch(
        &mut self,
        end: Position,
        timeouts: &LinkTimeouts,
        now: Instant,
    ) -> Result<(), LinkError> {
        if self.acked < end {
            self.goal.get_or_insert((end, now));
        }
        let waiting_since = self.goal.map_or(self.heard_at, |(_, since)| since.min(self.heard_at));
        if timeouts.lag.is_some_and(|most| now - waiting_since > most) {
            self.is_current = false;
        }
        // A new segment begins well past the end of the last, so only a wait makes it a gap.
        if end.0.saturating_sub(self.acked.0) > timeouts.gap && now - waiting_since > CURRENT_WITHIN
        {
            self.is_current = false;
        }
        if now - self.heard_at > timeouts.silence { Err(LinkError::Silent) } else { Ok(()) }
    }

    /// The next thing to send. `rate` is how fast the copy may gain on the log, in bytes a second.
    /// Confirmations are passed on promptly if the copy `hides` what it has until then.
    pub(crate) fn next<D: Disk, W>(
        &mut self,
        log: &Log<D, W>,
        rate: Option<u64>,
        hides: bool,
        now: Instant,
    ) -> Result<Option<Sending<D::File>>, LinkError> {
        let (end, confirmed) = (log.end(), log.confirmed());
        let has_bytes = self.sent < log.sendable_end() && self.sent <= self.credit;
        let is_due = self.status_due(confirmed, hides).is_none_or(|due| due <= now)
            || hides && has_bytes && self.told.is_some_and(|(told, _)| told < confirmed);
        if is_due {
            self.told = Some((confirmed, now));
            let next_segment = log.next_segment().unwrap_or_default();
            return Ok(Some((Message::Status { end, confirmed, next_segment }, None)));
        }
        self.is_throttled = false;
        if !has_bytes {
            return Ok(None);
        }
        let allowance = rate.map_or(u64::MAX, |rate| self.refill_allowance(rate, end, now));
        let limit = (self.credit - self.sent).min(STRETCH_BYTES).min(allowance);
        let stretch = log.slice_from(self.sent, limit.max(1) as usize);
        let Some(LogSlice { segment, position, bytes }) =
            stretch.map_err(|Trimmed| LinkError::Trimmed)?
        else {
            return Ok(None);
        };
        if position > self.sent {
            // Its credit is a position, so it must hear of the leap first.
            self.sent = position;
            return Ok(Some((Message::Bytes { segment, position, len: 0 }, None)));
        }
        self.is_throttled = allowance == 0;
        if limit == 0 {
            return Ok(None);
        }
        self.sent = position + bytes.len as u64;
        self.allowance = self.allowance.saturating_sub(bytes.len as u64);
        Ok(Some((Message::Bytes { segment, position, len: bytes.len as u32 }, Some(bytes))))
    }

    /// New writes are allowed on top of the rate, or a busy log could never be caught up with.
    fn refill_allowance(&mut self, rate: u64, end: Position, now: Instant) -> u64 {
        let (was, then) = self.refilled;
        if now - then >= THROTTLE_STEP {
            let earned = (rate as f64 * (now - then).as_secs_f64()) as u64 + (end - was);
            let most = (rate / 10).max(2 * (end - was)).max(1);
            (self.allowance, self.refilled) = ((self.allowance + earned).min(most), (end, now));
        }
        self.allowance
    }

    fn status_due(&self, confirmed: Position, hides: bool) -> Option<Instant> {
        let (told, at) = self.told?;
        Some(at + if hides && told < confirmed { CONFIRM_WITHIN } else { PING_EVERY })
    }

    pub(crate) fn deadline(&self, confirmed: Position, hides: bool) -> Option<Instant> {
        let refill = self.is_throttled.then(|| self.refilled.1 + THROTTLE_STEP);
        self.status_due(confirmed, hides).into_iter().chain(refill).min()
    }
}
