//! Which groups have members, anywhere in the cluster.
//!
//! Kafka's members talk only to their coordinator, but each master has figures and alerts of its
//! own for a group. So each keeps asking the coordinators.

use std::cell::Ref;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use ringmq_control::{Check, FrontEnd};
use ringmq_engine::{Error, ErrorKind};
use ringmq_records::{Excerpt, name};
use serde::{Deserialize, Serialize};

use super::{Coordinator, PROTOCOL};
use crate::groups::Group;

pub(super) const ONLINE: &str = "groups.online";
const ASK_EVERY: Duration = Duration::from_secs(2);
/// Past this, a report leaves out the topics of further groups, so that it fits in a frame.
const MAX_TOPIC_BYTES: usize = 4 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Online {
    members: usize,
    topics: BTreeSet<String>,
}

/// A coordinator's term, and a count of the changes in it.
type Version = (i64, u64);

#[derive(Serialize, Deserialize)]
pub(super) enum OnlineCall {
    /// All groups, unless the caller has this version.
    All(Option<Version>),
    One(String),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    version: Version,
    groups: BTreeMap<String, Online>,
}

#[derive(Default)]
pub(super) struct Presence {
    own: Report,
    /// The groups that `own` may be wrong about.
    changed: BTreeSet<String>,
    /// By broker name. That of a coordinator that is down stays, as its members go on consuming.
    others: BTreeMap<String, Report>,
}

impl Presence {
    pub(super) fn mark_changed(&mut self, group: &str) {
        if !self.changed.contains(group) {
            self.changed.insert(group.into());
        }
    }

    fn reports(&self) -> impl Iterator<Item = &Report> {
        [&self.own].into_iter().chain(self.others.values())
    }

    fn find(&self, group: &str) -> Option<&Online> {
        self.reports().find_map(|report| report.groups.get(group))
    }
}

impl Coordinator {
    /// The stored names of the topics that a group's members subscribe to.
    pub(super) fn topics_of(&self, name: &str, group: &Group) -> BTreeSet<String> {
        // A classic member's metadata has the names that its client uses.
        let tenant = name::namespace(name).filter(|_| group.as_classic().is_some());
        let stored = |topic: &str| match tenant.filter(|_| !topic.contains('%')) {
            Some(tenant) => format!("{tenant}%{topic}"),
            None => topic.to_owned(),
        };
        group.topics().into_iter().flatten().map(stored).collect()
    }

    pub(super) fn presence(&self) -> Ref<'_, Presence> {
        let changed = std::mem::take(&mut self.presence.borrow_mut().changed);
        for name in changed {
            let online =
                |it: &Group| Online { members: it.members(), topics: self.topics_of(&name, it) };
            let online = self.read(&name, online).filter(|it| it.members > 0);
            let own = &mut self.presence.borrow_mut().own;
            own.version.1 += u64::from(own.groups.get(&name) != online.as_ref());
            match online {
                Some(online) => own.groups.insert(name, online),
                None => own.groups.remove(&name),
            };
        }
        self.presence.borrow()
    }

    /// `None` if the caller has it already.
    pub(super) async fn report_online(&self, call: OnlineCall) -> Result<Option<Report>, Error> {
        self.load().await?;
        let own = &self.presence().own;
        let (version, mut bytes) = ((self.role.terms.own(), own.version.1), 0);
        let entry = |(name, online): (&String, &Online)| {
            bytes += online.topics.iter().map(String::len).sum::<usize>();
            let topics = online.topics.iter().filter(|_| bytes <= MAX_TOPIC_BYTES).cloned();
            (name.clone(), Online { members: online.members, topics: topics.collect() })
        };
        let groups = match call {
            OnlineCall::All(known) if known == Some(version) => return Ok(None),
            OnlineCall::All(_) => own.groups.iter().map(entry).collect(),
            OnlineCall::One(name) => {
                own.groups.get_key_value(&name).map(entry).into_iter().collect()
            }
        };
        Ok(Some(Report { version, groups }))
    }

    pub(super) async fn follow_coordinators(&self) {
        let mut changes = self.control.cluster.changes();
        loop {
            let view = self.control.shared.cluster.load_full();
            let others = view.members.groups.iter().filter(|it| it.consumer_slots != 0);
            let brokers = Vec::from_iter(
                others.map(|it| &it.name).filter(|it| *it != self.role.own_broker()),
            );
            self.presence.borrow_mut().others.retain(|name, _| brokers.contains(&name));
            if brokers.is_empty() {
                let _ = changes.changed().await;
                continue;
            }
            join_all(brokers.into_iter().map(async |broker| {
                let known = self.presence.borrow().others.get(broker).map(|it| it.version);
                if let Ok(Some(report)) =
                    self.role.call_master(broker, ONLINE, &OnlineCall::All(known)).await
                {
                    self.presence.borrow_mut().others.insert(broker.clone(), report);
                }
            }))
            .await;
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// Asks the coordinator itself, or goes by its last report while it is down.
    async fn count_members(&self, group: &str) -> Result<usize, Error> {
        let view = self.control.shared.cluster.load_full();
        let Some(broker) = view.group_coordinator(group).map(|it| &it.name) else { return Ok(0) };
        let members = |report: &Report| report.groups.get(group).map_or(0, |it| it.members);
        let call = OnlineCall::One(group.into());
        let report = match self.role.coordinates(group) {
            true => self.report_online(call).await,
            false => self.role.call_master(broker, ONLINE, &call).await,
        };
        // Then it has no Kafka consumers, and a coordinator that is down need not be asked.
        let is_taken = self.control.front_ends.other_in(group, PROTOCOL).is_some();
        report.map(|it| it.as_ref().map_or(0, members)).or_else(|error| {
            self.presence().others.get(broker).map(members).or(is_taken.then_some(0)).ok_or_else(
                || {
                    let why = format!("cannot tell whether the group has Kafka consumers: {error}");
                    ErrorKind::Unavailable.because(why)
                },
            )
        })
    }
}

impl FrontEnd for Coordinator {
    fn protocol(&self) -> &'static str {
        PROTOCOL
    }

    fn members(&self, group: &str) -> usize {
        self.presence().find(group).map_or(0, |it| it.members)
    }

    /// Only the group's coordinator knows them.
    fn clients(&self, group: &str) -> Vec<(String, String)> {
        self.read(group, Group::clients).unwrap_or_default()
    }

    fn topics(&self, group: &str) -> Vec<String> {
        self.presence().find(group).into_iter().flat_map(|it| it.topics.clone()).collect()
    }

    fn subscribers(&self, topic: &str) -> Vec<String> {
        let presence = self.presence();
        let groups = presence.reports().flat_map(|report| &report.groups);
        groups.filter(|(_, it)| it.topics.contains(topic)).map(|(name, _)| name.clone()).collect()
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        vec![("consumers", self.members.get() as u64)]
    }

    /// Kafka's consumers keep their positions in memory, and cannot be told of others.
    fn check_idle<'a>(&'a self, group: &'a str) -> Check<'a> {
        Box::pin(async move {
            match self.count_members(group).await? {
                0 => Ok(()),
                members => Err(ErrorKind::Forbidden.because(format!(
                    "the group {} has Kafka consumers ({members}), which would commit their own \
                     offsets again; stop them first",
                    Excerpt::of(group)
                ))),
            }
        })
    }
}
