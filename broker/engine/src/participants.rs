//! Which of Kafka's transactions may write to which queues.
//!
//! A transaction's first batch for a queue waits here, until its coordinator has confirmed that it
//! will send that queue a marker. A marker that overtakes the confirmation voids it, since the batch
//! would otherwise open a transaction that nothing ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ids::QueueRef;
use crate::log::Producer;

/// On one shard.
const MAX_PARTICIPANTS: usize = 1_000_000;

/// How a transaction's coordinator knows a batch's producer and queue.
#[derive(Clone, Debug)]
pub struct TransactionalWrite {
    pub transactional_id: Arc<str>,
    pub topic: Arc<str>,
    pub partition: i32,
    /// The write adds the partition to its transaction. Otherwise the producer must have done so.
    pub adds_partition: bool,
}

/// One epoch of a producer in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Participant {
    pub queue: QueueRef,
    pub producer: i64,
    pub epoch: i16,
}

/// A question for a coordinator. [`LogCommand::Verified`](crate::LogCommand::Verified) answers it.
#[derive(Clone, Debug)]
pub struct Verification {
    pub participant: Participant,
    pub write: TransactionalWrite,
}

/// Batches with their senders, in order. Those senders' budgets bound them.
type Batches = Vec<(Producer, Vec<u8>)>;

enum State {
    Verifying { write: TransactionalWrite, batches: Batches, is_overtaken: bool },
    Verified,
}

#[derive(Default)]
pub(crate) struct Participants {
    states: BTreeMap<Participant, State>,
    /// The questions that the owner has yet to pass on.
    pub verifications: Vec<Verification>,
}

impl Participants {
    #[inline]
    pub(crate) fn is_verified(&self, participant: Participant) -> bool {
        matches!(self.states.get(&participant), Some(State::Verified))
    }

    /// Keeps a batch until its verification has ended. False if there is no room.
    pub(crate) fn hold(
        &mut self,
        verification: Verification,
        (sender, batch): (Producer, &[u8]),
    ) -> bool {
        let is_full = self.states.len() >= MAX_PARTICIPANTS;
        match self.states.get_mut(&verification.participant) {
            Some(State::Verifying { batches, .. }) => batches.push((sender, batch.into())),
            _ if is_full => return false,
            _ => self.verify(verification, vec![(sender, batch.into())]),
        }
        true
    }

    fn verify(&mut self, verification: Verification, batches: Batches) {
        let write = verification.write.clone();
        let state = State::Verifying { write, batches, is_overtaken: false };
        self.states.insert(verification.participant, state);
        self.verifications.push(verification);
    }

    /// Takes the coordinator's answer, and returns the batches that it applies to.
    pub(crate) fn end_verification(
        &mut self,
        participant: Participant,
        is_member: bool,
    ) -> Batches {
        let Some(State::Verifying { write, batches, is_overtaken }) =
            self.states.remove(&participant)
        else {
            return Batches::new();
        };
        if is_member && is_overtaken {
            self.verify(Verification { participant, write }, batches);
            return Batches::new();
        }
        self.states.extend(is_member.then_some((participant, State::Verified)));
        batches
    }

    /// The highest epoch in which the producer may write to the queue.
    pub(crate) fn verified_epoch(&self, of: Participant) -> Option<i16> {
        let all = self
            .states
            .range(Participant { epoch: i16::MIN, ..of }..=Participant { epoch: i16::MAX, ..of });
        all.rev().find(|it| matches!(it.1, State::Verified)).map(|it| it.0.epoch)
    }

    /// The transaction of this epoch has ended, and so have those before it.
    pub(crate) fn end(&mut self, ended: Participant) {
        let earlier = Participant { epoch: i16::MIN, ..ended }..=ended;
        let mut verified = Vec::new();
        for (&participant, state) in self.states.range_mut(earlier) {
            match state {
                State::Verified => verified.push(participant),
                State::Verifying { is_overtaken, .. } => *is_overtaken = true,
            }
        }
        verified.iter().for_each(|participant| _ = self.states.remove(participant));
    }

    /// No marker comes for a deleted topic.
    pub(crate) fn forget(&mut self, is_gone: impl Fn(QueueRef) -> bool) {
        self.states.retain(|key, state| !(is_gone(key.queue) && matches!(state, State::Verified)));
    }
}
