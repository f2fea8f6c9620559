//! Opening a connection, and what its bytes pass through on their way: Remoting's signing, and TLS.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use ringmq_access::Credentials;
use ringmq_client::Dialer;
use ringmq_remoting::access::Signer;
use ringmq_remoting::frame::frame_len;
use ringmq_tls::Session;

use crate::Options;

/// An open connection. Its own methods block, for up to `--timeout`.
pub(crate) struct Socket {
    pub(super) stream: TcpStream,
    pub(super) transport: Transport,
}

impl Socket {
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        let timeout = options.timeout;
        let mut outcome = Err(anyhow!("the name has no address"));
        for candidate in address.to_socket_addrs().context("cannot resolve the address")? {
            outcome = TcpStream::connect_timeout(&candidate, timeout).context("cannot connect");
            if outcome.is_ok() {
                break;
            }
        }
        let mut stream = outcome?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let transport = Transport::open(&options.dialer, address, &mut stream)?;
        Ok(Self { stream, transport })
    }

    pub fn write(&mut self, mut request: Vec<u8>) -> Result<()> {
        self.transport.prepare(&mut request)?;
        self.stream.write_all(&request).context("cannot write")
    }

    /// Adds to what has come of an answer.
    pub fn read_more(&mut self, answer: &mut Vec<u8>) -> Result<()> {
        let (had, mut part) = (answer.len(), [0; 16 << 10]);
        let silence = if had == 0 { "no answer came" } else { "the answer broke off" };
        let read = self.stream.read(&mut part).context(silence)?;
        ensure!(read > 0, "{silence}: the connection was closed");
        answer.extend_from_slice(&part[..read]);
        self.transport.decode_input(answer, had)
    }
}

pub(super) struct Transport {
    credentials: Option<Arc<Credentials>>,
    session: Option<Box<Session>>,
    signer: Signer,
    scratch: Vec<u8>,
}

impl Transport {
    /// Sets up signing and TLS on a socket. Blocks for the handshake.
    fn open(dialer: &Dialer, address: &str, socket: &mut TcpStream) -> Result<Self> {
        let session =
            dialer.tls.as_ref().map(|tls| tls.connect_blocking(address, socket)).transpose()?;
        let credentials = dialer.credentials.clone();
        Ok(Self { credentials, session, signer: Signer::default(), scratch: Vec::new() })
    }

    /// Turns whole frames into what is to be written.
    pub fn prepare(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some(credentials) = &self.credentials {
            std::mem::swap(bytes, &mut self.scratch);
            bytes.clear();
            let mut rest = &self.scratch[..];
            while let Some(len) = frame_len(rest)? {
                let start = bytes.len();
                bytes.extend_from_slice(rest.split_off(..len).context("a request is cut short")?);
                self.signer.sign(credentials, bytes, start);
            }
        }
        if let Some(session) = &mut self.session {
            std::mem::swap(bytes, &mut self.scratch);
            bytes.clear();
            session.encrypt(&self.scratch, bytes)?;
        }
        Ok(())
    }

    /// Turns what has been read, from `start` on, into frames' bytes.
    pub fn decode_input(&mut self, bytes: &mut Vec<u8>, start: usize) -> Result<()> {
        if let Some(session) = &mut self.session {
            self.scratch.clear();
            self.scratch.extend_from_slice(&bytes[start..]);
            bytes.truncate(start);
            session.decrypt(&self.scratch, bytes)?;
        }
        Ok(())
    }
}
