//! A message that waits in one of RocketMQ's own topics, as ringmq holds it.

use std::hash::{DefaultHasher, Hash, Hasher};

use ringmq_records::Record;
use ringmq_records::properties::{self, *};
use ringmq_records::record::sys_flag;
use ringmq_store::Hold;

use super::commit_log::Location;

pub(super) const TIMER_ROLL_TIMES: &[u8] = b"TIMER_ROLL_TIMES";

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub location: Location,
    pub hold: Hold,
}

pub(super) fn text<'a>(record: &Record<'a>, name: &[u8]) -> Option<&'a str> {
    str::from_utf8(get(record.properties(), name)?).ok()
}

/// The topic and the queue that it is for.
pub(super) fn destination<'a>(record: &Record<'a>) -> Option<(&'a str, u32)> {
    text(record, REAL_TOPIC).zip(text(record, REAL_QID)?.parse().ok())
}

/// Identifies a waiting message across the copies that RocketMQ makes of it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    topic: Box<str>,
    unique_key: Box<str>,
    born_timestamp: i64,
    body: u64,
}

impl Identity {
    pub(super) fn of(record: &Record<'_>) -> Self {
        let [topic, unique_key] =
            [REAL_TOPIC, UNIQ_KEY].map(|it| text(record, it).unwrap_or("").into());
        let mut body = DefaultHasher::new();
        record.body().hash(&mut body);
        Self { topic, unique_key, born_timestamp: record.born_timestamp(), body: body.finish() }
    }

    pub(super) fn is_of(&self, delivered: &Record<'_>) -> bool {
        self.born_timestamp == delivered.born_timestamp()
            && *self.unique_key == *text(delivered, UNIQ_KEY).unwrap_or("")
    }
}

/// A held record's system flag and properties, as consumers will get them.
pub(super) fn as_delivered(record: &Record<'_>, hold: Hold) -> (i32, Vec<u8>) {
    let (flags, stored) = (record.sys_flag(), record.properties());
    match hold {
        Hold::Timer { .. } => (flags, stored.into()),
        Hold::Half { .. } => {
            let own =
                [REAL_TOPIC, REAL_QID, TRANSACTION_CHECK_TIMES, b"TRAN_PREPARED_QUEUE_OFFSET"];
            let flags = flags & !sys_flag::TRANSACTION_MASK | sys_flag::TRANSACTION_COMMIT;
            (flags, properties::without(stored, &own))
        }
    }
}
