//! Kafka's transactions in a shard's queues: letting their batches in, and ending them.

use ringmq_records::batch::{Batch, Marker};
use ringmq_store::{AppendError, Disk, LogId, QueueId};

use super::Shard;
use crate::command::Ending;
use crate::error::{Error, ErrorKind};
use crate::ids::QueueRef;
use crate::log::{Done, Producer, Waiter};
use crate::participants::{Participant, TransactionalWrite, Verification};

impl<D: Disk> Shard<D> {
    /// The questions that this shard has for the coordinators of transactions.
    #[inline]
    pub fn take_verifications(&mut self) -> Option<Vec<Verification>> {
        let questions = &mut self.participants.verifications;
        (!questions.is_empty()).then(|| std::mem::take(questions))
    }

    pub(super) fn append_transactional(
        &mut self,
        (sender, queue): (Producer, QueueRef),
        batch: Batch<'_>,
        write: TransactionalWrite,
    ) {
        let sequence = batch.sequence().expect("it has been validated");
        let participant = Participant { queue, producer: sequence.producer, epoch: sequence.epoch };
        if self.participants.is_verified(participant) {
            self.stage_batch((sender, queue), batch, false);
        } else if !self
            .participants
            .hold(Verification { participant, write }, (sender, batch.bytes()))
        {
            let error = AppendError::NoSpace("too many transactions are open; use fewer".into());
            self.logs.get(queue.log).refuse_batch(queue.id, batch, Waiter::Producer(sender), error);
        }
    }

    pub(super) fn end_verification(
        &mut self,
        participant: Participant,
        outcome: Result<(), Error>,
    ) {
        let queue = participant.queue;
        let outcome = outcome.and_then(|()| self.prepare_for(participant));
        for (sender, bytes) in self.participants.end_verification(participant, outcome.is_ok()) {
            match &outcome {
                Ok(()) => {
                    let batch = Batch::parse(&bytes).expect("it was parsed before");
                    self.stage_batch((sender, queue), batch, false);
                }
                Err(error) => {
                    self.logs.get(queue.log).remember_refused(queue.id, &bytes);
                    self.outbox.complete(sender.to, Err(error.clone()));
                }
            }
        }
    }

    /// A coordinator confirms an epoch only once it has ended the earlier ones. So what is still open of
    /// those has been forgotten, as by a restore, and must not become part of this transaction.
    fn prepare_for(
        &mut self,
        Participant { queue, producer, epoch }: Participant,
    ) -> Result<(), Error> {
        let log = self.logs.get(queue.log);
        match log.transactions().open_in(queue.id, producer) {
            None => Ok(log.check_transaction_room()?),
            Some(open) if open.epoch == epoch => Ok(()),
            Some(open) if open.epoch > epoch => {
                Err(AppendError::StaleProducerEpoch { current: open.epoch }.into())
            }
            Some(_) => {
                let abort = Marker { producer, epoch, is_commit: false };
                log.append_marker(queue.id, abort, Waiter::Nobody, self.now);
                Err(ErrorKind::TooFewReplicas
                    .because("an earlier transaction is being aborted; try again"))
            }
        }
    }

    /// Replies once all of the markers are synced and replicated. It may be repeated until the producer's
    /// next transaction begins, and at any time if the marker raises the epoch.
    pub(super) fn end_in_queues(
        &mut self,
        id: LogId,
        ending: Ending,
        queues: Vec<QueueId>,
        done: Done,
    ) {
        let (Ending { marker, epoch, only_from }, log) = (ending, self.logs.get(id));
        let mut markers = Vec::new();
        for queue in queues.into_iter().filter(|&queue| !log.is_dropped(queue)) {
            let ended = Participant {
                queue: QueueRef { log: id, id: queue },
                producer: marker.producer,
                epoch,
            };
            let open = log.transactions().open_in(queue, marker.producer);
            let writing = self.participants.verified_epoch(ended).or(open.map(|it| it.epoch));
            if writing > Some(epoch) || only_from.is_some() && only_from != open.map(|it| it.first)
            {
                continue;
            }
            self.participants.end(ended);
            let is_commit = marker.is_commit && writing.is_none_or(|writing| writing == epoch);
            markers.push((queue, Marker { is_commit, ..marker }));
        }
        // Appends are stored in order, and whatever refuses one refuses those behind it.
        let Some((last_queue, last)) = markers.pop() else {
            return super::commands::reply_when_synced(log, done);
        };
        for (queue, marker) in markers {
            log.append_marker(queue, marker, Waiter::Nobody, self.now);
        }
        log.append_marker(last_queue, last, Waiter::Replicated(done), self.now);
    }
}
