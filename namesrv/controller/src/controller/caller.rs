//! One connection to a controller's port, whose end may tell of a broker's death.
//!
//! A broker closes no connection that has been answered until it has another. So when the last
//! one ends, the kernel has most likely closed it.

use std::collections::btree_map::Entry;

use ringmq_cluster::replicas::{ReplicaHeartbeat, ReplicaId};

use super::Controller;
use crate::lock;

/// One run of a broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Process {
    pub broker_name: String,
    pub id: ReplicaId,
    pub incarnation: u64,
}

/// Dropped when the connection ends.
#[derive(Debug)]
pub struct Caller<'a> {
    pub(super) controller: &'a Controller,
    /// The sender of the first heartbeat.
    process: Option<Process>,
}

impl<'a> Caller<'a> {
    pub fn of(controller: &'a Controller) -> Self {
        Self { controller, process: None }
    }

    pub(super) fn identify(&mut self, heartbeat: &ReplicaHeartbeat) {
        if self.process.is_none() {
            let (broker_name, id) = (heartbeat.broker_name.clone(), heartbeat.id);
            let process = Process { broker_name, id, incarnation: heartbeat.incarnation };
            *lock(&self.controller.connections).entry(process.clone()).or_default() += 1;
            self.process = Some(process);
        }
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        let mut connections = lock(&self.controller.connections);
        if let Some(process) = self.process.take()
            && let Entry::Occupied(mut open) = connections.entry(process)
        {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                self.controller.miss(&open.remove_entry().0);
            }
        }
    }
}
