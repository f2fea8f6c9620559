//! One run of a broker: its store, and what it has heard from the controller.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use fastrand::Rng;
use ringmq_cluster::replicas::{
    Change, Condition, Proposal, ReplicaHeartbeat, ReplicaId, ReplicationMode, SyncStateSet,
};
use ringmq_replication::{Identity, MetadataFile};
use ringmq_store::{AppendError, Class, Disk, OpenMode, Store, StoreError, StoreOptions};

use crate::controller::BROKER_NAME;
use crate::disk::SimDisk;
use crate::driver::{Driver, Waiter};
use crate::env::{Env, Flaw, LOGS, millis};

pub const ROOT: &str = "/store";
pub const LOG_FOLDER: &str = "/store/commitlog";
const CLASS: &str = "default";

/// What an operator has asked of a broker.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Stop,
    Promote,
    Seize,
    HandOver(ReplicaId),
}

pub struct Process {
    pub host: usize,
    pub disk: SimDisk,
    /// The disk's count of faults when the process began.
    pub earlier_faults: u64,
    pub options: StoreOptions,
    pub incarnation: u64,
    pub ledger: MetadataFile<SimDisk>,
    /// In the order of their ids. Empty while the store is closed.
    pub drivers: Vec<Driver>,
    pub store_id: Option<u64>,
    /// `None` from when the store begins to close.
    pub term: Option<u64>,
    pub leading: Option<u32>,
    /// Fixed roles: how many handshakes of slaves have begun, and how many have ended.
    pub handshakes: (u64, u64),
    pub order: Option<Order>,
    pub roster: Option<SyncStateSet>,
    pub dead: BTreeSet<ReplicaId>,
    pub controlled_until: Instant,
    pub condition: Condition,
    pub proposal: Option<Proposal>,
    /// Of a slave: the host that it follows, and when it last heard from there.
    pub followed: Option<(usize, Instant)>,
    /// Rises when the master asks for a survey, which ends the attempt to follow it.
    pub followings: u64,
    last_pulse: Option<(Instant, Condition, Option<Proposal>)>,
}

pub fn blank_disk(rng: &mut Rng) -> SimDisk {
    let disk = SimDisk::new(rng.fork());
    disk.machine().reads_are_sound = true;
    disk.create_folder(Path::new(ROOT)).and_then(|()| disk.sync_folder(Path::new("/"))).unwrap();
    disk
}

pub fn host_at(address: &str) -> usize {
    address.strip_prefix("host-").unwrap().parse().unwrap()
}

pub fn barred() -> AppendError {
    AppendError::Fenced("it takes no writes now".into())
}

impl Process {
    pub fn start(host: usize, env: &mut Env) -> Result<Self, StoreError> {
        let (disk, flush) = (env.hosts[host].disk.clone(), env.hosts[host].flush);
        let options = StoreOptions {
            root: ROOT.into(),
            log_folders: vec![LOG_FOLDER.into()],
            classes: vec![Class { name: CLASS.into(), flush, max_bytes: None }],
            logs_per_class: Some(LOGS as u16 - 1),
            threads: 1,
            largest_segment: env.hosts[host].largest_segment,
            largest_append: 1 << 20,
            index_keys: true,
            fresh_id: env.rng.u64(..),
        };
        let earlier_faults = disk.machine().faults;
        Ok(Self {
            earlier_faults,
            ledger: MetadataFile::open(&disk, &options.root, ReplicaId(env.rng.u64(1..)))?,
            host,
            disk,
            options,
            incarnation: env.rng.u64(..),
            drivers: Vec::new(),
            store_id: None,
            term: None,
            leading: None,
            handshakes: (0, 0),
            order: None,
            roster: None,
            dead: BTreeSet::new(),
            controlled_until: env.now,
            condition: Condition::Fit,
            proposal: None,
            followed: None,
            followings: 0,
            last_pulse: None,
        })
    }

    pub fn identity(&self) -> Identity {
        let address = format!("host-{}", self.host);
        Identity {
            cluster: "cluster".into(),
            broker_name: BROKER_NAME.into(),
            id: self.ledger.get().id,
            broker_id: self.host as u64,
            ha_address: address.clone(),
            address,
        }
    }

