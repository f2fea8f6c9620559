//! Answering the other replicas on `haListenPort`.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_replication::{
    DataPlane, Hello, Identity, KnownSlave, Link, LinkEnd, PeerRequest, PeerResponse, ReplicaState,
};
use ringmq_tls::Stream;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::data_plane::Client;
use super::terms::View;
use super::{Node, dial, trust};
use crate::throttle::Throttle;

/// Past this, callers wait in the listener's backlog.
const MAX_HANDSHAKES: usize = 256;
pub(super) const HANDSHAKE_WITHIN: Duration = Duration::from_secs(3);
/// A caller that comes during a change of role waits this long for it to end.
const ROLE_PATIENCE: Duration = Duration::from_millis(1500);
const ROLE_CHECK: Duration = Duration::from_millis(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A master that has restarted must hear of all that its last run has sent.
async fn come_to_rest(view: &View) {
    view.data.stop_copying().await;
    for &(id, _) in &view.logs {
        while view.data.is_writing(id).await {
            sleep(ROLE_CHECK).await;
        }
    }
}

/// It reads on, since a close with the caller's words unread would reset the connection.
async fn refuse(mut stream: Stream, why: String) {
    if dial::write_message(&mut stream, &PeerResponse::Refused(why)).await.is_ok() {
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
}

impl Node {
    pub(super) async fn serve_peers(self: Rc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        let complaints = Rc::new(std::cell::RefCell::new(Throttle::default()));
        while let Ok(permit) = Arc::clone(&handshakes).acquire_owned().await {
            let Ok((stream, address)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if let Err(why) = self.warden().replicas.check(address.ip()) {
                if let Ok(socket) = stream.into_std() {
                    self.warden().refusals.refuse(socket, why, refuse);
                }
                continue;
            }
            let (node, complaints) = (Rc::clone(&self), Rc::clone(&complaints));
            spawn_local(async move {
                if let Ok(Err(why)) = timeout(HANDSHAKE_WITHIN, node.greet(stream, address)).await
                    && complaints.borrow_mut().allows(Instant::now())
                {
                    warn!("turning {address} away from haListenPort: {why}");
                }
                drop(permit);
            });
        }
    }

    /// The caller's first words, if it may speak at all.
    async fn hear_hello(&self, stream: &mut Stream, address: SocketAddr) -> Result<Hello, String> {
        let warden = self.warden();
        let trusted = match warden.cluster_secret() {
            Some(secret) => trust::demand_proof(stream, secret).await,
            None if warden.rules.load().is_on() => {
                Err("a broker with access control takes replicas only by a cluster secret; set clusterSecretFile on both".into())
            }
            None => Ok(()),
        };
        trusted.inspect_err(|why| {
            warden.audit.refusal_for(
                || ringmq_access::Event::named("REPLICATE", Some(address)),
                None,
                why,
            );
        })?;
        /// A `Hello`, or the first step of a caller that has a secret.
        #[derive(serde::Deserialize)]
        struct Opening {
            from: Option<Identity>,
            #[serde(rename = "wish")]
            request: Option<PeerRequest>,
            #[serde(rename = "Challenge")]
            challenge: Option<serde::de::IgnoredAny>,
        }
        match dial::read_message(stream, usize::MAX).await? {
            Opening { challenge: Some(_), .. } => Err(trust::LACKS_SECRET.into()),
            Opening { from: Some(from), request: Some(request), .. } => {
                self.identity().check_peer(&from).map(|()| Hello { from, request })
            }
            _ => Err(ringmq_replication::HandshakeError::Malformed.to_string()),
        }
    }

    async fn greet(self: &Rc<Self>, socket: TcpStream, address: SocketAddr) -> Result<(), String> {
        let _ = socket.set_nodelay(true);
        let mut stream =
            self.warden().acceptor.accept(socket).await.map_err(|error| error.to_string())?;
        let Hello { from, request } = match self.hear_hello(&mut stream, address).await {
            Ok(hello) => hello,
            Err(why) => {
                let _ = dial::write_message(&mut stream, &PeerResponse::Refused(why.clone())).await;
                return Err(why);
            }
        };
        let wants_master =
            matches!(request, PeerRequest::State(Some(_)) | PeerRequest::Tunnel { .. });
        let view = self.settled_view(wants_master).await;
        let answer = match &view {
            Some(view) => self.consider(view, &from, &request).await,
            None => Err("it is changing its role".into()),
        };
        let is_agreed = answer == Ok(PeerResponse::Agreed);
        let written =
            dial::write_message(&mut stream, &answer.unwrap_or_else(PeerResponse::Refused)).await;
        if let (Ok(()), Some(view), true) = (written, view, is_agreed) {
            match request {
                PeerRequest::Copy { log, from: position, session, .. } => {
                    let end = LinkEnd::Feeds(from.id);
                    drop(view.data.add_link(Link { log, session, from: position, end }, stream));
                    self.linked.notify_one();
                }
                PeerRequest::Tunnel { client } => {
                    let (socket, layer) = ringmq_tls::into_parts(stream);
                    let socket = socket.into_std().map_err(|error| error.to_string())?;
                    self.place(Client { layer, is_tunnelled: true, ..Client::new(socket, client) })
                }
                PeerRequest::State(_) => {}
            }
        }
        Ok(())
    }

    /// Under a controller, a caller may hear of this replica's election before it does.
    async fn settled_view(&self, wants_master: bool) -> Option<Rc<View>> {
        let until = Instant::now() + ROLE_PATIENCE;
        let may_lead = || self.pulses.is_some() || self.consulted.get().is_none();
        let is_settled = |view: &Rc<View>| view.leads.is_some() || !(wants_master && may_lead());
        while self.view().filter(is_settled).is_none() && Instant::now() < until {
            sleep(ROLE_CHECK).await;
        }
        self.view()
    }

    async fn consider(
        &self,
        view: &View,
        peer: &Identity,
        request: &PeerRequest,
    ) -> Result<PeerResponse, String> {
        match request {
            PeerRequest::State(theirs) => {
                if theirs.is_none() && view.leads.is_none() && self.source.get() == Some(peer.id) {
                    come_to_rest(view).await;
                }
                let own = self.survey(view).await.ok_or("it is changing its role")?;
                if let Some(theirs) = theirs.as_ref().filter(|_| own.is_leading) {
                    self.check_follower(&own, theirs)?;
                }
                Ok(PeerResponse::State(Box::new(own)))
            }
            PeerRequest::Copy { term, log, .. } => {
                if *term != view.serial || !view.logs.iter().any(|(id, _)| id == log) {
                    return Err("it has reopened its store".into());
                }
                if view.leads.is_some() && self.pulses.is_none() {
                    self.meet(peer)?;
                }
                Ok(PeerResponse::Agreed)
            }
            PeerRequest::Tunnel { client } if view.leads.is_some() => {
                self.warden().clients.check(client.ip()).map(|()| PeerResponse::Agreed)
            }
            PeerRequest::Tunnel { .. } => Err("it is not the master".into()),
        }
    }

    /// A synchronous master never has a slave cut what this very master has written.
    fn check_follower(&self, own: &ReplicaState, theirs: &ReplicaState) -> Result<(), String> {
        // It finds that out for itself.
        if own.check_source(theirs).is_err() {
            return Ok(());
        }
        self.highest_seen.set(self.highest_seen.get().max(theirs.epoch));
        let answerable_from = self.ledger.borrow().get().answerable_from;
        let lost =
            own.lost_to(theirs, answerable_from).filter(|_| own.mode == ReplicationMode::Sync);
        let Some(log) = lost else {
            return Ok(());
        };
        let (master, slave) = (&own.identity.address, &theirs.identity.address);
        let why = format!(
            "the slave {slave} has messages in log {log} that the master has lost; keep them with \
             `ringmq cluster promote {slave} --force`, or have them set aside with `ringmq \
             cluster promote {master} --force`"
        );
        self.conflict.replace(Some(why.clone()));
        self.linked.notify_one();
        Err(why)
    }

    /// Before a slave gets a byte, so that a master that loses its tail knows whom to ask.
    fn meet(&self, peer: &Identity) -> Result<(), String> {
        let Identity { id, broker_id, address, ha_address, .. } = peer.clone();
        let slave = KnownSlave { id, broker_id, address, ha_address, may_be_ahead: true };
        self.met_at.set(Some(Instant::now()));
        match self.record(|standing| standing.meet(slave)) {
            Ok(true) => Ok(()),
            Ok(false) => Err("it has as many slaves as a master can".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}
