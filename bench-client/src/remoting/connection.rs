//! Moves one connection's bytes through the ring, in both directions at once.
//!
//! All the requests that are ready go out in one write, and one read brings
//! many responses, so the cost of the kernel is shared among them.

use std::cell::RefCell;
use std::net::Shutdown;

use anyhow::{Context, Result, ensure};
use ringmq_remoting::{Decoder, Frame, frame};
use tokio::sync::Notify;
use tokio_uring::buf::BoundedBuf;
use tokio_uring::net::TcpStream;

use super::transport::Transport;
use crate::clock::{Alarm, Nanos, TICK};
use crate::phase::Phase;

/// A write is started once this much is waiting, so that the broker can begin.
pub(super) const WRITE_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 256 << 10;

/// The requests and responses of one connection.
pub(super) trait Session {
    /// Appends the requests that are ready, and says when more will be if that is known.
    fn fill(&mut self, out: &mut Vec<u8>, now: Nanos) -> Option<Nanos>;
    fn on_written(&mut self, _now: Nanos) {}
    fn on_response(&mut self, frame: &Frame<'_>, bytes: usize, now: Nanos) -> Result<()>;
    /// Says whether the session is over.
    fn tick(&mut self) -> Result<bool>;
}

struct Connection<'a, S> {
    stream: TcpStream,
    transport: RefCell<Transport>,
    session: RefCell<S>,
    may_write: Notify,
    phase: &'a Phase,
}

pub(super) async fn drive(
    stream: std::net::TcpStream,
    transport: Transport,
    session: impl Session,
    phase: &Phase,
) -> Result<()> {
    let connection = Connection {
        stream: TcpStream::from_std(stream),
        transport: RefCell::new(transport),
        session: RefCell::new(session),
        may_write: Notify::new(),
        phase,
    };
    let result = tokio::select! {
        biased;
        result = connection.read() => result,
        result = connection.write() => result,
        result = connection.tick() => result,
    };
    // Ends the read that is still on the ring; the peer may have closed already.
    let _ = connection.stream.shutdown(Shutdown::Both);
    result
}

impl<S: Session> Connection<'_, S> {
    async fn read(&self) -> Result<()> {
        let mut decoder = Decoder::new();
        let mut buffer: Vec<u8> = Vec::new();
        loop {
            let filled = buffer.len();
            buffer.reserve(READ_BYTES);
            let (result, slice) = self.stream.read(buffer.slice(filled..)).await;
            buffer = slice.into_inner();
            ensure!(result.context("cannot read")? > 0, "the broker closed the connection");
            self.transport.borrow_mut().decode_input(&mut buffer, filled)?;

            let now = self.phase.clock.now();
            let mut rest = &buffer[..];
            while let Some(length) = frame::frame_len(rest)?
                && let Some((bytes, after)) = rest.split_at_checked(length)
            {
                let frame = decoder.decode(bytes)?;
                // The broker's own requests are notices to group members, which we are not.
                if frame.head.is_response() {
                    self.session.borrow_mut().on_response(&frame, length, now)?;
                }
                rest = after;
            }
            buffer.drain(..buffer.len() - rest.len());
            self.may_write.notify_one();
        }
    }

    async fn write(&self) -> Result<()> {
        let clock = self.phase.clock;
        let mut alarm = None;
        let mut buffer = Vec::new();
        loop {
            buffer.clear();
            let more_at = self.session.borrow_mut().fill(&mut buffer, clock.now());
            if !buffer.is_empty() {
                self.transport.borrow_mut().prepare(&mut buffer)?;
                let result;
                (result, buffer) = self.stream.write_all(buffer).await;
                result.context("cannot write")?;
                self.session.borrow_mut().on_written(clock.now());
            } else if let Some(time) = more_at {
                let idle = alarm.map_or_else(Alarm::new, Ok).context("cannot create a timer")?;
                alarm = Some(idle.sleep(clock.until(time)).await?);
            } else {
                self.may_write.notified().await;
            }
        }
    }

    async fn tick(&self) -> Result<()> {
        while !self.phase.is_aborted() && !self.session.borrow_mut().tick()? {
            self.may_write.notify_one();
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }
}
