//! The back end for where there is no io_uring: readiness from epoll, turned into completions.
//!
//! A socket is registered for exactly as long as an operation waits for it, and is
//! level-triggered, so what one turn leaves unread is reported again. One whose input is only
//! watched is edge-triggered.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketFlags};

use crate::disk_threads::DiskThreads;
use crate::message::Message;
use crate::operation::FileOp;
use crate::received::PlainBuffers;
use crate::{Completion, OpId, Outgoing, RECEIVE_BUFFER_BYTES, RECEIVE_BUFFERS, Socket, Waker};

const WAKE_UP: u64 = u64::MAX;
/// epoll counts in milliseconds. A timeout below this would suffer from being rounded up.
const FINE_TIMEOUT: Duration = Duration::from_millis(4);
/// `INPUT` and `OUTPUT` are indexes into a [`Watch`].
const INPUT: usize = 0;
const OUTPUT: usize = 1;

enum Wait {
    Accept(Rc<TcpListener>),
    /// A receive, with its length if it is to complete only once.
    Receive(Socket, Option<usize>),
    Readable(Socket),
    Writable(Socket),
}

struct Waiter<T> {
    id: OpId,
    tag: T,
    wait: Wait,
}

type Watch<T> = [Option<Waiter<T>>; 2];

pub(crate) struct Epoll<T> {
    epoll: OwnedFd,
    watches: HashMap<RawFd, Watch<T>>,
    events: Vec<Event>,
    /// The sockets that may have input, each in its turn.
    readable: VecDeque<RawFd>,
    /// How many more sockets in `readable` this turn may read.
    read_budget: usize,
    /// At most one for each operation.
    completed: VecDeque<(T, Completion)>,
    buffers: PlainBuffers,
    message: Message,
    disk: DiskThreads<T>,
    waker: Arc<Waker>,
    serial: u32,
}

impl Wait {
    fn fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Accept(listener) => listener.as_fd(),
            Self::Receive(socket, _) | Self::Readable(socket) | Self::Writable(socket) => {
                socket.as_fd()
            }
        }
    }

    fn failed(&self, error: io::Error) -> Completion {
        match self {
            Self::Accept(_) => Completion::Accepted { socket: Err(error), more: false },
            Self::Receive(..) => Completion::Received { bytes: Err(error), more: false },
            Self::Readable(_) => Completion::Readable { has_ended: false, more: false },
            Self::Writable(_) => Completion::Writable,
        }
    }
}

fn interest<T>([input, output]: &Watch<T>) -> EventFlags {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, input.is_some());
    let is_watched = matches!(input, Some(Waiter { wait: Wait::Readable(_), .. }));
    flags.set(EventFlags::ET | EventFlags::RDHUP, is_watched);
    flags.set(EventFlags::OUT, output.is_some());
    flags
}

