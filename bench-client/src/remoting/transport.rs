//! What a connection's bytes pass through on their way: signing, and TLS.

use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use ringmq_access::Credentials;
use ringmq_client::Dialer;
use ringmq_remoting::access::Signer;
use ringmq_remoting::frame::frame_len;
use ringmq_tls::Session;

pub(super) struct Transport {
    credentials: Option<Arc<Credentials>>,
    session: Option<Box<Session>>,
    signer: Signer,
    scratch: Vec<u8>,
}

impl Transport {
    /// Sets up signing and TLS on a socket. Blocks for the handshake.
    pub fn open(dialer: &Dialer, address: &str, socket: &mut TcpStream) -> Result<Self> {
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
