//! Frames that are written here, and wait to be confirmed as being on other replicas too.
//! Until then their waiters are not answered, and readers do not see their messages.

use std::collections::VecDeque;
use std::time::Instant;

use ringmq_reactor::Buffer;

use super::staging::Append;
use super::{Log, Stored};
use crate::format::frame::{Frame, RunKind};
use crate::ids::IdMap;
use crate::state::State;
use crate::{AppendError, Disk, Position, QueueId, QueueOffset};

/// With so many frames unconfirmed, no more are made.
const MAX_FRAMES: usize = 4096;
const SPARE_FRAMES: usize = 4;
const LONG_FRAME_BYTES: usize = 512 << 10;

/// How the wait for replicas has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AckStatus {
    #[default]
    Replicated,
    /// The replicas did not answer in time.
    TimedOut,
    /// Too few replicas were there to wait for.
    TooFewReplicas,
}

/// What the ranges of a frame's appends refer to.
enum Records {
    Frame(Buffer),
    /// Only the records that someone waits for.
    Awaited(Vec<u8>),
}

impl Records {
    const NONE: Self = Self::Awaited(Vec::new());

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Frame(frame) => frame,
            Self::Awaited(records) => records,
        }
    }
}

struct Written<W> {
    end: Position,
    at: Instant,
    records: Records,
    appends: Vec<Append<W>>,
    rows: Vec<W>,
    /// Each queue that the frame adds to, with the offset after its last message there.
    queues: Vec<(QueueId, QueueOffset)>,
    status: AckStatus,
}

impl<W> Written<W> {
    /// Frees the records that nobody waits for, since the owner's budget no longer counts them.
    fn keep_only_awaited(&mut self) {
        let count = self.appends.len();
        self.appends.retain(|append| append.waiter.is_some());
        // A short frame would keep those around it from being used again.
        if self.appends.len() == count && self.records.bytes().len() >= LONG_FRAME_BYTES {
            return;
        }
        let mut kept = Vec::with_capacity(self.appends.iter().map(|it| it.bytes.len()).sum());
        for append in &mut self.appends {
            let start = kept.len();
            kept.extend_from_slice(&self.records.bytes()[append.bytes.clone()]);
            append.bytes = start..kept.len();
        }
        self.records = Records::Awaited(kept);
        self.appends.shrink_to_fit();
    }
}

pub(super) struct Unconfirmed<W> {
    pub is_required: bool,
    /// The owner has stopped reads: see [`Log::withhold_reads`].
    is_withheld: bool,
    confirmed: Position,
    /// Frames below this are not tracked one by one, so reads wait until all of them are confirmed.
    inherited: Position,
    /// The first `ended` have had their wait, and are to be settled.
    frames: VecDeque<Written<W>>,
    ended: usize,
    /// How many of the newest frames [`Log::complete_leader_acks`] has not looked through.
    fresh: usize,
    spare: Vec<Written<W>>,
    /// The first hidden offset of each queue that has any.
    hidden_from: IdMap<QueueId, QueueOffset>,
    /// The queues that have had messages shown, until the owner asks.
    pub shown: Vec<QueueId>,
}

impl<W> Default for Unconfirmed<W> {
    fn default() -> Self {
        Self {
            is_required: false,
            is_withheld: false,
            confirmed: Position(0),
            inherited: Position(0),
            frames: VecDeque::new(),
            ended: 0,
            fresh: 0,
            spare: Vec::new(),
            hidden_from: IdMap::default(),
            shown: Vec::new(),
        }
    }
}

impl<W> Unconfirmed<W> {
    pub(super) fn is_full(&self) -> bool {
        self.frames.len() >= MAX_FRAMES
    }

    pub(super) fn has_confirmed(&self, position: Position) -> bool {
        !self.is_required || self.confirmed >= position.max(self.inherited)
    }

    #[inline]
    pub(super) fn first_hidden(&self, queue: QueueId) -> Option<QueueOffset> {
        if self.hidden_from.is_empty() { None } else { self.hidden_from.get(&queue).copied() }
    }

    /// Applies a frame to `state`, with its messages hidden.
    pub(super) fn apply_hidden(
        &mut self,
        state: &mut State,
        frame: &Frame<'_>,
        now: Instant,
    ) -> Result<(), crate::format::Malformed> {
        let mut written = self.spare.pop().unwrap_or_else(|| Written {
            end: Position(0),
            at: now,
            records: Records::NONE,
            appends: Vec::new(),
            rows: Vec::new(),
            queues: Vec::new(),
            status: AckStatus::Replicated,
        });
        (written.end, written.at) = (frame.end(), now);

        for queue in queues_in(frame) {
            self.hidden_from.entry(queue).or_insert_with(|| state.next_offset(queue));
            written.queues.push((queue, QueueOffset::ZERO));
        }
        state.apply(frame)?;
        written.queues.iter_mut().for_each(|(queue, end)| *end = state.next_offset(*queue));
        self.frames.push_back(written);
        self.fresh += 1;
        Ok(())
    }

    /// Takes over the waiters of the frame that was just applied, for empty buffers.
    pub(super) fn keep(&mut self, frame: Buffer, appends: &mut Vec<Append<W>>, rows: &mut Vec<W>) {
        let written = self.frames.back_mut().expect("a frame was just applied");
        if appends.iter().any(|append| append.waiter.is_some()) {
            written.records = Records::Frame(frame);
            std::mem::swap(&mut written.appends, appends);
        }
        std::mem::swap(&mut written.rows, rows);
        appends.clear();
    }

