//! Creating a ring, and saying why the kernel refused one.

use std::io;

use io_uring::{IoUring, Probe, opcode};

const SUBMISSION_ENTRIES: u32 = 1024;
const SMALLEST_RING: u32 = 32;
/// Multishot operations complete many times for one submission.
const COMPLETIONS_PER_ENTRY: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "the kernel refuses io_uring to this process ({0}); set the sysctl \
         kernel.io_uring_disabled to 0, and in a container use a seccomp profile that allows \
         io_uring_setup, io_uring_enter and io_uring_register"
    )]
    Refused(io::Error),
    #[error("this kernel's io_uring lacks {0}; ringmq needs Linux 6.0 or newer")]
    TooOld(&'static str),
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
            Some(libc::EINVAL) => Self::TooOld("a setup option"),
            _ => Self::Other(error),
        }
    }
}

/// Builds the largest ring that the memory limits allow, for the calling thread.
pub(crate) fn build() -> Result<IoUring, SetupError> {
    let mut entries = SUBMISSION_ENTRIES;
    let mut defer_task_work = true;
    let ring = loop {
        let mut builder = IoUring::builder();
        builder
            .setup_cqsize(entries * COMPLETIONS_PER_ENTRY)
            .setup_submit_all()
            .setup_coop_taskrun()
            .setup_taskrun_flag();
        if defer_task_work {
            builder.setup_single_issuer().setup_defer_taskrun();
        }
        match builder.build(entries) {
            Ok(ring) => break ring,
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOMEM) if entries > SMALLEST_RING => entries /= 2,
                Some(libc::EINVAL) if defer_task_work => defer_task_work = false,
                _ => return Err(error.into()),
            },
        }
    };
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    // Multishot receive is a flag, which cannot be probed; this opcode came with it.
    if !probe.is_supported(opcode::SendZc::CODE) {
        return Err(SetupError::TooOld("multishot receive"));
    }
    Ok(ring)
}
