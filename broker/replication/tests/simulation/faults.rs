//! What goes wrong, and what operators do meanwhile.

use std::path::Path;

use ringmq_store::check::{Finding, check};
use ringmq_store::{LogId, StoreError};

use crate::env::{Env, Flaw, ROOT, blank_disk};
use crate::running::{Order, declare_holding};
use crate::tails::LOG_FOLDER;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    PowerCut,
    /// The process ends inside one of its next disk operations.
    Fuse,
    /// Every host is killed, or loses its power.
    Blackout,
    Wipe,
    Stop,
    Freeze,
    Partition,
    Isolation,
    SlowNetwork,
    SlowDisk,
    /// One host's network, and the disks of all.
    Congestion,
    FullDisk,
    FailingDisk,
    BrokenLink,
    ControllerDown,
    /// A handover, or in fixed roles a promotion.
    Succession,
}

impl Fault {
    pub const ALL: [Self; 17] = [
        Self::Kill,
        Self::PowerCut,
        Self::Fuse,
        Self::Blackout,
        Self::Wipe,
        Self::Stop,
        Self::Freeze,
        Self::Partition,
        Self::Isolation,
        Self::SlowNetwork,
        Self::SlowDisk,
        Self::Congestion,
        Self::FullDisk,
        Self::FailingDisk,
        Self::BrokenLink,
        Self::ControllerDown,
        Self::Succession,
    ];
}

impl World {
    pub fn inflict(&mut self, fault: Fault) {
        let (master, hosts) = (self.master(), self.slots.len());
        let mut env = self.env();
        let is_aimed = env.has_flaw(Flaw::AnswersWhileCopying);
        let host =
            master.filter(|_| is_aimed || env.rng.bool()).unwrap_or_else(|| env.rng.usize(..hosts));
        let until = env.now + env.some_time(&[500, 4000, 9000]);
        env.note(host, format_args!("{fault:?} until {:?}", until - env.began));
        let (other, is_mutual) = (env.rng.usize(..=hosts), env.rng.bool());
        let (from, to) = if env.rng.bool() { (host, other) } else { (other, host) };
        match fault {
            Fault::Fuse => {
                let fuse = env.rng.u32(1..40);
                env.hosts[host].disk.machine().fuse = Some(fuse);
            }
            Fault::Partition => {
                env.network.block(from, to, until);
                if is_mutual {
                    env.network.block(to, from, until);
                }
            }
            // From the other brokers, and perhaps from the controller.
            Fault::Isolation => (0..hosts + usize::from(is_mutual)).for_each(|peer| {
                env.network.block(host, peer, until);
                env.network.block(peer, host, until);
            }),
            Fault::SlowNetwork => env.network.slow_until[host] = until,
            Fault::SlowDisk => env.hosts[host].slow_until = until,
            Fault::Congestion => {
                env.network.slow_until[host] = until;
                env.hosts.iter_mut().for_each(|host| host.slow_until = until);
            }
            Fault::FullDisk | Fault::FailingDisk => {
                let (room, odds) = (env.rng.u64(..20_000), env.rng.u32(10..200));
                env.hosts[host].ailing_until = until;
                let mut machine = env.hosts[host].disk.machine();
                match fault {
                    Fault::FullDisk => machine.capacity = Some(machine.used() + room),
                    _ => machine.error_odds = Some(odds),
                }
            }
            Fault::BrokenLink => env.network.break_one(),
            Fault::ControllerDown => env.controller.down_until = until,
            _ => {}
        }
        drop(env);
        match fault {
            Fault::Kill => self.crash(host, false),
            Fault::PowerCut => self.crash(host, true),
            Fault::Blackout => (0..hosts).for_each(|at| self.crash((host + at) % hosts, true)),
            Fault::Wipe => self.wipe(host),
            Fault::Freeze => self.slots[host].idle_until = until,
            Fault::Stop => self.order(host, Order::Stop),
            Fault::Succession => self.arrange_succession(master, other % hosts),
            _ => {}
        }
    }

    pub fn order(&mut self, host: usize, order: Order) {
        if let Some(running) = &mut self.slots[host].running {
            running.give(order);
        }
    }

    fn arrange_succession(&mut self, master: Option<usize>, heir: usize) {
        let is_controlled = self.env().is_controlled();
        match master {
            Some(master) if is_controlled => self.order(master, Order::HandOver(heir)),
            _ if !is_controlled => self.order(heir, Order::Promote),
            _ => {}
        }
    }

    pub fn declare_holdings(&self) {
        self.brokers().for_each(|broker| declare_holding(&broker));
    }

