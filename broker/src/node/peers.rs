//! Accepting the other replicas on `haListenPort`.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_net::{Handoff, Protocol, Throttle};
use ringmq_replication::{HANDSHAKE_TIMEOUT, Hello, Identity, PeerRequest, PeerResponse};
use ringmq_tls::Stream;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::messages::{read_message, write_message};
use super::{Node, cluster_secret};

/// Past this, callers wait in the listener's backlog.
const MAX_HANDSHAKES: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Reads on after the refusal, since a close with the caller's words unread would reset the connection.
async fn refuse(mut stream: Stream, why: String) {
    if write_message(&mut stream, &PeerResponse::Refused(why)).await.is_ok() {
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
            if let Err(why) = self.security().replicas.check(address.ip()) {
                if let Ok(socket) = stream.into_std() {
                    self.security().refusals.refuse(socket, why, refuse);
                }
                continue;
            }
            let (node, complaints) = (Rc::clone(&self), Rc::clone(&complaints));
            spawn_local(async move {
                if let Ok(Err(why)) =
                    timeout(HANDSHAKE_TIMEOUT, node.shake_hands(stream, address)).await
                    && complaints.borrow_mut().allows(Instant::now())
                {
                    warn!("turning {address} away from haListenPort: {why}");
                }
                drop(permit);
            });
        }
    }

    /// The caller's first message, once it has proved the cluster secret if there is one.
    async fn read_hello(&self, stream: &mut Stream, address: SocketAddr) -> Result<Hello, String> {
        let security = self.security();
        let trusted = match security.cluster_secret() {
            Some(secret) => cluster_secret::demand_proof(stream, secret).await,
            None if security.rules.load().is_on() => {
                Err("a broker with access control takes replicas only by a cluster secret; set clusterSecretFile on both".into())
            }
            None => Ok(()),
        };
        trusted.inspect_err(|why| {
            security.audit.refusal_for(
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
        match read_message(stream, usize::MAX).await? {
            Opening { challenge: Some(_), .. } => Err(cluster_secret::LACKS_SECRET.into()),
            Opening { from: Some(from), request: Some(request), .. } => Ok(Hello { from, request }),
            _ => Err(ringmq_replication::HandshakeError::Malformed.to_string()),
        }
    }

    async fn shake_hands(
        self: &Rc<Self>,
        socket: TcpStream,
        address: SocketAddr,
    ) -> Result<(), String> {
        let _ = socket.set_nodelay(true);
        let mut stream =
            self.security().acceptor.accept(socket).await.map_err(|error| error.to_string())?;
        let hello = match self.read_hello(&mut stream, address).await {
            Ok(hello) => hello,
            Err(why) => {
                let _ = write_message(&mut stream, &PeerResponse::Refused(why.clone())).await;
                return Err(why);
            }
        };
        if let Some((stream, client)) = self.replica.answer(hello, stream).await? {
            let (socket, layer) = ringmq_tls::into_parts(stream);
            let socket = socket.into_std().map_err(|error| error.to_string())?;
            self.place(Handoff {
                layer,
                is_tunnelled: true,
                ..Handoff::new(socket, Protocol::RocketMq, client)
            });
        }
        Ok(())
    }
}
