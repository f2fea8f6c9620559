//! Getting replies to their connections, and requests to their logs, on
//! whichever thread those are.

use std::sync::Arc;

use ringmq_reactor::File;
use ringmq_remoting::code::response;
use ringmq_remoting::{FrameWriter, Head};
use ringmq_store::Extent;

use super::budget::{Charge, Shares};
use super::connection::Connections;
use super::spares::Spares;
use super::{ConnectionId, Worker};
use crate::mail::{Caller, Item, PARCELS_AWAY, Parcel, Peer, Waiter};
use crate::rejection::Rejection;
use crate::shared::Shared;

/// A parcel that a burst has grown past this is not reused.
const KEPT_PARCEL_BYTES: usize = 2 << 20;

pub(super) struct Post {
    thread: usize,
    shared: Arc<Shared>,
    pub connections: Connections,
    /// The parcel being filled for each other thread.
    outboxes: Box<[Option<Parcel>]>,
    /// How many parcels each has not yet returned.
    away: Box<[usize]>,
    spare: Spares<Parcel>,
}

impl Post {
    pub(super) fn new(thread: usize, shared: Arc<Shared>, shares: &Shares) -> Self {
        let outboxes = shared.threads.iter().map(|_| None).collect();
        let (away, spare) = (vec![0; shared.threads.len()].into(), Spares::new(KEPT_PARCEL_BYTES));
        Self { thread, shared, connections: Connections::new(shares), outboxes, away, spare }
    }

    pub(super) fn peer(&self, connection: ConnectionId) -> Peer {
        Peer { thread: self.thread as u16, connection }
    }

    /// Takes on a request of one of this thread's connections.
    pub(super) fn accept(&mut self, id: ConnectionId, head: Head, charge: Charge) -> Caller {
        self.connections.owe(id, charge);
        Caller { peer: self.peer(id), head, charge, is_hasty: false, read_at: 0 }
    }

    pub(super) fn parcel_for(&mut self, thread: usize) -> &mut Parcel {
        let fresh = || Parcel { from: self.thread, to: thread, ..self.spare.take() };
        self.outboxes[thread].get_or_insert_with(fresh)
    }

    pub(super) fn reply(&mut self, caller: Caller, write: impl FnOnce(&mut Vec<u8>)) {
        self.reply_with_stored(caller, write, &mut Vec::new());
    }

    /// Replies with success, and nothing else.
    pub(super) fn confirm(&mut self, caller: Caller) {
        let head = caller.head.response(response::SUCCESS);
        self.reply(caller, |out| FrameWriter::begin(out, head, None).finish(&[]));
    }

    pub(super) fn reject(&mut self, caller: Caller, rejection: &Rejection) {
        self.shared.threads[self.thread].counters.refusals[rejection.cause as usize].add(1);
        self.reply(caller, |out| rejection.write(out, caller.head));
    }

    /// Replies with what `write` appends, followed by `extents`, which are taken.
    pub(super) fn reply_with_stored(
        &mut self,
        caller: Caller,
        write: impl FnOnce(&mut Vec<u8>),
        extents: &mut Vec<Extent<File>>,
    ) {
        let is_answered = !caller.head.is_oneway();
        let write = |out: &mut Vec<u8>| {
            if is_answered {
                write(out);
            }
        };
        let extents = extents.drain(..).filter(|_| is_answered);
        let Peer { thread, connection } = caller.peer;
        if usize::from(thread) == self.thread {
            return self.connections.deliver(connection, caller.charge, write, extents);
        }
        let parcel = self.parcel_for(thread.into());
        let before = (parcel.bytes.len(), parcel.extents.len());
        write(&mut parcel.bytes);
        parcel.extents.extend(extents);
        let (bytes, extents) = (parcel.bytes.len() - before.0, parcel.extents.len() - before.1);
        parcel.items.push(Item::Reply { caller, bytes, extents });
    }

    pub(super) fn collect_empties(&mut self) {
        while let Some(parcel) = self.shared.threads[self.thread].mailbox.empties.pop() {
            self.away[parcel.to] -= 1;
            self.spare.give(parcel.capacity(), parcel);
        }
    }

    /// A parcel for a thread that is behind stays here and goes on filling, which
    /// keeps the order. The budgets bound it.
    pub(super) fn send_parcels(&mut self) {
        let routes = self.outboxes.iter_mut().zip(&mut self.away).zip(&self.shared.threads);
        for ((outbox, away), thread) in routes {
            if let Some(parcel) = outbox.take_if(|_| *away < PARCELS_AWAY) {
                *away += 1;
                assert!(thread.mailbox.parcels.push(parcel).is_ok(), "a mailbox has room");
                thread.mailbox.waker.wake();
            }
        }
    }

    pub(super) fn has_unsent_parcels(&self) -> bool {
        self.outboxes.iter().any(Option::is_some)
    }
}

impl Worker {
    pub(super) fn open_parcels(&mut self) {
        // Only those here now, so that a busy neighbour cannot hold this turn open.
        for _ in 0..self.shared.threads[self.index].mailbox.parcels.len() {
            let Some(mut parcel) = self.shared.threads[self.index].mailbox.parcels.pop() else {
                return;
            };
            self.counters().hops.add(parcel.items.len());
            self.counters().parcels.add(1);
            self.open(&mut parcel);
            parcel.bytes.clear();
            // Its sender may be asleep, and would not let go of it.
            parcel.bytes.shrink_to(KEPT_PARCEL_BYTES);
            let empties = &self.shared.threads[parcel.from].mailbox.empties;
            assert!(empties.push(parcel).is_ok(), "a mailbox has room");
        }
    }

    fn open(&mut self, parcel: &mut Parcel) {
        let mut rest = &parcel.bytes[..];
        let mut take = |len| rest.split_off(..len).expect("a parcel holds its items' bytes");
        let mut stored = parcel.extents.drain(..);
        for item in parcel.items.drain(..) {
            match item {
                Item::Append { caller, place, bytes } => {
                    let (log, records) = (self.logs.get(place.log), take(bytes));
                    let copy = |out: &mut Vec<u8>| out.extend_from_slice(records);
                    log.append(place.queue, bytes, Waiter::Client(caller), copy);
                }
                Item::Special(special) => self.store_special(*special),
                Item::Decision(decision) => self.decide(decision),
                Item::Query(query) => self.answer(query),
                Item::Barrier(message) => self.barrier.receive(message),
                Item::Knock(knock) => self.hear(knock),
                Item::Closed(peer) => self.drop_polls_of(peer),
                Item::Reply { caller, bytes, extents } => {
                    let (frame, id) = (take(bytes), caller.peer.connection);
                    let copy = |out: &mut Vec<u8>| out.extend_from_slice(frame);
                    // Collected here, the extents of a closed connection are still consumed.
                    self.extents.extend(stored.by_ref().take(extents));
                    self.post.connections.deliver(id, caller.charge, copy, self.extents.drain(..));
                }
            }
        }
    }
}