impl<T: Copy> Epoll<T> {
    pub(crate) fn new(waker: Arc<Waker>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        // Edge-triggered, so the eventfd never has to be read.
        let edges = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, waker.fd(), EventData::new_u64(WAKE_UP), edges)?;
        let mut disk = DiskThreads::new(Arc::clone(&waker));
        disk.prepare()?;
        Ok(Self {
            watches: HashMap::default(),
            events: Vec::with_capacity(RECEIVE_BUFFERS),
            readable: VecDeque::new(),
            read_budget: 0,
            completed: VecDeque::new(),
            buffers: PlainBuffers::default(),
            message: Message::new(),
            disk,
            serial: 0,
            epoll,
            waker,
        })
    }

    pub(crate) fn accept(&mut self, listener: &Rc<TcpListener>, tag: T) -> OpId {
        let wait = Wait::Accept(Rc::clone(listener));
        let id = self.watch(INPUT, wait, tag);
        if let Err(error) = listener.set_nonblocking(true) {
            self.fail(listener.as_raw_fd(), INPUT, error);
        }
        id
    }

    pub(crate) fn receive(&mut self, socket: &Socket, once: Option<usize>, tag: T) -> OpId {
        self.watch(INPUT, Wait::Receive(Rc::clone(socket), once), tag)
    }

    pub(crate) fn watch_input(&mut self, socket: &Socket, tag: T) -> OpId {
        self.watch(INPUT, Wait::Readable(Rc::clone(socket)), tag)
    }

    pub(crate) fn await_writable(&mut self, socket: &Socket, tag: T) -> OpId {
        self.watch(OUTPUT, Wait::Writable(Rc::clone(socket)), tag)
    }

    pub(crate) fn send(
        &mut self,
        to: &Socket,
        outgoing: Outgoing,
        pieces: usize,
        more: bool,
        tag: T,
    ) {
        let sent = self.message.send_now(to, &outgoing, pieces, more);
        self.completed.push_back((tag, Completion::Sent { outgoing, sent }));
    }

    pub(crate) fn start_on_file(&mut self, operation: FileOp, tag: T) {
        self.disk.start(operation, tag);
    }

    pub(crate) fn cancel(&mut self, op: OpId) {
        let fd = op.0 as RawFd;
        let is_it = |waiter: &Option<Waiter<T>>| waiter.as_ref().is_some_and(|it| it.id == op);
        if let Some(side) = self.watches.get(&fd).and_then(|watch| watch.iter().position(is_it)) {
            self.fail(fd, side, Errno::CANCELED.into());
        }
    }

    fn watch(&mut self, side: usize, wait: Wait, tag: T) -> OpId {
        let fd = wait.fd().as_raw_fd();
        self.fail(fd, side, Errno::CANCELED.into());
        self.serial = self.serial.wrapping_add(1);
        let id = OpId(u64::from(self.serial) << 32 | fd as u64);
        let watch = self.watches.entry(fd).or_insert([None, None]);
        let is_new = interest(watch).is_empty();
        watch[side] = Some(Waiter { id, tag, wait });
        let (data, flags) = (EventData::new_u64(fd as u64), interest(watch));
        let source = watch[side].as_ref().expect("it was just set").wait.fd();
        let registered = match is_new {
            true => epoll::add(&self.epoll, source, data, flags),
            false => epoll::modify(&self.epoll, source, data, flags),
        };
        if let Err(error) = registered {
            self.fail(fd, side, error.into());
        }
        id
    }

    /// Closing would not unregister a socket that has another descriptor elsewhere.
    fn unwatch(&mut self, fd: RawFd, side: usize) -> Option<Waiter<T>> {
        let Entry::Occupied(mut watch) = self.watches.entry(fd) else {
            return None;
        };
        let waiter = watch.get_mut()[side].take()?;
        let (source, flags) = (waiter.wait.fd(), interest(watch.get()));
        // These fail only if it could not be registered.
        if flags.is_empty() {
            watch.remove();
            let _ = epoll::delete(&self.epoll, source);
        } else {
            let _ = epoll::modify(&self.epoll, source, EventData::new_u64(fd as u64), flags);
        }
        Some(waiter)
    }

    fn fail(&mut self, fd: RawFd, side: usize, error: io::Error) {
        if let Some(Waiter { tag, wait, .. }) = self.unwatch(fd, side) {
            self.completed.push_back((tag, wait.failed(error)));
        }
    }

    pub(crate) fn wait(
        &mut self,
        timeout: Option<Duration>,
        has_work: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        self.disk.submit();
        let polled = if timeout == Some(Duration::ZERO) || !self.completed.is_empty() {
            self.poll(Some(Duration::ZERO))
        } else {
            self.waker.begin_sleep();
            let is_busy = has_work() || self.disk.has_finished();
            let polled = self.poll(if is_busy { Some(Duration::ZERO) } else { timeout });
            self.waker.end_sleep();
            polled
        };
        self.readable.clear();
        self.read_budget = RECEIVE_BUFFERS;
        while let Some(Event { flags, data, .. }) = self.events.pop() {
            let fd = data.u64() as RawFd;
            if data.u64() != WAKE_UP && flags != EventFlags::OUT {
                self.notice_input(fd, flags);
            }
            if flags.intersects(EventFlags::OUT | EventFlags::HUP | EventFlags::ERR)
                && let Some(Waiter { tag, .. }) = self.unwatch(fd, OUTPUT)
            {
                self.completed.push_back((tag, Completion::Writable));
            }
        }
        polled.or_else(|error| if error == Errno::INTR { Ok(()) } else { Err(error.into()) })
    }

    pub(crate) fn wait_batched(&mut self, time: Duration) -> io::Result<()> {
        self.disk.submit();
        // Sockets that the last turn has left unread have waited already.
        if self.readable.is_empty() && self.read_budget > 0 {
            self.disk.await_write(time);
        }
        self.wait(Some(Duration::ZERO), || true)
    }

    fn notice_input(&mut self, fd: RawFd, flags: EventFlags) {
        match self.watches.get(&fd).and_then(|watch| watch[INPUT].as_ref()) {
            Some(&Waiter { tag, wait: Wait::Readable(_), .. }) => {
                let has_ended =
                    flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
                self.completed.push_back((tag, Completion::Readable { has_ended, more: true }));
            }
            _ => self.readable.push_front(fd),
        }
    }

    fn poll(&mut self, mut timeout: Option<Duration>) -> Result<(), Errno> {
        let timespec = |time: Duration| Timespec {
            // Beyond 24 days, it would take a system call that older kernels lack.
            tv_sec: time.as_secs().min(86_400) as _,
            tv_nsec: time.subsec_nanos().into(),
        };
        if let Some(time) = timeout.filter(|&time| !time.is_zero() && time < FINE_TIMEOUT) {
            let itself = &mut [PollFd::new(&self.epoll, PollFlags::IN)];
            rustix::event::poll(itself, Some(&timespec(time)))?;
            timeout = Some(Duration::ZERO);
        }
        let timeout = timeout.map(timespec);
        epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout.as_ref()).map(drop)
    }

    pub(crate) fn has_completions(&mut self) -> bool {
        !self.completed.is_empty() || !self.readable.is_empty() || self.disk.has_finished()
    }

    pub(crate) fn complete(&mut self) -> Option<(T, Completion)> {
        if let Some(completed) = self.completed.pop_front() {
            return Some(completed);
        }
        while self.read_budget > 0
            && let Some(fd) = self.readable.pop_front()
        {
            self.read_budget -= 1;
            if let Some(completed) = self.take_input(fd) {
                return Some(completed);
            }
        }
        self.disk.collect()
    }

    fn take_input(&mut self, fd: RawFd) -> Option<(T, Completion)> {
        let Waiter { tag, wait, .. } = self.watches.get(&fd)?[INPUT].as_ref()?;
        let (completion, more, may_have_more) = match wait {
            Wait::Accept(listener) => {
                let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
                let socket = unless_empty(rustix::net::accept_with(&**listener, flags))?;
                let more = socket.is_ok();
                (Completion::Accepted { socket: socket.map(Into::into), more }, more, more)
            }
            Wait::Receive(socket, once) => {
                let receive = |buffer: &mut [u8]| {
                    rustix::net::recv(&**socket, buffer, RecvFlags::DONTWAIT).map(|(len, _)| len)
                };
                let limit = once.unwrap_or(RECEIVE_BUFFER_BYTES);
                let bytes = unless_empty(self.buffers.fill(limit, receive))?;
                let len = bytes.as_ref().map_or(0, |bytes| bytes.len());
                let (more, bytes) =
                    (len > 0 && once.is_none(), bytes.map(|it| (len > 0).then_some(it)));
                (Completion::Received { bytes, more }, more, len == limit)
            }
            // The socket's receive has been replaced since it was found readable.
            Wait::Readable(_) => return None,
            Wait::Writable(_) => unreachable!("it waits for output"),
        };
        let tag = *tag;
        if !more {
            self.unwatch(fd, INPUT);
        } else if may_have_more {
            self.readable.push_back(fd);
        }
        Some((tag, completion))
    }
}

fn unless_empty<T>(result: Result<T, Errno>) -> Option<io::Result<T>> {
    let is_empty = matches!(result, Err(Errno::AGAIN | Errno::INTR));
    (!is_empty).then(|| result.map_err(Into::into))
}
