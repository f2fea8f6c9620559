//! The limits of one tenant, topic or group, and how much of them is in use.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ringmq_cluster::quota::{Amounts, Measure, QuotaEntity, Usage};

use super::bucket::Bucket;
use crate::error::Error;

const RATES: usize = 4;
const SAMPLES: usize = 5;

/// Messages, and their bytes.
pub type Direction = [Measure; 2];
pub const IN: Direction = [Measure::MessagesIn, Measure::BytesIn];
pub const OUT: Direction = [Measure::MessagesOut, Measure::BytesOut];

/// The buckets' clock, in nanoseconds.
fn nanos(now: Instant) -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    now.saturating_duration_since(*EPOCH).as_nanos() as u64
}

/// One entity's limits and usage, which every thread reads and writes.
pub struct Quota {
    pub entity: QuotaEntity,
    /// By measure; 0 for none.
    limits: [AtomicU64; Measure::ALL.len()],
    buckets: [Bucket; RATES],
    totals: [AtomicU64; RATES],
    connections: AtomicU64,
    /// The backlog as last measured, with what has been let in since.
    backlog: AtomicU64,
    slowed: AtomicU64,
    refused: AtomicU64,
    /// The totals of the last seconds. Only the control plane uses them.
    samples: Mutex<VecDeque<(Instant, [u64; RATES])>>,
}

/// Counts a connection towards a quota, until it is dropped.
pub(super) struct Permit(Arc<Quota>);

impl Permit {
    pub(super) fn quota(&self) -> &Arc<Quota> {
        &self.0
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Quota {
    pub(super) fn new(entity: QuotaEntity) -> Self {
        Self {
            entity,
            limits: Default::default(),
            buckets: Default::default(),
            totals: Default::default(),
            connections: 0.into(),
            backlog: 0.into(),
            slowed: 0.into(),
            refused: 0.into(),
            samples: Mutex::new([(Instant::now(), [0; RATES])].into()),
        }
    }

    pub(super) fn set_limits(&self, limits: &Amounts) {
        for measure in Measure::ALL {
            let limit = limits.get(&measure).copied().unwrap_or(0);
            if self.limits[measure as usize].swap(limit, Relaxed) != limit && measure.is_rate() {
                self.buckets[measure as usize].clear();
            }
        }
    }

    pub fn limit(&self, measure: Measure) -> Option<u64> {
        Some(self.limits[measure as usize].load(Relaxed)).filter(|&limit| limit > 0)
    }

    /// How long until more may pass, and for which quota.
    pub(super) fn wait(&self, direction: Direction, now: Instant) -> Option<(Duration, Measure)> {
        let now = nanos(now);
        let waits = direction.map(|measure| (self.buckets[measure as usize].wait(now), measure));
        waits.into_iter().max().filter(|(wait, _)| !wait.is_zero())
    }

    pub fn charge(&self, direction: Direction, amounts: [usize; 2], now: Instant) {
        for (measure, amount) in direction.into_iter().zip(amounts) {
            self.totals[measure as usize].fetch_add(amount as u64, Relaxed);
            if let Some(limit) = self.limit(measure) {
                self.buckets[measure as usize].take(amount as u64, limit, nanos(now));
            }
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.limit(Measure::Backlog).is_some_and(|limit| self.backlog.load(Relaxed) >= limit)
    }

    pub(super) fn add_backlog(&self, messages: usize) {
        if self.limit(Measure::Backlog).is_some() {
            self.backlog.fetch_add(messages as u64, Relaxed);
        }
    }

    pub fn backlog(&self) -> u64 {
        self.backlog.load(Relaxed)
    }

    /// `before` is what [`backlog`](Self::backlog) was when the measuring began.
    pub fn correct_backlog(&self, before: u64, measured: u64) {
        let corrected = |now: u64| Some(measured + now.saturating_sub(before));
        let _ = self.backlog.fetch_update(Relaxed, Relaxed, corrected);
    }

    pub(super) fn permit(self: &Arc<Self>) -> Result<Permit, Error> {
        let limit = self.limit(Measure::Connections).unwrap_or(u64::MAX);
        match self
            .connections
            .fetch_update(Relaxed, Relaxed, |open| (open < limit).then(|| open + 1))
        {
            Ok(_) => Ok(Permit(Arc::clone(self))),
            Err(_) => Err(self.refuse(Measure::Connections)),
        }
    }

    pub(super) fn count_slowed(&self) {
        self.slowed.fetch_add(1, Relaxed);
    }

    pub(super) fn refuse(&self, measure: Measure) -> Error {
        self.refused.fetch_add(1, Relaxed);
        Error::quota_exceeded(&self.entity, measure, self.limit(measure).unwrap_or(0))
    }

    fn totals(&self) -> [u64; RATES] {
        self.totals.each_ref().map(|total| total.load(Relaxed))
    }

    pub fn sample(&self, now: Instant) {
        let mut samples = self.samples.lock().unwrap_or_else(PoisonError::into_inner);
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back((now, self.totals()));
    }

    /// The usage without the counts of topics, queues and groups, which only the catalog has.
    pub fn usage(&self, now: Instant) -> Usage {
        let (then, before) = self.samples.lock().unwrap_or_else(PoisonError::into_inner)[0];
        let (seconds, totals) = ((now - then).as_secs_f64().max(1.0), self.totals());
        let used = |measure: Measure| {
            let at = measure as usize;
            let amount = match measure {
                _ if !self.entity.kind.has(measure) => return None,
                _ if measure.is_rate() => {
                    ((totals[at] - before[at]) as f64 / seconds).round() as u64
                }
                Measure::Connections => self.connections.load(Relaxed),
                Measure::Backlog => self.limit(measure).map(|_| self.backlog())?,
                _ => return None,
            };
            Some((measure, amount))
        };
        Usage {
            entity: self.entity.clone(),
            limits: Measure::ALL.into_iter().filter_map(|it| Some((it, self.limit(it)?))).collect(),
            used: Measure::ALL.into_iter().filter_map(used).collect(),
            slowed: self.slowed.load(Relaxed),
            refused: self.refused.load(Relaxed),
        }
    }
}