    /// A copy may be any distance past what is confirmed. It then hides all, not frame by frame.
    pub(super) fn hide_everything(&mut self, end: Position) {
        (self.inherited, self.ended, self.fresh) = (end, 0, 0);
        self.frames.clear();
        self.hidden_from.clear();
    }

    pub(super) fn complete(
        &mut self,
        answer: &mut impl FnMut(W, Result<Stored<'_>, AppendError>, AckStatus),
    ) {
        for mut written in self.frames.drain(..std::mem::take(&mut self.ended)) {
            let mut answer =
                |waiter, stored: Stored<'_>| answer(waiter, Ok(stored), written.status);
            for mut append in written.appends.drain(..) {
                append.answer(written.records.bytes(), &mut answer);
            }
            written.rows.drain(..).for_each(|waiter| answer(waiter, Stored::Row));
            if self.spare.len() < SPARE_FRAMES {
                written.records = Records::NONE;
                self.spare.push(written);
            }
        }
    }
}

pub(super) fn queues_in<'a>(frame: &Frame<'a>) -> impl Iterator<Item = QueueId> + use<'a> {
    frame.runs().flatten().filter_map(|run| match run.kind {
        RunKind::Messages(queue) | RunKind::Batches(queue) => Some(queue),
        _ => None,
    })
}

impl<D: Disk, W> Log<D, W> {
    /// Makes each new frame wait for [`Log::confirm`], and also all that the log has already if
    /// that `may_be_cut`. Call it before the first `poll`.
    pub fn await_confirmations(&mut self, may_be_cut: bool) {
        let (unconfirmed, end) = (&mut self.unconfirmed, self.state.tip.end);
        (unconfirmed.is_required, unconfirmed.inherited) = (true, end);
        unconfirmed.confirmed = if may_be_cut { Position(0) } else { end };
    }

    /// Readers may see all below this.
    pub fn confirmed(&self) -> Position {
        if self.unconfirmed.is_required { self.unconfirmed.confirmed } else { self.state.tip.end }
    }

    /// A replica that has all below this has everything that any master has answered for.
    pub fn promised(&self) -> Position {
        self.confirmed().max(self.unconfirmed.inherited)
    }

    /// Whether reads may be answered. Until then they could show what is later cut.
    #[inline]
    pub fn is_established(&self) -> bool {
        self.unconfirmed.has_confirmed(Position(0)) && !self.unconfirmed.is_withheld
    }

    /// Stops reads, for an owner that has reasons of its own to think that the tail may be cut.
    pub fn withhold_reads(&mut self, withholds: bool) {
        self.unconfirmed.is_withheld = withholds;
    }

    /// The end of the oldest frame that waits, and when it was written.
    pub fn oldest_unconfirmed(&self) -> Option<(Position, Instant)> {
        self.unconfirmed.frames.get(self.unconfirmed.ended).map(|written| (written.end, written.at))
    }

    /// Ends the wait of the frames up to `position`. Call [`Log::complete_appends`] next.
    pub fn confirm(&mut self, position: Position, status: AckStatus) {
        let unconfirmed = &mut self.unconfirmed;
        unconfirmed.confirmed = unconfirmed.confirmed.max(position.min(self.state.tip.end));
        let is_confirmed = |written: &&mut Written<W>| written.end <= position;
        while let Some(written) = unconfirmed.frames.get_mut(unconfirmed.ended).filter(is_confirmed)
        {
            (written.status, unconfirmed.ended) = (status, unconfirmed.ended + 1);
            for (queue, end) in written.queues.drain(..) {
                match self.state.next_offset(queue) > end {
                    true => unconfirmed.hidden_from.insert(queue, end),
                    false => unconfirmed.hidden_from.remove(&queue),
                };
                unconfirmed.shown.push(queue);
            }
        }
    }

    /// Answers at once the waiters in new frames that need only the leader's acknowledgement.
    pub fn complete_leader_acks(
        &mut self,
        is_leader_ack: impl Fn(&W) -> bool,
        mut answer: impl FnMut(W, Stored<'_>),
    ) {
        let Unconfirmed { frames, fresh, .. } = &mut self.unconfirmed;
        let count = frames.len();
        for written in frames.range_mut(count.saturating_sub(std::mem::take(fresh))..) {
            for append in &mut written.appends {
                if append.waiter.as_ref().is_some_and(&is_leader_ack) {
                    append.answer(written.records.bytes(), &mut answer);
                }
            }
            // While the replicas keep up, the buffers are few and are used again.
            if count > SPARE_FRAMES {
                written.keep_only_awaited();
            }
        }
    }

    /// Refuses those who wait for replicas. Their messages stay hidden, and may survive.
    pub fn abandon_unconfirmed(&mut self, error: &AppendError) {
        for written in self.unconfirmed.frames.range_mut(self.unconfirmed.ended..) {
            let senders = written.appends.drain(..).filter_map(|append| append.waiter);
            for waiter in senders.chain(written.rows.drain(..)) {
                self.commit.refuse(waiter, error.clone());
            }
        }
    }
}
