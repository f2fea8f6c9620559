//! A share group (KIP-932). Records are leased one by one, so every member gets every partition.
//!
//! Nothing depends on who is a member, so members are not stored: they join a new coordinator again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse, TopicName,
    share_group_describe_response as described,
};
use uuid::Uuid;

use super::{
    Call, Earliest, MAX_ID_BYTES, MAX_MEMBER_BYTES, MAX_MEMBERS, MEMBER_OVERHEAD, Topic, Topics,
    clipped, text,
};
use crate::refusal::Refusal;

const JOINS: i32 = 0;
const LEAVES: i32 = -1;

struct Member {
    epoch: i32,
    previous_epoch: i32,
    rack: Option<String>,
    client_id: String,
    client_host: String,
    names: BTreeSet<String>,
    assigned: Vec<Topic>,
    expires: Instant,
}

fn bytes_of(names: &BTreeSet<String>) -> usize {
    MEMBER_OVERHEAD + names.iter().map(|name| name.len() + 64).sum::<usize>()
}

#[derive(Default)]
pub(crate) struct ShareGroup {
    epoch: i32,
    members: BTreeMap<String, Member>,
    bytes: usize,
    earliest: Earliest,
}

impl ShareGroup {
    pub(super) fn restore(epoch: i32) -> Self {
        Self { epoch, ..Self::default() }
    }

    pub(super) fn epoch(&self) -> i32 {
        self.epoch
    }

    /// What is wrong with a request, whatever its group.
    pub(crate) fn check_heartbeat(request: &ShareGroupHeartbeatRequest) -> Result<(), Refusal> {
        let why = match request.member_epoch {
            _ if !(1..=MAX_ID_BYTES).contains(&request.member_id.len()) => {
                "a member id has 1 to 1,024 bytes"
            }
            JOINS if request.subscribed_topic_names.as_ref().is_none_or(Vec::is_empty) => {
                "a join needs topic names"
            }
            epoch if epoch < LEAVES => "the member epoch is invalid",
            _ => return Ok(()),
        };
        Err(Refusal::new(ResponseError::InvalidRequest, why))
    }

    /// The request must have passed `check_heartbeat`.
    pub(crate) fn heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        topics: &impl Topics,
        call: &Call<'_>,
    ) -> Result<ShareGroupHeartbeatResponse, Refusal> {
        let (id, epoch) = (request.member_id.as_str(), request.member_epoch);
        let response = ShareGroupHeartbeatResponse::default().with_member_id(Some(text(id)));
        match self.members.get(id) {
            _ if epoch == JOINS => {}
            None => {
                return Err(Refusal::new(
                    ResponseError::UnknownMemberId,
                    "the group has no such member; join again",
                ));
            }
            Some(_) if epoch == LEAVES => {
                self.remove(id);
                return Ok(response.with_member_epoch(LEAVES));
            }
            Some(it) if epoch == it.epoch || epoch == it.previous_epoch => {}
            Some(_) => {
                return Err(Refusal::new(
                    ResponseError::FencedMemberEpoch,
                    "the member has another epoch; join again",
                ));
            }
        }
        if let Some(names) = &request.subscribed_topic_names {
            self.subscribe(id, names.iter().map(|it| it.to_string()).collect(), call)?;
        }
        let member = self.members.get_mut(id).expect("a join has names");
        member.expires = self.earliest.note(call.now + call.timeouts.session);
        member.rack = request.rack_id.as_deref().map(clipped).or(member.rack.take());
        let assigned = Vec::from_iter(member.names.iter().filter_map(|name| topics.find(name)));
        if assigned != member.assigned || epoch == JOINS {
            self.epoch = self.epoch.checked_add(1).unwrap_or(1);
            (member.previous_epoch, member.epoch, member.assigned) = (epoch, self.epoch, assigned);
        }
        let tells = epoch != member.epoch || request.subscribed_topic_names.is_some();
        let all = member.assigned.iter().map(|it| {
            TopicPartitions::default()
                .with_topic_id(Uuid::from_u128(it.id))
                .with_partitions((0..it.partitions).collect())
        });
        Ok(response
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(call.timeouts.heartbeat.as_millis() as i32)
            .with_assignment(
                tells.then(|| Assignment::default().with_topic_partitions(all.collect())),
            ))
    }

    /// It adds a member that is new.
    fn subscribe(
        &mut self,
        id: &str,
        names: BTreeSet<String>,
        call: &Call<'_>,
    ) -> Result<(), Refusal> {
        let (had, needs) =
            (self.members.get(id).map_or(0, |it| bytes_of(&it.names)), bytes_of(&names));
        if had == 0 && self.members.len() >= MAX_MEMBERS
            || needs > MAX_MEMBER_BYTES.min(call.room.saturating_add(had))
        {
            let why = "the group, or its coordinator, has no room for this member; use fewer members or topics";
            return Err(Refusal::new(ResponseError::GroupMaxSizeReached, why));
        }
        let member = self.members.entry(id.into()).or_insert_with(|| Member {
            epoch: JOINS,
            previous_epoch: JOINS,
            rack: None,
            client_id: clipped(call.client_id),
            client_host: call.client_host(),
            names: BTreeSet::new(),
            assigned: Vec::new(),
            expires: call.now,
        });
        (member.names, self.bytes) = (names, self.bytes + needs - had);
        Ok(())
    }

    fn remove(&mut self, id: &str) {
        self.bytes -= self.members.remove(id).map_or(0, |it| bytes_of(&it.names));
    }

    pub(super) fn members(&self) -> usize {
        self.members.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The id and the host of each member.
    pub(super) fn clients(&self) -> impl Iterator<Item = (&str, &str)> {
        self.members.iter().map(|(id, it)| (&**id, &*it.client_host))
    }

    pub(super) fn topic_names(&self) -> BTreeSet<&str> {
        self.members.values().flat_map(|it| &it.names).map(String::as_str).collect()
    }

    pub(super) fn state(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.earliest.0
    }

    pub(super) fn on_deadline(&mut self, now: Instant) -> Vec<String> {
        let late = Vec::from_iter(
            self.members.iter().filter(|it| it.1.expires <= now).map(|it| it.0.clone()),
        );
        late.iter().for_each(|id| self.remove(id));
        self.earliest = Earliest(self.members.values().map(|it| it.expires).min());
        late
    }

    /// `shown` gives a topic's name for the asker, and `name_of` its stored name by its id.
    pub(crate) fn describe(
        &self,
        shown: impl Fn(&str) -> Option<String>,
        name_of: impl Fn(u128) -> Option<String>,
    ) -> described::DescribedGroup {
        let topic = |it: &Topic| {
            let topic = described::TopicPartitions::default().with_topic_id(Uuid::from_u128(it.id));
            let name = TopicName(shown(&name_of(it.id)?)?.into());
            Some(topic.with_topic_name(name).with_partitions((0..it.partitions).collect()))
        };
        let describe = |(id, member): (&String, &Member)| {
            let assigned = member.assigned.iter().filter_map(topic).collect();
            described::Member::default()
                .with_member_id(text(id))
                .with_rack_id(member.rack.as_deref().map(text))
                .with_member_epoch(member.epoch)
                .with_client_id(text(&member.client_id))
                .with_client_host(text(&member.client_host))
                .with_subscribed_topic_names(
                    member
                        .names
                        .iter()
                        .filter_map(|it| Some(TopicName(shown(it)?.into())))
                        .collect(),
                )
                .with_assignment(described::Assignment::default().with_topic_partitions(assigned))
        };
        described::DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.epoch)
            .with_assignor_name("all".into())
            .with_members(self.members.iter().map(describe).collect())
    }
}
