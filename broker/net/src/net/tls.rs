//! A connection's bytes through TLS, on its own thread.
//!
//! Stored bytes have to be read to be encrypted. They are taken only from the page cache, and read
//! in first if they are missing, as for a plain connection.

use std::io;

use ringmq_tls::{Acceptor, Layer};
use rustix::net::SendFlags;

use super::send::BYTES_PER_CALL;
use super::{Handler, Net};
use crate::connections::Connection;
use crate::ids::ConnectionId;
use crate::input::ALLOWANCE;
use crate::output::Sending;

/// The most that waits, encrypted, for one socket.
const BYTES_AT_ONCE: usize = 128 << 10;

/// The buffers are shared: a connection keeps one only while its socket is full.
pub(super) struct Tls {
    acceptor: Acceptor,
    decrypted: Vec<u8>,
    to_encrypt: Vec<u8>,
    spare: Vec<u8>,
}

impl Tls {
    pub(super) fn new(acceptor: Acceptor) -> Self {
        Self { acceptor, decrypted: Vec::new(), to_encrypt: Vec::new(), spare: Vec::new() }
    }
}

impl Net {
    /// Takes bytes from a connection that is not known to be plain. None at all bring out what a
    /// session has from its last owner.
    #[inline(never)]
    pub(super) fn decrypt(&mut self, handler: &mut impl Handler, id: ConnectionId, bytes: &[u8]) {
        let Some((connection, memory)) = self.connections.with_memory(id) else { return };
        let Connection { layer, output, socket, .. } = connection;
        if let Some(Err(error)) = bytes.first().map(|&it| self.tls.acceptor.decide(layer, it)) {
            return self.abort(handler, id, &error);
        }
        let Layer::Tls(session) = layer else {
            return self.serve_bytes(handler, id, bytes);
        };
        let (mut plain, had) = (std::mem::take(&mut self.tls.decrypted), output.encrypted.len());
        plain.clear();
        let outcome =
            session.decrypt(bytes, &mut plain).and(session.encrypt(&[], &mut output.encrypted));
        memory.used += output.encrypted.len() - had;
        match outcome {
            Ok(()) => self.serve_bytes(handler, id, &plain),
            Err(error) => {
                // The alert tells the client why.
                let _ = send(socket, &output.encrypted);
                self.abort(handler, id, &error);
            }
        }
        self.tls.decrypted = plain;
    }

    /// Sends until the connection has to wait, or has nothing left.
    #[inline(never)]
    pub(super) fn flush_encrypted(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        let mut total = 0;
        while let Some((connection, memory)) = self.connections.with_memory(id) {
            let Connection { layer: Layer::Tls(session), output, socket, last_active, .. } =
                connection
            else {
                return;
            };
            let Tls { to_encrypt: plain, spare, .. } = &mut self.tls;
            if output.encrypted.is_empty() {
                let Some(outgoing) = output.next_queue(memory) else { return };
                // A fast reader must not keep the thread.
                if total >= BYTES_PER_CALL {
                    return self.await_room(handler, id);
                }
                plain.clear();
                let most = if memory.is_exhausted() { ALLOWANCE } else { BYTES_AT_ONCE };
                match outgoing.take_front(plain, most) {
                    Ok(Some(cold)) if plain.is_empty() => {
                        output.sending = Sending::Prefetching;
                        return handler.on_cold_output(&mut self.connections, id, cold);
                    }
                    Ok(_) => output.encrypted = std::mem::take(spare),
                    Err(error) => {
                        let why =
                            format!("cannot read its messages: {error}; check the store's disk");
                        return self.abort(handler, id, &why);
                    }
                }
                let encrypted = session.encrypt(plain, &mut output.encrypted);
                memory.used += output.encrypted.len();
                if let Err(error) = encrypted {
                    return self.abort(handler, id, &error);
                }
            }
            let sent = match send(socket, &output.encrypted) {
                Ok(sent) => sent,
                Err(error) => {
                    // Only its length counts against the budget.
                    output.encrypted.shrink_to_fit();
                    return self.fail_to_send(handler, id, &error);
                }
            };
            output.encrypted.drain(..sent);
            (*last_active, memory.used, total) = (self.now, memory.used - sent, total + sent);
            if output.encrypted.is_empty() {
                let emptied = std::mem::take(&mut output.encrypted);
                if emptied.capacity() > spare.capacity() {
                    *spare = emptied;
                }
            }
        }
    }
}

fn send(socket: &std::net::TcpStream, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)?)
}
