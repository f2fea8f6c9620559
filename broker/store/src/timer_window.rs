//! The earliest of a log's pending timers, which are all of them that memory holds.
//!
//! Invariant: it has every pending timer up to `ready`. When it runs low, the next ones are
//! gathered from the spans in memory and, by a task, from the index files.

use std::collections::BTreeMap;

use crate::index::{IndexFile, Timer};
use crate::watermark::Watermarks;
use crate::{DiskFile, Position, QueueId, TimerId};

const CAPACITY: usize = 8192;
const LOW: usize = CAPACITY / 2;

pub(crate) struct TimerWindow {
    /// The window takes only the timers that lie below this.
    pub below: Position,
    /// A recall comes just before the timer that it cancels, being shorter. Of two copies,
    /// the later one is live.
    timers: BTreeMap<(TimerId, QueueId, u32), Position>,
    /// The window takes no timer past this, which equals `ready` unless a gathering is under way.
    bound: TimerId,
    ready: TimerId,
}

/// The part of a refill that reads index files.
pub(crate) struct Gathering<F> {
    pub below: Position,
    pub after: TimerId,
    pub watermarks: Watermarks,
    pub indexes: Vec<IndexFile<F>>,
}

pub(crate) struct Gathered {
    pub below: Position,
    /// `None` if some span's timers can be had neither from its index nor from the log.
    pub found: Option<TimerWindow>,
    /// The start of an index file that is damaged.
    pub damaged: Option<Position>,
}

impl TimerWindow {
    pub(crate) fn new(below: Position) -> Self {
        Self { below, timers: BTreeMap::new(), bound: TimerId::MIN, ready: TimerId::MIN }
    }

    /// A window that knows that there are no timers.
    pub(crate) fn exhausted(below: Position) -> Self {
        Self { bound: TimerId::MAX, ready: TimerId::MAX, ..Self::new(below) }
    }

    /// Takes a timer for a refill that looks `after` another.
    pub(crate) fn offer(&mut self, timer: Timer, after: TimerId, watermarks: &Watermarks) {
        if timer.id > after && !watermarks.is_done(timer.id, timer.position) {
            self.insert(timer);
        }
    }

    pub(crate) fn insert(&mut self, timer: Timer) {
        if timer.id > self.bound || timer.position >= self.below {
            return;
        }
        let known = self.timers.entry((timer.id, timer.queue, timer.size)).or_default();
        *known = timer.position.max(*known);
        if self.timers.len() > CAPACITY
            && let Some(&(last, ..)) = self.timers.keys().next_back()
            // A timer's recalls go with it, and must not leave the window low.
            && self.timers.len() - self.timers.range((last, QueueId(0), 0)..).count() >= LOW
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

    /// The timers that are known to be the earliest, in order.
    pub(crate) fn ready(&self) -> impl Iterator<Item = Timer> {
        self.iter().take_while(|timer| timer.id <= self.ready)
    }

    /// Removes those up to `through` that are done.
    pub(crate) fn forget(&mut self, through: TimerId, watermarks: &Watermarks) {
        let covered = self.iter().take_while(|timer| timer.id <= through);
        let done: Vec<_> = covered.filter(|t| watermarks.is_done(t.id, t.position)).collect();
        done.iter().for_each(|t| _ = self.timers.remove(&(t.id, t.queue, t.size)));
    }

    pub(crate) fn may_have_through(&self, due: i64) -> bool {
        self.ready < TimerId { due, ..TimerId::MAX }
            || self.iter().next().is_some_and(|timer| timer.id.due <= due)
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.ready == TimerId::MAX && self.timers.is_empty()
    }

    pub(crate) fn runs_low(&self) -> bool {
        self.ready < TimerId::MAX && self.timers.len() < LOW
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
    /// `replay` finds a damaged index's timers in the log, since on a full disk the index
    /// cannot be rebuilt. Blocks.
    pub(crate) fn run(mut self, replay: impl Fn(Position) -> Option<Vec<Timer>>) -> Gathered {
        let (below, mut damaged) = (self.below, None);
        let mut found = TimerWindow::exhausted(below);
        self.indexes.sort_by_key(|index| index.header.timers.first_due);
        for index in &self.indexes {
            if index.header.timers.first_due > found.bound.due {
                break;
            }
            let after = self.after.max(self.watermarks.done_below(index.header.tip.end));
            let mut take = |timer: Timer| {
                found.offer(timer, after, &self.watermarks);
                timer.id <= found.bound
            };
            if index.timers_after(after, &mut take).is_err() {
                damaged = Some(index.header.start);
                let Some(timers) = replay(index.header.start) else {
                    return Gathered { below, found: None, damaged };
                };
                timers.into_iter().for_each(|timer| _ = take(timer));
            }
        }
        Gathered { below, found: Some(found), damaged }
    }
}
