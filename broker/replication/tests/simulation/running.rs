//! A broker that runs: the tasks of its [`Replica`], which the world polls, and its heartbeats.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use ringmq_cluster::replicas::{Change, Proposal};
use ringmq_replication::{AckPolicy, HANDSHAKE_TIMEOUT, HeartbeatChannel, Host, MetadataFile};
use ringmq_replication::{Replica, StopError};
use ringmq_store::StoreError;

use crate::env::{Env, Flaw, ROOT, millis};
use crate::host::SimHost;
use crate::process::Process;

type Task<T = ()> = Pin<Box<dyn Future<Output = T>>>;
pub type Broker = Rc<Replica<SimHost>>;

/// What an operator asks of a broker.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Stop,
    /// Fixed roles.
    Promote,
    /// A forced promotion under a controller, repeated until it succeeds.
    Seize,
    /// To this host.
    HandOver(usize),
}

pub struct Running {
    pub broker: Broker,
    host: usize,
    /// The disk's count of faults when the process began.
    earlier_faults: u64,
    roles: Task<Result<(), StopError<StoreError>>>,
    handshakes: Vec<Task>,
    pub order: Option<(Order, Task)>,
    pub channel: Option<HeartbeatChannel>,
    last_heartbeat: Option<Instant>,
    /// At the last step: whether it was whole, and whether it was also level with its source.
    wholeness: (bool, bool),
}

fn poll<T>(task: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    task.poll(&mut Context::from_waker(Waker::noop()))
}

/// The epoch that it leads in, if any.
pub fn leading(broker: &Broker) -> Option<u32> {
    broker.session()?.leads
}

/// Tells the judge of losses what this broker has.
pub fn declare_holding(broker: &Broker) {
    broker.host().with(|process, env| {
        let (holding, metadata) = (&mut env.hosts[process.host].holding, broker.metadata());
        (holding.id, holding.is_seeding) = (metadata.id, metadata.is_seeding);
        process.declare_logs(env);
    });
}

impl Running {
    pub fn start(host: usize, env: &Rc<RefCell<Env>>) -> Result<Self, StoreError> {
        let (disk, id, config) = {
            let env = &mut *env.borrow_mut();
            (env.hosts[host].disk.clone(), env.new_id(), env.hosts[host].config.clone())
        };
        let earlier_faults = disk.machine().faults;
        let metadata = MetadataFile::open(&disk, ROOT.as_ref(), id)?;
        let wholeness = (metadata.get().is_whole, false);
        let process = Process::new(host, metadata.get().id, &mut env.borrow_mut());
        let machine = SimHost { config, process: Rc::new(process.into()), env: Rc::clone(env) };
        let broker = Rc::new(Replica::new(machine, metadata, Default::default()));
        let (channel, replica) = (broker.heartbeat_channel(), Rc::clone(&broker));
        let roles = Box::pin(async move {
            replica.open()?;
            replica.run().await
        });
        let (handshakes, order, last_heartbeat) = (Vec::new(), None, None);
        Ok(Self {
            broker,
            host,
            earlier_faults,
            roles,
            handshakes,
            order,
            channel,
            last_heartbeat,
            wholeness,
        })
    }

    fn with<T>(&self, act: impl FnOnce(&mut Process, &mut Env) -> T) -> T {
        self.broker.host().with(act)
    }

    pub fn is_alive(&self) -> bool {
        self.with(|process, _| !process.disk.machine().stopped)
    }

    /// It is ignored while another order is being carried out, unless it is to stop.
    pub fn give(&mut self, order: Order) {
        let broker = Rc::clone(&self.broker);
        let task = async move {
            match order {
                Order::Stop => {
                    broker.stop();
                    std::future::pending().await
                }
                Order::Promote => drop(broker.promote(true).await),
                Order::Seize => {
                    while broker.promote(true).await.is_err() {
                        broker.host().sleep(millis(100)).await;
                    }
                }
                Order::HandOver(to) => {
                    let to = broker.host().env.borrow().hosts[to].config.advertised_addr();
                    drop(broker.hand_over(Some(&to)).await);
                }
            }
        };
        if self.order.is_none() || order == Order::Stop {
            self.order = Some((order, Box::pin(task)));
        }
    }

    /// Returns whether it has stopped cleanly.
    pub fn step(&mut self, has_request: bool) -> bool {
        let outcome = poll(self.roles.as_mut());
        if outcome.is_pending() {
            self.check_wholeness();
            self.answer_peers();
            self.obey();
        }
        self.with(|process, env| process.count_end("stopped in the metadata file", env));
        if let Poll::Ready(outcome) = outcome {
            outcome.unwrap_or_else(|error| self.fail(error));
            return self.is_alive();
        }
        if self.is_alive() {
            self.talk_to_controller();
        }
        let takes_request =
            has_request && self.broker.admission().is_open() && self.broker.session().is_some();
        let is_seeding = self.broker.metadata().is_seeding;
        self.with(|process, env| {
            let disk = process.disk.clone();
            let is_alive = || !disk.machine().stopped;
            if takes_request && is_alive() {
                process.take_a_request(is_seeding, env);
            }
            process.drivers.iter_mut().filter(|_| is_alive()).for_each(|driver| driver.step(env));
            if process.drivers.iter().any(|driver| driver.is_closing) {
                process.count_end("stopped in a close", env);
            }
        });
        false
    }

