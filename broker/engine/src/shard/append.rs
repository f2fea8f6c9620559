//! An append, from its front end to its log, and its result once it is stored.

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_records::Record;
use ringmq_store::{AckStatus, AppendError, Disk, QueueOffset, Stored};

use super::Shard;
use crate::client::ClientId;
use crate::error::Error;
use crate::ids::{QueueRef, ReplyTo};
use crate::leases::PendingResult;
use crate::log::{Acks, Producer, Waiter, store};
use crate::op::Append;
use crate::outbox::{Hop, OwnedAppend};
use crate::output::{Output, Placement};
use crate::quota::Turn;
use crate::throttled::ThrottledAppend;
use crate::timers;
use crate::transactions::{self, Decision};

impl<D: Disk> Shard<D> {
    /// `encode` appends exactly `append.len` bytes of records to the buffer that they are written
    /// or forwarded from. It is not called if the log refuses at once.
    #[inline]
    pub fn append(&mut self, to: ReplyTo, append: Append, encode: impl FnOnce(&mut Vec<u8>)) {
        let Append { queue, len, acks, hold, dedup, is_light } = append;
        let producer = Producer { to, acks, is_light, submitted_at: self.micros };
        let owner = self.owner(queue.log);
        if hold.is_some() || dedup.is_some() {
            let (mut records, submitted_millis) = (Vec::new(), self.now.unix_millis);
            encode(&mut records);
            let append = OwnedAppend { producer, queue, hold, dedup, submitted_millis, records };
            match owner == self.id {
                true => self.append_owned(append),
                false => self.outbox.send(owner, Hop::OwnedAppend(Box::new(append))),
            }
        } else if owner == self.id {
            self.append_here(producer, queue, len, encode);
        } else {
            let batch = self.outbox.batch_for(owner);
            encode(&mut batch.bytes);
            batch.hops.push(Hop::Append { producer, queue, len });
        }
    }

    #[inline]
    pub(super) fn append_here(
        &mut self,
        producer: Producer,
        queue: QueueRef,
        len: usize,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        let (log, waiter) = (self.logs.get(queue.log), Waiter::Producer(producer));
        match producer.is_light {
            true => log.append_light(queue.id, len, waiter, encode),
            false => log.append(queue.id, len, waiter, encode),
        }
    }

    /// Whether the client's next append to this queue must go through [`Self::append_later`].
    #[inline]
    pub fn has_throttled(&self, client: ClientId, queue: QueueRef) -> bool {
        self.throttled.has(client, queue)
    }

    /// Submits an append once its quota lets it, and after the client's earlier ones to its queue.
    pub fn append_later(
        &mut self,
        (to, client): (ReplyTo, ClientId),
        append: Append,
        records: Vec<u8>,
        turn: Option<Turn>,
    ) {
        self.throttled.push(
            client,
            ThrottledAppend { to, append, records, turn },
            self.now.instant,
        );
    }

    pub(super) fn release_throttled(&mut self) {
        while let Some((released, outcome)) = self.throttled.pop(self.now.instant) {
            let ThrottledAppend { to, append, records, .. } = released;
            match outcome {
                Ok(()) => self.append(to, append, |out| out.extend_from_slice(&records)),
                Err(error) => self.outbox.complete(to, Err(error)),
            }
        }
    }

    pub(super) fn append_owned(&mut self, append: OwnedAppend) {
        let OwnedAppend { producer, queue, hold, dedup, submitted_millis, records } = append;
        // Even a repeat is refused, since its first may be on no other replica.
        if let Some(reason) = self.logs.fence() {
            return self.outbox.complete(producer.to, Err(reason.clone().into()));
        }
        let new = match dedup {
            None => Some((records, Waiter::Producer(producer))),
            Some(window) => {
                let (to, acks) = (producer.to, self.logs.acks_of_stored(queue.log));
                let left = self.duplicates.submit(to, (window, queue.id), &records, acks, self.now);
                self.counters.duplicates.add(left.repeats);
                left.new
            }
        };
        if let Some((records, waiter)) = new {
            let log = self.logs.get(queue.log);
            let hold = hold.and_then(|hold| timers::hold_for(log, hold, submitted_millis));
            store(log, queue.id, hold, &records, waiter);
        }
    }

    /// Its result is [`Output::Done`], once the decision is stored.
    pub fn end_transaction(&mut self, to: ReplyTo, decision: Decision) {
        let owner = self.owner(decision.half_message.log);
        match self.logs.find(decision.half_message.log) {
            Some(log) => {
                let started = decision.apply(log, Waiter::Op(to));
                started.unwrap_or_else(|(waiter, error)| self.refuse(waiter, error));
            }
            None if owner == self.id => self.outbox.complete(to, Err(transactions::not_open())),
            None => self.outbox.send(owner, Hop::EndTransaction(to, decision)),
        }
    }

    /// Answers a waiter whose write has not been started.
    pub(super) fn refuse(&mut self, waiter: Waiter, error: Error) {
        match waiter {
            Waiter::Op(to) => self.outbox.complete(to, Err(error)),
            Waiter::Command(done) => drop(done.send(Err(error))),
            _ => unreachable!("no other write is refused before it reaches its log"),
        }
    }

