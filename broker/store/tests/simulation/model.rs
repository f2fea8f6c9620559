//! What one log has promised, kept apart from the store's own code.
//!
//! Every acknowledgement gets a serial number. A kill must keep them all. A power
//! cut must keep those up to `durable`, and may keep more.

use std::collections::BTreeMap;
use std::fmt::Debug;

use ringmq_records::record;
use ringmq_store::{AppendError, Bounds, GroupId, Position, QueueId, Stored};

use crate::common::{parse, position_of, split};
use crate::group_state::GroupStates;
use crate::held::Held;

/// Starts the value that stands for a row's removal.
pub const REMOVED: &[u8] = b"removed ";

#[derive(Default)]
pub struct Message {
    /// `None` once a repair has reported it lost.
    pub bytes: Option<Vec<u8>>,
    serial: u64,
}

#[derive(Default)]
pub struct Queue {
    /// By offset, from 0.
    pub messages: Vec<Message>,
    pub min: u64,
    /// It was dropped before the log was opened. A repair may undo that, and promises nothing.
    pub is_abandoned: bool,
}

impl Queue {
    pub fn records(&self) -> impl DoubleEndedIterator<Item = (u64, &Vec<u8>)> {
        let numbered = self.messages.iter().enumerate();
        numbered.filter_map(|(offset, message)| Some((offset as u64, message.bytes.as_ref()?)))
    }

    /// The first offset that a trim at `before` leaves.
    pub fn floor(&self, before: Position) -> u64 {
        let last_gone = self.records().rfind(|(_, bytes)| position_of(bytes) < before);
        last_gone.map_or(0, |(offset, _)| offset + 1).max(self.min)
    }

    /// Like `floor`, but past any lost offsets, which may go too.
    fn highest_floor(&self, before: Position) -> u64 {
        let first_kept = self.records().find(|&(offset, _)| offset >= self.floor(before));
        first_kept.map_or(self.messages.len() as u64, |(offset, _)| offset)
    }
}

/// The values that a row or a committed offset has had, with their serial numbers once promised.
pub struct History<V>(pub Vec<(V, Option<u64>)>);

impl<V: PartialEq + Debug> History<V> {
    pub fn promised(&self) -> Option<&V> {
        self.0.iter().rfind(|(_, serial)| serial.is_some()).map(|(value, _)| value)
    }

    fn recovered(
        &mut self,
        found: Option<V>,
        is_removal: impl Fn(&V) -> bool,
        required: u64,
        what: impl Debug,
    ) {
        let oldest = self.0.iter().rposition(|(_, serial)| serial.is_some_and(|s| s <= required));
        let allowed = &self.0[oldest.unwrap_or(0)..];
        let is_allowed = match &found {
            Some(found) => allowed.iter().any(|(value, _)| value == found),
            None => oldest.is_none() || allowed.iter().any(|(value, _)| is_removal(value)),
        };
        assert!(is_allowed, "lost: {what:?} is {found:?}, and not one of {allowed:?}");
        self.0 = found.into_iter().map(|value| (value, Some(0))).collect();
    }
}

enum Request {
    Append { queue: QueueId, records: Vec<Vec<u8>> },
    Put { key: String, value: Vec<u8> },
}

#[derive(Default)]
pub struct Model {
    pub queues: BTreeMap<QueueId, Queue>,
    pub rows: BTreeMap<String, History<Vec<u8>>>,
    pub offsets: BTreeMap<(QueueId, GroupId), History<u64>>,
    pub held: Held,
    pub group_states: GroupStates,
    waiting: BTreeMap<u64, Request>,
    /// Those that may or may not be stored: failures, and deliveries under way.
    failed: BTreeMap<u64, Request>,
    pub serial: u64,
    pub durable: u64,
    /// The highest trim asked for since the log was opened.
    pub trim: Position,
}

/// A body starts with its waiter's number.
fn waiter_of(record: &[u8]) -> u64 {
    u64::from_le_bytes(*parse(record).body().first_chunk().unwrap())
}

