//! Who is in a consumer group, and which member has which partition.
//!
//! These are state machines: they take requests and the time, and give responses and [`Row`]s.
//! A response may leave only once the rows that were given before it are stored. Then a
//! coordinator that is restored from the rows knows every owner of a partition.

mod classic;
mod consumer;
mod rows;
mod share;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::net::IpAddr;
use std::time::{Duration, Instant};

pub(crate) use classic::{ClassicGroup, join_refusal};
pub(crate) use consumer::{ConsumerGroup, Partition, Topic, Topics};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
pub(crate) use rows::Row;
use rows::{StoredGroup, StoredKind, StoredMember};
pub(crate) use share::ShareGroup;

/// Members of one group, with the ids that have been handed out and not yet used.
const MAX_MEMBERS: usize = 10_000;
/// A member's metadata, its assignment, or the names of its topics. Two fit in a row of log 0.
const MAX_MEMBER_BYTES: usize = 512 << 10;
/// Any id or name that is kept for a member.
const MAX_ID_BYTES: usize = 1024;
/// What a member is reckoned to take beside the bytes that it has sent.
const MEMBER_OVERHEAD: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// How long an empty classic group waits for a further member, from each one that joins.
    pub initial_delay: Duration,
    /// The shortest session that a classic member may ask for.
    pub min_session: Duration,
    /// The session of a member of the consumer protocol.
    pub session: Duration,
    pub heartbeat: Duration,
}

/// Who makes a request, and when.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub version: i16,
    pub client_id: &'a str,
    pub client_ip: IpAddr,
    /// How many more bytes the coordinator may keep for members.
    pub room: usize,
    pub timeouts: Timeouts,
    pub now: Instant,
}

impl Call<'_> {
    /// In the form that Kafka's tools show.
    fn client_host(&self) -> String {
        format!("/{}", self.client_ip.to_canonical())
    }
}

/// Whom a commit claims to come from.
#[derive(Clone, Copy)]
pub(crate) struct Committer<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// The generation, or the member's epoch. It is negative from a client that is no member.
    pub epoch: i32,
}

enum Kind {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
    Share(ShareGroup),
}

/// A group of any protocol. It changes its protocol only while it is empty.
pub(crate) struct Group {
    kind: Kind,
    /// A client of Kafka's has created it, so it may go once it has neither members nor offsets.
    is_automatic: bool,
    /// What the group's own row was last given as.
    stored: Option<StoredGroup>,
    /// The member rows that a group of the former protocol has left to remove.
    leftovers: Vec<Row>,
}

impl Group {
    pub(crate) fn new(is_automatic: bool) -> Self {
        let kind = Kind::Classic(ClassicGroup::default());
        Self { kind, is_automatic, stored: None, leftovers: Vec::new() }
    }

    /// Every member gets a whole session from `now`. Rows that make no sense are removed.
    pub(crate) fn restore(rows: Vec<(String, Vec<u8>)>, timeouts: Timeouts, now: Instant) -> Self {
        let own = rows.iter().find(|(key, _)| key.is_empty());
        let stored: Option<StoredGroup> = own.and_then(|(_, it)| serde_json::from_slice(it).ok());
        let (mut classic, mut consumers, mut leftovers) = (Vec::new(), Vec::new(), Vec::new());
        for (key, value) in rows.into_iter().filter(|(key, _)| !key.is_empty()) {
            match (stored.as_ref().map(|it| &it.kind), serde_json::from_slice(&value)) {
                (Some(StoredKind::Classic(_)), Ok(StoredMember::Classic(it))) => classic.push(it),
                (Some(StoredKind::Consumer { .. }), Ok(StoredMember::Consumer(it))) => {
                    consumers.push(it)
                }
                _ => leftovers.push(Row { key, value: None }),
            }
        }
        let kind = match stored.clone().map(|it| it.kind) {
            Some(StoredKind::Classic(it)) => Kind::Classic(ClassicGroup::restore(it, classic, now)),
            Some(StoredKind::Consumer { epoch }) => {
                Kind::Consumer(ConsumerGroup::restore(epoch, consumers, now + timeouts.session))
            }
            Some(StoredKind::Share { epoch }) => Kind::Share(ShareGroup::restore(epoch)),
            None => Kind::Classic(ClassicGroup::default()),
        };
        Self {
            kind,
            is_automatic: stored.as_ref().is_some_and(|it| it.automatic),
            stored,
            leftovers,
        }
    }

