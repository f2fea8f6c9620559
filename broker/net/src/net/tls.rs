//! A connection's bytes through TLS, on its own thread. A handshake takes as long as a thousand
//! sends, so its steps go to another.
//!
//! Stored bytes have to be read to be encrypted. They are taken only from the page cache, and read
//! in first if they are missing, as for a plain connection.

use std::io::{self, IoSlice, Write};
use std::net::TcpStream;

use ringmq_tls::{Acceptor, Layer, Session};
use rustix::net::SendFlags;

use super::step::BYTES_PER_CALL;
use super::{Handler, Net};
use crate::connections::Connection;
use crate::ids::ConnectionId;
use crate::input::{ALLOWANCE, Stall};
use crate::output::Sending;

/// The most that waits, encrypted, for one socket.
const BYTES_AT_ONCE: usize = 128 << 10;

/// The buffers are shared: a connection has one of its own only while its socket is full.
pub(super) struct Tls {
    acceptor: Acceptor,
    decrypted: Vec<u8>,
    to_encrypt: Box<[u8]>,
}

impl Tls {
    pub(super) fn new(acceptor: Acceptor) -> Self {
        Self { acceptor, decrypted: Vec::new(), to_encrypt: vec![0; BYTES_AT_ONCE].into() }
    }
}

/// A session with bytes of its handshake, and after [`Handshake::run`] with what those have given.
pub struct Handshake {
    session: Box<Session>,
    received: Vec<u8>,
    plain: Vec<u8>,
    outcome: io::Result<()>,
}

impl Handshake {
    pub fn run(&mut self) {
        self.outcome = self.session.decrypt(&self.received, &mut self.plain);
    }
}

impl Net {
    /// Takes bytes from a connection that is not known to be plain. None at all bring out what a
    /// session has from its last owner.
    #[inline(never)]
    pub(super) fn decrypt(&mut self, handler: &mut impl Handler, id: ConnectionId, bytes: &[u8]) {
        let Some(Connection { layer, input, is_in_handshake, .. }) = self.connections.get(id)
        else {
            return;
        };
        if *is_in_handshake {
            return self.input_memory.keep(input, bytes, self.now);
        }
        if let Some(Err(error)) = bytes.first().map(|&it| self.tls.acceptor.decide(layer, it)) {
            return self.abort(handler, id, &error);
        }
        let Layer::Tls(session) = layer else {
            return self.serve_bytes(handler, id, bytes);
        };
        if session.is_handshaking() && !bytes.is_empty() {
            return self.begin_handshake_step(handler, id, bytes);
        }
        let mut plain = std::mem::take(&mut self.tls.decrypted);
        plain.clear();
        let outcome = session.decrypt(bytes, &mut plain);
        self.serve_decrypted(handler, id, outcome, &plain);
        self.tls.decrypted = plain;
    }

    fn begin_handshake_step(&mut self, handler: &mut impl Handler, id: ConnectionId, bytes: &[u8]) {
        let connection = self.connections.get(id).expect("it has just received");
        let Layer::Tls(session) = std::mem::replace(&mut connection.layer, Layer::Undecided) else {
            unreachable!("it has a session");
        };
        connection.is_in_handshake = true;
        connection.input.stall.get_or_insert(Stall::Handshake);
        let step =
            Handshake { session, received: bytes.into(), plain: Vec::new(), outcome: Ok(()) };
        if let Some(mut step) = handler.on_handshake(id, Box::new(step)) {
            step.run();
            self.resume_handshake(handler, id, *step);
        }
    }

    /// Takes back the step of a [`Handler::on_handshake`], once it has run.
    pub fn resume_handshake(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        step: Handshake,
    ) {
        let Some(connection) = self.connections.get(id) else { return };
        (connection.layer, connection.is_in_handshake) = (Layer::Tls(step.session), false);
        connection.input.stall.take_if(|stall| *stall == Stall::Handshake);
        let later = self.input_memory.take(&mut connection.input);
        self.serve_decrypted(handler, id, step.outcome, &step.plain);
        self.decrypt(handler, id, &later);
        self.connections.touch(id);
    }

    /// Queues what the session has for the peer, and serves `plain`.
    fn serve_decrypted(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        outcome: io::Result<()>,
        plain: &[u8],
    ) {
        let (connection, memory) = self.connections.with_memory(id).expect("it has just received");
        let Connection { layer, output, socket, .. } = connection;
        let (session, had) = (layer.session().expect("it has decrypted"), output.encrypted.len());
        let outcome = outcome.and(session.encrypt(&[], &mut output.encrypted));
        memory.used += output.encrypted.len() - had;
        match outcome {
            Ok(()) => self.serve_bytes(handler, id, plain),
            Err(error) => {
                // The alert tells the client why.
                let _ = send(socket, &[IoSlice::new(&output.encrypted)]);
                self.abort(handler, id, &error);
            }
        }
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
            if !output.encrypted.is_empty() {
                let sent = match send(socket, &[IoSlice::new(&output.encrypted)]) {
                    Ok(sent) => sent,
                    Err(error) => return self.fail_to_send(handler, id, &error),
                };
                // Only its length counts against the budget.
                output.encrypted = output.encrypted[sent..].to_vec();
                (*last_active, memory.used, total) = (self.now, memory.used - sent, total + sent);
                continue;
            }
            let Some(outgoing) = output.next_queue(memory) else { return };
            // A fast reader must not keep the thread.
            if total >= BYTES_PER_CALL {
                return self.await_room(handler, id);
            }
            let most = if memory.is_exhausted() { ALLOWANCE } else { BYTES_AT_ONCE };
            let plain = match outgoing.take_front(&mut self.tls.to_encrypt[..most]) {
                Ok((0, Some(cold))) => {
                    output.sending = Sending::Prefetching;
                    return handler.on_cold_output(&mut self.connections, id, cold);
                }
                Ok((len, _)) => &self.tls.to_encrypt[..len],
                Err(error) => {
                    let why = format!("cannot read its messages: {error}; check the store's disk");
                    return self.abort(handler, id, &why);
                }
            };
            let mut writer = SendOrKeep { socket, sent: 0, unsent: &mut output.encrypted };
            let encrypted = session.encrypt(plain, &mut writer);
            if writer.sent > 0 {
                (*last_active, total) = (self.now, total + writer.sent);
            }
            output.encrypted.shrink_to_fit();
            memory.used += output.encrypted.len();
            if let Err(error) = encrypted {
                return self.abort(handler, id, &error);
            }
        }
    }
}

/// Gives a socket the records where they were encrypted, and copies only what it does not take.
struct SendOrKeep<'a> {
    socket: &'a TcpStream,
    sent: usize,
    unsent: &'a mut Vec<u8>,
}

impl Write for SendOrKeep<'_> {
    fn write_vectored(&mut self, records: &[IoSlice<'_>]) -> io::Result<usize> {
        // An error comes again when the rest is sent.
        if self.unsent.is_empty()
            && let Ok(sent @ 1..) = send(self.socket, records)
        {
            self.sent += sent;
            return Ok(sent);
        }
        self.unsent.write_vectored(records)
    }

    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(record)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn send(socket: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    Ok(rustix::net::sendmsg(socket, slices, &mut Default::default(), flags)?)
}
