//! What one log has promised about timers and transactions.
//!
//! It follows the frames that the log writes. A crash takes it back to the last frame that
//! survived, and from then on the log must behave as if it had stopped there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ringmq_records::record;
use ringmq_store::{AppendError, Hold, Position, QueueId, Stored, TimerId};

use crate::common::{parse, position_of};
use crate::frames::{Event, events_in, position_of_frame, queues_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Waiting,
    Delivered,
    /// Recalled, or rolled back.
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub queue: QueueId,
    pub hold: Hold,
    pub checks: u32,
    pub fate: Fate,
    /// Damage has touched it, so nothing is promised.
    pub is_doubtful: bool,
    record: Vec<u8>,
    /// The frames that concern it.
    frames: Vec<Position>,
}

#[derive(Clone, Default)]
pub struct Items {
    /// By origin.
    pub items: BTreeMap<Position, Item>,
    pub dropped: BTreeSet<QueueId>,
}

impl Items {
    fn apply(&mut self, frame: Position, event: &Event) {
        let origin = match *event {
            Event::Dropped { queue } => {
                self.dropped.insert(queue);
                return;
            }
            Event::Held { origin, queue, hold, ref record } => {
                let (record, frames, fate) = (record.clone(), Vec::new(), Fate::Waiting);
                let item =
                    Item { queue, hold, checks: 0, fate, is_doubtful: false, record, frames };
                self.items.entry(origin).or_insert(item);
                origin
            }
            Event::Recalled { origin, .. }
            | Event::Delivered { origin, .. }
            | Event::Checked { origin, .. }
            | Event::Ended { origin } => origin,
        };
        let item = self.items.get_mut(&origin).expect("a frame names a message that is not held");
        item.frames.push(frame);
        match (event, &mut item.hold) {
            (&Event::Recalled { queue, hold, .. }, own) if (queue, hold) != (item.queue, *own) => {}
            (Event::Delivered { .. }, _) => item.fate = Fate::Delivered,
            (Event::Recalled { .. } | Event::Ended { .. }, _) if item.fate == Fate::Waiting => {
                item.fate = Fate::Cancelled;
            }
            (Event::Checked { checks, check_at, .. }, Hold::Half { check_at: known, .. }) => {
                (item.checks, *known) = (*checks, *check_at);
            }
            _ => {}
        }
    }

    /// All that the log must still deliver, or keep open.
    pub fn owed(&self) -> impl Iterator<Item = (Position, &Item)> {
        let is_owed = |item: &Item| {
            item.fate == Fate::Waiting && !item.is_doubtful && !self.dropped.contains(&item.queue)
        };
        self.items.iter().map(|(&origin, item)| (origin, item)).filter(move |(_, i)| is_owed(i))
    }

    pub fn first_timer(&self, below: Position) -> Option<TimerId> {
        let id = |(origin, item): (Position, &Item)| match item.hold {
            Hold::Timer { due } if origin < below => Some(TimerId { due, origin }),
            _ => None,
        };
        self.owed().filter_map(id).min()
    }
}

pub enum Request {
    Hold {
        hold: Hold,
        record: Vec<u8>,
    },
    /// It names the timer's own queue, or another.
    Recall {
        origin: Position,
        is_right: bool,
    },
    Decision {
        origin: Position,
    },
}

struct Frame {
    range: Range<Position>,
    events: Vec<Event>,
    /// Once the log has been told that it is written.
    serial: Option<u64>,
}

/// How things stood when the log last chose a batch.
#[derive(Default)]
struct Choice {
    unix_millis: i64,
    end: Position,
    dropped: BTreeSet<QueueId>,
}

#[derive(Default)]
pub struct Held {
    pub current: Items,
    /// The items when the log was opened, and the frames since.
    opened: Items,
    frames: Vec<Frame>,
    choice: Choice,
    pub waiting: BTreeMap<u64, Request>,
    /// Whether the first decision was to commit.
    pub decided: BTreeMap<Position, bool>,
    pub latest_time: i64,
    pub happened: Vec<&'static str>,
}