    fn end_process(&mut self, host: usize) {
        self.declare_holdings();
        self.slots[host].running = None;
        let mut env = self.env();
        let mut machine = env.hosts[host].disk.machine();
        (machine.stopped, machine.fuse) = (false, None);
        drop(machine);
        let until = env.now + env.some_time(&[50, 50, 1000, 4000, 9000]);
        drop(env);
        self.slots[host].idle_until = until;
    }

    /// A power cut that would take the last copy of something is mostly made a kill.
    pub fn crash(&mut self, host: usize, cuts_power: bool) {
        let running = self.slots[host].running.as_ref().filter(|_| !cuts_power);
        if let Some(channel) = running.and_then(|running| running.channel.as_ref()) {
            let (heartbeat, env) = (channel.heartbeat.borrow(), &mut *self.env());
            env.controller.hang_up(heartbeat.id, heartbeat.incarnation, env.now);
        }
        self.end_process(host);
        let mut env = self.env();
        let left = env.hosts[host].holding.without_power();
        if cuts_power && (!env.would_lose(host, &left) || env.one_in(4)) {
            env.count(host, "power cut");
            env.hosts[host].disk.machine().cut_power();
            env.reduce(host, left);
            // Nobody is told that its connections have ended.
            let until = self.slots[host].idle_until;
            (0..self.slots.len()).for_each(|peer| env.network.block(host, peer, until));
        } else {
            env.count(host, "kill");
        }
        if env.one_in(4) {
            let damage = |found: &Finding| matches!(found, Finding::Damage(_));
            let found = findings(host, &env).into_iter().find(damage);
            assert_eq!(found, None, "a crash has left host {host} in need of a repair");
        }
    }

    /// The master of fixed roles keeps its disk: without one it would found another store.
    fn wipe(&mut self, host: usize) {
        self.declare_holdings();
        let mut env = self.env();
        let left = env.hosts[host].holding.wiped();
        let is_master = !env.is_controlled() && env.appointed.0 == host;
        if is_master || env.would_lose(host, &left) && !env.one_in(4) {
            return;
        }
        drop(env);
        self.end_process(host);
        let env = &mut *self.env();
        env.count(host, "disk wiped");
        // For the same reason, a former master is started as a slave.
        env.hosts[host].config.broker_id = env.hosts[host].config.broker_id.max(1);
        (env.hosts[host].disk, env.hosts[host].tails) = (blank_disk(&mut env.rng), Vec::new());
        env.reduce(host, left);
    }

    pub fn stopped_cleanly(&mut self, host: usize) {
        self.end_process(host);
        let mut env = self.env();
        env.count(host, "clean stop");
        let mut found = findings(host, &env);
        // An index that a fault has kept from being written is made at the next start.
        let has_ailed = env.hosts[host].disk.machine().faults > 0;
        found.retain(|it| !(has_ailed && matches!(it, Finding::Index { .. })));
        // A copy opens a log, and erases its torn tail, only once log 0 or its master has listed it.
        let is_open = |path: &Path| {
            let mut open = env.hosts[host].open_logs.iter().chain([&LogId::CATALOG]);
            open.any(|log| path.iter().any(|part| *part == *format!("log-{:04}", log.0)))
        };
        found.retain(|it| !matches!(it, Finding::TornTail { path, .. } if !is_open(path)));
        assert!(found.is_empty(), "host {host} does not pass a check: {found:?}");
    }
}

fn findings(host: usize, env: &Env) -> Vec<Finding> {
    let disk = &env.hosts[host].disk;
    disk.machine().gentle = true;
    let report = check(disk, ROOT.as_ref(), &[LOG_FOLDER.into()], None, drop);
    disk.machine().gentle = false;
    match report {
        Ok(report) => report.findings().cloned().collect(),
        // It has not begun to copy.
        Err(StoreError::NoStore(_) | StoreError::MissingLog { log: LogId::CATALOG, .. }) => {
            Vec::new()
        }
        Err(StoreError::CutUnfinished(_)) if !env.is_calm => Vec::new(),
        // A copy opens a log, and finishes its cut, only once log 0 or its master has listed it.
        Err(StoreError::CutUnfinished(log))
            if log != LogId::CATALOG && !env.hosts[host].open_logs.contains(&log) =>
        {
            Vec::new()
        }
        Err(error) => panic!("host {host} cannot be checked: {error}"),
    }
}

impl Env {
    pub fn mend_disk(&mut self, host: usize) {
        if self.hosts[host].ailing_until <= self.now {
            let mut machine = self.hosts[host].disk.machine();
            (machine.capacity, machine.error_odds) = (None, None);
        }
    }
}
