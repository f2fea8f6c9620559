//! The requests by which members join a group, stay in it and leave it.

use std::time::Instant;

use kafka_protocol::ResponseError::{self, UnknownMemberId};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use ringmq_access::{Actions, Kind};
use ringmq_control::ThreadCommand;
use tokio::sync::oneshot;

use super::{Coordinator, PROTOCOL};
use crate::control::Asker;
use crate::control::coordination::{refusal, routine};
use crate::groups::{ClassicGroup, ConsumerGroup, Group, join_refusal, text};
use crate::refusal::Refusal;

/// From this version on, a LeaveGroup has many members.
const LEAVES_IN_BATCHES: i16 = 3;

/// Explains the errors that are no part of a group's usual life.
fn explained(error: ResponseError) -> Refusal {
    let why = match error {
        ResponseError::InvalidSessionTimeout => {
            "session.timeout.ms must be from kafkaGroupMinSessionTimeoutMillis to 30 minutes"
        }
        ResponseError::InconsistentGroupProtocol => {
            "the member has no protocol or assignor in common with the others; give all the same"
        }
        ResponseError::InvalidRequest => "a member has at most 32 assignors, and names of 1 KiB",
        ResponseError::MessageTooLarge => "a member's metadata and assignment have 512 KiB at most",
        ResponseError::GroupMaxSizeReached => {
            "a group has room for 10,000 members, and a broker for 64 MiB of them; use fewer"
        }
        _ => "",
    };
    Refusal::new(error, why)
}

impl Coordinator {
    /// Makes sure that the group exists and may take members. `mixed` is the error if it has
    /// another protocol's.
    pub(super) async fn open_to_join(
        &self,
        name: &str,
        mixed: ResponseError,
    ) -> Result<(), Refusal> {
        self.role.journal.failure().map_or(Ok(()), |error| Err(refusal(error)))?;
        self.open(name, false).await.map_err(refusal)?;
        if self.control.shared.catalog().group(name).is_some_and(|it| !it.settings.allows_consuming)
        {
            let why = "the group has consumeEnable=false; set it to true";
            return Err(Refusal::new(ResponseError::GroupAuthorizationFailed, why));
        }
        if self.read(name, Group::members).unwrap_or(0) == 0 {
            let sole = self.control.front_ends.check_sole(name, PROTOCOL);
            sole.map_err(|why| Refusal::new(mixed, why))?;
        }
        self.insert(name, Group::new(false));
        Ok(())
    }

    /// Waits for the other members, which may take minutes, unless the broker is giving up its role.
    /// The request must have been dropped. What the group keeps of it has a bound of its own.
    async fn after_others<T>(
        &self,
        asker: &Asker,
        answer: oneshot::Receiver<T>,
    ) -> Result<T, Refusal> {
        self.control
            .shared
            .thread(asker.client.shard)
            .send(ThreadCommand::Discharge(asker.request));
        let mut draining = self.control.shared.draining.subscribe();
        let answer = tokio::select! {
            answer = answer => answer.ok(),
            _ = draining.changed() => None,
        };
        answer.ok_or_else(|| routine(ResponseError::NotCoordinator))
    }

