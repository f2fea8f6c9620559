//! The brokers in the routes, and asking several at once.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_client::{Broker, Error as ClientError};
use ringmq_remoting::body::MASTER_ID;
use ringmq_remoting::code::response::REQUEST_CODE_NOT_SUPPORTED;

use crate::words::some;
use crate::{Admin, Error, Result};

/// A broker that takes longer over a question is left out, with a warning.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many brokers are asked at once: well within the usual limit on open files.
const AT_ONCE: usize = 128;

/// One broker process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub cluster: String,
    pub name: String,
    pub id: u64,
    pub address: String,
}

impl Site {
    pub(crate) fn is_master(&self) -> bool {
        self.id == MASTER_ID
    }

    pub(crate) fn goes_by(&self, name: &str) -> bool {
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

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.address)
    }
}

/// Whether the broker does not know the request, as RocketMQ does not know ringmq's own.
pub(crate) fn is_foreign(error: &ClientError) -> bool {
    error.code() == Some(REQUEST_CODE_NOT_SUPPORTED)
}

/// `None` for the answer of a broker that does not know the request.
pub(crate) fn if_supported<T>(answer: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    if answer.as_ref().is_err_and(is_foreign) { Ok(None) } else { answer.map(Some) }
}

/// The brokers that go by any of the `names`: of a broker, of a cluster, or an address.
pub(crate) fn named<'a>(sites: &'a [Site], names: &[String]) -> Result<Vec<&'a Site>> {
    if let Some(name) = names.iter().find(|name| !sites.iter().any(|site| site.goes_by(name))) {
        let known = BTreeSet::from_iter(sites.iter().map(|site| &site.name));
        return Err(Error::unknown("broker", name, &known, &format!("there are {}", some(&known))));
    }
    Ok(sites.iter().filter(|site| names.iter().any(|name| site.goes_by(name))).collect())
}

/// The brokers that are [`named`]. Without names, all, unless they are of several clusters.
pub(crate) fn chosen<'a>(sites: &'a [Site], names: &[String]) -> Result<Vec<&'a Site>> {
    let clusters = BTreeSet::from_iter(sites.iter().map(|site| &site.cluster));
    match (names, clusters.len()) {
        ([], 0) => Err(Error::Conflict(
            "no broker is registered; start one, with these name servers in its namesrvAddr".into(),
        )),
        ([], 1) => Ok(sites.iter().collect()),
        ([], _) => Err(Error::Conflict(format!(
            "there are several clusters; name one as the broker, among {}",
            some(clusters)
        ))),
        _ => named(sites, names),
    }
}

impl Admin {
    /// Every broker in the routes by name, each master before its slaves.
    pub(crate) async fn sites(&self) -> Result<Vec<Site>> {
        let mut sites = Vec::new();
        for (name, group) in self.cluster.name_servers().cluster_info().await?.broker_addr_table {
            for (id, address) in group.broker_addrs {
                sites.push(Site {
                    cluster: group.cluster.clone(),
                    name: name.clone(),
                    id,
                    address,
                });
            }
        }
        Ok(sites)
    }

    /// Each master, or in its absence a slave.
    pub(crate) async fn leaders(&self) -> Result<Vec<Site>> {
        let mut sites = self.sites().await?;
        sites.dedup_by(|later, first| later.name == first.name);
        Ok(sites)
    }

    pub(crate) async fn broker(&self, site: &Site) -> Result<Broker> {
        Ok(self.cluster.broker_at(&site.address).await?)
    }

    /// Asks several brokers at once. The answers are in their order.
    pub(crate) async fn ask_each<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        sites: &[Site],
        question: impl Fn(Broker) -> F,
    ) -> Vec<ringmq_client::Result<T>> {
        self.ask_at(&Vec::from_iter(sites.iter().map(|site| &*site.address)), question).await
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

    /// What each leader says, and a warning for each that does not, unless none does.
    pub(crate) async fn ask_leaders<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        question: impl Fn(Broker) -> F,
    ) -> Result<(Vec<(Site, T)>, Vec<String>)> {
        let (sites, mut parts, mut missing) = (self.leaders().await?, Vec::new(), Vec::new());
        for (site, answer) in sites.iter().zip(self.ask_each(&sites, question).await) {
            match answer {
                Ok(answer) => parts.push((site.clone(), answer)),
                Err(why) => missing.push((site, Error::from(why))),
            }
        }
        if let Some((_, why)) = missing.pop_if(|_| parts.is_empty()) {
            return Err(why);
        }
        Ok((parts, missing.iter().map(|(site, why)| site.left_out(why)).collect()))
    }

    /// What each leader that `names` [choose](chosen) says. All of them must answer.
    pub(crate) async fn ask_chosen<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        names: &[String],
        question: impl Fn(Broker) -> F,
    ) -> Result<Vec<(Site, T)>> {
        let sites = Vec::from_iter(chosen(&self.leaders().await?, names)?.into_iter().cloned());
        let answers = self.ask_each(&sites, question).await;
        sites.into_iter().zip(answers).map(|(site, answer)| Ok((site, answer?))).collect()
    }

    async fn ask<T, F: Future<Output = ringmq_client::Result<T>>>(
        &self,
        address: &str,
        question: impl Fn(Broker) -> F,
    ) -> ringmq_client::Result<T> {
        let ask = async { question(self.cluster.broker_at(address).await?).await };
        tokio::time::timeout(PATIENCE, ask).await.unwrap_or_else(|_| {
            self.cluster.forget_connection(address);
            Err(ClientError::Timeout { address: address.into(), after: PATIENCE })
        })
    }
}
