//! A log of the store as a shard runs it, and who waits for its writes.

use ringmq_store::{Disk, Hold, QueueId};

use crate::error::Error;
use crate::ids::ReplyTo;
use ringmq_store::QueueOffset;

pub type Log<D> = ringmq_store::Log<D, Waiter>;

/// Gets the outcome of a command's write.
pub type Done = tokio::sync::oneshot::Sender<Result<(), Error>>;

/// Whom an append waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// The replicas that the broker's mode asks for.
    All,
    /// Only this broker, if it is a `SYNC_MASTER`. Under a controller it counts as `All`.
    Leader,
}

/// The sender of an append.
#[derive(Clone, Copy, Debug)]
pub struct Producer {
    pub(crate) to: ReplyTo,
    pub(crate) acks: Acks,
    /// See [`Append::is_light`](crate::Append::is_light).
    pub(crate) is_light: bool,
    /// When the append was submitted, in microseconds on a clock that wraps.
    pub(crate) submitted_at: u32,
}

/// Who waits for a log to store something.
#[derive(Default)]
pub enum Waiter {
    #[default]
    Nobody,
    Producer(Producer),
    /// The sender of a batch that is stored already, with its offset and its latest time.
    Repeat(Box<(ReplyTo, QueueOffset, i64)>),
    /// The key of an append in [`Duplicates`](crate::duplicates::Duplicates).
    Deduplicated(usize),
    /// The key of a result that [`Leases`](crate::leases::Leases) holds back.
    Leased(usize),
    /// An operation whose result is only success or failure.
    Op(ReplyTo),
    Command(Done),
    /// A command that also fails if its write is stored on too few replicas.
    Replicated(Done),
}

/// Appends encoded records to a queue, or holds one for it.
pub(crate) fn store<D: Disk>(
    log: &mut Log<D>,
    queue: QueueId,
    hold: Option<Hold>,
    records: &[u8],
    waiter: Waiter,
) {
    let copy = |out: &mut Vec<u8>| out.extend_from_slice(records);
    match hold {
        Some(hold) => log.hold(queue, hold, records.len(), waiter, copy),
        None => log.append(queue, records.len(), waiter, copy),
    }
}
