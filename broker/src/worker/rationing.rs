//! Holding consumers to their quotas.
//!
//! A delivery's size is known only on its log's thread. So it is the pull or the pop that waits,
//! there, and the connection's heartbeats and commits go on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Worker;
use super::query::Progress;
use crate::quota::{Account, OUT, Quotas};

/// For a request that is not to be held at all. Clients give those 10 s or more.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// So a change of the quota, or a stop, is soon noticed.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Otherwise those that wait would wake together, and the same one would always be first.
const JITTER_MICROS: u64 = 20_000;

/// The accounts that one request's messages count for.
pub(super) struct Ration {
    accounts: [Option<Arc<Account>>; 3],
    gives_up_at: Instant,
}

impl Ration {
    #[inline]
    pub(super) fn of(
        quotas: &Quotas,
        (topic, group): (&str, &str),
        now: Instant,
        held_until: Option<Instant>,
    ) -> Option<Box<Self>> {
        if quotas.is_empty() {
            return None;
        }
        let accounts = quotas.of_reading(topic, group).map(Option::<&_>::cloned);
        let gives_up_at = held_until.unwrap_or(now).max(now + LEAST_PATIENCE);
        accounts.iter().any(Option::is_some).then(|| Box::new(Self { accounts, gives_up_at }))
    }
}

impl Worker {
    /// What becomes of a request that may not have messages yet.
    pub(super) fn withhold(&self, ration: &Ration) -> Option<Progress> {
        let (now, nanos) = (self.now.instant, self.shared.nanos(self.now));
        let waits =
            ration.accounts.iter().flatten().filter_map(|it| Some((it.wait(OUT, nanos)?, it)));
        let ((wait, measure), account) = waits.max_by_key(|&(wait, _)| wait)?;
        if now >= ration.gives_up_at || !self.is_serving() {
            return Some(Progress::Rejected(account.refuse(measure)));
        }
        account.count_slowed();
        let jitter = Duration::from_micros(fastrand::u64(..JITTER_MICROS));
        Some(Progress::Paused(ration.gives_up_at.min(now + wait.min(LONGEST_PAUSE) + jitter)))
    }

    pub(super) fn count_delivery(&self, ration: &Ration, messages: usize, bytes: usize) {
        let nanos = self.shared.nanos(self.now);
        ration.accounts.iter().flatten().for_each(|it| it.charge(OUT, [messages, bytes], nanos));
    }
}
