//! Joining a classic group, and starting its next generation.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use tokio::sync::oneshot;

use super::members::Member;
use super::{ClassicGroup, Phase, join_refusal, row_of};
use crate::groups::rows::{ClassicMember, Opaque};
use crate::groups::{
    Call, MAX_ID_BYTES, MAX_MEMBER_BYTES, MAX_MEMBERS, MEMBER_OVERHEAD, clipped, millis, random_id,
    text,
};

/// As Kafka's `group.max.session.timeout.ms`.
const MAX_SESSION: Duration = Duration::from_secs(30 * 60);
const MAX_PROTOCOLS: usize = 32;
/// From this version on, a new member is first given its id, so that a retry makes no second one.
const ASKS_FOR_ID: i16 = 4;
/// From this version on, a leader can be told that the assignments stay as they are.
const SKIPS_ASSIGNMENT: i16 = 9;

fn metadata_bytes(request: &JoinGroupRequest) -> usize {
    request.protocols.iter().map(|it| it.name.len() + it.metadata.len()).sum()
}

impl ClassicGroup {
    /// What is wrong with a request, whatever its group.
    pub(crate) fn check_join(
        request: &JoinGroupRequest,
        call: &Call<'_>,
    ) -> Result<(), ResponseError> {
        let names = request.protocols.iter().map(|it| &it.name).chain([&request.protocol_type]);
        if !(call.timeouts.min_session..=MAX_SESSION).contains(&millis(request.session_timeout_ms))
        {
            Err(ResponseError::InvalidSessionTimeout)
        } else if request.protocol_type.is_empty() || request.protocols.is_empty() {
            Err(ResponseError::InconsistentGroupProtocol)
        } else if request.protocols.len() > MAX_PROTOCOLS
            || names.chain(&request.group_instance_id).any(|it| it.len() > MAX_ID_BYTES)
        {
            Err(ResponseError::InvalidRequest)
        } else if metadata_bytes(request) > MAX_MEMBER_BYTES {
            Err(ResponseError::MessageTooLarge)
        } else {
            Ok(())
        }
    }

    /// The answer comes once all have joined. The request must have passed `check_join`.
    pub(crate) fn join(
        &mut self,
        request: &JoinGroupRequest,
        call: &Call<'_>,
    ) -> oneshot::Receiver<JoinGroupResponse> {
        let (reply, answer) = oneshot::channel();
        match self.admit(request, call) {
            Ok((id, former)) => self.enter(offer(id, request, call), former, reply, call),
            Err((error, id)) => _ = reply.send(join_refusal(error, &id)),
        }
        answer
    }

    /// The member's id, and the member whose place it takes: itself, or a static predecessor.
    fn admit(
        &mut self,
        request: &JoinGroupRequest,
        call: &Call<'_>,
    ) -> Result<(String, Option<Member>), (ResponseError, String)> {
        let (asked, instance) = (request.member_id.as_str(), request.group_instance_id.as_deref());
        let refuse = |error| (error, asked.to_owned());
        if self.members() > 0
            && (request.protocol_type != *self.protocol_type
                || !request.protocols.iter().any(|it| self.members.all_support(&it.name)))
        {
            return Err(refuse(ResponseError::InconsistentGroupProtocol));
        }
        let is_pending = instance.is_none() && self.pending.contains_key(asked);
        let former = match asked {
            "" => {
                instance.and_then(|it| self.members.id_of(it)).and_then(|it| self.members.get(it))
            }
            _ if is_pending => None,
            _ => Some(self.members.find(asked, instance).map_err(refuse)?),
        };
        let is_new = former.is_none() && !is_pending;
        let had = former.iter().flat_map(|it| &it.stored.protocols);
        let had: usize = had.map(|(name, metadata)| name.len() + metadata.0.len()).sum();
        if is_new && self.members() + self.pending.len() >= MAX_MEMBERS
            || metadata_bytes(request) + usize::from(is_new) * MEMBER_OVERHEAD
                > call.room.saturating_add(had)
        {
            return Err((ResponseError::GroupMaxSizeReached, String::new()));
        }
        let former = former.map(|it| it.stored.id.clone());
        let id = match asked {
            "" => format!("{}-{}", clipped(instance.unwrap_or(call.client_id)), random_id()),
            _ => asked.to_owned(),
        };
        if is_new && instance.is_none() && call.version >= ASKS_FOR_ID {
            let lapses = self.earliest.note(call.now + millis(request.session_timeout_ms));
            self.pending.insert(id.clone(), lapses);
            return Err((ResponseError::MemberIdRequired, id));
        }
        self.pending.remove(&id);
        self.protocol_type = request.protocol_type.to_string();
        Ok((id, former.and_then(|id| self.members.remove(&id))))
    }

