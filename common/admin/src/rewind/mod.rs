//! Moving a group's offsets to a time, and back again.

mod undo;

use std::collections::BTreeMap;

use ringmq_client::Broker;
use ringmq_remoting::Command;
use ringmq_remoting::body::MessageQueue;
use ringmq_remoting::code::request::INVOKE_BROKER_TO_RESET_OFFSET;
use serde::Deserialize;
use undo::UndoPoint;
use utoipa::ToSchema;

use crate::humanize::{count, grouped};
use crate::metadata::BrokerMetadata;
use crate::plan::{Action, Phase};
use crate::time::{self, Zone};
use crate::{Admin, Error, Plan, PlanDigest, Result};

/// How far in the future a rewind's time may be, to allow for a browser's clock.
const AHEAD_MILLIS: i64 = 60_000;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rewind {
    /// The time to go to, such as `-15m`, a date, `earliest` or `latest`.
    pub to: Option<String>,
    /// The zone of a time that names none, such as `Asia/Shanghai`. By default the broker's.
    pub zone: Option<String>,
    /// The topics to rewind. By default, all that the group reads.
    pub topics: Vec<String>,
    /// In place of `to` and `topics`: go back to where the group was before its last rewind.
    pub undo: bool,
}

struct Move {
    from: u64,
    to: u64,
}

type Moves = BTreeMap<MessageQueue, Move>;

fn reset(group: &str, queue: &MessageQueue, offset: u64) -> Command {
    let request = Command::request(INVOKE_BROKER_TO_RESET_OFFSET).with("group", group);
    let request = request.with("topic", &queue.topic).with("queueId", queue.queue_id);
    request.with("offset", offset).with("timestamp", 0).with("isForce", true)
}

impl Rewind {
    /// The time to go to, or `None` for an undo.
    fn time(&self, zone: &Zone) -> Result<Option<i64>> {
        match (&self.to, self.undo) {
            (None, true) if self.topics.is_empty() => Ok(None),
            (Some(text), false) => match zone.parse(text)? {
                at if at == i64::MAX || at <= time::now() + AHEAD_MILLIS => Ok(Some(at)),
                at => Err(Error::Invalid(format!(
                    "{} is in the future; to skip all that is stored, use latest",
                    zone.show(at)
                ))),
            },
            _ => Err(Error::Invalid("a rewind takes either a time and any topics, or undo".into())),
        }
    }
}

