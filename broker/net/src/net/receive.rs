//! Starting and stopping receives as memory allows, and closing the connections that hold memory
//! to no purpose.

use std::io;
use std::time::{Duration, Instant};

use ringmq_reactor::{RECEIVE_BUFFERS, Received};
use ringmq_tls::Layer;
use rustix::io::Errno;

use super::{Handler, Net};
use crate::connections::Connection;
use crate::ids::ConnectionId;
use crate::input::{ALLOWANCE, Receiving};

const SWEEP_EVERY: Duration = Duration::from_secs(10);
const SWEEP_UNDER_PRESSURE: Duration = Duration::from_millis(500);
/// While memory is short, a peer that holds some and gets nowhere for this long is dropped.
const STUCK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long receiving stays cautious after memory was last short.
const CAUTION_LASTS: Duration = Duration::from_secs(5);

/// Which kinds of memory are used up.
#[derive(Clone, Copy)]
struct Shortage {
    input: bool,
    output: bool,
}

/// Why the connection's memory is better spent on others, if it is.
fn wastes_memory(connection: &Connection, short: Shortage, now: Instant) -> Option<&'static str> {
    let Connection { input, output, socket, .. } = connection;
    let holds_too_much = short.input && input.backlog.len() > ALLOWANCE
        || short.output && output.footprint() > ALLOWANCE;
    if holds_too_much && output.unread_for(now) > STUCK_TIMEOUT {
        return Some("it did not read its responses while memoryBudget was used up");
    }
    let has_stopped = short.input
        && input.stall.is_none()
        && input.operation().is_some()
        && !input.backlog.is_empty()
        && now - input.grew_at > STUCK_TIMEOUT
        && rustix::io::ioctl_fionread(&**socket) == Ok(0);
    has_stopped.then_some("it stopped in mid-frame while memoryBudget was used up")
}

