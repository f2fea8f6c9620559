//! Finds the broker behind a queue: routes remembered for a while, and a connection to each broker.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringmq_cluster::perm;
use ringmq_records::{Excerpt, name};
use ringmq_remoting::body::{BrokerData, MessageQueue, QueueData, TopicRouteData};

use crate::pool::Pool;
use crate::{Broker, Error, NameServers, Result, lock};

const ROUTE_LIFETIME: Duration = Duration::from_secs(30);
const MAX_ROUTES: usize = 4096;
const MAX_QUEUES: usize = 1 << 17;

/// Cheap to clone; producers and consumers that share one share its connections.
#[derive(Clone, Debug)]
pub struct Cluster {
    name_servers: NameServers,
    routes: Arc<Mutex<HashMap<String, KnownRoute>>>,
    pool: Arc<Pool>,
}

#[derive(Clone, Debug)]
struct KnownRoute {
    route: Arc<TopicRouteData>,
    fresh_until: Instant,
}

impl Cluster {
    /// Brokers are reached with the dialer of `name_servers`.
    pub fn new(name_servers: NameServers) -> Self {
        Self {
            pool: Pool::new(name_servers.dialer().clone()),
            name_servers,
            routes: Arc::default(),
        }
    }

    pub fn name_servers(&self) -> &NameServers {
        &self.name_servers
    }

    /// A route at most 30 s old, or an older one while no name server answers.
    pub async fn route(&self, topic: &str) -> Result<Arc<TopicRouteData>> {
        name::check_topic(topic)?;
        let known = lock(&self.routes).get(topic).cloned();
        if let Some(known) = known.as_ref().filter(|known| Instant::now() < known.fresh_until) {
            return Ok(known.route.clone());
        }
        let route = match self.name_servers.route(topic).await {
            Ok(Some(route)) => Arc::new(route),
            Ok(None) => return Err(Error::NoTopic(topic.into())),
            Err(error) => known.ok_or(error)?.route,
        };
        let mut routes = lock(&self.routes);
        if routes.len() >= MAX_ROUTES {
            routes.clear();
        }
        let fresh_until = Instant::now() + ROUTE_LIFETIME;
        routes.insert(topic.into(), KnownRoute { route: route.clone(), fresh_until });
        Ok(route)
    }

    /// The topic's readable queues on all brokers, in order, by [`Self::route`].
    pub async fn readable_queues(&self, topic: &str) -> Result<Vec<MessageQueue>> {
        let route = self.route(topic).await?;
        Ok(queues_of(topic, &route, |data| {
            if perm::is_readable(data.perm) { data.read_queue_nums } else { 0 }
        }))
    }

    /// Makes the next use of the topic ask a name server again.
    pub fn expire_route(&self, topic: &str) {
        if let Some(known) = lock(&self.routes).get_mut(topic) {
            known.fresh_until = Instant::now();
        }
    }

    /// The broker to read a queue from: its master, or else a slave.
    pub async fn broker_of(&self, queue: &MessageQueue) -> Result<Broker> {
        let route = self.route(&queue.topic).await?;
        let address = route.broker(&queue.broker_name).and_then(BrokerData::any_address);
        self.noting_failure(&queue.topic, self.connect(queue, address).await)
    }

    /// The broker at an address, over a connection that is kept.
    pub async fn broker_at(&self, address: &str) -> Result<Broker> {
        self.pool.get(address).await.map(Broker::from)
    }

    /// Makes the next call to this address connect afresh.
    pub fn forget_connection(&self, address: &str) {
        self.pool.forget(address);
    }

    pub(crate) async fn connect(
        &self,
        queue: &MessageQueue,
        address: Option<&str>,
    ) -> Result<Broker> {
        let address = address.ok_or_else(|| Error::NoBroker(Excerpt::of(&queue.broker_name)))?;
        self.broker_at(address).await
    }

    /// Passes an outcome on. After a failure, the topic's route may be out of date.
    pub(crate) fn noting_failure<T>(&self, topic: &str, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            self.expire_route(topic);
            if let Error::Timeout { address, .. } = error {
                self.pool.forget(address);
            }
        })
    }
}

/// The queues of a route in a fixed order, with `count` saying how many each broker offers.
pub(crate) fn queues_of(
    topic: &str,
    route: &TopicRouteData,
    count: impl Fn(&QueueData) -> u32,
) -> Vec<MessageQueue> {
    let on_broker = |data: &QueueData| {
        let broker_name = data.broker_name.clone();
        (0..count(data) as i32).map(move |queue_id| MessageQueue {
            broker_name: broker_name.clone(),
            queue_id,
            topic: topic.into(),
        })
    };
    let mut queues: Vec<_> =
        route.queue_datas.iter().flat_map(on_broker).take(MAX_QUEUES).collect();
    queues.sort();
    queues
}
