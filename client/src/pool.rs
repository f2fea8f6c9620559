//! One connection for each address, opened on first use and again once it has closed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::{Connection, Result, lock};

const MAX_ADDRESSES: usize = 1024;

/// Locked while it connects, so that callers for other addresses do not wait.
type Slot = Arc<tokio::sync::Mutex<Option<Connection>>>;

#[derive(Debug, Default)]
pub(crate) struct Pool {
    slots: Mutex<HashMap<String, Slot>>,
}

impl Pool {
    pub async fn get(&self, address: &str) -> Result<Connection> {
        let slot = self.slot(address);
        let mut slot = slot.lock().await;
        match &*slot {
            Some(open) if !open.is_closed() => Ok(open.clone()),
            _ => Ok(slot.insert(Connection::connect(address).await?).clone()),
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
