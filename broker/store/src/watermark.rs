//! Which timers are done.
//!
//! Timers themselves are in the index, so that any number of them takes no memory. They are
//! dealt with in order, so a few [`Watermark`]s tell the pending from the done.

use crate::Position;

/// Names a timer, and gives timers their order: by time, and then as they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId {
    pub due: i64,
    /// Where the timer's record was first stored.
    pub origin: Position,
}

impl TimerId {
    pub(crate) const MIN: Self = Self { due: i64::MIN, origin: Position(0) };
    pub(crate) const MAX: Self = Self { due: i64::MAX, origin: Position::LIMIT };

    pub(crate) fn previous(self) -> Self {
        match self.origin.0.checked_sub(1) {
            Some(origin) => Self { origin: Position(origin), ..self },
            None => Self { due: self.due.saturating_sub(1), ..Self::MAX },
        }
    }
}

/// Every timer that lies `below` a position, up to and including `through`, is done with.
///
/// The position is what makes a step of the clock harmless: a timer that is stored later is
/// pending, however early its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Watermark {
    pub below: Position,
    pub through: TimerId,
    /// The timers were copied to the head of the log, and not delivered.
    pub moved: bool,
}

impl Watermark {
    /// The least that says that this timer has been delivered.
    pub(crate) fn delivery(id: TimerId) -> Self {
        Self { below: id.origin + 1, through: id, moved: false }
    }

    pub(crate) fn implies(&self, other: &Self) -> bool {
        self.below >= other.below && self.through >= other.through && (other.moved || !self.moved)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Watermarks(Vec<Watermark>);

impl Watermarks {
    pub(crate) fn insert(&mut self, watermark: Watermark) {
        if !self.imply(&watermark) {
            self.0.retain(|known| !watermark.implies(known));
            self.0.push(watermark);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Watermark> {
        self.0.iter().copied()
    }

    pub(crate) fn imply(&self, watermark: &Watermark) -> bool {
        self.0.iter().any(|known| known.implies(watermark))
    }

    /// The last timer that is done, among all of those that lie below `end`.
    pub(crate) fn done_below(&self, end: Position) -> TimerId {
        let covering = self.0.iter().filter(|watermark| watermark.below >= end);
        covering.map(|watermark| watermark.through).max().unwrap_or(TimerId::MIN)
    }

    /// Whether the copy of a timer at `position` is done with.
    pub(crate) fn is_done(&self, id: TimerId, position: Position) -> bool {
        id <= self.done_below(position + 1)
    }

    pub(crate) fn is_delivered(&self, id: TimerId) -> bool {
        self.imply(&Watermark::delivery(id))
    }
}
