//! Who has sent a request, what that user calls things, and what it may do.

use std::borrow::Cow;
use std::net::SocketAddr;

use kafka_protocol::ResponseError;
use ringmq_access::{Actions, Audit, Event, Identity, Kind};
use ringmq_config::KafkaNetwork;
use ringmq_engine::ClientId;
use ringmq_net::RequestId;

use crate::names;
use crate::refusal::Refusal;
use crate::transactions::MAX_ID_BYTES;
use crate::wire::Head;

pub struct Asker {
    pub head: Head,
    pub request: RequestId,
    pub client: ClientId,
    /// The client's `client.id`.
    pub client_name: String,
    pub address: SocketAddr,
    /// The network of the port that it has connected to.
    pub network: KafkaNetwork,
    pub who: Identity<'static>,
    pub audit: Audit,
}

impl Asker {
    /// The name in the catalog of what the client calls `name`.
    pub(crate) fn stored<'a>(&self, name: &'a str) -> Cow<'a, str> {
        names::stored(&self.who, name)
    }

    /// What the client calls a name of the catalog. `None` if that is outside its tenant.
    pub(crate) fn shown<'a>(&self, stored: &'a str) -> Option<Cow<'a, str>> {
        names::shown(&self.who, stored)
    }

    /// Refuses unless the user may do one of the actions, and records that in the audit log.
    pub(crate) fn demand(&self, actions: Actions, kind: Kind, stored: &str) -> Result<(), Refusal> {
        self.who.demand(actions, kind, stored).map_err(|error| {
            self.audit.refusal(|| self.event(kind, stored, ""), &error);
            let code = match kind {
                Kind::Topic => ResponseError::TopicAuthorizationFailed,
                Kind::Group => ResponseError::GroupAuthorizationFailed,
                _ => ResponseError::ClusterAuthorizationFailed,
            };
            Refusal::new(code, error)
        })
    }

    /// The stored form of a transactional id, if the user may do any of `actions` with it. Using one takes the right `pub` on the group of its name.
    pub(crate) fn transactional_id(&self, id: &str, actions: Actions) -> Result<String, Refusal> {
        let stored = self.stored(id).into_owned();
        let denied = |why: Refusal| Refusal {
            error: ResponseError::TransactionalIdAuthorizationFailed,
            ..why
        };
        self.demand(actions, Kind::Group, &stored).map_err(denied)?;
        match id.len() {
            1..=MAX_ID_BYTES => Ok(stored),
            _ => Err(Refusal::new(
                ResponseError::InvalidRequest,
                "a transactional.id has 1 to 1,024 bytes",
            )),
        }
    }

    /// Records a change that was allowed in the audit log, with why it failed, if it did.
    pub(crate) fn record_change(
        &self,
        kind: Kind,
        stored: &str,
        detail: &str,
        failure: Option<&Refusal>,
    ) {
        if self.audit.takes_change_by(&self.who) {
            let failure = failure.map(|it| it.message.as_str());
            self.audit.change(self.event(kind, stored, detail), Some(self.who.name()), failure);
        }
    }

    fn event(&self, kind: Kind, stored: &str, detail: &str) -> Event {
        let field = match kind {
            Kind::Topic => "topic",
            Kind::Group => "group",
            _ => "cluster",
        };
        let request = format!("{:?}", self.head.key);
        Event::named(&request, Some(self.address)).with([(field, stored)].into_iter(), detail)
    }
}
