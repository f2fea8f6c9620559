//! Delivering held messages when their time or their commit comes, and moving them out of
//! the segments that a trim is waiting for.
//!
//! Both go in batches, one at a time: choose, fetch by a task, and write the copies in one
//! frame with the metadata that ends the originals. So a crash leaves each message exactly once.
//! Timers stay in their window until that frame is written, so a batch can be withdrawn.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::plan::{Chosen, ItemKind, Plan};
use super::staging::{Append, Batch, Kind};
use super::{Log, Retry};
use crate::fetch::{Failure, FetchItem, HeldCopies};
use crate::format::held::{Hold, Item};
use crate::format::metadata::Metadata;
use crate::index::Timer;
use crate::task::TaskKind;
use crate::timer_window::{Gathered, Gathering, TimerWindow};
use crate::watermark::{Watermark, Watermarks};
use crate::{AppendError, Disk, Now, Position, TimerId, segment};

/// The longest sleep before a timer, and so the most that a step of the clock delays one.
const CLOCK_CHECK: Duration = Duration::from_millis(500);

/// What has become of held messages since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeldCounts {
    pub delivered: u64,
    pub moved: u64,
    pub damaged: u64,
}

#[derive(Clone, Copy)]
enum Turn {
    Timers,
    Decisions,
    Moves,
}

pub(super) struct Scheduler<W> {
    pub upcoming: TimerWindow,
    /// The timers in the segments that a trim waits for.
    moving: Option<TimerWindow>,
    is_gathering: bool,
    gather_after: Option<Instant>,
    /// Recalls on their way to the log, which their timers must wait for.
    pub recalling: BTreeMap<TimerId, u32>,
    /// The origin, whether to commit, and who asked.
    pub decisions: VecDeque<(Position, bool, W)>,
    /// The origins in `decisions`, and in the batch under way.
    pub decided: BTreeSet<Position>,
    fetching: Option<(Turn, Plan<W>)>,
    /// The metadata of the batch under way, until its frame is applied.
    under_way: Option<Vec<Metadata>>,
    /// Whichever turn has had a batch goes last, so none starves.
    turns: [Turn; 3],
    /// For each [`Turn`]: its last batch could not be read, so the next must wait.
    retries: [Retry; 3],
    /// Timers are due, and wait for room on the disk.
    lacks_room: bool,
    /// The earliest time among the timers that are on their way to the log.
    pub earliest_unwritten: Option<i64>,
    pub counts: HeldCounts,
}

