//! A master's part in the cluster catalog: choosing one, copying it, and acting on it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use ringmq_cluster::catalog::Head;
use ringmq_engine::{Error, ErrorKind};
use ringmq_store::Now;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::calls::Calls;
use super::choice::{self, Choice};
use super::coordinator::{self, Coordinator, Outcome, SURVEY_TIMEOUT};
use super::copy::CatalogCopy;
use super::gossip::Gossip;
use super::peers::{Peers, Status};
use super::reconcile::{BATCH, Reconciler};
use super::rules::Change;
use crate::cluster_view::{ViewWriter, new_id};

const FIRST_RETRY: Duration = Duration::from_millis(25);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// Without Kafka's clients nobody waits for a report, so many topics may share one write.
const REPORT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Upkeep {
    pub view: Rc<ViewWriter>,
    pub peers: Rc<Peers>,
    pub calls: Rc<Calls>,
    pub gossip: Rc<Gossip>,
    pub copy: Rc<CatalogCopy>,
    pub coordinator: Rc<Coordinator>,
    pub reconciler: Reconciler,
    /// The head of a catalog that is being created, which others must learn of before it is stored.
    pub creating: RefCell<Option<Head>>,
    /// It has done all that it can for now.
    pub is_idle: watch::Sender<bool>,
}

impl Upkeep {
    pub async fn run(&self) {
        let (mut of_view, mut of_peers) =
            (self.view.changes.subscribe(), self.peers.changes.subscribe());
        let (create_at, mut retry) = (Instant::now() + SURVEY_TIMEOUT, FIRST_RETRY);
        let (mut retry_at, mut has_warned) = (None, false);
        loop {
            of_view.mark_unchanged();
            of_peers.mark_unchanged();
            let can_write = self.peers.own.borrow().can_write;
            self.is_idle.send_replace(false);
            let outcome =
                if can_write { self.step(Instant::now() >= create_at).await } else { Ok(false) };
            match &outcome {
                Ok(true) => {
                    tokio::task::yield_now().await;
                    continue;
                }
                Ok(false) if !self.reconciler.has_failed() => {
                    (retry, retry_at, has_warned) = (FIRST_RETRY, None, false);
                }
                _ if retry_at.is_some() => {}
                _ => {
                    (retry, retry_at) = (SLOWEST_RETRY.min(retry * 2), Some(Instant::now() + retry))
                }
            }
            // A failover fails some attempts too, and is no cause for a warning.
            if let Err(why) = outcome
                && retry == SLOWEST_RETRY
                && !std::mem::replace(&mut has_warned, true)
            {
                warn!(
                    "the cluster catalog is not up to date, and this broker will keep trying: {why}"
                );
            }
            self.is_idle.send_replace(true);
            let is_waiting = Instant::now() < create_at;
            tokio::select! {
                _ = of_view.changed() => {}
                _ = of_peers.changed() => {}
                () = sleep_until(create_at), if is_waiting => {}
                () = sleep_until(retry_at.unwrap_or(create_at)), if retry_at.is_some() => {
                    retry_at = None;
                    self.reconciler.retry_failed();
                }
            }
        }
    }

    /// Returns whether there is more to do.
    async fn step(&self, is_overdue: bool) -> Result<bool, Error> {
        let own = Status { head: self.view.head(), ..self.peers.own.borrow().clone() };
        let has_heard_all = self.gossip.has_heard_all() || is_overdue && self.gossip.has_surveyed();
        match choice::choose(&own, &self.peers.up(), has_heard_all) {
            Choice::Stay => {}
            Choice::Create => self.create(own.clone()).await?,
            Choice::Copy(group, id) => {
                self.copy.copy_from(&self.calls, &group, id).await?;
                if own.head.is_none_or(|own| own.id != id) {
                    info!("has copied the cluster catalog from {}", group.escape_debug());
                }
            }
        }
        // Until then an order may be out of date.
        let Some(head) = self.view.head().filter(|_| self.gossip.has_surveyed()) else {
            return Ok(false);
        };
        self.coordinator.register().await?;
        self.reconciler.check_some().await;
        let has_reported =
            self.peers.master(&head.coordinator).is_some() && self.report(&head).await?;
        Ok(self.view.has_unchecked() || has_reported && self.reconciler.has_unreported())
    }

    async fn create(&self, own: Status) -> Result<(), Error> {
        let head = Head::new(new_id(), Now::read().unix_millis, &own.broker_name);
        self.creating.replace(Some(head.clone()));
        self.peers.set_own(Status { head: Some(head.clone()), ..own });
        let created = self.copy.create(head).await;
        self.creating.take();
        self.view.changes.send_replace(());
        created
    }

    /// Returns whether it had anything to report.
    async fn report(&self, head: &Head) -> Result<bool, Error> {
        let (topics, own) = (self.reconciler.reports(), self.peers.own.borrow().clone());
        if topics.is_empty() {
            return Ok(false);
        }
        let Status { broker_name, address, .. } = own;
        let change = Change::Report { broker_name, address, topics: topics.clone() };
        let Outcome::Done(version) = coordinator::request(&self.calls, head, &change).await? else {
            let why = format!("{} is not ready to coordinate it", head.coordinator);
            return Err(ErrorKind::Unavailable.because(why));
        };
        self.reconciler.reported(&topics);
        // An order that is done must be gone from this copy before the topic is checked again.
        if self.view.head().is_some_and(|own| own.version < version) {
            self.copy.copy_from(&self.calls, &head.coordinator, head.id).await?;
        }
        if topics.len() < BATCH && !self.peers.up().iter().any(Status::serves_kafka) {
            sleep(REPORT_PAUSE).await;
        }
        Ok(true)
    }
}
