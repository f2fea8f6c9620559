//! What surrounds the brokers in one seed: time, chance, the network, and the clients' memory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq_cluster::replicas::{ReplicaId, ReplicationMode};
use ringmq_config::{BrokerConfig, BrokerRole, FlushDiskType};
use ringmq_replication::LinkTimeouts;
use ringmq_store::{Disk, Flush, LogId, Now};

use crate::controller::{BROKER_NAME, Controller};
use crate::disk::SimDisk;
use crate::history::History;
use crate::holding::Holding;
use crate::network::Network;
use crate::tails::Tail;

pub const LOGS: usize = 3;
pub const ROOT: &str = "/store";
pub const CLASS: &str = "default";

/// How often each kind of event has happened.
pub type Counts = BTreeMap<&'static str, u64>;

/// A rule that the brokers break, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    AcknowledgesEarly,
    StopsWaitingBeforeTheRemoval,
    ProposesWhoIsNotCaughtUp,
    ShowsUnconfirmed,
    AlwaysWhole,
    WholeOnceLinked,
    NeverFetchesBack,
    AnswersWhileCopying,
    ForgetsItsReplicas,
}

#[derive(Debug)]
pub struct Setup {
    pub mode: ReplicationMode,
    pub hosts: usize,
    /// With the master: `minInSyncReplicas` under a controller, and otherwise `inSyncReplicas`.
    pub least: usize,
    /// `minInSyncReplicas` is not written, so `least` holds once two replicas have been in sync.
    pub is_least_default: bool,
    pub all_acknowledge: bool,
    pub timeouts: LinkTimeouts,
    pub flaw: Option<Flaw>,
}

/// What outlives a broker's process.
pub struct Host {
    pub disk: SimDisk,
    pub flush: Flush,
    pub largest_segment: u64,
    pub clock_skew: i64,
    pub slow_until: Instant,
    /// Its disk is full, or gives errors, until then.
    pub ailing_until: Instant,
    /// As of when its store was last open.
    pub holding: Holding,
    /// What a copy plan has begun to cut.
    pub tails: Vec<Tail>,
    /// The logs of messages that its store was last opened with.
    pub open_logs: Vec<LogId>,
    pub config: BrokerConfig,
    /// Its broker id in the routes.
    pub listed_as: Option<u64>,
}

pub struct Env {
    pub rng: Rng,
    pub began: Instant,
    pub now: Instant,
    pub setup: Setup,
    pub hosts: Vec<Host>,
    pub network: Network,
    pub controller: Controller,
    /// By log id.
    pub histories: [History; LOGS],
    /// Fixed roles: the host that the name servers list as the master, and its first epoch.
    pub appointed: (usize, u32),
    /// The controller has committed an in-sync set of two or more.
    pub was_replicated: bool,
    pub is_calm: bool,
    /// Something has just changed, which makes it a good moment for a fault.
    pub is_ripe: bool,
    /// A replica whose logs lack their beginnings leads, by force or since no other has them.
    pub is_maimed: bool,
    pub counts: Counts,
    pub verbose: bool,
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn blank_disk(rng: &mut Rng) -> SimDisk {
    let disk = SimDisk::new(rng.fork());
    disk.machine().reads_are_sound = true;
    disk.create_folder(Path::new(ROOT)).and_then(|()| disk.sync_folder(Path::new("/"))).unwrap();
    disk
}

pub fn host_at(address: &str) -> usize {
    address.strip_prefix("host-").unwrap().split(':').next().unwrap().parse().unwrap()
}

impl Setup {
    /// With fixed roles, host 0 is the master.
    fn config(&self, host: usize, flush: Flush) -> BrokerConfig {
        let mut config = BrokerConfig {
            broker_name: BROKER_NAME.into(),
            broker_id: host as u64,
            broker_ip1: format!("host-{host}"),
            ..BrokerConfig::dev(ROOT.as_ref(), 10911, ([127, 0, 0, 1], 9876).into())
        };
        let claims_sync = flush == Flush::Sync || self.flaw == Some(Flaw::AlwaysWhole);
        config.storage_classes[0].name = CLASS.into();
        config.storage_classes[0].flush_disk_type =
            if claims_sync { FlushDiskType::Sync } else { FlushDiskType::Async };
        let settings = &mut config.replication;
        settings.controller_mode = self.mode == ReplicationMode::Controller;
        settings.role = match self.mode {
            _ if host > 0 => BrokerRole::Slave,
            ReplicationMode::Sync => BrokerRole::SyncMaster,
            _ => BrokerRole::AsyncMaster,
        };
        (settings.in_sync_replicas, settings.all_ack) = (self.least, self.all_acknowledge);
        settings.min_in_sync_replicas = match self.is_least_default {
            true => (self.flaw == Some(Flaw::ForgetsItsReplicas)).then_some(1),
            false => Some(self.least),
        };
        (settings.slave_timeout, settings.heartbeat_timeout) = (millis(1000), millis(1800));
        config
    }

