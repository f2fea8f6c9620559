//! What the owner keeps about each group's use of a queue, such as locks and leases.
//!
//! Notes are written in the order given, and are never refused for lack of space: they wait.
//! So until the log fails, an owner that acts on a note at once is only ever ahead of it.

use std::ops::RangeInclusive;

use super::space::Claim;
use super::{Log, Refusal};
use crate::format::fact::Fact;
use crate::{Disk, GroupId, NoteKey, Now, Position, QueueId};

const MAX_STAGED_NOTES: usize = 250_000;
const LEAST_ROOM: usize = 4096;

impl<D: Disk, W> Log<D, W> {
    /// The notes that are stored, in the order of their keys.
    pub fn notes(&self) -> impl Iterator<Item = (NoteKey, &[u8])> {
        self.state.pending.notes.iter().map(|(&key, value)| (key, &**value))
    }

    pub fn notes_in(
        &self,
        keys: RangeInclusive<NoteKey>,
    ) -> impl Iterator<Item = (NoteKey, &[u8])> {
        self.state.pending.notes.range(keys).map(|(&key, value)| (key, &**value))
    }

    /// Ask before giving notes: it is what bounds them.
    pub fn takes_notes(&self) -> Result<(), Refusal> {
        let is_cramped = |_: &&Refusal| self.room(Claim::Cursors) < LEAST_ROOM;
        let no_segment = self.space.retry.cause.as_ref().filter(is_cramped);
        let stop = self.failure.as_ref().or(self.bar.as_ref());
        match stop.or(self.commit.retry.cause.as_ref()).or(no_segment) {
            Some(refusal) => Err(refusal.clone()),
            None if self.staging.notes.len() < MAX_STAGED_NOTES => Ok(()),
            None => Err(Refusal::NoSpace("the disk is not keeping up; try again shortly".into())),
        }
    }

    /// Sets a note, or with an empty value removes it.
    pub fn note(&mut self, key: NoteKey, value: &[u8]) {
        self.stage_note(Fact::Note { key, value: value.into() });
    }

    /// As [`Log::set_cursor`], but written with the notes.
    pub fn note_cursor(&mut self, queue: QueueId, group: GroupId, offset: u64, now: Now) {
        self.set_cursor(queue, group, offset, now);
        self.stage_note(Fact::Cursor { queue, group, offset });
    }

    /// Forgets a queue's offsets, notes and held messages for good. Its messages expire as usual.
    pub fn drop_queue(&mut self, queue: QueueId) {
        self.stage_note(Fact::Dropped { queue });
    }

    pub fn is_dropped(&self, queue: QueueId) -> bool {
        self.state.pending.dropped.contains(&queue)
    }

    /// `waiter` comes back from [`Log::settle`] once all notes given so far are stored.
    pub fn after_notes(&mut self, waiter: W) {
        if let Some(stop) = self.failure.as_ref().or(self.bar.as_ref().filter(|_| self.is_copy())) {
            return self.commit.refuse(waiter, stop.clone());
        }
        match self.staging.notes.back_mut() {
            Some((_, free @ None)) => *free = Some(waiter),
            // Trims only rise, so this one says nothing.
            _ => self.staging.notes.push_back((Fact::Trim { before: Position(0) }, Some(waiter))),
        }
    }

    /// As [`Log::put`], but written with the notes, for which a full disk still has room.
    pub(super) fn put_even_if_full(&mut self, key: &[u8], value: &[u8], waiter: W) {
        match self.takes_notes() {
            Ok(()) => {
                self.stage_note(Fact::Row { key: key.into(), value: value.into() });
                self.after_notes(waiter);
            }
            Err(refusal) => self.commit.refuse(waiter, refusal),
        }
    }

    pub(super) fn stage_note(&mut self, fact: Fact) {
        if self.failure.is_none() && !self.is_copy() {
            self.staging.push_note(fact);
        }
    }
}