    /// An error ends the process, and only a fault of the disk excuses one.
    fn fail(&self, error: StopError<StoreError>) {
        self.with(|process, _| {
            let mut machine = process.disk.machine();
            let is_of_disk = matches!(
                error,
                StopError::Unsynced(_)
                    | StopError::Role(StoreError::Io { .. } | StoreError::Append { .. })
            );
            let is_excused =
                is_of_disk && (machine.stopped || machine.faults > self.earlier_faults);
            assert!(is_excused, "host {} refused a sound store: {error}", self.host);
            machine.stopped = true;
        });
    }

    /// Whenever a replica that could be elected has caught up, it must have all that was promised.
    fn check_wholeness(&mut self) {
        let is_level =
            self.broker.report().borrow().source.as_ref().is_some_and(|it| it.is_in_sync);
        let is_whole = self.broker.metadata().is_whole;
        let now = (is_whole, is_whole && is_level);
        if now > std::mem::replace(&mut self.wholeness, now) {
            self.with(|process, env| {
                env.count(process.host, "caught up");
                if env.controller.group().is_some_and(|it| it.in_sync.contains(&process.id)) {
                    for log in process.drivers.iter().map(|driver| &driver.log) {
                        env.histories[log.id().index()].check_whole(&log.epoch_history());
                    }
                }
            });
        }
    }

    fn answer_peers(&mut self) {
        for socket in self.with(|process, env| env.network.accept(process.host)) {
            let broker = Rc::clone(&self.broker);
            self.handshakes.push(Box::pin(async move {
                let answer = async {
                    let hello = broker.host().receive(&socket).await?;
                    broker.answer(hello, socket).await.ok()
                };
                broker.host().within(HANDSHAKE_TIMEOUT, answer).await;
            }));
        }
        self.with(|process, _| process.is_answering = true);
        let mut handshakes = std::mem::take(&mut self.handshakes);
        handshakes.retain_mut(|task| !self.is_alive() || poll(task.as_mut()).is_pending());
        self.handshakes = handshakes;
        self.with(|process, _| process.is_answering = false);
    }

    /// Fixed roles: it has a whole store, and knows of the last promotion.
    fn is_promotable(&self) -> bool {
        let (master, first_epoch) = self.with(|_, env| env.appointed);
        let metadata = self.broker.metadata();
        self.host != master && metadata.epoch >= first_epoch.max(1) && !metadata.is_seeding
    }

    fn obey(&mut self) {
        let Some((order, mut task)) = self.order.take() else {
            return;
        };
        if !self.is_alive() || order == Order::Promote && !self.is_promotable() {
            return;
        }
        let last_promotion = self.broker.metadata().answerable_from;
        // The name server would not learn of a promotion that only the disk knows.
        self.with(|process, _| process.disk.machine().gentle = true);
        self.order = poll(task.as_mut()).is_pending().then_some((order, task));
        self.with(|process, _| process.disk.machine().gentle = false);
        let epoch = self.broker.metadata().answerable_from;
        if epoch != last_promotion {
            declare_holding(&self.broker);
            self.with(|_, env| {
                env.appointed = (self.host, epoch + 1);
                env.overrule(self.host, epoch);
                env.count(self.host, "promotion");
            });
        }
    }

    fn talk_to_controller(&mut self) {
        let Some(channel) = &mut self.channel else {
            return;
        };
        self.broker.host().with(|process, env| {
            for response in env.controller.take_answers(self.host, env.now) {
                channel.hear(response, env.now);
            }
            let is_due = match self.last_heartbeat {
                Some(at) => env.now >= at + millis(200) || channel.heartbeat.has_changed().unwrap(),
                None => poll(std::pin::pin!(channel.until_started())).is_ready(),
            };
            if !is_due {
                return;
            }
            self.last_heartbeat = Some(env.now);
            let heartbeat = channel.heartbeat.borrow_and_update().clone();
            if let Some(Proposal { version, change: Change::InSync(set) }) = &heartbeat.proposal {
                env.hosts[self.host].holding.proposals.insert((*version, set.clone()));
                let is_flawed = env.has_flaw(Flaw::StopsWaitingBeforeTheRemoval);
                for driver in process.drivers.iter_mut().filter(|_| is_flawed) {
                    if let AckPolicy::All { of, is_short } = &driver.policy {
                        let (of, is_short) = (of & set, *is_short);
                        driver.links.set_ack_policy(AckPolicy::All { of, is_short });
                        driver.poll(env);
                    }
                }
            }
            env.controller.send(self.host, heartbeat, &mut env.network);
        });
    }
}
