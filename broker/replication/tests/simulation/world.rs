//! One seed: a group of brokers that suffers faults for a while, and must then recover.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Instant;

use ringmq_controller::rules::{Cause, Decision};

use crate::env::{Env, Flaw, millis};
use crate::faults::Fault;
use crate::running::{Broker, Running, leading};

pub struct Slot {
    pub running: Option<Running>,
    /// It is down or frozen until then.
    pub idle_until: Instant,
}

pub struct World {
    env: Rc<RefCell<Env>>,
    /// By host.
    pub slots: Vec<Slot>,
    /// One in so many steps brings each broker a request.
    pub request_odds: Option<u32>,
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        let mut env = Env::new(seed, flaw);
        let slots = env.hosts.iter().map(|_| Slot { running: None, idle_until: env.now }).collect();
        let request_odds = env.rng.choice([1, 3, 3, 10, 40]);
        Self { env: Rc::new(RefCell::new(env)), slots, request_odds }
    }

    pub fn env(&self) -> RefMut<'_, Env> {
        self.env.borrow_mut()
    }

    pub fn broker(&self, host: usize) -> Option<Broker> {
        self.slots[host].running.as_ref().map(|running| running.broker.clone())
    }

    pub fn brokers(&self) -> impl Iterator<Item = Broker> {
        (0..self.slots.len()).filter_map(|host| self.broker(host))
    }

    /// The host that leads in the highest epoch.
    pub fn master(&self) -> Option<usize> {
        let leaders =
            self.brokers().filter_map(|it| Some((leading(&it)?, it.host().process.borrow().host)));
        leaders.max().map(|(_, host)| host)
    }

    pub fn run(&mut self) {
        let mut env = self.env();
        env.note(0, format_args!("{:?}", env.setup));
        // Seeds that leave some faults out find what the others would drown.
        let faults: Vec<Fault> = match env.setup.flaw {
            // This shows only if a master is back from a power cut before its last bytes are stored.
            Some(Flaw::AnswersWhileCopying) => {
                vec![Fault::PowerCut, Fault::SlowNetwork]
            }
            _ => Fault::ALL.into_iter().filter(|_| !env.one_in(3)).collect(),
        };
        let (count, pace) = (env.rng.u32(3..40), env.rng.choice([800, 2500, 5000]).unwrap());
        drop(env);
        for _ in 0..count {
            let time = self.env().some_time(&[100, pace, pace, pace]);
            let mut end = self.env().now + time;
            self.env().is_ripe = false;
            while self.env().now < end {
                self.step();
                let mut env = self.env();
                if std::mem::take(&mut env.is_ripe) {
                    end = end.min(env.now + env.some_time(&[20, 300]));
                }
            }
            let fault = self.env().rng.choice(&faults).copied();
            fault.into_iter().for_each(|fault| self.inflict(fault));
        }
        self.recover();
    }

    pub fn step(&mut self) {
        let mut guard = self.env();
        let env = &mut *guard;
        env.now += millis(env.rng.u64(1..15));
        env.network.now = env.now;
        if env.is_controlled() {
            env.controller.step(&mut env.network).iter().for_each(|it| note_decision(it, env));
        }
        drop(guard);
        (0..self.slots.len()).for_each(|host| self.step_host(host));
    }

    fn step_host(&mut self, host: usize) {
        self.env().mend_disk(host);
        let is_idle = self.env().now < self.slots[host].idle_until;
        let has_request = self.request_odds.is_some_and(|odds| self.env().one_in(odds));
        let Some(running) = &mut self.slots[host].running else {
            self.env().network.accept(host);
            if !is_idle {
                self.start(host);
            }
            return;
        };
        if is_idle {
            return;
        }
        if running.step(has_request) {
            self.stopped_cleanly(host);
        } else if !running.is_alive() {
            let cuts_power = self.env().rng.bool();
            self.crash(host, cuts_power);
        }
    }

    fn start(&mut self, host: usize) {
        let env = self.env();
        env.note(host, "starts");
        env.hosts[host].disk.machine().fuse = None;
        drop(env);
        let (started, mut env) = (Running::start(host, &self.env), self.env());
        let Ok(running) = started else {
            return assert!(env.hosts[host].ailing_until > env.now, "sound metadata is refused");
        };
        let fuse = (!env.is_calm && env.one_in(8)).then(|| env.rng.u32(1..120));
        env.hosts[host].disk.machine().fuse = fuse;
        drop(env);
        self.slots[host].running = Some(running);
    }
}

fn note_decision(decision: &Decision, env: &mut Env) {
    let (host, group) = (env.controller.host, decision.group.as_ref().unwrap());
    let holdings = || env.hosts.iter().map(|host| host.holding.id);
    let host_of = |id| holdings().position(|known| known == id);
    let in_sync: Vec<_> = group.in_sync.iter().map(|&id| host_of(id)).collect();
    let (version, epoch, master) = (group.version, group.epoch, host_of(group.master));
    env.note(host, format_args!("version {version}, epoch {epoch}: {master:?} of {in_sync:?}"));
    env.was_replicated |= group.in_sync.len() > 1;
    if env.setup.is_least_default && env.was_replicated && group.in_sync.len() == 1 {
        env.tally("one replica left by force, with the default minimum");
    }
    let event = match decision.cause {
        Cause::NewGroup | Cause::Members => return,
        Cause::InSync => {
            for history in &env.histories {
                group.in_sync.iter().for_each(|&id| history.check_in_sync(id));
            }
            "in-sync set changed"
        }
        Cause::MasterSilent => "election: master silent",
        Cause::MasterUnfit => "election: master stopping",
        Cause::MasterNotWhole => "election: master not whole",
        Cause::MasterStalled => "election: master stalled",
        Cause::MasterRestarted => "election: master restarted",
        Cause::EpochBehind => "election: epoch behind",
        Cause::HandOver => "election: handover",
        Cause::Operator => "election: operator",
    };
    env.count(host, event);
}
