//! The members of a classic group, with the counts that keep each join from visiting all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use tokio::sync::oneshot::Sender;

use crate::groups::MEMBER_OVERHEAD;
use crate::groups::rows::ClassicMember;
use crate::wire::subscribed_topics;

pub(super) struct Member {
    pub stored: ClassicMember,
    /// It does not count while a request of the member waits here.
    pub expires: Instant,
    pub joining: Option<Sender<JoinGroupResponse>>,
    pub syncing: Option<Sender<SyncGroupResponse>>,
    /// It has not yet asked for this generation's assignment.
    pub owes_sync: bool,
}

impl Member {
    pub(super) fn new(stored: ClassicMember, expires: Instant) -> Self {
        Self { stored, expires, joining: None, syncing: None, owes_sync: false }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.joining.is_some() || self.syncing.is_some()
    }

    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.stored.protocols.iter().find(|(name, _)| name == protocol).map(|(_, it)| &it.0)
    }

    /// Answers the requests that wait.
    pub(super) fn refuse(&mut self, error: ResponseError) {
        if let Some(reply) = self.joining.take() {
            let _ = reply.send(super::join_refusal(error, &self.stored.id));
        }
        if let Some(reply) = self.syncing.take() {
            let _ = reply.send(SyncGroupResponse::default().with_error_code(error.code()));
        }
    }

    fn bytes(&self) -> usize {
        let ClassicMember { id, protocols, assignment, .. } = &self.stored;
        let protocols = protocols.iter().map(|(name, metadata)| name.len() + metadata.0.len());
        MEMBER_OVERHEAD + 2 * id.len() + protocols.sum::<usize>() + assignment.0.len()
    }
}

#[derive(Default)]
pub(super) struct Members {
    by_id: BTreeMap<String, Member>,
    /// The member id of each static member.
    instances: BTreeMap<String, String>,
    /// How many members have each protocol.
    support: BTreeMap<String, usize>,
    joining: usize,
    bytes: usize,
}

impl Members {
    pub(super) fn insert(&mut self, member: Member) {
        let ClassicMember { id, instance, protocols, .. } = &member.stored;
        self.instances.extend(instance.clone().map(|instance| (instance, id.clone())));
        for (name, _) in protocols {
            *self.support.entry(name.clone()).or_default() += 1;
        }
        self.joining += usize::from(member.joining.is_some());
        self.bytes += member.bytes();
        self.by_id.insert(id.clone(), member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        member.stored.instance.iter().for_each(|instance| _ = self.instances.remove(instance));
        for (name, _) in &member.stored.protocols {
            if self.support.get_mut(name).is_some_and(|it| std::mem::replace(it, *it - 1) == 1) {
                self.support.remove(name);
            }
        }
        self.joining -= usize::from(member.joining.is_some());
        self.bytes -= member.bytes();
        Some(member)
    }

    /// `change` must leave the ids and the protocols as they are.
    pub(super) fn update<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Member) -> T,
    ) -> Option<T> {
        let member = self.by_id.get_mut(id)?;
        Some(counted(member, (&mut self.joining, &mut self.bytes), change))
    }

    /// As [`Members::update`].
    pub(super) fn update_all(&mut self, mut change: impl FnMut(&mut Member)) {
        for member in self.by_id.values_mut() {
            counted(member, (&mut self.joining, &mut self.bytes), &mut change);
        }
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub(super) fn id_of(&self, instance: &str) -> Option<&str> {
        self.instances.get(instance).map(String::as_str)
    }

    /// The member that a request names, unless another has taken its instance.
    pub(super) fn find(&self, id: &str, instance: Option<&str>) -> Result<&Member, ResponseError> {
        match instance.map(|instance| self.id_of(instance)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(holder)) if holder != id => Err(ResponseError::FencedInstanceId),
            _ => self.get(id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub(super) fn ids_where(&self, is_chosen: impl Fn(&Member) -> bool) -> Vec<String> {
        self.iter().filter(|it| is_chosen(it)).map(|it| it.stored.id.clone()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn have_all_joined(&self) -> bool {
        self.joining == self.len()
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Of the protocols that all have, the one that most prefer.
    pub(super) fn elect_protocol(&self) -> String {
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.iter() {
            if let Some((name, _)) =
                member.stored.protocols.iter().find(|it| self.all_support(&it.0))
            {
                *votes.entry(name).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|it| it.1).map(|it| it.0.to_owned()).unwrap_or_default()
    }

    /// The topics that consumers subscribe to. `None` if some metadata is not a consumer's.
    pub(super) fn topics(&self) -> Option<BTreeSet<&str>> {
        let mut topics = BTreeSet::new();
        for (_, metadata) in self.iter().filter_map(|it| it.stored.protocols.first()) {
            topics.extend(subscribed_topics(&metadata.0)?);
        }
        Some(topics)
    }
}

fn counted<T>(
    member: &mut Member,
    (joining, bytes): (&mut usize, &mut usize),
    change: impl FnOnce(&mut Member) -> T,
) -> T {
    *joining -= usize::from(member.joining.is_some());
    *bytes -= member.bytes();
    let outcome = change(member);
    *joining += usize::from(member.joining.is_some());
    *bytes += member.bytes();
    outcome
}