impl Net {
    pub(super) fn received(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        bytes: io::Result<Option<Received>>,
        more: bool,
    ) {
        let Some(Connection { input, last_active, .. }) = self.connections.get(id) else {
            return;
        };
        if !more {
            input.receiving = Receiving::No;
        }
        match bytes {
            Ok(Some(bytes)) => {
                (*last_active, input.has_received) = (self.now, true);
                input.count_received(bytes.len(), self.now);
                self.take_bytes(handler, id, &bytes);
            }
            Ok(None) => input.receiving = Receiving::Ended,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOBUFS) if !more => self.input_memory.missed_its_turn(id, input),
                Some(Errno::CANCELED | Errno::AGAIN | Errno::INTR) => {}
                _ => self.close(handler, id),
            },
        }
        self.connections.touch(id);
    }

    /// Takes bytes as they have come from the socket.
    #[inline]
    pub(super) fn take_bytes(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        bytes: &[u8],
    ) {
        match self.connections.get(id).map(|connection| &connection.layer) {
            Some(Layer::Plain) => self.serve_bytes(handler, id, bytes),
            _ => self.decrypt(handler, id, bytes),
        }
    }

    pub(super) fn adjust_receiving(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        let Some(Connection { input, .. }) = self.connections.get(id) else {
            return;
        };
        let (receiving, memory) = (input.receiving, &mut self.input_memory);
        match receiving {
            Receiving::Ended if input.stall.is_none() => self.close(handler, id),
            Receiving::No if memory.allowance(id, input) == 0 => input.was_held_back = true,
            Receiving::No => {
                input.receiving = Receiving::Queued;
                memory.turns.push_back(id);
            }
            Receiving::Multishot(op)
                if input.stall.is_some()
                    || memory.cautious_until.is_some()
                    || input.bulk_at.is_some() =>
            {
                handler.ring().cancel(op);
                input.receiving = Receiving::Cancelled;
            }
            Receiving::Watching(op) if input.bulk_at.is_none() => {
                handler.ring().cancel(op);
                input.receiving = Receiving::Cancelled;
            }
            Receiving::Watching(_) if input.unread.is_some() && memory.allowance(id, input) > 0 => {
                self.queue_read(id);
            }
            _ => {}
        }
    }

    /// Starts as many of the queued receives as the ring has buffers for.
    pub(super) fn start_receives(&mut self, handler: &mut impl Handler) {
        let mut next = std::mem::take(&mut self.next_in_line);
        next.extend(self.input_memory.next_in_line());
        next.drain(..).for_each(|id| self.adjust_receiving(handler, id));
        self.next_in_line = next;
        for _ in 0..RECEIVE_BUFFERS {
            let Some(id) = self.input_memory.turns.pop_front() else {
                return;
            };
            self.start_receive(handler, id);
        }
        self.has_work = true;
    }

    fn start_receive(&mut self, handler: &mut impl Handler, id: ConnectionId) {
        let Some(Connection { input, socket, last_active, layer, .. }) = self.connections.get(id)
        else {
            return;
        };
        let allowed = self.input_memory.allowance(id, input);
        if allowed == 0 {
            (input.receiving, input.was_held_back) = (Receiving::No, true);
            return;
        }
        if std::mem::take(&mut input.was_held_back) {
            (*last_active, input.grew_at) = (self.now, self.now);
        }
        input.has_received = false;
        // The last bytes of a frame come only with the whole of their TLS record.
        let allowed = if layer.session().is_some() { allowed.max(ALLOWANCE) } else { allowed };
        input.receiving = match self.input_memory.cautious_until.is_some() {
            _ if input.bulk_at.is_some() => {
                Receiving::Watching(handler.ring().watch_input(socket, id.into()))
            }
            true => Receiving::Once(handler.ring().receive_once(socket, allowed, id.into())),
            false => Receiving::Multishot(handler.ring().receive(socket, id.into())),
        };
    }

    pub(super) fn next_sweep(&self) -> Instant {
        let is_pressed = self.input_memory.cautious_until.is_some()
            || self.connections.output_memory.is_exhausted();
        self.last_sweep + if is_pressed { SWEEP_UNDER_PRESSURE } else { SWEEP_EVERY }
    }

    /// Reacts to a shortage of memory or its end, and closes dead connections.
    pub(super) fn enforce_limits(&mut self, handler: &mut impl Handler) {
        let (memory, now) = (&mut self.input_memory, self.now);
        if !memory.is_short() {
            memory.cautious_until.take_if(|until| *until <= now);
        } else if memory.cautious_until.replace(now + CAUTION_LASTS).is_none() {
            for id in Vec::from_iter(self.connections.iter().map(|(id, _)| id)) {
                self.connections.touch(id);
            }
        }
        if self.next_sweep() <= now {
            self.sweep(handler);
        }
    }

    fn sweep(&mut self, handler: &mut impl Handler) {
        let output = self.connections.output_memory.is_exhausted();
        let (now, short) = (self.now, Shortage { input: self.input_memory.is_short(), output });
        self.last_sweep = now;
        let mut dead = Vec::new();
        for (id, connection) in self.connections.iter() {
            // One that never reads may go on sending, while its responses pin deleted segments.
            let idle = connection.output.unread_for(now).max(now - connection.last_active);
            if let Some(reason) = wastes_memory(connection, short, now) {
                dead.push((id, reason));
            } else if !self.max_idle.is_zero()
                && idle > self.max_idle.max(connection.peer.least_idle_limit())
            {
                dead.push((id, "it has been idle for serverChannelMaxIdleTimeSeconds"));
            } else if now - connection.input.grew_at > STUCK_TIMEOUT {
                // A few bytes may be sitting in a large spare.
                let backlog = &mut connection.input.backlog;
                backlog.shrink_to(2 * backlog.len());
            }
        }
        dead.into_iter().for_each(|(id, reason)| self.abort(handler, id, &reason));
    }
}