    /// Answers those whose writes the log at `index` has stored or refused.
    pub(super) fn complete_writes(&mut self, index: usize) {
        let Self { logs, outbox, counters, traffic, duplicates, leases, scratch, .. } = self;
        let log = logs.at(index);
        let (log_id, is_awaited) =
            (log.id(), !self.waiting.is_empty() || leases.is_watched() || !self.watches.is_empty());
        let mut arrive = |id| {
            let queue = QueueRef { log: log_id, id };
            if is_awaited && scratch.arrivals.last() != Some(&queue) {
                scratch.arrivals.push(queue);
            }
        };
        let mut complete = |waiter, outcome: Result<Stored<'_>, AppendError>, acks| {
            let (queue, messages, bytes) = match outcome {
                Ok(Stored::Messages { queue, count, records }) => {
                    arrive(queue);
                    (Some(queue), count, records.len())
                }
                Ok(Stored::Batch { queue, batch }) => {
                    arrive(queue);
                    (Some(queue), batch.count() as usize, batch.bytes().len())
                }
                // It is answered once its first copy is as durable as a send must be.
                Err(AppendError::Repeated { offset, max_timestamp }) => {
                    let Waiter::Producer(it) = waiter else {
                        unreachable!("only a producer sends a batch")
                    };
                    counters.duplicates.add(1);
                    return scratch
                        .repeats
                        .push(Waiter::Repeat((it.to, offset, max_timestamp).into()));
                }
                Ok(Stored::Held { queue, record, .. }) => (Some(queue), 1, record.len()),
                _ => (None, 0, 0),
            };
            // A transaction was counted when it was sent.
            if let Some(id) = queue.filter(|_| !matches!(waiter, Waiter::Op(_))) {
                traffic.count_received(QueueRef { log: log_id, id }, messages, bytes);
            }
            if matches!(waiter, Waiter::Producer(_) | Waiter::Deduplicated(_)) {
                counters.messages_stored.add(messages);
                counters.bytes_stored.add(bytes);
                counters.sends_refused.add(outcome.is_err().into());
            }
            match waiter {
                Waiter::Producer(Producer { to, submitted_at, .. }) => {
                    // Another shard's turn may have begun after this one.
                    let micros = (self.micros.wrapping_sub(submitted_at) as i32).max(0);
                    counters.send_micros.record(micros as u64);
                    outbox.complete(to, outcome.map(|it| appended(it, acks)).map_err(Error::from));
                }
                Waiter::Repeat(repeat) => {
                    let (to, offset, max_timestamp) = *repeat;
                    let stored = Output::BatchStored { offset, max_timestamp, acks };
                    outbox.complete(to, outcome.map(|_| stored).map_err(Error::from));
                }
                Waiter::Deduplicated(key) => duplicates.complete(key, outcome, acks),
                Waiter::Leased(key) => match leases.release(key, outcome.map(drop)) {
                    Ok(PendingResult { to, output, extents }) => {
                        outbox.complete_with(to, Ok(output), extents.into_iter());
                    }
                    Err((to, error)) => outbox.complete(to, Err(error)),
                },
                Waiter::Op(to) => {
                    outbox.complete(to, outcome.map(|_| Output::Done).map_err(Error::from));
                }
                Waiter::Command(done) => drop(done.send(outcome.map(drop).map_err(Error::from))),
                Waiter::Replicated(done) => {
                    let outcome = outcome.and_then(|_| match acks {
                        AckStatus::Replicated => Ok(()),
                        _ => Err(AppendError::Fenced(
                            "too few replicas have it; see `ringmq cluster status`".into(),
                        )),
                    });
                    let _ = done.send(outcome.map_err(Error::from));
                }
                Waiter::Nobody => {}
            }
        };
        if self.mode == ReplicationMode::Sync {
            log.complete_leader_acks(
                |waiter| matches!(waiter, Waiter::Producer(it) if it.acks == Acks::Leader),
                |waiter, stored| complete(waiter, Ok(stored), AckStatus::Replicated),
            );
        }
        log.complete_appends(complete);
        log.take_released().for_each(arrive);
        scratch.repeats.drain(..).for_each(|waiter| log.after_metadata(waiter));
    }
}

#[inline]
fn appended(stored: Stored<'_>, acks: AckStatus) -> Output {
    let first = |records| Record::parse(records).expect("a front end has encoded it");
    match stored {
        Stored::Messages { records, .. } => {
            let first = first(records);
            let offset = QueueOffset(first.queue_offset());
            Output::Appended { offset, physical_offset: first.physical_offset(), acks }
        }
        Stored::Held { queue, hold, record } => {
            Output::Placed(vec![Placement::of(&first(record), queue, Some(hold), acks)])
        }
        Stored::Batch { batch, .. } => Output::BatchStored {
            offset: QueueOffset(batch.base_offset()),
            max_timestamp: batch.max_timestamp(),
            acks,
        },
        Stored::Row => unreachable!("an append stores records"),
    }
}