impl Held {
    pub fn batch_chosen(&mut self, unix_millis: i64) {
        let written = self.frames.iter().rfind(|frame| frame.serial.is_some());
        let last_held = self.opened.items.keys().next_back().map_or(Position(0), |&at| at + 1);
        let end = written.map_or(last_held, |frame| frame.range.end);
        self.choice = Choice { unix_millis, end, dropped: self.current.dropped.clone() };
        self.latest_time = self.latest_time.max(unix_millis);
    }

    /// Takes a frame that is about to be written. Returns what each delivery in it should be.
    pub fn sealed(&mut self, frame: &[u8]) -> Vec<(QueueId, Vec<u8>)> {
        let start = position_of_frame(frame);
        if self.frames.last().is_some_and(|last| last.range.start == start) {
            return Vec::new();
        }
        for queue in queues_in(frame) {
            assert!(!self.current.dropped.contains(&queue), "{queue:?} grows after its drop");
        }
        let events = events_in(frame);
        let expected = events.iter().filter_map(|event| {
            let Event::Delivered { origin, .. } = event else { return None };
            let item = self.current.items.get(origin).expect("a delivery was never held");
            let mut record = item.record.clone();
            record::set_prepared_offset(&mut record, parse(&item.record).physical_offset());
            Some((item.queue, record))
        });
        let expected = expected.collect();
        self.frames.push(Frame { range: start..start + frame.len() as u64, events, serial: None });
        expected
    }

    /// The last frame is written. Returns its deliveries, if it holds anything of interest.
    pub fn written(&mut self, serial: u64) -> Option<Vec<(QueueId, Vec<u8>)>> {
        let frame = self.frames.last_mut().expect("it was sealed");
        frame.serial = Some(serial);
        let (start, events) = (frame.range.start, frame.events.clone());
        for event in &events {
            self.verify(event);
            self.current.apply(start, event);
        }
        self.verify_order(&events);
        let delivery = |event| match event {
            Event::Delivered { queue, record, .. } => Some((queue, record)),
            _ => None,
        };
        (!events.is_empty()).then(|| events.into_iter().filter_map(delivery).collect())
    }

    /// A batch takes the earliest timers, and each queue gets its own in order.
    fn verify_order(&self, events: &[Event]) {
        let timer = |event: &Event| match *event {
            Event::Delivered { origin, queue, .. } => match self.current.items[&origin].hold {
                Hold::Timer { due } => Some((queue, TimerId { due, origin })),
                Hold::Half { .. } => None,
            },
            _ => None,
        };
        let timers: Vec<_> = events.iter().filter_map(timer).collect();
        assert!(timers.is_sorted(), "timers are out of order: {timers:?}");
        let last = timers.iter().map(|&(_, id)| id).max();
        let first = last.and_then(|_| self.current.first_timer(self.choice.end));
        assert!(first.is_none() || first > last, "lost: {first:?} is passed over");
    }

    fn verify(&mut self, event: &Event) {
        let (Event::Held { origin, .. }
        | Event::Recalled { origin, .. }
        | Event::Delivered { origin, .. }
        | Event::Ended { origin }) = *event
        else {
            return;
        };
        let Some(item) = self.current.items.get(&origin).filter(|item| !item.is_doubtful) else {
            return;
        };
        let (decision, is_dropped) =
            (self.decided.get(&origin), self.choice.dropped.contains(&item.queue));
        self.happened.push(match (event, item.hold) {
            (Event::Held { record, .. }, hold) => {
                assert!(*record == item.record, "{origin} has changed in its move");
                assert!(!is_dropped && item.fate != Fate::Delivered, "{origin} moves, yet is over");
                if matches!(hold, Hold::Timer { .. }) { "timer moved" } else { "half moved" }
            }
            (&Event::Recalled { queue, .. }, _) if queue == item.queue => {
                assert_ne!(item.fate, Fate::Delivered, "{origin} is recalled after its delivery");
                "timer recalled"
            }
            (&Event::Delivered { queue, .. }, hold) => {
                assert_eq!(item.fate, Fate::Waiting, "{origin} is delivered");
                assert!(queue == item.queue && !is_dropped, "{origin} is delivered to {queue:?}");
                let Hold::Timer { due } = hold else {
                    assert_eq!(decision, Some(&true), "{origin} is committed");
                    return self.happened.push("half committed");
                };
                assert!(due <= self.choice.unix_millis, "{origin} is early");
                "timer delivered"
            }
            (Event::Ended { .. }, _)
                if item.fate == Fate::Waiting && !self.current.dropped.contains(&item.queue) =>
            {
                assert_eq!(decision, Some(&false), "lost: {origin} is rolled back");
                "half rolled back"
            }
            _ => return,
        });
    }

