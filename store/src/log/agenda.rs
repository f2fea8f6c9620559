//! Delivering held messages when their time or their commit comes, and moving them out of
//! the segments that a trim is waiting for.
//!
//! Both go in batches, one at a time: choose, fetch by a chore, and write the copies in one
//! frame with the facts that end the originals. So a crash leaves each message exactly once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::staging::{Append, Batch, Kind};
use super::{Log, Refusal};
use crate::chore::Task;
use crate::fetch::{Copies, Wanted};
use crate::format::fact::Fact;
use crate::index::Timer;
use crate::pending::{Mark, Pending};
use crate::window::{Gathering, Window};
use crate::{Disk, Now, Position, QueueId, TimerId, segment};

/// Small enough for any segment, and to leave most of each frame to sends.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_ITEMS: usize = 1024;
/// The longest sleep before a timer, and so the most that a step of the clock delays one.
const CLOCK_CHECK: Duration = Duration::from_millis(500);
const REBUILD_CHECK: Duration = Duration::from_millis(100);

/// What the agenda has done since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeldCounts {
    pub delivered: u64,
    pub moved: u64,
    pub damaged: u64,
}

/// A batch whose items are still to be fetched.
struct Plan<W> {
    moves: bool,
    items: Vec<(QueueId, Position, u32, Option<W>)>,
    bytes: usize,
    facts: Vec<Fact>,
    rollbacks: Vec<W>,
}

impl<W> Plan<W> {
    fn new(moves: bool) -> Self {
        Self { moves, items: Vec::new(), bytes: 0, facts: Vec::new(), rollbacks: Vec::new() }
    }

    /// An item of any size fits in an empty batch.
    fn has_room(&self, size: u32) -> bool {
        self.facts.len() < BATCH_ITEMS
            && (self.items.is_empty() || self.bytes + size as usize <= BATCH_BYTES)
    }

    fn add(&mut self, queue: QueueId, position: Position, size: u32, waiter: Option<W>) {
        self.items.push((queue, position, size, waiter));
        self.bytes += size as usize;
    }

    /// Takes timers in order while they are `wanted`. Returns the last that it dealt with.
    fn add_timers(
        &mut self,
        window: &mut Window,
        pending: &Pending,
        wanted: impl Fn(TimerId) -> bool,
    ) -> Option<TimerId> {
        let mut last = None;
        for _ in 0..BATCH_ITEMS {
            let Some(first) = window.first().filter(|t| wanted(t.id) && self.has_room(t.size))
            else {
                break;
            };
            let mut recall: Option<Timer> = None;
            while let Some(timer) = window.pop(first.id) {
                if pending.marks.is_done(timer.id, timer.position)
                    || pending.dropped.contains(&timer.queue)
                    || recall.take_if(|recall| recall.queue == timer.queue).is_some()
                {
                    continue;
                }
                // A recall that has not met its timer moves too, to meet it later.
                if let Some(unmet) = recall.take().filter(|_| self.moves) {
                    self.add(unmet.queue, unmet.position, unmet.size, None);
                }
                match timer.is_recall() {
                    true => recall = Some(timer),
                    false => self.add(timer.queue, timer.position, timer.size, None),
                }
            }
            if let Some(unmet) = recall.filter(|_| self.moves) {
                self.add(unmet.queue, unmet.position, unmet.size, None);
            }
            last = Some(first.id);
        }
        last
    }
}

pub(super) struct Agenda<W> {
    pub soon: Window,
    /// The timers in the segments that a trim waits for.
    leaving: Option<Window>,
    is_gathering: bool,
    gather_after: Option<Instant>,
    /// Recalls on their way to the log, which their timers must wait for.
    pub recalling: BTreeMap<TimerId, u32>,
    /// The origin, whether to commit, and who asked.
    pub decisions: VecDeque<(Position, bool, W)>,
    /// The origins in `decisions`, and in the batch under way.
    pub decided: BTreeSet<Position>,
    fetching: Option<Plan<W>>,
    /// The facts of the batch under way, until its frame is applied.
    under_way: Option<Vec<Fact>>,
    last_moved: bool,
    pub counts: HeldCounts,
}

