//! Keeping a master's own topics and the cluster catalog in step.
//!
//! What the catalog orders is carried out here: a topic to create, grow, configure or delete.
//! Whatever else differs, such as a topic that RocketMQ's tools have made, is reported to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_client::{NameServers, Registrar};
use ringmq_cluster::TopicSettings;
use ringmq_cluster::catalog::{Incarnation, LocalTopic, Shape};
use ringmq_engine::Error;
use ringmq_engine::catalog::Topic;
use tracing::warn;

use super::calls::Calls;
use super::rules::Report;
use crate::catalog::{CatalogWriter, is_in_cluster_catalog};
use crate::cluster_view::{ViewWriter, incarnation};
use crate::queues::Queues;
use crate::shared::Shared;

/// Asks a master whether it could give a topic a shape, and says whether it has the topic.
pub(super) const CHECK: &str = "topic.check";
/// With the largest attributes, so many reports still fit in a request.
pub(super) const BATCH: usize = 256;

pub(super) struct Reconciler {
    shared: Arc<Shared>,
    view: Rc<ViewWriter>,
    topics: Rc<CatalogWriter>,
    queues: Rc<Queues>,
    registrar: Registrar,
    name_servers: NameServers,
    unreported: RefCell<BTreeSet<String>>,
    /// The topics whose orders could not be carried out.
    failed: RefCell<BTreeSet<String>>,
    /// The topics whose deletion has named no incarnation, and is done.
    deleted: RefCell<BTreeSet<String>>,
    /// The topics that some group has yet to delete.
    being_deleted: RefCell<BTreeSet<String>>,
}

/// A topic that has shrunk gets all of its queues back when it grows.
fn shaped(name: &str, current: Option<&Topic>, shape: &Shape) -> Result<TopicSettings, Error> {
    let mut settings =
        current.map_or_else(|| TopicSettings::new(name, 0), |it| it.settings.clone());
    if shape.queues as usize > current.map_or(0, |it| it.queues.len()) {
        (settings.read_queues, settings.write_queues) = (shape.queues, shape.queues);
    }
    settings.attributes.clone_from(&shape.attributes);
    settings.check().map_err(Error::invalid)?;
    Ok(settings)
}

impl Reconciler {
    pub fn new(
        shared: &Arc<Shared>,
        view: &Rc<ViewWriter>,
        (topics, queues): (&Rc<CatalogWriter>, &Rc<Queues>),
        registrar: &Registrar,
        name_servers: &NameServers,
    ) -> Self {
        let (shared, view, topics) = (shared.clone(), view.clone(), topics.clone());
        let (registrar, name_servers) = (registrar.clone(), name_servers.clone());
        let (unreported, failed, deleted, being_deleted) = Default::default();
        Self {
            shared,
            view,
            topics,
            queues: queues.clone(),
            registrar,
            name_servers,
            unreported,
            failed,
            deleted,
            being_deleted,
        }
    }

    pub fn serve(&self, calls: &Calls) {
        let (shared, topics) = (Arc::clone(&self.shared), Rc::clone(&self.topics));
        calls.serve(CHECK, move |(name, shape): (String, Shape)| {
            let (current, topics) = (shared.catalog().topic(&name).cloned(), Rc::clone(&topics));
            async move {
                topics.check_topic(shaped(&name, current.as_deref(), &shape)?).await?;
                Ok(current.is_some_and(|it| !it.queues.is_empty()))
            }
        });
    }

