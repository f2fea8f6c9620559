//! All links of one log, and the policy that turns their acknowledgements into confirmations.
//!
//! The owner passes on what it receives, calls [`Links::poll`] until that returns nothing
//! whenever the log has changed, and then settles the log.

use std::collections::BTreeMap;
use std::time::Instant;

use ringmq_cluster::replicas::ReplicaId;
use ringmq_store::{AckStatus, Disk, Extent, Log, LogId, Now, Position};

use crate::AckPolicy;
use crate::feed::{Feed, LinkTimeouts};
use crate::source::Source;
use crate::wire::{LinkError, MESSAGE_BYTES};

/// `K` is the owner's name for a connection.
pub enum LinkOutput<K, F> {
    Send {
        link: K,
        message: [u8; MESSAGE_BYTES],
        bytes: Option<Extent<F>>,
    },
    /// The link is already forgotten.
    Close {
        link: K,
        why: LinkError,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogProgress {
    pub id: LogId,
    pub end: Position,
    pub synced: Position,
    pub confirmed: Position,
    pub is_established: bool,
    pub has_failed: bool,
    pub lacks_space: bool,
    /// The store format that reading the log takes.
    pub format: u8,
    pub feeds: BTreeMap<ReplicaId, FeedProgress>,
    pub source: Option<SourceProgress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedProgress {
    pub acked: Position,
    pub is_current: bool,
    /// The copy has all that was ever confirmed, and nothing more is confirmed without it.
    pub is_bound: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceProgress {
    pub end: Option<Position>,
    pub heard_at: Instant,
}

pub struct Links<K> {
    timeouts: LinkTimeouts,
    policy: AckPolicy,
    /// One for each replica, or two until the next poll.
    feeds: Vec<(K, Feed)>,
    /// The link that the log is copied from, and whether its other end is the master.
    source: Option<(K, Source, bool)>,
    replaced: Vec<K>,
}

impl<K: Copy + PartialEq> Links<K> {
    pub fn new(timeouts: LinkTimeouts) -> Self {
        Self {
            timeouts,
            policy: AckPolicy::None,
            feeds: Vec::new(),
            source: None,
            replaced: Vec::new(),
        }
    }

    /// Nothing needs polling.
    pub fn is_idle(&self) -> bool {
        self.feeds.is_empty() && self.source.is_none() && self.policy == AckPolicy::None
    }

    pub fn set_ack_policy(&mut self, policy: AckPolicy) {
        self.policy = policy;
    }

    /// Starts to supply a replica whose log is a prefix of this one, and ends at `from`.
    pub fn add_feed<D: Disk, W>(
        &mut self,
        link: K,
        (replica, session): (ReplicaId, u64),
        from: Position,
        log: &Log<D, W>,
        now: Instant,
    ) {
        let older = self.feeds.extract_if(.., |(_, feed)| feed.replica == replica);
        self.replaced.extend(older.map(|(link, _)| link));
        self.feeds.push((link, Feed::new(replica, session, from, log.end(), now)));
    }

    /// Starts to copy from a replica that was told that this log ends at `from`.
    pub fn set_source<D: Disk, W>(
        &mut self,
        link: K,
        (session, is_master): (u64, bool),
        from: Position,
        log: &mut Log<D, W>,
        now: Instant,
    ) -> Result<(), LinkError> {
        if self.source.is_some() || !log.forget_received() || log.end() != from {
            return Err(LinkError::Stale);
        }
        self.source = Some((link, Source::new(session, now), is_master));
        Ok(())
    }

    pub fn source(&self) -> Option<K> {
        self.source.as_ref().map(|(link, ..)| *link)
    }

    pub fn feeds(&self) -> impl Iterator<Item = K> {
        self.feeds.iter().map(|(link, _)| *link)
    }

    /// Whether every copy that keeps up has the whole log.
    pub fn are_level<D: Disk, W>(&self, log: &Log<D, W>) -> bool {
        self.feeds.iter().all(|(_, feed)| !feed.is_current || feed.acked >= log.end())
    }

    /// With fixed roles, how a repeat of a message that has been answered is to be answered now.
    pub fn copies_of_confirmed<D: Disk, W>(&self, log: &Log<D, W>) -> Option<AckStatus> {
        let AckPolicy::Quorum { in_sync, count, .. } = &self.policy else {
            return None;
        };
        let linked = self.feeds.iter().filter(|(_, feed)| in_sync.contains(&feed.replica));
        Some(match linked.clone().filter(|(_, feed)| feed.acked >= log.confirmed()).count() {
            enough if enough >= *count => AckStatus::Replicated,
            _ if linked.count() >= *count => AckStatus::TimedOut,
            _ => AckStatus::TooFewReplicas,
        })
    }

    /// Forgets a link that has closed, for whatever reason.
    pub fn remove<D: Disk, W>(&mut self, link: K, log: &mut Log<D, W>) {
        self.feeds.retain(|(known, _)| *known != link);
        if self.source.take_if(|(known, ..)| *known == link).is_some() {
            log.forget_received();
        }
    }

    /// After an error the owner closes the link, and removes it.
    pub fn receive<D: Disk, W>(
        &mut self,
        link: K,
        bytes: &[u8],
        log: &mut Log<D, W>,
        now: Now,
    ) -> Result<(), LinkError> {
        if let Some((_, source, _)) = self.source.as_mut().filter(|(known, ..)| *known == link) {
            return source.receive(bytes, log, now.instant);
        }
        let feed = self.feeds.iter_mut().find(|(known, _)| *known == link);
        feed.ok_or(LinkError::Replaced)?.1.receive(bytes, log, now)
    }

    pub fn poll<D: Disk, W>(
        &mut self,
        log: &mut Log<D, W>,
        now: Instant,
    ) -> Option<LinkOutput<K, D::File>> {
        if let Some(link) = self.replaced.pop() {
            return Some(LinkOutput::Close { link, why: LinkError::Replaced });
        }
        let feed_of = |replica| self.feeds.iter().find(|(_, feed)| feed.replica == replica);
        self.policy.apply(log, |replica| feed_of(replica).map(|(_, feed)| feed.acked), now);
        let (link, outcome) = self.poll_source(log, now).or_else(|| self.poll_feeds(log, now))?;
        Some(match outcome {
            Ok((message, bytes)) => LinkOutput::Send { link, message, bytes },
            Err(why) => {
                self.remove(link, log);
                LinkOutput::Close { link, why }
            }
        })
    }

    fn poll_source<D: Disk, W>(
        &mut self,
        log: &mut Log<D, W>,
        now: Instant,
    ) -> Option<(K, Outcome<D::File>)> {
        let (link, source, is_master) = self.source.as_mut()?;
        let next = match now - source.heard_at >= self.timeouts.silence {
            true => Err(LinkError::Silent),
            false => source.next(log, *is_master, now).transpose()?,
        };
        Some((*link, next.map(|message| (message.encode(source.reader.session), None))))
    }

    fn poll_feeds<D: Disk, W>(
        &mut self,
        log: &Log<D, W>,
        now: Instant,
    ) -> Option<(K, Outcome<D::File>)> {
        let hides = matches!(self.policy, AckPolicy::All { .. });
        self.feeds.iter_mut().find_map(|(link, feed)| {
            let watched = feed.watch(log.end(), &self.timeouts, now);
            // A copy feeds only a master that lacks its tail, and takes no writes until it has it.
            let is_urgent = feed.is_current || self.policy.awaits(feed.replica) || log.is_copy();
            let rate = (!is_urgent).then_some(self.timeouts.catch_up_rate);
            let next = watched.and_then(|()| feed.next(log, rate, hides, now)).transpose()?;
            Some((*link, next.map(|(message, bytes)| (message.encode(feed.reader.session), bytes))))
        })
    }

    /// When `poll` may have work although nothing else has happened.
    pub fn deadline<D: Disk, W>(&self, log: &Log<D, W>) -> Option<Instant> {
        let hides = matches!(self.policy, AckPolicy::All { .. });
        let feeds = self.feeds.iter().filter_map(|(_, feed)| feed.deadline(log.confirmed(), hides));
        let silence =
            self.source.iter().map(|(_, source, _)| source.heard_at + self.timeouts.silence);
        feeds.chain(silence).chain(self.policy.deadline(log)).min()
    }

    pub fn progress<D: Disk, W>(&self, log: &Log<D, W>) -> LogProgress {
        let of_feed = |(_, Feed { replica, acked, is_current, .. }): &(K, Feed)| {
            let is_bound = self.policy.awaits(*replica) && *acked >= log.promised();
            (*replica, FeedProgress { acked: *acked, is_current: *is_current, is_bound })
        };
        let of_source = |(_, source, _): &(K, Source, bool)| SourceProgress {
            end: source.end,
            heard_at: source.heard_at,
        };
        LogProgress {
            id: log.id(),
            end: log.end(),
            synced: log.synced_to(),
            confirmed: log.confirmed(),
            is_established: log.is_established(),
            has_failed: log.failure().is_some(),
            lacks_space: log.lacks_space(),
            format: log.format(),
            feeds: self.feeds.iter().map(of_feed).collect(),
            source: self.source.as_ref().map(of_source),
        }
    }
}

type Outcome<F> = Result<([u8; MESSAGE_BYTES], Option<Extent<F>>), LinkError>;

impl LogProgress {
    /// Whether the replica has a feed on every log, of which `holds` is true.
    pub fn on_all(
        logs: &[Self],
        replica: ReplicaId,
        holds: impl Fn(&FeedProgress) -> bool,
    ) -> bool {
        logs.iter().all(|log| log.feeds.get(&replica).is_some_and(&holds))
    }
}
