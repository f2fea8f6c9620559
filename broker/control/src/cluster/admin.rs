//! Changes to topics across the cluster, and repairs of the catalog, from any broker.
//!
//! A change is done once the coordinator has stored it, since every group carries it out, also one
//! that is down now. The calls then wait a little more, so that a client finds what it has made.

use std::collections::BTreeMap;
use std::time::Duration;

use ringmq_cluster::catalog::{CatalogRepair, Shape, TopicMap, Uuid, Version};
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::Excerpt;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::coordinator::{self, Outcome};
use super::rules::{self, AttributeChanges, Change};
use super::{Cluster, choice, reconcile};
use crate::catalog::is_in_cluster_catalog;
use ringmq_cluster::attributes::{DEDUP_WINDOW, MAX_MESSAGE_BYTES, STORAGE_CLASS};

/// Long enough for the coordinating group to elect a master.
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(3);
const COORDINATOR_PAUSE: Duration = Duration::from_millis(50);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a change waits to be carried out by the groups that are up.
const EFFECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it then waits for the other brokers to have heard of it.
const NEWS_TIMEOUT: Duration = Duration::from_millis(500);

impl Cluster {
    /// Creates a topic with a partition in each of `brokers`. False if it exists.
    pub async fn create_topic(
        &self,
        name: &str,
        brokers: Vec<String>,
        attributes: AttributeChanges,
        is_trial: bool,
    ) -> Result<bool, Error> {
        if !is_in_cluster_catalog(name, &self.shared.config) {
            let why =
                format!("{} is a name of the broker's own; choose another", Excerpt::of(name));
            return Err(Error::invalid(why));
        }
        let mut exists = self.view.catalog().topics.contains_key(name);
        for (broker, queues) in tally(&brokers).into_iter().filter(|_| !self.has_topic(name)) {
            let shape = rules::changed(Shape { queues, ..Shape::default() }, &attributes);
            let is_deleted =
                self.view.catalog().deletions.get(name).is_some_and(|it| it.contains_key(broker));
            exists |= self.check(broker, name, &shape).await? && !is_deleted;
        }
        if exists || is_trial {
            return Ok(!exists);
        }
        self.change_topic(name, Change::Create { topic: name.into(), brokers, attributes }).await
    }

    /// Appends a partition in each of `brokers` to the topic of `map`. False if that has changed.
    pub async fn add_partitions(
        &self,
        name: &str,
        map: &TopicMap,
        brokers: Vec<String>,
        is_trial: bool,
    ) -> Result<bool, Error> {
        for (broker, added) in tally(&brokers) {
            let own = map.placements.get(broker).and_then(|it| it.shape());
            let attributes = own.map_or_else(|| map.attributes(), |it| it.attributes.clone());
            let shape = Shape { queues: map.partitions_on(broker) + added, attributes };
            self.check(broker, name, &shape).await?;
        }
        let (topic, count) = (name.into(), map.partition_count());
        Ok(is_trial
            || self
                .change_topic(name, Change::Extend { topic, id: map.id, count, brokers })
                .await?)
    }

    /// Changes attributes of the topic of `map`, in every group. False if that has been deleted.
    pub async fn configure_topic(
        &self,
        name: &str,
        map: &TopicMap,
        attributes: AttributeChanges,
        is_trial: bool,
    ) -> Result<bool, Error> {
        for (broker, shape) in map.placements.iter().filter_map(|it| Some((it.0, it.1.shape()?))) {
            let changed = rules::changed(shape.clone(), &attributes);
            let is_set = |key: &&str| {
                changed
                    .attributes
                    .get(*key)
                    .is_some_and(|it| shape.attributes.get(*key) != Some(it))
            };
            // Only the group itself can tell whether it will take these.
            if self.is_up(broker)
                || [DEDUP_WINDOW, MAX_MESSAGE_BYTES, STORAGE_CLASS].iter().any(is_set)
            {
                self.check(broker, name, &changed).await?;
            }
        }
        let change = Change::Configure { topic: name.into(), id: map.id, attributes };
        Ok(is_trial || self.change_topic(name, change).await?)
    }

    /// Deletes a topic in every group, and its routes. False if there is none, or none with `id`.
    pub async fn delete_topic(&self, name: &str, id: Option<Uuid>) -> Result<bool, Error> {
        self.settle().await;
        self.change_topic(name, Change::Delete { topic: name.into(), id }).await
    }

    /// Gives Kafka's consumer groups their coordinators, unless they have them.
    pub async fn ensure_group_coordinators(&self) -> Result<(), Error> {
        let slots = self.view.catalog().groups.values().fold(0, |all, it| all | it.consumer_slots);
        if slots != u64::MAX {
            self.change(&Change::AssignConsumerSlots).await?;
        }
        Ok(())
    }

