//! Carrying out other threads' commands.

use foldhash::HashSet;
use ringmq_cluster::replicas::ReplicationMode;
use ringmq_store::{
    Candidate, Disk, Limits, LogId, Miss, PhysicalOffset, QueueId, QueueOffset, TimeBound,
};

use super::Shard;
use crate::command::{IndexEntry, LogCommand, LogStatus, Reply, ShardCommand};
use crate::error::{Error, ErrorKind};
use crate::group_state::{Kind, Resent};
use crate::ids::{GroupQueue, QueueRef};
use crate::log::{Done, Log, Waiter, store};
use crate::timers;

/// The sender may have stopped waiting.
fn send<T>(reply: Reply<T>, value: T) {
    let _ = reply.send(value);
}

/// Replies once the metadata that has been `written` is stored, or with the reason why none was.
fn reply_when_stored<D: Disk>(log: &mut Log<D>, written: Result<(), Error>, done: Done) {
    match written {
        Ok(()) => log.after_metadata(Waiter::Command(done)),
        Err(error) => send(done, Err(error)),
    }
}

/// As [`reply_when_stored`], but it is an error if the replicas that a send needs lack it.
fn reply_when_replicated<D: Disk>(log: &mut Log<D>, written: Result<(), Error>, done: Done) {
    match written {
        Ok(()) => log.after_metadata(Waiter::Replicated(done)),
        Err(error) => send(done, Err(error)),
    }
}

pub(super) fn reply_when_synced<D: Disk>(log: &mut Log<D>, done: Done) {
    let writable = log.check_writable().map_err(Error::from);
    reply_when_replicated(log, writable, done);
    log.sync_staged();
}

impl<D: Disk> Shard<D> {
    pub fn command(&mut self, command: ShardCommand<D::File>) {
        match command {
            ShardCommand::Log(log, command) => self.log_command(log, command),
            ShardCommand::DropGroup(group) => {
                self.forget(|key| key.group == group);
                self.logs.iter().for_each(|log| log.forget_group(group, self.now));
            }
            ShardCommand::TakeTraffic(reply) => send(reply, self.traffic.take()),
            ShardCommand::SetAckPolicy(policy) => self.logs.set_ack_policy(&policy),
            ShardCommand::SetFence(fence) => self.logs.set_fence(fence),
            ShardCommand::SetBatchRefusal(why) => {
                self.logs.iter().for_each(|log| log.set_batch_refusal(why.clone()))
            }
            ShardCommand::WithholdReads(withholds) => self.logs.withhold_reads(withholds),
            ShardCommand::Progress(reply) => send(reply, self.logs.progress()),
            ShardCommand::StopCopying => self.stop_copying(),
            ShardCommand::Resign(reason) => self.resign(reason),
        }
    }

