//! ringmq's own figures: of the broker, of its topics and of its groups.

use std::collections::BTreeSet;

use ringmq_access::{Identity, Kind};
use ringmq_cluster::stats::{Backlog, BrokerStats, GroupStats, Page, Reading, TopicStats};
use ringmq_records::name;
use ringmq_remoting::{Command, body};
use ringmq_store::Now;
use serde::Serialize;

use super::census::places;
use super::{Answer, Control, stopping, success};
use crate::catalog::{Catalog, Editor, Group, Topic};
use crate::rejection::Rejection;
use crate::worker::Probe;

const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 8 << 20;

/// The items that follow the request's `after`, in order, with one more than a page holds.
fn following<'a, T>(
    request: &Command,
    items: impl Iterator<Item = &'a T>,
    name: fn(&T) -> &str,
) -> Vec<&'a T> {
    let after = request.get("after").unwrap_or_default();
    let mut items = Vec::from_iter(items.filter(|item| name(item) > after));
    items.sort_unstable_by(|a, b| name(a).cmp(name(b)));
    items.truncate(PAGE_ROWS + 1);
    items
}

/// `last` is the last name that was looked at, if there are more.
fn page<T: Serialize>(
    request: &Command,
    rows: &[T],
    name: fn(&T) -> &str,
    last: Option<&str>,
) -> Command {
    let (mut encoded, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.get(encoded.len()).filter(|_| bytes < PAGE_BYTES) {
        let row = serde_json::value::to_raw_value(row).expect("its maps have text keys");
        bytes += row.get().len();
        encoded.push(row);
    }
    let cut = (encoded.len() < rows.len()).then(|| name(&rows[encoded.len() - 1]));
    let page = Page { rows: encoded, more_after: cut.or(last).map(String::from) };
    success(request).with_body(body::encode(&page))
}

/// A topic of which the group's backlog is measured, through so many probes.
struct Stretch {
    row: usize,
    /// `None` for its dead letters.
    topic: Option<String>,
    probes: usize,
}

impl Control {
    pub(super) async fn show_vitals(&self, request: &Command) -> Answer {
        let vitals = self.vitals(request.optional::<u32>("history")?.unwrap_or(0)).await?;
        Ok(success(request).with_body(body::encode(&vitals)))
    }

    pub(super) async fn vitals(&self, history_seconds: u32) -> Result<BrokerStats, Rejection> {
        self.collect_traffic().await;
        let (catalog, now) = (self.catalog(), Now::read().unix_millis);
        let mut vitals = {
            let (meters, history) = (self.meters.borrow(), self.history.borrow());
            BrokerStats {
                version: env!("CARGO_PKG_VERSION").into(),
                unix_millis: now,
                started_millis: self.shared.started.unix_millis,
                permission: self.live().broker_permission,
                received: meters.received.all.flow(meters.now),
                delivered: meters.delivered.all.flow(meters.now),
                threads: history.threads(&self.shared),
                topics: catalog.topics().len(),
                groups: catalog.groups().len(),
                history: history.samples(history_seconds as usize),
                ..BrokerStats::default()
            }
        };
        self.janitor.report(&mut vitals);
        vitals.refusal = self.refusal().await.map(|why| why.to_string());
        vitals.damage = self.damage().await?;
        let mut counts = Vec::new();
        for log in self.janitor.message_logs() {
            let asked = self.shared.with_log(log, |log, _| {
                let unsynced = log.end() - log.synced_to();
                (unsynced, log.open_transactions(), log.next_timer(), log.timer_count())
            });
            let (unsynced, open, next_timer, count) = asked.await.map_err(|_| stopping())?;
            vitals.unsynced_bytes += unsynced;
            vitals.open_transactions += open as u64;
            let late = next_timer.map_or(0, |due| now.saturating_sub(due).max(0) as u64);
            vitals.timers_late_millis = vitals.timers_late_millis.max(late);
            counts.push(count);
        }
        let count = move || counts.iter().map(|count| count.run()).sum();
        vitals.timers = tokio::task::spawn_blocking(count).await.map_err(|_| stopping())?;
        Ok(vitals)
    }

    pub(super) async fn show_topic_figures(&self, who: &Identity<'_>, request: &Command) -> Answer {
        self.collect_traffic().await;
        let catalog = self.catalog();
        let is_seen = |topic: &&Topic| who.sees(Kind::Topic, &topic.config.topic_name);
        let mut topics: Vec<&Topic> = match request.get("topic") {
            Some(name) => {
                catalog.topic(name).map(|topic| &**topic).into_iter().filter(is_seen).collect()
            }
            None => following(request, catalog.topics().map(|it| &**it).filter(is_seen), |it| {
                &it.config.topic_name
            }),
        };
        let has_more = topics.drain(topics.len().min(PAGE_ROWS)..).count() > 0;
        let all = topics.iter().flat_map(|topic| &topic.places);
        let probes =
            Vec::from_iter(all.map(|&place| Probe { place, group: None, with_times: false }));
        let mut probed = self.probe(&probes).await?.into_iter();
        let meters = self.meters.borrow();
        let row = |topic: &&Topic| {
            let (name, own) = (&topic.config.topic_name, probed.by_ref().take(topic.places.len()));
            TopicStats {
                config: topic.config.settings(),
                class: topic.class.clone(),
                is_internal: Editor::is_built_in(name, &self.shared.config)
                    || name::is_retry_topic(name)
                    || name::is_dlq_topic(name),
                messages: Some(own.map(|it| it.bounds.next.0 - it.bounds.min.0).sum()),
                flow: Some(meters.flow(None, name)),
            }
        };
        let last = topics.last().filter(|_| has_more).map(|topic| &*topic.config.topic_name);
        Ok(page(request, &Vec::from_iter(topics.iter().map(row)), |it| &it.config.name, last))
    }

    pub(super) async fn show_group_figures(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let catalog = self.catalog();
        let is_seen = |group: &&Group| who.sees(Kind::Group, &group.config.group_name);
        let mut groups: Vec<&Group> = match request.get("group") {
            Some(name) => {
                catalog.group(name).map(|group| &**group).into_iter().filter(is_seen).collect()
            }
            None => following(request, catalog.groups().filter(is_seen), |group| {
                &group.config.group_name
            }),
        };
        let has_more = groups.drain(groups.len().min(PAGE_ROWS)..).count() > 0;
        let mut rows = self.group_figures(&catalog, &groups, request.get("topic")).await?;
        let consumers = self.consumers.borrow();
        for row in &mut rows {
            row.topics.retain(|topic, _| who.sees(Kind::Topic, topic));
            if consumers.topics_in_conflict(&row.config.name).any(|it| !who.sees(Kind::Topic, it)) {
                row.conflict = Some(super::conflicts::WITHOUT_DETAILS.into());
            }
        }
        let last = groups.last().filter(|_| has_more).map(|group| &*group.config.group_name);
        Ok(page(request, &rows, |row| &row.config.name, last))
    }

    /// With `only`, of those that read this topic, and of it alone.
    pub(super) async fn group_figures(
        &self,
        catalog: &Catalog,
        groups: &[&Group],
        only: Option<&str>,
    ) -> Result<Vec<GroupStats>, Rejection> {
        self.collect_traffic().await;
        let single = if let [group] = groups { Some(group.id) } else { None };
        let mut with_offsets = self.topics_with_offsets(single).await?;
        let resender = catalog.offsets_of(name::RESEND_GROUP).unwrap_or(Group::STAND_IN);
        let (deleted_unread, mut rows) = (self.janitor.deleted_unread(), Vec::new());
        let (mut probes, mut stretches) = (Vec::new(), Vec::new());
        for group in groups {
            let name = &group.config.group_name;
            let mut measured = with_offsets.remove(&group.id).unwrap_or_default();
            let mut row = self.outline(catalog, group, &mut measured);
            row.deleted_unread = deleted_unread.get(name).copied().unwrap_or(0);
            row.topics.retain(|topic, _| only.is_none_or(|only| only == topic));
            if only.is_some() && row.topics.is_empty() {
                continue;
            }
            let measured = measured.iter().filter(|it| row.topics.contains_key(*it));
            let dead_letters = (name::dlq_topic(name), resender, None);
            let read = measured.map(|topic| (topic.clone(), group.id, Some(topic.clone())));
            for (name, reader, topic) in read.chain([dead_letters]) {
                let all = catalog
                    .topic(&name)
                    .map_or(&[][..], |it| places(it, it.config.read_queue_nums));
                probes.extend(all.iter().map(|&place| Probe {
                    place,
                    group: Some(reader),
                    with_times: false,
                }));
                stretches.push(Stretch { row: rows.len(), topic, probes: all.len() });
            }
            rows.push(row);
        }
        let mut probed = self.probe(&probes).await?.into_iter();
        for Stretch { row, topic, probes } in stretches {
            let mut backlog = Backlog::default();
            probed.by_ref().take(probes).for_each(|queue| backlog += queue.backlog);
            match topic {
                Some(topic) => rows[row].topics.entry(topic).or_default().backlog = Some(backlog),
                None => rows[row].dead_letters = backlog.messages,
            }
        }
        Ok(rows)
    }

    /// All but the backlogs. `measured` gains the topics that have one although no offset is stored.
    fn outline(
        &self,
        catalog: &Catalog,
        group: &Group,
        measured: &mut BTreeSet<String>,
    ) -> GroupStats {
        let (name, consumers, meters) =
            (&group.config.group_name, self.consumers.borrow(), self.meters.borrow());
        let subscriptions = catalog.subscriptions(name);
        let is_broadcast = subscriptions.is_some_and(|it| it.is_broadcast);
        let subscribed = || subscriptions.into_iter().flat_map(|it| it.topics.keys());
        match is_broadcast {
            true => measured.clear(),
            false => measured.extend(subscribed().cloned()),
        }
        let pulled =
            meters.delivered.by_group.get(&Some(group.id)).into_iter().flat_map(|it| it.keys());
        let topics = measured.iter().chain(subscribed()).chain(pulled);
        let reading = |topic: &String| {
            (
                topic.clone(),
                Reading { backlog: None, flow: Some(meters.flow(Some(group.id), topic)) },
            )
        };
        GroupStats {
            config: group.config.settings(),
            members: consumers.peers(name).count(),
            is_broadcast,
            is_orderly: catalog.holds_locks(group.id) || group.config.consume_message_orderly,
            conflict: consumers.conflict(name).map(String::from),
            topics: topics.filter(|topic| catalog.topic(topic).is_some()).map(reading).collect(),
            ..GroupStats::default()
        }
    }
}