    /// The rows that have changed since the last time.
    pub(crate) fn take_rows(&mut self) -> Vec<Row> {
        let mut rows = std::mem::take(&mut self.leftovers);
        let kind = match &mut self.kind {
            Kind::Classic(group) => StoredKind::Classic(group.take_rows(&mut rows)),
            Kind::Consumer(group) => StoredKind::Consumer { epoch: group.take_rows(&mut rows) },
            Kind::Share(group) => StoredKind::Share { epoch: group.epoch() },
        };
        let stored = StoredGroup { automatic: self.is_automatic, kind };
        if self.stored.as_ref() != Some(&stored) {
            rows.push(Row::new(String::new(), Some(&stored)));
            self.stored = Some(stored);
        }
        rows
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.is_automatic
    }

    pub(crate) fn classic(&mut self) -> Option<&mut ClassicGroup> {
        match &mut self.kind {
            Kind::Classic(group) => Some(group),
            _ => None,
        }
    }

    pub(crate) fn consumer(&mut self) -> Option<&mut ConsumerGroup> {
        match &mut self.kind {
            Kind::Consumer(group) => Some(group),
            _ => None,
        }
    }

    pub(crate) fn as_classic(&self) -> Option<&ClassicGroup> {
        match &self.kind {
            Kind::Classic(group) => Some(group),
            _ => None,
        }
    }

    pub(crate) fn as_consumer(&self) -> Option<&ConsumerGroup> {
        match &self.kind {
            Kind::Consumer(group) => Some(group),
            _ => None,
        }
    }

    pub(crate) fn as_share(&self) -> Option<&ShareGroup> {
        match &self.kind {
            Kind::Share(group) => Some(group),
            _ => None,
        }
    }

    /// Gives an empty group another protocol.
    fn convert(&mut self, kind: Kind) {
        if self.members() == 0 && discriminant(&kind) != discriminant(&self.kind) {
            match &mut std::mem::replace(&mut self.kind, kind) {
                Kind::Classic(group) => _ = group.take_rows(&mut self.leftovers),
                Kind::Consumer(group) => _ = group.take_rows(&mut self.leftovers),
                Kind::Share(_) => {}
            }
        }
    }

    /// The group for a classic member to join. `None` while it has members of another protocol.
    pub(crate) fn make_classic(&mut self) -> Option<&mut ClassicGroup> {
        self.convert(Kind::Classic(ClassicGroup::default()));
        self.classic()
    }

    /// As [`Group::make_classic`], for a member of the consumer protocol.
    pub(crate) fn make_consumer(&mut self) -> Option<&mut ConsumerGroup> {
        self.convert(Kind::Consumer(ConsumerGroup::default()));
        self.consumer()
    }

    /// `None` unless it is a share group, or is empty and one `joins`.
    pub(crate) fn share(&mut self, joins: bool) -> Option<&mut ShareGroup> {
        if joins {
            self.convert(Kind::Share(ShareGroup::default()));
        }
        match &mut self.kind {
            Kind::Share(group) => Some(group),
            _ => None,
        }
    }

    pub(crate) fn members(&self) -> usize {
        match &self.kind {
            Kind::Classic(group) => group.members(),
            Kind::Consumer(group) => group.members(),
            Kind::Share(group) => group.members(),
        }
    }

    /// The id and the host of each member.
    pub(crate) fn clients(&self) -> Vec<(String, String)> {
        let client = |id: &str, host: &str| (id.into(), host.trim_start_matches('/').into());
        match &self.kind {
            Kind::Classic(group) => group
                .describe()
                .members
                .iter()
                .map(|it| client(&it.member_id, &it.client_host))
                .collect(),
            Kind::Share(group) => group.clients().map(|(id, host)| client(id, host)).collect(),
            Kind::Consumer(group) => {
                let members = group.describe(|_| None).members;
                members.iter().map(|it| client(&it.member_id, &it.client_host)).collect()
            }
        }
    }

