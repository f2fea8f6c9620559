//! Calling another replica on its `haListenPort`, and finding out where that is.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_client::NameServers;
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_control::security::Security;
use ringmq_remoting::code::request;
use ringmq_remoting::{Command, body};
use ringmq_replication::{Hello, PeerResponse};
use ringmq_tls::Stream;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::cluster_secret;
use super::messages::{read_message, write_message};

/// Short, because a lost packet should cost another try rather than a wait for TCP's.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(900);
/// The peer may be in the middle of changing its role.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn call(
    security: &Security,
    address: &str,
    hello: Hello,
) -> Result<(Stream, PeerResponse), String> {
    let exchange = async {
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        let socket =
            connected.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())?;
        // Dialling a free local port often enough ends in a socket connected to itself.
        if socket.local_addr().ok() == socket.peer_addr().ok() {
            return Err("nothing listens there".to_owned());
        }
        socket.set_nodelay(true).map_err(|error| error.to_string())?;
        let stream = security.dialer.secure(address, socket).await;
        let mut stream = stream.map_err(|error| error.to_string())?;
        if let Some(secret) = security.cluster_secret() {
            cluster_secret::prove(&mut stream, secret).await?;
        }
        write_message(&mut stream, &hello).await?;
        let response = read_message(&mut stream, usize::MAX).await?;
        Ok((stream, response))
    };
    timeout(ANSWER_TIMEOUT, exchange).await.unwrap_or_else(|_| Err("it does not answer".into()))
}

/// The client addresses that the routes list under this name, by broker id.
pub(super) async fn routed(name_servers: &NameServers, broker_name: &str) -> BTreeMap<u64, String> {
    let Ok(Ok(mut cluster)) = timeout(ANSWER_TIMEOUT, name_servers.cluster_info()).await else {
        return BTreeMap::new();
    };
    cluster
        .broker_addr_table
        .remove(broker_name)
        .map(|group| group.broker_addrs)
        .unwrap_or_default()
}

/// Asks each broker that the routes list under a `wanted` id for its `haListenPort` address.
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
            let answer = connection.call(&Command::request(ask), CONNECT_TIMEOUT).await.ok()?;
            body::decode::<ReplicaReport>(&answer.body).ok()
        };
        let report = timeout(CONNECT_TIMEOUT, ask).await.ok().flatten();
        found.extend(report.map(|report| report.ha_address));
    }
    found
}
