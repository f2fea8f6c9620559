//! ListGroups, DescribeGroups and ConsumerGroupDescribe.
//!
//! A group that only RocketMQ's clients use may exist in any broker group. Its coordinator finds it
//! there, and shows it as a classic group.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, GroupId, ListGroupsRequest, ListGroupsResponse,
    consumer_group_describe_response,
};
use kafka_protocol::protocol::StrBytes;
use ringmq_access::{Actions, Kind};
use ringmq_records::{Excerpt, name};
use serde::{Deserialize, Serialize};

use super::{Coordinator, PROTOCOL};
use crate::control::Asker;
use crate::control::coordination::refusal;
use crate::groups::{CONSUMER, Group, text};
use crate::refusal::Refusal;

pub(super) const LIST: &str = "groups.list";
/// From this version on, describing a group that does not exist is an error.
const TELLS_OF_NO_GROUP: i16 = 6;
/// Stands for the assignor of a group of RocketMQ's consumers.
const ROCKETMQ_ASSIGNOR: &str = "rocketmq";

#[derive(Serialize, Deserialize)]
pub(super) enum ListCall {
    /// Those that this broker group coordinates. Each comes with one member at most.
    CoordinatedBy(String),
    Named(BTreeSet<String>),
}

/// Groups of the catalog, each with the address of every member of another protocol, by its id.
type Known = BTreeMap<String, BTreeMap<String, String>>;

fn describing() -> Actions {
    Actions::SUB | Actions::GET | Actions::LIST
}

pub(super) fn no_group(name: &str) -> Refusal {
    let why = format!("the group {} does not exist", Excerpt::of(name));
    Refusal::new(ResponseError::GroupIdNotFound, why)
}

/// A bit for each of Kafka's operations that the asker may do.
pub(super) fn operations(asker: &Asker, group: &str) -> i32 {
    let (read, delete, describe, describe_configs, alter_configs) = (3, 6, 8, 10, 11);
    let all = [
        (read, Actions::SUB),
        (delete, Actions::DELETE),
        (describe, describing()),
        (describe_configs, describing()),
        (alter_configs, Actions::UPDATE),
    ];
    let allowed = all.into_iter().filter(|it| asker.who.may(it.1, Kind::Group, group));
    allowed.map(|(bit, _)| 1 << bit).sum()
}

impl Coordinator {
    pub(super) fn groups_here(&self, call: &ListCall) -> Known {
        let (catalog, view) = (self.control.shared.catalog(), self.control.shared.cluster.load());
        let with_members = |name: &str, limit| {
            let other = self.control.front_ends.other_in(name, PROTOCOL);
            (name.into(), other.into_iter().flat_map(|it| it.clients(name)).take(limit).collect())
        };
        match call {
            ListCall::Named(names) => {
                let known = names.iter().filter(|name| catalog.group(name).is_some());
                known.map(|name| with_members(name, usize::MAX)).collect()
            }
            ListCall::CoordinatedBy(broker) => {
                let is_listed = |it: &&str| {
                    view.group_coordinator(it).is_none_or(|it| it.name == *broker)
                        && !name::is_internal_group(it)
                        && !it.contains(name::MIRROR_MARK)
                };
                let names = catalog.groups().map(|group| group.name()).filter(is_listed);
                names.map(|name| with_members(name, 1)).collect()
            }
        }
    }

    /// The groups of all masters that answer, and the error of any that does not.
    async fn known(&self, call: &ListCall) -> (Known, Option<Refusal>) {
        let (mut all, mut failure, brokers) =
            (self.groups_here(call), None, self.role.other_brokers());
        for known in
            join_all(brokers.iter().map(|it| self.role.call_master::<Known>(it, LIST, call))).await
        {
            for (name, members) in
                known.map_err(|error| failure = Some(refusal(error))).unwrap_or_default()
            {
                all.entry(name).or_default().extend(members);
            }
        }
        (all, failure)
    }

    /// Refuses unless every master answers, and one has the group.
    /// Tells whether it has members of another protocol.
    pub(super) async fn require_group(&self, name: &str) -> Result<bool, Refusal> {
        let (known, failure) = self.known(&ListCall::Named([name.into()].into())).await;
        failure.map_or(Ok(()), Err)?;
        let others = known.get(name).ok_or_else(|| no_group(name))?;
        Ok(!others.is_empty())
    }

    /// Each master lists the groups that it coordinates, and clients ask them all.
    pub(in crate::control) async fn list(
        &self,
        asker: &Asker,
        request: ListGroupsRequest,
    ) -> ListGroupsResponse {
        let response = ListGroupsResponse::default();
        if self.control.shared.is_copy {
            return response;
        }
        if let Err(why) =
            async { self.await_coordinators().await.and(self.load().await.map_err(refusal)) }.await
        {
            return response.with_error_code(why.code());
        }
        let lowered = |filter: &[StrBytes]| {
            BTreeSet::from_iter(filter.iter().map(|it| it.trim().to_lowercase()))
        };
        let (states, types) = (lowered(&request.states_filter), lowered(&request.types_filter));
        let passes = |filter: &BTreeSet<String>, it: &str| {
            filter.is_empty() || filter.contains(&it.to_lowercase())
        };
        let (known, _) = self.known(&ListCall::CoordinatedBy(self.role.own_broker().into())).await;
        let (groups, unused) = (self.groups.borrow(), Group::new(false));
        let listed = known.iter().filter_map(|(name, others)| {
            let (kind, protocol_type, state) =
                match groups.get(name).map_or(&unused, |it| &it.group) {
                    group if group.members() == 0 && !others.is_empty() => {
                        ("classic", CONSUMER, "Stable")
                    }
                    group => group.listing(),
                };
            let is_wanted = passes(&states, state) && passes(&types, kind);
            (is_wanted && self.role.coordinates(name) && asker.who.sees(Kind::Group, name))
                .then_some(())?;
            let listed = ListedGroup::default().with_group_id(GroupId(text(&asker.shown(name)?)));
            let listed = listed.with_protocol_type(text(protocol_type));
            Some(listed.with_group_state(state.into()).with_group_type(kind.into()))
        });
        response.with_groups(listed.collect())
    }

