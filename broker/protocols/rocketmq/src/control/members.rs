//! The members of one consumer group, kept sorted so that a join or a leave looks at no others.

use std::borrow::Borrow;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;
use ringmq_engine::ClientId;
use ringmq_remoting::body::Connection;

use super::conflicts::{self, Interest};

pub(super) struct Member {
    pub client: ClientId,
    pub connection: Connection,
    pub interest: Option<Rc<Interest>>,
    /// Behind a tunnel is a client that soon connects directly too, so it is in no conflict.
    pub is_tunnelled: bool,
    pub last_heartbeat: Cell<Instant>,
}

impl Member {
    /// The direct ones come first, by address.
    fn order(&self) -> (bool, &str, ClientId) {
        (self.is_tunnelled, &self.connection.client_addr, self.client)
    }
}

/// The members that have each key, in their [order](Member::order).
struct Sorted<K>(BTreeMap<K, Vec<Rc<Member>>>);

impl<K> Default for Sorted<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Sorted<K> {
    fn insert(&mut self, key: K, member: &Rc<Member>) {
        let members = self.0.entry(key).or_default();
        let at = members.partition_point(|other| other.order() < member.order());
        members.insert(at, Rc::clone(member));
    }

    fn remove(&mut self, key: &K, member: &Member) {
        let members = self.0.get_mut(key).expect("a member does not change");
        members.remove(members.partition_point(|other| other.order() < member.order()));
        if members.is_empty() {
            self.0.remove(key);
        }
    }

    fn get<Q: Ord + ?Sized>(&self, key: &Q) -> &[Rc<Member>]
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
pub(super) struct Members {
    by_client: HashMap<ClientId, Rc<Member>>,
    by_id: Sorted<String>,
    /// Only the direct ones.
    by_interest: Sorted<Rc<Interest>>,
    /// The client ids that several direct members have.
    shared_ids: BTreeSet<String>,
}

impl Members {
    /// Adds or renews a member. Returns whether it is new, or differs in more than its heartbeat.
    pub(super) fn insert(&mut self, member: Member) -> bool {
        if let Some(old) = self.by_client.get(&member.client)
            && (&old.connection, &old.interest, old.is_tunnelled)
                == (&member.connection, &member.interest, member.is_tunnelled)
        {
            old.last_heartbeat.set(member.last_heartbeat.get());
            return false;
        }
        self.remove(member.client);
        let member = Rc::new(member);
        let id = &member.connection.client_id;
        self.by_id.insert(id.clone(), &member);
        if self.direct_with_id(id).len() > 1 {
            self.shared_ids.insert(id.clone());
        }
        if let Some(interest) = member.interest.as_ref().filter(|_| !member.is_tunnelled) {
            self.by_interest.insert(Rc::clone(interest), &member);
        }
        self.by_client.insert(member.client, member);
        true
    }

    /// Whether it was a member.
    pub(super) fn remove(&mut self, client: ClientId) -> bool {
        let Some(member) = self.by_client.remove(&client) else { return false };
        let id = &member.connection.client_id;
        self.by_id.remove(id, &member);
        if self.direct_with_id(id).len() <= 1 {
            self.shared_ids.remove(id);
        }
        if let Some(interest) = member.interest.as_ref().filter(|_| !member.is_tunnelled) {
            self.by_interest.remove(interest, &member);
        }
        true
    }

    fn direct_with_id(&self, id: &str) -> &[Rc<Member>] {
        let members = self.by_id.get(id);
        &members[..members.partition_point(|member| !member.is_tunnelled)]
    }

    pub(super) fn len(&self) -> usize {
        self.by_client.len()
    }

    pub(super) fn contains(&self, client: ClientId) -> bool {
        self.by_client.contains_key(&client)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_client.values().map(Rc::as_ref)
    }

    /// Each client id once, in order.
    pub(super) fn ids(&self) -> impl Iterator<Item = &str> {
        self.by_id.0.keys().map(String::as_str)
    }

    pub(super) fn with_id(&self, id: &str) -> impl Iterator<Item = &Member> + use<'_> {
        self.by_id.get(id).iter().map(Rc::as_ref)
    }

    /// The different interests of the direct members.
    pub(super) fn interests(&self) -> impl Iterator<Item = &Interest> {
        self.by_interest.0.keys().map(Rc::as_ref)
    }

    /// What is wrong with the group, if anything.
    pub(super) fn diagnose(&self) -> Option<String> {
        fn addresses(members: &[Rc<Member>]) -> impl ExactSizeIterator<Item = &str> {
            members.iter().map(|member| member.connection.client_addr.as_str())
        }
        conflicts::diagnose(
            self.by_interest.0.iter().map(|(interest, members)| (&**interest, addresses(members))),
            self.shared_ids.iter().map(|id| (id.as_str(), addresses(self.direct_with_id(id)))),
        )
    }
}
