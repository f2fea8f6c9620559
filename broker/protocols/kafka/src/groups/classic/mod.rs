//! The classic protocol: all members join, one of them assigns, and all fetch their assignments.
//!
//! The coordinator never reads an assignment, so it serves any assignor and any protocol type.

mod join;
mod members;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use members::{Member, Members};
use tokio::sync::oneshot;

use super::rows::{ClassicMember, Generation, Opaque, Row, StoredMember, member_key};
use super::{CONSUMER, Call, Committer, Earliest, MAX_MEMBER_BYTES, MEMBER_OVERHEAD, millis, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// The first members wait for more until `ends`, which each puts off, up to `limit`.
    Gathering {
        ends: Instant,
        limit: Instant,
    },
    /// The members that have not joined again by then are removed.
    Joining {
        ends: Instant,
    },
    /// The leader is making the assignments.
    Assigning,
    Stable,
}

#[derive(Default)]
pub(crate) struct ClassicGroup {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: Members,
    /// The ids that have been handed out and not yet used, and when they lapse.
    pending: BTreeMap<String, Instant>,
    /// When the members that have not asked for their assignments are removed.
    syncs_due: Option<Instant>,
    earliest: Earliest,
    stored: Generation,
    rows: Vec<Row>,
}

pub(crate) fn join_refusal(error: ResponseError, member_id: &str) -> JoinGroupResponse {
    let response = JoinGroupResponse::default().with_protocol_name(Some(StrBytes::default()));
    response.with_error_code(error.code()).with_member_id(text(member_id))
}

fn row_of(member: &ClassicMember) -> Row {
    let key = member_key(&member.id, member.instance.as_deref());
    Row::new(key, Some(&StoredMember::Classic(member.clone())))
}

impl ClassicGroup {
    /// It rebalances unless the members are just those of the stored generation.
    pub(super) fn restore(stored: Generation, members: Vec<ClassicMember>, now: Instant) -> Self {
        let is_whole = members.len() == stored.members
            && members.iter().all(|member| member.generation == stored.number);
        let mut group = Self {
            generation: members.iter().map(|it| it.generation).fold(stored.number, i32::max),
            protocol_type: stored.protocol_type.clone(),
            protocol: stored.protocol.clone(),
            leader: members.iter().find(|it| it.leads).map(|it| it.id.clone()).unwrap_or_default(),
            stored,
            ..Self::default()
        };
        for member in members {
            let expires = group.earliest.note(now + millis(member.session_millis));
            group.members.insert(Member::new(member, expires));
        }
        if group.members() > 0 {
            group.phase = Phase::Stable;
            if !is_whole {
                group.rebalance(now);
            }
        }
        group
    }

    pub(super) fn take_rows(&mut self, rows: &mut Vec<Row>) -> Generation {
        rows.append(&mut self.rows);
        self.stored.clone()
    }

    fn store_generation(&mut self) {
        let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
        let (number, members) = (self.generation, self.members());
        self.stored = Generation { number, protocol_type, protocol, members };
    }

