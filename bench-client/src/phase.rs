//! A stretch of a run under one clock: starts the workers, shows progress, and
//! samples the broker's process over the measured window.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow};

use crate::clock::{Clock, MILLISECOND, Nanos, SECOND};
use crate::process;
use crate::worker::{self, Job};

const SAMPLE_EVERY: Nanos = 100 * MILLISECOND;

/// The state of a run, given once a second. Displays as one line.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub stage: &'static str,
    pub elapsed: Duration,
    pub sent_per_second: u64,
    pub consumed_per_second: u64,
    pub refused: u64,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use crate::report::grouped;
        write!(f, "{:>4} s  {:<10}", self.elapsed.as_secs(), self.stage)?;
        write!(f, "  sent {}/s", grouped(self.sent_per_second as f64))?;
        for (name, count, unit) in
            [("consumed", self.consumed_per_second, "/s"), ("refused", self.refused, "")]
        {
            if count > 0 {
                write!(f, "  {name} {}{unit}", grouped(count as f64))?;
            }
        }
        Ok(())
    }
}

pub(crate) struct Phase {
    pub clock: Clock,
    /// Empty if nothing is measured.
    pub window: Range<Nanos>,
    /// Running totals, to which each connection adds a few times a second.
    pub sent: AtomicU64,
    pub consumed: AtomicU64,
    pub refused: AtomicU64,
    aborted: AtomicBool,
}

/// What the measured window cost.
#[derive(Default)]
pub(crate) struct Usage {
    pub busiest_worker: f64,
    pub broker_cpu: Duration,
    pub broker_peak_anonymous_bytes: u64,
}

impl Phase {
    pub fn start(window: Range<Nanos>) -> Self {
        Self {
            clock: Clock::start(),
            window,
            sent: AtomicU64::new(0),
            consumed: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            aborted: AtomicBool::new(false),
        }
    }

    /// Something has failed, and will be reported; connections should just end.
    pub fn is_aborted(&self) -> bool {
        self.aborted.load(Relaxed)
    }

    pub fn run(
        &self,
        jobs: Vec<Job<'_>>,
        cores: &[usize],
        broker_pid: Option<u32>,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Usage> {
        let workers = cores.len().min(jobs.len());
        let mut shares: Vec<Vec<Job<'_>>> = (0..workers).map(|_| Vec::new()).collect();
        for (index, job) in jobs.into_iter().enumerate() {
            shares[index % workers].push(job);
        }
        let abort = |_: &anyhow::Error| self.aborted.store(true, Relaxed);
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (&core, share) in cores.iter().zip(shares) {
                let work = move || worker::work(core, share, self).inspect_err(abort);
                let builder = thread::Builder::new().name(format!("bench-{core}"));
                let spawned = builder.spawn_scoped(scope, work);
                threads.push(spawned.context("cannot start a worker").inspect_err(abort)?);
            }
            let finished = || threads.iter().all(|thread| thread.is_finished());
            let watched = self.watch(broker_pid, finished, on_progress).inspect_err(abort);
            let mut busiest_worker = 0.0;
            for thread in threads {
                let busy = thread.join().map_err(|_| anyhow!("a worker panicked"))??;
                busiest_worker = busy.max(busiest_worker);
            }
            Ok(Usage { busiest_worker, ..watched? })
        })
    }

    fn watch(
        &self,
        broker_pid: Option<u32>,
        finished: impl Fn() -> bool,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Usage> {
        let Range { start, end } = self.window;
        let mut usage = Usage::default();
        let mut cpu_at_start = None;
        let mut measuring_over = self.window.is_empty();
        let mut shown = (0, 0, 0);
        while !(finished() && (measuring_over || self.is_aborted())) {
            let now = self.clock.now();
            if now >= start && !measuring_over {
                measuring_over = now >= end;
                if let Some(pid) = broker_pid {
                    let cpu = process::cpu_time(pid)?;
                    usage.broker_cpu = cpu.saturating_sub(*cpu_at_start.get_or_insert(cpu));
                    let peak = &mut usage.broker_peak_anonymous_bytes;
                    *peak = process::anonymous_bytes(pid)?.max(*peak);
                }
            }
            if now / SECOND > shown.0 / SECOND {
                let latest = (now, self.sent.load(Relaxed), self.consumed.load(Relaxed));
                let rate = |count: u64| (count as f64 * 1e9 / (now - shown.0) as f64) as u64;
                on_progress(Progress {
                    stage: self.stage(now),
                    elapsed: Duration::from_nanos(now),
                    sent_per_second: rate(latest.1 - shown.1),
                    consumed_per_second: rate(latest.2 - shown.2),
                    refused: self.refused.load(Relaxed),
                });
                shown = latest;
            }
            let edges = [start, end].into_iter().filter(|&edge| edge > now);
            thread::sleep(self.clock.until(edges.fold(now + SAMPLE_EVERY, Nanos::min)));
        }
        Ok(usage)
    }

    fn stage(&self, now: Nanos) -> &'static str {
        match now {
            _ if self.window.is_empty() => "filling",
            _ if now < self.window.start => "warming up",
            _ if now < self.window.end => "measuring",
            _ => "finishing",
        }
    }
}
