//! All that clients have been told of one log, by any replica, and what must follow from it.

use std::collections::BTreeMap;

use ringmq_cluster::replicas::ReplicaId;
use ringmq_store::{EpochHistory, Position, QueueId};

use crate::common::{parse, position_of, queue_of};

/// Where something ends in a log, and who wrote it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPoint {
    pub epoch: u32,
    pub end: Position,
}

#[derive(Default)]
pub struct History {
    /// The highest in which a master has opened the log.
    pub epoch: u32,
    /// The log as far as anyone has been told of it.
    pub promised: EpochHistory,
    /// Each excuses the frames past its end, in its epoch and earlier ones.
    excuses: Vec<LogPoint>,
    pub messages: BTreeMap<(QueueId, u64), (u64, LogPoint)>,
    pub offsets: BTreeMap<u64, (QueueId, u64)>,
    /// The timers and half messages that are to be delivered, by their ids.
    pub owed: BTreeMap<u64, LogPoint>,
    pub rows: BTreeMap<u64, LogPoint>,
    /// The furthest that retention has been asked to go.
    pub trimmed: Position,
    /// The furthest that each replica has ever written.
    pub reached: BTreeMap<ReplicaId, LogPoint>,
}

impl LogPoint {
    pub fn within(epoch_history: &EpochHistory, end: Position) -> Self {
        let epoch = epoch_history.epochs.iter().rfind(|epoch| epoch.follows < end);
        Self { epoch: epoch.map_or(0, |epoch| epoch.number), end }
    }

    pub fn of(record: &[u8], epoch_history: &EpochHistory) -> Self {
        Self::within(epoch_history, position_of(record) + record.len() as u64)
    }
}

/// How far two logs are the same.
pub fn shared(one: &EpochHistory, other: &EpochHistory) -> Position {
    let end_of = |log: &EpochHistory, number: u32| {
        let point = log.epochs.iter().position(|epoch| epoch.number == number)?;
        Some(log.epochs.get(point + 1).map_or(log.end, |next| next.follows))
    };
    let common = |number| Some(end_of(one, number)?.min(end_of(other, number)?));
    one.epochs.iter().rev().find_map(|epoch| common(epoch.number)).unwrap_or_default()
}

pub fn id_of(record: &[u8]) -> u64 {
    u64::from_le_bytes(*parse(record).body().first_chunk().unwrap())
}

/// Its producer rolls it back.
pub fn is_doomed(id: u64) -> bool {
    id % 2 == 1
}

impl History {
    fn is_excused(&self, point: LogPoint) -> bool {
        self.excuses.iter().any(|excuse| point.epoch <= excuse.epoch && point.end > excuse.end)
    }

    /// False if it may yet be lost, through no fault of the brokers.
    fn promise(&mut self, point: LogPoint, epoch_history: &EpochHistory) -> bool {
        if self.is_excused(point) {
            return false;
        }
        let promised = &self.promised;
        assert!(
            shared(epoch_history, promised) >= point.end.min(promised.end),
            "lost: clients know of both {point:?} in {epoch_history:?}, and {promised:?}"
        );
        if point.end > promised.end {
            self.promised.clone_from(epoch_history);
            self.shorten(point.end);
        }
        true
    }

    fn shorten(&mut self, end: Position) {
        self.promised.end = self.promised.end.min(end);
        self.promised.epochs.retain(|epoch| epoch.follows < end);
    }

    /// A sender or a consumer has seen this record in its queue.
    pub fn message(&mut self, record: &[u8], epoch_history: &EpochHistory) {
        let (id, point, parsed) =
            (id_of(record), LogPoint::of(record, epoch_history), parse(record));
        assert!(parsed.body_crc_matches(), "message {id} is garbled");
        assert!(!is_doomed(id), "message {id} was delivered without a commit");
        if self.promise(point, epoch_history) {
            let at = (queue_of(&parsed).unwrap(), parsed.queue_offset());
            let known = *self.messages.entry(at).or_insert((id, point));
            assert_eq!(known, (id, point), "lost: {at:?} names two messages");
            assert_eq!(*self.offsets.entry(id).or_insert(at), at, "{id} is delivered twice");
        }
    }

    pub fn held(&mut self, record: &[u8], epoch_history: &EpochHistory) {
        let (id, point) = (id_of(record), LogPoint::of(record, epoch_history));
        if self.promise(point, epoch_history) && !is_doomed(id) {
            self.owed.insert(id, point);
        }
    }

    pub fn row(&mut self, id: u64, point: LogPoint, epoch_history: &EpochHistory) {
        if self.promise(point, epoch_history) {
            self.rows.insert(id, point);
        }
    }

    /// What the masters so far have written past `end` may be gone.
    pub fn excuse(&mut self, end: Position) {
        self.excuses.push(LogPoint { epoch: self.epoch, end });
        self.shorten(end);
        self.messages.retain(|_, (_, point)| point.end <= end);
        self.offsets.retain(|_, at| self.messages.contains_key(at));
        self.owed.retain(|_, point| point.end <= end);
        self.rows.retain(|_, point| point.end <= end);
    }

    /// The replicas agree again, so whatever is still there stays.
    pub fn end_excuses(&mut self) {
        self.excuses.clear();
    }

    pub fn check_in_sync(&self, replica: ReplicaId) {
        let promised = LogPoint::within(&self.promised, self.promised.end);
        let reached = self.reached.get(&replica).copied().unwrap_or_default();
        assert!(reached >= promised, "early: a replica is in sync at {reached:?} of {promised:?}");
    }

    /// Of a replica that leads in the newest epoch, or could be elected to.
    pub fn check_whole(&self, epoch_history: &EpochHistory) {
        let promised = &self.promised;
        assert!(
            shared(epoch_history, promised) >= promised.end,
            "lost: a whole replica has {epoch_history:?}, and clients know of {promised:?}"
        );
    }
}
