//! Copying another replica's logs: as its slave, or as a master that has lost its tail.

use std::future::pending;

use ringmq_replication::{PeerRequest, PeerResponse, ReplicaState};
use ringmq_store::{CopyPlan, LogDescriptor, OpenMode};

use crate::broker::Broker;
use crate::env::Flaw;
use crate::process::Process;
use crate::tails::Tail;

impl Process {
    fn lacks_a_source(&self, logs: &[LogDescriptor]) -> bool {
        let mut drivers = self.drivers.iter().filter(|it| logs.iter().any(|m| m.id == it.log.id()));
        drivers.any(|driver| driver.links.source().is_none())
    }

    fn has_reached(&self, logs: &[LogDescriptor]) -> bool {
        let has = |model: &LogDescriptor| {
            self.drivers
                .iter()
                .any(|it| it.log.id() == model.id && it.log.end() >= model.epoch_history.end)
        };
        logs.iter().all(has)
    }
}

impl Broker {
    pub async fn follow(&self, master: usize) {
        self.with(|process, env| process.followed = Some((master, env.now)));
        loop {
            if let Err(why) = self.follow_once(master).await {
                self.with(|process, env| {
                    process.drop_sources();
                    env.note(process.host, format_args!("cannot follow: {why}"));
                });
                self.pause().await;
            }
        }
    }

    async fn follow_once(&self, master: usize) -> Result<(), String> {
        let following = self.process.borrow().followings;
        let (own, peer) = self.compare(master, true).await?;
        own.check_master(&peer)?;
        self.record(|standing| standing.epoch = peer.epoch).await;
        let adoption = own.adoption_from(&peer, true).expect("a master has a store");
        if !self.get_ready(&own, &adoption).await {
            return Ok(());
        }
        let copy = async {
            self.link(master, &own, &peer, &adoption).await?;
            if !self.env.borrow().has_flaw(Flaw::WholeOnceLinked) {
                self.catch_up(&adoption.logs).await?;
            }
            self.become_whole().await;
            self.until(|process, _| process.lacks_a_source(&adoption.logs)).await;
            Err("a link has dropped".into())
        };
        let is_surveyed = |process: &mut Process, _: &mut _| process.followings != following;
        self.unless(is_surveyed, copy).await.ok_or("the master has restarted")?
    }

    /// Fetches what the replica at `host` has beyond this one.
    pub async fn reclaim(&self, host: usize) -> Result<(), String> {
        loop {
            if self.env.borrow().has_flaw(Flaw::NeverReclaims) {
                return Ok(());
            }
            let (own, peer) = self.compare(host, false).await?;
            own.check_source(&peer)?;
            if !self.env.borrow().is_controlled() {
                if self.process.borrow().ledger.get().is_before_promotion(peer.epoch) {
                    self.with(|process, env| env.hosts[process.host].master = env.appointed.0);
                    return pending().await;
                }
                self.record(|standing| standing.epoch = standing.epoch.max(peer.epoch)).await;
            }
            let Some(adoption) = own.adoption_from(&peer, false).filter(|it| !it.logs.is_empty())
            else {
                return Ok(());
            };
            if !self.get_ready(&own, &adoption).await {
                continue;
            }
            self.link(host, &own, &peer, &adoption).await?;
            self.catch_up(&adoption.logs).await?;
            self.with(|process, env| {
                process.drop_sources();
                env.count(process.host, "tail reclaimed");
            });
            return Ok(());
        }
    }

    /// This replica's survey, and that of the one at `host`.
    async fn compare(
        &self,
        host: usize,
        is_master: bool,
    ) -> Result<(ReplicaState, ReplicaState), String> {
        self.with(|process, _| process.drop_sources());
        let own = self.survey().await?;
        match self.ask(host, PeerRequest::State(is_master.then(|| own.clone().into()))).await? {
            (PeerResponse::State(peer), _) => Ok((own, *peer)),
            (other, _) => panic!("{other:?} is no survey"),
        }
    }

    /// False if that has taken an adoption, after which the peer must be surveyed again.
    async fn get_ready(&self, own: &ReplicaState, adoption: &CopyPlan) -> bool {
        if own.would_restart(adoption) {
            self.record(|standing| (standing.is_whole, standing.is_seeding) = (false, true)).await;
        }
        let is_ready = own.is_ready_for(adoption);
        if !is_ready {
            self.adopt(own, adoption).await;
        }
        is_ready
    }

    async fn adopt(&self, own: &ReplicaState, adoption: &CopyPlan) {
        self.close().await;
        self.on_disk("stopped in an adoption", |process, env| {
            let host = process.host;
            for LogDescriptor { id, epoch_history: model, .. } in &adoption.logs {
                let Some(epoch_history) = own.epoch_history(*id) else { continue };
                let alignment = epoch_history.alignment_with(model);
                env.note(host, format_args!("log {id} takes {alignment:?} for {model:?}"));
                env.hosts[host]
                    .tails
                    .extend(alignment.cut.map(|at| Tail::read(&process.disk, *id, at)));
                if alignment.restart.is_some() && epoch_history.start < epoch_history.end {
                    env.count(host, "copy restarted");
                }
            }
            if !env.is_calm && env.one_in(4) {
                process.disk.machine().fuse = Some(env.rng.u32(1..250));
            }
            adoption.prepare_store(&process.disk, &process.options, env.clock_of(host))
        })
        .await;
        let logs = adoption.logs.iter().map(|model| (model.id, model.class.clone())).collect();
        self.reopen(OpenMode::Copy { logs }).await;
    }

    async fn link(
        &self,
        host: usize,
        own: &ReplicaState,
        peer: &ReplicaState,
        adoption: &CopyPlan,
    ) -> Result<(), String> {
        for &LogDescriptor { id: log, .. } in &adoption.logs {
            let session = self.with(|_, env| env.rng.u64(..));
            let from = own.epoch_history(log).expect("it is ready").end;
            let (_, socket) =
                self.ask(host, PeerRequest::Copy { term: peer.term, log, from, session }).await?;
            self.hop().await;
            self.with(|process, env| {
                let driver = process.driver(own.term, log).unwrap();
                let (links, log) = (&mut driver.links, &mut driver.log);
                let source = (session, adoption.is_whole_store);
                links
                    .set_source(session, source, from, log, env.now)
                    .map_err(|why| why.to_string())?;
                driver.sockets.insert(session, socket);
                driver.poll(env);
                Ok::<_, String>(())
            })?;
        }
        Ok(())
    }

    async fn catch_up(&self, logs: &[LogDescriptor]) -> Result<(), String> {
        let reached = self.until(|process, _| process.has_reached(logs));
        let outcome = self.unless(|process, _| process.lacks_a_source(logs), reached).await;
        outcome.ok_or_else(|| "a link has dropped".into())
    }
}
