//! Questions to whichever name server answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ringmq_records::Excerpt;
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, ClusterInfo, TopicList, TopicRouteData};
use ringmq_remoting::code::{request, response};
use tokio::sync::watch;

use crate::pool::Pool;
use crate::{Dialer, Error, Result, SHORT_TIMEOUT};

const MAX_NAME_SERVERS: usize = 64;

/// Splits a list such as `10.0.0.1:9876;10.0.0.2:9876`, which must not be empty.
pub fn parse_addresses(list: &str) -> Result<Vec<String>> {
    let items = list.split([';', ',']).map(str::trim).filter(|item| !item.is_empty());
    let addresses: Vec<_> = items.map(str::to_owned).collect();
    let valid = |address: &str| {
        address.rsplit_once(':').is_some_and(|(host, port)| {
            let legal = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte);
            !host.is_empty()
                && host.bytes().all(legal)
                && port.parse().is_ok_and(|port: u16| port > 0)
        })
    };
    match addresses.iter().find(|address| !valid(address)) {
        Some(invalid) => Err(Error::BadAddress(Excerpt::of(invalid))),
        None if (1..=MAX_NAME_SERVERS).contains(&addresses.len()) => Ok(addresses),
        None => Err(Error::BadAddress(Excerpt::of(list))),
    }
}

/// Stays with one name server for as long as it answers. Cheap to clone.
#[derive(Clone, Debug)]
pub struct NameServers {
    addresses: watch::Receiver<Vec<String>>,
    preferred: Arc<AtomicUsize>,
    pool: Arc<Pool>,
}

impl NameServers {
    pub fn new(addresses: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::watching(watch::channel(addresses.into_iter().map(|a| a.to_string()).collect()).1)
    }

    /// Follows a list that may change.
    pub fn watching(addresses: watch::Receiver<Vec<String>>) -> Self {
        Self { addresses, preferred: Arc::default(), pool: Pool::new(Dialer::default()) }
    }

    /// The same list, over connections of its own.
    #[must_use]
    pub fn with_dialer(&self, dialer: Dialer) -> Self {
        Self { pool: Pool::new(dialer), ..self.clone() }
    }

    pub fn dialer(&self) -> &Dialer {
        &self.pool.dialer
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Vec<String>> {
        self.addresses.clone()
    }

    pub fn addresses(&self) -> Vec<String> {
        self.addresses.borrow().clone()
    }

    /// `None` if no name server that answers knows the topic.
    pub async fn route(&self, topic: &str) -> Result<Option<TopicRouteData>> {
        let alias = ringmq_records::name::alias(topic);
        let request = Command::request(request::GET_ROUTEINFO_BY_TOPIC).with("topic", alias);
        match self.call(&request).await {
            Ok(response) => Ok(Some(body::decode(&response.body)?)),
            Err(error) if error.code() == Some(response::TOPIC_NOT_EXIST) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn cluster_info(&self) -> Result<ClusterInfo> {
        let response = self.call(&Command::request(request::GET_BROKER_CLUSTER_INFO)).await?;
        Ok(body::decode(&response.body)?)
    }

    /// The topics that have a route, by their aliases.
    pub async fn topics(&self) -> Result<Vec<String>> {
        let request = Command::request(request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER);
        Ok(body::decode::<TopicList>(&self.call(&request).await?.body)?.topic_list)
    }

    /// Takes a broker out of a topic's route at every name server, and returns the failures. One
    /// of RocketMQ drops the route of the whole cluster, until the other brokers register again.
    pub async fn delete_route(&self, topic: &str, cluster: &str, broker_name: &str) -> Vec<Error> {
        let request = Command::request(request::DELETE_TOPIC_IN_NAMESRV)
            .with("topic", ringmq_records::name::alias(topic))
            .with("clusterName", cluster)
            .with("ofBroker", broker_name);
        let mut calls = tokio::task::JoinSet::new();
        for address in self.addresses() {
            let (pool, request) = (Arc::clone(&self.pool), request.clone());
            calls.spawn(
                async move { pool.get(&address).await?.call(&request, SHORT_TIMEOUT).await },
            );
        }
        calls.join_all().await.into_iter().filter_map(Result::err).collect()
    }

    /// The first successful response. A refusal moves on to the next name server too, since one
    /// that has just restarted knows no broker yet.
    pub async fn call(&self, request: &Command) -> Result<Command> {
        let addresses = self.addresses();
        let first = self.preferred.load(Ordering::Relaxed);
        let mut refusal = None;
        let mut failures = Vec::new();
        for index in (first..first + addresses.len()).map(|index| index % addresses.len()) {
            let address = &addresses[index];
            let call = async { self.pool.get(address).await?.call(request, SHORT_TIMEOUT).await };
            match call.await {
                Ok(response) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(response);
                }
                Err(error) if error.is_network() => {
                    self.pool.forget(address);
                    failures.push(error.to_string());
                }
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        if addresses.is_empty() {
            failures.push("the list is empty".into());
        }
        Err(refusal.unwrap_or_else(|| Error::NoNameServer(failures.join("; "))))
    }
}
