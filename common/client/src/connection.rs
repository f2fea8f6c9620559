//! One TCP connection, shared by any number of requests in flight.
//!
//! A task of its own writes whole frames, so a caller may give up at any point without leaving half
//! of one on the wire. The task ends when the last handle is dropped.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringmq_access::Credentials;
use ringmq_remoting::access::Signer;
use ringmq_remoting::code::response;
use ringmq_remoting::frame::frame_len;
use ringmq_remoting::limits::MAX_FRAME_BYTES;
use ringmq_remoting::{Codec, Command, Decoder, Head};
use ringmq_tls::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::task::AbortHandle;

use crate::{Error, Result, lock};

const QUEUED_FRAMES: usize = 64;
const QUEUED_NOTICES: usize = 64;
const READ_BYTES: usize = 16 << 10;

/// Opened by a [`crate::Dialer`], and cheap to clone. It never reconnects: once closed, every call fails.
#[derive(Clone, Debug)]
pub struct Connection {
    handle: Arc<Handle>,
    codec: Codec,
}

#[derive(Debug)]
struct Handle {
    address: String,
    credentials: Option<Arc<Credentials>>,
    next_opaque: AtomicI32,
    outgoing: mpsc::Sender<Outgoing>,
    shared: Arc<Shared>,
    task: AbortHandle,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Debug)]
struct Shared {
    waiting: Mutex<HashMap<i32, oneshot::Sender<Command>>>,
    notices: broadcast::Sender<Command>,
    /// Why the connection closed, once it has.
    closed: watch::Sender<Option<String>>,
}

#[derive(Debug)]
struct Outgoing {
    frame: Vec<u8>,
    written: Option<oneshot::Sender<()>>,
}

/// A request's entry among those that wait, removed however the call ends.
struct Waiting<'a> {
    shared: &'a Shared,
    opaque: i32,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.shared.waiting).remove(&self.opaque);
    }
}

impl Connection {
    pub(crate) fn over(
        stream: Stream,
        address: &str,
        credentials: Option<Arc<Credentials>>,
    ) -> Self {
        let shared = Arc::new(Shared {
            waiting: Mutex::default(),
            notices: broadcast::Sender::new(QUEUED_NOTICES),
            closed: watch::Sender::new(None),
        });
        let (outgoing, queued) = mpsc::channel(QUEUED_FRAMES);
        let task = tokio::spawn(run(stream, queued, shared.clone())).abort_handle();
        let address = address.to_owned();
        let handle =
            Handle { address, credentials, next_opaque: AtomicI32::new(0), outgoing, shared, task };
        Self { handle: Arc::new(handle), codec: Codec::Json }
    }

    /// The same connection, writing its headers in `codec` rather than in JSON.
    #[must_use]
    pub fn with_codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    pub fn address(&self) -> &str {
        &self.handle.address
    }

    /// Sends a request, and returns the response whatever its code.
    pub async fn request(&self, request: &Command, limit: Duration) -> Result<Command> {
        let write = |out: &mut Vec<u8>, Head { codec, opaque, .. }| {
            request.encode_as(Head { codec, opaque, ..request.head }, out);
        };
        self.request_with(request.head.code, limit, write).await
    }

    /// As [`request`](Self::request), but any code other than success is an error.
    pub async fn call(&self, request: &Command, limit: Duration) -> Result<Command> {
        let response = self.request(request, limit).await?;
        match response.head.code {
            response::SUCCESS => Ok(response),
            _ => Err(Error::refused(self.address(), response)),
        }
    }

    /// Sends the frame that `write` makes under the head that it is given.
    pub async fn request_with(
        &self,
        code: i32,
        limit: Duration,
        write: impl FnOnce(&mut Vec<u8>, Head),
    ) -> Result<Command> {
        let head = self.next_head(code);
        let mut frame = Vec::new();
        write(&mut frame, head);
        let (sender, response) = oneshot::channel();
        lock(&self.handle.shared.waiting).insert(head.opaque, sender);
        let _waiting = Waiting { shared: &self.handle.shared, opaque: head.opaque };
        self.exchange(Outgoing { frame, written: None }, response, limit).await
    }

