//! ringmq's own requests for the stats of the broker, its topics and its groups, a page at a time.

use std::sync::Arc;

use ringmq_access::{Identity, Kind};
use ringmq_cluster::stats::Page;
use ringmq_control::Control;
use ringmq_engine::catalog::{Group, Topic};
use ringmq_remoting::Command;
use serde::Serialize;

use super::clients::Clients;
use super::conflicts::WITHOUT_DETAILS;
use super::{Answer, json};

const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 8 << 20;

pub(super) async fn broker(control: &Control, request: &Command) -> Answer {
    json(request, &control.stats.broker(request.optional("history")?.unwrap_or(0)).await?)
}

pub(super) async fn topics(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    let catalog = control.shared.catalog();
    let is_seen = |topic: &&Arc<Topic>| who.sees(Kind::Topic, topic.name());
    let (topics, last) = match request.get("topic") {
        Some(name) => (Vec::from_iter(catalog.topic(name).filter(is_seen).map(Arc::as_ref)), None),
        None => following(request, catalog.topics().filter(is_seen), Topic::name),
    };
    page(request, &control.stats.topics(&topics).await?, |row| &row.config.name, last)
}

pub(super) async fn groups(
    control: &Control,
    clients: &Clients,
    who: &Identity<'_>,
    request: &Command,
) -> Answer {
    let catalog = control.shared.catalog();
    let is_seen = |group: &&Arc<Group>| who.sees(Kind::Group, group.name());
    let (groups, last) = match request.get("group") {
        Some(name) => (Vec::from_iter(catalog.group(name).filter(is_seen).map(Arc::as_ref)), None),
        None => following(request, catalog.groups().filter(is_seen), Group::name),
    };
    let mut rows = control.stats.groups(&catalog, &groups, request.get("topic")).await?;
    let consumers = clients.consumers();
    for row in &mut rows {
        row.topics.retain(|topic, _| who.sees(Kind::Topic, topic));
        if consumers.topics_in_conflict(&row.config.name).any(|it| !who.sees(Kind::Topic, it)) {
            row.conflict = Some(WITHOUT_DETAILS.into());
        }
    }
    page(request, &rows, |row| &row.config.name, last)
}

/// A page of the items that follow the request's `after`, in order, and the name of its last item
/// if there are more.
fn following<'a, T>(
    request: &Command,
    items: impl Iterator<Item = &'a Arc<T>>,
    name: fn(&T) -> &str,
) -> (Vec<&'a T>, Option<&'a str>) {
    let after = request.get("after").unwrap_or_default();
    let mut items = Vec::from_iter(items.map(Arc::as_ref).filter(|item| name(item) > after));
    items.sort_unstable_by(|a, b| name(a).cmp(name(b)));
    let last = (items.len() > PAGE_ROWS).then(|| name(items[PAGE_ROWS - 1]));
    items.truncate(PAGE_ROWS);
    (items, last)
}

/// `last` is the last name that was looked at, if there are more.
fn page<T: Serialize>(
    request: &Command,
    rows: &[T],
    name: fn(&T) -> &str,
    last: Option<&str>,
) -> Answer {
    let (mut encoded, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.get(encoded.len()).filter(|_| bytes < PAGE_BYTES) {
        let row = serde_json::value::to_raw_value(row).expect("its maps have text keys");
        bytes += row.get().len();
        encoded.push(row);
    }
    let cut = (encoded.len() < rows.len()).then(|| name(&rows[encoded.len() - 1]));
    json(request, &Page { rows: encoded, more_after: cut.or(last).map(String::from) })
}
