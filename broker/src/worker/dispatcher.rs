//! Giving a connection's frames to whoever speaks its protocol: a front end, or for a replication
//! link the shard. So a log's bytes reach its copies as they reach consumers, with no copy.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringmq_control::Event;
use ringmq_engine::{LinkId, Output, Shard};
use ringmq_net::{
    Closed, ConnectionId, Connections, Handler, Handshake, Malformed, Peer, RequestId, Stall,
};
use ringmq_reactor::{File, FileRange, Ring};
use ringmq_store::{Extent, OsDisk};

use super::context::Context;
use super::front_ends::FrontEnds;
use super::prefetch::{Prefetcher, Reader};
use super::tag::Tag;
use super::wrong_port;
use crate::events::NodeEvent;

/// All of a data thread that its [`Net`](ringmq_net::Net) calls back into.
pub(super) struct Dispatcher {
    pub ring: Ring<Tag>,
    pub shard: Shard<OsDisk>,
    pub front_ends: FrontEnds,
    pub prefetcher: Prefetcher,
    /// A result has left its consumer with more to fetch at once.
    pub has_lagging_reader: bool,
    context: Arc<Context>,
    /// Empty between calls, and kept for its capacity.
    extents: Vec<Extent<File>>,
}

impl Dispatcher {
    pub(super) fn new(ring: Ring<Tag>, shard: Shard<OsDisk>, context: &Arc<Context>) -> Self {
        Self {
            ring,
            front_ends: FrontEnds::new(shard.id(), context),
            prefetcher: Prefetcher::new(Arc::clone(&context.shared.thread(shard.id()).counters)),
            shard,
            has_lagging_reader: false,
            context: Arc::clone(context),
            extents: Vec::new(),
        }
    }

    /// Gives each result that the shard has to the front end of its request.
    pub(super) fn deliver_results(&mut self, connections: &mut Connections) {
        while let Some((to, result)) = self.shard.next_result(&mut self.extents) {
            let Peer::Client(protocol) = connections.sender_of(RequestId(to.request)) else {
                unreachable!("a link opens no request");
            };
            self.has_lagging_reader |= match &result {
                Ok(Output::Read(read)) => read.next < read.bounds.next,
                Ok(Output::Converted(converted)) => converted.0.next < converted.0.bounds.next,
                Ok(Output::Fetched(fetched)) => fetched.next < fetched.bounds.next,
                Ok(Output::Leased(leased)) => leased.bytes > 0 && leased.remaining > 0,
                _ => false,
            };
            let (shard, extents) = (&mut self.shard, &mut self.extents);
            self.front_ends.on_result(protocol, connections, shard, (to, result), extents);
        }
    }

    /// Delivers results, and lets the front ends follow them up, until the shard has no more.
    pub(super) fn run_front_ends(
        &mut self,
        connections: &mut Connections,
        resumed: &mut Vec<ConnectionId>,
    ) {
        loop {
            self.deliver_results(connections);
            self.front_ends.run(connections, &mut self.shard, resumed);
            if !self.shard.has_results() {
                return;
            }
        }
    }

    /// A client's connection that was given to this thread has gone.
    pub(super) fn count_closed(&self) {
        self.context.shared.thread(self.shard.id()).connections.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Handler for Dispatcher {
    type Tag = Tag;

    fn ring(&mut self) -> &mut Ring<Tag> {
        &mut self.ring
    }

    #[inline]
    fn frame_len(
        &mut self,
        (_, peer): (ConnectionId, Peer),
        buffered: &[u8],
    ) -> Result<Option<usize>, Malformed> {
        match peer {
            Peer::Client(protocol) => {
                self.front_ends.frame_len(protocol, buffered).map_err(|error| {
                    wrong_port::explain(error, (protocol, buffered), &self.context.shared.config)
                })
            }
            // A link takes bytes as they come.
            Peer::Replica(_) => Ok(Some(buffered.len())),
        }
    }

    #[inline]
    fn on_frame(
        &mut self,
        connections: &mut Connections,
        (id, peer): (ConnectionId, Peer),
        frame: &[u8],
    ) -> Result<Option<Stall>, Malformed> {
        match peer {
            Peer::Client(protocol) => {
                let served =
                    self.front_ends.on_frame(protocol, connections, &mut self.shard, id, frame);
                // The connection's next request must find these counted against it.
                if self.shard.has_results() {
                    self.deliver_results(connections);
                }
                served.map_err(|error| {
                    wrong_port::explain(error, (protocol, frame), &self.context.shared.config)
                })
            }
            Peer::Replica(log) => {
                self.shard.receive_from_link(LinkId(id.to_bits()), log, frame);
                Ok(None)
            }
        }
    }

    /// What comes from the disk must be verified. A replica does that for itself, and for a client
    /// the control plane does.
    fn on_cold_output(
        &mut self,
        connections: &mut Connections,
        id: ConnectionId,
        range: FileRange,
    ) {
        if let Some((Peer::Replica(log), _)) = connections.peer(id) {
            self.shard.will_read_from_disk(log, &range.file, range.offset);
            return self.prefetcher.read(&mut self.ring, range, Reader::Link(id));
        }
        let (shard, ranges) = (self.shard.id(), connections.next_ranges(id));
        self.context.tell_control(Event::Evicted { shard, connection: id, ranges });
    }

    fn on_handshake(&mut self, id: ConnectionId, step: Box<Handshake>) -> Option<Box<Handshake>> {
        self.context.handshakes.submit(self.shard.id(), id, step)
    }

    fn on_close(&mut self, id: ConnectionId, mut closed: Closed) {
        match closed.peer {
            Peer::Client(protocol) => {
                self.front_ends.close(protocol, &mut self.shard, id, &mut closed);
                closed
                    .handoff
                    .into_iter()
                    .for_each(|it| self.context.tell_node(NodeEvent::Client(it)));
                self.count_closed();
            }
            Peer::Replica(log) => self.shard.remove_link(LinkId(id.to_bits()), log),
        }
    }
}
