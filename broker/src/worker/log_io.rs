//! Doing the work that a shard's logs ask for: on the ring, or on a thread that may block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ringmq_control::tasks::Tasks;
use ringmq_engine::{Counters, Log, Shard, ShardId};
use ringmq_reactor::{Completion, DirectWriter, Ring, Write};
use ringmq_store::{LogId, OsDisk, Work};

use super::context::Context;
use super::tag::Tag;
use crate::disk_watch::Writes;

/// What is under way for one log. It has one write and one sync at most.
struct InFlight {
    direct: DirectWriter,
    /// When the write began, if it syncs too.
    durable_write_at: Option<Instant>,
    sync_at: Option<Instant>,
    writes: Writes,
}

pub(super) struct LogIo {
    logs: BTreeMap<LogId, InFlight>,
    tasks: Tasks,
    counters: Arc<Counters>,
}

impl LogIo {
    pub(super) fn new(
        logs: &[Log<OsDisk>],
        tasks: Tasks,
        context: &Context,
        shard: ShardId,
    ) -> Self {
        let idle = |id: LogId| InFlight {
            direct: DirectWriter::default(),
            durable_write_at: None,
            sync_at: None,
            writes: context.writes[&id].clone(),
        };
        let logs = logs.iter().map(|log| (log.id(), idle(log.id()))).collect();
        Self { logs, tasks, counters: Arc::clone(&context.shared.thread(shard).counters) }
    }

    /// A write ends a batched wait if the thread `is_batching`.
    pub(super) fn start(
        &mut self,
        ring: &mut Ring<Tag>,
        id: LogId,
        work: Work<OsDisk>,
        (now, is_batching): (Instant, bool),
    ) {
        let (log, counters) = (self.logs.get_mut(&id).expect("it is this shard's"), &self.counters);
        match work {
            Work::Write { file, offset, bytes, durable, direct } => {
                let direct_file = direct.then(|| log.direct.open(&file)).flatten();
                if !direct {
                    log.direct.close();
                }
                counters.commits.add(1);
                counters.direct_commits.add(direct_file.is_some().into());
                counters.commit_bytes.record(bytes.len() as u64);
                log.durable_write_at = durable.then_some(now);
                log.writes.start_or_end();
                let file = direct_file.unwrap_or(file);
                ring.write(
                    Write { file, offset, bytes, durable, wakes: is_batching },
                    Tag::Log(id),
                );
            }
            Work::Sync(file) => {
                counters.syncs.add(1);
                log.sync_at = Some(now);
                ring.sync(&file, Tag::Log(id));
            }
            Work::Task(task) => self.tasks.submit(id, task),
        }
    }

    pub(super) fn complete(
        &mut self,
        shard: &mut Shard<OsDisk>,
        id: LogId,
        completion: Completion,
    ) {
        let log = self.logs.get_mut(&id).expect("it is this shard's");
        let sync_began = match completion {
            Completion::Written(written) => {
                log.writes.start_or_end();
                shard.written(id, written);
                log.durable_write_at.take()
            }
            Completion::Synced(result) => {
                shard.synced(id, result);
                log.sync_at.take()
            }
            _ => unreachable!("a log only writes and syncs"),
        };
        if let Some(began) = sync_began {
            self.counters.sync_micros.record((shard.now().instant - began).as_micros() as u64);
        }
    }
}
