//! TxnOffsetCommit, and what the end of its transaction does to those offsets.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use ringmq_access::Actions;
use ringmq_engine::{Error, ErrorKind};
use uuid::Uuid;

use super::Coordinator;
use super::commits::{Change, change_of};
use super::offsets::Committed;
use super::pending::{Offsets, Pending};
use crate::control::Asker;
use crate::control::coordination::{EndTransactionCall, JOIN, JoinCall, refusal, routine};
use crate::groups::{Call, Committer, Partition};
use crate::refusal::Refusal;
use crate::transactions::{Decision, Participants, Producer};

/// From this version on, the request adds its group to the transaction.
const ADDS_GROUP: i16 = 5;

impl Coordinator {
    pub(in crate::control) async fn commit_in_transaction(
        &self,
        asker: &Asker,
        request: TxnOffsetCommitRequest,
    ) -> TxnOffsetCommitResponse {
        let (actions, mut changes) = (Actions::SUB | Actions::UPDATE, Vec::new());
        let commit = async {
            let id = asker.transactional_id(&request.transactional_id, Actions::PUB)?;
            let group = self.admit(asker, &request.group_id, actions).await?;
            for asked in &request.topics {
                let topic = self.named_topic(asker, (&asked.name, Uuid::nil()), actions);
                changes.extend(asked.partitions.iter().map(|it| {
                    let metadata = it.committed_metadata.as_deref().unwrap_or_default();
                    change_of(
                        &topic,
                        it.partition_index,
                        Committed::new(it.committed_offset, it.committed_leader_epoch, metadata),
                    )
                }));
            }
            self.add_pending(asker, (id, &group), &request, &changes).await
        };
        let code =
            commit.await.err().map_or(0, |why| self.role.code_of(asker, &request.group_id, &why));
        let mut codes = changes.into_iter().map(|it| it.err().unwrap_or(code));
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                let partition = TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index);
                partition.with_error_code(codes.next().unwrap_or(code))
            });
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }

    async fn add_pending(
        &self,
        asker: &Asker,
        (id, group): (String, &str),
        request: &TxnOffsetCommitRequest,
        changes: &[Result<Change, i16>],
    ) -> Result<(), Refusal> {
        self.open(group, false).await.map_err(refusal)?;
        self.control.front_ends.check_sole(group, super::PROTOCOL).map_err(refusal)?;
        let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let participants =
            Participants { groups: [group.into()].into(), ..Participants::default() };
        self.verify(&JoinCall {
            id,
            producer,
            participants,
            adds: asker.head.version >= ADDS_GROUP,
        })
        .await
        .map_err(refusal)?;

        // Nothing is awaited until the offsets are pending, so a member that takes over finds them.
        self.check_transactional_committer(asker, group, request, changes).map_err(routine)?;
        let mut offsets = Offsets::new();
        for Change { topic, partition, committed } in changes.iter().flatten() {
            offsets
                .entry(topic.name.to_string())
                .or_default()
                .extend(committed.clone().map(|it| (*partition, (topic.id, it))));
        }
        if !self.pending.borrow_mut().add(&self.role.replicated, (group, producer), offsets) {
            let why = "a transaction has about 1 MiB of offsets for a group, and a broker 64 MiB; commit less metadata";
            return Err(Refusal::new(ResponseError::InvalidCommitOffsetSize, why));
        }
        self.await_pending().await.map_err(refusal)
    }

    /// Ends once the transaction's coordinator is certain to tell this one of its end.
    async fn verify(&self, call: &JoinCall) -> Result<(), Error> {
        let ends = self.pending.borrow_mut().watch(call.producer.id);
        let verify = async {
            loop {
                let (before, broker) = (ends.get(), self.role.coordinator_of(&call.id)?);
                self.role
                    .accept(&self.role.call_master(&broker, JOIN, call).await?)
                    .await
                    .map_err(|it| ErrorKind::Busy.because(it))?;
                if ends.get() == before {
                    return Ok(());
                }
            }
        };
        let outcome = verify.await;
        self.pending.borrow_mut().unwatch(call.producer.id, ends);
        outcome
    }

    /// A producer that names no member is not checked, and a rebalance holds up none.
    fn check_transactional_committer(
        &self,
        asker: &Asker,
        group: &str,
        request: &TxnOffsetCommitRequest,
        changes: &[Result<Change, i16>],
    ) -> Result<(), ResponseError> {
        let who = Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            epoch: request.generation_id_or_member_epoch,
        };
        if who.epoch < 0 && who.member_id.is_empty() && who.instance_id.is_none() {
            return Ok(());
        }
        let partitions = changes
            .iter()
            .flatten()
            .map(|it| Partition { topic: it.topic.id, index: it.partition });
        let call = Call { version: i16::MAX, ..self.call(asker) };
        match self.change(group, |group| group.check_commit(who, partitions, &call)) {
            Some(Err(ResponseError::RebalanceInProgress)) => Ok(()),
            Some(Err(ResponseError::StaleMemberEpoch)) | None => {
                Err(ResponseError::IllegalGeneration)
            }
            Some(outcome) => outcome,
        }
    }

    async fn await_pending(&self) -> Result<(), Error> {
        let batch = self.pending.borrow().batch;
        self.role.replicated.stored(batch).await
    }

    /// Ends once the offsets are committed or dropped, as durably as the decision.
    pub(super) async fn end_transaction(
        &self,
        EndTransactionCall { stamp, group, decision }: EndTransactionCall,
    ) -> Result<(), Error> {
        self.role.check_port()?;
        self.load().await?;
        self.role.accept(&stamp).await?;
        if !self.role.coordinates(&group) {
            return Err(ErrorKind::Busy.because("another broker coordinates the group"));
        }
        let Decision { producer, marker_epoch, is_commit } = decision;
        if marker_epoch == producer.epoch
            && !self.role.terms.is_in_order(&format!("{group}\t{}", producer.id), &stamp)
        {
            return Err(ErrorKind::Busy.because("a later request has overtaken it"));
        }
        self.pending.borrow().note_end(producer.id);
        let pending = self
            .pending
            .borrow()
            .get(&group, producer.id)
            .filter(|it| it.epoch <= producer.epoch)
            .cloned();
        if let Some(Pending { epoch, serial, offsets, .. }) = pending {
            let (is_commit, journal) =
                (is_commit && epoch == producer.epoch, &self.role.replicated);
            if is_commit {
                // The caller must not take this broker's being superseded for its own.
                self.commit_pending(&group, &offsets)
                    .await
                    .map_err(|why| ErrorKind::Busy.because(why))?;
            }
            let mut pending = self.pending.borrow_mut();
            if pending.get(&group, producer.id).is_some_and(|it| it.serial == serial) {
                pending.set(journal, (&group, producer.id), None);
            }
            let is_replaced = |topic: &str, partition| {
                is_commit && offsets.get(topic).is_some_and(|it| it.contains_key(&partition))
            };
            pending.overrule(journal, (&group, serial), is_replaced);
        } else {
            // Only a write shows that no other replica has taken over, with offsets that this one lacks.
            return self.role.replicated.stored(self.role.replicated.stage_barrier()).await;
        }
        self.await_pending().await
    }

    /// The offsets of a topic that has been deleted since are dropped.
    async fn commit_pending(&self, group: &str, offsets: &Offsets) -> Result<(), Error> {
        let (view, mut changes) = (self.control.shared.cluster.load_full(), Vec::new());
        for (topic, partitions) in
            offsets.iter().filter_map(|(name, all)| Some((view.topic(name)?, all)))
        {
            let same = partitions.iter().filter(|it| it.1.0 == topic.id);
            changes.extend(same.map(|(&partition, it)| {
                change_of(&Ok(topic.clone()), partition, Some(it.1.clone()))
            }));
        }
        let failed =
            self.store_changes(group, &changes, true).await.into_iter().filter_map(Result::err);
        // Consumers of another protocol have taken the group, and its offsets are theirs.
        let mut failed =
            failed.filter(|it| !matches!(it.kind, ErrorKind::UnknownTopic | ErrorKind::Forbidden));
        failed.next().map_or(Ok(()), Err)
    }
}
