//! The io_uring back end: submitting operations and reaping their completions.
//!
//! Invariant: whatever a submitted entry points at is owned by its slot in
//! `in_flight`, lives on the heap, and is untouched until the entry's last
//! completion has been reaped. `Drop` drains the ring before freeing any slot.

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use io_uring::types::{CancelBuilder, Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

use crate::buffers::{self, BufferPool};
use crate::disk_threads::DiskThreads;
use crate::message::{self, Message};
use crate::operation::{FileOp, MAX_DISK_WORKERS};
use crate::{Completion, Features, File, OpId, Outgoing, SetupError, Socket, Waker, Write, setup};
use crate::{RECEIVE_BUFFER_BYTES, RECEIVE_BUFFERS};

/// `user_data` of the entries that have no slot.
const WAKE_UP: u64 = u64::MAX;
const IGNORED: u64 = u64::MAX - 1;
/// A timeout that expires wakes the thread, however many completions it waits for.
static AT_ONCE: Timespec = Timespec::new();

static HALF_CLOSED_PAUSE: Timespec = Timespec::new().nsec(10_000_000);
const FEW_ENTRIES: usize = 16;
const ENDINGS: usize = (libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR) as usize;

enum Owned {
    Accept {
        _listener: Rc<TcpListener>,
    },
    Receive {
        _socket: Socket,
    },
    Readable {
        _socket: Socket,
    },
    /// The message is boxed, since the kernel is given its address.
    Send {
        _socket: Socket,
        outgoing: Outgoing,
        message: Box<Message>,
    },
    Writable {
        _socket: Socket,
    },
    File(FileOp),
}

pub(crate) struct Uring<T> {
    pub features: Features,
    ring: IoUring,
    in_flight: ManuallyDrop<Slab<(T, Owned)>>,
    buffers: ManuallyDrop<Rc<BufferPool>>,
    /// Entries that found the submission queue full; at most one for each slot
    /// and one for its cancellation.
    overflow: VecDeque<squeue::Entry>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare_messages: Vec<Box<Message>>,
    /// For direct writes. On the ring, one into new blocks is finished and synced by a kernel thread
    /// on the core that takes the disk's interrupt, which costs more CPU time and waits for that core.
    disk: DiskThreads<T>,
    waker: Arc<Waker>,
    /// Makes an `OpId` differ from those of the slot's earlier operations.
    serial: u32,
}

/// A kernel that knows the flag gets as far as the bad descriptor.
fn has_multishot_receive(ring: &mut IoUring) -> io::Result<bool> {
    let entry = opcode::RecvMulti::new(Fd(-1), buffers::GROUP).build();
    // SAFETY: the entry points at nothing.
    unsafe { ring.submission().push(&entry) }.map_err(io::Error::other)?;
    while let Err(error) = ring.submit_and_wait(1) {
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(ring.completion().next().is_some_and(|entry| entry.result() == -libc::EBADF))
}

impl<T: Copy> Uring<T> {
    pub(crate) fn new(
        waker: Arc<Waker>,
        count: usize,
        wanted: Features,
    ) -> Result<Self, SetupError> {
        let (mut ring, deferred_task_work, buffers) = setup::within_memory(count, |entries| {
            let (ring, defers) = setup::build(entries, wanted.deferred_task_work)?;
            // SAFETY: `Drop` frees the pool only once no receive is in flight.
            let buffers = unsafe { BufferPool::register(&ring)? };
            Ok((ring, defers, buffers))
        })?;
        let multishot_receive = has_multishot_receive(&mut ring)? && wanted.multishot_receive;
        // Without the cap it only has more workers.
        let _ = ring.submitter().register_iowq_max_workers(&mut [MAX_DISK_WORKERS; 2]);
        let mut ring = Self {
            features: Features { deferred_task_work, multishot_receive },
            ring,
            in_flight: ManuallyDrop::new(Slab::new()),
            buffers: ManuallyDrop::new(buffers),
            overflow: VecDeque::new(),
            spare_messages: Vec::new(),
            disk: DiskThreads::new(Arc::clone(&waker)),
            waker,
            serial: 0,
        };
        ring.watch_waker();
        Ok(ring)
    }

    pub(crate) fn hold_open(&self, files: &[std::fs::File]) -> Result<(), SetupError> {
        let fds: Vec<_> = files.iter().map(AsRawFd::as_raw_fd).collect();
        Ok(self.ring.submitter().register_files(&fds)?)
    }

    pub(crate) fn pin_workers(&self, cpu: usize) {
        // SAFETY: a `cpu_set_t` is an array of integers, and all zeros is the empty set.
        let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        // SAFETY: this only sets a bit in `set`, with a bounds check.
        unsafe { libc::CPU_SET(cpu, &mut set) };
        let _ = self.ring.submitter().register_iowq_aff(&set);
    }

    pub(crate) fn accept(&mut self, listener: &Rc<TcpListener>, tag: T) -> OpId {
        let entry = opcode::AcceptMulti::new(Fd(listener.as_raw_fd()))
            .flags(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
            .build();
        self.start(entry, tag, Owned::Accept { _listener: Rc::clone(listener) })
    }

    pub(crate) fn receive(&mut self, socket: &Socket, once: Option<usize>, tag: T) -> OpId {
        let fd = Fd(socket.as_raw_fd());
        let entry = if once.is_none() && self.features.multishot_receive {
            opcode::RecvMulti::new(fd, buffers::GROUP).build()
        } else {
            let len = once.unwrap_or(RECEIVE_BUFFER_BYTES) as u32;
            opcode::Recv::new(fd, std::ptr::null_mut(), len)
                .buf_group(buffers::GROUP)
                .build()
                .flags(squeue::Flags::BUFFER_SELECT)
        };
        self.start(entry, tag, Owned::Receive { _socket: Rc::clone(socket) })
    }

    pub(crate) fn watch_input(&mut self, socket: &Socket, tag: T) -> OpId {
        let events = (libc::POLLIN | libc::POLLRDHUP) as u32;
        let entry = opcode::PollAdd::new(Fd(socket.as_raw_fd()), events).multi(true).build();
        self.start(entry, tag, Owned::Readable { _socket: Rc::clone(socket) })
    }

    pub(crate) fn send(
        &mut self,
        socket: &Socket,
        outgoing: Outgoing,
        pieces: usize,
        more: bool,
        tag: T,
    ) {
        let mut message = self.spare_messages.pop().unwrap_or_else(|| Box::new(Message::new()));
        message.gather(&outgoing, pieces);
        let (fd, flags) = (Fd(socket.as_raw_fd()), message::flags(more));
        let entry = if let [only] = message.slices[..] {
            let len = u32::try_from(only.iov_len).unwrap_or(u32::MAX);
            opcode::Send::new(fd, only.iov_base.cast(), len).flags(flags).build()
        } else {
            opcode::SendMsg::new(fd, &raw const message.header).flags(flags as u32).build()
        };
        self.start(entry, tag, Owned::Send { _socket: Rc::clone(socket), outgoing, message });
    }

    pub(crate) fn await_writable(&mut self, socket: &Socket, tag: T) -> OpId {
        let entry = opcode::PollAdd::new(Fd(socket.as_raw_fd()), libc::POLLOUT as u32).build();
        self.start(entry, tag, Owned::Writable { _socket: Rc::clone(socket) })
    }

    pub(crate) fn start_on_file(&mut self, mut operation: FileOp, tag: T) {
        if matches!(&operation, FileOp::Write(write) if write.file.is_direct())
            && self.disk.prepare().is_ok()
        {
            return self.disk.start(operation, tag);
        }
        let fd = |file: &File| Fd(file.as_std().as_raw_fd());
        let capped = |len: usize| u32::try_from(len).unwrap_or(u32::MAX);
        let entry = match &mut operation {
            FileOp::Read { file, offset, buffer, len } => {
                let len = capped(buffer.len().min(*len));
                opcode::Read::new(fd(file), buffer.as_mut_ptr(), len).offset(*offset).build()
            }
            FileOp::Write(Write { file, offset, bytes, durable, .. }) => {
                opcode::Write::new(fd(file), bytes.as_ptr(), capped(bytes.len()))
                    .offset(*offset)
                    .rw_flags(if *durable { libc::RWF_DSYNC } else { 0 })
                    .build()
            }
            FileOp::Sync(file) => opcode::Fsync::new(fd(file)).flags(FsyncFlags::DATASYNC).build(),
        };
        // Linked entries must be submitted together. A write with no room for its timeout is noticed
        // when the wait ends.
        let room = self.ring.params().sq_entries() as usize - self.ring.submission().len();
        if matches!(operation, FileOp::Write(Write { wakes: true, .. }))
            && self.overflow.is_empty()
            && room >= 2
        {
            self.start(entry.flags(squeue::Flags::IO_HARDLINK), tag, Owned::File(operation));
            self.push(opcode::Timeout::new(&raw const AT_ONCE).build().user_data(IGNORED));
        } else {
            self.start(entry, tag, Owned::File(operation));
        }
    }

    pub(crate) fn cancel(&mut self, op: OpId) {
        self.push(opcode::AsyncCancel::new(op.0).build().user_data(IGNORED));
    }

    pub(crate) fn wait(
        &mut self,
        timeout: Option<Duration>,
        has_work: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        self.disk.submit();
        for entry in std::mem::take(&mut self.overflow) {
            self.push(entry);
        }
        if timeout == Some(Duration::ZERO) || !self.overflow.is_empty() {
            return self.enter(0, None);
        }
        self.waker.begin_sleep();
        let entered = self.enter(usize::from(!has_work() && !self.disk.has_finished()), timeout);
        self.waker.end_sleep();
        entered
    }

    pub(crate) fn wait_batched(&mut self, time: Duration) -> io::Result<()> {
        if !self.overflow.is_empty() {
            return self.wait(Some(Duration::ZERO), || true);
        }
        let until = Instant::now() + time;
        self.disk.submit();
        // Sends are made as they are submitted, which takes a part of the time if they are many.
        if self.disk.is_busy() || self.ring.submission().len() > FEW_ENTRIES {
            self.enter(0, None)?;
        }
        let mut left = until.saturating_duration_since(Instant::now());
        if self.disk.is_busy() {
            self.disk.await_write(std::mem::take(&mut left));
        }
        // What comes beyond the sends' completions must find buffers, and room in the queue.
        let unsubmitted = self.ring.submission().len();
        let sends = unsubmitted + self.ring.completion().len();
        let most = self.ring.params().cq_entries() as usize / 2;
        self.enter(most.min(sends + RECEIVE_BUFFERS / 2), Some(left))
    }

    pub(crate) fn has_completions(&mut self) -> bool {
        !self.ring.completion().is_empty() || self.disk.has_finished()
    }

    pub(crate) fn complete(&mut self) -> Option<(T, Completion)> {
        loop {
            let Some(entry) = self.ring.completion().next() else {
                return self.disk.collect();
            };
            match entry.user_data() {
                WAKE_UP if !cqueue::more(entry.flags()) => self.watch_waker(),
                WAKE_UP | IGNORED => {}
                id if self.is_only_half_closed(id, &entry) => {
                    self.push(
                        opcode::Timeout::new(&raw const HALF_CLOSED_PAUSE).build().user_data(id),
                    );
                }
                id => return Some(self.reap(id as u32 as usize, &entry)),
            }
        }
    }

    /// Any poll ends at once on a socket whose peer has finished sending, even if it has no room.
    fn is_only_half_closed(&self, id: u64, entry: &cqueue::Entry) -> bool {
        entry.result() == i32::from(libc::POLLRDHUP)
            && matches!(self.in_flight[id as u32 as usize].1, Owned::Writable { .. })
    }

    fn reap(&mut self, slot: usize, entry: &cqueue::Entry) -> (T, Completion) {
        let more = cqueue::more(entry.flags());
        let result = usize::try_from(entry.result())
            .map_err(|_| io::Error::from_raw_os_error(-entry.result()));
        let tag = self.in_flight[slot].0;
        let completion = match self.in_flight[slot].1 {
            Owned::Accept { .. } => {
                // SAFETY: an accept's result is a new descriptor that nothing else owns.
                let socket = result.map(|_| unsafe { TcpStream::from_raw_fd(entry.result()) });
                Completion::Accepted { socket, more }
            }
            Owned::Receive { .. } => {
                let len = *result.as_ref().unwrap_or(&0);
                let buffer = cqueue::buffer_select(entry.flags())
                    // SAFETY: this completion names the buffer and its length.
                    .map(|id| unsafe { self.buffers.take(id, len) }.into());
                Completion::Received { bytes: result.map(|_| buffer.filter(|_| len > 0)), more }
            }
            Owned::Readable { .. } => {
                let has_ended = result.is_ok_and(|events| events & ENDINGS != 0);
                Completion::Readable { has_ended, more }
            }
            _ => return (tag, self.reap_single(slot, result)),
        };
        if !more {
            self.in_flight.remove(slot);
        }
        (tag, completion)
    }

    fn reap_single(&mut self, slot: usize, result: io::Result<usize>) -> Completion {
        match self.in_flight.remove(slot).1 {
            Owned::Send { outgoing, message, .. } => {
                self.spare_messages.push(message);
                Completion::Sent { outgoing, sent: result }
            }
            Owned::Writable { .. } => Completion::Writable,
            Owned::File(operation) => operation.complete(result),
            _ => unreachable!("reaped as multishot"),
        }
    }

    /// The poll is edge-triggered, so the eventfd never has to be read.
    fn watch_waker(&mut self) {
        let poll =
            opcode::PollAdd::new(Fd(self.waker.fd().as_raw_fd()), libc::POLLIN as u32).multi(true);
        self.push(poll.build().user_data(WAKE_UP));
    }

    fn start(&mut self, entry: squeue::Entry, tag: T, owned: Owned) -> OpId {
        self.serial = self.serial.wrapping_add(1);
        let id = u64::from(self.serial) << 32 | self.in_flight.insert((tag, owned)) as u64;
        self.push(entry.user_data(id));
        OpId(id)
    }
}

impl<T> Uring<T> {
    fn push(&mut self, entry: squeue::Entry) {
        if self.ring.submission().is_full() {
            // A failure leaves the queue full, and the next `wait` reports it.
            let _ = self.enter(0, None);
        }
        // SAFETY: by the module's invariant, what the entry points at stays valid
        // until its last completion.
        if !self.overflow.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.overflow.push_back(entry);
        }
    }

    fn enter(&mut self, want: usize, timeout: Option<Duration>) -> io::Result<()> {
        let entered = match timeout.map(Timespec::from) {
            Some(time) => {
                self.ring.submitter().submit_with_args(want, &SubmitArgs::new().timespec(&time))
            }
            None => self.ring.submitter().submit_and_wait(want),
        };
        match entered.as_ref().map_err(io::Error::raw_os_error) {
            // The last two ask for completions to be reaped first, which comes next.
            Err(Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => entered.map(drop),
        }
    }

    /// Ends every operation. On failure the kernel may still be using their memory.
    fn drain(&mut self) -> io::Result<()> {
        while !self.in_flight.is_empty() {
            for entry in std::mem::take(&mut self.overflow) {
                self.push(entry);
            }
            let cancel_all = opcode::AsyncCancel2::new(CancelBuilder::any()).build();
            self.push(cancel_all.user_data(IGNORED));
            // One completion is the cancellation's own.
            self.enter(2, Some(Duration::from_millis(100)))?;
            for entry in self.ring.completion() {
                if entry.user_data() < IGNORED && !cqueue::more(entry.flags()) {
                    self.in_flight.remove(entry.user_data() as u32 as usize);
                }
            }
        }
        Ok(())
    }
}

impl<T> Drop for Uring<T> {
    fn drop(&mut self) {
        if self.drain().is_ok() {
            // SAFETY: nothing is in flight, and neither field is used again.
            unsafe {
                ManuallyDrop::drop(&mut self.in_flight);
                ManuallyDrop::drop(&mut self.buffers);
            }
        }
    }
}