    /// Roughly the memory that its members take. It is 0 only if nobody is in it or joining it.
    pub(crate) fn bytes(&self) -> usize {
        match &self.kind {
            Kind::Classic(group) => group.bytes(),
            Kind::Consumer(group) => group.bytes(),
            Kind::Share(group) => group.bytes(),
        }
    }

    /// Its type, its protocol type and its state, as ListGroups names them.
    pub(crate) fn listing(&self) -> (&'static str, &str, &'static str) {
        match &self.kind {
            Kind::Classic(group) => ("classic", group.protocol_type(), group.state()),
            Kind::Consumer(group) => ("consumer", CONSUMER, group.state()),
            Kind::Share(group) => ("share", "share", group.state()),
        }
    }

    /// The topics that members subscribe to. `None` if the members are no consumers.
    pub(crate) fn topics(&self) -> Option<BTreeSet<&str>> {
        match &self.kind {
            Kind::Classic(group) => group.topics(),
            Kind::Consumer(group) => Some(group.topic_names()),
            Kind::Share(group) => Some(group.topic_names()),
        }
    }

    /// Whether `who` may commit offsets in these partitions now.
    pub(crate) fn check_commit(
        &mut self,
        who: Committer<'_>,
        partitions: impl Iterator<Item = Partition>,
        call: &Call<'_>,
    ) -> Result<(), ResponseError> {
        match &mut self.kind {
            Kind::Classic(group) => group.check_commit(who, call.now),
            Kind::Consumer(group) => group.check_commit(who, partitions, call.version),
            Kind::Share(group) => {
                if who.epoch < 0 && group.members() == 0 {
                    Ok(())
                } else {
                    Err(ResponseError::UnknownMemberId)
                }
            }
        }
    }

    /// Whether a client may read the group's offsets.
    pub(crate) fn check_fetch(
        &self,
        member_id: Option<&str>,
        epoch: i32,
    ) -> Result<(), ResponseError> {
        self.as_consumer().map_or(Ok(()), |group| group.check_fetch(member_id, epoch))
    }

    /// Removes a member. An operator names a static one by its instance alone.
    pub(crate) fn leave(
        &mut self,
        id: &str,
        instance: Option<&str>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        match &mut self.kind {
            Kind::Classic(group) => group.leave(id, instance, now),
            Kind::Consumer(group) => group.evict(id, instance),
            Kind::Share(_) => Err(ResponseError::UnknownMemberId),
        }
    }

    /// No later than when [`Group::on_deadline`] next has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        match &self.kind {
            Kind::Classic(group) => group.deadline(),
            Kind::Consumer(group) => group.deadline(),
            Kind::Share(group) => group.deadline(),
        }
    }

    /// Returns the ids of the members that have run out of time, which are removed.
    pub(crate) fn on_deadline(&mut self, now: Instant) -> Vec<String> {
        match &mut self.kind {
            Kind::Classic(group) => group.on_deadline(now),
            Kind::Consumer(group) => group.on_deadline(now),
            Kind::Share(group) => group.on_deadline(now),
        }
    }
}

/// The protocol type of consumers.
pub(crate) const CONSUMER: &str = "consumer";

/// The earliest of some deadlines. One that is put off still counts, so a heartbeat costs no search.
#[derive(Clone, Copy, Default)]
struct Earliest(Option<Instant>);

impl Earliest {
    fn note(&mut self, deadline: Instant) -> Instant {
        self.0 = Some(self.0.map_or(deadline, |it| it.min(deadline)));
        deadline
    }
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// For what is only shown.
fn clipped(text: &str) -> String {
    text.chars().take(MAX_ID_BYTES / 8).collect()
}

fn millis(millis: i32) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

fn random_id() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid()
}