    fn enter(
        &mut self,
        mut stored: ClassicMember,
        mut former: Option<Member>,
        reply: oneshot::Sender<JoinGroupResponse>,
        call: &Call<'_>,
    ) {
        let (id, former_leader) = (stored.id.clone(), self.leader.clone());
        let is_successor = former.as_ref().is_some_and(|it| it.stored.id != id);
        let is_unchanged =
            former.as_ref().is_some_and(|it| it.stored.protocols == stored.protocols);
        if let Some(former) = &mut former {
            former.refuse(match is_successor {
                true => ResponseError::FencedInstanceId,
                false => ResponseError::RebalanceInProgress,
            });
            let ClassicMember { instance, generation, assignment, leads, .. } =
                former.stored.clone();
            stored = ClassicMember { instance, generation, assignment, leads, ..stored };
            if self.leader == former.stored.id {
                self.leader = id.clone();
            }
            if is_successor && generation != 0 {
                self.rows.push(row_of(&stored));
            }
        }
        if self.members.get(&self.leader).is_none() && former.is_none() {
            self.leader = id.clone();
        }
        let owes_sync = former.is_some_and(|it| it.owes_sync);
        let expires = self.earliest.note(call.now + millis(stored.session_millis));
        let rebalance_timeout = millis(stored.rebalance_millis);
        self.members.insert(Member { owes_sync, ..Member::new(stored, expires) });

        let current = match self.phase {
            Phase::Stable if is_successor && self.members.elect_protocol() == self.protocol => {
                Some(match call.version >= SKIPS_ASSIGNMENT {
                    true => self.joined(&id).with_skip_assignment(id == self.leader),
                    // An older client assigns nothing only if it takes another for the leader.
                    false => {
                        self.joined(&id).with_leader(text(&former_leader)).with_members(vec![])
                    }
                })
            }
            // The member has missed its answer. A leader joins again to have a rebalance.
            Phase::Stable if is_unchanged && !is_successor && id != self.leader => {
                Some(self.joined(&id))
            }
            Phase::Assigning if is_unchanged && !is_successor => Some(self.joined(&id)),
            _ => None,
        };
        if let Some(response) = current {
            let _ = reply.send(response);
            return;
        }
        self.members.update(&id, |member| member.joining = Some(reply));
        let limit = match self.phase {
            Phase::Empty => call.now + rebalance_timeout,
            Phase::Gathering { limit, .. } => limit,
            _ => return self.rebalance(call.now),
        };
        let ends = self.earliest.note(limit.min(call.now + call.timeouts.initial_delay));
        self.phase = Phase::Gathering { ends, limit };
    }

    /// Has all members join again, unless they are doing so.
    pub(super) fn rebalance(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Assigning | Phase::Stable) {
            self.members.update_all(|member| {
                member.owes_sync = false;
                if member.syncing.is_some() {
                    member.refuse(ResponseError::RebalanceInProgress);
                    member.expires = self.earliest.note(now + millis(member.stored.session_millis));
                }
            });
            self.syncs_due = None;
            self.phase = Phase::Joining { ends: self.rebalance_deadline(now) };
        }
        self.finish_joining_if_all_have(now);
    }

    pub(super) fn finish_joining_if_all_have(&mut self, now: Instant) {
        let is_complete = match self.phase {
            Phase::Joining { .. } => self.members.have_all_joined() && self.pending.is_empty(),
            _ => false,
        };
        if is_complete || self.is_rebalancing() && self.members() == 0 {
            self.finish_joining(now);
        }
    }

    /// Starts the next generation. Returns the members that have not joined, which are removed.
    pub(super) fn finish_joining(&mut self, now: Instant) -> Vec<String> {
        let late =
            self.members.ids_where(|it| it.joining.is_none() && it.stored.instance.is_none());
        late.iter().for_each(|id| self.remove(id));
        if self.members.get(&self.leader).is_none_or(|it| it.joining.is_none()) {
            match self.members.ids_where(|it| it.joining.is_some()).pop() {
                Some(id) => self.leader = id,
                // Static members stay until their sessions end, and none of them can lead yet.
                None if self.members() > 0 => {
                    self.phase = Phase::Joining { ends: self.rebalance_deadline(now) };
                    return late;
                }
                None => {}
            }
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.elect_protocol();
        if self.members() == 0 {
            self.phase = Phase::Empty;
            self.store_generation();
            return late;
        }
        self.phase = Phase::Assigning;
        self.syncs_due = Some(self.rebalance_deadline(now));
        for id in self.members.ids_where(|_| true) {
            let response = self.joined(&id);
            self.members.update(&id, |member| {
                member.owes_sync = true;
                if let Some(reply) = member.joining.take() {
                    let _ = reply.send(response);
                }
            });
            self.renew_session(&id, now);
        }
        late
    }

    fn rebalance_deadline(&mut self, now: Instant) -> Instant {
        let longest = self.members.iter().map(|it| it.stored.rebalance_millis).max();
        // A deadline that has already come would be met again and again.
        self.earliest.note(now + millis(longest.unwrap_or(0).max(100)))
    }

    fn joined(&self, id: &str) -> JoinGroupResponse {
        let describe = |member: &Member| {
            JoinGroupResponseMember::default()
                .with_member_id(text(&member.stored.id))
                .with_group_instance_id(member.stored.instance.as_deref().map(text))
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        };
        let members = (id == self.leader).then(|| self.members.iter().map(describe).collect());
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(&self.protocol)))
            .with_leader(text(&self.leader))
            .with_member_id(text(id))
            .with_members(members.unwrap_or_default())
    }
}

fn offer(id: String, request: &JoinGroupRequest, call: &Call<'_>) -> ClassicMember {
    let mut protocols = Vec::<(String, Opaque)>::new();
    for protocol in &request.protocols {
        if protocols.iter().all(|(name, _)| protocol.name != **name) {
            protocols.push((protocol.name.to_string(), Opaque::copy_of(&protocol.metadata)));
        }
    }
    ClassicMember {
        id,
        instance: request.group_instance_id.as_deref().map(String::from),
        client_id: clipped(call.client_id),
        client_host: call.client_host(),
        session_millis: request.session_timeout_ms,
        // Version 0 has one timeout for both.
        rebalance_millis: match call.version {
            0 => request.session_timeout_ms,
            _ => request.rebalance_timeout_ms,
        },
        protocols,
        ..ClassicMember::default()
    }
}