fn assert_stamped_copy(stored: &[u8], sent: &[u8], offset: usize) {
    let (mut expected, record) = (sent.to_vec(), parse(stored));
    record::stamp(&mut expected, offset as u64, record.physical_offset(), record.store_timestamp());
    assert!(stored == expected, "offset {offset} holds something that was not sent there");
}

impl Model {
    pub fn is_answered(&self) -> bool {
        self.waiting.is_empty()
            && self.held.waiting.is_empty()
            && self.group_states.waiting.is_empty()
    }

    pub fn is_dropped(&self, queue: QueueId) -> bool {
        self.held.current.dropped.contains(&queue)
            || self.queues.get(&queue).is_some_and(|queue| queue.is_abandoned)
    }

    pub fn live_queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter().map(|(&id, queue)| (id, queue)).filter(|&(id, _)| !self.is_dropped(id))
    }

    /// Call it once the drops are known to be durable.
    pub fn abandon_dropped(&mut self) {
        for &queue in &self.held.current.dropped {
            self.queues.insert(queue, Queue { is_abandoned: true, ..Queue::default() });
        }
    }

    pub fn appended(&mut self, waiter: u64, queue: QueueId, records: Vec<Vec<u8>>) {
        self.queues.entry(queue).or_default();
        self.waiting.insert(waiter, Request::Append { queue, records });
    }

    pub fn put(&mut self, waiter: u64, key: String, value: Vec<u8>) {
        self.rows.entry(key.clone()).or_insert(History(vec![])).0.push((value.clone(), None));
        self.waiting.insert(waiter, Request::Put { key, value });
    }

    pub fn commit_offset(&mut self, queue: QueueId, group: GroupId, offset: u64) {
        self.queues.entry(queue).or_default();
        self.offsets.entry((queue, group)).or_insert(History(vec![])).0.push((offset, None));
    }

    /// Everything acknowledged, and every committed offset, must now survive a power cut.
    pub fn all_is_durable(&mut self) {
        self.durable = self.serial;
        let newest = self.offsets.values_mut().filter_map(|history| history.0.last_mut());
        newest.for_each(|(_, serial)| *serial = Some(0));
    }

    pub fn frame_sealed(&mut self, frame: &[u8]) {
        for (queue, record) in self.held.sealed(frame) {
            self.failed
                .insert(waiter_of(&record), Request::Append { queue, records: vec![record] });
        }
    }

    /// Comes before the frame's answers, as its deliveries come before its other messages.
    pub fn frame_written(&mut self) {
        let Some(deliveries) = self.held.written(self.serial + 1) else {
            return;
        };
        self.serial += 1;
        for (queue, record) in deliveries {
            let Some(Request::Append { records, .. }) = self.failed.remove(&waiter_of(&record))
            else {
                panic!("a frame delivers a message twice");
            };
            self.accept(queue, &records, vec![record]);
        }
    }

    pub fn answered(&mut self, waiter: u64, outcome: Result<Stored<'_>, AppendError>) {
        self.serial += u64::from(outcome.is_ok());
        if let Some(request) = self.held.waiting.remove(&waiter) {
            return self.held.answered(request, outcome);
        }
        if let Some(count) = self.group_states.waiting.remove(&waiter) {
            assert!(matches!(outcome, Ok(_) | Err(AppendError::Failed(_))), "notes are refused");
            return self
                .group_states
                .acknowledged
                .extend(outcome.ok().map(|_| (self.serial, count)));
        }
        let request = self.waiting.remove(&waiter).expect("each waiter is answered once");
        match (request, outcome) {
            (request, Err(AppendError::Failed(_))) => _ = self.failed.insert(waiter, request),
            (Request::Append { queue, .. }, Err(AppendError::Dropped)) => {
                assert!(self.is_dropped(queue), "lost: an append to {queue:?}");
                self.held.happened.push("append to a dropped queue refused");
            }
            (Request::Append { .. }, Err(_)) => {}
            (Request::Put { key, value }, Err(_)) => {
                self.rows.get_mut(&key).unwrap().0.retain(|(other, _)| *other != value);
            }
            (Request::Put { key, value }, Ok(Stored::Row)) => {
                let versions = &mut self.rows.get_mut(&key).unwrap().0;
                versions.iter_mut().find(|(v, _)| *v == value).unwrap().1 = Some(self.serial);
            }
            (Request::Append { queue, records: sent }, Ok(Stored::Messages { records, .. })) => {
                let overtaken = self.waiting.range(..waiter).any(
                    |(_, other)| matches!(other, Request::Append { queue: q, .. } if *q == queue),
                );
                assert!(!overtaken, "appends to {queue:?} changed their order");
                self.accept(queue, &sent, split(records));
            }
            _ => panic!("waiter {waiter} got another kind of answer"),
        }
    }

    fn accept(&mut self, queue: QueueId, sent: &[Vec<u8>], stored: Vec<Vec<u8>>) {
        assert_eq!(stored.len(), sent.len(), "a batch was torn");
        let Queue { messages, is_abandoned: false, .. } = self.queues.get_mut(&queue).unwrap()
        else {
            return;
        };
        for (stored, sent) in stored.into_iter().zip(sent) {
            assert_stamped_copy(&stored, sent, messages.len());
            messages.push(Message { bytes: Some(stored), serial: self.serial });
        }
    }

    /// Checks a running log's bounds: readers see exactly what was acknowledged.
    pub fn check_bounds(&self, id: QueueId, bounds: Bounds) {
        let queue = &self.queues[&id];
        assert_eq!(bounds.next.0, queue.messages.len() as u64, "the end of {id:?}");
        assert!(bounds.min.0 <= queue.highest_floor(self.trim), "lost: the start of {id:?}");
    }

    /// Takes in a queue of a reopened log. `beyond` is what it holds past the model's end.
    pub fn recover_queue(&mut self, id: QueueId, found: Bounds, beyond: Vec<Vec<u8>>, upto: u64) {
        let queue = self.queues.get_mut(&id).unwrap();
        let promised = queue.messages.iter().take_while(|m| m.serial <= upto).count() as u64;
        assert!(found.next.0 >= promised, "lost: {id:?} ends at {}, not {promised}", found.next);
        queue.messages.truncate(found.next.0 as usize);
        let mut beyond = beyond.into_iter().peekable();
        while let Some(first) = beyond.peek() {
            let waiter = waiter_of(first);
            match self.waiting.remove(&waiter).or_else(|| self.failed.remove(&waiter)) {
                Some(Request::Append { queue, records }) if queue == id => {
                    self.accept(id, &records, beyond.by_ref().take(records.len()).collect());
                }
                _ => panic!("{id:?} holds append {waiter}, which was refused or is there twice"),
            }
        }
        self.check_bounds(id, found);
        let queue = self.queues.get_mut(&id).unwrap();
        queue.min = found.min.0;
        queue.messages.iter_mut().for_each(|message| message.serial = 0);
    }

    /// Takes in the rest of a reopened log, all of which is durable.
    pub fn recover_metadata(
        &mut self,
        mut rows: BTreeMap<String, Vec<u8>>,
        committed: impl Fn(QueueId, GroupId) -> Option<u64>,
        upto: u64,
    ) {
        for (key, history) in &mut self.rows {
            history.recovered(rows.remove(key), |value| value.starts_with(REMOVED), upto, key);
        }
        assert!(rows.is_empty(), "rows that were never put: {rows:?}");
        for (&(queue, group), history) in &mut self.offsets {
            history.recovered(committed(queue, group), |_| false, upto, (queue, group));
        }
        self.waiting.clear();
        self.failed.clear();
        (self.durable, self.trim) = (self.serial, Position(0));
    }

    /// Takes the word of a log for its rows and committed offsets.
    pub fn accept_metadata(
        &mut self,
        rows: BTreeMap<String, Vec<u8>>,
        committed: impl Fn(QueueId, GroupId) -> Option<u64>,
    ) {
        self.rows = rows.into_iter().map(|(key, v)| (key, History(vec![(v, Some(0))]))).collect();
        for (&(queue, group), history) in &mut self.offsets {
            history.0 =
                committed(queue, group).map(|offset| (offset, Some(0))).into_iter().collect();
        }
    }
}
