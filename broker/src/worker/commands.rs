//! Carrying out other threads' commands, and moving a hand-off or a stop along.

use std::ops::ControlFlow;
use std::time::Duration;

use ringmq_control::ThreadCommand;
use ringmq_engine::{ClientId, LinkId};
use ringmq_net::{ConnectionId, Handoff, Peer};

use super::{Stage, Worker};
use crate::events::NodeEvent;

const HAND_OFF_TIMEOUT: Duration = Duration::from_secs(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const SLAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// As much as a replication link has under way.
const LEAST_SEND_WINDOW: usize = 4 << 20;

impl Worker {
    pub(super) fn command(&mut self, command: ThreadCommand) {
        let (net, dispatcher) = (&mut self.net, &mut self.dispatcher);
        let now = dispatcher.shard.now().instant;
        match command {
            ThreadCommand::Shard(command) => dispatcher.shard.command(command),
            ThreadCommand::Ping(reply) => _ = reply.send(()),
            ThreadCommand::Reconfigure => self.reconfigure(),
            ThreadCommand::RenewPolicy { spared } => {
                let client =
                    |id: ConnectionId| ClientId { shard: self.id, connection: id.to_bits() };
                for id in dispatcher.front_ends.renew_policy() {
                    if Some(client(id)) != spared {
                        net.abort(dispatcher, id, &"its user has lost a key or a right");
                    }
                }
            }

            ThreadCommand::Respond(request, bytes) => {
                net.connections.respond(request, |out| out.bytes(|out| out.extend(bytes)));
            }
            ThreadCommand::Discharge(request) => net.connections.discharge(request),
            ThreadCommand::Push(id, push) => {
                dispatcher.front_ends.push(&mut net.connections, id, push)
            }
            ThreadCommand::Abort(id, why) => net.abort(dispatcher, id, &why),
            ThreadCommand::Resume(id, error) => {
                error
                    .into_iter()
                    .for_each(|it| dispatcher.front_ends.refuse_next(&mut net.connections, id, it));
                net.resume(dispatcher, id);
            }
            ThreadCommand::OutputVerified(id, outcome) => {
                net.resume_output(dispatcher, id, outcome)
            }
            ThreadCommand::Handshake(id, step) => net.resume_handshake(dispatcher, id, *step),

            ThreadCommand::Adopt(handoff) if !matches!(self.stage, Stage::Serving) => {
                self.context.tell_node(NodeEvent::Client(*handoff));
                dispatcher.count_closed();
            }
            ThreadCommand::Adopt(handoff) => {
                let Handoff { socket, layer, protocol, address, is_tunnelled, replay, backlog } =
                    *handoff;
                let id = net.open((socket, layer), Peer::Client(protocol), address);
                dispatcher.front_ends.open(
                    protocol,
                    &mut net.connections,
                    id,
                    address,
                    is_tunnelled,
                );
                net.start(dispatcher, id, &[replay, backlog]);
            }
            ThreadCommand::AddLink(link) => {
                let (socket, layer, link) = *link;
                // It fails only if the peer has already gone.
                let Ok(address) = socket.peer_addr() else { return };
                let id = net.open((socket, layer), Peer::Replica(link.log), address);
                dispatcher.shard.add_link(LinkId(id.to_bits()), link);
                net.start(dispatcher, id, &[]);
            }
            ThreadCommand::Admit { diverts } => {
                if matches!(self.stage, Stage::Idle | Stage::Serving | Stage::HandingOff { .. }) {
                    self.acceptor.diverts = diverts;
                    self.enter(Stage::Serving);
                }
            }
            ThreadCommand::HandOff(done) => {
                self.acceptor.diverts = true;
                net.hand_off_clients();
                self.enter(Stage::HandingOff { until: now + HAND_OFF_TIMEOUT, done });
            }
            ThreadCommand::Drain(done) => {
                self.acceptor.listeners.stop(&mut dispatcher.ring);
                self.enter(Stage::Draining { until: now + DRAIN_TIMEOUT, done });
            }
            ThreadCommand::Close(done) => {
                dispatcher.shard.close();
                self.enter(Stage::Closing { until: now + SLAVE_TIMEOUT, done });
            }
        }
    }

    /// Takes on the settings that can change while the broker runs.
    pub(super) fn reconfigure(&mut self) {
        let tuning = self.context.shared.live.load().tuning;
        (self.busy_poll, self.net.sendfile_min_bytes) =
            (tuning.busy_poll, tuning.sendfile_min_bytes);
        self.batching.limit =
            if tuning.busy_poll.is_zero() { tuning.batch_wait } else { Duration::ZERO };
        self.net
            .connections
            .set_send_window((4 * tuning.group_commit_bytes).max(LEAST_SEND_WINDOW));
        self.dispatcher.prefetcher.read_ahead_bytes = tuning.read_ahead_bytes;
        self.dispatcher.shard.set_tuning(self.context.log_tuning(&tuning));
        self.dispatcher.front_ends.reconfigure();
    }

    fn enter(&mut self, stage: Stage) {
        self.dispatcher.shard.set_serving(matches!(stage, Stage::Serving));
        self.stage = stage;
    }

    /// Ends a stage whose work is done or whose time is up. It breaks once the thread may end.
    pub(super) fn advance_stage(&mut self) -> ControlFlow<()> {
        let (net, dispatcher) = (&mut self.net, &mut self.dispatcher);
        let now = dispatcher.shard.now().instant;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Drained) {
            Stage::HandingOff { until, done } if until <= now || !net.is_handing_off() => {
                net.abort_handoffs(
                    dispatcher,
                    &"it was still busy when this broker changed its role",
                );
                let _ = done.send(());
                Stage::Idle
            }
            Stage::Draining { until, done } if until <= now || net.connections.are_settled() => {
                let _ = done.send(());
                Stage::Drained
            }
            Stage::Closing { until, done } => {
                match dispatcher
                    .shard
                    .closed()
                    .filter(|_| until <= now || dispatcher.shard.are_slaves_level())
                {
                    Some(outcome) => {
                        let _ = done.send(outcome);
                        return ControlFlow::Break(());
                    }
                    None => Stage::Closing { until, done },
                }
            }
            stage => stage,
        };
        ControlFlow::Continue(())
    }
}
