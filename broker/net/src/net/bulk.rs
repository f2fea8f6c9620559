//! Reading the connections that bring much, in turns of equal bytes.
//!
//! The ring would receive megabytes from one of them before it served any other. So it only watches
//! them, and they are read here: into one buffer that stays in the processor's cache, and the rest
//! of a long frame straight into its place.

use std::collections::VecDeque;
use std::io::ErrorKind;

use ringmq_reactor::receive_into;
use ringmq_tls::Layer;

use super::{Handler, Net};
use crate::connections::Connection;
use crate::ids::ConnectionId;
use crate::input::{ALLOWANCE, Receiving, Unread};

/// What all of them together may bring in one turn, which bounds how long that takes.
const TURN_BYTES: usize = 512 << 10;
const LEAST_READ_BYTES: usize = 16 << 10;
const MOST_READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Bulk {
    /// The connections with [`Unread::is_queued`].
    pub ready: VecDeque<ConnectionId>,
    buffer: Vec<u8>,
}

impl Net {
    pub(super) fn became_readable(&mut self, id: ConnectionId, has_ended: bool, more: bool) {
        let Some(Connection { input, .. }) = self.connections.get(id) else { return };
        if more {
            input.unread.get_or_insert_default().has_ended |= has_ended;
            self.queue_read(id);
        } else {
            // The next receive finds whatever is there.
            (input.receiving, input.unread) = (Receiving::No, None);
            self.connections.touch(id);
        }
    }

    pub(super) fn queue_read(&mut self, id: ConnectionId) {
        let unread = self.connections.get(id).and_then(|it| it.input.unread.as_mut());
        if unread.is_some_and(|unread| !std::mem::replace(&mut unread.is_queued, true)) {
            self.bulk.ready.push_back(id);
        }
    }

    /// Call it once in a turn, after the ring's completions.
    pub fn read_bulk(&mut self, handler: &mut impl Handler) {
        let each = TURN_BYTES / self.bulk.ready.len().max(1);
        let (each, mut total) = (each.clamp(LEAST_READ_BYTES, MOST_READ_BYTES), 0);
        while total < TURN_BYTES
            && let Some(id) = self.bulk.ready.pop_front()
        {
            let (mut left, mut may_have_more) = (each, true);
            while left > 0 && may_have_more {
                let read;
                (read, may_have_more) = self.read_once(handler, id, left);
                (left, total) = (left - read, total + read);
            }
            let Some(Connection { input, .. }) = self.connections.get(id) else { continue };
            if may_have_more {
                self.bulk.ready.push_back(id);
            } else if let Some(unread) = &mut input.unread {
                unread.is_queued = false;
            }
            self.connections.touch(id);
        }
    }

    /// Returns how much it has read, and whether to read on.
    fn read_once(
        &mut self,
        handler: &mut impl Handler,
        id: ConnectionId,
        mut limit: usize,
    ) -> (usize, bool) {
        let Some(Connection { input, socket, layer, last_active, .. }) = self.connections.get(id)
        else {
            return (0, false);
        };
        let (Receiving::Watching(op), Some(Unread { has_ended, .. })) =
            (input.receiving, input.unread)
        else {
            return (0, false);
        };
        let (memory, is_plain) = (&mut self.input_memory, matches!(layer, Layer::Plain));
        match memory.allowance(id, input) {
            0 => {
                input.was_held_back = true;
                return (0, false);
            }
            // The last bytes of a frame come only with the whole of their TLS record.
            allowed if memory.is_short() || memory.cautious_until.is_some() => {
                limit = limit.min(if is_plain { allowed } else { allowed.max(ALLOWANCE) });
            }
            _ => {}
        }
        if std::mem::take(&mut input.was_held_back) {
            input.grew_at = self.now;
        }
        let missing = input.frame_len.saturating_sub(input.unserved().len());
        let is_in_place = is_plain && missing >= LEAST_READ_BYTES;
        let mut buffer = std::mem::take(&mut self.bulk.buffer);
        let received = if is_in_place {
            limit = limit.min(missing);
            memory.grow(input, self.now, |backlog| receive_into(socket, backlog, limit))
        } else {
            receive_into(socket, &mut buffer, limit)
        };
        let len = *received.as_ref().unwrap_or(&0);
        *last_active = self.now;
        input.count_received(len, self.now);
        let may_have_more = len == limit || has_ended && len > 0;
        if !may_have_more {
            input.unread = None;
        }
        match received {
            // An ordinary receive then reports the end.
            Ok(0) => {
                input.bulk_at = None;
                handler.ring().cancel(op);
                input.receiving = Receiving::Cancelled;
            }
            Ok(_) if is_in_place && len == missing => self.serve_completed(handler, id),
            Ok(_) if is_in_place => {}
            Ok(_) => self.take_bytes(handler, id, &buffer),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.close(handler, id),
        }
        buffer.clear();
        self.bulk.buffer = buffer;
        (len, may_have_more)
    }
}
