//! The producers that are connected, whom check-backs and replies go to.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_access::{Actions, Identity, Kind};
use ringmq_engine::ClientId;
use ringmq_remoting::body::Connection;

const MAX_MEMBERSHIPS: usize = 500_000;

struct Producer {
    who: Identity<'static>,
    connection: Connection,
    groups: BTreeSet<String>,
    /// Since when it has had its client id.
    since: Instant,
    last_heartbeat: Instant,
}

#[derive(Default)]
pub(super) struct Producers {
    by_connection: HashMap<ClientId, Producer>,
    by_group: Index,
    by_client_id: Index,
    memberships: usize,
}

#[derive(Default)]
struct Index(HashMap<String, BTreeSet<ClientId>>);

impl Index {
    fn insert(&mut self, name: &str, client: ClientId) {
        self.0.entry(name.into()).or_default().insert(client);
    }

    fn remove(&mut self, name: &str, client: ClientId) {
        if self.0.get_mut(name).is_some_and(|clients| clients.remove(&client) && clients.is_empty())
        {
            self.0.remove(name);
        }
    }

    fn get(&self, name: &str) -> impl Iterator<Item = ClientId> + use<'_> {
        self.0.get(name).into_iter().flatten().copied()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the broker has room for {MAX_MEMBERSHIPS} producers; use fewer, or add a broker")]
pub(super) struct Full;

impl Producers {
    /// A heartbeat lists all of a connection's groups.
    pub(super) fn heartbeat(
        &mut self,
        client: ClientId,
        (connection, who): (Connection, Identity<'static>),
        groups: BTreeSet<String>,
        now: Instant,
    ) -> Result<(), Full> {
        let known = self.by_connection.get(&client);
        let known = known.filter(|it| it.connection.client_id == connection.client_id);
        let since = known.map_or(now, |it| it.since);
        self.remove(client);
        if self.memberships + groups.len() > MAX_MEMBERSHIPS {
            return Err(Full);
        }
        self.memberships += groups.len();
        groups.iter().for_each(|group| self.by_group.insert(group, client));
        self.by_client_id.insert(&connection.client_id, client);
        self.by_connection
            .insert(client, Producer { who, connection, groups, since, last_heartbeat: now });
        Ok(())
    }

    pub(super) fn leave(&mut self, client: ClientId, group: &str) {
        if self.by_connection.get_mut(&client).is_some_and(|producer| producer.groups.remove(group))
        {
            self.by_group.remove(group, client);
            self.memberships -= 1;
        }
    }

    pub(super) fn remove(&mut self, client: ClientId) {
        if let Some(Producer { connection, groups, .. }) = self.by_connection.remove(&client) {
            self.memberships -= groups.len();
            groups.iter().for_each(|group| self.by_group.remove(group, client));
            self.by_client_id.remove(&connection.client_id, client);
        }
    }

    pub(super) fn forget_silent(&mut self, timeout: Duration, now: Instant) {
        let silent =
            self.by_connection.iter().filter(|(_, known)| now - known.last_heartbeat > timeout);
        for client in silent.map(|(&client, _)| client).collect::<Vec<_>>() {
            self.remove(client);
        }
    }

    /// Successive turns go to different members, so one that is stuck does not take them all.
    /// Anyone may join a producer group, so only those count who may send to the topic.
    pub(super) fn member_of(&self, group: &str, topic: &str, turn: usize) -> Option<ClientId> {
        let may_send = |client: &ClientId| {
            self.by_connection[client].who.may(Actions::PUB, Kind::Topic, topic)
        };
        let members = || self.by_group.get(group).filter(may_send);
        members().nth(turn.checked_rem(members().count())?)
    }

    /// Of a client that has reconnected, the newer connection. Anyone may claim an id, so it is
    /// that of the user who has had it longest. A tenant reaches only its own clients.
    pub(super) fn with_id(&self, client_id: &str, tenant: Option<&str>) -> Option<ClientId> {
        let claims = || {
            let all = self
                .by_client_id
                .get(client_id)
                .map(|client| (client, &self.by_connection[&client]));
            all.filter(|(_, it)| tenant.is_none() || it.who.tenant() == tenant)
        };
        let (_, first) = claims().min_by_key(|(_, it)| it.since)?;
        let own = claims().filter(|(_, it)| it.who.name() == first.who.name());
        own.max_by_key(|(_, it)| it.last_heartbeat).map(|(client, _)| client)
    }

    /// Each membership, with its last heartbeat.
    pub(super) fn all(&self) -> impl Iterator<Item = (&str, &Connection, Instant)> {
        self.by_connection.values().flat_map(
            |Producer { connection, groups, last_heartbeat, .. }| {
                groups.iter().map(move |group| (group.as_str(), connection, *last_heartbeat))
            },
        )
    }

    pub(super) fn count(&self) -> usize {
        self.by_connection.len()
    }

    pub(super) fn connections(&self, group: &str) -> Vec<Connection> {
        self.by_group
            .get(group)
            .map(|client| self.by_connection[&client].connection.clone())
            .collect()
    }
}