    /// The answer comes once the leader has made the assignments.
    pub(crate) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        call: &Call<'_>,
    ) -> Result<oneshot::Receiver<SyncGroupResponse>, ResponseError> {
        let id = request.member_id.as_str();
        self.check_member(id, request.group_instance_id.as_deref(), request.generation_id)?;
        let differs =
            |asked: &Option<StrBytes>, own: &str| asked.as_ref().is_some_and(|it| it != own);
        if differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.is_rebalancing() {
            return Err(ResponseError::RebalanceInProgress);
        }
        if self.phase == Phase::Assigning && id == self.leader {
            self.assign(request, call)?;
        }
        let (reply, answer) = oneshot::channel();
        self.members.update(id, |member| {
            member.refuse(ResponseError::RebalanceInProgress);
            (member.syncing, member.owes_sync) = (Some(reply), false);
        });
        if self.phase == Phase::Stable {
            self.answer_sync(id, call.now);
        }
        Ok(answer)
    }

    fn assign(&mut self, request: &SyncGroupRequest, call: &Call<'_>) -> Result<(), ResponseError> {
        let given =
            request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment[..]));
        let given = BTreeMap::from_iter(given);
        let had: usize = self.members.iter().map(|it| it.stored.assignment.0.len()).sum();
        if given.values().any(|it| it.len() > MAX_MEMBER_BYTES)
            || given.values().map(|it| it.len()).sum::<usize>() > had.saturating_add(call.room)
        {
            self.rebalance(call.now);
            return Err(ResponseError::MessageTooLarge);
        }
        self.members.update_all(|Member { stored, .. }| {
            stored.assignment = Opaque::copy_of(given.get(&*stored.id).copied().unwrap_or(&[]));
            (stored.generation, stored.leads) = (self.generation, stored.id == self.leader);
            self.rows.push(row_of(stored));
        });
        self.phase = Phase::Stable;
        self.store_generation();
        for id in self.members.ids_where(|member| member.syncing.is_some()) {
            self.answer_sync(&id, call.now);
        }
        Ok(())
    }

    fn answer_sync(&mut self, id: &str, now: Instant) {
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(&self.protocol)));
        self.members.update(id, |member| {
            let response = response.with_assignment(member.stored.assignment.0.clone());
            if let Some(reply) = member.syncing.take() {
                let _ = reply.send(response);
            }
        });
        self.renew_session(id, now);
    }

    pub(crate) fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        now: Instant,
    ) -> Result<(), ResponseError> {
        let instance = request.group_instance_id.as_deref();
        self.check_member(&request.member_id, instance, request.generation_id)?;
        self.renew_session(&request.member_id, now);
        if self.is_rebalancing() { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    pub(super) fn leave(
        &mut self,
        id: &str,
        instance: Option<&str>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if self.pending.remove(id).is_some() {
            self.finish_joining_if_all_have(now);
            return Ok(());
        }
        let holder = instance.and_then(|it| self.members.id_of(it)).filter(|_| id.is_empty());
        let id = self.members.find(holder.unwrap_or(id), instance)?.stored.id.clone();
        self.remove(&id);
        self.rebalance(now);
        Ok(())
    }

    pub(super) fn check_commit(
        &mut self,
        Committer { member_id, instance_id, epoch }: Committer<'_>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if epoch < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        self.check_member(member_id, instance_id, epoch)?;
        if self.phase == Phase::Assigning {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.renew_session(member_id, now);
        Ok(())
    }

    fn check_member(
        &self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.members.find(id, instance)?;
        if generation == self.generation { Ok(()) } else { Err(ResponseError::IllegalGeneration) }
    }

    fn renew_session(&mut self, id: &str, now: Instant) {
        self.members.update(id, |member| {
            member.expires = self.earliest.note(now + millis(member.stored.session_millis));
        });
    }

    fn remove(&mut self, id: &str) {
        let Some(mut member) = self.members.remove(id) else { return };
        member.refuse(ResponseError::UnknownMemberId);
        if member.stored.generation != 0 {
            let key = member_key(id, member.stored.instance.as_deref());
            self.rows.push(Row { key, value: None });
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.earliest.0
    }

    pub(super) fn on_deadline(&mut self, now: Instant) -> Vec<String> {
        self.pending.retain(|_, lapses| *lapses > now);
        let syncs_are_due = self.syncs_due.take_if(|due| *due <= now).is_some();
        let mut late = self.members.ids_where(|member| {
            !member.is_waiting() && member.expires <= now || syncs_are_due && member.owes_sync
        });
        late.iter().for_each(|id| self.remove(id));
        match late.is_empty() {
            true => self.finish_joining_if_all_have(now),
            false => self.rebalance(now),
        }
        if self.phase_ends().is_some_and(|ends| ends <= now) {
            late.extend(self.finish_joining(now));
        }
        let sessions = self.members.iter().filter(|it| !it.is_waiting()).map(|it| it.expires);
        let others = self.pending.values().copied().chain(self.syncs_due).chain(self.phase_ends());
        self.earliest = Earliest(sessions.chain(others).min());
        late
    }

    fn phase_ends(&self) -> Option<Instant> {
        match self.phase {
            Phase::Gathering { ends, .. } | Phase::Joining { ends } => Some(ends),
            Phase::Empty | Phase::Assigning | Phase::Stable => None,
        }
    }

    fn is_rebalancing(&self) -> bool {
        self.phase_ends().is_some()
    }

    pub(super) fn members(&self) -> usize {
        self.members.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.members.bytes() + self.pending.len() * MEMBER_OVERHEAD
    }

    pub(super) fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub(super) fn topics(&self) -> Option<BTreeSet<&str>> {
        self.members.topics().filter(|_| self.protocol_type == CONSUMER || self.members() == 0)
    }

    pub(super) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Assigning => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub(crate) fn describe(&self) -> DescribedGroup {
        let is_stable = self.phase == Phase::Stable;
        let describe = |member: &Member| {
            let stored = &member.stored;
            let described = DescribedGroupMember::default()
                .with_member_id(text(&stored.id))
                .with_group_instance_id(stored.instance.as_deref().map(text))
                .with_client_id(text(&stored.client_id))
                .with_client_host(text(&stored.client_host));
            match member.metadata(&self.protocol).filter(|_| is_stable) {
                Some(metadata) => described
                    .with_member_metadata(metadata.clone())
                    .with_member_assignment(stored.assignment.0.clone()),
                None => described,
            }
        };
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(text(&self.protocol_type))
            .with_protocol_data(text(if is_stable { &self.protocol } else { "" }))
            .with_members(self.members.iter().map(describe).collect())
    }
}
