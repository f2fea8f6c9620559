//! Every broker tells every other its status: at once when that changes, and periodically.
//!
//! So a new master is known without the catalog's coordinator, which may be the one that has died.
//! Brokers find each other at the name servers. The catalog's own addresses are never called,
//! since a backup that is restored elsewhere would then disturb the cluster that it came from.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_client::{Broker, NameServers};
use ringmq_engine::Error;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::calls::{self, Calls};
use super::peers::{MAX_PEERS, Peers, Stamped};
use crate::shared::Shared;

const METHOD: &str = "status";
/// Kafka's clients depend on who is up. Without them, only the catalog's changes do.
const PERIOD_WITH_KAFKA: Duration = Duration::from_secs(1);
const PERIOD_WITHOUT_KAFKA: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// A broker that starts calls the others itself, so this only heals what that has missed.
const LIST_EVERY: Duration = Duration::from_secs(5);
/// For RocketMQ and earlier releases, which log each request that they do not know.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Untried,
    Silent,
    Answers,
    Refuses,
}

pub(super) struct Gossip {
    shared: Arc<Shared>,
    peers: Rc<Peers>,
    name_servers: NameServers,
    /// By address. Each has a task.
    links: RefCell<BTreeMap<String, Link>>,
    /// The addresses of this cluster's brokers, unless no name server has answered the last call.
    listed: RefCell<Option<BTreeSet<String>>>,
    has_asked: Cell<bool>,
    /// It stays set for the rest of the store session.
    has_surveyed: Cell<bool>,
}

impl Gossip {
    pub fn new(shared: &Arc<Shared>, peers: &Rc<Peers>, name_servers: &NameServers) -> Self {
        let (shared, peers, name_servers) = (shared.clone(), peers.clone(), name_servers.clone());
        let (links, listed, has_asked, has_surveyed) = Default::default();
        Self { shared, peers, name_servers, links, listed, has_asked, has_surveyed }
    }

    pub fn serve(self: &Rc<Self>, calls: &Calls) {
        let gossip = Rc::clone(self);
        calls.serve(METHOD, move |theirs: Stamped| {
            let address = theirs.status.address.clone();
            if gossip.peers.hear(theirs, Instant::now()) {
                gossip.link_to(address);
            }
            std::future::ready(Ok::<_, Error>(gossip.peers.stamp_own()))
        });
    }

    /// Every broker that could be found has been called once.
    pub fn has_surveyed(&self) -> bool {
        self.has_surveyed.get()
    }

    /// To be called when a link or the list of brokers has changed.
    fn announce(&self) {
        if self.has_asked.get() && !self.links.borrow().values().any(|it| *it == Link::Untried) {
            self.has_surveyed.set(true);
            self.peers.are_known.set(true);
        }
        self.peers.changes.send_replace(());
    }

    /// The name servers list this broker, and all others that they list have answered. Of two
    /// brokers for which this holds, each has heard of the other.
    pub fn has_heard_all(&self) -> bool {
        let config = &self.shared.config;
        let is_alone = config.namesrv_addr.is_empty() && config.namesrv_address_server.is_none();
        let has_answered = |it: &Link| matches!(it, Link::Answers | Link::Refuses);
        is_alone || self.is_listed() && self.links.borrow().values().all(has_answered)
    }

    /// Why Kafka's clients are shown only this broker's part of the cluster.
    pub fn problem(&self) -> Option<String> {
        let has_others = self.listed.borrow().as_ref().is_some_and(|it| it.len() > 1);
        (has_others && !self.may_call() && self.shared.config.kafka.is_on()).then(|| {
            "brokers with access control call each other only by a cluster secret, so Kafka's \
             clients see this broker alone; set clusterSecretFile on all"
                .into()
        })
    }

    fn is_listed(&self) -> bool {
        self.listed
            .borrow()
            .as_ref()
            .is_some_and(|it| it.contains(&self.peers.own.borrow().address))
    }

    fn may_call(&self) -> bool {
        self.shared.security.cluster_secret().is_some() || !self.shared.config.access.is_on()
    }

