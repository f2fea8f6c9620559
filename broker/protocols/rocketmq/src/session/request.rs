//! One request, and where it is served: by the engine, or by the control plane.

use std::net::SocketAddr;

use ringmq_access::Identity;
use ringmq_engine::catalog::Catalog;
use ringmq_engine::{Op, Output, QueueRef, ReplyTo, Shard};
use ringmq_net::{Budget, Charge, ConnectionId, Connections, Stall};
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::{SERVICE_NOT_AVAILABLE, SUCCESS};
use ringmq_remoting::{Command, Frame, FrameWriter, access, body};
use ringmq_store::OsDisk;

use super::response::{self, Echo, Pending};
use super::{Session, ThreadState};
use crate::control::{Event, Need};
use crate::operator;
use crate::rejection::{Rejection, would_mistake_a_refusal};

/// For all of a thread's sessions. Past it, a client that is handed off waits for its own next one.
const MAX_HEARTBEAT_BYTES: usize = 8 << 20;

/// Why a request was not taken on.
pub(super) enum Halt {
    Rejected(Rejection),
    Stalled(Stall),
}

impl<E: Into<Rejection>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Rejected(error.into())
    }
}

/// A request with all that serving it may use.
pub(super) struct Request<'a> {
    pub frame: &'a Frame<'a>,
    /// The size of the frame.
    pub len: usize,
    pub id: ConnectionId,
    pub address: SocketAddr,
    pub session: &'a mut Session,
    pub state: &'a mut ThreadState,
    pub catalog: &'a Catalog,
    pub connections: &'a mut Connections,
    pub shard: &'a mut Shard<OsDisk>,
}

pub(super) fn is_send(code: i32) -> bool {
    matches!(code, SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE)
}

/// The budget of a request that the control plane serves.
fn budget_for(code: i32) -> Budget {
    match code {
        QUERY_MESSAGE
        | VIEW_MESSAGE_BY_ID
        | FIND_HELD_MESSAGE
        | COUNT_HELD_MESSAGES
        | GET_RESENT_LETTERS
        | GET_ALL_TOPIC_CONFIG
        | GET_ALL_SUBSCRIPTIONGROUP_CONFIG
        | GET_ALL_CONSUMER_OFFSET
        | GET_ALL_PRODUCER_INFO
        | GET_TOPIC_STATS_INFO
        | GET_TOPIC_STORAGE
        | GET_CONSUME_STATS
        | GET_BROKER_CONSUME_STATS
        | QUERY_CONSUME_TIME_SPAN
        | QUERY_CONSUME_QUEUE
        | AUTH_LIST_USER
        | AUTH_LIST_ACL
        | GET_USAGE
        | GET_CLUSTER_CATALOG
        | GET_VITALS
        | GET_TOPIC_FIGURES
        | GET_GROUP_FIGURES => Budget::Bulky,
        SEND_REPLY_MESSAGE
        | SEND_REPLY_MESSAGE_V2
        | GET_CONSUMER_RUNNING_INFO
        | CONSUME_MESSAGE_DIRECTLY
        | INVOKE_BROKER_TO_GET_CONSUMER_STATUS => Budget::Relays,
        CALL_BROKER => Budget::Brokers,
        _ => Budget::Control,
    }
}

/// The request for the control plane, with the topic that its rights were checked for.
fn with_real_topic(frame: &Frame<'_>, catalog: &Catalog) -> Command {
    // Creating a topic under another's alias is refused, and must not change the other.
    let named = frame.fields.get("topic").filter(|_| frame.head.code != UPDATE_AND_CREATE_TOPIC);
    match named.and_then(|alias| catalog.behind_alias(alias)) {
        Some(topic) => Command::from(frame).with("topic", topic),
        None => Command::from(frame),
    }
}

