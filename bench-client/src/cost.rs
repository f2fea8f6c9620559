//! What a run cost the broker's process.
//!
//! CPU time is counted from a quiet broker before the load to a quiet broker after it, and set
//! against every message in between. Work that is put off, such as indexing, is then counted
//! exactly once, however far it lags. So is write-back, which one broker does in its own syncs
//! and another leaves to the kernel's threads.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::process::{self, KernelThreads};

/// How long the broker must be idle to count as quiet: longer than the usual time between flushes.
const QUIET_SPAN: Duration = Duration::from_millis(600);
/// An idle JVM stays below this in one such span.
const QUIET_CPU: Duration = Duration::from_millis(45);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BrokerCost {
    /// CPU time for the whole load, warm-up included, and until the broker was quiet again.
    pub cpu_seconds: f64,
    /// The part of `cpu_seconds` that came after the load.
    pub deferred_cpu_seconds: f64,
    /// The part of `cpu_seconds` that the kernel's threads took, up to a last sync.
    pub kernel_cpu_seconds: f64,
    /// What the other replicas took over the same time. It is not part of `cpu_seconds`.
    #[serde(default)]
    pub replica_cpu_seconds: f64,
    /// The part of all replicas' CPU time that went into a JVM's compilers.
    #[serde(default)]
    pub compiler_cpu_seconds: f64,
    /// All that ran on the broker's CPUs during `cpu_seconds`, kernel threads and interrupts too.
    pub busy_core_seconds: f64,
    /// Messages sent or, for a backlog, read. `None` if the CPU time was too short to see.
    pub messages_per_cpu_second: Option<f64>,
    pub messages_per_busy_core_second: Option<f64>,
    pub peak_anonymous_bytes: u64,
    /// False if the broker was still at work before the load, or when counting ended.
    pub was_quiet: bool,
}

impl BrokerCost {
    pub(crate) fn for_messages(self, messages: u64) -> Self {
        let per = |seconds: f64| (seconds > 0.0).then(|| messages as f64 / seconds);
        Self {
            messages_per_cpu_second: per(self.cpu_seconds),
            messages_per_busy_core_second: per(self.busy_core_seconds),
            ..self
        }
    }
}

pub(crate) struct CostMeter {
    pid: u32,
    /// The broker's pid, then those of its replicas.
    pids: Vec<u32>,
    timeout: Duration,
    was_quiet: bool,
    cpu: Duration,
    replica_cpu: Duration,
    compiler_cpu: Duration,
    kernel: KernelThreads,
    cores: Duration,
}

impl CostMeter {
    pub fn open(pid: u32, options: &Options) -> Result<Self> {
        let (pids, timeout) = ([&[pid], &options.replica_pids[..]].concat(), options.settle);
        let was_quiet = wait_until_quiet(&pids, timeout)?;
        let (cpu, cores) = (process::cpu_time(pid)?, process::busy_time_of_its_cores(pid)?);
        let replica_cpu = process::cpu_time_of_all(&pids[1..])?;
        let (compiler_cpu, kernel) = (process::compiler_time(&pids), KernelThreads::read());
        Ok(Self { pid, pids, timeout, was_quiet, cpu, replica_cpu, compiler_cpu, kernel, cores })
    }

    pub fn close(self, peak_anonymous_bytes: u64) -> Result<BrokerCost> {
        let after_load = process::cpu_time(self.pid)?;
        let was_quiet = wait_until_quiet(&self.pids, self.timeout)? && self.was_quiet;
        let cpu = process::cpu_time(self.pid)?;
        let replica_cpu = process::cpu_time_of_all(&self.pids[1..])?;
        let compiler_cpu = process::compiler_time(&self.pids);
        let cores = process::busy_time_of_its_cores(self.pid)?;
        let kernel = KernelThreads::read().time_since(&self.kernel);
        Ok(BrokerCost {
            cpu_seconds: (cpu.saturating_sub(self.cpu) + kernel).as_secs_f64(),
            kernel_cpu_seconds: kernel.as_secs_f64(),
            replica_cpu_seconds: replica_cpu.saturating_sub(self.replica_cpu).as_secs_f64(),
            compiler_cpu_seconds: compiler_cpu.saturating_sub(self.compiler_cpu).as_secs_f64(),
            deferred_cpu_seconds: cpu.saturating_sub(after_load).as_secs_f64(),
            busy_core_seconds: cores.saturating_sub(self.cores).as_secs_f64(),
            peak_anonymous_bytes: process::anonymous_bytes(self.pid)?.max(peak_anonymous_bytes),
            was_quiet,
            ..BrokerCost::default()
        })
    }
}

fn wait_until_quiet(pids: &[u32], timeout: Duration) -> Result<bool> {
    let start = Instant::now();
    while start.elapsed() < timeout {
        let before = process::cpu_time_of_all(pids)?;
        thread::sleep(QUIET_SPAN);
        let used = process::cpu_time_of_all(pids)?.saturating_sub(before);
        if used <= QUIET_CPU * pids.len() as u32 {
            rustix::fs::sync();
            return Ok(true);
        }
    }
    Ok(false)
}
