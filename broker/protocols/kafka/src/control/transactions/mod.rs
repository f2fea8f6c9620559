//! The coordinator of transactions: it runs their state machines, and stores what those change.
//!
//! Each transactional id is a row of log 0. A batch of a transaction is acknowledged only once it is
//! synced and replicated as that row is, so a decision needs no round of votes.

mod admin;
mod hanging;
mod markers;
mod requests;
mod table;
mod verify;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ringmq_access::Actions;
use ringmq_cluster::transactions::FIND_HANGING;
use ringmq_engine::Error;
use ringmq_records::Excerpt;
use ringmq_store::Now;
use table::Table;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::Asker;
use super::coordination::{
    Batch, Coordination, JOIN, RETRY_AFTER, TIMEOUT, in_time, refusal, routine,
};
use crate::refusal::Refusal;
use crate::transactions::Transaction;

const KEY: &str = "kafka/transaction/";
/// How often timeouts are checked, and outdated rows stored, while there may be any.
const TICK: Duration = Duration::from_millis(500);
const EXPIRE_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Coordinator {
    role: Rc<Coordination>,
    table: RefCell<Table>,
    /// It is set once `table` has what is stored.
    loaded: OnceCell<()>,
    has_work: Notify,
}

fn now() -> i64 {
    Now::read().unix_millis
}

/// Explains the errors that are no part of a producer's usual life.
fn explained(error: ResponseError) -> Refusal {
    let why = match error {
        ResponseError::ProducerFenced => {
            "another producer has this transactional.id, or the transaction has timed out"
        }
        ResponseError::InvalidProducerIdMapping => {
            "the transactional.id has expired or has another producer; start a new one"
        }
        ResponseError::InvalidTxnState => {
            "the transaction has ended, has not begun, lacks this partition, or has too many; abort it"
        }
        _ => "",
    };
    Refusal::new(error, why)
}

impl Coordinator {
    /// Even a broker without Kafka's port stores markers for the coordinators of others.
    pub(super) fn new(role: &Rc<Coordination>) -> Rc<Self> {
        let (table, loaded, has_work) = Default::default();
        let new = Rc::new(Self { role: Rc::clone(role), table, loaded, has_work });
        role.serve(&new, JOIN, async |it, call| it.join_for_peer(call).await);
        role.serve(&new, markers::END, async |it, call| it.end_for_peer(call).await);
        role.serve(&new, hanging::OWNED, async |it, call| it.owned(call).await);
        role.serve(&new, hanging::ABORT, async |it, call| it.abort_by_producer(call).await);
        role.serve(&new, FIND_HANGING, async |it, ()| it.find_hanging().await);
        new
    }

    /// Serves until it is dropped.
    pub(super) async fn run(self: Rc<Self>) {
        let shared = &self.role.control.shared;
        if shared.is_copy {
            return;
        }
        while shared.config.kafka.is_on() && self.load().await.is_err() {
            sleep(RETRY_AFTER).await;
        }
        let expiration = shared.config.kafka.transactions.id_expiration;
        let mut expire_at = Instant::now();
        loop {
            if self.table.borrow().is_empty() {
                self.has_work.notified().await;
            } else if !self.table.borrow().has_active() {
                let _ = timeout_at(expire_at, self.has_work.notified()).await;
            }
            sleep(TICK).await;
            self.tend_active();
            if Instant::now() >= expire_at {
                expire_at = Instant::now() + EXPIRE_EVERY.min(expiration / 4);
                let before = now().saturating_sub_unsigned(expiration.as_millis() as u64);
                self.remove_rows(self.table.borrow_mut().expire(before, usize::MAX));
            }
        }
    }

    /// Aborts the transactions that have timed out, and stores the rows that are outdated.
    fn tend_active(self: &Rc<Self>) {
        let (active, now) = (self.table.borrow().active(), now());
        for id in active {
            self.change(&id, true, |it| {
                if it.has_timed_out(now) && it.abort(now).is_ok() {
                    info!("aborting the transaction of {}, which has timed out", Excerpt::of(&id));
                }
            });
        }
    }

    fn remove_rows(&self, ids: Vec<Rc<str>>) {
        ids.iter().for_each(|id| _ = self.role.replicated.stage(format!("{KEY}{id}"), None));
    }

