//! One connection: reads a request, answers it, and only then reads the next.
//!
//! A connection owns a few kilobytes. For a larger frame, in either direction, it borrows from a
//! budget that all share, and only as the bytes really arrive.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringmq_controller::{Caller, Controller};
use ringmq_remoting::code::response::SYSTEM_BUSY;
use ringmq_remoting::frame::frame_len;
use ringmq_remoting::{Command, Decoder};
use ringmq_tls::Stream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tracing::warn;

use crate::requests;
use crate::routes::ConnectionId;
use crate::state::State;
use ringmq_admission::Spoken;
use ringmq_remoting::DecodeError;

pub(crate) const BUDGET_BYTES: usize = 256 << 20;
const OWN_BYTES: usize = 4 << 10;
const READ_AHEAD_BYTES: usize = 1 << 10;
/// How long one frame may take to arrive or to leave, and so to hold what it borrowed.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

const BUSY: &str = "too many large requests and answers are in flight; try again shortly";

/// What a port is for.
#[derive(Clone, Debug)]
pub(crate) enum Service {
    Routes,
    Controller(Arc<Controller>),
}

pub(crate) async fn serve(
    state: &State,
    service: &Service,
    id: ConnectionId,
    stream: TcpStream,
    peer: SocketAddr,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let max_idle = match state.config.server_channel_max_idle_time {
        Duration::ZERO => Duration::MAX,
        limit => limit,
    };
    let stream =
        timeout(max_idle, state.security.acceptor.accept(stream)).await?.inspect_err(|error| {
            if matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::InvalidData) {
                warn!("the name server is closing the connection from {peer}: {error}");
            }
        })?;
    let mut stream = BufReader::with_capacity(READ_AHEAD_BYTES, stream);
    let mut caller = match service {
        Service::Routes => None,
        Service::Controller(controller) => Some(Caller::of(controller)),
    };
    while !timeout(max_idle, stream.fill_buf()).await??.is_empty() {
        let mut reservation = Reservation { budget: &state.budget, held: None };
        let request = timeout(TRANSFER_TIMEOUT, read(&mut stream, &mut reservation)).await?;
        let request = request.inspect_err(|error| {
            if error.kind() == io::ErrorKind::Unsupported {
                warn!("the name server is closing the connection from {peer}: {error}");
            }
        })?;
        if request.head.is_response() {
            continue;
        }
        let head = request.head;
        let caller = caller.as_mut();
        let serve = |request, tenant: Option<String>| async move {
            match caller {
                None => requests::answer(state, id, request, tenant.as_deref()).await,
                Some(caller) => caller.answer(request).await,
            }
        };
        let mut answer =
            state.security.guard(&state.routes, (request, peer), serve).await.to_bytes();
        if head.is_oneway() {
            continue;
        }
        if !reservation.cover(answer.len()) {
            answer = Command::new(head.response(SYSTEM_BUSY)).with_remark(BUSY).to_bytes();
        }
        timeout(TRANSFER_TIMEOUT, stream.write_all(&answer)).await??;
        timeout(TRANSFER_TIMEOUT, stream.flush()).await??;
    }
    Ok(())
}

async fn read(
    stream: &mut BufReader<Stream>,
    reservation: &mut Reservation<'_>,
) -> io::Result<Command> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame).await?;
    while let Some(len) = frame_len(&frame).map_err(|error| explain(error, &frame))?
        && frame.len() < len
    {
        // Doubling keeps the reservation within twice what the peer has sent, whatever it claims.
        let (filled, wanted) = (frame.len(), len.min(2 * frame.len()));
        if !reservation.cover(wanted) {
            warn!("the name server dropped a request of {len} bytes: {BUSY}");
            return Err(io::Error::other(BUSY));
        }
        frame.resize(wanted, 0);
        stream.read_exact(&mut frame[filled..]).await?;
    }
    Decoder::new().decode(&frame).map(|frame| Command::from(&frame)).map_err(io::Error::other)
}

/// Names the protocol of a client that has come to the wrong port.
fn explain(error: DecodeError, bytes: &[u8]) -> io::Error {
    match Spoken::guess(bytes).filter(|&it| it != Spoken::RocketMq) {
        Some(spoken) => io::Error::new(io::ErrorKind::Unsupported, spoken.advice(None)),
        None => io::Error::other(error),
    }
}

/// A share of the budget, returned on drop.
struct Reservation<'a> {
    budget: &'a Semaphore,
    held: Option<SemaphorePermit<'a>>,
}

impl Reservation<'_> {
    /// Grows to cover a buffer of `bytes`, if the budget allows. Waiting could deadlock.
    fn cover(&mut self, bytes: usize) -> bool {
        let held = self.held.as_ref().map_or(0, SemaphorePermit::num_permits);
        let Ok(more) = self.budget.try_acquire_many(bytes.saturating_sub(OWN_BYTES + held) as u32)
        else {
            return false;
        };
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_share_the_budget_and_small_frames_need_none() {
        let budget = Semaphore::new(1000);
        let mut first = Reservation { budget: &budget, held: None };
        let mut second = Reservation { budget: &budget, held: None };
        assert!(first.cover(OWN_BYTES + 600) && first.cover(OWN_BYTES + 1000));
        assert!(second.cover(OWN_BYTES) && !second.cover(OWN_BYTES + 1));
        drop(first);
        assert!(second.cover(OWN_BYTES + 1000));
    }
}
