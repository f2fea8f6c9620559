//! This broker's copy of the cluster catalog in memory, and publishing the view of it.

use std::cell::{Ref, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use ringmq_cluster::catalog::{ClusterCatalog, Head, Row};
use ringmq_config::BrokerConfig;
use ringmq_engine::catalog::Catalog;
use tokio::sync::watch;

use super::{ClusterTopic, ClusterView, Members, incarnation};

pub(crate) struct ViewWriter {
    view: Arc<ArcSwap<ClusterView>>,
    local: Arc<ArcSwap<Catalog>>,
    own_group: String,
    pub store_id: u64,
    serves_kafka: bool,
    catalog: RefCell<ClusterCatalog>,
    /// On a master: the topics in which its group and the cluster catalog may differ.
    unchecked: Option<RefCell<BTreeSet<String>>>,
    /// Marks every change to a topic of this group, to the cluster catalog or to its members.
    pub changes: watch::Sender<()>,
}

impl ViewWriter {
    pub fn new(
        (view, local): (Arc<ArcSwap<ClusterView>>, Arc<ArcSwap<Catalog>>),
        config: &BrokerConfig,
        (store_id, is_copy): (u64, bool),
        catalog: ClusterCatalog,
    ) -> Self {
        let listed = catalog.topics.keys().chain(catalog.deletions.keys()).cloned();
        let names =
            BTreeSet::from_iter(listed.chain(local.load().topics().map(|it| it.name().into())));
        let writer = Self {
            view,
            local,
            own_group: config.broker_name.clone(),
            store_id,
            serves_kafka: config.kafka.is_on(),
            catalog: RefCell::new(catalog),
            unchecked: (!is_copy).then(RefCell::default),
            changes: watch::Sender::default(),
        };
        writer.refresh_topics(names);
        writer
    }

    pub fn catalog(&self) -> Ref<'_, ClusterCatalog> {
        self.catalog.borrow()
    }

    pub fn head(&self) -> Option<Head> {
        self.catalog().head.clone()
    }

    /// Takes rows that are stored.
    pub fn apply(&self, rows: Vec<Row>) {
        let names =
            Vec::from_iter(rows.iter().filter_map(|row| row.key().topic().map(String::from)));
        rows.into_iter().for_each(|row| self.catalog.borrow_mut().apply(row));
        self.refresh_topics(names);
        self.changes.send_replace(());
    }

    pub fn set_members(&self, members: Members) {
        if *self.view.load().members != members {
            let view =
                ClusterView { members: Arc::new(members), ..ClusterView::clone(&self.view.load()) };
            self.view.store(Arc::new(view));
            self.changes.send_replace(());
        }
    }

    /// To be called for the topics that have changed, in this group or in the cluster catalog.
    pub fn refresh_topics(&self, names: impl IntoIterator<Item = String>) {
        let (mut names, mut changed) = (names.into_iter().peekable(), None);
        if names.peek().is_none() {
            return;
        }
        for name in names {
            if self.serves_kafka {
                self.refresh_topic(&name, &mut changed);
            }
            self.recheck([name]);
        }
        changed.into_iter().for_each(|view| self.view.store(Arc::new(view)));
        self.changes.send_replace(());
    }

    fn refresh_topic(&self, name: &str, changed: &mut Option<ClusterView>) {
        let (catalog, published) = (self.catalog(), self.view.load());
        let map = catalog.topics.get(name);
        let listed = map.and_then(|map| map.placements.get(&self.own_group)?.incarnation());
        let local = self.local.load().topic(name).cloned();
        let local = local.filter(|it| listed.is_some() && incarnation(self.store_id, it) == listed);
        let old = changed.as_ref().unwrap_or(&published).topic(name).cloned();
        if old.as_ref().map(|old| (&old.map, &old.local)) == map.map(|map| (map, &local)) {
            return;
        }
        let view = changed.get_or_insert_with(|| ClusterView::clone(&published));
        if let Some(old) = old {
            view.by_name.remove(name);
            view.by_id.remove(&old.id);
        }
        if let Some(map) = map {
            let topic =
                Arc::new(ClusterTopic::new(name.into(), map.clone(), &self.own_group, local));
            view.by_id.insert(topic.id, Arc::clone(&topic));
            view.by_name.insert(Arc::clone(&topic.name), topic);
        }
    }

    /// Has the master compare these topics with the cluster catalog again.
    pub fn recheck(&self, names: impl IntoIterator<Item = String>) {
        if let Some(unchecked) = &self.unchecked {
            unchecked.borrow_mut().extend(names);
        }
    }

    pub fn has_unchecked(&self) -> bool {
        self.unchecked.as_ref().is_some_and(|it| !it.borrow().is_empty())
    }

    pub fn take_unchecked(&self, limit: usize) -> Vec<String> {
        let next = || self.unchecked.as_ref()?.borrow_mut().pop_first();
        std::iter::from_fn(next).take(limit).collect()
    }
}