impl<W> Agenda<W> {
    pub(super) fn new() -> Self {
        Self {
            soon: Window::new(Position::LIMIT),
            leaving: None,
            is_gathering: false,
            gather_after: None,
            recalling: BTreeMap::new(),
            decisions: VecDeque::new(),
            decided: BTreeSet::new(),
            fetching: None,
            under_way: None,
            last_moved: false,
            counts: HeldCounts::default(),
        }
    }

    pub(super) fn is_delivering(&self, id: TimerId) -> bool {
        let covers = |fact: &Fact| matches!(fact, Fact::Mark(m) if !m.moved && id <= m.through);
        self.under_way.iter().flatten().any(covers)
    }

    pub(super) fn batch_written(&mut self) {
        for fact in self.under_way.take().into_iter().flatten() {
            if let Fact::Ended { origin } = fact {
                self.decided.remove(&origin);
            }
        }
    }

    pub(super) fn deadline(&self, now: Now) -> Option<Instant> {
        let wait = |timer: Timer| u64::try_from(timer.id.due.saturating_sub(now.unix_millis)).ok();
        let wait = self.soon.first().and_then(wait).map(Duration::from_millis);
        let timer = wait.map(|wait| now.instant + wait.min(CLOCK_CHECK));
        [timer, self.gather_after].into_iter().flatten().filter(|&at| at > now.instant).min()
    }

    /// Everyone who waits for a decision that has no frame yet.
    pub(super) fn take_waiters(&mut self) -> impl Iterator<Item = W> {
        let planned = self.fetching.take().into_iter().flat_map(|plan| {
            plan.items.into_iter().filter_map(|(.., waiter)| waiter).chain(plan.rollbacks)
        });
        planned.chain(self.decisions.drain(..).map(|(.., waiter)| waiter))
    }
}

impl<D: Disk, W> Log<D, W> {
    pub fn held_counts(&self) -> HeldCounts {
        self.agenda.counts
    }

    /// Whether nothing below `before` is held any more. If something is, it is moved.
    pub(super) fn vacate(&mut self, before: Position) -> bool {
        let agenda = &mut self.agenda;
        if agenda.leaving.as_ref().is_none_or(|window| window.below != before) {
            agenda.leaving = Some(Window::new(before));
        }
        let is_moving = agenda.under_way.is_some() && agenda.last_moved;
        let has_half = || self.state.pending.halves.values().any(|half| half.position < before);
        let is_vacated = |window: &mut Window| window.is_exhausted() && !is_moving && !has_half();
        agenda.leaving.take_if(is_vacated).is_some()
    }

    /// Tops a window up. Without index files to read, that is done at once.
    pub(super) fn poll_gathering(&mut self, now: Instant) -> Option<Task<D::File>> {
        let agenda = &mut self.agenda;
        if agenda.is_gathering || self.closing || agenda.gather_after.is_some_and(|at| now < at) {
            return None;
        }
        let (marks, trimmed) = (&self.state.pending.marks, self.state.trimmed);
        let windows = std::iter::once(&mut agenda.soon).chain(&mut agenda.leaving);
        for window in windows.filter(|window| window.runs_low()) {
            let (after, below) = (window.open(), window.below);
            let spans = self.unwritten.iter().map(|checkpoint| &checkpoint.span);
            for &timer in spans.chain([&self.state.span]).flat_map(|span| &span.timers) {
                if timer.id > after && !marks.is_done(timer.id, timer.position) {
                    window.insert(timer);
                }
            }
            let indexes = self.indexes.iter().filter(|index| {
                let after = after.max(marks.done_below(index.header.tip.end));
                (trimmed..below).contains(&index.header.start)
                    && index.header.timers.may_have_after(after)
            });
            let indexes = indexes.cloned().collect();
            let gathering = Gathering { below, after, marks: marks.clone(), indexes };
            if !gathering.indexes.is_empty() {
                agenda.is_gathering = true;
                return Some(Task::Gather(gathering));
            }
            window.close(gathering.run().ok());
        }
        None
    }

    pub(super) fn gathered(
        &mut self,
        below: Position,
        found: Result<Window, Position>,
        now: Instant,
    ) {
        if let Err(index) = found {
            self.index_is_damaged(index);
        }
        let agenda = &mut self.agenda;
        agenda.is_gathering = false;
        agenda.gather_after = found.is_err().then(|| now + REBUILD_CHECK);
        let mut windows = std::iter::once(&mut agenda.soon).chain(&mut agenda.leaving);
        if let Some(window) = windows.find(|window| window.below == below) {
            window.close(found.ok());
        }
    }