    pub async fn repair(&self, repair: CatalogRepair) -> Result<(), Error> {
        let own = self.peers.own.borrow().clone();
        match repair {
            CatalogRepair::Forget(name) => {
                self.change(&Change::Forget(name.clone())).await?;
                warn!("the cluster catalog has forgotten {}", name.escape_debug());
                Ok(())
            }
            _ if !own.is_master => {
                Err(ErrorKind::Fenced.because("this broker is no master; ask its master"))
            }
            CatalogRepair::Coordinate => match own.head {
                Some(head) if head.coordinator == own.broker_name => {
                    match self.upkeep.coordinator.problem() {
                        Some(_) => self.upkeep.coordinator.take_over().await,
                        None => Ok(()),
                    }
                }
                Some(head) if self.is_up(&head.coordinator) => {
                    self.change(&Change::MoveCoordinator(own.broker_name)).await.map(drop)
                }
                _ => self.upkeep.coordinator.take_over().await,
            },
            CatalogRepair::Join => {
                let up = self.peers.up();
                let (other, head) = choice::rival(&own, &up).ok_or_else(|| {
                    Error::invalid("no broker that is up has another cluster catalog to join")
                })?;
                self.upkeep.copy.copy_from(&self.calls, &other.broker_name, head.id).await?;
                let other = other.broker_name.escape_debug();
                warn!("has taken the cluster catalog of {other}, which renumbers its partitions");
                Ok(())
            }
        }
    }

    fn has_topic(&self, name: &str) -> bool {
        self.view.catalog().topics.contains_key(name)
    }

    fn is_up(&self, broker_name: &str) -> bool {
        self.peers.master(broker_name).is_some()
    }

    /// Returns whether the group has the topic.
    async fn check(&self, broker: &str, name: &str, shape: &Shape) -> Result<bool, Error> {
        self.calls.call_master(broker, reconcile::CHECK, &(name, shape), CHECK_TIMEOUT).await
    }

    async fn change_topic(&self, name: &str, change: Change) -> Result<bool, Error> {
        let is_changed = self.change(&change).await?;
        let is_carried_out = || {
            let catalog = self.view.catalog();
            let placements = catalog.topics.get(name).into_iter().flat_map(|it| &it.placements);
            let ordered = placements.filter(|it| it.1.wanted.is_some()).map(|it| it.0);
            let deleting = catalog.deletions.get(name).into_iter().flat_map(|it| it.keys());
            !ordered.chain(deleting).any(|broker| self.is_up(broker))
        };
        if is_changed {
            if !self.wait_until(EFFECT_TIMEOUT, is_carried_out).await {
                return Err(ErrorKind::Busy.because(
"the change is stored, but a broker has not carried it out and keeps trying; see \
 the brokers' logs"));
            }
            // The client may ask any other broker next.
            let (version, id) = self.view.head().map(|it| (it.version, it.id)).unwrap_or_default();
            self.wait_until(NEWS_TIMEOUT, || self.is_everywhere(id, version)).await;
        }
        Ok(is_changed)
    }

    fn is_everywhere(&self, id: Uuid, version: Version) -> bool {
        let up = self.peers.up();
        let mut heads = up
            .iter()
            .filter(|it| it.serves_kafka() && self.is_up(&it.broker_name))
            .filter_map(|it| it.head.as_ref());
        heads.all(|head| head.id != id || head.version >= version)
    }

    /// Returns once this broker's copy has the change, or after a while. False on a mismatch.
    async fn change(&self, change: &Change) -> Result<bool, Error> {
        let deadline = Instant::now() + COORDINATOR_TIMEOUT;
        loop {
            let head = self.view.head();
            let outcome = match head.as_ref().filter(|head| self.is_up(&head.coordinator)) {
                Some(head) => coordinator::request(&self.calls, head, change).await?,
                None => Outcome::NotReady,
            };
            if let Outcome::Done(version) | Outcome::Mismatch(version) = outcome {
                let has_it = || self.view.head().is_some_and(|head| head.version >= version);
                self.wait_until(EFFECT_TIMEOUT, has_it).await;
                return Ok(matches!(outcome, Outcome::Done(_)));
            }
            if Instant::now() >= deadline {
                return Err(ErrorKind::Unavailable.because(match head {
                    Some(head) => format!(
                        "{} coordinates the cluster catalog, and has no master that is ready; start \
                         it, or if it is gone for good name another broker with `ringmq cluster \
                         coordinate`",
                        head.coordinator
                    ),
                    None => "this broker has no cluster catalog yet; see `ringmq cluster status`".into(),
                }));
            }
            sleep(COORDINATOR_PAUSE).await;
        }
    }
}

fn tally(brokers: &[String]) -> BTreeMap<&str, u32> {
    let mut counts = BTreeMap::new();
    brokers.iter().for_each(|broker| *counts.entry(broker.as_str()).or_default() += 1);
    counts
}
