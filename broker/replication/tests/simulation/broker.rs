//! A broker's control thread, as tasks that the world polls: its start, its roles and its stop.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use ringmq_cluster::replicas::{Change, Condition, Proposal, ReplicaId};
use ringmq_replication::{Assignment, ReplicaMetadata};
use ringmq_store::{Flush, OpenMode, StoreError};

use crate::driver::Driver;
use crate::env::{Env, Flaw};
use crate::process::{Order, Process, host_at};

#[derive(Clone)]
pub struct Broker {
    pub process: Rc<RefCell<Process>>,
    pub env: Rc<RefCell<Env>>,
}

#[derive(Debug, PartialEq)]
enum Part {
    Controlled(Assignment),
    Master,
    SlaveOf(usize),
    Promoted,
}

fn part(process: &Process, env: &Env) -> Part {
    match (&process.roster, env.hosts[process.host].master) {
        (Some(roster), _) => {
            let standing = process.ledger.get();
            Part::Controlled(Assignment::of(roster, standing, process.incarnation, process.leading))
        }
        _ if env.is_controlled() => Part::Controlled(Assignment::Wait),
        _ if process.order == Some(Order::Promote) => Part::Promoted,
        (_, master) if master == process.host => Part::Master,
        (_, master) => Part::SlaveOf(master),
    }
}

impl Broker {
    pub fn with<T>(&self, act: impl FnOnce(&mut Process, &mut Env) -> T) -> T {
        act(&mut self.process.borrow_mut(), &mut self.env.borrow_mut())
    }

    pub async fn until(&self, mut holds: impl FnMut(&mut Process, &mut Env) -> bool) {
        poll_fn(|_| if self.with(&mut holds) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Gives `work` up as soon as `holds` does.
    pub async fn unless<T>(
        &self,
        mut holds: impl FnMut(&mut Process, &mut Env) -> bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|context| match self.with(&mut holds) {
            true => Poll::Ready(None),
            false => work.as_mut().poll(context).map(Some),
        })
        .await
    }

    pub async fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let end = self.env.borrow().now + time;
        self.unless(|_, env| env.now >= end, work).await
    }

    pub async fn sleep(&self, time: Duration) {
        self.within(time, pending::<()>()).await;
    }

    /// To another thread, or back.
    pub async fn hop(&self) {
        self.sleep(self.with(|_, env| env.some_time(&[1, 1, 1, 30]))).await;
    }

    /// A failure ends the process, and only a fault of the disk excuses one.
    pub async fn on_disk<T>(
        &self,
        event: &'static str,
        act: impl FnOnce(&mut Process, &mut Env) -> Result<T, StoreError>,
    ) -> T {
        let result = self.with(act);
        let has_ended = self.with(|process, env| {
            let mut machine = process.disk.machine();
            let is_excused = machine.stopped || machine.faults > process.earlier_faults;
            match &result {
                Ok(_) => {}
                Err(StoreError::Io { .. } | StoreError::Append { .. }) if is_excused => {
                    machine.stopped = true
                }
                Err(error) => panic!("host {} refused a sound store: {error}", process.host),
            }
            if machine.stopped {
                env.count(process.host, event);
            }
            machine.stopped
        });
        if has_ended { pending().await } else { result.unwrap() }
    }

    pub async fn record<T>(&self, change: impl FnOnce(&mut ReplicaMetadata) -> T) -> T {
        self.on_disk("stopped in the ledger", |process, _| process.ledger.change(change)).await
    }

    pub async fn close(&self) {
        self.with(Process::begin_closing);
        self.until(|process, _| {
            process.drivers.iter().all(|driver| driver.is_idle() && driver.log.closed().is_some())
        })
        .await;
        self.on_disk("stopped in a close", |process, env| {
            process.declare_holding(env);
            process.drivers.drain(..).try_for_each(|Driver { log, .. }| {
                log.closed()
                    .unwrap()
                    .map_err(|refusal| StoreError::Append { log: log.id(), cause: refusal })
            })
        })
        .await;
    }

    pub async fn reopen(&self, role: OpenMode) {
        self.close().await;
        self.on_disk("stopped in recovery", |process, env| process.open(&role, env)).await;
    }

