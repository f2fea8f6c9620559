//! The receiving end of a link: it passes bytes to the copy, and says how far that has got.

use std::ops::Range;
use std::time::{Duration, Instant};

use ringmq_store::{AckStatus, Disk, GroupId, Log, Position, QueueId, QueueOffset};

use crate::wire::{LinkError, Message, Reader};

/// A ping is answered, as a sign of life, unless an acknowledgement went within this time.
const ANSWER_AFTER: Duration = Duration::from_millis(100);
/// A master that is heard this long after it was sent an offset has stored that.
const OFFSET_STORED_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Source {
    pub reader: Reader,
    pub heard_at: Instant,
    /// Where the source's log ends, once it has said.
    pub end: Option<Position>,
    confirmed: Position,
    /// The segment of the bytes that are coming, the position of the next, and how many are left.
    coming: (Range<Position>, Position, usize),
    /// The last acknowledgement, and the highest credit so far.
    told: Option<(Position, Position, Instant)>,
    is_pinged: bool,
    /// The copy's own offsets that are on their way, how many have been sent, and when the last.
    offsets: Vec<(QueueId, GroupId, QueueOffset)>,
    offsets_sent: (usize, Instant),
}

impl Source {
    pub(crate) fn new(session: u64, now: Instant) -> Self {
        Self {
            reader: Reader::new(session),
            heard_at: now,
            end: None,
            confirmed: Position(0),
            coming: Default::default(),
            told: None,
            is_pinged: false,
            offsets: Vec::new(),
            offsets_sent: (0, now),
        }
    }

    pub(crate) fn receive<D: Disk, W>(
        &mut self,
        mut bytes: &[u8],
        log: &mut Log<D, W>,
        now: Instant,
    ) -> Result<(), LinkError> {
        self.heard_at = now;
        while !bytes.is_empty() {
            if let (segment, position, left @ 1..) = &mut self.coming {
                let (part, rest) = bytes.split_at(bytes.len().min(*left));
                log.receive(segment, *position, part);
                (*position, *left, bytes) =
                    (*position + part.len() as u64, *left - part.len(), rest);
                continue;
            }
            match self.reader.next(&mut bytes)? {
                Some(Message::Bytes { segment, position, len: 0 }) => {
                    log.receive(&segment, position, &[]);
                }
                Some(Message::Bytes { segment, position, len }) => {
                    if self.told.is_none_or(|(_, credit, _)| position + len.into() > credit) {
                        return Err(LinkError::Breach("it sent more than it had credit for"));
                    }
                    self.coming = (segment, position, len as usize);
                }
                Some(Message::Status { end, confirmed, next_segment }) => {
                    (self.end, self.confirmed, self.is_pinged) = (Some(end), confirmed, true);
                    log.has_spare(&next_segment);
                }
                Some(_) => return Err(LinkError::Breach("a source sent what only a copy may")),
                None => {}
            }
        }
        Ok(())
    }

    /// `passes_offsets` is false unless the source is the master.
    pub(crate) fn next<D: Disk, W>(
        &mut self,
        log: &mut Log<D, W>,
        passes_offsets: bool,
        now: Instant,
    ) -> Result<Option<Message>, LinkError> {
        if let Some(mismatch) = log.mismatch() {
            return Err(LinkError::Mismatch(mismatch));
        }
        log.confirm(self.confirmed, AckStatus::Replicated);
        if passes_offsets && let Some(offset) = self.next_offset(log, now) {
            return Ok(Some(offset));
        }
        let (stored, credit) = (log.end(), log.credit());
        let is_pinged = std::mem::take(&mut self.is_pinged);
        let is_news = self.told.is_none_or(|(told, granted, at)| {
            // More credit can wait for the write that is under way, unless there is none.
            stored > told
                || credit > granted && !log.is_writing()
                || is_pinged && now - at >= ANSWER_AFTER
        });
        if !is_news || log.failure().is_some() {
            return Ok(None);
        }
        let credit = self.told.map_or(credit, |(_, granted, _)| granted.max(credit));
        self.told = Some((stored, credit, now));
        Ok(Some(Message::Ack { stored, credit }))
    }

    /// The copy keeps each offset until it is stored, since the master may be gone with its link
    /// open.
    fn next_offset<D: Disk, W>(&mut self, log: &mut Log<D, W>, now: Instant) -> Option<Message> {
        let (count, at) = &mut self.offsets_sent;
        if *count == self.offsets.len() {
            if *count > 0 && self.heard_at < *at + OFFSET_STORED_AFTER {
                return None;
            }
            for &(queue, group, offset) in &self.offsets {
                log.forget_unreplicated_offset(queue, group, offset);
            }
            (self.offsets, *count) = (log.unreplicated_offsets(), 0);
        }
        let &(queue, group, offset) = self.offsets.get(*count)?;
        (*count, *at) = (*count + 1, now);
        Some(Message::Offset { queue, group, offset })
    }
}