    fn new(rng: &mut Rng, flaw: Option<Flaw>) -> Self {
        use ReplicationMode::{Async, Controller, Sync};
        let mode = rng.choice([Controller, Controller, Controller, Sync, Sync, Async]).unwrap();
        let mode = match flaw {
            Some(Flaw::AnswersWhileCopying) => Sync,
            Some(_) => Controller,
            None => mode,
        };
        let hosts = rng.choice([2, 3, 3, 3, 3, 4]).unwrap();
        let least = rng.choice([if mode == Controller { 1 } else { 2 }, 2, 2, 2, 2, 3]).unwrap();
        let timeouts = LinkTimeouts {
            lag: (mode == Controller || rng.bool()).then_some(millis(1500)),
            gap: rng.choice([20_000, 256 << 20]).unwrap(),
            silence: millis(rng.choice([2000, 5000]).unwrap()),
            catch_up_rate: rng.choice([50_000, 50 << 20]).unwrap(),
        };
        let (least, variant) = (least.min(hosts), rng.u8(..4));
        let (all_acknowledge, is_least_default) =
            (variant == 0, mode == Controller && least == 2 && variant > 0);
        Self { mode, hosts, least, is_least_default, all_acknowledge, timeouts, flaw }
    }
}

impl Env {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let setup = Setup::new(&mut rng, flaw);
        let synced_in_four = rng.choice([0, 0, 0, 2, 4]).unwrap();
        let host = |index| {
            let flush = match rng.u8(..4) < synced_in_four {
                true => Flush::Sync,
                false => Flush::Async(millis(rng.choice([50, 500, 3000, 3000]).unwrap())),
            };
            Host {
                disk: blank_disk(&mut rng),
                flush,
                largest_segment: 16 << rng.choice([10, 10, 11, 12]).unwrap(),
                clock_skew: rng.i64(-1500..1500),
                slow_until: now,
                ailing_until: now,
                holding: Holding::default(),
                tails: Vec::new(),
                open_logs: Vec::new(),
                config: setup.config(index, flush),
                listed_as: None,
            }
        };
        Self {
            hosts: (0..setup.hosts).map(host).collect(),
            network: Network::new(setup.hosts + 1, rng.fork(), now),
            controller: Controller::new(setup.hosts, rng.fork(), now),
            histories: Default::default(),
            appointed: (0, 0),
            was_replicated: false,
            is_calm: false,
            is_ripe: false,
            is_maimed: false,
            counts: Counts::new(),
            verbose: false,
            began: now,
            now,
            setup,
            rng,
        }
    }

    pub fn is_controlled(&self) -> bool {
        self.setup.mode == ReplicationMode::Controller
    }

    /// How many replicas must have what is acknowledged now.
    pub fn promised_copies(&self) -> usize {
        let is_light = self.setup.is_least_default && !self.was_replicated;
        if is_light || self.setup.mode == ReplicationMode::Async { 1 } else { self.setup.least }
    }

    pub fn has_flaw(&self, flaw: Flaw) -> bool {
        self.setup.flaw == Some(flaw)
    }

    pub fn clock_of(&self, host: usize) -> Now {
        let passed = (self.now - self.began).as_millis() as i64;
        let unix_millis = 1_800_000_000_000 + passed + self.hosts[host].clock_skew;
        Now { instant: self.now, unix_millis }
    }

    pub fn new_id(&mut self) -> ReplicaId {
        ReplicaId(self.rng.u64(1..))
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    /// A time below one of these, in milliseconds.
    pub fn some_time(&mut self, bounds: &[u64]) -> Duration {
        let bound = *self.rng.choice(bounds).unwrap();
        millis(self.rng.u64(..bound))
    }

    pub fn note(&self, host: usize, event: impl Display) {
        if self.verbose {
            println!("{:>6} host {host}: {event}", (self.now - self.began).as_millis());
        }
    }

    pub fn count(&mut self, host: usize, event: &'static str) {
        self.note(host, event);
        self.tally(event);
        self.is_ripe |= self.one_in(6);
    }

    /// For what is too frequent to print.
    pub fn tally(&mut self, event: &'static str) {
        *self.counts.entry(event).or_default() += 1;
    }
}
