//! ringmq's own requests for the stats of the broker, its topics and its groups, a page at a time.

use ringmq_access::{Identity, Kind};
use ringmq_cluster::stats::Page;
use ringmq_control::Control;
use ringmq_engine::Error;
use ringmq_remoting::Command;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::clients::Clients;
use super::conflicts::WITHOUT_DETAILS;
use super::{Answer, json};

const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 8 << 20;
/// Rows are made this many at a time, so that few are made for nothing when a page is full.
const ROWS_AT_ONCE: usize = 512;

pub(super) async fn broker(control: &Control, request: &Command) -> Answer {
    json(request, &control.stats.broker(request.optional("history")?.unwrap_or(0)).await?)
}

pub(super) async fn topics(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    let is_seen = |name: &str| who.sees(Kind::Topic, name);
    let topics = match (request.get("topic"), request.get("poppedBeside")) {
        (Some(name), _) => {
            Vec::from_iter(control.shared.catalog().topic(name).filter(|_| is_seen(name)).cloned())
        }
        (None, Some(name)) => {
            let (mut topics, after) = (control.index.pop_retries(name), after(request));
            topics.retain(|topic| topic.name() > after && is_seen(topic.name()));
            topics
        }
        (None, None) => control.index.topics_after(after(request), is_seen, PAGE_ROWS + 1),
    };
    let rows = async |some: &[_]| control.stats.topics(some).await;
    json(request, &page(&topics, |topic| topic.name(), rows, |row| &row.config.name).await?)
}

pub(super) async fn groups(
    control: &Control,
    clients: &Clients,
    who: &Identity<'_>,
    request: &Command,
) -> Answer {
    let (catalog, only) = (control.shared.catalog(), request.get("topic"));
    let is_seen = |name: &str| who.sees(Kind::Group, name);
    let (groups, offsets) = match (request.get("group"), only.map(|name| catalog.topic(name))) {
        (_, Some(None)) => Default::default(),
        (None, Some(Some(topic))) => {
            let offsets = control.queues.offsets_in(topic).await?;
            let (mut groups, after) =
                (control.stats.all_readers(topic.name(), &offsets).await, after(request));
            groups.retain(|group| group.name() > after && is_seen(group.name()));
            groups.sort_unstable_by(|a, b| a.name().cmp(b.name()));
            (groups, offsets)
        }
        (name, _) => {
            let groups = match name {
                Some(name) => {
                    Vec::from_iter(catalog.group(name).filter(|_| is_seen(name)).cloned())
                }
                None => control.index.groups_after(after(request), is_seen, PAGE_ROWS + 1),
            };
            let offsets = control.queues.offsets_of(&groups).await?;
            (groups, offsets)
        }
    };
    let rows = async |some: &[_]| {
        let mut rows = control.stats.groups(&catalog, some, &offsets, only).await?;
        let consumers = clients.consumers();
        for row in &mut rows {
            row.topics.retain(|topic, _| who.sees(Kind::Topic, topic));
            if consumers.topics_in_conflict(&row.config.name).any(|it| !who.sees(Kind::Topic, it)) {
                row.conflict = Some(WITHOUT_DETAILS.into());
            }
        }
        Ok(rows)
    };
    json(request, &page(&groups, |group| group.name(), rows, |row| &row.config.name).await?)
}

fn after(request: &Command) -> &str {
    request.get("after").unwrap_or_default()
}

/// The rows of as many of `items` as fit. Those are in the order of their names, and one may have
/// no row.
async fn page<T, R: Serialize>(
    items: &[T],
    item_name: fn(&T) -> &str,
    make_rows: impl AsyncFn(&[T]) -> Result<Vec<R>, Error>,
    row_name: fn(&R) -> &str,
) -> Result<Page<Box<RawValue>>, Error> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    let (first, rest) = items.split_at(items.len().min(PAGE_ROWS));
    for some in first.chunks(ROWS_AT_ONCE) {
        for row in make_rows(some).await? {
            let encoded = to_raw_value(&row).expect("its maps have text keys");
            bytes += encoded.get().len();
            rows.push(encoded);
            if bytes >= PAGE_BYTES {
                let is_last = items.last().map(item_name) == Some(row_name(&row));
                return Ok(Page { rows, more_after: (!is_last).then(|| row_name(&row).into()) });
            }
        }
    }
    let last = first.last().filter(|_| !rest.is_empty());
    Ok(Page { rows, more_after: last.map(|item| item_name(item).into()) })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Lists `count` items with rows of about `bytes`. Returns the pages, and the rows made.
    async fn list(count: usize, bytes: usize) -> (usize, usize) {
        let names = Vec::from_iter((0..count).map(|n| format!("{n:05}")));
        let (made, mut listed, mut pages) = (Cell::new(0), 0, 0);
        let rows = async |some: &[String]| {
            made.set(made.get() + some.len());
            Ok(some.iter().map(|name| (name.clone(), "x".repeat(bytes))).collect())
        };
        loop {
            let page = page(&names[listed..], |name| name, &rows, |row| &row.0).await.unwrap();
            (listed, pages) = (listed + page.rows.len(), pages + 1);
            assert_eq!(page.more_after.as_ref(), (listed < count).then(|| &names[listed - 1]));
            if listed == count {
                return (pages, made.get());
            }
        }
    }

    #[tokio::test]
    async fn a_list_makes_each_row_about_once() {
        assert_eq!(list(0, 1).await, (1, 0));
        assert_eq!(list(PAGE_ROWS, 1).await, (1, PAGE_ROWS));
        assert_eq!(list(PAGE_ROWS + 1, 1).await, (2, PAGE_ROWS + 1));
        assert_eq!(list(1, PAGE_BYTES).await, (1, 1));
        let (pages, made) = list(20_000, 1000).await;
        assert!(pages == 3 && made < 20_000 + 2 * ROWS_AT_ONCE, "{made} rows in {pages} pages");
    }
}
