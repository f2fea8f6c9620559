//! What all connections share.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use ringmq_config::NamesrvConfig;
use tokio::sync::{Notify, Semaphore};

use crate::kv::KvStore;
use crate::routes::{ConnectionId, Routes};
use crate::security::Security;

#[derive(Debug)]
pub(crate) struct State {
    pub config: NamesrvConfig,
    pub routes: Mutex<Routes>,
    pub kv: KvStore,
    pub security: Security,
    /// Bytes that connections may borrow for large frames.
    pub budget: Semaphore,
    /// The open connections, each with a way to close it.
    pub open: Mutex<HashMap<ConnectionId, Arc<Notify>>>,
    pub accepted: AtomicU64,
}