    pub async fn run(self: &Rc<Self>) {
        self.peers.addresses().into_iter().for_each(|address| self.link_to(address));
        let mut pause = FIRST_PAUSE;
        loop {
            let cluster = &self.shared.config.broker_cluster_name;
            let listed = self.name_servers.cluster_info().await.ok().map(|info| {
                let groups =
                    info.broker_addr_table.into_values().filter(|it| it.cluster == *cluster);
                BTreeSet::from_iter(groups.flat_map(|it| it.broker_addrs.into_values()))
            });
            listed.iter().flatten().for_each(|address| self.link_to(address.clone()));
            if self.listed.replace(listed.clone()) != listed || !self.has_asked.get() {
                self.has_asked.set(true);
                self.announce();
            }
            pause = if self.is_listed() { LIST_EVERY } else { LIST_EVERY.min(pause * 2) };
            sleep(pause).await;
        }
    }

    fn link_to(self: &Rc<Self>, address: String) {
        let mut links = self.links.borrow_mut();
        let is_new = !links.contains_key(&address) && address != self.peers.own.borrow().address;
        if is_new && links.len() < MAX_PEERS && self.may_call() {
            links.insert(address.clone(), Link::Untried);
            spawn_local(Rc::clone(self).keep_link(address));
        }
    }

    /// Returns the state before.
    fn set_link(&self, address: &str, link: Link) -> Option<Link> {
        let before = self.links.borrow_mut().insert(address.into(), link);
        if before != Some(link) {
            self.announce();
        }
        before
    }

    fn period(&self) -> Duration {
        if self.shared.config.kafka.is_on() { PERIOD_WITH_KAFKA } else { PERIOD_WITHOUT_KAFKA }
    }

    /// Ends once the broker is down and has left the routes.
    async fn keep_link(self: Rc<Self>, address: String) {
        let mut pause = FIRST_PAUSE;
        loop {
            let error = self.converse(&address).await;
            let link = if error.is_network() { Link::Silent } else { Link::Refuses };
            let before = self.set_link(&address, link);
            // A broker that only this one cannot call stays up by its own calls.
            if matches!(before, Some(Link::Untried | Link::Answers)) {
                self.peers.set_down(&address);
                pause = FIRST_PAUSE;
            }
            if link == Link::Refuses && before != Some(link) && !error.is_unsupported() {
                warn!(
                    "cannot share the cluster catalog with {address}: {error}; check clusterSecretFile on both"
                );
            }
            let is_heard = self.peers.up().iter().any(|it| it.address == address);
            pause = match link {
                Link::Refuses if !is_heard => PAUSE_AFTER_REFUSAL,
                _ => self.period().min(pause * 2),
            };
            self.pause_unless_heard(&address, pause, is_heard).await;
            self.peers.expire(&address, self.period() + ANSWER_TIMEOUT);
            let has_left = self.listed.borrow().as_ref().is_some_and(|it| !it.contains(&address));
            if has_left && self.peers.forget(&address) {
                self.links.borrow_mut().remove(&address);
                self.announce();
                return;
            }
        }
    }

    /// A broker that has been restarted or upgraded is called back as soon as it calls.
    async fn pause_unless_heard(&self, address: &str, pause: Duration, was_heard: bool) {
        let mut changes = self.peers.changes.subscribe();
        let is_back = || !was_heard && self.peers.up().iter().any(|it| it.address == address);
        let _ =
            timeout(pause, async { while changes.changed().await.is_ok() && !is_back() {} }).await;
    }

    /// Exchanges statuses over one connection, until that fails.
    async fn converse(&self, address: &str) -> ringmq_client::Error {
        let broker = match self.name_servers.dialer().connect(address).await {
            Ok(connection) => Broker::from(connection),
            Err(error) => return error,
        };
        let mut own = self.peers.own.subscribe();
        loop {
            own.mark_unchanged();
            let request = calls::encode(&self.peers.stamp_own());
            let theirs = match broker.call_method(METHOD, None, request, ANSWER_TIMEOUT).await {
                Ok(answer) => calls::decode_answer::<Stamped>(&answer),
                Err(error) => return error,
            };
            match theirs {
                Ok(theirs) => _ = self.peers.hear(theirs, Instant::now()),
                Err(error) => {
                    return ringmq_client::Error::BadAnswer(
                        error.message.escape_debug().to_string(),
                    );
                }
            }
            // After a handover, an earlier release has the new master answer in its place.
            self.peers.expire(address, self.period() + ANSWER_TIMEOUT);
            self.set_link(address, Link::Answers);
            tokio::select! {
                error = broker.connection().closed() => return error,
                _ = timeout(self.period(), own.changed()) => {}
            }
        }
    }
}