    fn change_classic<T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut ClassicGroup) -> Result<T, ResponseError>,
    ) -> Result<T, Refusal> {
        let changed = self.change(name, |group| group.classic().map(change)).flatten();
        changed.unwrap_or(Err(UnknownMemberId)).map_err(explained)
    }

    pub(in crate::control) async fn join(
        &self,
        asker: &Asker,
        request: JoinGroupRequest,
    ) -> JoinGroupResponse {
        let mixed = ResponseError::InconsistentGroupProtocol;
        let (group, member) = (request.group_id.to_string(), request.member_id.to_string());
        let join = async {
            let name = self.admit(asker, &request.group_id, Actions::SUB).await?;
            ClassicGroup::check_join(&request, &self.call(asker)).map_err(explained)?;
            if request.member_id.is_empty() {
                self.open_to_join(&name, mixed).await?;
            } else if self.read(&name, Group::bytes).unwrap_or(0) == 0
                || self.deleting.borrow().contains(&name)
            {
                return Err(routine(UnknownMemberId));
            }
            let call = self.call(asker);
            let answer = self.change(&name, |it| Some(it.make_classic()?.join(&request, &call)));
            let why = "the group has share consumers, or members with group.protocol=consumer; stop those first";
            let answer = answer.flatten().ok_or_else(|| Refusal::new(mixed, why))?;
            drop(request);
            let response = self.after_others(asker, answer).await?;
            match ResponseError::try_from_code(response.error_code) {
                None => self.settle(&name).await?,
                Some(error) => _ = self.role.code_of(asker, &name, &explained(error)),
            }
            Ok(response)
        };
        join.await.unwrap_or_else(|why: Refusal| {
            self.role.code_of(asker, &group, &why);
            join_refusal(why.error, &member)
        })
    }

    pub(in crate::control) async fn sync(
        &self,
        asker: &Asker,
        request: SyncGroupRequest,
    ) -> SyncGroupResponse {
        let group = request.group_id.to_string();
        let sync = async {
            let name = self.admit(asker, &request.group_id, Actions::SUB).await?;
            let call = self.call(asker);
            let answer = self.change_classic(&name, |group| group.sync(&request, &call))?;
            drop(request);
            let response = self.after_others(asker, answer).await?;
            self.settle(&name).await.map(|()| response)
        };
        sync.await.unwrap_or_else(|why| {
            SyncGroupResponse::default().with_error_code(self.role.code_of(asker, &group, &why))
        })
    }

    pub(in crate::control) async fn heartbeat(
        &self,
        asker: &Asker,
        request: HeartbeatRequest,
    ) -> HeartbeatResponse {
        let name = self.admit(asker, &request.group_id, Actions::SUB).await;
        let beat = |group: &mut ClassicGroup| group.heartbeat(&request, Instant::now());
        let outcome = name.and_then(|name| self.change_classic(&name, beat));
        let code = outcome.err().map_or(0, |why| self.role.code_of(asker, &request.group_id, &why));
        HeartbeatResponse::default().with_error_code(code)
    }

    pub(in crate::control) async fn leave(
        &self,
        asker: &Asker,
        request: LeaveGroupRequest,
    ) -> LeaveGroupResponse {
        let is_batch = asker.head.version >= LEAVES_IN_BATCHES;
        let single = [MemberIdentity::default().with_member_id(request.member_id.clone())];
        let members = if is_batch { &request.members[..] } else { &single };
        let leave = |group: &mut Group, member: &MemberIdentity| {
            let left =
                group.leave(&member.member_id, member.group_instance_id.as_deref(), Instant::now());
            MemberResponse::default()
                .with_member_id(member.member_id.clone())
                .with_group_instance_id(member.group_instance_id.clone())
                .with_error_code(left.err().map_or(0, |error| error.code()))
        };
        let all = async {
            let name = self.admit(asker, &request.group_id, Actions::SUB | Actions::UPDATE).await?;
            let all = |group: &mut Group| Vec::from_iter(members.iter().map(|it| leave(group, it)));
            let left = self.change(&name, all).unwrap_or_else(|| all(&mut Group::new(false)));
            self.settle(&name).await.map(|()| left)
        };
        let response = LeaveGroupResponse::default();
        match all.await {
            Ok(left) if is_batch => response.with_members(left),
            Ok(left) => response.with_error_code(left[0].error_code),
            Err(why) => response.with_error_code(self.role.code_of(asker, &request.group_id, &why)),
        }
    }

    pub(in crate::control) async fn consumer_heartbeat(
        &self,
        asker: &Asker,
        mut request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        let mixed = ResponseError::GroupIdNotFound;
        let beat = async {
            let name = self.admit(asker, &request.group_id, Actions::SUB).await?;
            ConsumerGroup::check_heartbeat(&request, asker.head.version)?;
            for topic in request.subscribed_topic_names.iter_mut().flatten() {
                topic.0 = text(&asker.stored(topic));
                asker.demand(Actions::SUB, Kind::Topic, topic)?;
            }
            let known = || self.read(&name, |it| it.as_consumer()?.regex_of(&request)).flatten();
            let regex = request.subscribed_topic_regex.as_deref().map(String::from).or_else(known);
            let matched = match regex.filter(|it| !it.is_empty()) {
                Some(regex) => Some(self.topics.search(&self.control.shared, asker, regex).await),
                None => None,
            };
            let joins = request.member_epoch == 0;
            if joins {
                self.open_to_join(&name, mixed).await?;
            }
            let topics = self.topics.seen_by(&self.control.shared, asker, matched);
            let call = self.call(asker);
            let response = self.change(&name, |group| {
                let group = if joins { group.make_consumer() } else { group.consumer() };
                group.map(|group| group.heartbeat(&request, &topics, &call))
            });
            let response = response.flatten().ok_or_else(|| match joins {
                true => Refusal::new(
                    mixed,
                    "the group has share consumers, or members with group.protocol=classic; stop those first",
                ),
                false => Refusal::new(UnknownMemberId, "the group has no such member; join again"),
            })??;
            self.settle(&name).await.map(|()| response)
        };
        beat.await.unwrap_or_else(|why: Refusal| {
            let response = ConsumerGroupHeartbeatResponse::default().with_error_code(why.code());
            response.with_error_message(why.text())
        })
    }
}
