//! Reading and writing a connection that may have TLS, away from the data threads.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;

use ringmq_tls::{Acceptor, Layer};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

const BUFFER_BYTES: usize = 16 << 10;

/// One task may read while another writes.
pub(super) struct MaybeTlsStream<'a> {
    socket: TcpStream,
    layer: RefCell<Layer>,
    acceptor: &'a Acceptor,
    /// Records must leave whole, and in the order in which they were encrypted.
    writing: Mutex<()>,
}

impl<'a> MaybeTlsStream<'a> {
    pub(super) fn new((socket, layer): (TcpStream, Layer), acceptor: &'a Acceptor) -> Self {
        let _ = socket.set_nodelay(true);
        Self { socket, layer: RefCell::new(layer), acceptor, writing: Mutex::default() }
    }

    pub(super) fn into_layer(self) -> Layer {
        self.layer.into_inner()
    }

    /// Appends what has come, which may be nothing yet. False at the end.
    pub(super) async fn read(&self, plain: &mut Vec<u8>) -> io::Result<bool> {
        self.socket.readable().await?;
        let mut bytes = Vec::with_capacity(BUFFER_BYTES);
        match self.socket.try_read_buf(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
            Ok(0) => return Ok(false),
            read => read?,
        };
        if self.decrypt(&bytes, plain)? {
            self.write(&[]).await?;
        }
        Ok(true)
    }

    /// Returns whether TLS has something to answer.
    fn decrypt(&self, bytes: &[u8], plain: &mut Vec<u8>) -> io::Result<bool> {
        let mut layer = self.layer.borrow_mut();
        self.acceptor.decide(&mut layer, bytes[0])?;
        let Some(session) = layer.session() else {
            plain.extend_from_slice(bytes);
            return Ok(false);
        };
        session.decrypt(bytes, plain).map(|()| session.has_output())
    }

    pub(super) async fn write(&self, plain: &[u8]) -> io::Result<()> {
        let (_turn, mut encrypted) = (self.writing.lock().await, Vec::new());
        let outcome =
            self.layer.borrow_mut().session().map(|session| session.encrypt(plain, &mut encrypted));
        let mut rest = if outcome.transpose()?.is_some() { &encrypted } else { plain };
        while !rest.is_empty() {
            self.socket.writable().await?;
            match self.socket.try_write(rest) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => rest = &rest[written?..],
            }
        }
        Ok(())
    }

    /// Copies until this side has ended, and then ends the other.
    pub(super) async fn copy_to(&self, other: &Self) -> io::Result<()> {
        let mut plain = Vec::new();
        while self.read(&mut plain).await? {
            other.write(&plain).await?;
            plain.clear();
        }
        SockRef::from(&other.socket).shutdown(Shutdown::Write)
    }
}
