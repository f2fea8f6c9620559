//! The consumer protocol of KIP-848: the coordinator assigns, and each member follows by heartbeats.
//!
//! Invariant: a partition is in `held` exactly while one member has it assigned or is revoking it.

mod assignor;
mod heartbeat;
mod member;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use assignor::{Assignor, Subscribers};
use foldhash::{HashMap, HashSet};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response as described;
use member::{Member, by_topic};
use uuid::Uuid;

use super::rows::{ConsumerMember, Row, Subscription, member_key};
use super::{Committer, Earliest, text};

/// The first version of OffsetCommit that has a member's epoch.
const COMMITS_WITH_EPOCH: i16 = 9;
/// What a partition is reckoned to take in a member's row.
const PARTITION_BYTES: usize = 8;
/// After new targets, a group waits this long for each member and partition before it makes others.
/// So a crowd that joins costs a bounded share of the thread, and not the square of its size.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(5);
/// With no more members and partitions than this, it does not wait.
const SMALL_GROUP: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Partition {
    pub topic: u128,
    pub index: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Topic {
    pub id: u128,
    pub partitions: i32,
}

/// The cluster's topics, as the client that makes a request names them.
pub(crate) trait Topics {
    /// It changes whenever an answer below may.
    fn version(&self) -> u64;

    /// The version that [`Topics::matching`] answers for, which may be an earlier one.
    fn matched_version(&self) -> u64 {
        self.version()
    }

    fn find(&self, name: &str) -> Option<Topic>;

    /// In order, those that the client may read and whose whole names match. The error says why
    /// this is no regular expression.
    fn matching(&self, regex: &str) -> Result<Vec<String>, String>;
}

/// What the members with one subscription share.
struct Subscribed {
    members: usize,
    topics: Vec<Topic>,
}

#[derive(Default)]
pub(crate) struct ConsumerGroup {
    /// The epoch of the members' targets.
    epoch: i32,
    /// Members or topics have changed, so the next heartbeat makes new targets.
    is_outdated: bool,
    paused_until: Option<Instant>,
    members: BTreeMap<String, Member>,
    /// The member id of each static member.
    instances: BTreeMap<String, String>,
    subscriptions: BTreeMap<Rc<Subscription>, Subscribed>,
    /// The version of the topics in `subscriptions`. `None` while some are missing.
    topics_version: Option<u64>,
    held: HashSet<Partition>,
    member_bytes: usize,
    earliest: Earliest,
    rows: Vec<Row>,
}

impl Subscription {
    fn topics(&self) -> impl Iterator<Item = &str> {
        self.names.iter().chain(&self.matches).map(String::as_str)
    }

    fn bytes(&self) -> usize {
        self.regex.len() + self.topics().map(|name| name.len() + 3).sum::<usize>()
    }
}

impl ConsumerGroup {
    /// Targets are not stored. New ones are made from what the members have, which moves little.
    pub(super) fn restore(epoch: i32, mut members: Vec<ConsumerMember>, expires: Instant) -> Self {
        let mut group = Self { epoch, is_outdated: true, ..Self::default() };
        // If a crash has kept two owners of a partition, the earlier one had given it up.
        members.sort_by_key(|it| Reverse(it.epoch.max(it.previous_epoch)));
        for mut stored in members {
            let (id, subscription) = (stored.id.clone(), std::mem::take(&mut stored.subscription));
            let subscription = group.subscribe(subscription);
            let member = Member::restore(stored, subscription, &mut group.held, expires);
            group.epoch = group.epoch.max(member.epoch).max(member.previous_epoch);
            group.insert(id, member);
        }
        group
    }

    pub(super) fn take_rows(&mut self, rows: &mut Vec<Row>) -> i32 {
        rows.append(&mut self.rows);
        self.epoch
    }

    fn insert(&mut self, id: String, member: Member) {
        self.instances.extend(member.profile.instance.clone().map(|it| (it, id.clone())));
        self.member_bytes += member.bytes();
        self.earliest.note(member.deadline());
        self.members.insert(id, member);
    }

    /// It keeps its partitions and its subscription, to be inserted again.
    fn take(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        member.profile.instance.iter().for_each(|instance| _ = self.instances.remove(instance));
        self.member_bytes -= member.bytes();
        Some(member)
    }

    fn remove(&mut self, id: &str) {
        let Some(member) = self.take(id) else { return };
        member
            .assigned
            .keys()
            .chain(member.revoking.keys())
            .for_each(|it| _ = self.held.remove(it));
        self.unsubscribe(&member.subscription);
        self.rows
            .push(Row { key: member_key(id, member.profile.instance.as_deref()), value: None });
    }

    fn subscribe(&mut self, subscription: Subscription) -> Rc<Subscription> {
        let known = self.subscriptions.get_key_value(&subscription).map(|(it, _)| Rc::clone(it));
        self.topics_version = self.topics_version.filter(|_| known.is_some());
        let subscription = known.unwrap_or_else(|| Rc::new(subscription));
        let entry = self.subscriptions.entry(Rc::clone(&subscription));
        entry.or_insert(Subscribed { members: 0, topics: Vec::new() }).members += 1;
        self.member_bytes += subscription.bytes();
        self.is_outdated = true;
        subscription
    }

    fn unsubscribe(&mut self, subscription: &Subscription) {
        let subscribed = self.subscriptions.get_mut(subscription).expect("a member has it");
        subscribed.members -= 1;
        if subscribed.members == 0 {
            self.subscriptions.remove(subscription);
        }
        self.member_bytes -= subscription.bytes();
        self.is_outdated = true;
    }

    /// Gives the `new` matches of a regular expression to all who had the `old` ones, so that a new
    /// topic is shared out at once. Each checks its own rights before it is assigned anything.
    fn share_matches(&mut self, old: &Rc<Subscription>, new: &Subscription, version: u64) {
        if (&old.names, &old.regex) != (&new.names, &new.regex)
            || !self.subscriptions.contains_key(old)
        {
            return;
        }
        let is_behind =
            |it: &Member| Rc::ptr_eq(&it.subscription, old) && it.matched_at != Some(version);
        let behind = self.members.iter().filter(|(_, member)| is_behind(member));
        for id in Vec::from_iter(behind.map(|(id, _)| id.clone())) {
            self.unsubscribe(old);
            let subscription = self.subscribe(new.clone());
            self.members.get_mut(&id).expect("it has just been found").subscription = subscription;
        }
    }

    /// Gives the members new targets, if they or their topics have changed.
    fn refresh_targets(&mut self, topics: &impl Topics, now: Instant) {
        if self.paused_until.is_some_and(|until| now < until) {
            return;
        }
        if self.topics_version.replace(topics.version()) != Some(topics.version()) {
            for (subscription, subscribed) in &mut self.subscriptions {
                let found =
                    BTreeSet::from_iter(subscription.topics().filter_map(|it| topics.find(it)));
                self.is_outdated |= found.iter().ne(&subscribed.topics);
                subscribed.topics = Vec::from_iter(found);
            }
        }
        if !std::mem::take(&mut self.is_outdated) {
            return;
        }
        let (mut numbers, mut subscribers) = (HashMap::default(), Vec::new());
        for (subscription, Subscribed { topics, .. }) in &self.subscriptions {
            numbers.insert(Rc::as_ptr(subscription), subscribers.len());
            subscribers.push(Subscribers { topics, members: Vec::new() });
        }
        let mut owners = HashMap::default();
        for (number, member) in self.members.values().enumerate() {
            subscribers[numbers[&Rc::as_ptr(&member.subscription)]].members.push(number);
            owners.extend(member.target.iter().map(|&partition| (partition, number)));
        }
        let targets = self.assignor().assign(&subscribers, &owners, self.members.len());
        let size = targets.len() + targets.iter().map(Vec::len).sum::<usize>();
        self.paused_until = (size > SMALL_GROUP).then(|| now + PAUSE_FOR_EACH * size as u32);
        for (member, target) in self.members.values_mut().zip(targets) {
            member.target = BTreeSet::from_iter(target);
        }
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let asked = self.members.values().filter_map(|it| it.profile.assignor.as_deref());
        let mut votes = BTreeMap::<_, usize>::new();
        asked.filter_map(Assignor::named).for_each(|it| *votes.entry(it).or_default() += 1);
        votes.into_iter().max_by_key(|it| it.1).map_or(Assignor::Uniform, |it| it.0)
    }

    /// A commit may have an earlier epoch, if the member has had its partitions ever since.
    pub(super) fn check_commit(
        &self,
        who: Committer<'_>,
        mut partitions: impl Iterator<Item = Partition>,
        version: i16,
    ) -> Result<(), ResponseError> {
        if who.epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.members.get(who.member_id).ok_or(ResponseError::UnknownMemberId)?;
        if version < COMMITS_WITH_EPOCH {
            return Err(ResponseError::UnsupportedVersion);
        }
        let has_had = |it| member.holds_since(&it).is_some_and(|since| since <= who.epoch);
        match who.epoch == member.epoch || who.epoch < member.epoch && partitions.all(has_had) {
            true if who.epoch > 0 => Ok(()),
            _ => Err(ResponseError::StaleMemberEpoch),
        }
    }

    /// A client that claims to be no member always may.
    pub(super) fn check_fetch(&self, id: Option<&str>, epoch: i32) -> Result<(), ResponseError> {
        match self.members.get(id.unwrap_or_default()) {
            _ if id.is_none_or(str::is_empty) && epoch < 0 => Ok(()),
            None => Err(ResponseError::UnknownMemberId),
            Some(member) if member.epoch != epoch => Err(ResponseError::StaleMemberEpoch),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn evict(&mut self, id: &str, instance: Option<&str>) -> Result<(), ResponseError> {
        let holder = instance.and_then(|it| self.instances.get(it)).filter(|_| id.is_empty());
        let id = holder.map_or(id, String::as_str).to_owned();
        self.find(&id, instance)?;
        self.remove(&id);
        Ok(())
    }

    /// The member that a request names, unless another has taken its instance.
    fn find(&self, id: &str, instance: Option<&str>) -> Result<&Member, ResponseError> {
        match instance.map(|instance| self.instances.get(instance)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(holder)) if holder != id => Err(ResponseError::FencedInstanceId),
            _ => self.members.get(id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.earliest.0
    }

    pub(super) fn on_deadline(&mut self, now: Instant) -> Vec<String> {
        let late = self.members.iter().filter(|(_, member)| member.deadline() <= now);
        let late = Vec::from_iter(late.map(|(id, _)| id.clone()));
        late.iter().for_each(|id| self.remove(id));
        self.earliest = Earliest(self.members.values().map(Member::deadline).min());
        late
    }

    pub(super) fn members(&self) -> usize {
        self.members.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.member_bytes + self.held.len() * PARTITION_BYTES
    }

    pub(super) fn topic_names(&self) -> BTreeSet<&str> {
        self.subscriptions.keys().flat_map(|it| it.topics()).collect()
    }

    pub(super) fn state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.is_outdated {
            "Assigning"
        } else if self.members.values().all(|member| member.is_reconciled(self.epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// Topics that have no name any more are left out.
    pub(crate) fn describe(
        &self,
        name_of: impl Fn(u128) -> Option<String>,
    ) -> described::DescribedGroup {
        let assignment = |topics: Vec<(u128, Vec<i32>)>| {
            let named = topics.into_iter().filter_map(|(id, partitions)| {
                let topic =
                    described::TopicPartitions::default().with_topic_id(Uuid::from_u128(id));
                Some(
                    topic
                        .with_topic_name(TopicName(name_of(id)?.into()))
                        .with_partitions(partitions),
                )
            });
            described::Assignment::default().with_topic_partitions(named.collect())
        };
        let describe = |(id, member): (&String, &Member)| {
            let (profile, Subscription { names, regex, .. }) =
                (&member.profile, &*member.subscription);
            described::Member::default()
                .with_member_id(text(id))
                .with_instance_id(profile.instance.as_deref().map(text))
                .with_rack_id(profile.rack.as_deref().map(text))
                .with_member_epoch(member.epoch)
                .with_client_id(text(&profile.client_id))
                .with_client_host(text(&profile.client_host))
                .with_subscribed_topic_names(names.iter().map(|it| TopicName(text(it))).collect())
                .with_subscribed_topic_regex(Some(text(regex)))
                .with_assignment(assignment(by_topic(member.assigned.keys())))
                .with_target_assignment(assignment(by_topic(member.target.iter())))
                .with_member_type(1)
        };
        described::DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch.saturating_add(self.is_outdated.into()))
            .with_assignment_epoch(self.epoch)
            .with_assignor_name(self.assignor().name().into())
            .with_members(self.members.iter().map(describe).collect())
    }
}
