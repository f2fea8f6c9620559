//! A connection's bytes through TLS, on its own thread.
//!
//! Stored bytes have to be read to be encrypted. They are taken only from the page cache, and read
//! in through the ring if they are missing, as for a plain connection.

use std::io;

use ringmq_tls::Layer;
use rustix::net::SendFlags;

use super::connection::Connection;
use super::intake::ALLOWANCE;
use super::output::{BYTES_PER_CALL, Sending};
use super::{ConnectionId, Worker};

/// The most that waits, encrypted, for one socket.
const BYTES_AT_ONCE: usize = 128 << 10;

/// Scratch space. A connection keeps a buffer only while its socket is full.
#[derive(Default)]
pub(super) struct Sealing {
    opened: Vec<u8>,
    plain: Vec<u8>,
    sealed: Vec<u8>,
}

impl Worker {
    /// Takes bytes from a connection that is not known to be plain. None at all bring out what a
    /// session has from its last owner.
    #[inline(never)]
    pub(super) fn unseal(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some((connection, memory)) = self.post.connections.with_memory(id) else { return };
        let Connection { layer, output, socket, .. } = connection;
        if let Some(Err(error)) =
            bytes.first().map(|&it| self.shared.warden.acceptor.decide(layer, it))
        {
            return self.drop_connection(id, &error);
        }
        let Layer::Tls(session) = layer else {
            return self.take_plain(id, bytes);
        };
        let (mut opened, had) = (std::mem::take(&mut self.sealing.opened), output.sealed.len());
        opened.clear();
        let outcome =
            session.decrypt(bytes, &mut opened).and(session.encrypt(&[], &mut output.sealed));
        memory.used += output.sealed.len() - had;
        match outcome {
            Ok(()) => self.take_plain(id, &opened),
            Err(error) => {
                // The alert tells the client why.
                let _ = send(socket, &output.sealed);
                self.drop_connection(id, &error);
            }
        }
        self.sealing.opened = opened;
    }

    /// As [`flush`](Self::flush), for a connection that is not waiting.
    #[inline(never)]
    pub(super) fn flush_sealed(&mut self, id: ConnectionId) {
        let mut total = 0;
        while let Some((connection, memory)) = self.post.connections.with_memory(id) {
            let Connection { layer: Layer::Tls(session), output, socket, last_active, .. } =
                connection
            else {
                return;
            };
            let Sealing { plain, sealed: spare, .. } = &mut self.sealing;
            if output.sealed.is_empty() {
                let Some(outgoing) = output.next_queue(memory) else { return };
                // A fast reader must not keep the thread.
                if total >= BYTES_PER_CALL {
                    return self.await_room(id);
                }
                plain.clear();
                let most = if memory.is_exhausted() { ALLOWANCE } else { BYTES_AT_ONCE };
                match outgoing.take_front(plain, most) {
                    Ok(Some(cold)) if plain.is_empty() => {
                        output.sending = Sending::Warming;
                        return self.warm_output(id, cold);
                    }
                    Ok(_) => output.sealed = std::mem::take(spare),
                    Err(error) => {
                        let why =
                            format!("cannot read its messages: {error}; check the store's disk");
                        return self.drop_connection(id, &why);
                    }
                }
                let sealed = session.encrypt(plain, &mut output.sealed);
                memory.used += output.sealed.len();
                if let Err(error) = sealed {
                    return self.drop_connection(id, &error);
                }
            }
            let sent = match send(socket, &output.sealed) {
                Ok(sent) => sent,
                Err(error) => {
                    // Only its length counts against the budget.
                    output.sealed.shrink_to_fit();
                    return self.fail_to_send(id, &error);
                }
            };
            output.sealed.drain(..sent);
            (*last_active, memory.used, total) =
                (self.now.instant, memory.used - sent, total + sent);
            if output.sealed.is_empty() {
                let emptied = std::mem::take(&mut output.sealed);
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
