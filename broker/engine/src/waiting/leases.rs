//! The lease requests that wait between scans, on the shard that they were submitted to.
//!
//! A notification wakes one request. If that finds messages it wakes the next, and if not it has
//! renewed the watches for all. So a message costs one scan, however many consumers wait.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{Ticket, Waiting};
use crate::leases::WaitKey;

#[derive(Default)]
struct WaitList {
    /// Also holds waits that have timed out, until they are weeded out.
    tickets: VecDeque<Ticket>,
    weed_at: usize,
    scanning: usize,
    notifications: u32,
}

#[derive(Default)]
pub(crate) struct LeaseWaiters(HashMap<WaitKey, WaitList>);

impl LeaseWaiters {
    /// Returns the key's count of notifications. If [`Self::end_scan`] gives another, the scan may
    /// have missed something.
    pub(crate) fn begin_scan(&mut self, key: WaitKey) -> u32 {
        let list = self.0.entry(key).or_default();
        list.scanning += 1;
        list.notifications
    }

    pub(crate) fn end_scan(&mut self, key: WaitKey) -> u32 {
        let list = self.0.get_mut(&key).expect("a scan keeps its list");
        list.scanning -= 1;
        list.notifications
    }

    pub(crate) fn count_notification(&mut self, key: WaitKey) {
        if let Some(list) = self.0.get_mut(&key) {
            list.notifications = list.notifications.wrapping_add(1);
        }
    }

    pub(crate) fn push(&mut self, key: WaitKey, ticket: Ticket) {
        self.0.entry(key).or_default().tickets.push_back(ticket);
    }

    pub(crate) fn pop(&mut self, key: WaitKey) -> Option<Ticket> {
        self.0.get_mut(&key)?.tickets.pop_front()
    }

    pub(crate) fn take_all(&mut self) -> Vec<Ticket> {
        self.0.values_mut().flat_map(|list| list.tickets.drain(..)).collect()
    }

    /// Forgets the waits that have ended, and the list with the last.
    pub(crate) fn prune(&mut self, key: WaitKey, waiting: &Waiting) {
        let Some(list) = self.0.get_mut(&key) else {
            return;
        };
        while list.tickets.front().is_some_and(|&ticket| !waiting.holds(ticket)) {
            list.tickets.pop_front();
        }
        if list.tickets.len() > list.weed_at {
            list.tickets.retain(|&ticket| waiting.holds(ticket));
            list.weed_at = 2 * list.tickets.len() + 16;
        }
        if list.tickets.is_empty() && list.scanning == 0 {
            self.0.remove(&key);
        }
    }
}
