//! Creating an io_uring with what the kernel has, and saying why it refused one.

use std::io;
use std::time::{Duration, Instant};

use io_uring::IoUring;
use rustix::process::{Resource, getrlimit};

const SUBMISSION_ENTRIES: u32 = 1024;
const SMALLEST_RING: u32 = 16;
/// Multishot operations complete many times for one submission.
const COMPLETIONS_PER_ENTRY: u32 = 4;
/// A submission, its slot in the array, and its completions.
const BYTES_PER_ENTRY: u64 = 64 + 4 + 16 * COMPLETIONS_PER_ENTRY as u64;
/// The kernel gives a closed ring's locked memory back a moment later.
const MEMORY_TIMEOUT: Duration = Duration::from_millis(500);

/// What a ring can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// Completions are posted when the thread asks for them, and interrupt nothing. Linux 6.1.
    pub deferred_task_work: bool,
    /// One submission receives again and again. Linux 6.0.
    pub multishot_receive: bool,
}

impl Features {
    pub const ALL: Self = Self { deferred_task_work: true, multishot_receive: true };

    /// The names of those that are off.
    pub fn missing(self) -> Vec<&'static str> {
        let all = [
            (self.deferred_task_work, "deferred task work"),
            (self.multishot_receive, "multishot receive"),
        ];
        all.into_iter().filter(|(is_on, _)| !is_on).map(|(_, name)| name).collect()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "the kernel refuses io_uring to this process ({0}); set the sysctl \
         kernel.io_uring_disabled to 0, and in a container use a seccomp profile that allows \
         io_uring_setup, io_uring_enter and io_uring_register"
    )]
    Refused(io::Error),
    #[error(
        "this kernel's io_uring lacks buffer rings or cooperative task work; use Linux 5.19 or \
         newer"
    )]
    TooOld,
    #[error(
        "no memory for an io_uring ({0}); raise the locked-memory limit \
         (`ulimit -l`, or LimitMEMLOCK= under systemd)"
    )]
    NoMemory(io::Error),
    #[error("cannot set up io_uring ({0}); check the limit on open files (`ulimit -n`)")]
    Other(io::Error),
}

impl From<io::Error> for SetupError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => Self::Refused(error),
            Some(libc::ENOMEM) => Self::NoMemory(error),
            Some(libc::EINVAL) => Self::TooOld,
            _ => Self::Other(error),
        }
    }
}

/// Some kernels charge rings to the limit on locked memory, which all of a user's share. So
/// `count` of them take half of it at most.
fn entries_for(count: usize) -> u32 {
    let share = getrlimit(Resource::Memlock).current.map(|limit| limit / 2 / count.max(1) as u64);
    // Two rings and a ring of buffers, each rounded up to pages.
    let rounding = 3 * rustix::param::page_size() as u64;
    let fitting = share.map_or(u64::MAX, |share| share.saturating_sub(rounding) / BYTES_PER_ENTRY);
    1 << fitting.clamp(SMALLEST_RING.into(), SUBMISSION_ENTRIES.into()).ilog2()
}

/// Calls `make` with fewer and fewer entries, and then for a while, until the memory suffices.
pub(crate) fn within_memory<T>(
    count: usize,
    mut make: impl FnMut(u32) -> io::Result<T>,
) -> Result<T, SetupError> {
    let (mut entries, until) = (entries_for(count), Instant::now() + MEMORY_TIMEOUT);
    loop {
        match make(entries).map_err(SetupError::from) {
            Err(SetupError::NoMemory(_)) if entries > SMALLEST_RING => entries /= 2,
            Err(SetupError::NoMemory(_)) if Instant::now() < until => {
                std::thread::sleep(MEMORY_TIMEOUT / 10);
            }
            made => return made,
        }
    }
}

/// A ring for the calling thread, and whether it defers task work.
pub(crate) fn build(entries: u32, defers: bool) -> io::Result<(IoUring, bool)> {
    let mut builder = IoUring::builder();
    builder
        .setup_cqsize(entries * COMPLETIONS_PER_ENTRY)
        .setup_submit_all()
        .setup_coop_taskrun()
        .setup_taskrun_flag();
    if defers {
        builder.setup_single_issuer().setup_defer_taskrun();
    }
    match builder.build(entries) {
        Err(error) if defers && error.raw_os_error() == Some(libc::EINVAL) => build(entries, false),
        built => built.map(|ring| (ring, defers)),
    }
}
