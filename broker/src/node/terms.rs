//! Beginning and ending terms, and reaching the threads of the present one.

use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::replicas::Condition;
use ringmq_replication::{DataPlane, ReplicaState};
use ringmq_store::{
    AppendError, CopyPlan, LogDescriptor, LogId, Now, OpenMode, OsDisk, StoreError,
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::data_plane::DataThreads;
use super::{Node, random};
use crate::term::{Store, Term};
use crate::{StartError, StopError};

/// The report names no more. The log has them all.
const LISTED_SET_ASIDE: usize = 100;
/// How often a change of role looks whether the disk lets it go on.
const DISK_CHECK: Duration = Duration::from_secs(1);
const CHANGING_ROLE: &str =
    "this broker is changing its role, and may or may not keep the message; send it again";

/// What other tasks may know of a term.
pub(super) struct View {
    pub data: DataThreads,
    pub serial: u64,
    pub store_id: Option<u64>,
    /// In the order of their ids, with their classes.
    pub logs: Vec<(LogId, String)>,
    /// The epoch, unless the logs are copies.
    pub leads: Option<u32>,
}

fn is_out_of_space(error: &StartError) -> bool {
    match error {
        StartError::Store(StoreError::Io { cause, .. }) => {
            matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
        }
        StartError::Store(StoreError::Append { cause: refusal, .. }) => {
            matches!(refusal, AppendError::NoSpace(_))
        }
        _ => false,
    }
}

impl Node {
    /// It blocks while the store recovers. Clients are held until they are admitted.
    pub(super) fn begin_term(&self, role: &OpenMode) -> Result<(), StartError> {
        let config = self.config();
        let store = Store::open_as(&OsDisk::ReadWrite, &self.premises.options, role, Now::read())?;
        let all = || store.logs.iter().map(|open| &open.log).chain([&store.catalog]);
        let leads = all().filter(|log| !log.is_copy()).map(|log| log.epoch()).max();
        let stored_epoch = all().map(|log| log.epoch_history().last_epoch()).max().unwrap_or(0);
        let is_exposed = !self.syncs_every_write();
        self.record(|standing| {
            standing.epoch = standing.epoch.max(stored_epoch).max(leads.unwrap_or(0));
            standing.is_exposed = is_exposed;
            standing.is_whole |= leads.is_some();
            standing.is_seeding &= leads.is_none();
            standing.was_slave &= leads.is_none();
            standing.has_own_tail |= leads.is_some();
        })?;
        let class_of = |class: usize| config.storage_classes[class].name.clone();
        let logs = store.logs.iter().map(|open| (open.log.id(), class_of(open.class)));
        let logs = [(LogId::CATALOG, String::new())].into_iter().chain(logs).collect();
        let store_id = store.id;
        let term = Term::begin(&self.premises, self.ties.clone(), store, self.mode())?;
        let data = DataThreads(Arc::clone(&term.shared));
        self.view.replace(Some(Rc::new(View { data, serial: random(), store_id, logs, leads })));
        self.term.replace(Some(term));
        Ok(())
    }

    /// Closing the store would wait for a hung disk with no client served. So until the disk is
    /// back the term stays, out of its role, and a deposed master passes its clients on.
    pub(super) async fn await_disk(self: &Rc<Self>) {
        let Some(view) = self.view().filter(|_| !self.ties.disks.is_responsive()) else {
            return;
        };
        self.report_change_of_role();
        self.report.send_modify(|report| report.broker_id = self.slave_id());
        view.data.leave_group(CHANGING_ROLE.into()).await;
        if view.leads.is_some() && self.pulses.is_some() {
            self.clients.hold();
            self.clients.start_tunnelling();
            view.data.hand_off_clients().await;
            self.admit_clients();
        }
        let is_back = || timeout(DISK_CHECK, self.ties.disks.until_responsive());
        while !self.is_stopping.get() && is_back().await.is_err() {}
    }

    fn report_change_of_role(&self) {
        self.report.send_modify(|report| {
            (report.is_leading, report.source, report.replicas) = (false, None, Vec::new());
            report.refusal = Some("this broker is changing its role".into());
        });
    }

    pub(super) async fn change_term(
        self: &Rc<Self>,
        role: &OpenMode,
        adoption: Option<&CopyPlan>,
    ) -> Result<(), StopError> {
        self.report_change_of_role();
        self.clients.hold();
        self.conflict.take();
        let mut cursors = Vec::new();
        if let Some(view) = self.view.take() {
            if let Some(epoch) = view.leads {
                info!("no longer the master of epoch {epoch}");
            }
            view.data.leave_group(CHANGING_ROLE.into()).await;
            view.data.hand_off_clients().await;
            for &(id, _) in &view.logs {
                cursors.push((id, view.data.local_offsets(id).await));
            }
        }
        if let Some(term) = self.term.take() {
            match term.end(true).await {
                // All that was acknowledged is synced by then.
                Err(StopError::Unsynced(AppendError::NoSpace(why))) => {
                    warn!("closed the store without its last offsets: {why}")
                }
                ended => ended?,
            }
        }
        while let Err(error) = self.reopen(role, adoption) {
            if !is_out_of_space(&error) || self.is_stopping.get() {
                return Err(error.into());
            }
            self.feel(Condition::Unfit);
            self.have_problem(format!("waiting for space to reopen the store: {error}"));
            sleep(DISK_CHECK).await;
        }
        let view = self.view().expect("it has just begun");
        for (id, cursors) in cursors {
            view.data.raise_offsets(id, cursors);
        }
        Ok(())
    }

    /// It blocks, and can be repeated after an error.
    fn reopen(&self, role: &OpenMode, adoption: Option<&CopyPlan>) -> Result<(), StartError> {
        if let Some(adoption) = adoption {
            let files =
                adoption.prepare_store(&OsDisk::ReadWrite, &self.premises.options, Now::read())?;
            self.report.send_modify(|report| {
                report.set_aside.extend(files.iter().map(|path| path.display().to_string()));
                report.set_aside.drain(..report.set_aside.len().saturating_sub(LISTED_SET_ASIDE));
            });
        }
        self.begin_term(role)
    }

    pub(super) async fn end_last_term(&self) -> Result<(), StopError> {
        self.report.send_modify(|report| report.refusal = Some("the broker is stopping".into()));
        self.view.take();
        let Some(term) = self.term.take() else {
            return Ok(());
        };
        term.end(false).await?;
        Ok(self.record(|standing| standing.is_exposed = false).map_err(StartError::from)?)
    }

    pub(super) async fn stop_copying(&self) {
        if let Some(view) = self.view().filter(|view| view.leads.is_none()) {
            view.data.stop_copying().await;
            self.report.send_modify(|report| report.source = None);
        }
    }

    /// `None` if the term has ended meanwhile.
    pub(super) async fn survey(&self, view: &View) -> Option<ReplicaState> {
        let ask = |(id, _): &(LogId, _)| view.data.epoch_history(*id);
        let asked: Vec<_> = view.logs.iter().map(ask).collect();
        let mut logs = Vec::new();
        for ((id, class), epoch_history) in view.logs.iter().cloned().zip(asked) {
            logs.push(LogDescriptor { id, class, epoch_history: epoch_history.await? });
        }
        Some(ReplicaState {
            identity: self.identity(),
            term: view.serial,
            store_id: view.store_id,
            epoch: self.ledger.borrow().get().epoch,
            is_leading: view.leads.is_some(),
            mode: self.mode(),
            logs,
        })
    }
}