impl Request<'_> {
    #[inline]
    pub(super) fn serve(&mut self) -> Result<(), Halt> {
        if let Some(refusal) = self.session.refusal.take() {
            return Err((*refusal).into());
        }
        let code = self.frame.head.code;
        if !self.shard.is_serving() {
            // Some clients take an error about an offset to mean that there is none,
            // and skip their backlog. The closing connection tells them the truth.
            let remark = "the broker is shutting down; send to another, or try again shortly";
            let refusal = is_send(code).then(|| Rejection::new(SERVICE_NOT_AVAILABLE, remark));
            return refusal.map_or(Ok(()), |refusal| Err(refusal.into()));
        }
        let who = if self.state.policy.is_active { self.authorize()? } else { None };
        match code {
            _ if is_send(code) => {
                self.shard.check_master()?;
                self.check_send_budget()?;
                self.send()
            }
            PULL_MESSAGE | LITE_PULL_MESSAGE => self.pull(),
            POP_MESSAGE => self.pop(),
            ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLETIME => self.answer_receipt(),
            // For other users, the control plane first finds the message's topic.
            END_TRANSACTION if who.as_ref().is_none_or(|who| who.reaches_all()) => {
                self.check_send_budget()?;
                self.end_transaction()
            }
            QUERY_CONSUMER_OFFSET
            | UPDATE_CONSUMER_OFFSET
            | SEARCH_OFFSET_BY_TIMESTAMP
            | GET_MAX_OFFSET
            | GET_MIN_OFFSET
            | GET_EARLIEST_MSG_STORETIME => self.ask_about_offsets(),
            // They outlast this thread, so the node serves them.
            PROMOTE | HAND_OVER if self.len <= operator::MAX_REQUEST_BYTES => {
                self.connections.hand_off(self.id);
                Err(Halt::Stalled(Stall::HandOff))
            }
            GET_REPLICA_REPORT => {
                self.report_replica();
                Ok(())
            }
            _ => self.pass_to_control(who),
        }
    }

    /// The control plane may be blocked on a hung disk, which this report tells of.
    fn report_replica(&mut self) {
        let report = body::encode(&*self.state.context.shared.report.borrow());
        let (request, head) =
            (self.connections.open_request(self.id, Charge::FREE), self.frame.head);
        response::respond(self.connections, request, head, |out| {
            out.bytes(|out| FrameWriter::begin(out, head.response(SUCCESS), None).finish(&report));
        });
    }

    #[inline(never)]
    fn pass_to_control(&mut self, who: Option<Identity<'static>>) -> Result<(), Halt> {
        let Self { frame, address, id, .. } = *self;
        let who = match who {
            Some(who) => who,
            None => access::identify(&self.state.policy.rules, frame, address.ip())?.into_owned(),
        };
        let budget =
            if self.is_throttled() { Budget::Throttled } else { budget_for(frame.head.code) };
        if budget != Budget::Throttled {
            self.check_budget(budget)?;
        }
        match frame.head.code {
            HEART_BEAT => self.keep_heartbeat(),
            UNREGISTER_CLIENT => self.forget_heartbeat(),
            _ => {}
        }
        // A one-way heartbeat is a replayed one, which the pulls behind it rely on.
        if frame.head.code == HEART_BEAT && frame.head.is_oneway() {
            self.connections.await_control(id);
        }
        self.session.is_known_to_control = true;
        self.state.context.tell_control(Event::Request {
            request: self.connections.open_request(id, Charge::new(budget, self.len)),
            client: self.session.client.id,
            address,
            is_tunnelled: self.session.is_tunnelled,
            who,
            command: with_real_topic(frame, self.catalog),
            turn: self.session.login.as_mut().and_then(|login| login.quota.take_turn()),
        });
        Ok(())
    }

    fn forget_heartbeat(&mut self) {
        self.state.heartbeat_bytes -= std::mem::take(&mut self.session.heartbeat).len();
    }

    fn keep_heartbeat(&mut self) {
        self.forget_heartbeat();
        if self.state.heartbeat_bytes + self.frame.body.len() <= MAX_HEARTBEAT_BYTES {
            let mut bytes = Vec::new();
            Command::from(self.frame).encode_as(self.frame.head.oneway(), &mut bytes);
            self.state.heartbeat_bytes += bytes.len();
            self.session.heartbeat = bytes.into();
        }
    }

    #[inline]
    fn check_budget(&mut self, budget: Budget) -> Result<(), Halt> {
        self.connections.check_budget(budget).map_err(Halt::Stalled)
    }

    /// Whether a quota has given the request a later turn.
    #[inline]
    pub(super) fn is_throttled(&self) -> bool {
        self.session.login.as_ref().is_some_and(|login| login.quota.has_turn())
    }

    #[inline]
    fn check_send_budget(&mut self) -> Result<(), Halt> {
        let connections = &mut *self.connections;
        match connections
            .check_share(self.id)
            .and_then(|()| connections.check_budget(Budget::Appends))
        {
            Ok(()) => Ok(()),
            Err(_) if self.is_throttled() => Ok(()),
            // A send that would be refused after its wait must not hold up those behind it.
            Err(stall) => Err(self.shard.fence().map_or(Halt::Stalled(stall), Halt::from)),
        }
    }

    /// Stalls the connection, which keeps its order, until the control plane has created this.
    #[cold]
    pub(super) fn wait_for(&self, need: Need) -> Halt {
        self.state.context.tell_control(Event::Need { client: self.session.client.id, need });
        Halt::Stalled(Stall::Suspended)
    }

    /// Opens the request for an operation, whose result comes to [`Sessions::on_result`](super::Sessions::on_result).
    #[inline]
    pub(super) fn open(&mut self, charge: Charge, echo: Echo) -> ReplyTo {
        let request = self.connections.open_request(self.id, charge);
        self.state.pending.insert(request, Pending { head: self.frame.head, echo });
        ReplyTo { shard: self.shard.id(), request: request.0, part: 0 }
    }

    #[inline]
    pub(super) fn submit(&mut self, queue: QueueRef, op: Op, echo: Echo) {
        let to = self.open(Charge::FREE, echo);
        self.shard.submit(to, &self.session.client, queue, op);
    }

    /// Responds as if an operation had given this.
    pub(super) fn respond_with(&mut self, output: Output) {
        let request = self.connections.open_request(self.id, Charge::FREE);
        let mut pending = Pending { head: self.frame.head, echo: Echo::Nothing };
        response::respond(self.connections, request, pending.head, |out| {
            pending.write(out, output, &self.state.context);
        });
    }

    #[cold]
    pub(super) fn reject(&mut self, rejection: &Rejection) {
        let (request, head) =
            (self.connections.open_request(self.id, Charge::FREE), self.frame.head);
        let head = if would_mistake_a_refusal(head) { head.oneway() } else { head };
        response::reject(self.connections, self.shard, request, head, rejection);
    }
}
