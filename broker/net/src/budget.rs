//! The memory that one thread's requests and responses may hold.
//!
//! Over budget, the thread stops reading the connections that want more, so
//! overload becomes TCP backpressure and no request is refused for it.

use std::collections::VecDeque;

use crate::ids::ConnectionId;

/// What a request costs beside its own bytes, from its bookkeeping to its response.
const REQUEST_OVERHEAD: usize = 256;
/// Enough for full commit frames even when there are very many threads.
const LEAST_SHARE: usize = 2 << 20;

/// One thread's part of `memoryBudget`. The parts come to about half of it,
/// since a buffer may be up to twice as large as what it holds.
pub struct Shares {
    pub appends: usize,
    pub control: usize,
    pub input: usize,
    pub output: usize,
}

impl Shares {
    pub fn of(budget: usize) -> Self {
        let share = |divisor: usize| (budget / divisor).max(LEAST_SHARE);
        Self { appends: share(8), control: share(16), input: share(6), output: share(8) }
    }
}

/// Each kind of request has a budget of its own, so that one kind holds up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// Sends, until they are stored.
    Appends,
    /// Requests for the control plane, such as heartbeats.
    Control,
    /// Requests whose responses may be huge. They go one at a time, while there is room for output.
    Bulky,
    /// Requests that wait for another client to answer.
    Relays,
    /// Calls from other brokers. Behind a flood of clients' requests, this one would seem down.
    Brokers,
    /// Requests that wait for their turn under a quota. None is stalled for this one.
    Throttled,
}

impl Budget {
    pub(crate) const ALL: [Self; 6] =
        [Self::Appends, Self::Control, Self::Bulky, Self::Relays, Self::Brokers, Self::Throttled];
}

/// What a request holds until its response.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    pub(crate) budget: Option<Budget>,
    pub(crate) bytes: u32,
    /// How many sends it counts as.
    pub(crate) sends: u16,
}

impl Charge {
    /// For a query, which is small, and bounded in number instead.
    pub const FREE: Self = Self { budget: None, bytes: 0, sends: 0 };

    #[inline]
    pub fn new(budget: Budget, bytes: usize) -> Self {
        let sends = (budget == Budget::Appends).into();
        Self { budget: Some(budget), bytes: (bytes + REQUEST_OVERHEAD) as u32, sends }
    }

    /// For a request with many messages, whose client would put more in one if it had to wait.
    #[inline]
    pub fn for_batches(bytes: usize, messages: usize) -> Self {
        let sends = messages.clamp(1, u16::MAX.into()) as u16;
        Self { sends, ..Self::new(Budget::Appends, bytes) }
    }

    /// Its weight among the open sends. A client with one request at a time has nothing to gather.
    #[inline]
    pub(crate) fn open_sends(self) -> usize {
        self.sends.min(2).into()
    }
}

/// The use of one [`Budget`].
pub(crate) struct Balance {
    pub used: usize,
    limit: usize,
    /// Connections whose next request needs this budget, in the order they came.
    pub waiting: VecDeque<ConnectionId>,
}

impl Balance {
    pub(crate) fn of(budget: Budget, shares: &Shares) -> Self {
        let limit = match budget {
            Budget::Appends => shares.appends,
            Budget::Control | Budget::Relays | Budget::Brokers | Budget::Throttled => {
                shares.control
            }
            Budget::Bulky => 1,
        };
        Self { used: 0, limit, waiting: VecDeque::new() }
    }

    /// Any request fits while there is room at all, so a large one cannot starve.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.used < self.limit
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }
}