    /// Sends a request that is never answered, and returns once the kernel has it.
    pub async fn oneway(&self, request: &Command, limit: Duration) -> Result<()> {
        let mut frame = Vec::new();
        request.encode_as(self.next_head(request.head.code).oneway(), &mut frame);
        let (sender, written) = oneshot::channel();
        self.exchange(Outgoing { frame, written: Some(sender) }, written, limit).await
    }

    /// The requests that the peer sends from now on, such as rebalance notices. None is answered.
    pub fn notices(&self) -> broadcast::Receiver<Command> {
        self.handle.shared.notices.subscribe()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.handle, &other.handle)
    }

    pub fn is_closed(&self) -> bool {
        self.handle.shared.closed.borrow().is_some()
    }

    /// Waits until the connection is closed, and says why.
    pub async fn closed(&self) -> Error {
        let mut closed = self.handle.shared.closed.subscribe();
        let cause = closed.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        Error::Closed { address: self.address().into(), cause: cause.unwrap_or_default() }
    }

    fn next_head(&self, code: i32) -> Head {
        Head::request(self.codec, code, self.handle.next_opaque.fetch_add(1, Ordering::Relaxed))
    }

    async fn exchange<T>(
        &self,
        mut outgoing: Outgoing,
        outcome: oneshot::Receiver<T>,
        limit: Duration,
    ) -> Result<T> {
        if let Some(credentials) = &self.handle.credentials {
            Signer::default().sign(credentials, &mut outgoing.frame, 0);
        }
        let len = outgoing.frame.len();
        if len > MAX_FRAME_BYTES {
            return Err(Error::Unsendable(format!(
                "it takes {len} bytes, and a request may take {MAX_FRAME_BYTES}; send less at a time"
            )));
        }
        let exchange = async {
            self.handle.outgoing.send(outgoing).await.ok()?;
            outcome.await.ok()
        };
        tokio::select! {
            // An answer that came just before the close still counts.
            biased;
            Some(outcome) = exchange => Ok(outcome),
            error = self.closed() => Err(error),
            () = tokio::time::sleep(limit) => {
                Err(Error::Timeout { address: self.address().into(), after: limit })
            }
        }
    }
}

async fn run(stream: Stream, queued: mpsc::Receiver<Outgoing>, shared: Arc<Shared>) {
    let (reader, writer) = tokio::io::split(stream);
    let outcome = tokio::select! {
        biased;
        outcome = read_frames(reader, &shared) => outcome,
        outcome = write_frames(writer, queued) => outcome,
    };
    let cause = outcome.map_or_else(|error| error.to_string(), |()| "closed by the peer".into());
    shared.closed.send_replace(Some(cause));
}

async fn write_frames(
    mut writer: WriteHalf<Stream>,
    mut queued: mpsc::Receiver<Outgoing>,
) -> io::Result<()> {
    while let Some(Outgoing { frame, written }) = queued.recv().await {
        writer.write_all(&frame).await?;
        writer.flush().await?;
        if let Some(written) = written {
            written.send(()).ok();
        }
    }
    Ok(())
}

async fn read_frames(mut reader: ReadHalf<Stream>, shared: &Shared) -> io::Result<()> {
    let mut decoder = Decoder::new();
    let mut buffer = Vec::new();
    loop {
        buffer.reserve(READ_BYTES);
        match reader.read_buf(&mut buffer).await {
            Ok(0) => return Ok(()),
            // Frames have lengths, so TLS need not vouch for the end.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            read => read?,
        };
        let mut rest = &buffer[..];
        while let Some(len) = frame_len(rest).map_err(io::Error::other)?
            && let Some((frame, after)) = rest.split_at_checked(len)
        {
            let frame = decoder.decode(frame).map_err(io::Error::other)?;
            // Either receiver may have lost interest.
            if !frame.head.is_response() {
                shared.notices.send(Command::from(&frame)).ok();
            } else if let Some(waiter) = lock(&shared.waiting).remove(&frame.head.opaque) {
                waiter.send(Command::from(&frame)).ok();
            }
            rest = after;
        }
        let consumed = buffer.len() - rest.len();
        buffer.drain(..consumed);
    }
}
