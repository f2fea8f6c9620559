//! The catalog's users, tenants and quotas, and their rows in log 0.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_access::User;
use ringmq_cluster::quota::{Amounts, EntityKind, Measure, QuotaEntity};
use ringmq_records::name;
use ringmq_remoting::body::TopicConfig;

use super::Catalog;
use crate::quota::exceeded;
use crate::rejection::Rejection;

const USER_KEY: &str = "user/";
const QUOTA_KEY: &str = "quota/";
/// Of each. Every change makes the data threads' tables anew.
const MAX_ROWS: usize = 10_000;

/// A row to set, or with `None` to remove.
#[derive(Clone)]
pub(crate) enum Entry {
    User(String, Option<Arc<User>>),
    /// A tenant exists by this row, even without a limit.
    Limits(QuotaEntity, Option<Amounts>),
}

#[derive(Clone, Default)]
pub(super) struct Registry {
    users: BTreeMap<String, Arc<User>>,
    limits: BTreeMap<QuotaEntity, Amounts>,
}

impl Entry {
    pub(crate) fn encode(&self) -> (String, Option<Vec<u8>>) {
        match self {
            Self::User(name, user) => {
                (format!("{USER_KEY}{name}"), user.as_ref().map(|it| it.encode()))
            }
            Self::Limits(QuotaEntity { kind, name }, limits) => (
                format!("{QUOTA_KEY}{}/{name}", kind.name()),
                limits.as_ref().map(ringmq_remoting::body::encode),
            ),
        }
    }

    /// `None` for a row of another kind.
    pub(crate) fn decode(key: &[u8], value: Option<&[u8]>) -> Option<Result<Self, String>> {
        let key = str::from_utf8(key).ok()?;
        if let Some(name) = key.strip_prefix(USER_KEY) {
            let user = value.map(User::decode).transpose();
            return Some(user.map(|user| Self::User(name.into(), user.map(Arc::new))));
        }
        let (kind, name) = key.strip_prefix(QUOTA_KEY)?.split_once('/')?;
        let kind = EntityKind::ALL.into_iter().find(|it| it.name() == kind)?;
        let limits =
            value.map(serde_json::from_slice).transpose().map_err(|error| error.to_string());
        Some(limits.map(|limits| Self::Limits(QuotaEntity { kind, name: name.into() }, limits)))
    }
}

impl Catalog {
    pub(crate) fn register(&mut self, entry: Entry) {
        let Registry { users, limits } = Arc::make_mut(&mut self.registry);
        match entry {
            Entry::User(name, Some(user)) => _ = users.insert(name, user),
            Entry::User(name, None) => _ = users.remove(&name),
            Entry::Limits(holder, Some(amounts)) => _ = limits.insert(holder, amounts),
            Entry::Limits(holder, None) => _ = limits.remove(&holder),
        }
    }

    pub(crate) fn room_for_entry(&self, entry: &Entry) -> Result<(), Rejection> {
        let Registry { users, limits } = &*self.registry;
        let what = match entry {
            Entry::User(name, Some(_)) if users.len() >= MAX_ROWS && !users.contains_key(name) => {
                "users"
            }
            Entry::Limits(holder, Some(_))
                if limits.len() >= MAX_ROWS && !limits.contains_key(holder) =>
            {
                "tenants, topics and groups with quotas"
            }
            _ => return Ok(()),
        };
        Err(Rejection::system(format!("the broker has room for {MAX_ROWS} {what}; delete some")))
    }

    pub(crate) fn users(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.registry.users.values()
    }

    pub(crate) fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.registry.users.get(name)
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = (&QuotaEntity, &Amounts)> {
        self.registry.limits.iter()
    }

    pub(crate) fn limits(&self, holder: &QuotaEntity) -> Option<&Amounts> {
        self.registry.limits.get(holder)
    }

    /// A group's own retry and dead-letter topics come with it, and count as no topics.
    fn goes_with_group(&self, topic: &str) -> bool {
        let group = name::retrying_group(topic).or(topic.strip_prefix(name::DLQ_PREFIX));
        group.is_some_and(|group| self.group(group).is_some())
    }

    /// The topics, queues and groups in each namespace.
    pub(crate) fn holdings(&self) -> BTreeMap<&str, Amounts> {
        let mut all = BTreeMap::<_, Amounts>::new();
        let mut add = |name, measure, amount: usize| {
            if let Some(tenant) = name::namespace(name) {
                *all.entry(tenant).or_default().entry(measure).or_default() += amount as u64;
            }
        };
        for topic in self.topics() {
            let name = &topic.config.topic_name;
            add(name, Measure::Topics, (!self.goes_with_group(name)).into());
            add(name, Measure::Queues, topic.places.len());
        }
        for name in self.groups().map(|group| &group.config.group_name) {
            add(name, Measure::Groups, (!self.is_for_undo(name)).into());
        }
        all
    }

    fn is_for_undo(&self, group: &str) -> bool {
        name::undone_group(group)
            .is_some_and(|it| !name::is_undo_group(it) && self.group(it).is_some())
    }

    /// Whether its tenant's quotas leave room for it, with so many `added` queues.
    pub(super) fn room_for_topic(
        &self,
        topic: &TopicConfig,
        added: usize,
    ) -> Result<(), Rejection> {
        let name = &topic.topic_name;
        match (self.goes_with_group(name), topic.queue_count()) {
            // A message that has failed must have somewhere to go.
            (true, ..=1) => Ok(()),
            (is_groups, _) => {
                let is_new = !is_groups && self.topic(name).is_none();
                self.room_for(name, &[(Measure::Topics, is_new.into()), (Measure::Queues, added)])
            }
        }
    }

    pub(super) fn room_for_group(&self, name: &str) -> Result<(), Rejection> {
        self.room_for(name, &[(Measure::Groups, (!self.is_for_undo(name)).into())])
    }

    fn room_for(&self, name: &str, additions: &[(Measure, usize)]) -> Result<(), Rejection> {
        let Some(tenant) = name::namespace(name).map(QuotaEntity::tenant) else { return Ok(()) };
        for &(measure, added) in additions.iter().filter(|it| it.1 > 0) {
            if let Some(&limit) = self.limits(&tenant).and_then(|limits| limits.get(&measure)) {
                let held =
                    self.holdings().get(&*tenant.name).and_then(|it| it.get(&measure).copied());
                if held.unwrap_or(0) + added as u64 > limit {
                    return Err(exceeded(&tenant, measure, limit));
                }
            }
        }
        Ok(())
    }
}