    fn log_command(&mut self, id: LogId, command: LogCommand<D::File>) {
        use LogCommand as C;
        let (Some(log), now) = (self.logs.find(id), self.now) else { return };
        let key = |queue, group| GroupQueue { queue: QueueRef { log: id, id: queue }, group };
        match command {
            C::Status(reply) => send(reply, status(log)),
            C::EpochHistory(reply) => send(reply, log.epoch_history()),
            C::TaskDone(done) => log.task_done(done, now),

            C::PutRow { key, value: Some(value), done } => {
                log.put(key.as_bytes(), &value, Waiter::Command(done));
            }
            C::PutRow { key, value: None, done } => {
                log.remove(key.as_bytes(), Waiter::Command(done))
            }
            C::PutRows(rows, done) => {
                // Whatever refuses a row of a legal size refuses those behind it.
                let (count, mut done) = (rows.len(), Some(done));
                for (number, (key, value)) in (1..).zip(rows) {
                    let waiter = done
                        .take_if(|_| number == count)
                        .map_or(Waiter::Nobody, Waiter::Replicated);
                    match value {
                        Some(value) => log.put(key.as_bytes(), &value, waiter),
                        None => log.remove(key.as_bytes(), waiter),
                    }
                }
            }
            C::Rows(prefix, reply) => {
                send(
                    reply,
                    log.rows(prefix).map(|(key, value)| (key.into(), value.into())).collect(),
                );
            }
            C::Append { queue, hold, records, done } => {
                store(log, queue, hold, &records, Waiter::Command(done));
            }
            C::DropQueues(queues) => {
                queues.iter().for_each(|&queue| log.drop_queue(queue));
                queues
                    .iter()
                    .for_each(|&queue| self.notify_watchers(QueueRef { log: id, id: queue }));
                let queues = HashSet::from_iter(queues);
                let is_gone = |queue: QueueRef| queue.log == id && queues.contains(&queue.id);
                self.participants.forget(is_gone);
                self.forget(|key| is_gone(key.queue));
            }

            C::Probe { probes, uses_index, reply } => {
                let mut found = Vec::with_capacity(probes.len());
                let probe = |probe| self.probe(probe, uses_index).map(|stats| found.push(stats));
                let miss = probes.into_iter().try_for_each(probe).err();
                send(reply, (found, miss));
            }
            C::OffsetAt { queue, unix_millis, reply } => {
                send(reply, log.offset_by_time(queue, unix_millis, TimeBound::Lower, now));
            }
            C::EstimateBytes(queue, reply) => send(reply, log.estimate_bytes(queue)),
            C::Producers { queue, limit, reply } => {
                send(reply, log.producers(queue).take(limit).collect())
            }
            C::IndexEntries { queue, from, count, reply } => {
                send(reply, index_entries(log, queue, from, count, now));
            }
            C::KeySearch { topic, key, first, last, reply } => {
                send(reply, log.key_search(&topic, &key, first, last));
            }
            C::PositionSearch(position, reply) => send(reply, log.position_search(position)),
            C::ScanQueue(queue, reply) => send(reply, log.scan_queue(queue)),
            C::EpochOf { queue, offset, reply } => send(reply, log.epoch_of(queue, offset)),
            C::EpochEnd { queue, epoch, reply } => send(reply, log.epoch_end(queue, epoch, now)),
            C::DeleteBefore { queue, offset, done } => {
                let deleted = log.check_writable().map(|()| log.delete_before(queue, offset));
                reply_when_replicated(log, deleted.map_err(Error::from), done);
            }
            C::ArchiveStatus(reply) => send(reply, log.archive_status()),
            C::ArchiveView(reply) => send(reply, log.archive_view().into()),
            C::ArchiveSearch(reply) => send(reply, log.archive_search()),
            C::ArchiveOrder(order) => log.take_archive_order(order),
            C::StoreArchiveRecord(record, done) => {
                log.store_archive_record(*record, Waiter::Command(done))
            }
            C::SetMirrored { root, has_stored } => log.set_mirrored(*root, has_stored),
            C::HeldScan(queues, reply) => send(reply, log.held_scan(queues)),
            C::CountTimers(reply) => send(reply, log.timer_count()),

            C::OffsetKeys(only, reply) => {
                let keys =
                    log.committed_offset_keys().filter(|key| only.is_none_or(|it| it == key.1));
                send(reply, keys.collect());
            }
            C::OffsetKeysIn(queues, reply) => send(reply, log.offset_keys_in(&queues)),
            C::ResetOffset { queue, group, offset, done } => {
                let key = key(queue, group);
                let reset = self.offsets.reset(log, key, offset, now);
                let reset = reset.map(|()| {
                    self.leases.restart(log, key, offset);
                    // It would count again if the group has been at this offset before.
                    self.annotations.replace(log, key, None, |_| ());
                });
                reply_when_stored(log, reset, done);
                self.wake_reads(key.queue);
            }
            C::Commit { group, commits, done } => {
                let staged = commits.into_iter().try_fold(false, |any, (queue, commit)| {
                    Ok(self.stage_commit(key(queue, group), commit)? || any)
                });
                match staged {
                    // What it repeats may not be stored yet. A `SYNC_MASTER` may also have given up
                    // waiting for its slaves, so there only a new commit frame tells.
                    Ok(false) if self.mode != ReplicationMode::Sync => {
                        self.log_command(id, C::FlushOffsets(done))
                    }
                    staged => {
                        let log = self.logs.get(id);
                        if staged == Ok(false) {
                            log.flush_offsets(now);
                        }
                        reply_when_replicated(log, staged.map(drop), done)
                    }
                }
            }
            C::Commits { group, queues, reply } => send(reply, self.commits(id, group, queues)),
            C::FlushOffsets(done) if log.flush_offsets(now) => reply_when_stored(log, Ok(()), done),
            C::FlushOffsets(done) => send(done, Ok(())),
            C::UnreplicatedOffsets(reply) => send(reply, log.unreplicated_offsets()),
            C::RaiseOffsets(offsets) => {
                offsets
                    .into_iter()
                    .for_each(|(queue, group, to)| log.raise_offset(queue, group, to, now));
            }
            C::DeliveryState { queue, group, offset, reply } => {
                send(reply, self.delivery_state(key(queue, group), offset));
            }

            C::Ack { queue, group, receipt, offsets, done } => {
                let acked = self.leases.ack(log, key(queue, group), (receipt, &offsets), now);
                reply_when_stored(log, acked, done);
            }
            C::UsesLeases { queues, group, reply } => {
                let read =
                    queues.into_iter().filter(|&it| log.committed_offset(it, group).is_some());
                send(reply, read.map(|queue| self.leases.has(key(queue, group))).collect());
            }
            C::WakeLeaseRequests { queues, group } => {
                queues.into_iter().for_each(|queue| self.leases.notify(key(queue, group)));
            }

            C::SetLocks { queues, group, holder, done } => {
                let writable = log.check_writable();
                for queue in queues.into_iter().filter(|_| writable.is_ok()) {
                    log.set_group_state(Kind::Lock.key(queue, group, 0), holder.as_bytes());
                }
                reply_when_stored(log, writable.map_err(Error::from), done);
            }
            C::ClearLock { queue, group } => {
                log.set_group_state(Kind::Lock.key(queue, group, 0), &[])
            }
            C::SaveFilter { queue, group, filter } => {
                let is_news = Kind::Filter.read(log, queue, group, 0).unwrap_or_default() != filter;
                // Only a group with an offset is asked about, and offsets are bounded.
                let has_offset = log.committed_offset(queue, group).is_some();
                if is_news && has_offset && log.check_writable().is_ok() {
                    log.set_group_state(Kind::Filter.key(queue, group, 0), &filter);
                }
            }
            C::SavedFilter { queue, group, reply } => {
                send(reply, Kind::Filter.read(log, queue, group, 0).map(Vec::from));
            }
            C::Resent { queue, group, reply } => send(reply, Resent::read(log, queue, group)),
            C::MarkResent { queue, group, offset, done } => {
                let marked =
                    log.check_writable().map(|()| Resent::add(log, (queue, group), offset, now));
                reply_when_stored(log, marked.map_err(Error::from), done);
            }

            C::Recall { queue, timer, done } => {
                let started = timers::recall(log, queue, timer, Waiter::Command(done), now);
                started.unwrap_or_else(|(waiter, error)| self.refuse(waiter, error));
            }
            C::Verified(participant, outcome) => self.end_verification(participant, outcome),
            C::EndInQueues { ending, queues, done } => self.end_in_queues(id, ending, queues, done),
            C::Transactions(reply) => send(reply, log.transactions().clone()),

            C::TransactionQueue(origin, reply) => send(reply, log.transaction_queue(origin)),
            C::EndTransaction(decision, done) => {
                let started = decision.apply(log, Waiter::Command(done));
                started.unwrap_or_else(|(waiter, error)| self.refuse(waiter, error));
            }
            C::DueCheckBacks { reply, .. } if log.check_writable().is_err() => {
                send(reply, Vec::new())
            }
            C::DueCheckBacks { interval_millis, limit, reply } => {
                send(reply, log.due_check_backs(now, interval_millis, limit));
            }
            C::CheckFailed(origin) => log.check_failed(origin),
            C::AwaitSynced(done) => reply_when_synced(log, done),
            C::AwaitMetadata(done) => reply_when_stored(log, Ok(()), done),

            C::Segments(reply) => send(reply, (log.summary(), log.take_lost())),
            C::Trim(before) => log.trim(before),
            C::Roll(segment_end) => log.roll(segment_end),
            C::SetWriteBlock(reason) => log.set_write_block(reason),
            C::SetRoomToGrow(bytes) => log.set_room_to_grow(bytes),

            C::CheckFrame { file, offset, reply } => send(reply, log.check_frame(&file, offset)),
            C::SuspectFrame(position) => log.suspect(position),
            C::RebuildIndex(start) => log.index_is_damaged(start),
            C::Damage { limit, reply } => send(reply, log.damage().take(limit).cloned().collect()),
            C::GiveUpDamage(ranges, done) => {
                if let Err(waiter) = log.give_up(&ranges, Waiter::Command(done)) {
                    let message = "the damage is not as it was listed; list it again";
                    self.refuse(waiter, ErrorKind::Other.because(message));
                }
            }
        }
    }

