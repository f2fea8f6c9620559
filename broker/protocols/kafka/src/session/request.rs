//! One request, and where it is served: here, by the engine, or by the control plane.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Encodable;
use ringmq_engine::Shard;
use ringmq_net::{Budget, Charge, ConnectionId, Connections, Malformed, Stall};
use ringmq_store::OsDisk;

use super::{Session, ThreadState};
use crate::apis;
use crate::control::{Asker, Event};
use crate::wire::{DecodeError, Frame, Head};

/// `None` once a request is taken on.
pub(super) type Served = Result<Option<Stall>, Malformed>;

/// All that serving a connection's request may use.
pub(super) struct Request<'a> {
    pub id: ConnectionId,
    pub session: &'a mut Session,
    pub state: &'a mut ThreadState,
    pub connections: &'a mut Connections,
    pub shard: &'a mut Shard<OsDisk>,
}

/// The budget of a request that the control plane serves.
fn budget_for(key: ApiKey) -> Budget {
    match key {
        ApiKey::JoinGroup | ApiKey::SyncGroup => Budget::Relays,
        ApiKey::ListGroups | ApiKey::DescribeConfigs => Budget::Bulky,
        _ => Budget::Control,
    }
}

impl Request<'_> {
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
        self.session.is_producing = key == ApiKey::Produce;
        match key {
            ApiKey::ApiVersions => self.list_versions(frame.head),
            _ if !apis::is_served(key, version) => {
                Err(DecodeError::Unsupported { key: key as i16, version }.into())
            }
            ApiKey::SaslHandshake => self.choose_mechanism(&frame),
            ApiKey::SaslAuthenticate => self.take_token(&frame),
            _ if self.session.who.is_none() => Err(self.refuse_stranger(key)),
            _ => self.pass_to_control(&frame),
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
        let asker = Box::new(Asker {
            head: frame.head,
            client: self.session.client.id,
            client_name: String::from_utf8_lossy(frame.client_id).into(),
            address: self.session.address,
            network: self.session.network,
            who: self.session.who.clone().expect("it has signed in"),
            audit: self.state.context.shared.security.audit.clone(),
        });
        let charge = Charge::new(budget, frame.client_id.len() + frame.body.len());
        let (request, body) =
            (self.connections.open_request(self.id, charge), Bytes::copy_from_slice(frame.body));
        self.state.context.tell_control(Event::Request { request, asker, body });
        Ok(None)
    }
}