impl Admin {
    /// Plans a rewind. To confirm one that was `shown`, it goes to the same offsets, however late.
    pub async fn plan_rewind(
        &self,
        group: &str,
        rewind: &Rewind,
        shown: Option<&PlanDigest>,
    ) -> Result<Plan> {
        let zone = Zone::new(rewind.zone.as_deref())?;
        let at = rewind.time(&zone)?.map(|at| shown.and_then(|it| it.time).unwrap_or(at));
        let metadata = self.group_metadata(group).await?.complete()?;
        let row = metadata.group_rows().pop().expect("it exists");
        // The broker would refuse too, but only after the last rewind's undo had been replaced.
        if row.has_kafka_members() {
            return Err(Error::Conflict(format!(
                "{group} has Kafka consumers, which would commit their own offsets again; stop \
                 them first"
            )));
        }
        let topics = if rewind.topics.is_empty() {
            Vec::from_iter(row.topics)
        } else {
            rewind.topics.clone()
        };
        if topics.is_empty() && at.is_some() {
            return Err(Error::Conflict(format!("{group} has read no topic yet; name one")));
        }
        let mut parts = Vec::new();
        for host in &metadata.hosts {
            let broker = self.broker(&host.node).await?;
            let point = UndoPoint::read(&broker, group).await?;
            let targets = match at {
                None => point.offsets().clone(),
                Some(at) => offsets_at(&broker, group, &topics, at, shown).await?,
            };
            parts.push((host, point, moves_to(&broker, host, group, targets).await?));
        }
        let moved = || parts.iter().flat_map(|(.., moves)| moves);
        if at.is_none() && moved().next().is_none() {
            return Err(Error::Conflict(format!("{group} has no rewind to undo")));
        }
        let unknown = rewind.topics.iter().find(|topic| moved().all(|(it, _)| it.topic != **topic));
        if let Some(topic) = unknown {
            return Err(self.no_topic(topic).await);
        }
        let config = &metadata.group_hosts(group)[0].1.config;
        let mut plan = Plan::that_asks().leaving_out(&metadata.census, &[]);
        let request = format!("{:?}", (rewind.to.as_deref().map(str::trim), &topics));
        let moves_any = moved().any(|(_, it)| it.from != it.to);
        for (host, point, moves) in &parts {
            if moves.is_empty() && !host.node.is_master() {
                continue;
            }
            let address = host.node.master()?;
            match at {
                _ if row.is_broadcast => point.clear(&mut plan, address),
                _ if !moves_any => {}
                None => point.swap(&mut plan, address, moves),
                Some(_) => point.save(&mut plan, address, &request, moves),
            }
            if !moves.is_empty() {
                plan.add(Phase::Groups, address, Action::CreateGroup(config.clone()));
            }
            for (queue, it) in moves {
                plan.call(Phase::Rewind, address, reset(group, queue, it.to));
            }
        }
        let target = match at {
            None => "where it was before its last rewind".into(),
            Some(0) => "the earliest message".into(),
            Some(i64::MAX) => "the end".into(),
            Some(at) => zone.show(at),
        };
        describe(&mut plan, group, &target, moved(), row.is_broadcast);
        let offsets = BTreeMap::from_iter(moved().map(|(queue, it)| (queue.clone(), it.to)));
        let mut digest = PlanDigest::of((group, request, &rewind.zone, row.is_broadcast, &offsets));
        (digest.time, digest.offsets) = (at, offsets);
        plan.digest = Some(digest);
        Ok(plan)
    }
}

async fn offsets_at(
    broker: &Broker,
    group: &str,
    topics: &[String],
    at: i64,
    shown: Option<&PlanDigest>,
) -> Result<BTreeMap<MessageQueue, u64>> {
    let mut offsets = BTreeMap::new();
    for topic in topics {
        for queue in broker.consume_stats(group, Some(topic)).await?.offset_table.0.into_keys() {
            let offset = match shown.and_then(|it| it.offsets.get(&queue)) {
                Some(&offset) => offset,
                None => broker.search_offset(&queue, at).await?,
            };
            offsets.insert(queue, offset);
        }
    }
    Ok(offsets)
}

async fn moves_to(
    broker: &Broker,
    host: &BrokerMetadata,
    group: &str,
    targets: BTreeMap<MessageQueue, u64>,
) -> Result<Moves> {
    let mut moves = BTreeMap::new();
    for topic in std::collections::BTreeSet::from_iter(targets.keys().map(|queue| &queue.topic)) {
        let bounds = broker.topic_stats_table(topic).await?.offset_table.0;
        for (queue, offsets) in broker.consume_stats(group, Some(topic)).await?.offset_table.0 {
            if offsets.backlog.is_none() {
                let why =
                    format!("{} is not a ringmq broker; use mqadmin resetOffsetByTime", host.node);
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
    target: &str,
    moves: impl Iterator<Item = (&'a MessageQueue, &'a Move)>,
    is_broadcast: bool,
) {
    let mut by_topic = BTreeMap::<&str, (u64, u64)>::new();
    for (queue, Move { from, to }) in moves {
        let (replayed, skipped) = by_topic.entry(&queue.topic).or_default();
        (*replayed, *skipped) =
            (*replayed + from.saturating_sub(*to), *skipped + to.saturating_sub(*from));
    }
    for (topic, (replayed, skipped)) in by_topic {
        let mut step = format!("move {group} in {topic} to {target}");
        if !is_broadcast {
            step +=
                &format!(": {} again, {} skipped", count(replayed, "message"), grouped(skipped));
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