    pub fn answered(&mut self, request: Request, outcome: Result<Stored<'_>, AppendError>) {
        let item = |origin| &self.current.items[&origin];
        match (request, outcome) {
            (
                Request::Hold { hold, record: mut sent },
                Ok(Stored::Held { hold: told, record, .. }),
            ) => {
                let stored = parse(record);
                record::stamp(&mut sent, 0, stored.physical_offset(), stored.store_timestamp());
                let item = item(position_of(record));
                assert!(sent == record && item.record == record, "something else is held");
                assert_eq!((told, item.hold), (hold, hold));
            }
            (Request::Recall { origin, is_right }, Ok(Stored::Row)) => {
                let item = item(origin);
                assert!(!is_right || item.is_doubtful || item.fate == Fate::Cancelled);
            }
            (Request::Decision { origin }, outcome) => {
                let (item, commits) = (item(origin), self.decided.remove(&origin).unwrap());
                let is_gone = item.is_doubtful || self.current.dropped.contains(&item.queue);
                let fate = if commits { Fate::Delivered } else { Fate::Cancelled };
                match outcome {
                    Ok(_) => {
                        assert!(item.fate == fate || item.is_doubtful, "{origin} is undecided")
                    }
                    Err(AppendError::Damaged(why))
                        if !why.ends_with("The transaction stays open") =>
                    {
                        assert!(is_gone, "lost: {why}")
                    }
                    Err(_) => self.happened.push("decision refused"),
                }
            }
            (_, Err(_)) => {}
            _ => panic!("a held message got another kind of answer"),
        }
    }

    /// Goes back to the last frame that `survives`. Those up to the serial `required` must.
    pub fn recover(&mut self, survives: impl Fn(Position) -> bool, required: u64) {
        let kept = self.frames.iter().rposition(|frame| survives(frame.range.start));
        for frame in self.frames.split_off(kept.map_or(0, |last| last + 1)) {
            if let Some(serial) = frame.serial.filter(|_| !frame.events.is_empty()) {
                assert!(serial > required, "lost: the frame at {}", frame.range.start);
                self.happened.push("unsynced held frame lost");
            }
        }
        for frame in self.frames.drain(..) {
            frame.events.iter().for_each(|event| self.opened.apply(frame.range.start, event));
        }
        self.current = self.opened.clone();
        self.waiting.clear();
        self.decided.clear();
    }

    /// After a repair, and [`Self::recover`]. Unless its loss was unknown, what was delivered stays so.
    pub fn take_losses(&mut self, harmed: &[Range<Position>], has_unknown_loss: bool) {
        let Items { items, dropped } = &mut self.opened;
        for item in items.values_mut() {
            let is_harmed = item.frames.iter().any(|at| harmed.iter().any(|f| f.contains(at)));
            let is_half = matches!(item.hold, Hold::Half { .. });
            let is_settled = item.fate == Fate::Delivered || is_half && item.fate != Fate::Waiting;
            item.is_doubtful |= is_harmed && (has_unknown_loss || !is_settled);
            // A frame that restates a drop or a count of checks is in no item's list.
            item.is_doubtful |=
                has_unknown_loss && (dropped.contains(&item.queue) || item.checks > 0);
        }
        if has_unknown_loss {
            dropped.clear();
        }
    }
}
