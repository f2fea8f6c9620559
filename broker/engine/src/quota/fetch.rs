//! Holding consumers to their quotas.
//!
//! A delivery's size is known only on its log's shard. So it is the operation that waits, there,
//! and the connection's heartbeats and commits go on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Quotas;
use super::limits::{OUT, Quota};
use crate::error::Error;

/// How long a request waits that has not asked to. Clients give those 10 s or more.
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);
/// Pauses are short so that a change of the quota, or a stop, is soon noticed.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Without jitter, those that wait would wake together, and the same one would always be first.
const JITTER_MICROS: u64 = 20_000;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Throttled {
    /// Ask again at this time.
    Until(Instant),
    Refused(Error),
}

/// The quotas that one request's messages count for.
pub struct FetchQuota {
    quotas: [Option<Arc<Quota>>; 3],
    gives_up_at: Instant,
}

impl FetchQuota {
    /// `None` if no quota applies.
    #[inline]
    pub fn new(
        quotas: &Quotas,
        (topic, group): (&str, &str),
        now: Instant,
        wait_until: Option<Instant>,
    ) -> Option<Box<Self>> {
        if quotas.is_empty() {
            return None;
        }
        let quotas = quotas.of_reading(topic, group).map(Option::<&_>::cloned);
        let gives_up_at = wait_until.unwrap_or(now).max(now + LEAST_TIMEOUT);
        quotas.iter().any(Option::is_some).then(|| Box::new(Self { quotas, gives_up_at }))
    }

    /// Whether the request may have messages now. Unless it `may_wait`, it is not paused.
    pub(crate) fn admit(&self, now: Instant, may_wait: bool) -> Result<(), Throttled> {
        let waits = self.quotas.iter().flatten().filter_map(|it| Some((it.wait(OUT, now)?, it)));
        let Some(((wait, measure), quota)) = waits.max_by_key(|&(wait, _)| wait) else {
            return Ok(());
        };
        if now >= self.gives_up_at || !may_wait {
            return Err(Throttled::Refused(quota.refuse(measure)));
        }
        quota.count_slowed();
        let jitter = Duration::from_micros(fastrand::u64(..JITTER_MICROS));
        Err(Throttled::Until(self.gives_up_at.min(now + wait.min(LONGEST_PAUSE) + jitter)))
    }

    pub(crate) fn charge(&self, messages: usize, bytes: usize, now: Instant) {
        self.quotas.iter().flatten().for_each(|it| it.charge(OUT, [messages, bytes], now));
    }
}
