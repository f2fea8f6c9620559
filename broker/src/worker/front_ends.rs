//! A data thread's front ends, one for each [`Protocol`]. The set is closed, so no call is dynamic.

use std::net::{SocketAddr, TcpStream};

use ringmq_control::security::Security;
use ringmq_engine::{Error, Output, ReplyTo, Shard, ShardId};
use ringmq_net::{
    Closed, ConnectionId, Connections, Malformed, Peer, Protocol, Push, RequestId, Stall,
};
use ringmq_reactor::File;
use ringmq_store::{Extent, OsDisk};

use super::context::Context;
use ringmq_config::KafkaNetwork;
use std::time::Instant;

pub(super) struct FrontEnds {
    rocketmq: ringmq_rocketmq::Sessions,
    kafka: ringmq_kafka::Sessions,
}

/// Tells a client from a network that is not served why, in its protocol, and closes its connection.
pub(super) fn refuse(protocol: Protocol, security: &Security, socket: TcpStream, why: String) {
    match protocol {
        Protocol::RocketMq => {
            security.refusals.refuse(socket, why, ringmq_rocketmq::refuse_connection)
        }
        // No response of Kafka's that comes before a sign-in has room for a reason.
        Protocol::Kafka | Protocol::KafkaExternal => {
            security.refusals.refuse(socket, why, async |_, _| {})
        }
    }
}

fn protocol_of(connections: &mut Connections, id: ConnectionId) -> Option<Protocol> {
    match connections.peer(id)? {
        (Peer::Client(protocol), _) => Some(protocol),
        (Peer::Replica(_), _) => None,
    }
}

impl FrontEnds {
    pub(super) fn new(shard: ShardId, context: &Context) -> Self {
        Self {
            rocketmq: ringmq_rocketmq::Sessions::new(shard, context.rocketmq.clone()),
            kafka: ringmq_kafka::Sessions::new(shard, context.kafka.clone()),
        }
    }

    pub(super) fn open(
        &mut self,
        protocol: Protocol,
        connections: &mut Connections,
        id: ConnectionId,
        address: SocketAddr,
        is_tunnelled: bool,
    ) {
        match protocol {
            Protocol::RocketMq => self.rocketmq.open(id, address, is_tunnelled),
            Protocol::Kafka => self.kafka.open(connections, id, address, KafkaNetwork::Internal),
            Protocol::KafkaExternal => {
                self.kafka.open(connections, id, address, KafkaNetwork::External)
            }
        }
    }

    pub(super) fn close(
        &mut self,
        protocol: Protocol,
        shard: &mut Shard<OsDisk>,
        id: ConnectionId,
        closed: &mut Closed,
    ) {
        match protocol {
            Protocol::RocketMq => self.rocketmq.close(shard, id, closed),
            Protocol::Kafka | Protocol::KafkaExternal => self.kafka.close(shard, id, closed),
        }
    }

    #[inline]
    pub(super) fn frame_len(
        &self,
        protocol: Protocol,
        buffered: &[u8],
    ) -> Result<Option<usize>, Malformed> {
        match protocol {
            Protocol::RocketMq => ringmq_rocketmq::Sessions::frame_len(buffered),
            Protocol::Kafka | Protocol::KafkaExternal => {
                ringmq_kafka::Sessions::frame_len(buffered)
            }
        }
    }

    #[inline]
    pub(super) fn on_frame(
        &mut self,
        protocol: Protocol,
        connections: &mut Connections,
        shard: &mut Shard<OsDisk>,
        id: ConnectionId,
        frame: &[u8],
    ) -> Result<Option<Stall>, Malformed> {
        match protocol {
            Protocol::RocketMq => self.rocketmq.on_frame(connections, shard, id, frame),
            Protocol::Kafka | Protocol::KafkaExternal => {
                self.kafka.on_frame(connections, shard, id, frame)
            }
        }
    }

    #[inline]
    pub(super) fn on_result(
        &mut self,
        protocol: Protocol,
        connections: &mut Connections,
        shard: &mut Shard<OsDisk>,
        (to, result): (ReplyTo, Result<Output, Error>),
        extents: &mut Vec<Extent<File>>,
    ) {
        match protocol {
            Protocol::RocketMq => {
                self.rocketmq.on_result(
                    connections,
                    shard,
                    (RequestId(to.request), result),
                    extents,
                );
            }
            Protocol::Kafka | Protocol::KafkaExternal => {
                self.kafka.on_result(connections, shard, (to, result), extents)
            }
        }
    }

    /// Passes on the shard's arrivals, and takes the requests that wait further. It adds to `resumed`
    /// the connections whose frames must be served again.
    #[inline]
    pub(super) fn run(
        &mut self,
        connections: &mut Connections,
        shard: &mut Shard<OsDisk>,
        resumed: &mut Vec<ConnectionId>,
    ) {
        // Only Kafka's fetches leave watches.
        while let Some(watcher) = shard.next_arrival() {
            self.kafka.on_arrival(watcher);
        }
        self.kafka.run(connections, shard, resumed);
    }

    #[inline]
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.kafka.deadline(now)
    }

    pub(super) fn push(&mut self, connections: &mut Connections, id: ConnectionId, push: Push) {
        match protocol_of(connections, id) {
            Some(Protocol::RocketMq) => self.rocketmq.push(connections, id, push),
            Some(Protocol::Kafka | Protocol::KafkaExternal) | None => {}
        }
    }

    /// The request that the connection is stalled on gets this error when it is served again.
    pub(super) fn refuse_next(
        &mut self,
        connections: &mut Connections,
        id: ConnectionId,
        error: Error,
    ) {
        match protocol_of(connections, id) {
            Some(Protocol::RocketMq) => self.rocketmq.refuse_next(id, error),
            Some(Protocol::Kafka | Protocol::KafkaExternal) | None => {}
        }
    }

    pub(super) fn reconfigure(&mut self) {
        self.rocketmq.reconfigure();
    }

    /// Returns the connections on which a user has lost a key or a right.
    pub(super) fn renew_policy(&mut self) -> Vec<ConnectionId> {
        [self.rocketmq.renew_policy(), self.kafka.renew_policy()].concat()
    }
}
