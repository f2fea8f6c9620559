//! Carrying all groups' offsets, measuring the lag, and saying when clients can move.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use futures_util::stream::{self, StreamExt};
use ringmq_admin::time::now;

use super::super::metrics::Lag;
use super::client::Bound;
use super::{Mirror, Partitions, offsets};

const GROUPS_AT_ONCE: usize = 8;
const PARTITIONS_PER_REQUEST: usize = 5000;

/// What one look at both sides has found.
#[derive(Default)]
struct Round {
    /// Of the source's ends and offsets.
    digest: DefaultHasher,
    /// One reason why the target is not level.
    waiting: Option<String>,
    complaints: BTreeSet<String>,
    /// The groups with no members at the source whose offsets are all carried, and those offsets.
    stopped: BTreeMap<String, Vec<u64>>,
    groups: usize,
}

pub async fn run(mirror: &Mirror) {
    let (mut last, mut was_level, mut told) = (Round::default(), false, None);
    let mut movable = BTreeSet::new();
    loop {
        tokio::time::sleep(mirror.settings.interval).await;
        let (mut round, partitions) = (Round::default(), mirror.partitions.borrow().clone());
        if !mirror.is_surveyed.get() {
            round.waiting = Some("not every topic is set up".into());
        }
        round.carry(mirror, &partitions).await;
        round.measure(mirror, &partitions).await;
        round.complaints.difference(&last.complaints).for_each(|it| tracing::warn!("{it}"));

        // Each line takes two rounds that agree, so that a pause in the traffic brings none.
        let stopped = round.stopped.iter().filter(|it| last.stopped.get(it.0) == Some(it.1));
        let stopped = BTreeSet::from_iter(stopped.map(|it| it.0.clone()));
        for group in stopped.difference(&movable) {
            tracing::info!(
                "The group {group} can move: it has no members at the source, and its offsets \
                 are carried"
            );
        }
        let is_still = round.digest.finish() == last.digest.finish();
        let is_level = is_still && round.waiting.is_none();
        if is_level && !was_level {
            tracing::info!(
                partitions = partitions.len(),
                groups = round.groups,
                "The target is level: all partitions are copied, and all offsets are carried"
            );
        } else if was_level && !is_level {
            let why = round.waiting.as_deref().unwrap_or("the source is still in use");
            tracing::info!("The target is no longer level: {why}");
        } else if is_still && round.waiting == last.waiting && round.waiting != told {
            told.clone_from(&round.waiting);
            told.iter().for_each(|why| tracing::warn!("The target stays behind: {why}"));
        }
        (last, was_level, movable) = (round, is_level, stopped);
    }
}

impl Round {
    fn complain(&mut self, complaint: String) {
        self.waiting = Some("see the warnings above".into());
        self.complaints.insert(complaint);
    }

    async fn carry(&mut self, mirror: &Mirror, partitions: &Partitions) {
        let mut groups = match mirror.from.groups().await {
            Ok(groups) => groups,
            Err(fault) => return self.complain(format!("Cannot list the groups: {fault}")),
        };
        groups.retain(|group, _| mirror.settings.groups.include(group));
        for partition in partitions.values() {
            partition.carried.borrow_mut().retain(|group, _| groups.contains_key(group));
        }
        let carry = |group| offsets::carry(mirror, partitions, String::as_str(group));
        let mut outcomes = stream::iter(groups.keys()).map(carry).buffered(GROUPS_AT_ONCE);
        for (group, &has_members) in &groups {
            match outcomes.next().await {
                Some(Ok(carried)) => {
                    carried.offsets.iter().for_each(|it| it.hash(&mut self.digest));
                    self.groups += usize::from(!carried.offsets.is_empty());
                    if let Some(why) = carried.waiting {
                        self.waiting = Some(format!("the group {group} waits, since {why}"));
                    } else if !has_members && !carried.offsets.is_empty() {
                        self.stopped.insert(group.clone(), carried.offsets);
                    }
                }
                Some(Err(fault)) => {
                    self.complain(format!("Cannot carry the offsets of {group}: {fault}"));
                }
                None => {}
            }
        }
        if self.complaints.is_empty() {
            mirror.metrics.translated();
        }
    }

    async fn measure(&mut self, mirror: &Mirror, partitions: &Partitions) {
        let (lanes, mut ends) = (mirror.lanes.borrow().clone(), BTreeMap::new());
        for (route, all) in &lanes {
            for some in all.chunks(PARTITIONS_PER_REQUEST) {
                let keys = Vec::from_iter(some.iter().map(|it| &it.key));
                ends.extend(
                    mirror.from.bounds(&route.from, &keys, Bound::End).await.into_iter().flatten(),
                );
            }
        }
        let (mut lags, mut is_whole) = (BTreeMap::<&str, Lag>::new(), mirror.is_surveyed.get());
        for (key @ (topic, number), partition) in partitions {
            let end = ends.remove(key).and_then(Result::ok);
            end.hash(&mut self.digest);
            is_whole &= end.is_some();
            let (cursor, lag) = (partition.cursor.get(), lags.entry(topic).or_default());
            let behind = end.unwrap_or(0).saturating_sub(partition.reached.get());
            lag.messages = lag.messages.saturating_add(behind);
            lag.failing_queues += u64::from(partition.failure.borrow().is_some());
            if let Some(time) = partition.time.get().filter(|_| behind > 0) {
                lag.millis = lag.millis.max(now().saturating_sub(time));
            }
            let copied = cursor.map(|cursor| offsets::copied(mirror, cursor));
            self.waiting = match copied.zip(end) {
                Some((copied, end)) if copied >= end => continue,
                Some((copied, end)) => Some(format!(
                    "partition {number} of {topic} is copied up to {copied} of {end}; a \
                     transaction may be open at the source"
                )),
                None => Some(format!("partition {number} of {topic} is not being copied")),
            };
        }
        mirror.metrics.show(lags, is_whole);
    }
}
