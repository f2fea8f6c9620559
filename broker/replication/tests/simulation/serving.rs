//! Both ends of a handshake.

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_replication::{
    HELLO_PREFIX_BYTES, Hello, Identity, KnownSlave, PeerRequest, PeerResponse, ReplicaState,
};
use ringmq_replication::{decode, encode, message_len};
use ringmq_store::{LogDescriptor, LogId, Position};
use serde::de::DeserializeOwned;

use crate::broker::Broker;
use crate::driver::Driver;
use crate::env::{Flaw, millis};
use crate::network::Socket;
use crate::process::{Process, host_at};

const PATIENCE_MILLIS: u64 = 2000;

impl Process {
    /// Unless the store has been closed since that term.
    pub fn driver(&mut self, term: u64, log: LogId) -> Result<&mut Driver, String> {
        let driver = self.drivers.iter_mut().find(|driver| driver.log.id() == log);
        driver.filter(|_| self.term == Some(term)).ok_or_else(|| "the term has ended".into())
    }
}

impl Broker {
    async fn read(&self, socket: &Socket, len: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.until(|_, env| {
            let read = env.network.read(socket, len - bytes.len());
            read.map(|more| bytes.extend(more)).is_err() || bytes.len() == len
        })
        .await;
        (bytes.len() == len).then_some(bytes)
    }

    async fn receive<T: DeserializeOwned>(&self, socket: &Socket) -> Option<T> {
        let whole = async {
            let prefix = self.read(socket, HELLO_PREFIX_BYTES).await?.try_into().unwrap();
            Some(decode(&self.read(socket, message_len(&prefix).unwrap()).await?).unwrap())
        };
        self.within(millis(PATIENCE_MILLIS), whole).await?
    }

    pub async fn ask(
        &self,
        peer: usize,
        request: PeerRequest,
    ) -> Result<(PeerResponse, Socket), String> {
        let socket = self.with(|process, env| {
            let socket = env.network.connect(process.host, peer);
            env.network.write(&socket, &encode(&Hello { from: process.identity(), request }));
            socket
        });
        match self.receive(&socket).await.ok_or("no answer")? {
            PeerResponse::Refused(why) => Err(why),
            greeting => Ok((greeting, socket)),
        }
    }

    /// Drops the sources, and waits for what they have sent to be written.
    pub async fn stop_copying(&self) {
        self.with(|process, _| process.drop_sources());
        self.until(|process, _| process.drivers.iter().all(|it| !it.log.is_writing())).await;
    }

    pub async fn survey(&self) -> Result<ReplicaState, String> {
        let (mut survey, ids) = self.with(|process, env| {
            let survey = ReplicaState {
                identity: process.identity(),
                term: process.term.ok_or("the store is closed")?,
                store_id: process.store_id,
                epoch: process.ledger.get().epoch,
                is_leading: process.leading.is_some(),
                mode: env.setup.mode,
                logs: Vec::new(),
            };
            Ok::<_, String>((survey, Vec::from_iter(process.drivers.iter().map(|it| it.log.id()))))
        })?;
        for id in ids {
            self.hop().await;
            let mut process = self.process.borrow_mut();
            let Driver { log, class, .. } = process.driver(survey.term, id)?;
            survey.logs.push(LogDescriptor {
                id,
                class: class.clone(),
                epoch_history: log.epoch_history(),
            });
        }
        Ok(survey)
    }

    pub async fn serve(self, socket: Socket) {
        let Some(Hello { from, request }) = self.receive(&socket).await else {
            return;
        };
        let kinship = self.with(|process, _| process.identity().check_peer(&from));
        let greeting = match request {
            _ if kinship.is_err() => Err(kinship.unwrap_err()),
            PeerRequest::State(follower) => self.answer_survey(&from, follower).await,
            PeerRequest::Copy { term, log, from: start, session } => {
                self.with(|process, _| process.handshakes.0 += 1);
                let admitted = self.admit(&from, term, log, start).await;
                let mut process = self.process.borrow_mut();
                process.handshakes.1 += 1;
                match admitted.and_then(|()| process.driver(term, log)) {
                    Ok(driver) => {
                        let env = &mut *self.env.borrow_mut();
                        env.network.write(&socket, &encode(&PeerResponse::Agreed));
                        driver.sockets.insert(session, socket);
                        driver.links.add_feed(
                            session,
                            (from.id, session),
                            start,
                            &driver.log,
                            env.now,
                        );
                        return driver.poll(env);
                    }
                    Err(why) => Err(why),
                }
            }
            PeerRequest::Tunnel { .. } => unreachable!("clients are not simulated that far"),
        };
        let greeting = greeting.unwrap_or_else(PeerResponse::Refused);
        self.with(|_, env| env.network.write(&socket, &encode(&greeting)));
    }

    async fn answer_survey(
        &self,
        asker: &Identity,
        follower: Option<Box<ReplicaState>>,
    ) -> Result<PeerResponse, String> {
        // A master that asks has restarted, and what its old links still bring must not follow.
        let is_master = self.with(|process, env| {
            process.followed.is_some_and(|(master, _)| master == host_at(&asker.address))
                && !env.has_flaw(Flaw::SurveyedWhileCopying)
        });
        if is_master && follower.is_none() {
            self.with(|process, _| process.followings += 1);
            self.stop_copying().await;
        }
        let own = self.survey().await?;
        let answerable_from = self.with(|process, env| {
            (own.is_leading && env.setup.mode == ReplicationMode::Sync)
                .then(|| process.ledger.get().answerable_from)
        });
        match follower.zip(answerable_from).and_then(|(slave, from)| own.lost_to(&slave, from)) {
            Some(log) => Err(format!("the master has lost the tail of log {log}")),
            None => Ok(PeerResponse::State(Box::new(own))),
        }
    }

    async fn admit(
        &self,
        peer: &Identity,
        term: u64,
        log: LogId,
        from: Position,
    ) -> Result<(), String> {
        let is_fixed_master = self.with(|process, env| {
            let is_past_the_end = from > process.driver(term, log)?.log.end();
            assert!(!is_past_the_end, "a copy that is aligned asks for what is past the end");
            Ok::<_, String>(process.leading.is_some() && !env.is_controlled())
        })?;
        if is_fixed_master {
            let Identity { id, broker_id, address, ha_address, .. } = peer.clone();
            let slave = KnownSlave { id, broker_id, address, ha_address, may_be_ahead: true };
            assert!(self.record(|standing| standing.meet(slave)).await);
        }
        self.hop().await;
        Ok(())
    }
}
