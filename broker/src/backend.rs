//! Choosing between io_uring and epoll.

use std::sync::{Arc, Once};

use ringmq_config::IoBackend;
use ringmq_reactor::{Features, Ring, Waker};
use tracing::{info, warn};

use crate::StartError;

/// Refuses a start that must have io_uring and cannot, before it has touched anything.
pub(crate) fn check(backend: IoBackend) -> Result<(), StartError> {
    if backend == IoBackend::Uring {
        let waker = Waker::new().map_err(StartError::system("create an eventfd"))?;
        Ring::<()>::uring(Arc::new(waker), usize::MAX, Features::ALL)?;
    }
    Ok(())
}

/// For the calling thread, one of `threads`. Each chooses for itself, since locked memory may
/// suffice for only some.
pub(crate) fn open<T: Copy>(
    backend: IoBackend,
    waker: &Arc<Waker>,
    threads: usize,
) -> Result<Ring<T>, StartError> {
    static SAID_LACKING: Once = Once::new();
    static SAID_EPOLL: Once = Once::new();
    if backend != IoBackend::Epoll {
        match Ring::uring(Arc::clone(waker), threads, Features::ALL) {
            Ok(ring) => {
                let missing = ring.features().map_or(Vec::new(), Features::missing).join(" and ");
                if !missing.is_empty() {
                    SAID_LACKING.call_once(|| info!("doing without io_uring's {missing}"));
                }
                return Ok(ring);
            }
            Err(why) if backend == IoBackend::Uring => return Err(why.into()),
            Err(why) => SAID_EPOLL.call_once(|| {
                warn!("running on epoll, because {why}. Or set ioBackend=epoll, to accept that");
            }),
        }
    }
    Ring::epoll(Arc::clone(waker)).map_err(StartError::system("set up epoll"))
}
