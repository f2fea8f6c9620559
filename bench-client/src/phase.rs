//! A stretch of a run under one clock: starts the workers, shows progress, and
//! samples the broker's process over the measured window.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow};

use crate::clock::{Clock, MILLISECOND, Nanos, SECOND, nanos, unix_seconds};
use crate::timeline::{Interval, Meter};
use crate::worker::{self, Job};
use crate::{BrokerCost, Options, process};

pub(crate) const SAMPLE_INTERVAL: Nanos = 250 * MILLISECOND;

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
        use crate::humanize::grouped;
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
    /// The measured window, which is empty if nothing is measured.
    pub window: Range<Nanos>,
    /// Running totals, to which each connection adds a few times a second.
    pub sent: Meter,
    pub consumed: Meter,
    pub refused: AtomicU64,
    aborted: AtomicBool,
}

/// What the measured window cost.
#[derive(Default)]
pub(crate) struct Usage {
    pub busiest_worker: f64,
    /// When the window began, in seconds since 1970.
    pub started_at: f64,
    pub timeline: Vec<Interval>,
    pub broker_peak_anonymous_bytes: u64,
    pub broker: Option<BrokerCost>,
}

impl Phase {
    pub fn start(window: Range<Nanos>) -> Self {
        Self {
            clock: Clock::start(),
            window,
            sent: Meter::default(),
            consumed: Meter::default(),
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
        options: &Options,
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
                let work =
                    move || worker::work(core, share, self.clock, &self.window).inspect_err(abort);
                let builder = thread::Builder::new().name(format!("bench-{core}"));
                let spawned = builder.spawn_scoped(scope, work);
                threads.push(spawned.context("cannot start a worker").inspect_err(abort)?);
            }
            let finished = || threads.iter().all(|thread| thread.is_finished());
            let watched = self.watch(options, finished, on_progress).inspect_err(abort);
            let mut busiest_worker = 0.0;
            for thread in threads {
                let busy = thread.join().map_err(|_| anyhow!("a worker panicked"))??;
                busiest_worker = busy.max(busiest_worker);
            }
            let mut usage = watched?;
            usage.busiest_worker = busiest_worker;
            if let Some(last) = usage.timeline.last_mut() {
                self.sent.add_stragglers(&mut last.sent);
                self.consumed.add_stragglers(&mut last.consumed);
            }
            Ok(usage)
        })
    }

    fn watch(
        &self,
        options: &Options,
        finished: impl Fn() -> bool,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Usage> {
        let Range { start, end } = self.window;
        let started_at = unix_seconds() + (start as f64 - self.clock.now() as f64) / 1e9;
        let mut usage = Usage { started_at, ..Usage::default() };
        let interval = nanos(options.timeline_interval());
        // The next edge between intervals, and when the last one was really cut.
        let (mut edge, mut last_cut) = (Some(start).filter(|_| start < end), None);
        let mut shown = (0, 0, 0);
        let ends_with_work = options.reads_backlog_once();
        while !(finished() && (edge.is_none() || ends_with_work || self.is_aborted())) {
            let now = self.clock.now();
            let memory = options.broker_pid.map(process::anonymous_bytes).transpose()?;
            let peak = &mut usage.broker_peak_anonymous_bytes;
            *peak = memory.unwrap_or(0).max(*peak);
            if let Some(due) = edge.filter(|&due| due <= now) {
                let began = last_cut.replace(now);
                let seconds = (now - began.unwrap_or(0)).max(1) as f64 / 1e9;
                let (sent, consumed) = (self.sent.cut(seconds), self.consumed.cut(seconds));
                if let Some(began) = began {
                    let start_seconds = (began - start) as f64 / 1e9;
                    let broker_anonymous_bytes = memory;
                    let cut =
                        Interval { start_seconds, seconds, sent, consumed, broker_anonymous_bytes };
                    usage.timeline.push(cut);
                }
                edge = (due < end).then(|| end.min(due + interval));
            }
            if now / SECOND > shown.0 / SECOND {
                let latest =
                    (now, self.sent.messages.load(Relaxed), self.consumed.messages.load(Relaxed));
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
            thread::sleep(self.clock.until(edge.unwrap_or(Nanos::MAX).min(now + SAMPLE_INTERVAL)));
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
