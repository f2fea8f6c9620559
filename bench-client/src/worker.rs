//! A pinned thread with its own ring, which drives some of a phase's connections.

use std::ops::Range;
use std::pin::Pin;

use anyhow::{Context, Result, ensure};
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::clock::{Clock, Nanos};
use crate::process;

/// Makes, on the worker's thread, the future that drives one connection to its end.
pub(crate) type Job<'a> = Box<dyn FnOnce() -> Task<'a> + Send + 'a>;
pub(crate) type Task<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

/// The CPUs asked for, or all that this process may use.
pub(crate) fn cores(asked: Option<&[usize]>) -> Result<Vec<usize>> {
    let set = sched_getaffinity(None).context("cannot list the allowed CPUs")?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
    let Some(asked) = asked else { return Ok(allowed) };
    ensure!(
        !asked.is_empty() && asked.iter().all(|cpu| allowed.contains(cpu)),
        "--cores must name CPUs that this process may use: {allowed:?}"
    );
    Ok(asked.to_vec())
}

/// Gives the share of the measured window in which the thread was busy.
pub(crate) fn work(
    core: usize,
    jobs: Vec<Job<'_>>,
    clock: Clock,
    window: &Range<Nanos>,
) -> Result<f64> {
    let mut only = CpuSet::new();
    only.set(core);
    sched_setaffinity(None, &only).with_context(|| format!("cannot pin a worker to CPU {core}"))?;

    // A connection has at most a read and a write on the ring.
    let entries = (2 * jobs.len()).next_power_of_two().clamp(64, 16_384) as u32;
    let runtime = tokio_uring::Runtime::new(tokio_uring::builder().entries(entries)).context(
        "cannot set up io_uring; check the sysctl kernel.io_uring_disabled, \
         and in a container its seccomp profile",
    )?;
    runtime.block_on(async {
        let busy_at = async |time| {
            tokio::time::sleep(clock.until(time)).await;
            (clock.now(), process::thread_busy_time())
        };
        let (mut first, mut last) = (None, None);
        let meter = async {
            first = Some(busy_at(window.start).await);
            last = Some(busy_at(window.end).await);
            std::future::pending().await
        };
        let tasks: FuturesUnordered<_> = jobs.into_iter().map(|job| job()).collect();
        tokio::select! {
            result = tasks.try_collect::<()>() => result?,
            () = meter => {}
        }
        let (end, busy) = last.unwrap_or_else(|| (clock.now(), process::thread_busy_time()));
        Ok(first.map_or(0.0, |(start, before)| {
            busy.saturating_sub(before) as f64 / (end - start).max(1) as f64
        }))
    })
}
