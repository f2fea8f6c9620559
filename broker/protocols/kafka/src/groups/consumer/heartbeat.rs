//! ConsumerGroupHeartbeat, by which a member joins, reports, learns its partitions and leaves.

use std::time::Duration;

use foldhash::HashSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::assignor::Assignor;
use super::member::{Member, by_topic};
use super::{ConsumerGroup, Partition, Topics};
use crate::groups::rows::{Profile, Subscription};
use crate::groups::{
    Call, MAX_ID_BYTES, MAX_MEMBER_BYTES, MAX_MEMBERS, MEMBER_OVERHEAD, clipped, random_id, text,
};
use crate::refusal::Refusal;

type Request = ConsumerGroupHeartbeatRequest;
type Response = ConsumerGroupHeartbeatResponse;

const JOINS: i32 = 0;
const LEAVES: i32 = -1;
/// A static member's partitions are kept for its successor, until its session ends.
const LEAVES_FOR_A_WHILE: i32 = -2;
/// How soon a member that waits for partitions asks again, as a part of the usual interval.
const WAITING_DIVISOR: u32 = 5;

fn unknown(error: ResponseError) -> Refusal {
    match error {
        ResponseError::FencedInstanceId => Refusal::new(
            error,
            "another member has taken this group.instance.id; give each its own",
        ),
        _ => Refusal::new(error, "the group has no such member; join again"),
    }
}

fn owned(request: &Request) -> Option<HashSet<Partition>> {
    let all = request.topic_partitions.as_ref()?.iter().flat_map(|it| {
        it.partitions.iter().map(|&index| Partition { topic: it.topic_id.as_u128(), index })
    });
    Some(all.collect())
}

fn subscribes(request: &Request) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}

impl ConsumerGroup {
    /// What is wrong with a request, whatever its group.
    pub(crate) fn check_heartbeat(request: &Request, version: i16) -> Result<(), Refusal> {
        let Request { member_id, member_epoch, instance_id, rack_id, .. } = request;
        let ids = || instance_id.iter().chain(rack_id);
        let why = match *member_epoch {
            _ if member_id.is_empty() && (version > 0 || *member_epoch != JOINS) => {
                "the member id is empty"
            }
            _ if ids().any(|it| it.is_empty()) => "the instance id or the rack id is empty",
            _ if ids().chain([member_id]).any(|it| it.len() > MAX_ID_BYTES) => {
                "a member, instance or rack id has at most 1,024 bytes"
            }
            JOINS if request.rebalance_timeout_ms < 0 => "a join needs a rebalance timeout",
            JOINS if request.topic_partitions.as_ref().is_none_or(|it| !it.is_empty()) => {
                "a join needs an empty list of partitions"
            }
            JOINS if !subscribes(request) => "a join needs topic names or a regular expression",
            LEAVES_FOR_A_WHILE if instance_id.is_none() => "this epoch needs an instance id",
            ..LEAVES_FOR_A_WHILE => "the member epoch is invalid",
            _ if request
                .server_assignor
                .as_ref()
                .is_some_and(|it| Assignor::named(it).is_none()) =>
            {
                let why =
                    "there is no such assignor; set group.remote.assignor to uniform or range";
                return Err(Refusal::new(ResponseError::UnsupportedAssignor, why));
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(ResponseError::InvalidRequest, why))
    }

    /// The regular expression of the member that a request continues.
    pub(crate) fn regex_of(&self, request: &Request) -> Option<String> {
        let holder = request.instance_id.as_deref().and_then(|it| self.instances.get(it));
        let member = self.members.get(holder.map_or(request.member_id.as_str(), String::as_str));
        member.map(|it| it.subscription.regex.clone())
    }

    /// The request must have passed `check_heartbeat`.
    pub(crate) fn heartbeat(
        &mut self,
        request: &Request,
        topics: &impl Topics,
        call: &Call<'_>,
    ) -> Result<Response, Refusal> {
        if request.member_epoch < JOINS {
            return self.leave(request, call);
        }
        let id = match request.member_id.as_str() {
            "" => random_id().to_string(),
            id => id.to_owned(),
        };
        let owned = owned(request);
        let former = self.admit(&id, request, owned.as_ref())?.map(String::from);
        let known = former.as_ref().map(|id| &self.members[id]);
        let subscription = new_subscription(known, request, topics)?;
        let had = known.map_or(0, |it| MEMBER_OVERHEAD + it.subscription.bytes());
        let needs = subscription.as_ref().map_or(0, |it| MEMBER_OVERHEAD + it.bytes());
        if known.is_none() && self.members() >= MAX_MEMBERS || needs > call.room.saturating_add(had)
        {
            let why = "the group, or its coordinator, has no room for this member; use fewer";
            return Err(Refusal::new(ResponseError::GroupMaxSizeReached, why));
        }

        let mut has_changed = subscription.is_some() || former.as_ref() != Some(&id);
        let expires = call.now + call.timeouts.session;
        let mut member = match (former.and_then(|id| self.take(&id)), subscription) {
            (Some(member), None) => member,
            (Some(member), Some(subscription)) => {
                self.unsubscribe(&member.subscription);
                self.share_matches(&member.subscription, &subscription, topics.matched_version());
                Member { subscription: self.subscribe(subscription), ..member }
            }
            (None, new) => Member::new(self.subscribe(new.unwrap_or_default()), expires),
        };
        let profile = updated(&member.profile, request, call);
        self.is_outdated |= profile.assignor != member.profile.assignor;
        has_changed |= profile != member.profile;
        (member.profile, member.expires) = (profile, expires);
        member.matched_at = Some(topics.matched_version());
        self.insert(id.clone(), member);
        self.refresh_targets(topics, call.now);

        let member = self.members.get_mut(&id).expect("it has just been inserted");
        let epoch = member.epoch;
        let has_moved = member.reconcile(self.epoch, owned.as_ref(), &mut self.held, call.now);
        self.earliest.note(member.deadline());
        if member.epoch != epoch {
            member.previous_epoch = request.member_epoch;
        }
        if has_changed || has_moved || member.epoch != epoch {
            self.rows.push(member.row(&id));
        }
        // A client sends all its fields after any failure, in which it may have missed a response.
        let is_whole = request.rebalance_timeout_ms >= 0 && subscribes(request) && owned.is_some();
        let tells = has_moved || is_whole || request.member_epoch != epoch;
        let is_waiting =
            member.revoking.is_empty() && (self.is_outdated || !member.is_reconciled(self.epoch));
        let interval = call.timeouts.heartbeat / if is_waiting { WAITING_DIVISOR } else { 1 };
        Ok(response(&id, member.epoch, interval).with_assignment(tells.then(|| assignment(member))))
    }

    /// The id of the member that the request continues: its own, or a static predecessor's.
    fn admit<'a>(
        &'a self,
        id: &'a str,
        request: &Request,
        owned: Option<&HashSet<Partition>>,
    ) -> Result<Option<&'a str>, Refusal> {
        let (epoch, instance) = (request.member_epoch, request.instance_id.as_deref());
        if epoch != JOINS {
            let member = self.find(id, instance).map_err(unknown)?;
            let has_missed_a_response = epoch == member.previous_epoch
                && epoch < member.epoch
                && owned.into_iter().flatten().all(|it| member.holds_since(it).is_some());
            if epoch != member.epoch && !has_missed_a_response {
                let why =
                    format!("the member's epoch is {}, not {epoch}; join again", member.epoch);
                return Err(Refusal::new(ResponseError::FencedMemberEpoch, why));
            }
            return Ok(Some(id));
        }
        match (self.members.get(id), instance.and_then(|it| self.instances.get(it))) {
            (Some(member), _) if member.profile.instance.as_deref() == instance => Ok(Some(id)),
            (Some(_), _) => {
                Err(Refusal::new(ResponseError::InvalidRequest, "the member id is in use"))
            }
            (None, Some(holder)) if self.members[holder].epoch != LEAVES_FOR_A_WHILE => {
                let why = format!("the member {holder} has this group.instance.id; stop it first");
                Err(Refusal::new(ResponseError::UnreleasedInstanceId, why))
            }
            (None, holder) => Ok(holder.map(String::as_str)),
        }
    }

    fn leave(&mut self, request: &Request, call: &Call<'_>) -> Result<Response, Refusal> {
        let id = request.member_id.as_str();
        self.find(id, request.instance_id.as_deref()).map_err(unknown)?;
        match self.members.get_mut(id).filter(|_| request.member_epoch != LEAVES) {
            Some(member) => {
                member.release_revoked(&mut self.held);
                member.previous_epoch = member.previous_epoch.max(member.epoch);
                member.epoch = LEAVES_FOR_A_WHILE;
                member.expires = call.now + call.timeouts.session;
                self.rows.push(member.row(id));
            }
            None => self.remove(id),
        }
        Ok(response(id, request.member_epoch, Duration::ZERO))
    }
}

