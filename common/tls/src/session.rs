//! One connection's TLS, as functions from bytes to bytes.

use std::io::{self, BufRead, Write};

/// What lies between a socket and its frames.
pub enum Layer {
    /// Until the first byte has come.
    Undecided,
    Plain,
    Tls(Box<Session>),
}

impl Layer {
    pub fn session(&mut self) -> Option<&mut Session> {
        match self {
            Self::Tls(session) => Some(session),
            _ => None,
        }
    }
}

/// Between calls it holds part of one record, or of one handshake message, at most.
pub struct Session(rustls::Connection);

impl Session {
    pub(crate) fn new(mut connection: rustls::Connection) -> Box<Self> {
        // Its callers take all that it has after each call.
        connection.set_buffer_limit(None);
        Box::new(Self(connection))
    }

    /// Appends the plain text that `encrypted` completes. Afterwards, even on an error,
    /// [`encrypt`](Self::encrypt) may have something for the peer.
    pub fn decrypt(&mut self, mut encrypted: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        loop {
            self.0
                .process_new_packets()
                .map_err(|error| io::Error::other(format!("TLS failed: {error}")))?;
            let mut reader = self.0.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let len = chunk.len();
                plain.extend_from_slice(chunk);
                reader.consume(len);
            }
            // Nothing is read after the peer has said that it is done.
            if encrypted.is_empty() || self.0.read_tls(&mut encrypted)? == 0 {
                return Ok(());
            }
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    pub fn has_output(&self) -> bool {
        self.0.wants_write()
    }

    /// Writes all that is to be sent, which ends with `plain`. `encrypted` must not block.
    pub fn encrypt(&mut self, plain: &[u8], encrypted: &mut dyn Write) -> io::Result<()> {
        if !plain.is_empty() {
            self.0.writer().write_all(plain)?;
        }
        while self.0.wants_write() {
            self.0.write_tls(encrypted)?;
        }
        Ok(())
    }
}
