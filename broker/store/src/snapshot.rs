//! A log's metadata at one moment, and the records that state it.
//!
//! Its tables are persistent trees that it shares with the running log. So taking one copies
//! nothing, and the log later copies only the nodes that it changes.

use std::sync::Arc;

use imbl::OrdMap;

use crate::aborted::AbortKey;
use crate::bounds::{Bounds, QueueBounds};
use crate::format::metadata::{Metadata, Rows};
use crate::pending::Pending;
use crate::producers::ProducerKey;
use crate::{Epoch, GroupId, GroupStateKey, Position, QueueId, QueueOffset};

pub(crate) type CommittedOffsets = OrdMap<(QueueId, GroupId), QueueOffset>;

pub(crate) struct Snapshot {
    /// No table has anything of a dropped queue.
    pub bounds: QueueBounds,
    pub offsets: CommittedOffsets,
    pub rows: Rows,
    pub pending: Pending,
    pub epochs: Vec<Epoch>,
    pub trimmed: Position,
}

/// A place among the records of the tables. It stays valid as they change.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cursor {
    Dropped(QueueId),
    Bounds(QueueId),
    Offset((QueueId, GroupId)),
    Row(Arc<[u8]>),
    Half(Position),
    GroupState(GroupStateKey),
    Producer(ProducerKey),
    Archived(QueueId),
    /// These come after `Archived`, which says how long they are kept.
    Open(ProducerKey),
    Aborted(AbortKey),
}

impl Cursor {
    pub(crate) const FIRST: Self = Self::Dropped(QueueId(0));
    /// From here on, all records are about Kafka's transactions.
    pub(crate) const FIRST_TRANSACTION: Self = Self::Open((QueueId(0), i64::MIN));
}

type Records<'a> = Box<dyn Iterator<Item = (Cursor, Metadata)> + 'a>;

impl Snapshot {
    /// All that is live, with the trim last.
    pub(crate) fn metadata(&self) -> impl Iterator<Item = Metadata> {
        let tables = self.tables_from(Cursor::FIRST).map(|(_, record)| record);
        tables.chain(self.last_records(self.trimmed))
    }

    /// The few records that belong to no table, ending with a trim.
    pub(crate) fn last_records(&self, before: Position) -> impl Iterator<Item = Metadata> {
        (self.pending.watermarks.iter().map(Metadata::Watermark))
            .chain(self.epochs.iter().copied().map(Metadata::Epoch))
            .chain([Metadata::Trim { before }])
    }

    /// The records of the tables from a place on, each with its own place.
    pub(crate) fn tables_from(&self, from: Cursor) -> impl Iterator<Item = (Cursor, Metadata)> {
        let starts = [
            Cursor::Bounds(QueueId(0)),
            Cursor::Offset((QueueId(0), GroupId(0))),
            Cursor::Row(Arc::default()),
            Cursor::Half(Position(0)),
            Cursor::GroupState(GroupStateKey::first_of(QueueId(0))),
            Cursor::Producer((QueueId(0), i64::MIN)),
            Cursor::Archived(QueueId(0)),
            Cursor::FIRST_TRANSACTION,
            Cursor::Aborted((QueueId(0), QueueOffset::ZERO)),
        ];
        let rest = self.table_from(from.clone());
        let later = starts.into_iter().filter(move |start| *start > from);
        rest.chain(later.flat_map(|start| self.table_from(start)))
    }

    /// The rest of one table.
    fn table_from(&self, from: Cursor) -> Records<'_> {
        let pending = &self.pending;
        match from {
            Cursor::Dropped(from) => Box::new(
                pending
                    .dropped
                    .ranges_from(from)
                    .map(|queues| (Cursor::Dropped(*queues.start()), Metadata::Dropped { queues })),
            ),
            Cursor::Bounds(from) => {
                Box::new(self.bounds.iter_from(from).map(|(queue, Bounds { min, next })| {
                    (Cursor::Bounds(queue), Metadata::Bounds { queue, min, next })
                }))
            }
            Cursor::Offset(from) => {
                Box::new(self.offsets.range(from..).map(|(&(queue, group), &offset)| {
                    (Cursor::Offset((queue, group)), Metadata::Offset { queue, group, offset })
                }))
            }
            Cursor::Row(from) => Box::new(self.rows.range(from..).map(|(key, value)| {
                let row = Metadata::Row { key: Arc::clone(key), value: Arc::clone(value) };
                (Cursor::Row(Arc::clone(key)), row)
            })),
            Cursor::Half(from) => {
                Box::new(pending.halves.range(from..).map(|(&origin, &half)| {
                    (Cursor::Half(origin), Metadata::Half { origin, half })
                }))
            }
            Cursor::Producer(from) => {
                Box::new(pending.producers.iter_from(from).map(|(&key, state)| {
                    (Cursor::Producer(key), Metadata::Producer { key, state: state.clone().into() })
                }))
            }
            Cursor::Archived(from) => {
                Box::new(pending.archived.range(from..).map(|(&queue, &it)| {
                    (Cursor::Archived(queue), Metadata::Archived { queue, range: it.into() })
                }))
            }
            Cursor::Open(from) => {
                Box::new(pending.transactions.open_from(from).map(|(key, open)| {
                    (Cursor::Open(key), Metadata::Open { key, open: Some(open.into()) })
                }))
            }
            Cursor::Aborted(from) => {
                Box::new(pending.transactions.aborted.pages_from(from).map(|(&key, page)| {
                    (Cursor::Aborted(key), Metadata::Aborted { queue: key.0, page: page.clone() })
                }))
            }
            Cursor::GroupState(from) => {
                Box::new(pending.group_states.range(from..).map(|(&key, value)| {
                    (
                        Cursor::GroupState(key),
                        Metadata::GroupState { key, value: Arc::clone(value) },
                    )
                }))
            }
        }
    }
}
