//! Keeps a broker and its topics registered with every name server, ringmq's or RocketMQ's.
//!
//! Each name server has a task and a connection of its own, so a slow or dead one delays no other.

mod link;
mod topics;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ringmq_cluster::{TopicSettings, perm};
use ringmq_records::name::alias;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use self::link::{Link, Progress};
use self::topics::{Revision, Topics};
use crate::{Dialer, NameServers, lock};

/// How long a start, a new topic or a shutdown waits for a name server. Producers give up after 3 s.
const WAIT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerIdentity {
    pub cluster: String,
    pub broker_name: String,
    /// The `host:port` for clients.
    pub address: String,
    /// The `host:port` for slaves.
    pub ha_address: String,
    /// Limits the reading and writing of every topic, until [`Registrar::set_permission`].
    pub permission: u32,
}

/// A broker's present role in its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    /// 0 for the master.
    pub broker_id: u64,
    pub epoch: u32,
    /// The same on all replicas of a store. Epochs of different stores cannot be compared.
    pub store_id: u64,
}

/// Cheap to clone. Dropping the last clone unregisters too, without waiting.
#[derive(Clone, Debug)]
pub struct Registrar(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    source: Source,
    permission: AtomicU32,
    /// Held while a new permission is registered, so that a second caller waits for that too.
    permission_change: tokio::sync::Mutex<()>,
    /// By address. `None` once unregistered.
    links: Mutex<Option<HashMap<String, Link>>>,
    _stop_following: oneshot::Sender<()>,
}

/// What the links register.
#[derive(Clone, Debug)]
struct Source {
    identity: Arc<BrokerIdentity>,
    dialer: Dialer,
    period: Duration,
    topics: watch::Sender<Topics>,
}

impl Registrar {
    /// Registers now and every `period`, with whichever name servers the list holds at the time.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(
        identity: BrokerIdentity,
        role: Option<Role>,
        name_servers: &NameServers,
        period: Duration,
        topics: Vec<TopicSettings>,
    ) -> Self {
        let (dialer, mut name_servers) = (name_servers.dialer().clone(), name_servers.watch());
        let permission = identity.permission.into();
        let source = Source {
            identity: Arc::new(identity),
            dialer,
            period,
            topics: watch::Sender::default(),
        };
        let (_stop_following, stopped) = oneshot::channel();
        let inner = Arc::new(Inner {
            source,
            permission,
            permission_change: tokio::sync::Mutex::default(),
            links: Mutex::new(Some(HashMap::new())),
            _stop_following,
        });
        inner.upsert(topics);
        inner.source.topics.send_if_modified(|topics| topics.set_role(role));
        inner.link_to(&name_servers.borrow_and_update());
        tokio::spawn(follow(Arc::downgrade(&inner), name_servers, stopped));
        Self(inner)
    }

    /// Registers anew at once, without leaving the routes. `None` withdraws the broker from them
    /// until it has a role again.
    pub fn set_role(&self, role: Option<Role>) {
        self.0.source.topics.send_if_modified(|topics| topics.set_role(role));
    }

    /// Replaces the topics. As with [`remove_topic`](Self::remove_topic), the name servers keep
    /// those that are left out.
    pub fn set_topics(&self, topics: Vec<TopicSettings>) {
        let routed = topics.into_iter().map(|topic| self.0.as_routed(topic)).collect();
        self.0.source.topics.send_modify(|topics| topics.replace(routed));
    }

    /// Registers all of the broker's `topics` under another permission, and waits as
    /// [`add_topics`](Self::add_topics) does.
    pub async fn set_permission(
        &self,
        permission: u32,
        topics: impl FnOnce() -> Vec<TopicSettings>,
    ) {
        let _turn = self.0.permission_change.lock().await;
        if self.0.permission.swap(permission, Ordering::Relaxed) != permission {
            self.add_topics(topics()).await;
        }
    }

    /// Adds or changes topics, and waits briefly for the name servers that are up to have them.
    /// The others get them when they are back.
    pub async fn add_topics(&self, topics: Vec<TopicSettings>) {
        self.wait_for(self.0.upsert(topics)).await;
    }

    async fn wait_for(&self, revision: Revision) {
        let settled = |progress: &Progress| match *progress {
            Progress::Starting => false,
            Progress::Has(registered) => registered >= revision,
            Progress::Behind => true,
        };
        let deadline = Instant::now() + WAIT_TIMEOUT;
        for progress in self.0.progress() {
            if timeout_at(deadline, progress.subscribe().wait_for(&settled)).await.is_err() {
                // Nobody waits for this one again until it has caught up.
                progress.send_replace(Progress::Behind);
            }
        }
    }

    /// Stops registering a topic. Whoever deletes a topic also deletes it at the name servers.
    pub fn remove_topic(&self, name: &str) {
        self.0.source.topics.send_modify(|topics| topics.remove(&alias(name)));
    }

    /// Waits briefly until each name server has the newest role, or has failed to take it.
    pub async fn registered(&self) {
        let revision = self.0.source.topics.borrow().role_revision();
        self.wait_for(revision).await;
    }

    /// Withdraws the broker from every name server, for good.
    pub async fn unregister(&self) {
        let links = lock(&self.0.links).take().unwrap_or_default();
        let stopping: Vec<_> = links.into_values().map(Link::stop).collect();
        for task in stopping {
            task.await.ok();
        }
    }
}

impl Inner {
    fn upsert(&self, changed: Vec<TopicSettings>) -> Revision {
        let mut revision = Revision::default();
        self.source.topics.send_modify(|topics| {
            changed.into_iter().for_each(|topic| topics.upsert(self.as_routed(topic)));
            revision = topics.revision();
        });
        revision
    }

    fn as_routed(&self, topic: TopicSettings) -> TopicSettings {
        let allowed = self.permission.load(Ordering::Relaxed) | !perm::READ_WRITE;
        // Attributes are no part of a route, and would make a request's size unbounded.
        let (name, attributes) = (alias(&topic.name).into(), Default::default());
        TopicSettings { name, perm: topic.perm & allowed, attributes, ..topic }
    }

    fn link_to(&self, addresses: &[String]) {
        if let Some(links) = &mut *lock(&self.links) {
            links.retain(|address, _| addresses.contains(address));
            for address in addresses {
                links
                    .entry(address.clone())
                    .or_insert_with(|| Link::start(address, self.source.clone()));
            }
        }
    }

    fn progress(&self) -> Vec<watch::Sender<Progress>> {
        lock(&self.links)
            .iter()
            .flat_map(HashMap::values)
            .map(|link| link.progress.clone())
            .collect()
    }
}

async fn follow(
    inner: Weak<Inner>,
    mut addresses: watch::Receiver<Vec<String>>,
    stopped: oneshot::Receiver<()>,
) {
    let follow = async {
        while addresses.changed().await.is_ok()
            && let Some(inner) = inner.upgrade()
        {
            inner.link_to(&addresses.borrow_and_update());
        }
    };
    tokio::select! {
        () = follow => {}
        _ = stopped => {}
    }
}
