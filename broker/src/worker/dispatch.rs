//! Deciding where a request is served: on the data threads, or by the control plane.

use ringmq_remoting::code::{request, response};
use ringmq_remoting::{Command, Frame, FrameWriter, body};
use ringmq_store::AppendError;

use super::budget::{Charge, PoolId};
use super::intake::Stall;
use super::{ConnectionId, Worker};
use crate::control::{Event, Need, would_mistake_a_refusal};
use crate::node::MAX_ORDER_BYTES;
use crate::rejection::Rejection;

/// Why a request was not taken on.
pub(super) enum Setback {
    Rejected(Rejection),
    /// It is served again from the start, later.
    Stalled(Stall),
    /// The same, once the control plane has created this.
    Needs(Need),
}

impl<E: Into<Rejection>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Rejected(error.into())
    }
}

pub(super) fn is_send(code: i32) -> bool {
    matches!(code, request::SEND_MESSAGE | request::SEND_MESSAGE_V2 | request::SEND_BATCH_MESSAGE)
}

/// For a request that the control plane serves.
fn pool_for(code: i32) -> PoolId {
    use request::*;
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
        | GET_CONSUME_STATS
        | GET_BROKER_CONSUME_STATS
        | QUERY_CONSUME_TIME_SPAN
        | QUERY_CONSUME_QUEUE
        | AUTH_LIST_USER
        | AUTH_LIST_ACL
        | GET_USAGE
        | GET_VITALS
        | GET_TOPIC_FIGURES
        | GET_GROUP_FIGURES => PoolId::Bulky,
        SEND_REPLY_MESSAGE
        | SEND_REPLY_MESSAGE_V2
        | GET_CONSUMER_RUNNING_INFO
        | CONSUME_MESSAGE_DIRECTLY
        | INVOKE_BROKER_TO_GET_CONSUMER_STATUS => PoolId::Replies,
        _ => PoolId::Control,
    }
}

impl Worker {
    /// Takes on a frame of `len` bytes, or says why it must wait. A connection that
    /// `has_waited` for a budget goes ahead of those still waiting.
    pub(super) fn dispatch(
        &mut self,
        id: ConnectionId,
        frame: &Frame<'_>,
        len: usize,
        has_waited: bool,
    ) -> Option<Stall> {
        if frame.head.is_response() {
            let owed = &mut self.post.connections.get(id)?.responses_owed;
            *owed = owed.checked_sub(1)?;
            let (peer, response) = (self.post.peer(id), Command::from(frame));
            self.shared.tell_control(Event::Response { peer, response });
            return None;
        }
        if self.post.connections.is_overdrawn(id) {
            return Some(Stall::Overdrawn);
        }
        let served = self.serve(id, frame, len, has_waited);
        if self.gate.is_active
            && matches!(served, Ok(()) | Err(Setback::Rejected(_)))
            && let Some(visitor) = self.post.connections.get(id).and_then(|it| it.visitor.as_mut())
        {
            visitor.pace.advance(len);
        }
        match served {
            Ok(()) => None,
            Err(Setback::Rejected(rejection)) => {
                let head = if would_mistake_a_refusal(frame.head) {
                    frame.head.oneway()
                } else {
                    frame.head
                };
                let caller = self.post.accept(id, head, Charge::FREE);
                self.post.reject(caller, &rejection);
                None
            }
            Err(Setback::Stalled(stall)) => Some(stall),
            Err(Setback::Needs(need)) => {
                self.shared.tell_control(Event::Need { peer: self.post.peer(id), need });
                Some(Stall::Catalog)
            }
        }
    }

    fn serve(
        &mut self,
        id: ConnectionId,
        frame: &Frame<'_>,
        len: usize,
        has_waited: bool,
    ) -> Result<(), Setback> {
        let connection = self.post.connections.get(id).expect("it is being served");
        let address = connection.address;
        if connection.is_parting {
            return Err(Setback::Stalled(Stall::Parting));
        }
        if let Some(refusal) = connection.input.refusal.take() {
            return Err(refusal.into());
        }
        let who = match self.gate.is_active && self.is_serving() {
            true => self.admit(id, address, frame)?,
            false => None,
        };
        match frame.head.code {
            code if is_send(code) && !self.is_serving() => {
                let remark = "the broker is shutting down; send to another, or try again shortly";
                Err(Rejection::new(response::SERVICE_NOT_AVAILABLE, remark).into())
            }
            // Some clients take an error about an offset to mean that there is none,
            // and skip their backlog. The closing connection tells them the truth.
            _ if !self.is_serving() => Ok(()),
            code if is_send(code) && self.shared.is_copy => Err(self
                .bar
                .clone()
                .unwrap_or(AppendError::Fenced("this broker is a slave".into()))
                .into()),
            // They outlast this thread, so the node serves them.
            request::PROMOTE | request::HAND_OVER if len <= MAX_ORDER_BYTES => {
                self.part_with(id);
                Err(Setback::Stalled(Stall::Parting))
            }
            // The control plane may be blocked on a hung disk, which this report tells of.
            request::GET_REPLICA_REPORT => {
                let report = body::encode(&*self.shared.report.borrow());
                let caller = self.post.accept(id, frame.head, Charge::FREE);
                let head = caller.head.response(response::SUCCESS);
                self.post.reply(caller, |out| FrameWriter::begin(out, head, None).finish(&report));
                Ok(())
            }
            code if is_send(code) => {
                self.claim(PoolId::Appends, has_waited)?;
                self.produce(id, address, frame)
            }
            request::PULL_MESSAGE | request::LITE_PULL_MESSAGE => self.pull(id, frame),
            request::POP_MESSAGE => self.pop(id, frame),
            request::ACK_MESSAGE | request::CHANGE_MESSAGE_INVISIBLETIME => {
                self.take_receipt(id, frame)
            }
            // For others, the control plane first finds the message's topic.
            request::END_TRANSACTION if who.as_ref().is_none_or(|who| who.reaches_all()) => {
                self.claim(PoolId::Appends, has_waited)?;
                self.end_transaction(id, frame)
            }
            request::QUERY_CONSUMER_OFFSET
            | request::UPDATE_CONSUMER_OFFSET
            | request::SEARCH_OFFSET_BY_TIMESTAMP
            | request::GET_MAX_OFFSET
            | request::GET_MIN_OFFSET
            | request::GET_EARLIEST_MSG_STORETIME => self.ask_about_offsets(id, frame),
            code => {
                let who = who.map_or_else(|| self.identify(address, frame), Ok)?;
                let pool = pool_for(code);
                self.claim(pool, has_waited)?;
                let connection = self.post.connections.get(id).expect("it is being served");
                let is_tunnelled = connection.is_tunnelled;
                connection.is_known_to_control = true;
                connection.is_introducing |= code == request::HEART_BEAT && frame.head.is_oneway();
                if matches!(code, request::HEART_BEAT | request::UNREGISTER_CLIENT) {
                    self.keep_heartbeat(id, Some(frame).filter(|_| code == request::HEART_BEAT));
                }
                let caller = self.post.accept(id, frame.head, Charge::new(pool, len));
                self.shared.tell_control(Event::Request {
                    caller,
                    address,
                    is_tunnelled,
                    who,
                    command: Command::from(frame),
                });
                Ok(())
            }
        }
    }

    fn claim(&mut self, id: PoolId, has_waited: bool) -> Result<(), Setback> {
        let connections = &mut self.post.connections;
        if connections.has_room(id) && (has_waited || connections.pool(id).waiting.is_empty()) {
            return Ok(());
        }
        Err(Setback::Stalled(Stall::Budget(id)))
    }
}
