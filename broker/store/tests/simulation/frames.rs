//! What a frame says about held messages, read as `docs/store-format.md` describes it.
//!
//! Watermarks, trims, ranges of dropped queues and restated halves are passed over: they are the bookkeeping under test.

use bytes::Buf;
use ringmq_store::{Hold, PhysicalOffset, Position, QueueId};

use crate::common::{parse, split};

#[derive(Clone, Debug)]
pub enum Event {
    /// For the first time, or moved.
    Held {
        origin: Position,
        queue: QueueId,
        hold: Hold,
        record: Vec<u8>,
    },
    Recalled {
        origin: Position,
        queue: QueueId,
        hold: Hold,
    },
    Delivered {
        origin: Position,
        queue: QueueId,
        record: Vec<u8>,
    },
    Checked {
        origin: Position,
        checks: u32,
        check_at: i64,
    },
    Ended {
        origin: Position,
    },
    Dropped {
        queue: QueueId,
    },
}

pub fn position_of_frame(frame: &[u8]) -> Position {
    Position((&frame[24..]).get_u64_le())
}

/// The queue of each run of messages or items.
pub fn queues_in(frame: &[u8]) -> Vec<QueueId> {
    let (mut rest, mut queues) = (&frame[48..], Vec::new());
    while !rest.is_empty() {
        let (kind, queue) = (rest.get_u32_le(), QueueId(rest.get_u32_le()));
        blob(&mut rest);
        queues.extend((kind != 2).then_some(queue));
    }
    queues
}

pub fn events_in(frame: &[u8]) -> Vec<Event> {
    let (mut rest, mut events) = (&frame[48..], Vec::new());
    while !rest.is_empty() {
        let (kind, queue) = (rest.get_u32_le(), QueueId(rest.get_u32_le()));
        let mut run = blob(&mut rest);
        if kind == 1 {
            events.extend(split(run).into_iter().filter_map(|record| delivery(queue, record)));
            continue;
        }
        while !run.is_empty() {
            events.extend(if kind == 2 { metadata(&mut run) } else { Some(item(&mut run)) });
        }
    }
    events
}

fn blob<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = bytes.get_u32_le() as usize;
    bytes.split_off(..len).unwrap()
}

fn delivery(queue: QueueId, record: Vec<u8>) -> Option<Event> {
    let physical =
        Some(parse(&record).prepared_transaction_offset()).filter(|&physical| physical != 0)?;
    Some(Event::Delivered {
        origin: PhysicalOffset::unpack(physical as i64)?.position,
        queue,
        record,
    })
}

fn item(bytes: &mut &[u8]) -> Event {
    let (_checksum, len, kind) = (bytes.get_u32_le(), bytes.get_u32_le(), bytes.get_u8());
    let (origin, time) = (Position(bytes.get_u64_le()), bytes.get_i64_le());
    let (claim, queue) = (bytes.get_u64_le(), QueueId(bytes.get_u32_le()));
    let hold = match kind {
        1 => Hold::Timer { due: time },
        _ => Hold::Half { claim, check_at: time },
    };
    match bytes.split_off(..len as usize).unwrap() {
        [] => Event::Recalled { origin, queue, hold },
        record => Event::Held { origin, queue, hold, record: record.to_vec() },
    }
}

fn metadata(bytes: &mut &[u8]) -> Option<Event> {
    let (fixed, blobs) = match bytes.get_u8() {
        1 => (20, 0),
        2 => (16, 0),
        3 => (0, 2),
        4 => (8, 0),
        5 => (0, 1),
        6 => (17, 1),
        7 => (25, 0),
        8 => (44, 0),
        12 => (16, 0),
        9 => {
            let (origin, checks) = (Position(bytes.get_u64_le()), bytes.get_u32_le());
            return Some(Event::Checked { origin, checks, check_at: bytes.get_i64_le() });
        }
        10 => return Some(Event::Ended { origin: Position(bytes.get_u64_le()) }),
        11 => return Some(Event::Dropped { queue: QueueId(bytes.get_u32_le()) }),
        kind => panic!("a metadata record of kind {kind}"),
    };
    bytes.advance(fixed);
    (0..blobs).for_each(|_| _ = blob(bytes));
    None
}
