//! Moves one connection's bytes through the ring, in both directions at once.
//!
//! Each request has a write of its own, as with stock clients. Under `--pack`, all that are ready
//! share one.

mod transport;

use std::cell::RefCell;
use std::net::Shutdown;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::net::SendFlags;
use tokio::sync::Notify;
use tokio_uring::buf::BoundedBuf;
use tokio_uring::net::TcpStream;

pub(crate) use self::transport::Socket;
use self::transport::Transport;
use crate::Options;
use crate::clock::{Alarm, Nanos, TICK};
use crate::phase::Phase;

/// The most that is packed into one write, or written without a turn for the reads.
const BURST_BYTES: usize = 128 << 10;
/// The room for a read starts small, for thousands of connections, and doubles when it is filled.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

pub(crate) enum Request {
    Appended,
    DueAt(Nanos),
    /// None until a response comes or the session ticks.
    None,
}

/// The requests and responses of one connection.
pub(crate) trait Session {
    /// Appends one request, if one is ready.
    fn next_request(&mut self, out: &mut Vec<u8>, now: Nanos) -> Request;
    fn tick_period(&self) -> Duration {
        TICK
    }
    /// A write that may have had to wait for the broker is over.
    fn on_written(&mut self, _now: Nanos) {}
    /// Says whether the session is over.
    fn tick(&mut self) -> Result<bool>;
}

struct Connection<'a, S> {
    stream: TcpStream,
    /// For writes that bypass the ring.
    socket: Option<std::net::TcpStream>,
    transport: RefCell<Transport>,
    session: RefCell<S>,
    may_write: Notify,
    pack: bool,
    phase: &'a Phase,
}

/// `take_responses` gives the session the whole responses at the start of what has been read, and
/// says how many bytes those were.
pub(crate) async fn drive<S: Session>(
    link: Socket,
    session: S,
    take_responses: impl FnMut(&mut S, &[u8], Nanos) -> Result<usize>,
    options: &Options,
    phase: &Phase,
) -> Result<()> {
    // The ring's stream lends out no handle, so direct writes need a second one.
    let socket = options.writes_directly().then(|| link.stream.try_clone()).transpose()?;
    let connection = Connection {
        socket,
        stream: TcpStream::from_std(link.stream),
        transport: RefCell::new(link.transport),
        session: RefCell::new(session),
        may_write: Notify::new(),
        pack: options.pack,
        phase,
    };
    let result = tokio::select! {
        biased;
        result = connection.read(take_responses) => result,
        result = connection.write() => result,
        result = connection.tick() => result,
    };
    // Ends the read that is still on the ring; the peer may have closed already.
    let _ = connection.stream.shutdown(Shutdown::Both);
    result
}

impl<S: Session> Connection<'_, S> {
    async fn read(
        &self,
        mut take_responses: impl FnMut(&mut S, &[u8], Nanos) -> Result<usize>,
    ) -> Result<()> {
        let mut buffer: Vec<u8> = Vec::new();
        let mut room = MIN_READ_BYTES;
        loop {
            let filled = buffer.len();
            buffer.reserve(room);
            let (result, slice) = self.stream.read(buffer.slice(filled..)).await;
            buffer = slice.into_inner();
            ensure!(result.context("cannot read")? > 0, "the broker closed the connection");
            if buffer.len() - filled >= room {
                room = MAX_READ_BYTES.min(2 * room);
            }
            self.transport.borrow_mut().decode_input(&mut buffer, filled)?;

            let now = self.phase.clock.now();
            let taken = take_responses(&mut self.session.borrow_mut(), &buffer, now)?;
            buffer.drain(..taken);
            self.may_write.notify_one();
        }
    }

    async fn write(&self) -> Result<()> {
        let clock = self.phase.clock;
        let mut alarm = None;
        let (mut buffer, mut burst) = (Vec::new(), 0);
        loop {
            buffer.clear();
            let last = self.fill(&mut buffer);
            if !buffer.is_empty() {
                self.transport.borrow_mut().prepare(&mut buffer)?;
                burst += buffer.len();
                if burst < BURST_BYTES && self.write_directly(&mut buffer)? {
                    continue;
                }
                let result;
                (result, buffer) = self.stream.write_all(buffer).await;
                result.context("cannot write")?;
                self.session.borrow_mut().on_written(clock.now());
            } else if let Request::DueAt(time) = last {
                let idle = alarm.map_or_else(Alarm::new, Ok).context("cannot create a timer")?;
                alarm = Some(idle.sleep(clock.until(time)).await?);
                // A sleep that was over at once gave the reads no turn.
                continue;
            } else {
                self.may_write.notified().await;
            }
            burst = 0;
        }
    }

    /// Appends what the next write takes, and gives the session's last word.
    fn fill(&self, out: &mut Vec<u8>) -> Request {
        let (mut session, now) = (self.session.borrow_mut(), self.phase.clock.now());
        loop {
            match session.next_request(out, now) {
                Request::Appended if self.pack && out.len() < BURST_BYTES => {}
                last => return last,
            }
        }
    }

    /// Removes what the socket takes without waiting, and says whether that was all.
    fn write_directly(&self, bytes: &mut Vec<u8>) -> Result<bool> {
        let Some(socket) = &self.socket else { return Ok(false) };
        match rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(count) => drop(bytes.drain(..count)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error).context("cannot write"),
        }
        Ok(bytes.is_empty())
    }

    async fn tick(&self) -> Result<()> {
        let period = self.session.borrow().tick_period();
        while !self.phase.is_aborted() && !self.session.borrow_mut().tick()? {
            self.may_write.notify_one();
            tokio::time::sleep(period).await;
        }
        Ok(())
    }
}