    /// Each group once, with its stored name.
    pub(super) async fn admit_all<'a>(
        &self,
        asker: &Asker,
        ids: &'a [GroupId],
    ) -> Vec<(&'a GroupId, Result<String, Refusal>)> {
        let (mut admitted, mut seen) = (Vec::new(), BTreeSet::new());
        for id in ids.iter().filter(|&id| seen.insert(id)) {
            admitted.push((id, self.admit(asker, id, describing()).await));
        }
        admitted
    }

    pub(in crate::control) async fn describe(
        &self,
        asker: &Asker,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let admitted = self.admit_all(asker, &request.groups).await;
        let names = admitted.iter().filter_map(|(_, name)| name.clone().ok());
        let idle =
            BTreeSet::from_iter(names.filter(|it| self.read(it, Group::members).unwrap_or(0) == 0));
        let (known, failure) = match idle.is_empty() {
            true => (Known::new(), None),
            false => self.known(&ListCall::Named(idle)).await,
        };
        let tells_why = asker.head.version >= TELLS_OF_NO_GROUP;
        let refused = |why: Refusal| {
            let group = DescribedGroup::default().with_error_code(why.code());
            group.with_error_message(why.text().filter(|_| tells_why))
        };
        let describe = |name: String| {
            // A master that does not answer may have it.
            if let Some(failure) = failure.clone()
                && !known.contains_key(&name)
                && self.read(&name, Group::members).unwrap_or(0) == 0
            {
                return refused(failure);
            }
            let described = self.describe_classic(&name, known.get(&name)).unwrap_or_else(|why| {
                if tells_why { refused(why) } else { DescribedGroup::default() }
                    .with_group_state("Dead".into())
            });
            match request.include_authorized_operations {
                true => described.with_authorized_operations(operations(asker, &name)),
                false => described,
            }
        };
        let groups = admitted
            .into_iter()
            .map(|(id, name)| name.map_or_else(refused, describe).with_group_id(id.clone()));
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }

    fn describe_classic(
        &self,
        name: &str,
        others: Option<&BTreeMap<String, String>>,
    ) -> Result<DescribedGroup, Refusal> {
        let (groups, unused) = (self.groups.borrow(), Group::new(false));
        let group = groups.get(name).map_or(&unused, |entry| &entry.group);
        let member = |(id, address): (&String, &String)| {
            let host = address.rsplit_once(':').map_or(&**address, |(host, _)| host);
            let member = DescribedGroupMember::default().with_member_id(text(id));
            member.with_client_id(text(id)).with_client_host(format!("/{host}").into())
        };
        match others {
            None if group.members() == 0 => Err(no_group(name)),
            Some(others) if group.members() == 0 && !others.is_empty() => {
                Ok(DescribedGroup::default()
                    .with_group_state("Stable".into())
                    .with_protocol_type(CONSUMER.into())
                    .with_protocol_data(ROCKETMQ_ASSIGNOR.into())
                    .with_members(others.iter().map(member).collect()))
            }
            _ => group.as_classic().map(|it| it.describe()).ok_or_else(|| {
                Refusal::new(ResponseError::GroupIdNotFound, "it is not a classic group")
            }),
        }
    }

    pub(in crate::control) async fn describe_consumers(
        &self,
        asker: &Asker,
        request: ConsumerGroupDescribeRequest,
    ) -> ConsumerGroupDescribeResponse {
        let admitted = self.admit_all(asker, &request.group_ids).await;
        let (catalog, view) = (self.control.shared.catalog(), self.control.shared.cluster.load());
        let shown = |name: &str| asker.shown(name).map(String::from);
        let describe = |name: String| {
            let groups = self.groups.borrow();
            let exists = catalog.group(&name).is_some();
            let is_taken = self.control.front_ends.other_in(&name, PROTOCOL).is_some();
            let group = groups.get(&name).map(|entry| &entry.group);
            let group = group.filter(|it| it.members() > 0 || exists && !is_taken);
            let consumers = group.and_then(Group::as_consumer).ok_or_else(|| match exists {
                true => Refusal::new(ResponseError::GroupIdNotFound, "it is not a consumer group"),
                false => no_group(&name),
            })?;
            for topic in group.and_then(Group::topics).unwrap_or_default() {
                if !asker.who.sees(Kind::Topic, topic) {
                    let why = "the group reads topics that this user may not see";
                    return Err(Refusal::new(ResponseError::TopicAuthorizationFailed, why));
                }
            }
            let mut described = consumers.describe(|id| shown(&view.topic_by_id(id)?.name));
            for topic in described.members.iter_mut().flat_map(|it| &mut it.subscribed_topic_names)
            {
                topic.0 = shown(topic).unwrap_or_default().into();
            }
            Ok(match request.include_authorized_operations {
                true => described.with_authorized_operations(operations(asker, &name)),
                false => described,
            })
        };
        let groups = admitted.into_iter().map(|(id, name)| {
            let described = name.and_then(describe).unwrap_or_else(|why| {
                let group = consumer_group_describe_response::DescribedGroup::default();
                group.with_error_code(why.code()).with_error_message(why.text())
            });
            described.with_group_id(id.clone())
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}
