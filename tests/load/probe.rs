//! Measuring a broker from outside: through `/proc`, and as a client.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

pub use ringmq_harness::anonymous_bytes;
use ringmq_harness::{skip, status_field, threads_named};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::wire::{Wire, bodies, noise, pull, send};

pub const MIB: u64 = 1 << 20;

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// Runs `work`, and returns the most anonymous memory that the process had meanwhile.
pub fn peak_anonymous_bytes(pid: u32, work: impl FnOnce()) -> u64 {
    let (running, ended) = channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut peak = anonymous_bytes(pid);
        while ended.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(anonymous_bytes(pid));
        }
        peak
    });
    work();
    drop(running);
    sampler.join().unwrap()
}

/// Some of a process's threads, as folders in `/proc`.
pub struct Threads(Vec<PathBuf>);

impl Threads {
    pub fn named(pid: u32, prefix: &str) -> Self {
        let tasks: Vec<_> = threads_named(pid, prefix).into_values().collect();
        assert!(!tasks.is_empty(), "no thread is called {prefix}");
        Self(tasks)
    }

    pub fn ids(&self) -> impl Iterator<Item = i32> {
        self.0.iter().map(|task| task.file_name().unwrap().to_str().unwrap().parse().unwrap())
    }

    pub fn major_faults(&self) -> u64 {
        self.0.iter().map(|task| stat_field(task, 12)).sum()
    }

    pub fn sleeps(&self) -> u64 {
        self.0.iter().map(|task| status_field(task, "voluntary_ctxt_switches:")).sum()
    }
}

/// By its number in proc_pid_stat(5).
fn stat_field(folder: &Path, number: usize) -> u64 {
    let stat = read(folder.join("stat"));
    let after_name = stat.rsplit_once(") ").expect("the process is alive").1;
    after_name.split(' ').nth(number - 3).unwrap().parse().unwrap()
}

/// User and system time of all threads, in hundredths of a second.
pub fn cpu_ticks(pid: u32) -> u64 {
    [14, 15].map(|number| stat_field(Path::new(&format!("/proc/{pid}")), number)).iter().sum()
}

/// Raises this process's limit. If that is not enough, the test must return.
pub fn can_open(connections: usize) -> bool {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // The broker keeps a quarter for its store, and other tests run beside this one.
    let needed = connections as u64 * 3 / 2;
    if maximum.is_some_and(|maximum| maximum < needed) {
        skip(&format!("it needs `ulimit -Hn` of at least {needed}"));
        return false;
    }
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    true
}

pub struct Latencies(Vec<Duration>);

impl fmt::Display for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99, max] = [50, 99, 100].map(|rank| self.0[(self.0.len() - 1) * rank / 100]);
        write!(f, "send + pull p50 {p50:.0?}, p99 {p99:.0?}, max {max:.0?}")
    }
}

/// An ordinary client, which sends to the topic `bystander` and reads each message back.
pub fn bystander(address: &str, rounds: u64, body_bytes: usize) -> Latencies {
    let mut wire = Wire::to(address);
    let mut round_trip = |n: u64| {
        let (queue, body, start) = ((n % 4) as i32, noise(n, body_bytes), Instant::now());
        let offset = wire.ok(&send("bystander", queue, &body[..])).required("queueOffset").unwrap();
        let answer = wire.call(&pull("bystander", queue, offset));
        let took = start.elapsed();
        assert!(bodies(&answer) == [body]);
        took
    };
    // The first may create the topic and the group.
    let mut times: Vec<_> = (0..=rounds).map(&mut round_trip).skip(1).collect();
    times.sort();
    Latencies(times)
}
