//! Calling another replica on its `haListenPort`, and finding out where that is.

use std::time::Duration;

use ringmq_client::{Connection, NameServers};
use ringmq_protocol::body::replicas::ReplicaReport;
use ringmq_protocol::code::request;
use ringmq_protocol::{Command, body};
use ringmq_replication::{
    Greeting, HELLO_PREFIX_BYTES, Hello, Identity, Survey, Wish, decode, encode, message_len,
};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Short, because a lost packet should cost another try rather than a wait for TCP's.
const CONNECT_WITHIN: Duration = Duration::from_millis(900);
/// The peer may be in the middle of changing its role.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const MAX_REMARK_CHARS: usize = 500;

pub(super) async fn read_message<T: DeserializeOwned>(stream: &mut TcpStream) -> Result<T, String> {
    let mut prefix = [0; HELLO_PREFIX_BYTES];
    stream.read_exact(&mut prefix).await.map_err(|_| "the connection was closed")?;
    let len = message_len(&prefix).map_err(|error| error.to_string())?;
    // It grows only as bytes come.
    let mut body = Vec::new();
    stream.take(len as u64).read_to_end(&mut body).await.map_err(|error| error.to_string())?;
    decode(&body).map_err(|error| error.to_string())
}

/// The stream, once the peer has agreed, with its survey if one was wished for.
pub(super) async fn call(
    address: &str,
    from: Identity,
    wish: Wish,
) -> Result<(TcpStream, Option<Box<Survey>>), String> {
    let exchange = async {
        let connected = timeout(CONNECT_WITHIN, TcpStream::connect(address)).await;
        let mut stream =
            connected.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())?;
        // Dialling a free local port often enough ends in a socket connected to itself.
        if stream.local_addr().ok() == stream.peer_addr().ok() {
            return Err("nothing listens there".to_owned());
        }
        stream.set_nodelay(true).map_err(|error| error.to_string())?;
        stream
            .write_all(&encode(&Hello { from, wish }))
            .await
            .map_err(|error| error.to_string())?;
        match read_message(&mut stream).await? {
            Greeting::Agreed => Ok((stream, None)),
            Greeting::Survey(survey) => Ok((stream, Some(survey))),
            Greeting::Refused(why) => {
                Err(why.chars().filter(|c| !c.is_control()).take(MAX_REMARK_CHARS).collect())
            }
        }
    };
    let outcome = timeout(ANSWER_WITHIN, exchange).await;
    outcome
        .unwrap_or_else(|_| Err("it does not answer".into()))
        .map_err(|why| format!("{address}: {why}"))
}

/// `own` is for a master that this replica means to follow.
pub(super) async fn survey(
    address: &str,
    from: Identity,
    own: Option<&Survey>,
) -> Result<Survey, String> {
    let (_, survey) = call(address, from, Wish::Survey(own.cloned().map(Box::new))).await?;
    survey.map(|survey| *survey).ok_or_else(|| format!("{address} gave no survey"))
}

/// The `haListenPort` addresses of the brokers of this name that the routes list under a
/// `wanted` id, and that answer.
pub(super) async fn ask_routes(
    name_servers: &NameServers,
    broker_name: &str,
    wanted: impl Fn(u64) -> bool,
) -> Vec<String> {
    let Ok(Ok(mut cluster)) = timeout(ANSWER_WITHIN, name_servers.cluster_info()).await else {
        return Vec::new();
    };
    let members = cluster.broker_addr_table.remove(broker_name).map(|group| group.broker_addrs);
    let mut found = Vec::new();
    for (_, address) in members.into_iter().flatten().filter(|(id, _)| wanted(*id)) {
        let ask = async {
            let (connection, ask) =
                (Connection::connect(&address).await.ok()?, request::GET_REPLICA_REPORT);
            let answer = connection.call(&Command::request(ask), CONNECT_WITHIN).await.ok()?;
            body::decode::<ReplicaReport>(&answer.body).ok()
        };
        let report = timeout(CONNECT_WITHIN, ask).await.ok().flatten();
        found.extend(report.map(|report| report.ha_address));
    }
    found
}
