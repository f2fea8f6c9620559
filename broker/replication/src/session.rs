//! One opening of the store, as the role logic sees it.

use std::cell::Cell;

use ringmq_cluster::replicas::ReplicaId;
use ringmq_store::LogId;

use crate::Host;

pub struct StoreSession<H: Host> {
    pub data: H::DataPlane,
    /// The epoch, unless the logs are copies.
    pub leads: Option<u32>,
    /// `None` until the store has been founded or adopted.
    pub store_id: Option<u64>,
    /// Drawn at random, so that a peer can tell that the logs may have been cut.
    pub(crate) id: u64,
    /// In the order of their ids, with their storage classes.
    pub(crate) logs: Vec<(LogId, String)>,
    /// The replica that the logs were last linked to as copies.
    pub(crate) source: Cell<Option<ReplicaId>>,
}
