//! The earliest of a log's pending timers, which are all of them that memory holds.
//!
//! Invariant: it has every pending timer up to `ready`. When it runs low, the next ones are
//! gathered from the spans in memory and, by a chore, from the index files.

use std::collections::BTreeMap;

use crate::index::{IndexFile, Timer};
use crate::pending::Marks;
use crate::{DiskFile, Position, QueueId, TimerId};

const CAPACITY: usize = 8192;

pub(crate) struct Window {
    /// It takes only the timers that lie below this.
    pub below: Position,
    /// A recall comes just before the timer that it cancels, being shorter. Of two copies,
    /// the later one is live.
    timers: BTreeMap<(TimerId, QueueId, u32), Position>,
    /// It takes none past this. That is `ready` too, unless a gathering is under way.
    bound: TimerId,
    ready: TimerId,
}

/// The part of a refill that reads index files.
pub(crate) struct Gathering<F> {
    pub below: Position,
    pub after: TimerId,
    pub marks: Marks,
    pub indexes: Vec<IndexFile<F>>,
}

impl Window {
    pub(crate) fn new(below: Position) -> Self {
        Self { below, timers: BTreeMap::new(), bound: TimerId::MIN, ready: TimerId::MIN }
    }

    pub(crate) fn insert(&mut self, timer: Timer) {
        if timer.id > self.bound || timer.position >= self.below {
            return;
        }
        let known = self.timers.entry((timer.id, timer.queue, timer.size)).or_default();
        *known = timer.position.max(*known);
        if self.timers.len() > CAPACITY
            && let Some(((first, ..), (last, ..))) =
                self.timers.keys().next().zip(self.timers.keys().next_back())
            && first < last
        {
            self.narrow(last.previous());
        }
    }

    fn narrow(&mut self, bound: TimerId) {
        (self.bound, self.ready) = (self.bound.min(bound), self.ready.min(bound));
        while let Some(last) = self.timers.last_entry().filter(|last| last.key().0 > bound) {
            last.remove();
        }
    }

    fn iter(&self) -> impl Iterator<Item = Timer> {
        let timer = |(&(id, queue, size), &position)| Timer { id, queue, size, position };
        self.timers.iter().map(timer)
    }

    /// The earliest timer, if it is known to be that.
    pub(crate) fn first(&self) -> Option<Timer> {
        self.iter().next().filter(|first| first.id <= self.ready)
    }

    /// Takes the earliest, if it is a copy or a recall of the timer `id`.
    pub(crate) fn pop(&mut self, id: TimerId) -> Option<Timer> {
        let first = self.first().filter(|first| first.id == id)?;
        self.timers.pop_first().map(|_| first)
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.ready == TimerId::MAX && self.timers.is_empty()
    }

    pub(crate) fn runs_low(&self) -> bool {
        self.ready < TimerId::MAX && self.timers.len() < CAPACITY / 2
    }

    /// Starts a refill, and returns the timer after which it must look.
    pub(crate) fn open(&mut self) -> TimerId {
        self.bound = TimerId::MAX;
        self.ready
    }

    /// Ends a refill with what the index files have, or with nothing gained if that is unknown.
    pub(crate) fn close(&mut self, gathered: Option<Self>) {
        self.narrow(gathered.as_ref().map_or(self.ready, |gathered| gathered.bound));
        gathered.iter().flat_map(Self::iter).for_each(|timer| self.insert(timer));
        self.ready = self.bound;
    }
}

impl<F: DiskFile> Gathering<F> {
    /// The error is the start of an index file that is damaged. Blocks, if there are files.
    pub(crate) fn run(mut self) -> Result<Window, Position> {
        let mut found = Window::new(self.below);
        found.open();
        self.indexes.sort_by_key(|index| index.header.timers.first_due);
        for index in &self.indexes {
            if index.header.timers.first_due > found.bound.due {
                break;
            }
            let after = self.after.max(self.marks.done_below(index.header.tip.end));
            let take = |timer: Timer| {
                if !self.marks.is_done(timer.id, timer.position) {
                    found.insert(timer);
                }
                timer.id <= found.bound
            };
            index.timers_after(after, take).map_err(|_| index.header.start)?;
        }
        Ok(found)
    }
}