    /// Restores the ids, and goes on with the decisions that may not have been carried out. It does so once.
    async fn load(self: &Rc<Self>) -> Result<(), Error> {
        let load = async || {
            self.role.check_port()?;
            self.role.begin().await?;
            let (rows, open) = (self.role.replicated.rows(KEY).await?, self.open_here().await?);
            let mut stored = Vec::new();
            for (id, row) in rows {
                match serde_json::from_slice::<Transaction>(&row) {
                    Ok(transaction) => stored.push((id, transaction)),
                    Err(why) => warn!(
                        "ignoring the row of the transactional id {}: {why}",
                        Excerpt::of(&id)
                    ),
                }
            }
            let by_producer = stored.iter().enumerate().map(|(at, it)| (it.1.producer().id, at));
            let by_producer = foldhash::HashMap::from_iter(by_producer);
            for it in open {
                if let Some(&at) = by_producer.get(&it.producer.id) {
                    stored[at].1.recover(it.producer, (&it.topic, it.partition), it.since);
                }
            }
            // A row that this master has found may be on no other replica yet.
            let replicated = match stored.is_empty() {
                true => Batch::NONE,
                false => self.role.replicated.stage_barrier(),
            };
            for (id, transaction) in stored {
                self.table.borrow_mut().insert(&id, transaction, replicated);
                self.change(&id, false, |_| ());
            }
            self.has_work.notify_one();
            Ok(())
        };
        match self.loaded.initialized() {
            true => Ok(()),
            false => in_time(self.loaded.get_or_try_init(load)).await.map(drop),
        }
    }

    async fn check_coordinator(self: &Rc<Self>, id: &str) -> Result<(), Refusal> {
        if !self.role.coordinates(id) {
            return Err(Refusal::new(
                ResponseError::NotCoordinator,
                "look the coordinator up again",
            ));
        }
        self.load().await.map_err(refusal)
    }

    /// The stored name of an id that this broker coordinates, if the asker may do any of `actions`.
    async fn admit(
        self: &Rc<Self>,
        asker: &Asker,
        id: &str,
        actions: Actions,
    ) -> Result<String, Refusal> {
        let stored = asker.transactional_id(id, actions)?;
        self.check_coordinator(&stored).await.map(|()| stored)
    }

    /// Every change to a transaction goes through here. It gives the batch that has its row. `None` if the
    /// id is unknown.
    fn change<T>(
        self: &Rc<Self>,
        id: &str,
        is_at_leisure: bool,
        change: impl FnOnce(&mut Transaction) -> T,
    ) -> Option<(T, Batch)> {
        let mut table = self.table.borrow_mut();
        let entry = table.get_mut(id)?;
        let outcome = change(&mut entry.transaction);
        if let Some(row) = entry.transaction.take_row(is_at_leisure) {
            entry.batch = self.role.replicated.stage(format!("{KEY}{id}"), Some(row));
        }
        if let Some(ending) = entry.transaction.ending().filter(|_| entry.finished.is_none()) {
            let task = Rc::clone(self).carry_out(id.into(), ending.clone(), entry.batch);
            entry.finished = Some(Rc::default());
            tokio::task::spawn_local(task);
        }
        let batch = entry.batch;
        if table.note_activity(id) {
            self.has_work.notify_one();
        }
        Some((outcome, batch))
    }

    /// Ends once the id has no decision to carry out, or after a while.
    async fn await_markers(&self, id: &str) {
        let finished = self.table.borrow_mut().get_mut(id).and_then(|it| it.finished.clone());
        if let Some(finished) = finished {
            let _ = timeout(TIMEOUT / 2, finished.notified()).await;
        }
    }

    /// Makes a producer's change, and ends once it is stored. One that comes while the markers of the last
    /// transaction are being stored waits for them, where Kafka has the client back off.
    async fn request<T>(
        self: &Rc<Self>,
        id: &str,
        change: impl Fn(&mut Transaction) -> Result<T, ResponseError>,
    ) -> Result<T, Refusal> {
        let mut changed = self.change(id, false, &change);
        if matches!(changed, Some((Err(ResponseError::ConcurrentTransactions), _))) {
            self.await_markers(id).await;
            changed = self.change(id, false, &change);
        }
        let (outcome, batch) =
            changed.ok_or_else(|| explained(ResponseError::InvalidProducerIdMapping))?;
        if outcome.as_ref().is_err_and(|it| *it == ResponseError::ConcurrentTransactions) {
            return Err(routine(ResponseError::ConcurrentTransactions));
        }
        self.role.replicated.stored(batch).await.map_err(refusal)?;
        outcome.map_err(explained)
    }
}