    /// Returns after a clean stop.
    pub async fn run(self) {
        let (is_exposed, is_vain) = self.with(|process, env| {
            (env.hosts[process.host].flush != Flush::Sync, env.has_flaw(Flaw::AlwaysWhole))
        });
        self.record(|standing| standing.is_exposed = is_exposed && !is_vain).await;
        self.reopen(OpenMode::Copy { logs: Vec::new() }).await;
        let play_every_part = async {
            loop {
                self.play_a_part().await;
            }
        };
        self.unless(|process, _| process.order == Some(Order::Stop), play_every_part).await;
        self.close().await;
        self.record(|standing| standing.is_exposed = false).await;
    }

    async fn play_a_part(&self) {
        let played = self.with(|process, env| {
            let played = part(process, env);
            env.note(process.host, format_args!("{played:?}"));
            played
        });
        self.unless(|process, env| part(process, env) != played, self.play(&played)).await;
        self.with(|process, env| {
            process.drop_sources();
            process.order.take_if(|order| matches!(order, Order::HandOver(_)));
            (process.condition, process.proposal, process.followed) = (Condition::Fit, None, None);
            if process.drivers.iter().any(|driver| !driver.log.is_copy()) {
                process.begin_closing(env);
            }
        });
    }

    async fn play(&self, part: &Part) {
        if self.with(|process, _| process.term.is_none()) {
            self.reopen(OpenMode::Copy { logs: Vec::new() }).await;
        }
        let host_of = |id: ReplicaId| {
            host_at(&self.process.borrow().roster.as_ref().unwrap().members[&id].ha_address)
        };
        match *part {
            Part::Controlled(Assignment::Wait) => pending().await,
            Part::Controlled(Assignment::Lead { epoch }) => self.lead_under_controller(epoch).await,
            Part::Controlled(Assignment::Follow { master, .. }) => {
                self.follow(host_of(master)).await
            }
            Part::Controlled(Assignment::Reclaim { ref from, .. }) => {
                for &peer in from {
                    while self.reclaim(host_of(peer)).await.is_err() {
                        self.pause().await;
                    }
                }
                self.become_whole().await;
            }
            Part::Master => self.lead_as_configured().await,
            Part::SlaveOf(master) => self.follow(master).await,
            Part::Promoted => self.take_promotion().await,
        }
    }

    pub async fn pause(&self) {
        self.sleep(self.with(|_, env| env.some_time(&[300]))).await;
    }

    pub async fn become_whole(&self) {
        self.record(|standing| (standing.is_whole, standing.is_seeding) = (true, false)).await;
        self.with(|process, env| {
            env.count(process.host, "caught up");
            let id = process.ledger.get().id;
            if env.controller.roster().is_some_and(|roster| roster.in_sync.contains(&id)) {
                for Driver { log, .. } in &process.drivers {
                    env.histories[log.id().index()].check_whole(&log.epoch_history());
                }
            }
        });
    }

    async fn take_promotion(&self) {
        self.reopen(OpenMode::Copy { logs: Vec::new() }).await;
        if self.with(|process, env| process.is_promotable(env)) {
            let host = self.process.borrow().host;
            // The name server would not learn of a promotion that only the disk knows.
            self.with(|process, _| process.disk.machine().gentle = true);
            self.record(|standing| standing.promote(host as u64)).await;
            self.with(|process, env| {
                process.disk.machine().gentle = false;
                let epoch = process.ledger.get().epoch;
                (env.appointed, env.hosts[host].master) = ((host, epoch + 1), host);
                process.declare_holding(env);
                env.overrule(host, epoch);
                env.count(host, "promotion");
            });
        }
        self.with(|process, _| process.order = None);
    }
}

impl Process {
    /// Fixed roles: it has a whole store, and knows of the last promotion.
    pub fn is_promotable(&self, env: &Env) -> bool {
        let standing = self.ledger.get();
        let (master, first_epoch) = env.appointed;
        self.host != master && standing.epoch >= first_epoch.max(1) && !standing.is_seeding
    }

    /// Asks for the lead for as long as the order stands.
    pub fn pursue_seizure(&mut self) {
        let Some(roster) = self.roster.as_ref().filter(|_| self.order == Some(Order::Seize)) else {
            return;
        };
        self.proposal = Some(Proposal { version: roster.version, change: Change::Seize });
    }
}
