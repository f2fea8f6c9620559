//! One connection for each address, opened on first use and again once it has closed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::{Connection, Dialer, Result, lock};

const MAX_ADDRESSES: usize = 1024;

/// Locked while it connects, so that callers for other addresses do not wait.
type Slot = Arc<tokio::sync::Mutex<Option<Connection>>>;

#[derive(Debug)]
pub(crate) struct Pool {
    pub dialer: Dialer,
    slots: Mutex<HashMap<String, Slot>>,
}

impl Pool {
    pub fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { dialer, slots: Mutex::default() })
    }

    pub async fn get(&self, address: &str) -> Result<Connection> {
        let slot = self.slot(address);
        let mut slot = slot.lock().await;
        match &*slot {
            Some(open) if !open.is_closed() => Ok(open.clone()),
            _ => Ok(slot.insert(self.dialer.connect(address).await?).clone()),
        }
    }

    /// Makes the next call connect afresh. A peer that lost power never closes its connections.
    pub fn forget(&self, address: &str) {
        lock(&self.slots).remove(address);
    }

    fn slot(&self, address: &str) -> Slot {
        let mut slots = lock(&self.slots);
        if slots.len() >= MAX_ADDRESSES && !slots.contains_key(address) {
            slots.clear();
        }
        slots.entry(address.into()).or_default().clone()
    }
}