/// `None` if the member has that subscription already.
fn new_subscription(
    member: Option<&Member>,
    request: &Request,
    topics: &impl Topics,
) -> Result<Option<Subscription>, Refusal> {
    let is_current = |it: &Member| {
        it.subscription.regex.is_empty() || it.matched_at == Some(topics.matched_version())
    };
    if !subscribes(request) && member.is_some_and(is_current) {
        return Ok(None);
    }
    let mut new = member.map(|it| Subscription::clone(&it.subscription)).unwrap_or_default();
    if let Some(names) = &request.subscribed_topic_names {
        new.names = names.iter().map(|it| it.to_string()).collect();
        new.names.sort_unstable();
        new.names.dedup();
    }
    if let Some(regex) = &request.subscribed_topic_regex {
        new.regex = regex.to_string();
    }
    new.matches = match new.regex.as_str() {
        "" => Vec::new(),
        regex => topics
            .matching(regex)
            .map_err(|why| Refusal::new(ResponseError::InvalidRegularExpression, why))?,
    };
    if new.bytes() > MAX_MEMBER_BYTES {
        let why = "the names of a member's topics have at most 512 KiB; subscribe to fewer";
        return Err(Refusal::new(ResponseError::InvalidRequest, why));
    }
    Ok(Some(new).filter(|new| member.is_none_or(|it| *it.subscription != *new)))
}

/// A request leaves out what has not changed.
fn updated(profile: &Profile, request: &Request, call: &Call<'_>) -> Profile {
    let newer = |sent: &Option<StrBytes>, had: &Option<String>| {
        sent.as_deref().or(had.as_deref()).map(String::from)
    };
    Profile {
        instance: newer(&request.instance_id, &profile.instance),
        rack: newer(&request.rack_id, &profile.rack),
        assignor: newer(&request.server_assignor, &profile.assignor),
        client_id: clipped(call.client_id),
        client_host: call.client_host(),
        rebalance_millis: match request.rebalance_timeout_ms {
            ..0 => profile.rebalance_millis,
            millis => millis,
        },
    }
}

fn assignment(member: &Member) -> Assignment {
    let topics = by_topic(member.assigned.keys()).into_iter().map(|(id, partitions)| {
        TopicPartitions::default().with_topic_id(Uuid::from_u128(id)).with_partitions(partitions)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

fn response(id: &str, epoch: i32, interval: Duration) -> Response {
    Response::default()
        .with_member_id(Some(text(id)))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval.as_millis() as i32)
}
