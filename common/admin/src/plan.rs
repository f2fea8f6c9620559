//! A change, worked out and not yet made.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use ringmq_client::Groups;
use ringmq_cluster::GroupSettings;
use ringmq_remoting::body::MessageQueue;
use ringmq_remoting::code::request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP;
use ringmq_remoting::{Command, body};
use serde::Serialize;
use utoipa::ToSchema;

use crate::census::{Census, Topics};
use crate::metadata::groups_of;
use crate::{Admin, Error, PlanDigest, Result};

/// How many actions run at once: enough for a broker to store many in one sync.
const AT_ONCE: usize = 64;
/// The counts that may not grow between a preview and its confirmation.
const LOSSES: [&str; 3] = ["deleted", "stranded", "skipped"];

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Plan {
    /// What it does, in words. None if all is as it should be.
    pub steps: Vec<String>,
    pub cautions: Vec<String>,
    /// Messages by what becomes of them: `deleted`, `unread`, `stranded`, `replayed` or `skipped`.
    /// Among the deleted, `timers` and `transactions` were still to be delivered.
    /// `expired` is an estimate of those that a shorter retention no longer keeps.
    /// For a manifest also `not_in_file`, which counts topics and groups.
    pub counts: BTreeMap<String, u64>,
    /// The change is made only when it is confirmed.
    pub asks_first: bool,
    pub is_applied: bool,
    /// The id of a dry run through the API. Repeat the request with it to apply just this plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<String>,
    /// Replaces the digest of `actions`, where those rightly differ from moment to moment.
    #[serde(skip)]
    pub(crate) digest: Option<PlanDigest>,
    #[serde(skip)]
    actions: BTreeMap<Phase, Vec<(String, Action)>>,
}

/// A stage of a plan. Each ends on every broker before the next begins, so whatever a failure
/// leaves is safe, and planning again finds the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    ClearUndo,
    Groups,
    /// New queues can be read, and not yet written.
    Prepare,
    Offsets,
    Open,
    Narrow,
    Rewind,
    /// An undo replaces the offsets that it goes back to only once it is there.
    ReplaceUndo,
    Purge,
    /// The catalog has the brokers that are down delete a topic once they return.
    DeleteInCatalog,
    DeleteTopics,
    DeleteRoutes,
    DeleteGroups,
}

#[derive(Debug)]
pub(crate) enum Action {
    Call(Command),
    /// Creates a group, unless one of this name exists.
    CreateGroup(GroupSettings),
    /// Commits a queue's first offset for a group that has none there. Left to itself, a consumer
    /// may start at the last.
    StartReading(String, MessageQueue),
}

pub(crate) fn group_request(config: &GroupSettings) -> Command {
    Command::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(body::encode(config))
}

impl Plan {
    pub(crate) fn that_asks() -> Self {
        Self { asks_first: true, ..Self::default() }
    }

    /// With a caution for each group among `brokers` that is down. It then asks first.
    pub(crate) fn leaving_out(mut self, census: &Census, brokers: &[String]) -> Self {
        for absent in census.absent.iter().filter(|it| it.is_among(brokers)) {
            self.asks_first = true;
            self.caution(absent.warning());
        }
        self
    }

    /// With those cautions. Creating loses nothing, so it does not ask.
    pub(crate) fn to_create(census: &Census, brokers: &[String]) -> Self {
        Self { asks_first: false, ..Self::default().leaving_out(census, brokers) }
    }

    pub fn digest(&self) -> PlanDigest {
        let effect = |action: &Action| match action {
            Action::Call(request) => request.to_bytes(),
            other => format!("{other:?}").into_bytes(),
        };
        let mut digest = self.digest.clone().unwrap_or_else(|| {
            let actions = self.actions.iter().flat_map(|(&phase, actions)| {
                actions.iter().map(move |(address, action)| (phase as u8, address, effect(action)))
            });
            PlanDigest::of((self.asks_first, Vec::from_iter(actions)))
        });
        digest.losses.extend(LOSSES.iter().filter_map(|&it| Some((it, *self.counts.get(it)?))));
        digest
    }

    pub(crate) fn add(&mut self, phase: Phase, address: &str, action: Action) {
        self.actions.entry(phase).or_default().push((address.into(), action));
    }

    /// Adds a request to the server at `address`.
    pub(crate) fn call(&mut self, phase: Phase, address: &str, request: Command) {
        self.add(phase, address, Action::Call(request));
    }

    pub(crate) fn count(&mut self, outcome: &str, messages: u64) {
        *self.counts.entry(outcome.into()).or_default() += messages;
    }

    pub(crate) fn caution(&mut self, caution: String) {
        if !self.cautions.contains(&caution) {
            self.cautions.push(caution);
        }
    }
}

impl Admin {
    /// `plan`, [leaving out](Plan::leaving_out) those of `brokers` that are down.
    pub(crate) async fn plan_for(&self, brokers: &[String], plan: Plan) -> Result<Plan> {
        Ok(plan.leaving_out(&self.census(Topics::None).await?, brokers))
    }

    pub async fn apply(&self, plan: &mut Plan) -> Result<()> {
        let mut done = 0;
        for some in
            plan.actions.values().flat_map(|phase| phase.chunks(AT_ONCE)).collect::<Vec<_>>()
        {
            let mut begun = Vec::new();
            for (address, action) in some {
                begun.push(self.act(address, action));
            }
            let outcomes = join_all(begun).await;
            done += outcomes.iter().flatten().count();
            match outcomes.into_iter().find_map(Result::err) {
                None => {}
                Some(why) if done == 0 => return Err(why),
                Some(why) => return Err(Error::Stopped(format!("it is only partly done: {why}"))),
            }
        }
        plan.is_applied = true;
        Ok(())
    }

    async fn act(&self, address: &str, action: &Action) -> Result<()> {
        let peer = self.cluster.broker_at(address).await?;
        match action {
            Action::Call(request) => drop(peer.call(request.clone()).await?),
            Action::CreateGroup(config) => {
                if groups_of(&peer, Groups::Named(&config.name)).await?.is_empty() {
                    peer.create_group(&config.clone().into()).await?;
                }
            }
            Action::StartReading(group, queue) => {
                // RocketMQ 4 says 0 for none.
                if matches!(peer.consumer_offset(group, queue).await?, None | Some(0)) {
                    peer.commit_offset(group, queue, peer.min_offset(queue).await?).await?;
                }
            }
        }
        Ok(())
    }
}