    /// Starts the next batch. Deliveries and moves take turns, so neither starves.
    pub(super) fn poll_batch(&mut self, now: Now) -> Option<Task<D::File>> {
        let has_stopped = matches!(self.gate, Some(Refusal::Failed(_))) || self.closing;
        if self.agenda.under_way.is_some() || has_stopped {
            return None;
        }
        let plan = match self.agenda.last_moved {
            true => self.plan_delivery(now).or_else(|| self.plan_move()),
            false => self.plan_move().or_else(|| self.plan_delivery(now)),
        }?;
        let wanted = plan.items.iter().map(|&(_, position, size, _)| Wanted {
            segment: segment::holding(&self.segments, position).cloned(),
            position,
            size: size as usize,
        });
        let task = Task::Fetch { wanted: wanted.collect(), moves: plan.moves };
        (self.agenda.last_moved, self.agenda.under_way) = (plan.moves, Some(plan.facts.clone()));
        self.agenda.fetching = Some(plan);
        Some(task)
    }

    fn plan_delivery(&mut self, now: Now) -> Option<Plan<W>> {
        let Agenda { soon, recalling, decisions, .. } = &mut self.agenda;
        let (pending, mut plan) = (&self.state.pending, Plan::new(false));
        let is_due = |id: TimerId| id.due <= now.unix_millis && !recalling.contains_key(&id);
        // Commits leave room for timers that are due, and the other way round.
        let has_timers = soon.first().is_some_and(|first| is_due(first.id));
        while let Some(&(origin, commits, _)) = decisions.front() {
            let half = pending.halves.get(&origin).filter(|_| commits);
            if !plan.has_room(half.map_or(0, |half| half.size))
                || has_timers
                    && (plan.bytes > BATCH_BYTES / 2 || plan.facts.len() > BATCH_ITEMS / 2)
            {
                break;
            }
            let (.., waiter) = decisions.pop_front().expect("it has a front");
            plan.facts.push(Fact::Ended { origin });
            match half {
                Some(half) => plan.add(half.queue, half.position, half.size, Some(waiter)),
                None => plan.rollbacks.push(waiter),
            }
        }
        let mark = |through| Fact::Mark(Mark { below: self.state.tip.end, through, moved: false });
        let last = plan.add_timers(soon, pending, is_due);
        plan.facts.extend(last.map(mark));
        (!plan.facts.is_empty()).then_some(plan)
    }

    fn plan_move(&mut self) -> Option<Plan<W>> {
        let (window, pending) = (self.agenda.leaving.as_mut()?, &self.state.pending);
        let (below, mut plan) = (window.below, Plan::new(true));
        let last = plan.add_timers(window, pending, |_| true);
        plan.facts.extend(last.map(|through| Fact::Mark(Mark { below, through, moved: true })));
        if window.is_exhausted() {
            for half in pending.halves.values().filter(|half| half.position < below) {
                if !plan.has_room(half.size) {
                    break;
                }
                plan.add(half.queue, half.position, half.size, None);
            }
        }
        (!plan.facts.is_empty() || !plan.items.is_empty()).then_some(plan)
    }

    pub(super) fn fetched(&mut self, Copies { bytes, places }: Copies) {
        let Some(mut plan) = self.agenda.fetching.take_if(|_| !self.closing) else {
            return;
        };
        let kind = if plan.moves { Kind::Moved } else { Kind::Released };
        let mut appends = Vec::with_capacity(places.len());
        for ((queue, position, _, waiter), place) in plan.items.into_iter().zip(places) {
            match place {
                Ok(bytes) => appends.push(Append { queue, kind, bytes, count: 0, waiter }),
                Err(loss) => {
                    tracing::error!("{loss}");
                    self.agenda.counts.damaged += 1;
                    let mut halves = self.state.pending.halves.iter();
                    let half = halves.find(|(_, half)| half.position == position);
                    plan.facts.extend(half.map(|(&origin, _)| Fact::Ended { origin }));
                    if let Some(waiter) = waiter {
                        self.commit.refuse(waiter, Refusal::Damaged(loss.into()));
                    }
                }
            }
        }
        let (facts, waiters) = (plan.facts, plan.rollbacks);
        self.staging.batch = Some(Batch { moves: plan.moves, bytes, appends, facts, waiters });
    }
}