    pub fn open(&mut self, role: &OpenMode, env: &mut Env) -> Result<(), StoreError> {
        let now = env.clock_of(self.host);
        let store = Store::<_, Waiter>::open_as(&self.disk, &self.options, role, now)?;
        for tail in std::mem::take(&mut env.hosts[self.host].tails) {
            if tail.check(&self.disk) {
                env.count(self.host, "tail set aside");
            }
        }
        let others = store.logs.into_iter().map(|open| (open.log, CLASS));
        for (mut log, class) in std::iter::once((store.catalog, "")).chain(others) {
            match env.setup.mode {
                _ if log.is_copy() && env.has_flaw(Flaw::ShowsUnconfirmed) => {}
                ReplicationMode::Controller => log.await_confirmations(true),
                ReplicationMode::Sync if !log.is_copy() => log.await_confirmations(false),
                _ => {}
            }
            env.note(
                self.host,
                format_args!("{role:?} of log {}: {:?}", log.id(), log.epoch_history()),
            );
            let history = &mut env.histories[log.id().index()];
            if !log.is_copy() && log.epoch() > history.epoch {
                history.epoch = log.epoch();
                history.check_whole(&log.epoch_history());
            }
            log.set_fence(Some(barred()));
            self.drivers.push(Driver::new(self.host, self.ledger.get().id, log, class, env));
        }
        let leads =
            self.drivers.iter().filter(|it| !it.log.is_copy()).map(|it| it.log.epoch()).max();
        let stored = self.drivers.iter().map(|driver| driver.log.epoch_history().last_epoch());
        let highest = stored.chain(leads).max().unwrap();
        self.ledger.change(|standing| standing.epoch = standing.epoch.max(highest))?;
        (self.store_id, self.term, self.leading) = (store.id, Some(env.rng.u64(..)), leads);
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.drivers.iter().any(|driver| driver.log.failure().is_some())
    }

    pub fn drop_sources(&mut self) {
        for driver in &mut self.drivers {
            driver.links.source().into_iter().for_each(|link| driver.unlink(link));
        }
    }

    pub fn begin_closing(&mut self, env: &mut Env) {
        (self.term, self.leading) = (None, None);
        for driver in &mut self.drivers {
            while let Some(&link) = driver.sockets.keys().next() {
                driver.unlink(link);
            }
            driver.links = ringmq_replication::Links::new(env.setup.patience);
            driver.log.set_fence(Some(barred()));
            driver.log.abandon_unconfirmed(&barred());
            driver.log.close();
            driver.poll(env);
        }
    }

    /// Tells the judge of losses what this host has.
    pub fn declare_holding(&self, env: &mut Env) {
        let (holding, standing) = (&mut env.hosts[self.host].holding, self.ledger.get());
        (holding.id, holding.is_seeding) = (standing.id, standing.is_seeding);
        for Driver { log, .. } in &self.drivers {
            holding.logs[log.id().index()] = (log.epoch_history(), log.synced_to());
        }
    }

    pub fn talk_to_controller(&mut self, env: &mut Env) {
        for view in env.controller.take_answers(self.host, env.now) {
            let version =
                |roster: &Option<SyncStateSet>| roster.as_ref().map(|roster| roster.version);
            if view.is_leader {
                (self.dead, self.controlled_until) = (view.dead, env.now + millis(1000));
            }
            if version(&view.sync_state_set) > version(&self.roster) {
                self.roster = view.sync_state_set;
            }
        }
        if let Some((_, heard_at)) = &mut self.followed {
            let sources = self.drivers.iter().map(|it| it.links.progress(&it.log).source);
            let heard = sources.flatten().filter(|source| source.end.is_some());
            *heard_at = heard.map(|source| source.heard_at).fold(*heard_at, Instant::max);
        }
        let condition = match self.followed {
            _ if self.order == Some(Order::Stop) || self.has_failed() => Condition::Unfit,
            Some((_, heard_at)) if env.now - heard_at >= millis(1500) => Condition::Orphaned,
            _ => self.condition,
        };
        let is_told = |(at, told, proposed): &(Instant, _, _)| {
            env.now < *at + millis(200) && *told == condition && *proposed == self.proposal
        };
        if !self.last_pulse.as_ref().is_some_and(is_told) {
            self.last_pulse = Some((env.now, condition, self.proposal.clone()));
            self.pulse(condition, env);
        }
    }

    fn pulse(&self, condition: Condition, env: &mut Env) {
        if let Some(Proposal { version, change: Change::InSync(set) }) = &self.proposal {
            env.hosts[self.host].holding.proposals.insert((*version, set.clone()));
        }
        let Identity { cluster, broker_name, id, address, ha_address, .. } = self.identity();
        let pulse = ReplicaHeartbeat {
            cluster,
            broker_name,
            id,
            incarnation: self.incarnation,
            address,
            ha_address,
            highest_epoch: self.ledger.get().epoch,
            is_whole: self.ledger.get().is_whole,
            condition,
            min_in_sync: env.setup.least,
            timeout_millis: 1800,
            proposal: self.proposal.clone(),
            ..ReplicaHeartbeat::default()
        };
        env.controller.send(self.host, pulse, &mut env.network);
    }
}
