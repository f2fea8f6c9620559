//! Starting and stopping receives as the intake allows, and closing the
//! connections that hold memory to no purpose.

use std::time::{Duration, Instant};

use ringmq_reactor::RECEIVE_BUFFERS;

use super::connection::Connection;
use super::intake::{ALLOWANCE, Receiving};
use super::{ConnectionId, Tag, Worker};

const SWEEP_EVERY: Duration = Duration::from_secs(10);
const SWEEP_UNDER_PRESSURE: Duration = Duration::from_millis(500);
/// While memory is short, a peer that holds some and gets nowhere for this long is dropped.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long receiving stays cautious after memory was last short.
const CAUTION_LASTS: Duration = Duration::from_secs(5);

/// Why the connection's memory is better spent on others, if it is.
fn hoarding(connection: &Connection, short: Shortage, now: Instant) -> Option<&'static str> {
    let Connection { input, output, socket, .. } = connection;
    let holds_too_much = short.input && input.backlog.len() > ALLOWANCE
        || short.output && output.footprint() > ALLOWANCE;
    if holds_too_much && output.unread_for(now) > PATIENCE {
        return Some("it did not read its responses while memoryBudget was used up");
    }
    let has_stopped = short.input
        && input.stall.is_none()
        && matches!(input.receiving, Receiving::Once(_) | Receiving::Multishot(_))
        && !input.backlog.is_empty()
        && now - input.grew_at > PATIENCE
        && rustix::io::ioctl_fionread(&**socket) == Ok(0);
    has_stopped.then_some("it stopped in mid-frame while memoryBudget was used up")
}

#[derive(Clone, Copy)]
struct Shortage {
    input: bool,
    output: bool,
}

impl Worker {
    pub(super) fn adjust_receiving(&mut self, id: ConnectionId) {
        let Some(Connection { input, .. }) = self.post.connections.get(id) else {
            return;
        };
        let receiving = input.receiving;
        match receiving {
            Receiving::Ended if input.stall.is_none() => self.close(id),
            Receiving::No if self.intake.ration(id, input) == 0 => input.was_held_back = true,
            Receiving::No => {
                input.receiving = Receiving::Queued;
                self.intake.turns.push_back(id);
            }
            Receiving::Multishot(op)
                if input.stall.is_some() || self.intake.cautious_until.is_some() =>
            {
                self.ring.cancel(op);
                input.receiving = Receiving::Cancelled;
            }
            _ => {}
        }
    }

    /// Starts as many of the queued receives as the ring has buffers for.
    pub(super) fn start_receives(&mut self) {
        let mut freed = std::mem::take(&mut self.freed);
        freed.extend(self.intake.next_in_line());
        freed.drain(..).for_each(|id| self.adjust_receiving(id));
        self.freed = freed;
        for _ in 0..RECEIVE_BUFFERS {
            let Some(id) = self.intake.turns.pop_front() else {
                return;
            };
            self.start_receive(id);
        }
        self.has_work = true;
    }

    fn start_receive(&mut self, id: ConnectionId) {
        let Some(Connection { input, socket, last_active, layer, visitor, .. }) =
            self.post.connections.get(id)
        else {
            return;
        };
        let (ration, tag) = (self.intake.ration(id, input), Tag::Connection(id));
        if ration == 0 {
            (input.receiving, input.was_held_back) = (Receiving::No, true);
            return;
        }
        if std::mem::take(&mut input.was_held_back) {
            (*last_active, input.grew_at) = (self.now.instant, self.now.instant);
        }
        input.has_received = false;
        // The last bytes of a frame come only with the whole of their record.
        let ration = if layer.session().is_some() { ration.max(ALLOWANCE) } else { ration };
        let is_slowed = visitor.as_ref().is_some_and(|it| it.pace.is_slowed(self.now.instant));
        input.receiving = match self.intake.cautious_until.is_some() || is_slowed {
            true => Receiving::Once(self.ring.receive_once(socket, ration, tag)),
            false => Receiving::Multishot(self.ring.receive(socket, tag)),
        };
    }

    pub(super) fn next_sweep(&self) -> Instant {
        let is_pressed = self.intake.cautious_until.is_some()
            || self.post.connections.output_memory.is_exhausted();
        self.intake.last_sweep + if is_pressed { SWEEP_UNDER_PRESSURE } else { SWEEP_EVERY }
    }

    /// Reacts to a shortage of memory or its end, and closes dead connections.
    pub(super) fn police_input(&mut self) {
        let (intake, connections, now) =
            (&mut self.intake, &mut self.post.connections, self.now.instant);
        if !intake.is_short() {
            intake.cautious_until.take_if(|until| *until <= now);
        } else if intake.cautious_until.replace(now + CAUTION_LASTS).is_none() {
            let all: Vec<_> = connections.iter().map(|(id, _)| id).collect();
            all.into_iter().for_each(|id| connections.touch(id));
        }
        if self.next_sweep() <= now {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        let output = self.post.connections.output_memory.is_exhausted();
        let (now, short) = (self.now.instant, Shortage { input: self.intake.is_short(), output });
        let max_idle = self.shared.config.server_channel_max_idle_time;
        self.intake.last_sweep = now;
        let mut dead = Vec::new();
        for (id, connection) in self.post.connections.iter() {
            // One that never reads may go on sending, while its responses pin deleted segments.
            let idle = connection.output.unread_for(now).max(now - connection.last_active);
            if let Some(reason) = hoarding(connection, short, now) {
                dead.push((id, reason));
            } else if !max_idle.is_zero() && idle > max_idle {
                dead.push((id, "it has been idle for serverChannelMaxIdleTimeSeconds"));
            } else if now - connection.input.grew_at > PATIENCE {
                // A few bytes may be sitting in a large spare.
                let backlog = &mut connection.input.backlog;
                backlog.shrink_to(2 * backlog.len());
            }
        }
        dead.into_iter().for_each(|(id, reason)| self.drop_connection(id, &reason));
    }
}
