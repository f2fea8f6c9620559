//! Changing the cluster catalog: on the master of the coordinating group, and from anywhere else.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_cluster::catalog::{ClusterCatalog, Head, Row, Uuid, Version};
use ringmq_engine::{Error, ErrorKind};
use ringmq_store::Now;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::calls::Calls;
use super::copy::CatalogCopy;
use super::gossip::Gossip;
use super::peers::{Peers, Status, master_among};
use super::rules::{self, Change};
use crate::cluster_view::ViewWriter;

const METHOD: &str = "catalog.change";
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a new master waits for name servers and brokers that do not answer.
pub(super) const SURVEY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Outcome {
    /// A copy of this version has the change.
    Done(Version),
    /// The topic is not as the change expects, as a copy of this version shows.
    Mismatch(Version),
    /// The broker does not coordinate, or not yet. Nothing has changed.
    NotReady,
}

pub(super) struct Coordinator {
    view: Rc<ViewWriter>,
    copy: Rc<CatalogCopy>,
    peers: Rc<Peers>,
    gossip: Rc<Gossip>,
    /// The term of this master's changes, once it has made one.
    term: Cell<Option<i64>>,
    began: Instant,
    /// An operator has said that this master's copy counts.
    is_confirmed: Cell<bool>,
}

/// Has the coordinating master make a change, wherever that is.
pub(super) async fn request(calls: &Calls, head: &Head, change: &Change) -> Result<Outcome, Error> {
    calls.call_master(&head.coordinator, METHOD, &(head.id, change), CHANGE_TIMEOUT).await
}

impl Coordinator {
    pub fn new(
        view: &Rc<ViewWriter>,
        copy: &Rc<CatalogCopy>,
        peers: &Rc<Peers>,
        gossip: &Rc<Gossip>,
    ) -> Self {
        let (view, copy, peers, gossip) =
            (view.clone(), copy.clone(), peers.clone(), gossip.clone());
        Self {
            view,
            copy,
            peers,
            gossip,
            term: Cell::new(None),
            began: Instant::now(),
            is_confirmed: Cell::new(false),
        }
    }

    pub fn serve(self: &Rc<Self>, calls: &Calls) {
        let coordinator = Rc::clone(self);
        calls.serve(METHOD, move |(id, change): (Uuid, Change)| {
            let coordinator = Rc::clone(&coordinator);
            async move {
                coordinator.register().await?;
                let plan = |catalog: &_, head: &mut _, up: &_| {
                    rules::plan(catalog, head, up, (change, Now::read().unix_millis))
                };
                coordinator.change(|head| head.id == id && coordinator.is_own(head), plan).await
            }
        });
    }

    fn is_own(&self, head: &Head) -> bool {
        let own = self.peers.own.borrow();
        head.coordinator == own.broker_name
            || rules::former_name(&self.view.catalog(), &self.peers.up(), &own)
                == Some(&head.coordinator)
    }

    /// No master of another group has been heard, although the catalog lists some.
    fn is_cut_off(&self) -> bool {
        let (catalog, own, up) = (self.view.catalog(), self.peers.own.borrow(), self.peers.up());
        let mut others = catalog
            .groups
            .iter()
            .filter(|it| it.1.store_id != own.store_id && *it.0 != own.broker_name)
            .peekable();
        let id = catalog.head.as_ref().map(|head| head.id);
        let has_copy = |master: &Status| master.head.as_ref().map(|head| head.id) == id;
        self.term.get().is_none()
            && !self.is_confirmed.get()
            && others.peek().is_some()
            && !others.any(|it| master_among(&up, it.0).is_some_and(has_copy))
    }

    /// Why this master does not coordinate, although its group should. A restored store has a new
    /// replica id, and a copy that may be far behind the others'.
    pub fn problem(&self) -> Option<String> {
        let (catalog, own) = (self.view.catalog(), self.peers.own.borrow());
        let is_listed =
            catalog.groups.values().flat_map(|it| &it.nodes).any(|it| it.replica == own.replica);
        let should = own.is_master
            && self.gossip.has_surveyed()
            && catalog.head.as_ref().is_some_and(|head| self.is_own(head));
        (should && !is_listed && self.is_cut_off()).then(|| format!(
"this store's cluster catalog may be out of date, so it is not changed until another \
 broker group is up; start one, or if all are gone run `ringmq cluster coordinate {}`", own.broker_name))
    }

    /// On the coordinating master: lists the brokers that are up.
    pub async fn register(&self) -> Result<(), Error> {
        let plan = |catalog: &_, head: &mut _, up: &_| Ok(Some(rules::register(catalog, head, up)));
        self.change(|head| self.is_own(head), plan).await.map(drop)
    }

    /// Makes this master's group the coordinating one, without asking the one that is.
    pub async fn take_over(&self) -> Result<(), Error> {
        let own = self.peers.own.borrow().broker_name.clone();
        self.is_confirmed.set(true);
        let plan = |_: &_, head: &mut Head, _: &_| {
            warn!("{own} coordinates the cluster catalog in place of {}", head.coordinator);
            head.coordinator = own.clone();
            head.version.generation = head.version.generation.saturating_add(1);
            Ok(Some(Vec::new()))
        };
        match self.change(|_| true, plan).await? {
            Outcome::NotReady => Err(ErrorKind::Unavailable
                .because("this master is still copying the cluster catalog; try again shortly")),
            _ => Ok(()),
        }
    }

    /// Changes nothing while another master may have a newer copy: this group's store may have been
    /// restored, or have lost its tail in a failover.
    async fn change(
        &self,
        may_change: impl FnOnce(&Head) -> bool,
        plan: impl FnOnce(&ClusterCatalog, &mut Head, &[Status]) -> Result<Option<Vec<Row>>, Error>,
    ) -> Result<Outcome, Error> {
        let turn = &mut *self.copy.take_turn().await;
        let Some(before) = self.view.head().filter(may_change) else {
            return Ok(Outcome::NotReady);
        };
        let mut up = self.peers.up();
        up.retain(|it| it.head.as_ref().is_none_or(|head| head.id == before.id));
        let is_ahead = |it: &Status| {
            it.is_master && it.head.as_ref().is_some_and(|head| head.version > before.version)
        };
        let may_hear_more = !self.gossip.has_heard_all() && self.began.elapsed() < SURVEY_TIMEOUT;
        if !self.gossip.has_surveyed()
            || up.iter().any(is_ahead)
            || may_hear_more && self.is_cut_off()
            || self.problem().is_some()
        {
            return Ok(Outcome::NotReady);
        }
        let mut head = before.clone();
        let Some(rows) = plan(&self.view.catalog(), &mut head, &up)? else {
            return Ok(Outcome::Mismatch(before.version));
        };
        if rows.is_empty() && head == before {
            return Ok(Outcome::Done(before.version));
        }
        head.is_in_use = head.is_in_use || rules::is_in_use(&self.view.catalog(), &rows);
        let version = &mut head.version;
        if self.term.get() != Some(version.term) {
            version.term = version.term.saturating_add(1).max(Now::read().unix_millis);
            self.term.set(Some(version.term));
        }
        version.change = version.change.saturating_add(1);
        let version = *version;
        self.copy.commit(turn, head, rows).await?;
        Ok(Outcome::Done(version))
    }
}
