//! Beginning and ending store sessions: the order of the steps in a change of role.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use ringmq_cluster::replicas::Condition;
use ringmq_config::FlushDiskType;
use ringmq_store::{AppendError, CopyPlan, LogId, OpenMode, StoreError};
use tracing::{info, warn};

use super::Replica;
use crate::role::{Master, Role};
use crate::{DataPlane, Host, StopError, StoreSession};

/// The report names no more files of tails that were set aside. The log has them all.
const LISTED_SET_ASIDE: usize = 100;
/// How often a change of role checks whether the disk lets it go on.
const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

fn is_out_of_space(error: &StoreError) -> bool {
    match error {
        StoreError::Io { cause, .. } => {
            matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
        }
        StoreError::Append { cause: refusal, .. } => matches!(refusal, AppendError::NoSpace(_)),
        _ => false,
    }
}

impl<H: Host> Replica<H> {
    /// Opens the store to lead in `epoch`, or else as a copy, after the copy plan if there is one.
    /// It blocks, and can be repeated after an error. Clients are held until they are admitted.
    pub(super) fn begin_session(
        &self,
        epoch: Option<u32>,
        plan: Option<&CopyPlan>,
    ) -> Result<(), H::Error> {
        let mut logs = Vec::new();
        if let Some(plan) = plan {
            let files = self.host.adopt(plan)?;
            self.report.send_modify(|report| {
                report.set_aside.extend(files.iter().map(|path| path.display().to_string()));
                report.set_aside.drain(..report.set_aside.len().saturating_sub(LISTED_SET_ASIDE));
            });
            logs.extend(plan.logs.iter().map(|log| (log.id, log.class.clone())));
        }
        let role = epoch.map_or(OpenMode::Copy { logs }, |epoch| OpenMode::Lead { epoch });
        let (store, classes) = (self.host.open_store(&role)?, &self.config().storage_classes);
        let all = || store.logs.iter().map(|open| &open.log).chain([&store.catalog]);
        let leads = all().filter(|log| !log.is_copy()).map(|log| log.epoch()).max();
        let stored_epoch = all().map(|log| log.epoch_history().last_epoch()).max().unwrap_or(0);
        self.record(|metadata| {
            metadata.epoch = metadata.epoch.max(stored_epoch).max(leads.unwrap_or(0));
            metadata.is_exposed =
                classes.iter().any(|it| it.flush_disk_type != FlushDiskType::Sync);
            metadata.is_whole |= leads.is_some();
            metadata.is_seeding &= leads.is_none();
            metadata.was_slave &= leads.is_none();
            metadata.has_own_tail |= leads.is_some();
        })?;
        let logs = store.logs.iter().map(|open| (open.log.id(), classes[open.class].name.clone()));
        let logs = [(LogId::CATALOG, String::new())].into_iter().chain(logs).collect();
        let (store_id, id, source) = (store.id, self.host.random(), None.into());
        let data = self.host.start_threads(store, self.mode())?;
        let session = StoreSession { data, leads, store_id, id, logs, source };
        self.session.replace(Some(Rc::new(session)));
        if leads.is_some() {
            self.role.replace(Role::Master(Master::default()));
        }
        Ok(())
    }

    /// Closing the store would wait for a hung disk with no client served. So until the disk is
    /// back the session stays, out of its role, and a deposed master passes its clients on.
    pub(super) async fn await_disk(&self) {
        let Some(session) = self.session().filter(|_| !self.host.is_disk_responsive()) else {
            return;
        };
        let refusal = self.leave_role();
        self.report.send_modify(|report| report.broker_id = self.slave_id());
        session.data.leave_group(refusal).await;
        if session.leads.is_some() && self.controllers.is_some() {
            self.admission.hold_for_tunnel(self.host.now());
            session.data.hand_off_clients().await;
            self.admit_clients();
        }
        let is_back = || self.within(DISK_CHECK_INTERVAL, self.host.until_disk_responsive());
        while !self.is_asked_to_stop.get() && is_back().await.is_none() {}
    }

    /// Returns what the writes in flight are to be answered with.
    fn leave_role(&self) -> String {
        self.report.send_modify(|report| {
            (report.is_leading, report.source, report.replicas) = (false, None, Vec::new());
            report.batch_refusal = None;
        });
        self.set_role(Role::Changing);
        let why = self.write_refusal().unwrap_or_default();
        format!("{why}, and may or may not keep the message; send it again")
    }

    /// Ends the session, and begins another as [`Replica::begin_session`] does.
    pub(super) async fn change_session(
        &self,
        epoch: Option<u32>,
        plan: Option<&CopyPlan>,
    ) -> Result<(), StopError<H::Error>> {
        let (refusal, mut offsets) = (self.leave_role(), Vec::new());
        self.admission.set_open(false);
        if let Some(session) = self.session.take() {
            if let Some(epoch) = session.leads {
                info!("no longer the master of epoch {epoch}");
            }
            session.data.leave_group(refusal).await;
            session.data.hand_off_clients().await;
            for &(log, _) in &session.logs {
                offsets.push((log, session.data.local_offsets(log).await));
            }
            drop(session);
            match self.host.stop_threads(true).await {
                // All that was acknowledged is synced by then.
                Err(StopError::Unsynced(AppendError::NoSpace(why))) => {
                    warn!("closed the store without its last offsets: {why}")
                }
                stopped => stopped?,
            }
        }
        while let Err(error) = self.begin_session(epoch, plan) {
            if !H::store_error(&error).is_some_and(is_out_of_space) || self.is_asked_to_stop.get() {
                return Err(error.into());
            }
            self.set_condition(Condition::Unfit);
            self.report_problem(format!("waiting for space to reopen the store: {error}"));
            self.host.sleep(DISK_CHECK_INTERVAL).await;
        }
        let session = self.session().expect("it has just begun");
        offsets.into_iter().for_each(|(log, offsets)| session.data.raise_offsets(log, offsets));
        Ok(())
    }

    pub(super) async fn end_last_session(&self) -> Result<(), StopError<H::Error>> {
        self.set_role(Role::Stopping);
        if self.session.take().is_none() {
            return Ok(());
        }
        self.host.stop_threads(false).await?;
        Ok(self.record(|metadata| metadata.is_exposed = false).map_err(H::Error::from)?)
    }
}
