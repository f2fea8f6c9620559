//! A shard's logs with their replication links, and whether they take writes.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_replication::{
    AckPolicy, Link, LinkEnd, LinkError, LinkOutput, LinkTimeouts, Links, LogProgress,
};
use ringmq_store::{AckStatus, AppendError, Disk, LogId, Now, Tuning};

use super::{Action, Shard};
use crate::error::Error;
use crate::ids::LinkId;
use crate::log::Log;

/// Whether the logs take writes, as the node's role has it. Each log has a copy of the fence.
enum Writes {
    Allowed,
    Fenced(AppendError),
    /// The role is over, so no command lifts the fence, and no link is taken.
    Resigned(AppendError),
}

struct LinkedLog<D: Disk> {
    log: Log<D>,
    links: Links<LinkId>,
}

pub(super) struct Logs<D: Disk> {
    /// In the order of their ids.
    all: Vec<LinkedLog<D>>,
    is_copy: bool,
    writes: Writes,
    has_reported_failure: bool,
}

impl<D: Disk> Logs<D> {
    pub(super) fn new(mut logs: Vec<Log<D>>, timeouts: LinkTimeouts, is_copy: bool) -> Self {
        logs.sort_by_key(Log::id);
        let all = logs.into_iter().map(|log| LinkedLog { log, links: Links::new(timeouts) });
        let writes = match is_copy {
            true => Writes::Fenced(AppendError::Fenced("this broker is a slave".into())),
            false => Writes::Allowed,
        };
        Self { all: all.collect(), is_copy, writes, has_reported_failure: false }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn at(&mut self, index: usize) -> &mut Log<D> {
        &mut self.all[index].log
    }

    #[inline]
    fn linked(&mut self, id: LogId) -> Option<&mut LinkedLog<D>> {
        let index = self.all.binary_search_by_key(&id, |it| it.log.id()).ok()?;
        Some(&mut self.all[index])
    }

    #[inline]
    pub(super) fn find(&mut self, id: LogId) -> Option<&mut Log<D>> {
        self.linked(id).map(|it| &mut it.log)
    }

    #[inline]
    pub(super) fn get(&mut self, id: LogId) -> &mut Log<D> {
        self.find(id).expect("the catalog has queues only in logs that are open")
    }

    pub(super) fn iter(&mut self) -> impl Iterator<Item = &mut Log<D>> {
        self.all.iter_mut().map(|it| &mut it.log)
    }

    /// Why the role allows no write, if it does not.
    pub(super) fn fence(&self) -> Option<&AppendError> {
        match &self.writes {
            Writes::Allowed => None,
            Writes::Fenced(reason) | Writes::Resigned(reason) => Some(reason),
        }
    }

    /// A copy's fence can change its reason, and is never lifted.
    pub(super) fn set_fence(&mut self, fence: Option<AppendError>) {
        if !matches!(self.writes, Writes::Resigned(_)) && (fence.is_some() || !self.is_copy) {
            self.set_writes(fence.map_or(Writes::Allowed, Writes::Fenced));
        }
    }

    fn set_writes(&mut self, writes: Writes) {
        self.writes = writes;
        let fence = self.fence().cloned();
        self.iter().for_each(|log| log.set_fence(fence.clone()));
    }

    pub(super) fn set_ack_policy(&mut self, policy: &AckPolicy) {
        self.all.iter_mut().for_each(|it| it.links.set_ack_policy(policy.clone()));
    }

    pub(super) fn withhold_reads(&mut self, withholds: bool) {
        self.iter().for_each(|log| log.withhold_reads(withholds));
    }

    pub(super) fn is_feeding_slaves(&self) -> bool {
        !self.is_copy && self.all.iter().any(|it| it.links.feeds().next().is_some())
    }

    /// With fixed roles, the status that a message which was answered earlier has now.
    pub(super) fn acks_of_stored(&mut self, id: LogId) -> Option<AckStatus> {
        self.linked(id).and_then(|LinkedLog { log, links }| links.copies_of_confirmed(log))
    }

    pub(super) fn progress(&self) -> Vec<LogProgress> {
        self.all.iter().map(|it| it.links.progress(&it.log)).collect()
    }

    pub(super) fn deadline(&self, now: Now) -> Option<Instant> {
        let linked = self.all.iter().filter(|it| !it.links.is_idle());
        let of_links = linked.filter_map(|it| it.links.deadline(&it.log));
        self.all.iter().filter_map(|it| it.log.deadline(now)).chain(of_links).min()
    }
}

impl<D: Disk> Shard<D> {
    /// Refuses on a slave, whose front ends should turn a send away before they look at it.
    #[inline]
    pub fn check_master(&self) -> Result<(), Error> {
        match self.logs.fence() {
            Some(reason) if self.logs.is_copy => Err(reason.clone().into()),
            _ => Ok(()),
        }
    }

    /// Why no append is taken for now, if the broker's role allows none.
    pub fn fence(&self) -> Option<Error> {
        self.logs.fence().cloned().map(Error::from)
    }

    /// For all logs but the catalog's.
    pub fn set_tuning(&mut self, tuning: Tuning) {
        let logs = self.logs.iter().filter(|log| log.id() != LogId::CATALOG);
        logs.for_each(|log| log.set_tuning(tuning, self.now.instant));
    }

    /// Has each log leave so long between two frames with messages, unless one fills up sooner.
    pub fn set_commit_interval(&mut self, interval: Duration) {
        self.logs.iter().for_each(|log| log.set_commit_interval(interval));
    }

    pub fn written(&mut self, log: LogId, result: io::Result<usize>) {
        self.logs.get(log).written(result, self.now);
    }

