//! Running the logs that this thread owns: their work goes to the ring or to a
//! chore thread, and what they have stored is acknowledged.

use std::io;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_config::WriteMode;
use ringmq_reactor::{DirectWriter, Write};
use ringmq_records::Record;
use ringmq_remoting::send::write_response;
use ringmq_replication::{LinkTimeouts, Links};
use ringmq_store::{AckStatus, AppendError, LogId, Now, Stored, Work};

use super::answer::{Echo, Placed, code_for};
use super::{ConnectionId, Tag, Worker};
use crate::catalog::Place;
use crate::chores::Chores;
use crate::control::Event;
use crate::disk_watch::Writes;
use crate::mail::Waiter;
use crate::shared::{Log, Shared};

/// Under a controller, a link that a partition has cut is replaced rather than left to TCP.
const LEAST_SILENCE: Duration = Duration::from_secs(3);

const WRITE: usize = 0;
const SYNC: usize = 1;

fn patience(shared: &Shared) -> LinkTimeouts {
    let settings = &shared.config.replication;
    let lag = settings.controller_mode.then_some(settings.max_lag);
    let silence = lag.map_or(settings.housekeeping, |lag| LEAST_SILENCE.max(2 * lag));
    let catch_up_rate = settings.catch_up_bytes_per_second / shared.message_logs.max(1) as u64;
    LinkTimeouts { lag, gap: settings.max_gap, silence, catch_up_rate }
}

pub(super) struct Logs {
    /// In the order of their ids.
    owned: Vec<Log>,
    /// Of each of those.
    links: Vec<Links<ConnectionId>>,
    /// Likewise, if it is written past the page cache.
    writers: Vec<Option<DirectWriter>>,
    /// Likewise, when its synced write and its sync began, while they are under way.
    syncing: Vec<[Option<Instant>; 2]>,
    /// The writes of each log in `owned`, for the thread that notices a hung disk.
    writes: Vec<Writes>,
    chores: Chores,
    has_reported_failure: bool,
    /// Scratch space: the queues that have just had messages.
    arrivals: Vec<Place>,
}

impl Logs {
    pub(super) fn new(mut owned: Vec<Log>, chores: Chores, shared: &Shared) -> Self {
        owned.sort_by_key(Log::id);
        let links = owned.iter().map(|_| Links::new(patience(shared))).collect();
        let is_direct =
            |log: &Log| shared.config.write_mode == WriteMode::Direct && log.id() != LogId::CATALOG;
        let writers = owned.iter().map(|log| is_direct(log).then(DirectWriter::default)).collect();
        let syncing = vec![[None; 2]; owned.len()];
        Self {
            writes: owned.iter().map(|log| shared.writes[&log.id()].clone()).collect(),
            owned,
            links,
            writers,
            syncing,
            chores,
            has_reported_failure: false,
            arrivals: Vec::new(),
        }
    }

    pub(super) fn find(&mut self, id: LogId) -> Option<&mut Log> {
        let place = self.owned.binary_search_by_key(&id, Log::id).ok()?;
        Some(&mut self.owned[place])
    }

    pub(super) fn get(&mut self, id: LogId) -> &mut Log {
        self.find(id).expect("the catalog places queues only in logs that are open")
    }

    fn place_of(&self, id: LogId) -> usize {
        self.owned.binary_search_by_key(&id, Log::id).expect("it has asked for this")
    }

    pub(super) fn at(&mut self, place: usize) -> (&mut Log, &mut Links<ConnectionId>) {
        (&mut self.owned[place], &mut self.links[place])
    }

    pub(super) fn with_links(&mut self, id: LogId) -> Option<(&mut Log, &mut Links<ConnectionId>)> {
        self.owned.binary_search_by_key(&id, Log::id).ok().map(|place| self.at(place))
    }

    pub(super) fn each(&mut self) -> impl Iterator<Item = (&mut Log, &mut Links<ConnectionId>)> {
        self.owned.iter_mut().zip(&mut self.links)
    }

    pub(super) fn deadline(&self, now: Now) -> Option<Instant> {
        let linked = self.owned.iter().zip(&self.links).filter(|(_, links)| !links.is_idle());
        let of_links = linked.filter_map(|(log, links)| links.deadline(log));
        self.owned.iter().filter_map(|log| log.deadline(now)).chain(of_links).min()
    }

    /// Whether the slaves that keep up have all of every log.
    pub(super) fn are_level(&self) -> bool {
        self.owned.iter().zip(&self.links).all(|(log, links)| links.are_level(log))
    }

    pub(super) fn close(&mut self) {
        self.owned.iter_mut().for_each(Log::close);
    }

    /// `None` until every log has closed, then the first failure, if any.
    pub(super) fn closed(&self) -> Option<Result<(), AppendError>> {
        self.owned.iter().try_fold(Ok(()), |all, log| Some(all.and(log.closed()?)))
    }
}

impl Worker {
    pub(super) fn written(&mut self, id: LogId, buffer: Vec<u8>, written: io::Result<usize>) {
        let place = self.logs.place_of(id);
        let (frame, written) = match &mut self.logs.writers[place] {
            Some(writer) => writer.finish(buffer, written),
            None => (buffer, written),
        };
        self.time_sync(place, WRITE);
        self.logs.writes[place].start_or_end();
        self.logs.owned[place].written(frame, written, self.now);
    }

    pub(super) fn synced(&mut self, id: LogId, result: io::Result<()>) {
        let place = self.logs.place_of(id);
        self.time_sync(place, SYNC);
        self.logs.owned[place].synced(result, self.now);
    }

    fn time_sync(&mut self, place: usize, kind: usize) {
        if let Some(began) = self.logs.syncing[place][kind].take() {
            let micros = (self.now.instant - began).as_micros() as u64;
            self.counters().histograms.sync_micros.record(micros);
        }
    }

