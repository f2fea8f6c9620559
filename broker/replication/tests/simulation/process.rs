//! The store of one run of a broker, and the drivers of its logs.

use std::path::PathBuf;

use ringmq_cluster::replicas::{ReplicaId, ReplicationMode};
use ringmq_store::{AppendError, Class, CopyPlan, EpochHistory, LogId, OpenMode};
use ringmq_store::{Store, StoreError, StoreOptions};

use crate::disk::SimDisk;
use crate::driver::{Driver, Waiter};
use crate::env::{CLASS, Env, Flaw, LOGS, ROOT};
use crate::tails::{LOG_FOLDER, Tail};

pub struct Process {
    pub host: usize,
    pub id: ReplicaId,
    pub disk: SimDisk,
    options: StoreOptions,
    /// In the order of their ids. Empty while the store is closed.
    pub drivers: Vec<Driver>,
    /// How many store sessions have begun.
    pub sessions: u64,
    /// The logs as they were when the store was last closed.
    closed: Vec<(LogId, EpochHistory)>,
    /// A handshake's task is being polled.
    pub is_answering: bool,
    is_end_counted: bool,
}

impl Process {
    pub fn new(host: usize, id: ReplicaId, env: &mut Env) -> Self {
        let options = StoreOptions {
            root: ROOT.into(),
            log_folders: vec![LOG_FOLDER.into()],
            classes: vec![Class {
                name: CLASS.into(),
                flush: env.hosts[host].flush,
                max_bytes: None,
            }],
            logs_per_class: Some(LOGS as u16 - 1),
            threads: 1,
            largest_segment: env.hosts[host].largest_segment,
            largest_append: 1 << 20,
            index_keys: true,
            fresh_id: env.rng.u64(..),
        };
        Self {
            host,
            id,
            disk: env.hosts[host].disk.clone(),
            options,
            drivers: Vec::new(),
            sessions: 0,
            closed: Vec::new(),
            is_answering: false,
            is_end_counted: false,
        }
    }

    /// Counts `event` if the process has just ended inside an operation of its disk.
    pub fn count_end(&mut self, event: &'static str, env: &mut Env) {
        if self.disk.machine().stopped && !std::mem::replace(&mut self.is_end_counted, true) {
            env.count(self.host, event);
        }
    }

    pub fn adopt(&self, plan: &CopyPlan, env: &mut Env) -> Result<Vec<PathBuf>, StoreError> {
        let host = self.host;
        for model in &plan.logs {
            let (id, model) = (model.id, &model.epoch_history);
            let Some((_, own)) = self.closed.iter().find(|(log, _)| *log == id) else { continue };
            let alignment = own.alignment_with(model);
            env.note(host, format_args!("log {id} takes {alignment:?} for {model:?}"));
            env.hosts[host].tails.extend(alignment.cut.map(|at| Tail::read(&self.disk, id, at)));
            if alignment.restart.is_some() && own.start < own.end {
                env.count(host, "copy restarted");
            }
        }
        if !env.is_calm && env.one_in(4) {
            self.disk.machine().fuse = Some(env.rng.u32(1..250));
        }
        plan.prepare_store(&self.disk, &self.options, env.clock_of(host))
    }

    pub fn open(
        &self,
        role: &OpenMode,
        env: &mut Env,
    ) -> Result<Store<SimDisk, Waiter>, StoreError> {
        env.note(self.host, format_args!("opens its store to {role:?}"));
        let store = Store::open_as(&self.disk, &self.options, role, env.clock_of(self.host))?;
        env.hosts[self.host].open_logs = store.logs.iter().map(|open| open.log.id()).collect();
        for tail in std::mem::take(&mut env.hosts[self.host].tails) {
            if tail.check(&self.disk) {
                env.count(self.host, "tail set aside");
            }
        }
        Ok(store)
    }

    /// Returns the number of the store session.
    pub fn start_drivers(
        &mut self,
        store: Store<SimDisk, Waiter>,
        mode: ReplicationMode,
        env: &mut Env,
    ) -> u64 {
        for mut log in [store.catalog].into_iter().chain(store.logs.into_iter().map(|it| it.log)) {
            if !(log.is_copy() && env.has_flaw(Flaw::ShowsUnconfirmed)) {
                ringmq_replication::apply_mode(&mut log, mode);
            }
            env.note(self.host, format_args!("log {}: {:?}", log.id(), log.epoch_history()));
            let history = &mut env.histories[log.id().index()];
            if !log.is_copy() && log.epoch() > history.epoch {
                history.epoch = log.epoch();
                history.check_whole(&log.epoch_history());
            }
            self.drivers.push(Driver::new(self.host, self.id, log, env));
        }
        self.sessions += 1;
        self.sessions
    }

    /// Ends the store session, once every log has closed.
    pub fn drop_drivers(&mut self, env: &mut Env) -> Result<(), AppendError> {
        self.declare_logs(env);
        self.closed = self.drivers.iter().map(|it| (it.log.id(), it.log.epoch_history())).collect();
        self.drivers.drain(..).try_for_each(|driver| driver.log.closed().unwrap())
    }

    pub fn has_failed(&self) -> bool {
        self.drivers.iter().any(|driver| driver.log.failure().is_some())
    }

    /// Tells the judge of losses what the open logs have.
    pub fn declare_logs(&self, env: &mut Env) {
        for Driver { log, .. } in &self.drivers {
            env.hosts[self.host].holding.logs[log.id().index()] =
                (log.epoch_history(), log.synced_to());
        }
    }
}