    pub fn synced(&mut self, log: LogId, result: io::Result<()>) {
        self.logs.get(log).synced(result, self.now);
    }

    /// Call it before reading bytes of a segment that are not cached, for a link.
    pub fn will_read_from_disk(&mut self, log: LogId, file: &Arc<D::File>, offset: u64) {
        self.logs.get(log).will_read_from_disk(file, offset);
    }

    /// Starts to write and sync all that is pending, with nothing more to be copied.
    pub fn close(&mut self) {
        self.stop_copying();
        self.logs.iter().for_each(Log::close);
    }

    /// `None` until every log has closed, then the first failure, if any.
    pub fn closed(&self) -> Option<Result<(), AppendError>> {
        self.logs.all.iter().try_fold(Ok(()), |all, it| Some(all.and(it.log.closed()?)))
    }

    /// Whether the slaves that keep up have all of every log.
    pub fn are_slaves_level(&self) -> bool {
        self.logs.all.iter().all(|it| it.links.are_level(&it.log))
    }

    pub fn add_link(&mut self, link: LinkId, Link { log: id, session, from, end }: Link) {
        let (now, has_resigned) =
            (self.now.instant, matches!(self.logs.writes, Writes::Resigned(_)));
        let added = match (self.logs.linked(id).filter(|_| !has_resigned), end) {
            (Some(LinkedLog { log, links }), LinkEnd::Feeds(replica))
                if from <= log.sendable_end() =>
            {
                links.add_feed(link, (replica, session), from, log, now);
                Ok(())
            }
            (Some(LinkedLog { log, links }), LinkEnd::Copies { is_from_master }) => {
                links.set_source(link, (session, is_from_master), from, log, now)
            }
            _ => Err(LinkError::Stale),
        };
        added.unwrap_or_else(|why| self.close_link(link, id, why));
    }

    pub fn receive_from_link(&mut self, link: LinkId, id: LogId, bytes: &[u8]) {
        if let Some(LinkedLog { log, links }) = self.logs.linked(id)
            && let Err(why) = links.receive(link, bytes, log, self.now)
        {
            self.close_link(link, id, why);
        }
    }

    /// Forgets a link whose connection has closed.
    pub fn remove_link(&mut self, link: LinkId, id: LogId) {
        if let Some(LinkedLog { log, links }) = self.logs.linked(id) {
            links.remove(link, log);
        }
    }

    fn close_link(&mut self, link: LinkId, log: LogId, why: LinkError) {
        self.remove_link(link, log);
        let why = Some(why).filter(|why| !matches!(why, LinkError::Stale | LinkError::Replaced));
        self.actions.push_back(Action::CloseLink { link, log, why });
    }

    fn close_links<I: IntoIterator<Item = LinkId>>(&mut self, of: impl Fn(&Links<LinkId>) -> I) {
        for index in 0..self.logs.len() {
            let LinkedLog { log, links } = &self.logs.all[index];
            let id = log.id();
            of(links).into_iter().for_each(|link| self.close_link(link, id, LinkError::Stale));
        }
    }

    pub(super) fn stop_copying(&mut self) {
        self.close_links(Links::source);
    }

    pub(super) fn resign(&mut self, reason: AppendError) {
        self.logs.set_writes(Writes::Resigned(reason));
        self.logs.set_ack_policy(&AckPolicy::None);
        self.stop_copying();
        self.close_links(|links| Vec::from_iter(links.feeds()));
    }

    /// Has each log confirm what its replicas have, answer what is stored, and start its next work.
    pub(super) fn run_logs(&mut self) {
        for index in 0..self.logs.len() {
            self.run_links(index);
            self.complete_writes(index);
            let log = &mut self.logs.all[index].log;
            while let Some(work) = log.poll(self.now) {
                self.actions.push_back(Action::Work(log.id(), work));
            }
            if let Some(failure) = log.failure()
                && !std::mem::replace(&mut self.logs.has_reported_failure, true)
            {
                self.actions.push_back(Action::LogFailed(failure.clone()));
            }
            // Polling may have taken what a link has brought, made a frame that can be sent, or
            // refused appends for lack of room.
            if self.logs.is_copy || self.mode == ReplicationMode::Controller {
                self.run_links(index);
            }
            self.complete_writes(index);
        }
        let early = self.duplicates.answer(self.now, |to, result| self.outbox.complete(to, result));
        self.counters.keys_forgotten_early.add(early);
        let mut arrivals = std::mem::take(&mut self.scratch.arrivals);
        for queue in arrivals.drain(..) {
            self.wake_reads(queue);
            self.leases.notify_queue(queue);
            self.notify_watchers(queue);
        }
        self.scratch.arrivals = arrivals;
    }

    fn run_links(&mut self, index: usize) {
        loop {
            let LinkedLog { log, links } = &mut self.logs.all[index];
            if let Writes::Resigned(reason) = &self.logs.writes {
                let message = format!("{reason}; this write may or may not be kept");
                log.abandon_unconfirmed(&AppendError::Fenced(message.into()));
            }
            let id = log.id();
            if id == LogId::CATALOG && log.is_copy() {
                let rows = Some(log.take_changed_rows()).filter(|rows| !rows.is_empty());
                self.actions.extend(rows.map(Action::RowsChanged));
            }
            match if links.is_idle() { None } else { links.poll(log, self.now.instant) } {
                Some(LinkOutput::Send { link, message, bytes }) => {
                    self.actions.push_back(Action::Send { link, message, bytes });
                }
                Some(LinkOutput::Close { link, why }) => self.close_link(link, id, why),
                None => return,
            }
        }
    }
}
