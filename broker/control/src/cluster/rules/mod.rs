//! What each change does to the cluster catalog. No I/O.

mod groups;
#[cfg(test)]
mod tests;
mod topics;

pub(super) use groups::{former_name, name_problem, register};
use ringmq_cluster::catalog::{ClusterCatalog, Head, Incarnation, LocalTopic, Row, Uuid};
use ringmq_engine::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
pub(super) use topics::changed;

use super::peers::Status;

/// Within what log 0 takes at once.
const MAX_ROW_BYTES: usize = 1400 << 10;

/// Attributes to set, or with `None` to remove.
pub type AttributeChanges = Vec<(String, Option<String>)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Change {
    /// A master tells of its group's topics, each at most once.
    Report {
        broker_name: String,
        address: String,
        topics: Vec<Report>,
    },
    /// `brokers` has the group of each partition.
    Create {
        topic: String,
        brokers: Vec<String>,
        attributes: AttributeChanges,
    },
    /// Appends partitions to a topic that has `count`.
    Extend {
        topic: String,
        id: Uuid,
        count: u32,
        brokers: Vec<String>,
    },
    Configure {
        topic: String,
        id: Uuid,
        attributes: AttributeChanges,
    },
    Delete {
        topic: String,
        id: Option<Uuid>,
    },
    /// Gives out the slots of Kafka's consumer groups that no broker group has.
    AssignConsumerSlots,
    /// A broker name, or a replica's address.
    Forget(String),
    MoveCoordinator(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Report {
    pub topic: String,
    /// The incarnation in the reporter's copy of the catalog. If that has changed since, the report
    /// is ignored, so that a late one undoes nothing.
    pub listed: Option<Incarnation>,
    pub has: Option<LocalTopic>,
    /// It has carried out a deletion that named no incarnation.
    pub has_deleted: bool,
}

/// The rows of a change, in the order in which they must be stored. `None` if the topic is not as
/// the change expects: it exists already, is missing, or has changed.
pub(super) fn plan(
    catalog: &ClusterCatalog,
    head: &mut Head,
    up: &[Status],
    (change, unix_millis): (Change, i64),
) -> Result<Option<Vec<Row>>, Error> {
    let map_of = |topic: &str, id: Option<Uuid>| {
        catalog.topics.get(topic).filter(|map| id.is_none_or(|id| id == map.id)).cloned()
    };
    let row = |topic, map| vec![Row::Topic(topic, Some(map))];
    // What clients order leaves room for what masters then report.
    let is_ordered = matches!(change, Change::Create { .. } | Change::Extend { .. });
    let limit = if is_ordered { MAX_ROW_BYTES / 4 * 3 } else { MAX_ROW_BYTES };
    let rows = match change {
        Change::Report { broker_name, address, topics } => {
            groups::check_master(catalog, up, &broker_name, &address)?;
            let rows = topics
                .into_iter()
                .flat_map(|it| topics::report(catalog, &broker_name, it, unix_millis));
            Some(rows.collect())
        }
        Change::Create { topic, .. } if catalog.topics.contains_key(&topic) => None,
        Change::Create { topic, brokers, attributes } => {
            let mut map = topics::extend(catalog, topics::new_map(), &brokers)?;
            topics::configure(&mut map, &attributes);
            Some(row(topic, map))
        }
        Change::Extend { topic, id, count, brokers } => {
            let map = map_of(&topic, Some(id)).filter(|map| map.partition_count() == count);
            let map = map.map(|map| topics::extend(catalog, map, &brokers)).transpose()?;
            map.map(|map| row(topic, map))
        }
        Change::Configure { topic, id, attributes } => map_of(&topic, Some(id)).map(|mut map| {
            topics::configure(&mut map, &attributes);
            row(topic, map)
        }),
        Change::Delete { topic, id } => {
            map_of(&topic, id).map(|map| topics::delete(catalog, topic, &map))
        }
        Change::AssignConsumerSlots => Some(groups::assign_consumer_slots(catalog, None)),
        Change::Forget(name) => Some(groups::forget(catalog, up, &name)?),
        Change::MoveCoordinator(name) => {
            groups::require(catalog, &name)?;
            head.coordinator = name;
            head.version.generation = head.version.generation.saturating_add(1);
            Some(Vec::new())
        }
    };
    let is_too_large = |row: &Row| row.encode().1.is_some_and(|value| value.len() > limit);
    if rows.iter().flatten().any(is_too_large) {
        let why = "a topic would have more partitions than its row of the cluster catalog can hold; use fewer";
        return Err(ErrorKind::LimitReached.because(why));
    }
    Ok(rows)
}

/// Whether Kafka's clients can have learnt any number from the catalog with these rows.
pub(super) fn is_in_use(catalog: &ClusterCatalog, rows: &[Row]) -> bool {
    let new_groups = rows.iter().filter_map(|row| match row {
        Row::Group(_, group) => group.as_ref(),
        _ => None,
    });
    let has_topics =
        !catalog.topics.is_empty() || rows.iter().any(|row| matches!(row, Row::Topic(_, Some(_))));
    has_topics && catalog.groups.values().chain(new_groups).any(|group| group.serves_kafka())
}
