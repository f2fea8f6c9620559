//! What the data threads and retention tell the node.

use ringmq_control::Storage;
use ringmq_net::Handoff;

/// Each is about one connection or comes once a second, which bounds them.
pub(crate) enum NodeEvent {
    /// A client's connection that no data thread may serve now.
    Client(Handoff),
    LinkBroken(String),
    Storage(Storage),
    /// Fixed roles: a master's thread has not run for so long that a slave may have been promoted.
    /// It withholds reads until it is told otherwise.
    WasFrozen,
}