    fn forget(&mut self, is_gone: impl Fn(&GroupQueue) -> bool) {
        self.offsets.forget(&is_gone);
        self.annotations.forget(&is_gone);
        self.leases.forget(&is_gone);
    }
}

fn status<D: Disk>(log: &Log<D>) -> LogStatus {
    LogStatus {
        writable: log.check_writable(),
        write_error: log.write_error().cloned(),
        is_established: log.is_established(),
        may_have_batches: log.format() >= ringmq_store::FORMAT,
        is_writing: log.is_writing(),
        unsynced_bytes: log.end() - log.synced_to(),
        verified_bytes: log.verified_bytes(),
        open_transactions: log.open_transactions(),
        producers: log.producer_counts(),
        next_timer: log.next_timer(),
        held: log.held_counts(),
    }
}

fn index_entries<D: Disk>(
    log: &mut Log<D>,
    queue: QueueId,
    from: QueueOffset,
    count: usize,
    now: ringmq_store::Now,
) -> Result<Vec<IndexEntry>, Miss<D::File>> {
    let (id, mut entries) = (log.id(), Vec::new());
    let list = |it: Candidate<'_, D::File>| {
        let at = PhysicalOffset { log: id, position: it.position() };
        entries.push(IndexEntry { at, len: it.extent().len, tag_hash: it.tag_hash() });
        Ok(Some(false))
    };
    let limits = Limits { messages: 1, bytes: 0, scanned: count };
    let fetched = log.read_chosen(queue, from, limits, list, now, &mut Vec::new())?;
    // A batch's records have no entries of their own, so each shows the batch's.
    if let Some(end) = fetched.batch_end {
        let batch = log.read_batches(queue, (fetched.next, 0), now, &mut Vec::new())?;
        let entry = |(position, _)| IndexEntry {
            at: PhysicalOffset { log: id, position },
            len: batch.bytes,
            tag_hash: 0,
        };
        entries.extend(fetched.next.until(end).take(count).filter_map(|_| batch.first.map(entry)));
    }
    entries.truncate(count);
    Ok(entries)
}