    pub(super) fn run_logs(&mut self) {
        for place in 0..self.logs.owned.len() {
            self.run_links(place);
            self.acknowledge(place);
            let log = &mut self.logs.owned[place];
            let tag = Tag::Log(log.id());
            while let Some(work) = log.poll(self.now) {
                match work {
                    Work::Write { file, offset, frame, skip, durable } => {
                        let counters = &self.shared.threads[self.index].counters;
                        counters.histograms.commit_bytes.record((frame.len() - skip) as u64);
                        self.logs.syncing[place][WRITE] = durable.then_some(self.now.instant);
                        let mut write = Write { file, offset, buffer: frame, skip, durable };
                        if let Some(writer) = &mut self.logs.writers[place] {
                            write = writer.prepare(write);
                            counters.direct_commits.add(writer.is_direct().into());
                        }
                        self.logs.writes[place].start_or_end();
                        self.ring.write(write, tag);
                        counters.commits.add(1);
                    }
                    Work::Sync(file) => {
                        self.ring.sync(&file, tag);
                        self.logs.syncing[place][SYNC] = Some(self.now.instant);
                        self.shared.threads[self.index].counters.syncs.add(1);
                    }
                    Work::Task(chore) => self.logs.chores.submit(log.id(), chore),
                }
            }
            if let Some(failure) = log.failure()
                && !std::mem::replace(&mut self.logs.has_reported_failure, true)
            {
                self.shared.tell_control(Event::LogFailed(failure.clone()));
            }
            // Polling may have refused appends that found no room, or taken what a link has brought.
            if self.shared.is_copy {
                self.run_links(place);
            }
            self.acknowledge(place);
        }
        self.answer_unique_sends();
        let mut arrivals = std::mem::take(&mut self.logs.arrivals);
        for place in arrivals.drain(..) {
            self.wake_parked(place);
            self.ring_for_queue(place);
        }
        self.logs.arrivals = arrivals;
    }

    fn acknowledge(&mut self, place: usize) {
        let Logs { owned, arrivals, .. } = &mut self.logs;
        let (log, context) = (owned[place].id(), &self.shared.send_context);
        let counters = &self.shared.threads[self.index].counters;
        let is_awaited = !self.parking.is_empty() || self.pops.is_watched();
        let mut arrive = |queue| {
            if is_awaited && arrivals.last() != Some(&Place { log, queue }) {
                arrivals.push(Place { log, queue });
            }
        };
        let mut answer = |waiter: Waiter,
                          outcome: Result<Stored<'_>, AppendError>,
                          copies: AckStatus| {
            let is_send =
                matches!(waiter, Waiter::Client(_) | Waiter::QuotaEntity(..) | Waiter::Unique(_));
            let (queue, messages, bytes) = match outcome {
                Ok(Stored::Messages { queue, count, records }) => {
                    arrive(queue);
                    (Some(queue), count, records.len())
                }
                Ok(Stored::Held { queue, record, .. }) => (Some(queue), 1, record.len()),
                _ => (None, 0, 0),
            };
            // A transaction was counted when it was sent.
            if let Some(queue) = queue.filter(|_| !matches!(waiter, Waiter::Done(_))) {
                self.traffic.receive(Place { log, queue }, messages, bytes);
            }
            if let Waiter::Client(caller) | Waiter::QuotaEntity(caller, _) = &waiter {
                let micros = self.micros.wrapping_sub(caller.read_at) as i32;
                // Another thread's turn may have begun after this one.
                counters.histograms.send_micros.record(micros.max(0) as u64);
            }
            if is_send {
                counters.messages_stored.add(messages);
                counters.bytes_stored.add(bytes);
                counters.sends_refused.add(outcome.is_err().into());
            }
            match (waiter, outcome) {
                (Waiter::Client(caller), Ok(Stored::Messages { records, .. })) => {
                    let head = caller.head.response(code_for(copies));
                    self.post.reply(caller, |out| write_response(out, head, context, records));
                }
                (Waiter::QuotaEntity(caller, queue), Ok(Stored::Held { hold, record, .. })) => {
                    let record = Record::parse(record).expect("this broker has encoded it");
                    let (echo, placed) =
                        (Echo::of(&record), [Placed::of(&record, queue, Some(hold), copies)]);
                    let config = &self.shared.config;
                    self.post.reply(caller, |out| {
                        echo.write(out, caller.head, &placed, context, config)
                    });
                }
                (Waiter::Done(caller), Ok(_)) => self.post.confirm(caller),
                (
                    Waiter::Client(caller) | Waiter::QuotaEntity(caller, _) | Waiter::Done(caller),
                    outcome,
                ) => {
                    let refusal = outcome.err().expect("a send is stored as what it is");
                    self.post.reject(caller, &refusal.into());
                }
                (Waiter::Unique(claimed), outcome) => {
                    self.duplicates.settle(&claimed, outcome, copies)
                }
                (Waiter::Loan(loan), outcome) => {
                    loan.settle(outcome.map(drop), &mut self.pops, &mut self.post)
                }
                (Waiter::Control(sender), outcome) => drop(sender.send(outcome.map(drop))),
                (Waiter::Nobody, _) => {}
            }
        };
        if self.shared.mode == ReplicationMode::Sync {
            let is_hasty = |waiter: &Waiter| matches!(waiter, Waiter::Client(caller) | Waiter::QuotaEntity(caller, _) if caller.is_hasty);
            owned[place].complete_leader_acks(is_hasty, |waiter, stored| {
                answer(waiter, Ok(stored), AckStatus::Replicated)
            });
        }
        owned[place].complete_appends(answer);
        owned[place].take_released().for_each(arrive);
    }
}
