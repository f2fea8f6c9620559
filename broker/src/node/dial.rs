//! Calling another replica on its `haListenPort`, and finding out where that is.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_client::NameServers;
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use ringmq_replication::{
    HELLO_PREFIX_BYTES, Hello, PeerRequest, PeerResponse, ReplicaState, decode, encode, message_len,
};
use ringmq_tls::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Node, trust};

/// Short, because a lost packet should cost another try rather than a wait for TCP's.
const CONNECT_WITHIN: Duration = Duration::from_millis(900);
/// The peer may be in the middle of changing its role.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const MAX_REMARK_CHARS: usize = 500;

pub(super) async fn read_message<T: DeserializeOwned>(
    stream: &mut Stream,
    max_bytes: usize,
) -> Result<T, String> {
    let mut prefix = [0; HELLO_PREFIX_BYTES];
    stream.read_exact(&mut prefix).await.map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => format!("TLS failed: {error}"),
        _ => "the connection was closed".into(),
    })?;
    let len = message_len(&prefix).map_err(|error| error.to_string())?.min(max_bytes);
    // It grows only as bytes come.
    let mut body = Vec::new();
    stream.take(len as u64).read_to_end(&mut body).await.map_err(|error| error.to_string())?;
    decode(&body).map_err(|error| error.to_string())
}

pub(super) async fn write_message(
    stream: &mut Stream,
    message: &impl Serialize,
) -> Result<(), String> {
    stream.write_all(&encode(message)).await.map_err(|error| error.to_string())?;
    stream.flush().await.map_err(|error| error.to_string())
}

/// A peer's words, for the log.
pub(super) fn harmless(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_REMARK_CHARS).collect()
}

impl Node {
    /// The stream, once the peer has agreed, with its survey if one was wished for.
    pub(super) async fn call(
        &self,
        address: &str,
        request: PeerRequest,
    ) -> Result<(Stream, Option<Box<ReplicaState>>), String> {
        let exchange = async {
            let connected = timeout(CONNECT_WITHIN, TcpStream::connect(address)).await;
            let socket =
                connected.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())?;
            // Dialling a free local port often enough ends in a socket connected to itself.
            if socket.local_addr().ok() == socket.peer_addr().ok() {
                return Err("nothing listens there".to_owned());
            }
            socket.set_nodelay(true).map_err(|error| error.to_string())?;
            let stream = self.warden().dialer.secure(address, socket).await;
            let mut stream = stream.map_err(|error| error.to_string())?;
            if let Some(secret) = self.warden().cluster_secret() {
                trust::prove(&mut stream, secret).await?;
            }
            write_message(&mut stream, &Hello { from: self.identity(), request }).await?;
            match read_message(&mut stream, usize::MAX).await? {
                PeerResponse::Agreed => Ok((stream, None)),
                PeerResponse::State(survey) => Ok((stream, Some(survey))),
                PeerResponse::Refused(why) => Err(harmless(&why)),
            }
        };
        let outcome = timeout(ANSWER_WITHIN, exchange).await;
        outcome
            .unwrap_or_else(|_| Err("it does not answer".into()))
            .map_err(|why| format!("{address}: {why}"))
    }

    /// `own` is for a master that this replica means to follow.
    pub(super) async fn ask_survey(
        &self,
        address: &str,
        own: Option<&ReplicaState>,
    ) -> Result<ReplicaState, String> {
        let (_, survey) =
            self.call(address, PeerRequest::State(own.cloned().map(Box::new))).await?;
        survey.map(|survey| *survey).ok_or_else(|| format!("{address} gave no survey"))
    }
}

/// The client addresses that the routes list under this name, by broker id.
pub(super) async fn routed(name_servers: &NameServers, broker_name: &str) -> BTreeMap<u64, String> {
    let Ok(Ok(mut cluster)) = timeout(ANSWER_WITHIN, name_servers.cluster_info()).await else {
        return BTreeMap::new();
    };
    cluster
        .broker_addr_table
        .remove(broker_name)
        .map(|group| group.broker_addrs)
        .unwrap_or_default()
}

/// The `haListenPort` addresses of the brokers of this name that the routes list under a
/// `wanted` id, and that answer.
pub(super) async fn ask_routes(
    name_servers: &NameServers,
    broker_name: &str,
    wanted: impl Fn(u64) -> bool,
) -> Vec<String> {
    let (members, mut found) = (routed(name_servers, broker_name).await, Vec::new());
    for (_, address) in members.into_iter().filter(|(id, _)| wanted(*id)) {
        let ask = async {
            let (connection, ask) =
                (name_servers.dialer().connect(&address).await.ok()?, request::GET_REPLICA_REPORT);
            let answer = connection.call(&Command::request(ask), CONNECT_WITHIN).await.ok()?;
            body::decode::<ReplicaReport>(&answer.body).ok()
        };
        let report = timeout(CONNECT_WITHIN, ask).await.ok().flatten();
        found.extend(report.map(|report| report.ha_address));
    }
    found
}
