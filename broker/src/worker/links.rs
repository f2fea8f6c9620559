//! Replication links, which run on the thread of their log as connections like any other.
//! So a log's bytes reach its copies the way that they reach consumers: from the page cache.

use std::net::TcpStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::{ReplicaId, ReplicationMode};
use ringmq_replication::{AckPolicy, LinkError, LinkOutput, LogProgress};
use ringmq_store::{AppendError, LogId, Position};

use super::{ConnectionId, Worker};
use crate::control::Event;
use crate::node::Notice;

/// A thread that feeds a slave runs at least four times a second. After this long without it, the
/// slave counts its master as gone, and may be promoted.
const SUSPENDED_AFTER: Duration = Duration::from_millis(1500);

/// A connection whose handshake is done.
pub(crate) struct NewLink {
    pub socket: TcpStream,
    pub layer: ringmq_tls::Layer,
    pub log: LogId,
    pub session: u64,
    /// Where the copy ends.
    pub from: Position,
    pub end: LinkEnd,
}

pub(crate) enum LinkEnd {
    Feeds(ReplicaId),
    Copies { is_from_master: bool },
}

impl Worker {
    pub(crate) fn add_link(&mut self, NewLink { socket, layer, log, session, from, end }: NewLink) {
        let (Ok(address), Some((store_log, links))) =
            (socket.peer_addr(), self.logs.with_links(log))
        else {
            return;
        };
        if self.has_left_group.is_some() {
            return;
        }
        let (now, input) = (self.now.instant, self.intake.admit(self.now.instant));
        let id = self.post.connections.insert(Rc::new(socket), layer, address, input);
        self.post.connections.get(id).expect("it was just added").link = Some(log);
        let added = match end {
            LinkEnd::Feeds(_) if from > store_log.end() => Err(LinkError::Stale),
            LinkEnd::Feeds(replica) => {
                links.add_feed(id, (replica, session), from, store_log, now);
                Ok(())
            }
            LinkEnd::Copies { is_from_master } => {
                links.set_source(id, (session, is_from_master), from, store_log, now)
            }
        };
        match added {
            Ok(()) => self.unseal(id, &[]),
            Err(why) => self.break_link(id, why),
        }
    }

    pub(super) fn hear_link(&mut self, id: ConnectionId, log: LogId, bytes: &[u8]) {
        let (log, links) = self.logs.with_links(log).expect("a link is on its log's thread");
        if let Err(why) = links.receive(id, bytes, log, self.now) {
            self.break_link(id, why);
        }
    }

    /// Sends what the log's links have to send, and confirms what they have acknowledged.
    pub(super) fn run_links(&mut self, place: usize) {
        loop {
            let (log, links) = self.logs.at(place);
            if let Some(refusal) = &self.has_left_group {
                let remark = format!("{refusal}; this write may or may not be kept");
                log.abandon_unconfirmed(&AppendError::Fenced(remark.into()));
            }
            if log.id() == LogId::CATALOG && log.is_copy() {
                let rows = log.take_changed_rows();
                if !rows.is_empty() {
                    self.shared.tell_control(Event::Rows(rows));
                }
            }
            match if links.is_idle() { None } else { links.poll(log, self.now.instant) } {
                Some(LinkOutput::Send { link, message, bytes }) => {
                    self.post.connections.push_to_link(link, &message, bytes);
                }
                Some(LinkOutput::Close { link, why }) => self.break_link(link, why),
                None => return,
            }
        }
    }

    fn break_link(&mut self, id: ConnectionId, why: LinkError) {
        if let Some(connection) = self.post.connections.get(id)
            && let Some(log) = connection.link
            && !matches!(why, LinkError::Stale | LinkError::Replaced)
        {
            let text = format!("closed the link with {} for log {log}: {why}", connection.address);
            self.shared.tell_node(Notice::LinkBroken(text));
        }
        self.close(id);
    }

    pub(crate) fn set_ack_policy(&mut self, rule: &AckPolicy) {
        self.logs.each().for_each(|(_, links)| links.set_ack_policy(rule.clone()));
    }

    pub(crate) fn set_fence(&mut self, bar: Option<&AppendError>) {
        self.bar = self.has_left_group.as_ref().or(bar).cloned();
        self.logs.each().for_each(|(log, _)| log.set_fence(self.bar.clone()));
    }

    pub(crate) fn withhold_reads(&mut self, withholds: bool) {
        self.logs.each().for_each(|(log, _)| log.withhold_reads(withholds));
    }

    /// Fixed roles: a master that has been suspended must not answer the reads that have queued up
    /// before it knows that it is still the master. Under a controller, what it shows is never cut.
    #[inline]
    pub(super) fn notice_suspension(&mut self, last_turn: Instant) {
        if self.now.instant - last_turn > SUSPENDED_AFTER
            && !self.shared.is_copy
            && self.shared.mode != ReplicationMode::Controller
            && self.logs.each().any(|(_, links)| links.feeds().next().is_some())
        {
            self.withhold_reads(true);
            self.shared.tell_node(Notice::Resumed);
        }
    }

    pub(crate) fn progress(&mut self) -> Vec<LogProgress> {
        self.logs.each().map(|(log, links)| links.progress(log)).collect()
    }

    pub(crate) fn stop_copying(&mut self) {
        let sources: Vec<_> = self.logs.each().filter_map(|(_, links)| links.source()).collect();
        sources.into_iter().for_each(|id| self.close(id));
    }

    /// The role is over: nothing more is copied, or acknowledged.
    pub(crate) fn leave_group(&mut self, refusal: AppendError) {
        self.has_left_group = Some(refusal);
        self.set_fence(None);
        self.set_ack_policy(&AckPolicy::None);
        self.stop_copying();
        let feeds: Vec<_> = self.logs.each().flat_map(|(_, links)| links.feeds()).collect();
        feeds.into_iter().for_each(|id| self.close(id));
    }
}
