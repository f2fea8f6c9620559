//! Moving a group's offsets to a time, and back again.
//!
//! The offsets from before are kept on the brokers, as those of a group of our own. So they are
//! replicated, and any operator can undo the last rewind.

use std::collections::BTreeMap;

use ringmq_client::Broker;
use ringmq_protocol::body::{MessageQueue, SubscriptionGroupConfig};
use ringmq_protocol::code::request::INVOKE_BROKER_TO_RESET_OFFSET;
use ringmq_protocol::{Command, name};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::census::Part;
use crate::groups::deletion;
use crate::plan::{Action, Phase, group_request};
use crate::words::count;
use crate::{Admin, Error, Plan, Result, time};

/// Allows for a browser's clock.
const AHEAD_MILLIS: i64 = 60_000;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rewind {
    /// Such as `-15m`, a date, `earliest` or `latest`.
    pub to: Option<String>,
    /// By default, all that the group reads.
    pub topics: Vec<String>,
    /// In place of those: back to where it was before its last rewind.
    pub undo: bool,
}

struct Move {
    from: u64,
    to: u64,
}

fn reset(group: &str, queue: &MessageQueue, offset: u64) -> Action {
    let request = Command::request(INVOKE_BROKER_TO_RESET_OFFSET).with("group", group);
    let request = request.with("topic", &queue.topic).with("queueId", queue.queue_id);
    Action::Call(request.with("offset", offset).with("timestamp", 0).with("isForce", true))
}

impl Rewind {
    /// `None` to undo.
    fn time(&self) -> Result<Option<i64>> {
        match (&self.to, self.undo) {
            (None, true) if self.topics.is_empty() => Ok(None),
            (Some(text), false) => match time::parse(text)? {
                at if at == i64::MAX || at <= time::now() + AHEAD_MILLIS => Ok(Some(at)),
                at => Err(Error::Invalid(format!(
                    "{} is in the future; to skip all that is stored, use latest",
                    time::show(at)
                ))),
            },
            _ => Err(Error::Invalid("a rewind takes either a time and any topics, or undo".into())),
        }
    }
}

impl Admin {
    pub async fn plan_rewind(&self, group: &str, rewind: &Rewind) -> Result<Plan> {
        let (at, census) = (rewind.time()?, self.group_census(group).await?.whole()?);
        let row = census.group_rows().pop().expect("it exists");
        let topics = if rewind.topics.is_empty() {
            Vec::from_iter(row.topics)
        } else {
            rewind.topics.clone()
        };
        if topics.is_empty() && at.is_some() {
            return Err(Error::Conflict(format!("{group} has read no topic yet; name one")));
        }
        let (undo, mut plan) = (name::undo_group(group), Plan::that_asks());
        let mut moves = Vec::new();
        for part in &census.parts {
            let broker = self.broker(&part.site).await?;
            let mut targets = BTreeMap::new();
            match at {
                None => {
                    let kept = broker.consume_stats(&undo, None).await?.offset_table.0;
                    targets.extend(kept.into_iter().map(|(queue, it)| (queue, it.consumer_offset)));
                }
                Some(at) => {
                    for topic in &topics {
                        for queue in broker
                            .consume_stats(group, Some(topic))
                            .await?
                            .offset_table
                            .0
                            .into_keys()
                        {
                            targets.insert(queue.clone(), broker.search_offset(&queue, at).await?);
                        }
                    }
                }
            }
            moves.push((part, moves_to(&broker, part, group, targets).await?));
        }
        let moved = || moves.iter().flat_map(|(_, moves)| moves);
        if at.is_none() && moved().next().is_none() {
            return Err(Error::Conflict(format!("{group} has no rewind to undo")));
        }
        let unknown = rewind.topics.iter().find(|topic| moved().all(|(it, _)| it.topic != **topic));
        if let Some(topic) = unknown {
            return Err(self.no_topic(topic).await);
        }
        let config = &census.hosts(group)[0].1.config;
        for (part, moves) in &moves {
            let address = if moves.is_empty() && !part.site.is_master() {
                continue;
            } else {
                part.site.master()?
            };
            plan.add(Phase::ClearUndo, address, deletion(&undo));
            if !moves.is_empty() {
                plan.add(Phase::Groups, address, Action::CreateGroup(config.clone()));
            }
            if !moves.is_empty() && !row.is_broadcast {
                plan.add(
                    Phase::Groups,
                    address,
                    group_request(&SubscriptionGroupConfig::new(&undo)),
                );
                moves.iter().for_each(|(queue, it)| {
                    plan.add(Phase::Offsets, address, reset(&undo, queue, it.from))
                });
            }
            moves.iter().for_each(|(queue, it)| {
                plan.add(Phase::Rewind, address, reset(group, queue, it.to))
            });
        }
        describe(&mut plan, group, at, moved(), row.is_broadcast);
        Ok(plan)
    }
}

async fn moves_to(
    broker: &Broker,
    part: &Part,
    group: &str,
    targets: BTreeMap<MessageQueue, u64>,
) -> Result<BTreeMap<MessageQueue, Move>> {
    let mut moves = BTreeMap::new();
    for topic in std::collections::BTreeSet::from_iter(targets.keys().map(|queue| &queue.topic)) {
        let bounds = broker.topic_stats(topic).await?.offset_table.0;
        for (queue, offsets) in broker.consume_stats(group, Some(topic)).await?.offset_table.0 {
            if offsets.backlog.is_none() {
                let why =
                    format!("{} is not a ringmq broker; use mqadmin resetOffsetByTime", part.site);
                return Err(Error::Conflict(why));
            }
            if let Some((&target, bounds)) = targets.get(&queue).zip(bounds.get(&queue)) {
                let held = |offset: u64| offset.min(offsets.broker_offset).max(bounds.min_offset);
                moves.insert(queue, Move { from: held(offsets.consumer_offset), to: held(target) });
            }
        }
    }
    Ok(moves)
}

fn describe<'a>(
    plan: &mut Plan,
    group: &str,
    at: Option<i64>,
    moves: impl Iterator<Item = (&'a MessageQueue, &'a Move)>,
    is_broadcast: bool,
) {
    let target = match at {
        None => "where it was before its last rewind".into(),
        Some(0) => "the earliest message".into(),
        Some(i64::MAX) => "the end".into(),
        Some(at) => time::show(at),
    };
    let mut by_topic = BTreeMap::<&str, (u64, u64)>::new();
    for (queue, Move { from, to }) in moves {
        let (replayed, skipped) = by_topic.entry(&queue.topic).or_default();
        (*replayed, *skipped) =
            (*replayed + from.saturating_sub(*to), *skipped + to.saturating_sub(*from));
    }
    for (topic, (replayed, skipped)) in by_topic {
        let mut step = format!("move {group} in {topic} to {target}");
        if !is_broadcast {
            step += &format!(
                ": {} again, {} skipped",
                count(replayed, "message"),
                crate::words::grouped(skipped)
            );
            plan.count("replayed", replayed);
            plan.count("skipped", skipped);
        }
        plan.steps.push(step);
    }
    if is_broadcast {
        plan.caution(format!(
            "{group} is a broadcast group, whose members keep their own offsets: only those online are moved, and it cannot be undone"
        ));
    }
}