    /// Carries out the orders for some of the topics that have changed.
    pub async fn check_some(&self) {
        for name in self.view.take_unchecked(BATCH) {
            match self.carry_out(&name).await {
                Ok(()) => _ = self.failed.borrow_mut().remove(&name),
                Err(why) if self.failed.borrow_mut().insert(name.clone()) => {
                    warn!(
                        "cannot change {name} as the cluster catalog asks, and will keep trying: {why}"
                    );
                }
                Err(_) => {}
            }
            if self.report(&name).is_some() {
                self.unreported.borrow_mut().insert(name);
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        !self.failed.borrow().is_empty()
    }

    pub fn retry_failed(&self) {
        self.view.recheck(self.failed.borrow().iter().cloned());
    }

    async fn carry_out(&self, name: &str) -> Result<(), Error> {
        let (own, store_id) = (&self.shared.config.broker_name, self.view.store_id);
        let (deleted, placement) = {
            let catalog = self.view.catalog();
            let placement = catalog.topics.get(name).and_then(|map| map.placements.get(own));
            (catalog.deletions.get(name).and_then(|it| it.get(own)).copied(), placement.cloned())
        };
        if deleted != Some(None) {
            self.deleted.borrow_mut().remove(name);
        }
        self.restore_route(name, deleted.is_none()).await;
        if let Some(deleted) = deleted {
            self.delete(name, deleted).await?;
        } else if let Some(placement) = placement
            && let Some(wanted) = &placement.wanted
        {
            self.topics
                .shape_topic(name, |current| {
                    // A deletion on this group alone is reported, and not undone.
                    let has = current.and_then(|it| incarnation(store_id, it));
                    let is_meant = placement.has.is_none() || placement.incarnation() == has;
                    is_meant.then(|| shaped(name, current, wanted)).transpose()
                })
                .await?;
        }
        Ok(())
    }

    async fn delete(&self, name: &str, listed: Option<Incarnation>) -> Result<(), Error> {
        let (store_id, local) = (self.view.store_id, self.shared.catalog().topic(name).cloned());
        let mut meant = listed;
        if let Some(local) =
            local.filter(|_| listed.is_none() && !self.deleted.borrow().contains(name))
        {
            let queues = self.queues.measure(&local.queues, None).await?;
            meant = incarnation(store_id, &local)
                .filter(|_| queues.iter().all(|it| it.bounds.next.0 == 0));
        }
        self.topics
            .delete_topic_if(name, |it| meant.is_some() && incarnation(store_id, it) == meant)
            .await?;
        self.deleted.borrow_mut().extend(listed.is_none().then(|| name.to_owned()));
        if self.shared.catalog().topic(name).is_none() {
            self.delete_route(name).await;
            self.register(name).await;
        }
        Ok(())
    }

    /// A name server of RocketMQ or of an earlier release drops a newer topic's route too, when some
    /// group deletes the older one.
    async fn restore_route(&self, name: &str, is_newer: bool) {
        let was_deleting = match self.view.catalog().deletions.contains_key(name) {
            true => !self.being_deleted.borrow_mut().insert(name.into()),
            false => self.being_deleted.borrow_mut().remove(name),
        };
        if was_deleting && is_newer {
            self.register(name).await;
        }
    }

    async fn register(&self, name: &str) {
        if let Some(topic) = self.shared.catalog().topic(name) {
            self.registrar.add_topics(vec![topic.settings.clone()]).await;
        }
    }

    async fn delete_route(&self, name: &str) {
        // A registration that is under way may still have the topic.
        self.registrar.add_topics(Vec::new()).await;
        let config = &self.shared.config;
        let deleted =
            self.name_servers.delete_route(name, &config.broker_cluster_name, &config.broker_name);
        for error in deleted.await.into_iter().filter(|it| !it.is_network()) {
            warn!("a name server keeps the route of the deleted topic {name}: {error}");
        }
    }

    /// `None` if the catalog has nothing to learn about the topic.
    fn report(&self, name: &str) -> Option<Report> {
        let (config, catalog) = (&self.shared.config, self.view.catalog());
        let local = self.shared.catalog().topic(name).cloned();
        let has = local.filter(|_| is_in_cluster_catalog(name, config)).and_then(|topic| {
            let attributes = topic.settings.attributes.clone();
            let shape = Shape { queues: topic.queues.len() as u32, attributes };
            Some(LocalTopic { incarnation: incarnation(self.view.store_id, &topic)?, shape })
        });
        let placement =
            catalog.topics.get(name).and_then(|it| it.placements.get(&config.broker_name));
        let listed = placement.and_then(|it| it.has.as_ref());
        let wanted = placement.and_then(|it| it.wanted.as_ref());
        let has_deleted = self.deleted.borrow().contains(name);
        let is_news = match catalog.deletions.get(name).and_then(|it| it.get(&config.broker_name)) {
            Some(deleted) => has
                .as_ref()
                .is_none_or(|has| deleted.map_or(has_deleted, |it| it != has.incarnation)),
            None => {
                has.as_ref() != listed
                    || has
                        .as_ref()
                        .zip(wanted)
                        .is_some_and(|(has, wanted)| has.shape.fulfils(wanted))
            }
        };
        is_news.then(|| Report {
            topic: name.into(),
            listed: listed.map(|it| it.incarnation),
            has,
            has_deleted,
        })
    }

    pub fn has_unreported(&self) -> bool {
        !self.unreported.borrow().is_empty()
    }

    /// Some of the reports that are due. They stay due until [`reported`](Self::reported).
    pub fn reports(&self) -> Vec<Report> {
        let (mut unreported, mut reports) = (self.unreported.borrow_mut(), Vec::new());
        while reports.len() < BATCH
            && let Some(name) = unreported.pop_first()
        {
            reports.extend(self.report(&name));
        }
        unreported.extend(reports.iter().map(|it| it.topic.clone()));
        reports
    }

    pub fn reported(&self, reports: &[Report]) {
        reports.iter().for_each(|it| _ = self.unreported.borrow_mut().remove(&it.topic));
    }
}
