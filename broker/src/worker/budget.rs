//! The memory that one thread's requests and responses may hold.
//!
//! Over budget, the thread stops reading the connections that want more, so
//! overload becomes TCP backpressure and no request is refused for it.

use std::collections::VecDeque;

use super::ConnectionId;

/// What a request costs beside its own bytes, from its bookkeeping to its reply.
const REQUEST_OVERHEAD: usize = 256;
/// Enough for full frames even when there are very many threads.
const LEAST_SHARE: usize = 2 << 20;

/// One thread's part of `memoryBudget`. The parts come to about half of it,
/// since a buffer may be up to twice as large as what it holds.
pub(super) struct Shares {
    pub appends: usize,
    pub control: usize,
    pub input: usize,
    pub output: usize,
}

impl Shares {
    pub(super) fn of(budget: usize) -> Self {
        let share = |divisor: usize| (budget / divisor).max(LEAST_SHARE);
        Self { appends: share(8), control: share(16), input: share(6), output: share(8) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PoolId {
    /// Sends, until they are stored.
    Appends,
    /// Requests for the control plane, so that a slow disk holds up no other connection's heartbeat.
    Control,
    /// Those whose answers may fill a frame. They go one at a time, while there is room for output.
    Bulky,
    /// Those that wait for a client to answer, which must hold up nothing else.
    Replies,
}

impl PoolId {
    pub(super) const ALL: [Self; 4] = [Self::Appends, Self::Control, Self::Bulky, Self::Replies];
}

/// What a request holds until its reply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(super) pool: Option<PoolId>,
    bytes: u32,
}

impl Charge {
    /// For a query, which is small, and bounded in number instead.
    pub(super) const FREE: Self = Self { pool: None, bytes: 0 };

    pub(super) fn new(pool: PoolId, bytes: usize) -> Self {
        Self { pool: Some(pool), bytes: (bytes + REQUEST_OVERHEAD) as u32 }
    }
}

pub(super) struct Pool {
    used: usize,
    limit: usize,
    /// Connections whose next request needs this pool, in the order they came.
    pub waiting: VecDeque<ConnectionId>,
}

impl Pool {
    pub(super) fn new(limit: usize) -> Self {
        Self { used: 0, limit, waiting: VecDeque::new() }
    }

    /// Any request fits while there is room at all, so a large one cannot starve.
    pub(super) fn has_room(&self) -> bool {
        self.used < self.limit
    }

    pub(super) fn take(&mut self, charge: Charge) {
        self.used += charge.bytes as usize;
    }

    pub(super) fn release(&mut self, charge: Charge) {
        self.used -= charge.bytes as usize;
    }
}
