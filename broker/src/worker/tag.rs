//! What an operation on a data thread's ring is for.

use ringmq_net::{ConnectionId, ListenerId};
use ringmq_store::LogId;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tag {
    Listener(ListenerId),
    Connection(ConnectionId),
    Log(LogId),
    Prefetch(usize),
}

impl From<ListenerId> for Tag {
    fn from(id: ListenerId) -> Self {
        Self::Listener(id)
    }
}

impl From<ConnectionId> for Tag {
    fn from(id: ConnectionId) -> Self {
        Self::Connection(id)
    }
}
