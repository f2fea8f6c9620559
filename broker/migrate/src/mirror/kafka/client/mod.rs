//! As much of a Kafka client as a mirror needs.

mod admin;
mod connection;
mod fault;
mod groups;
mod partitions;
mod sasl;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use admin::{Config, Configs};
use connection::Connection;
use fault::check;
pub use fault::{Fault, Result};
pub use groups::Commit;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
pub use partitions::{Bound, Page};
use ringmq_client::Dialer;

const MAX_IDLE_CONNECTIONS: usize = 256;
/// Well below the time after which a broker closes an idle connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);

/// A topic and a partition's number.
pub type Key = (Rc<str>, i32);

pub struct Topic {
    /// Zero before Kafka 2.8.
    pub id: u128,
    /// The address of each partition's leader.
    pub leaders: Vec<Option<Rc<str>>>,
}

/// A cluster's brokers, and its topics except the internal ones.
#[derive(Default)]
pub struct Layout {
    pub brokers: Vec<Rc<str>>,
    pub topics: BTreeMap<Rc<str>, Topic>,
    controller: Option<Rc<str>>,
}

pub struct Client {
    /// "the source" or "the target".
    side: &'static str,
    bootstrap: Vec<String>,
    dialer: Dialer,
    mechanism: Cell<Option<sasl::Mechanism>>,
    takes_copies: Cell<Option<bool>>,
    idle: RefCell<VecDeque<(String, Instant, Connection)>>,
    layout: RefCell<Rc<Layout>>,
    /// The broker that last gave the layout.
    informant: RefCell<Option<String>>,
}

impl Client {
    pub fn new(side: &'static str, bootstrap: Vec<String>, dialer: Dialer) -> Self {
        Self {
            side,
            bootstrap,
            dialer,
            mechanism: Cell::default(),
            takes_copies: Cell::default(),
            idle: RefCell::default(),
            layout: RefCell::default(),
            informant: RefCell::default(),
        }
    }

    /// Whether it is ringmq, which keeps a copy's offsets. Known once a broker has answered.
    pub fn takes_copies(&self) -> bool {
        self.takes_copies.get() == Some(true)
    }

    pub fn layout(&self) -> Rc<Layout> {
        self.layout.borrow().clone()
    }

    pub async fn refresh(&self) -> Result<Rc<Layout>> {
        let request =
            MetadataRequest::default().with_topics(None).with_allow_auto_topic_creation(false);
        let reply = self.call_any(&request).await?;
        let brokers = reply.brokers.iter().map(|it| (it.node_id, address(&it.host, it.port)));
        let brokers = BTreeMap::from_iter(brokers);
        let topics = reply.topics.into_iter().filter_map(|topic| {
            let name = topic.name.filter(|name| !topic.is_internal && !name.starts_with("__"))?;
            let mut leaders = vec![None; topic.partitions.len()];
            for partition in topic.partitions {
                if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                    *leader = brokers.get(&partition.leader_id).cloned();
                }
            }
            Some((name.as_str().into(), Topic { id: topic.topic_id.as_u128(), leaders }))
        });
        let layout = Rc::new(Layout {
            topics: topics.collect(),
            controller: brokers.get(&reply.controller_id).cloned(),
            brokers: brokers.into_values().collect(),
        });
        self.layout.replace(layout.clone());
        Ok(layout)
    }

    async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        let mut addresses = Vec::from_iter(self.informant.borrow().clone());
        addresses.extend(self.bootstrap.iter().cloned());
        addresses.extend(self.layout().brokers.iter().map(|it| it.to_string()));
        let mut outcome = Err(Fault::Refused(format!("give an address of {}", self.side)));
        for address in addresses {
            outcome = self.call(&address, request).await;
            if !matches!(outcome, Err(Fault::Unreachable(_))) {
                self.informant.replace(Some(address));
                break;
            }
        }
        outcome
    }

    async fn call<R: Request>(&self, address: &str, request: &R) -> Result<R::Response> {
        let mut connection = match self.take_idle(address) {
            Some(connection) => connection,
            None => self.open(address).await?,
        };
        let outcome = connection.call(request).await;
        let mut idle = self.idle.borrow_mut();
        if outcome.is_err() {
            idle.retain(|it| it.0 != address);
            return outcome;
        }
        idle.truncate(MAX_IDLE_CONNECTIONS - 1);
        idle.push_front((address.into(), Instant::now(), connection));
        outcome
    }

    fn take_idle(&self, address: &str) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|it| it.1.elapsed() < MAX_IDLE_TIME);
        let at = idle.iter().position(|it| it.0 == address)?;
        idle.remove(at).map(|it| it.2)
    }

    async fn open(&self, address: &str) -> Result<Connection> {
        let connection = match &self.dialer.credentials {
            None => Connection::open(&self.dialer, address).await?,
            Some(user) => {
                let known = self.mechanism.get();
                let (connection, mechanism) =
                    sasl::connect(&self.dialer, address, user, known).await?;
                self.mechanism.set(Some(mechanism));
                connection
            }
        };
        let takes_copies = connection.takes_copies();
        if self.takes_copies.get().is_some_and(|it| it != takes_copies) {
            return Err(Fault::Refused(format!(
                "{address} differs from the other brokers of {} in whether it keeps a copy's \
                 offsets; give them all one release, and restart the mirror",
                self.side
            )));
        }
        self.takes_copies.set(Some(takes_copies));
        Ok(connection)
    }

    fn check(&self, code: i16, message: Option<&str>) -> Result<()> {
        check(self.side, code, message)
    }

    fn left_out(&self) -> Fault {
        Fault::Unreachable(format!("{} has left it out of an answer", self.side))
    }
}

fn address(host: &str, port: i32) -> Rc<str> {
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.into()
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// Groups neighbours of one topic, as requests list them.
fn by_topic<'a, T>(items: impl IntoIterator<Item = (&'a Key, T)>) -> Vec<(TopicName, Vec<T>)> {
    let mut topics: Vec<(TopicName, Vec<T>)> = Vec::new();
    for ((topic, _), item) in items {
        match topics.last_mut() {
            Some((name, items)) if name.as_str() == &**topic => items.push(item),
            _ => topics.push((TopicName(text(topic)), vec![item])),
        }
    }
    topics
}