impl<W> Scheduler<W> {
    pub(super) fn new() -> Self {
        Self {
            upcoming: TimerWindow::new(Position::LIMIT),
            moving: None,
            is_gathering: false,
            gather_after: None,
            recalling: BTreeMap::new(),
            decisions: VecDeque::new(),
            decided: BTreeSet::new(),
            fetching: None,
            under_way: None,
            turns: [Turn::Timers, Turn::Decisions, Turn::Moves],
            retries: Default::default(),
            lacks_room: false,
            earliest_unwritten: None,
            counts: HeldCounts::default(),
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.under_way.is_some() || !self.decisions.is_empty()
    }

    pub(super) fn is_delivering(&self, id: TimerId) -> bool {
        let covers = |record: &Metadata| matches!(record, Metadata::Watermark(m) if m.implies(&Watermark::delivery(id)));
        self.under_way.iter().flatten().any(covers)
    }

    /// A recall has been stored or refused, so its timer need wait for it no longer.
    pub(super) fn recall_ended(&mut self, mut item: &[u8]) {
        if let Ok(Item { hold: Hold::Timer { due }, origin, .. }) = Item::take(&mut item)
            && let Entry::Occupied(mut count) = self.recalling.entry(TimerId { due, origin })
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// The batch under way has been written, or withdrawn.
    pub(super) fn end_batch(&mut self, watermarks: &Watermarks) {
        for record in self.under_way.take().into_iter().flatten() {
            match record {
                Metadata::Ended { origin } => _ = self.decided.remove(&origin),
                Metadata::Watermark(Watermark { through, moved, .. }) => {
                    let window =
                        if moved { self.moving.as_mut() } else { Some(&mut self.upcoming) };
                    window.into_iter().for_each(|window| window.forget(through, watermarks));
                }
                _ => {}
            }
        }
    }

    pub(super) fn deadline(&self, now: Now) -> Option<Instant> {
        let wait = |timer: Timer| u64::try_from(timer.id.due.saturating_sub(now.unix_millis)).ok();
        let wait = self.upcoming.ready().next().and_then(wait).map(Duration::from_millis);
        let timer = wait.map(|wait| now.instant + wait.min(CLOCK_CHECK));
        let retries = self.retries.iter().map(|retry| retry.at);
        [timer, self.gather_after]
            .into_iter()
            .chain(retries)
            .flatten()
            .filter(|&at| at > now.instant)
            .min()
    }
}

impl<D: Disk, W> Log<D, W> {
    pub fn held_counts(&self) -> HeldCounts {
        self.scheduler.counts
    }

    /// Whether nothing below `before` is held any more. If something is, it is moved.
    pub(super) fn move_held_below(&mut self, before: Position) -> bool {
        let moving = &mut self.scheduler.moving;
        moving.get_or_insert_with(|| TimerWindow::new(before));
        let has_half = || self.state.pending.halves.values().any(|half| half.position < before);
        moving.take_if(|window| window.is_exhausted() && !has_half()).is_some()
    }

    /// Tops a window up. Without index files to read, that is done at once.
    pub(super) fn poll_gathering(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        let scheduler = &mut self.scheduler;
        if scheduler.is_gathering
            || self.closing
            || scheduler.gather_after.is_some_and(|at| now < at)
        {
            return None;
        }
        let (watermarks, trimmed) = (&self.state.pending.watermarks, self.state.trimmed);
        let windows = std::iter::once(&mut scheduler.upcoming).chain(&mut scheduler.moving);
        for window in windows.filter(|window| window.runs_low()) {
            let (after, below) = (window.open(), window.below);
            let spans = self.unwritten.iter().map(|checkpoint| &checkpoint.span);
            for &timer in spans.chain([&self.state.span]).flat_map(|span| &span.timers) {
                window.offer(timer, after, watermarks);
            }
            let indexes = self.indexes.iter().filter(|index| {
                (trimmed..below).contains(&index.header.start)
                    && index.may_have_after(after, watermarks)
            });
            let indexes: Vec<_> = indexes.cloned().collect();
            if !indexes.is_empty() {
                scheduler.is_gathering = true;
                let gathering = Gathering { below, after, watermarks: watermarks.clone(), indexes };
                return Some(TaskKind::Gather(gathering, self.source(self.indexes.len() - 1)));
            }
            window.close(Some(TimerWindow::exhausted(below)));
        }
        None
    }

    pub(super) fn gathered(&mut self, Gathered { below, found, damaged }: Gathered, now: Instant) {
        damaged.into_iter().for_each(|index| self.index_is_damaged(index));
        let scheduler = &mut self.scheduler;
        scheduler.is_gathering = false;
        scheduler.gather_after = found.is_none().then(|| now + Retry::PAUSE);
        let mut windows = std::iter::once(&mut scheduler.upcoming).chain(&mut scheduler.moving);
        if let Some(window) = windows.find(|window| window.below == below) {
            window.close(found);
        }
    }

    /// Starts the next batch, after withdrawing one that is in the way.
    pub(super) fn poll_batch(&mut self, now: Now) -> Option<TaskKind<D::File>> {
        let no_space = self.space.retry.cause.as_ref().or(self.flusher.index_retry.cause.as_ref());
        // What is held stays so, and must not keep a full disk from closing.
        if let Some(error) = self.stop_cause().or(no_space.filter(|_| self.closing)).cloned() {
            self.refuse_decisions(&error);
            return None;
        }
        // A delivery that waits for space must not hold up the trim that would make some.
        let only_moves = no_space.filter(|_| self.scheduler.moving.is_some()).cloned();
        if let Some(error) = &only_moves
            && self.staging.batch.as_ref().is_some_and(|batch| !batch.moves)
        {
            self.withdraw_batch(error);
        }
        if self.scheduler.under_way.is_some() {
            return None;
        }
        let delivers = only_moves.is_none();
        let (index, plan) =
            self.scheduler.turns.into_iter().enumerate().find_map(|(index, turn)| {
                let mut plan = Plan::new(matches!(turn, Turn::Moves), self.largest_append());
                match turn {
                    _ if !self.scheduler.retries[turn as usize].is_due(now.instant) => {}
                    Turn::Timers if delivers && !self.closing => self.plan_timers(&mut plan, now),
                    Turn::Decisions if delivers => self.plan_decisions(&mut plan),
                    Turn::Moves if !self.closing => self.plan_moves(&mut plan),
                    _ => {}
                }
                (!plan.is_empty()).then_some((index, plan))
            })?;
        let turn = self.scheduler.turns[index];
        self.scheduler.turns[index..].rotate_left(1);
        let wanted =
            plan.items.iter().map(|&Chosen { queue, position, size, what, .. }| FetchItem {
                segment: segment::holding(&self.segments, position).cloned(),
                position,
                size: size as usize,
                recall: if let ItemKind::Recall(id) = what { Some((queue, id)) } else { None },
            });
        let task = TaskKind::Fetch { wanted: wanted.collect(), moves: plan.moves };
        self.scheduler.under_way = Some(plan.metadata.clone());
        self.scheduler.fetching = Some((turn, plan));
        Some(task)
    }

    fn plan_timers(&mut self, plan: &mut Plan<W>, now: Now) {
        let Scheduler { upcoming, recalling, .. } = &self.scheduler;
        let is_due = |id: TimerId| id.due <= now.unix_millis && !recalling.contains_key(&id);
        plan.add_timers(upcoming, &self.state.pending, self.state.tip.end, is_due);
        if plan.is_empty() {
            return;
        }
        let lacks_room = !self.can_afford(plan.bytes);
        if !std::mem::replace(&mut self.scheduler.lacks_room, lacks_room) && lacks_room {
            tracing::warn!("the timers of log {} wait for space on its disk", self.dir.id);
        }
        if lacks_room {
            *plan = Plan::new(false, 0);
        }
    }

    fn plan_decisions(&mut self, plan: &mut Plan<W>) {
        while let Some(&(origin, commits, _)) = self.scheduler.decisions.front() {
            let half = self.state.pending.halves.get(&origin).filter(|_| commits);
            if !plan.reserve(half.map_or(0, |half| half.size as usize)) {
                break;
            }
            let (.., waiter) = self.scheduler.decisions.pop_front().expect("it has a front");
            plan.metadata.push(Metadata::Ended { origin });
            match half {
                Some(half) => plan.add_half(origin, half, Some(waiter)),
                None if commits => {
                    let loss = "the half message is gone: it was damaged, or its topic deleted";
                    self.commit.refuse(waiter, AppendError::Damaged(loss.into()));
                }
                None => plan.rollbacks.push(waiter),
            }
        }
    }

    fn plan_moves(&self, plan: &mut Plan<W>) {
        let Some(window) = &self.scheduler.moving else {
            return;
        };
        let pending = &self.state.pending;
        plan.add_timers(window, pending, window.below, |_| true);
        if window.is_exhausted() {
            for (&origin, half) in pending.halves.iter().filter(|(_, h)| h.position < window.below)
            {
                if !plan.reserve(half.size as usize) {
                    break;
                }
                plan.add_half(origin, half, None);
            }
        }
    }

    pub(super) fn fetched(&mut self, HeldCopies { bytes, ranges }: HeldCopies, now: Instant) {
        let (turn, Plan { moves, items, mut metadata, rollbacks, .. }) =
            self.scheduler.fetching.take().expect("a fetch was asked for");
        // Ending a damaged item here would end a replica's intact copy too.
        let may_be_elsewhere = self.unconfirmed.is_required;
        let ranges = Vec::from_iter(items.iter().zip(ranges).map(|(item, range)| match range {
            Err(Failure::Damaged(_)) if may_be_elsewhere && self.span_at(item.position).is_some() => {
                let (position, log) = (item.position, self.dir.id);
                Err(Failure::Unreadable(format!(
                    "a delayed or transactional message at position {position} of log {log} is damaged; see `ringmq doctor`"
                )))
            }
            range => range,
        }));
        let is_pending = |log: &Self, item: &Chosen<W>| !log.is_given_up(item.position);
        let unreadable = items.iter().zip(&ranges).find_map(|(item, range)| match range {
            Err(Failure::Unreadable(cause)) if is_pending(self, item) => Some((item, cause)),
            _ => None,
        });
        match (unreadable, turn) {
            (None, _) => self.scheduler.retries[turn as usize].succeeded(),
            (Some(_), Turn::Decisions) => {}
            // One watermark ends all timers up to a time, so none of them can be left out.
            (Some((item, cause)), Turn::Timers | Turn::Moves) => {
                self.suspect(item.position);
                self.scheduler.retries[turn as usize].failed(cause, now);
                return self.scheduler.end_batch(&self.state.pending.watermarks);
            }
        }
        let kind = if moves { Kind::Moved } else { Kind::Released };
        let mut appends = Vec::with_capacity(ranges.len());
        for (item, range) in items.into_iter().zip(ranges) {
            let stays_open = range.is_err() && is_pending(self, &item);
            let Chosen { queue, what, waiter, position, .. } = item;
            let cause = match (range, what) {
                (Ok(bytes), _) => {
                    appends.push(Append {
                        queue,
                        kind,
                        bytes,
                        count: 0,
                        is_light: false,
                        keeps_offset: false,
                        waiter,
                    });
                    continue;
                }
                (Err(Failure::Unreadable(cause)), ItemKind::Half { origin }) if stays_open => {
                    metadata.retain(
                        |record| !matches!(record, Metadata::Ended { origin: it } if *it == origin),
                    );
                    cause + ". The transaction stays open"
                }
                (Err(Failure::Unreadable(loss) | Failure::Damaged(loss)), _) => {
                    self.scheduler.counts.damaged += 1;
                    if let (ItemKind::Half { origin }, true) = (what, moves) {
                        metadata.push(Metadata::Ended { origin });
                    }
                    loss
                }
            };
            tracing::error!("{cause}");
            self.suspect(position);
            if let Some(waiter) = waiter {
                self.commit.refuse(waiter, AppendError::Damaged(cause.into()));
            }
        }
        self.staging.batch = Some(Batch { moves, bytes, appends, metadata, waiters: rollbacks });
        if let Some(failure) = self.failure.clone() {
            self.withdraw_batch(&failure);
        }
    }

    /// Gives up the batch that waits for a frame. Its transactions are undecided again.
    fn withdraw_batch(&mut self, error: &AppendError) {
        if let Some(Batch { appends, waiters, .. }) = self.staging.batch.take() {
            for waiter in appends.into_iter().filter_map(|append| append.waiter).chain(waiters) {
                self.commit.refuse(waiter, error.clone());
            }
            self.scheduler.end_batch(&self.state.pending.watermarks);
        }
    }

    /// Refuses every decision, but those of a batch that is being fetched or written.
    pub(super) fn refuse_decisions(&mut self, error: &AppendError) {
        self.withdraw_batch(error);
        for (origin, _, waiter) in self.scheduler.decisions.drain(..) {
            self.scheduler.decided.remove(&origin);
            self.commit.refuse(waiter, error.clone());
        }
    }
}
