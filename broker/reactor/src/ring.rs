//! The interface that both back ends have: start operations, wait, and take their completions.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::epoll::Epoll;
use crate::operation::FileOp;
use crate::uring::Uring;
use crate::{
    Completion, Features, File, OpId, Outgoing, RECEIVE_BUFFER_BYTES, SetupError, Socket, Waker,
    Write,
};

/// Used by the thread that made it. `T` tags each operation.
pub struct Ring<T>(Backend<T>);

enum Backend<T> {
    Uring(Uring<T>),
    Epoll(Epoll<T>),
}

macro_rules! on_backend {
    ($ring:ident.$($call:tt)+) => {
        match &mut $ring.0 {
            Backend::Uring(uring) => uring.$($call)+,
            Backend::Epoll(epoll) => epoll.$($call)+,
        }
    };
}

impl<T: Copy> Ring<T> {
    /// One of `count` rings that share the limit on locked memory. It uses those of the `wanted`
    /// features that the kernel has.
    pub fn uring(waker: Arc<Waker>, count: usize, wanted: Features) -> Result<Self, SetupError> {
        Ok(Self(Backend::Uring(Uring::new(waker, count, wanted)?)))
    }

    /// A ring on epoll, whose disk threads run wherever the calling thread may.
    pub fn epoll(waker: Arc<Waker>) -> io::Result<Self> {
        Ok(Self(Backend::Epoll(Epoll::new(waker)?)))
    }

    /// `None` on epoll.
    pub fn features(&self) -> Option<Features> {
        match &self.0 {
            Backend::Uring(uring) => Some(uring.features),
            Backend::Epoll(_) => None,
        }
    }

    /// Keeps these files open for as long as a write can be under way. An io_uring and its
    /// writes outlive `kill -9`, so this is how locks cover them. Call it once.
    pub fn hold_open(&self, files: &[std::fs::File]) -> Result<(), SetupError> {
        match &self.0 {
            Backend::Uring(uring) => uring.hold_open(files),
            // A process closes its files only after its last thread has left the kernel.
            Backend::Epoll(_) => Ok(()),
        }
    }

    /// Keeps the kernel's workers on `cpu`, which must be below 1024, if the kernel allows.
    pub fn pin_workers(&self, cpu: usize) {
        if let Backend::Uring(uring) = &self.0 {
            uring.pin_workers(cpu);
        }
    }

    /// Accepts connections until cancelled.
    pub fn accept(&mut self, listener: &Rc<TcpListener>, tag: T) -> OpId {
        on_backend!(self.accept(listener, tag))
    }

    /// Receives until cancelled, or until a completion lacks `more`: the buffers may run out
    /// (`ENOBUFS`), or the kernel may not be able to go on. A socket has one receive at a time.
    pub fn receive(&mut self, socket: &Socket, tag: T) -> OpId {
        on_backend!(self.receive(socket, None, tag))
    }

    /// Receives once: `len` bytes or one buffer at most.
    pub fn receive_once(&mut self, socket: &Socket, len: usize, tag: T) -> OpId {
        on_backend!(self.receive(socket, Some(len.clamp(1, RECEIVE_BUFFER_BYTES)), tag))
    }

    /// In place of a receive: completes if the socket has bytes, and again whenever more come, until
    /// cancelled. The caller reads them with [`receive_into`](crate::receive_into).
    pub fn watch_input(&mut self, socket: &Socket, tag: T) -> OpId {
        on_backend!(self.watch_input(socket, tag))
    }

    /// Sends the first `pieces` (at most 1024) as one gathered message, taking
    /// file ranges from memory if they are pinned, or else from their mappings.
    /// It never waits for room: a full socket
    /// gives `WouldBlock`, so pages are read just after the caller has checked them.
    pub fn send(&mut self, socket: &Socket, outgoing: Outgoing, pieces: usize, more: bool, tag: T) {
        on_backend!(self.send(socket, outgoing, pieces, more, tag));
    }

    /// Completes once the socket has room, has failed or has been shut down. If its peer has finished
    /// sending, it may complete after a pause instead.
    pub fn await_writable(&mut self, socket: &Socket, tag: T) -> OpId {
        on_backend!(self.await_writable(socket, tag))
    }

    /// Reads up to `len` bytes into the start of `buffer`.
    pub fn read(&mut self, file: &Arc<File>, offset: u64, buffer: Vec<u8>, len: usize, tag: T) {
        let len = len.min(buffer.len());
        let read = FileOp::Read { file: Arc::clone(file), offset, buffer, len };
        on_backend!(self.start_on_file(read, tag));
    }

    pub fn write(&mut self, write: Write, tag: T) {
        on_backend!(self.start_on_file(FileOp::Write(write), tag));
    }

    /// Syncs the file's data, as `fdatasync` does.
    pub fn sync(&mut self, file: &Arc<File>, tag: T) {
        on_backend!(self.start_on_file(FileOp::Sync(Arc::clone(file)), tag));
    }

    /// Asks an operation to end. It still completes, perhaps with `ECANCELED`.
    pub fn cancel(&mut self, op: OpId) {
        on_backend!(self.cancel(op));
    }

    /// Submits what was started. Then, unless `has_work` says so, sleeps until a
    /// completion, the timeout or a wake-up.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        has_work: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        on_backend!(self.wait(timeout, has_work))
    }

    /// Submits what was started, and sleeps for `time` so that input can gather. Only a write that
    /// [`wakes`](Write::wakes), or very many completions, end it sooner. A wake-up does not.
    pub fn wait_batched(&mut self, time: Duration) -> io::Result<()> {
        match time.is_zero() {
            true => self.wait(Some(time), || true),
            false => on_backend!(self.wait_batched(time)),
        }
    }

    /// As [`Ring::wait`], but it keeps the CPU for the first `spin` of the time.
    pub fn spin_and_wait(
        &mut self,
        spin: Duration,
        timeout: Option<Duration>,
        has_work: impl Fn() -> bool,
    ) -> io::Result<()> {
        if spin.is_zero() {
            return self.wait(timeout, has_work);
        }
        let (began, spin) = (Instant::now(), timeout.map_or(spin, |timeout| timeout.min(spin)));
        while began.elapsed() < spin {
            self.wait(Some(Duration::ZERO), || true)?;
            if on_backend!(self.has_completions()) || has_work() {
                return Ok(());
            }
            // The workers that write for this thread share its CPU.
            std::thread::yield_now();
        }
        self.wait(timeout.map(|timeout| timeout.saturating_sub(began.elapsed())), has_work)
    }

    /// The next completion that is ready, with its operation's tag.
    pub fn complete(&mut self) -> Option<(T, Completion)> {
        on_backend!(self.complete())
    }
}
