//! The brokers in the routes, and asking several at once.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_client::{Broker, Error as ClientError};
use ringmq_remoting::body::{ClusterInfo, MASTER_ID};
use ringmq_remoting::code::response::REQUEST_CODE_NOT_SUPPORTED;

use crate::humanize::some;
use crate::{Admin, Error, Result};

/// A broker that takes longer over a question is left out, with a warning.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How many brokers are asked at once: well within the usual limit on open files.
pub(crate) const AT_ONCE: usize = 128;

/// One broker process.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{name} at {address}")]
pub(crate) struct Node {
    pub cluster: String,
    pub name: String,
    pub id: u64,
    pub address: String,
}

impl Node {
    pub(crate) fn is_master(&self) -> bool {
        self.id == MASTER_ID
    }

    pub(crate) fn has_name(&self, name: &str) -> bool {
        [&self.name, &self.cluster, &self.address].into_iter().any(|own| own == name)
    }

    /// The warning for an answer that lacks this broker.
    pub(crate) fn left_out(&self, why: &Error) -> String {
        format!("{} is left out: {why}", self.name)
    }

    /// The address for a change that only a master can make. Fails on a slave.
    pub(crate) fn master(&self) -> Result<&str> {
        let why = format!("{} has no master; `ringmq cluster status` says why", self.name);
        if self.is_master() { Ok(&self.address) } else { Err(Error::Conflict(why)) }
    }
}

/// Whether the broker does not know the request, as RocketMQ does not know ringmq's own.
pub(crate) fn is_unsupported(error: &ClientError) -> bool {
    error.code() == Some(REQUEST_CODE_NOT_SUPPORTED)
}

/// `None` for the answer of a broker that does not know the request.
pub(crate) fn if_supported<T>(answer: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    if answer.as_ref().is_err_and(is_unsupported) { Ok(None) } else { answer.map(Some) }
}

/// The brokers that go by any of the `names`: of a broker, of a cluster, or an address.
pub(crate) fn named<'a>(nodes: &'a [Node], names: &[String]) -> Result<Vec<&'a Node>> {
    if let Some(name) = names.iter().find(|name| !nodes.iter().any(|node| node.has_name(name))) {
        let known = BTreeSet::from_iter(nodes.iter().map(|node| &node.name));
        return Err(Error::unknown("broker", name, &known, &format!("there are {}", some(&known))));
    }
    Ok(nodes.iter().filter(|node| names.iter().any(|name| node.has_name(name))).collect())
}

/// The brokers that are [`named`]. Without names, all, unless they are of several clusters.
pub(crate) fn chosen<'a>(nodes: &'a [Node], names: &[String]) -> Result<Vec<&'a Node>> {
    let clusters = BTreeSet::from_iter(nodes.iter().map(|node| &node.cluster));
    match (names, clusters.len()) {
        ([], 0) => Err(Error::Conflict(
            "no broker is registered; start one, with these name servers in its namesrvAddr".into(),
        )),
        ([], 1) => Ok(nodes.iter().collect()),
        ([], _) => Err(Error::Conflict(format!(
            "there are several clusters; name one as the broker, among {}",
            some(clusters)
        ))),
        _ => named(nodes, names),
    }
}

/// Every broker in the routes by name, each master before its slaves.
pub(crate) fn nodes_in(routes: ClusterInfo) -> Vec<Node> {
    let mut nodes = Vec::new();
    for (name, group) in routes.broker_addr_table {
        for (id, address) in group.broker_addrs {
            nodes.push(Node { cluster: group.cluster.clone(), name: name.clone(), id, address });
        }
    }
    nodes
}

pub(crate) fn leaders_among(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes.dedup_by(|later, first| later.name == first.name);
    nodes
}

impl Admin {
    pub(crate) async fn nodes(&self) -> Result<Vec<Node>> {
        Ok(nodes_in(self.cluster.name_servers().cluster_info().await?))
    }

    /// Each master, or in its absence a slave.
    pub(crate) async fn leaders(&self) -> Result<Vec<Node>> {
        Ok(leaders_among(self.nodes().await?))
    }

    pub(crate) async fn broker(&self, node: &Node) -> Result<Broker> {
        Ok(self.cluster.broker_at(&node.address).await?)
    }

    /// Asks several brokers at once. The answers are in their order.
    pub(crate) async fn ask_each<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        nodes: &[Node],
        question: impl Fn(Broker) -> F,
    ) -> Vec<ringmq_client::Result<T>> {
        self.ask_at(&Vec::from_iter(nodes.iter().map(|node| &*node.address)), question).await
    }

    /// Asks brokers that need not be in the routes. The answers are in the order of the addresses.
    pub(crate) async fn ask_at<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        addresses: &[&str],
        question: impl Fn(Broker) -> F,
    ) -> Vec<ringmq_client::Result<T>> {
        let mut answers = Vec::new();
        for some in addresses.chunks(AT_ONCE) {
            let mut asked = Vec::new();
            for address in some {
                asked.push(self.ask(address, &question));
            }
            answers.extend(join_all(asked).await);
        }
        answers
    }

    /// What each leader that `names` [choose](chosen) says. All of them must answer.
    pub(crate) async fn ask_chosen<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        names: &[String],
        question: impl Fn(Broker) -> F,
    ) -> Result<Vec<(Node, T)>> {
        let nodes = Vec::from_iter(chosen(&self.leaders().await?, names)?.into_iter().cloned());
        let answers = self.ask_each(&nodes, question).await;
        nodes.into_iter().zip(answers).map(|(node, answer)| Ok((node, answer?))).collect()
    }

    pub(crate) async fn ask<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        address: &str,
        question: impl Fn(Broker) -> F,
    ) -> ringmq_client::Result<T> {
        let ask = async { question(self.cluster.broker_at(address).await?).await };
        tokio::time::timeout(TIMEOUT, ask).await.unwrap_or_else(|_| {
            self.cluster.forget_connection(address);
            Err(ClientError::Timeout { address: address.into(), after: TIMEOUT })
        })
    }
}
