//! One request, and where it is served: here, by the engine, or by the control plane.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Encodable;
use ringmq_access::{Actions, Event as AuditEvent, Kind};
use ringmq_control::cluster_view::{ClusterTopic, ClusterView};
use ringmq_engine::Shard;
use ringmq_net::{Budget, Charge, ConnectionId, Connections, Malformed, Stall};
use ringmq_store::OsDisk;

use super::{Session, ThreadState};
use crate::apis;
use crate::control::{Asker, Event};
use crate::refusal::Refusal;
use crate::wire::TopicRef;
use crate::wire::{DecodeError, Frame, Head};
use crate::{names, partitions};

const LONGEST_TIMER: Duration = Duration::from_secs(1);

/// `None` once a request is taken on.
pub(super) type Served = Result<Option<Stall>, Malformed>;

/// All that serving a connection's request may use.
pub(super) struct Request<'a> {
    pub id: ConnectionId,
    pub session: &'a mut Session,
    pub state: &'a mut ThreadState,
    pub view: &'a ClusterView,
    pub connections: &'a mut Connections,
    pub shard: &'a mut Shard<OsDisk>,
}

/// The budget of a request that the control plane serves.
fn budget_for(key: ApiKey) -> Budget {
    match key {
        ApiKey::JoinGroup | ApiKey::SyncGroup => Budget::Relays,
        ApiKey::ListGroups
        | ApiKey::ListTransactions
        | ApiKey::DescribeConfigs
        | ApiKey::DescribeLogDirs
        | ApiKey::DescribeProducers => Budget::Bulky,
        _ => Budget::Control,
    }
}

impl<'a> Request<'a> {
    #[inline]
    pub(super) fn serve(&mut self, bytes: &[u8]) -> Served {
        if self.session.sasl.awaits_bare_token() {
            return self.take_bare_token(&bytes[4..]);
        }
        let frame = Frame::parse(bytes)?;
        let Head { key, version, .. } = frame.head;
        let overlaps = key == ApiKey::Produce && self.session.is_producing;
        if !overlaps && self.connections.has_unanswered(self.id) {
            return Ok(Some(Stall::Unanswered));
        }
        if let Some(until) = self.session.quiet_until.filter(|&it| it > self.shard.now().instant) {
            self.set_timer(until);
            self.session.is_muted = true;
            return Ok(Some(Stall::Suspended));
        }
        self.session.is_producing = key == ApiKey::Produce;
        match key {
            ApiKey::ApiVersions => self.list_versions(frame.head),
            _ if !apis::is_served(key, version) => {
                Err(DecodeError::Unsupported { key: key as i16, version }.into())
            }
            ApiKey::SaslHandshake => self.choose_mechanism(&frame),
            ApiKey::SaslAuthenticate => self.take_token(&frame),
            _ if self.session.who.is_none() => Err(self.refuse_stranger(key)),
            ApiKey::Produce => self.produce(&frame),
            ApiKey::Fetch => self.fetch(&frame),
            ApiKey::ShareFetch | ApiKey::ShareAcknowledge => self.share(&frame),
            _ => self.pass_to_control(&frame),
        }
    }

    /// The topic, whatever the user's rights.
    #[inline]
    pub(super) fn find_topic(&self, named: TopicRef<'_>) -> Option<&'a ClusterTopic> {
        let topic = match named {
            TopicRef::Name(name) => {
                self.view.topic(&names::stored(self.session.who.as_ref()?, name))
            }
            TopicRef::Id(id) => self.view.topic_by_id(id),
        };
        topic.map(|topic| &**topic)
    }

    /// The topic, if the user may do this with it. Otherwise the user does not learn whether it exists.
    #[inline]
    pub(super) fn topic(
        &self,
        key: ApiKey,
        named: TopicRef<'_>,
        actions: Actions,
    ) -> Result<&'a Arc<ClusterTopic>, Refusal> {
        let who = self.session.who.as_ref().expect("it has signed in");
        let unknown_id = || {
            Refusal::new(ResponseError::UnknownTopicId, "this broker knows no topic with this id")
        };
        let stored = match named {
            TopicRef::Name(name) => names::stored(who, name),
            TopicRef::Id(id) => (*self.view.topic_by_id(id).ok_or_else(unknown_id)?.name).into(),
        };
        self.demand(key, (actions, Kind::Topic), &stored)?;
        partitions::topic(self.view, &stored)
    }

    /// Refuses as for a topic unless the user may do one of the actions, and records that in the audit log.
    #[inline]
    pub(super) fn demand(
        &self,
        key: ApiKey,
        (actions, kind): (Actions, Kind),
        stored: &str,
    ) -> Result<(), Refusal> {
        self.session.who.as_ref().expect("it has signed in").demand(actions, kind, stored).map_err(|error| {
   let field = if kind == Kind::Topic { "topic" } else { "group" };
   let event = || AuditEvent::named(&format!("{key:?}"), Some(self.session.address)).with([(field, stored)].into_iter(), "");
   self.state.context.shared.security.audit.refusal(event, &error);
   let why = format!("the user has no right to this {field}; an admin can give it with `ringmq acl grant`");
   Refusal::new(ResponseError::TopicAuthorizationFailed, why)
 })
    }

    /// Has [`Sessions::run`](super::Sessions::run) come back to this connection by then.
    pub(super) fn set_timer(&mut self, at: Instant) {
        // A timer cannot be taken back, so none is set far ahead.
        let at = at.min(self.shard.now().instant + LONGEST_TIMER);
        if self.session.timer.is_none_or(|set| at < set) {
            self.session.timer = Some(at);
            self.state.timers.push(Reverse((at, self.id)));
        }
    }

    /// A client that asks in too new a version is answered in the oldest, and asks again.
    fn list_versions(&mut self, head: Head) -> Served {
        match apis::is_served(head.key, head.version) {
            true => self.respond(head, &apis::versions()),
            false => {
                let response =
                    apis::versions().with_error_code(ResponseError::UnsupportedVersion.code());
                self.respond(Head { version: 0, ..head }, &response)
            }
        }
    }

    pub(super) fn respond(&mut self, head: Head, response: &impl Encodable) -> Served {
        let (request, mut encoded) = (self.connections.open_request(self.id, Charge::FREE), Ok(()));
        self.connections
            .respond(request, |out| out.bytes(|out| encoded = head.encode(response, out)));
        encoded.map(|()| None).map_err(|why| Malformed(why.into()))
    }

    #[inline(never)]
    fn pass_to_control(&mut self, frame: &Frame<'_>) -> Served {
        let budget = budget_for(frame.head.key);
        if let Err(stall) = self.connections.check_budget(budget) {
            return Ok(Some(stall));
        }
        let charge = Charge::new(budget, frame.client_id.len() + frame.body.len());
        let request = self.connections.open_request(self.id, charge);
        let asker = Box::new(Asker {
            head: frame.head,
            request,
            client: self.session.client.id,
            client_name: String::from_utf8_lossy(frame.client_id).into(),
            address: self.session.address,
            network: self.session.network,
            who: self.session.who.clone().expect("it has signed in"),
            audit: self.state.context.shared.security.audit.clone(),
        });
        let body = Bytes::copy_from_slice(frame.body);
        self.state.context.tell_control(Event::Request { request, asker, body });
        Ok(None)
    }
}
