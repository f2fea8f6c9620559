//! Who is told, once, when a queue changes. A client that watches many quiet queues costs no work.

use slab::Slab;

use super::lists::Lists;
use crate::client::ClientId;
use crate::ids::QueueRef;

/// On one shard. Past it, a client has to ask again by itself.
const MAX_WATCHES: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watcher {
    pub client: ClientId,
    /// See [`Fetch::watch`](crate::Fetch::watch).
    pub number: u32,
}

#[derive(Default)]
pub(crate) struct Watches {
    all: Slab<(Watcher, QueueRef)>,
    by_queue: Lists<QueueRef>,
    by_client: Lists<ClientId>,
}

impl Watches {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// False if there is no room.
    pub(crate) fn insert(&mut self, watcher: Watcher, queue: QueueRef) -> bool {
        if self.all.len() >= MAX_WATCHES {
            return false;
        }
        let slot = self.all.insert((watcher, queue)) as u32;
        self.by_queue.push(queue, slot);
        self.by_client.push(watcher.client, slot);
        true
    }

    /// Ends the oldest watch of this queue.
    #[inline]
    pub(crate) fn take(&mut self, queue: QueueRef) -> Option<Watcher> {
        let slot = self.by_queue.get(queue).next()?;
        Some(self.remove(slot))
    }

    pub(crate) fn remove_client(&mut self, client: ClientId) {
        while let Some(slot) = { self.by_client.get(client).next() } {
            self.remove(slot);
        }
    }

    fn remove(&mut self, slot: u32) -> Watcher {
        let (watcher, queue) = self.all.remove(slot as usize);
        self.by_queue.remove(queue, slot);
        self.by_client.remove(watcher.client, slot);
        watcher
    }
}
