//! Answering the handshakes of other replicas.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use ringmq_cluster::replicas::ReplicationMode;

use super::Replica;
use crate::{
    DataPlane, Hello, Host, Identity, KnownSlave, Link, LinkEnd, PeerRequest, PeerResponse,
    ReplicaState, StoreSession, Stream,
};

/// A caller that comes during a change of role waits this long for it to end.
const ROLE_CHANGE_TIMEOUT: Duration = Duration::from_millis(1500);
const CHECK_INTERVAL: Duration = Duration::from_millis(5);
const CHANGING_ROLE: &str = "it is changing its role";

impl<H: Host> Replica<H> {
    /// The host must give this up after [`HANDSHAKE_TIMEOUT`](crate::HANDSHAKE_TIMEOUT). Returns
    /// the connection and its client if it is now a tunnel, and an error if it is a stranger's.
    pub async fn answer(
        &self,
        Hello { from: peer, request }: Hello,
        mut stream: Stream<H>,
    ) -> Result<Option<(Stream<H>, SocketAddr)>, String> {
        if let Err(why) = self.identity().check_peer(&peer) {
            let _ = self.host.respond(&mut stream, &PeerResponse::Refused(why.clone())).await;
            return Err(why);
        }
        self.note_format(&peer);
        let wants_master =
            matches!(request, PeerRequest::State(Some(_)) | PeerRequest::Tunnel { .. });
        let store = self.settled_session(wants_master).await;
        let response = match &store {
            Some(store) => self.consider(store, &peer, &request).await,
            None => Err(CHANGING_ROLE.into()),
        };
        let response = response.unwrap_or_else(PeerResponse::Refused);
        let written = self.host.respond(&mut stream, &response).await;
        match (request, store.filter(|_| written.is_ok() && response == PeerResponse::Agreed)) {
            (PeerRequest::Copy { log, from, session, .. }, Some(store)) => {
                let link = Link { log, session, from, end: LinkEnd::Feeds(peer.id) };
                drop(store.data.add_link(link, stream));
                self.review.notify_one();
                Ok(None)
            }
            (PeerRequest::Tunnel { client }, Some(_)) => Ok(Some((stream, client))),
            _ => Ok(None),
        }
    }

    /// Under a controller, a caller may hear of this replica's election before it does.
    async fn settled_session(&self, wants_master: bool) -> Option<Rc<StoreSession<H>>> {
        let until = self.host.now() + ROLE_CHANGE_TIMEOUT;
        let may_lead = || self.controllers.is_some() || self.fixed.slaves_answered.get().is_none();
        let is_settled =
            |it: Rc<StoreSession<H>>| it.leads.is_some() || !(wants_master && may_lead());
        while !self.session().is_some_and(is_settled) && self.host.now() < until {
            self.host.sleep(CHECK_INTERVAL).await;
        }
        self.session()
    }

    async fn consider(
        &self,
        session: &StoreSession<H>,
        peer: &Identity,
        request: &PeerRequest,
    ) -> Result<PeerResponse, String> {
        // Any replica may still ask for the state, as that is how a master learns of its successor.
        if matches!(request, PeerRequest::State(Some(_)) | PeerRequest::Copy { .. }) {
            self.check_format(session, peer).await?;
        }
        match request {
            PeerRequest::State(follower) => {
                if follower.is_none() && session.source.get() == Some(peer.id) {
                    self.finish_copying(session).await;
                }
                let own = self.state(session).await.map_err(|_| CHANGING_ROLE)?;
                if let Some(follower) = follower.as_ref().filter(|_| own.is_leading) {
                    self.check_follower(&own, follower)?;
                }
                Ok(PeerResponse::State(Box::new(own)))
            }
            PeerRequest::Copy { store_session, log, .. } => {
                if *store_session != session.id || !session.logs.iter().any(|(id, _)| id == log) {
                    return Err("it has reopened its store".into());
                }
                if session.leads.is_some() && self.controllers.is_none() {
                    self.remember_slave(peer)?;
                }
                Ok(PeerResponse::Agreed)
            }
            PeerRequest::Tunnel { client } if session.leads.is_some() => {
                self.host.check_client(*client).map(|()| PeerResponse::Agreed)
            }
            PeerRequest::Tunnel { .. } => Err("it is not the master".into()),
        }
    }

    /// A master that has restarted must hear of all that its last run has sent.
    async fn finish_copying(&self, session: &StoreSession<H>) {
        session.data.stop_copying().await;
        for &(log, _) in &session.logs {
            while session.data.is_writing(log).await {
                self.host.sleep(CHECK_INTERVAL).await;
            }
        }
    }

    /// A synchronous master never has a slave cut what this very master has written.
    fn check_follower(&self, own: &ReplicaState, theirs: &ReplicaState) -> Result<(), String> {
        // A follower with another store finds that out for itself.
        if own.check_source(theirs).is_err() {
            return Ok(());
        }
        self.fixed.see_epoch(theirs.epoch);
        let lost = own.lost_to(theirs, self.metadata().answerable_from);
        let Some(log) = lost.filter(|_| own.mode == ReplicationMode::Sync) else {
            return Ok(());
        };
        let (master, slave) = (&own.identity.address, &theirs.identity.address);
        let why = format!(
            "the slave {slave} has messages in log {log} that the master has lost; keep them with \
             `ringmq cluster promote {slave} --force`, or have them set aside with `ringmq \
             cluster promote {master} --force`"
        );
        self.set_conflict(Some(why.clone()));
        Err(why)
    }

    /// Comes before a slave gets a byte, so that a master that loses its tail knows whom to ask.
    fn remember_slave(&self, peer: &Identity) -> Result<(), String> {
        self.as_master(|master| master.link_promised_at = Some(self.host.now()));
        match self.record(|metadata| metadata.add_slave(KnownSlave::new(peer.clone(), true))) {
            Ok(true) => Ok(()),
            Ok(false) => Err("it has as many slaves as a master can".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}
