//! Asking a transaction's coordinator whether a partition or a group is part of it, or may become so.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use ringmq_engine::{Error, ErrorKind, LogCommand, Participant, Verification};
use tokio::task::spawn_local;

use super::{Coordinator, now};
use crate::control::coordination::{JOIN, JoinCall, Stamp};
use crate::refusal::Refusal;
use crate::transactions::{Joining, Participants, Producer};

/// Whatever may pass is an error of the kind `Busy`.
fn for_participant(Refusal { error, message }: Refusal) -> Error {
    let kind = match error {
        ResponseError::ProducerFenced => ErrorKind::StaleProducerEpoch,
        ResponseError::InvalidProducerIdMapping => ErrorKind::UnknownProducer,
        ResponseError::InvalidTxnState => ErrorKind::UnknownTransaction,
        _ => {
            return ErrorKind::Busy
                .because(format!("the transaction's coordinator is not ready: {error} {message}"));
        }
    };
    Error { kind, message }
}

impl Coordinator {
    /// Answers a data thread's questions. Those about one transaction share a call.
    pub(in crate::control) fn verify_all(self: &Rc<Self>, verifications: Vec<Verification>) {
        let mut calls = BTreeMap::<_, (Participants, Vec<Participant>)>::new();
        for Verification { participant, write } in verifications {
            let producer = Producer { id: participant.producer, epoch: participant.epoch };
            let (named, asked) =
                calls.entry((producer, write.transactional_id, write.adds_partition)).or_default();
            named.add_partition(&write.topic, write.partition);
            asked.push(participant);
        }
        for ((producer, id, adds), (participants, asked)) in calls {
            let (this, call) =
                (Rc::clone(self), JoinCall { id: (*id).into(), producer, participants, adds });
            spawn_local(async move {
                // It is the one error after which every producer sends the batch again.
                let outcome = this.verify(&call).await.map_err(|error| match error.kind {
                    ErrorKind::StaleProducerEpoch
                    | ErrorKind::UnknownProducer
                    | ErrorKind::UnknownTransaction => error,
                    _ => ErrorKind::TooFewReplicas.because(error),
                });
                for it in asked {
                    this.role
                        .control
                        .shared
                        .tell(it.queue.log, LogCommand::Verified(it, outcome.clone()));
                }
            });
        }
    }

    /// For partitions of this broker.
    async fn verify(self: &Rc<Self>, call: &JoinCall) -> Result<(), Error> {
        match self.role.coordinator_of(&call.id)? {
            broker if broker == self.role.own_broker() => {
                self.join(call, Joining::AddByLocalWrite).await
            }
            broker => self.role.accept(&self.role.call_master(&broker, JOIN, call).await?).await,
        }
    }

    /// The stamp lets the caller tell a former coordinator's answer.
    pub(super) async fn join_for_peer(self: &Rc<Self>, call: JoinCall) -> Result<Stamp, Error> {
        // A marker for a partition that this broker has not heard of would go nowhere.
        let view = self.role.control.shared.cluster.load_full();
        let is_known =
            |(topic, partition)| view.topic(topic).is_some_and(|it| it.locate(partition).is_some());
        if !call.participants.each_partition().all(is_known) {
            return Err(ErrorKind::Busy
                .because("the transaction's coordinator does not know the partition yet"));
        }
        self.join(&call, Joining::Add).await.map(|()| self.role.stamp())
    }

    async fn join(self: &Rc<Self>, call: &JoinCall, adding: Joining) -> Result<(), Error> {
        self.check_coordinator(&call.id).await.map_err(for_participant)?;
        let how = if call.adds { adding } else { Joining::Verify };
        self.request(&call.id, |it| it.join(call.producer, &call.participants, how, now()))
            .await
            .map_err(for_participant)
    }
}
