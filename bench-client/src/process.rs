//! CPU time and memory, as `/proc` reports them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::clock::{Nanos, SECOND};

fn read(pid: u32, file: &str) -> Result<String> {
    fs::read_to_string(format!("/proc/{pid}/{file}")).with_context(|| {
        format!(
            "cannot read /proc/{pid}/{file}; \
             --broker-pid and --replica-pids must name processes on this machine"
        )
    })
}

/// User and system time of all threads, finished ones and io_uring's workers included.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    let ticks = cpu_ticks(&read(pid, "stat")?).context("/proc/PID/stat has an unknown format")?;
    Ok(from_ticks(ticks))
}

pub(crate) fn cpu_time_of_all(pids: &[u32]) -> Result<Duration> {
    pids.iter().copied().map(cpu_time).sum()
}

/// The CPU time that these JVMs have spent compiling.
pub(crate) fn compiler_time(pids: &[u32]) -> Duration {
    let threads = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task"))).flatten();
    let stats = threads.flatten().flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
    from_ticks(stats.filter(|stat| is_compiler(stat)).filter_map(|stat| cpu_ticks(&stat)).sum())
}

fn is_compiler(stat: &str) -> bool {
    stat.contains(" (C1 CompilerThre") || stat.contains(" (C2 CompilerThre")
}

/// The time of each of the kernel's own threads, which write back, journal and reclaim for everybody.
pub(crate) struct KernelThreads(HashMap<OsString, u64>);

impl KernelThreads {
    pub(crate) fn read() -> Self {
        let ticks = |entry: fs::DirEntry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            Some((entry.file_name(), cpu_ticks(&stat).filter(|_| is_kernel_thread(&stat))?))
        };
        Self(fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(ticks).collect())
    }

    /// The time used since `earlier`, taken thread by thread, since idle ones come and go.
    pub(crate) fn time_since(&self, earlier: &Self) -> Duration {
        let since =
            |(pid, ticks): (_, &u64)| ticks.saturating_sub(*earlier.0.get(pid).unwrap_or(&0));
        from_ticks(self.0.iter().map(since).sum())
    }
}

fn is_kernel_thread(stat: &str) -> bool {
    const PF_KTHREAD: u32 = 0x0020_0000;
    let flags = stat.rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(6));
    flags.and_then(|flags| flags.parse::<u32>().ok()).is_some_and(|flags| flags & PF_KTHREAD != 0)
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// The time that anything at all has run on the CPUs that the process may use.
pub(crate) fn busy_time_of_its_cores(pid: u32) -> Result<Duration> {
    let cores = sched_getaffinity(i32::try_from(pid).ok().and_then(Pid::from_raw));
    let cores = cores.with_context(|| format!("cannot list the CPUs of process {pid}"))?;
    let stat = fs::read_to_string("/proc/stat").context("cannot read /proc/stat")?;
    Ok(from_ticks(busy_ticks(&stat, |cpu| cpu < CpuSet::MAX_CPU && cores.is_set(cpu))))
}

fn busy_ticks(stat: &str, counts: impl Fn(usize) -> bool) -> u64 {
    let busy = |line: &str| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        let times: Vec<u64> = times.split(' ').map_while(|time| time.parse().ok()).collect();
        let &[user, nice, system, _idle, _iowait, irq, softirq] = times.first_chunk()?;
        counts(cpu.parse().ok()?).then_some(user + nice + system + irq + softirq)
    };
    stat.lines().filter_map(busy).sum()
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The second field is the program's name, which may hold spaces and parentheses.
    let mut from_utime = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    let mut next = || from_utime.next()?.parse::<u64>().ok();
    Some(next()? + next()?)
}

/// Resident memory that is not a mapped file.
pub(crate) fn anonymous_bytes(pid: u32) -> Result<u64> {
    let status = read(pid, "status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    Ok(1024 * kib.with_context(|| format!("process {pid} has ended"))?)
}

/// How long this thread has run, or waited for a CPU that something else had.
pub(crate) fn thread_busy_time() -> Nanos {
    let ran = clock_gettime(ClockId::ThreadCPUTime);
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let waited = statistics.split(' ').nth(1).and_then(|n| n.parse().ok());
    ran.tv_sec as Nanos * SECOND + ran.tv_nsec as Nanos + waited.unwrap_or(0)
}

/// Raises this process's limit on open files as far as it may, and gives the limit.
pub(crate) fn raise_open_files_limit() -> u64 {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Nofile);
    let raised = setrlimit(Nofile, Rlimit { current: limit.maximum, ..limit });
    raised.map_or(limit.current, |()| limit.maximum).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_user_and_system_time_whatever_the_name() {
        let stat = "7 (a) b (c) S 1 7 7 0 -1 4194560 900 0 3 0 120 34 5 6 20 0 9";
        assert_eq!(cpu_ticks(stat), Some(154));
        assert!(!is_kernel_thread(stat));
        assert!(is_kernel_thread("2 (kthreadd) S 0 0 0 0 -1 2129984 0 0 0 0 0 1"));
    }

    #[test]
    fn only_a_compiler_counts_as_compiling() {
        let pids = [std::process::id()];
        let spin = move || {
            while rustix::time::clock_gettime(ClockId::ThreadCPUTime).tv_nsec < 100_000_000 {}
            compiler_time(&pids)
        };
        let named = |name: &str| {
            std::thread::Builder::new().name(name.into()).spawn(spin).unwrap().join().unwrap()
        };
        assert_eq!(named("SendMessageThread"), Duration::ZERO);
        assert!(named("C2 CompilerThread0") > Duration::ZERO);
    }

    #[test]
    fn a_core_is_busy_unless_idle_or_waiting() {
        let stat = "cpu  9 9 9 9 9 9 9 9\ncpu0 7 7 7 7 7 7 7 7\ncpu1 1 2 4 8 16 32 64 128\nintr 5";
        assert_eq!(busy_ticks(stat, |cpu| cpu == 1), 1 + 2 + 4 + 32 + 64);
    }

    #[test]
    fn anonymous_memory_includes_what_was_touched() {
        let block = std::hint::black_box(vec![1u8; 64 << 20]);
        assert!(anonymous_bytes(std::process::id()).unwrap() >= block.len() as u64);
    }
}
