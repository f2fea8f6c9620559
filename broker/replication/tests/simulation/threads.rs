//! The data plane of one store session. Each command takes some time to reach its log's driver.

use std::cell::RefCell;
use std::rc::Rc;

use ringmq_replication::{AckPolicy, DataPlane, Link, LogProgress, Offsets};
use ringmq_store::{EpochHistory, LogId, Position};
use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::env::{Env, Flaw};
use crate::network::Socket;
use crate::process::Process;

pub struct Threads {
    pub session: u64,
    pub process: Rc<RefCell<Process>>,
    pub env: Rc<RefCell<Env>>,
}

impl Threads {
    /// The result is an error if the driver has gone first.
    fn on_log<T: 'static>(
        &self,
        log: LogId,
        act: impl FnOnce(&mut Driver, &mut Env) -> T + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        let mut process = self.process.borrow_mut();
        if process.sessions == self.session
            && let Some(driver) = process.drivers.iter_mut().find(|it| it.log.id() == log)
        {
            let command = |driver: &mut _, env: &mut _| drop(sender.send(act(driver, env)));
            driver.post(Box::new(command), &mut self.env.borrow_mut());
        }
        receiver
    }

    fn on_logs<T, F>(&self, act: F) -> impl Future<Output = Vec<T>> + use<T, F>
    where
        T: 'static,
        F: FnOnce(&mut Driver, &mut Env) -> T + Clone + 'static,
    {
        let logs = Vec::from_iter(self.process.borrow().drivers.iter().map(|it| it.log.id()));
        let asked = Vec::from_iter(logs.into_iter().map(|log| self.on_log(log, act.clone())));
        async {
            let mut answers = Vec::new();
            for answer in asked {
                answers.extend(answer.await);
            }
            answers
        }
    }

    /// The flaw of answering a restarted master while its old links still bring frames.
    fn goes_on_copying(&self) -> bool {
        self.process.borrow().is_answering && self.env.borrow().has_flaw(Flaw::AnswersWhileCopying)
    }
}

impl DataPlane for Threads {
    type Stream = Socket;

    fn progress(&self) -> impl Future<Output = Vec<LogProgress>> {
        self.on_logs(|driver, env| {
            let mut progress = driver.links.progress(&driver.log);
            if env.has_flaw(Flaw::ProposesWhoIsNotCaughtUp) {
                let feeds = progress.feeds.values_mut();
                feeds.for_each(|feed| (feed.is_current, feed.is_bound) = (true, true));
            }
            if env.has_flaw(Flaw::WholeOnceLinked) && driver.log.is_copy() {
                progress.end = Position(u64::MAX);
            }
            progress
        })
    }

    fn epoch_history(&self, log: LogId) -> impl Future<Output = Option<EpochHistory>> {
        let asked = self.on_log(log, |driver, _| driver.log.epoch_history());
        async { asked.await.ok() }
    }

    fn is_writing(&self, log: LogId) -> impl Future<Output = bool> {
        let is_hidden = self.goes_on_copying();
        let asked = self.on_log(log, move |driver, _| driver.log.is_writing() && !is_hidden);
        async { asked.await == Ok(true) }
    }

    async fn lacks_archive(&self, _: LogId) -> bool {
        false
    }

    fn set_ack_policy(&self, policy: AckPolicy) -> impl Future {
        self.on_logs(|driver, _| {
            driver.links.set_ack_policy(policy.clone());
            driver.policy = policy;
        })
    }

    fn set_fence(&self, reason: Option<String>) -> impl Future {
        self.on_logs(move |driver, _| driver.set_fence(reason.is_some()))
    }

    /// Simulated clients go on sending, so that replicas do run out of space.
    fn set_replica_full(&self, _: Option<String>) {}

    fn set_batch_refusal(&self, reason: Option<String>) -> impl Future {
        let refusal = reason.map(|reason| ringmq_store::AppendError::Fenced(reason.into()));
        self.on_logs(move |driver, _| driver.log.set_batch_refusal(refusal))
    }

    fn withhold_reads(&self, withholds: bool) -> impl Future {
        self.on_logs(move |driver, _| driver.log.withhold_reads(withholds))
    }

    fn add_link(&self, link: Link, socket: Socket) -> impl Future {
        self.on_log(link.log, move |driver, env| driver.add_link(link, socket, env))
    }

    fn stop_copying(&self) -> impl Future {
        let is_obeyed = !self.goes_on_copying();
        self.on_logs(move |driver, env| is_obeyed.then(|| driver.stop_copying(env)))
    }

    fn leave_group(&self, _: String) -> impl Future {
        self.on_logs(|driver, _| driver.leave_group())
    }

    /// Simulated clients have no connections, so this only takes its time.
    fn hand_off_clients(&self) -> impl Future {
        self.on_logs(|_, _| ())
    }

    fn flush_offsets(&self, log: LogId) -> impl Future {
        self.on_log(log, |driver, env| driver.log.flush_offsets(env.clock_of(driver.host)))
    }

    fn local_offsets(&self, log: LogId) -> impl Future<Output = Offsets> {
        let asked = self.on_log(log, |driver, _| driver.log.unreplicated_offsets());
        async { asked.await.unwrap_or_default() }
    }

    fn raise_offsets(&self, log: LogId, offsets: Offsets) {
        drop(self.on_log(log, |driver, env| {
            for (queue, group, offset) in offsets {
                driver.log.raise_offset(queue, group, offset, env.clock_of(driver.host));
            }
        }));
    }
}
