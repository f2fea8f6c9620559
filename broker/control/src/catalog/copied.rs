//! A slave's catalog, which follows the rows that come from its master.

use std::fmt::Display;
use std::sync::Arc;

use ringmq_cluster::{GroupSettings, TopicSettings};
use ringmq_config::BrokerConfig;
use ringmq_engine::catalog::{Catalog, GROUP_KEY, Group, PolicyRow, Row, TOPIC_KEY};
use ringmq_records::name;
use ringmq_store::LogId;
use tracing::warn;

use crate::Store;

/// What a row means for the routes.
pub(super) enum RouteChange {
    Set(TopicSettings),
    Remove(String),
}

pub(super) fn read(store: &Store, config: &BrokerConfig) -> Catalog {
    let logs = Vec::from_iter(store.logs.iter().map(|open| open.log.id()));
    let mut catalog = Catalog::default();
    let stand_in = || Arc::new(Group::new(Group::STAND_IN, GroupSettings::default()));
    catalog.stand_in = config.auto_create_subscription_group.then(stand_in);
    for (key, value) in store.catalog.rows("") {
        apply(&mut catalog, key, Some(value), &logs, config);
    }
    catalog
}

/// A topic in other `logs` than are open is left out: the store is reopened when it has them.
pub(super) fn apply(
    catalog: &mut Catalog,
    key: &[u8],
    value: Option<&[u8]>,
    logs: &[LogId],
    config: &BrokerConfig,
) -> Option<RouteChange> {
    let unusable =
        |why: &dyn Display| warn!("the row {:?} is unusable: {why}", String::from_utf8_lossy(key));
    if let Some(row) = PolicyRow::decode(key, value) {
        // An older form of a user must not stay in force.
        let removal = || PolicyRow::decode(key, None)?.ok();
        catalog.set_policy(row.inspect_err(|why| unusable(why)).ok().or_else(removal)?);
        return None;
    }
    let Some(value) = value else {
        let key = str::from_utf8(key).ok()?;
        key.strip_prefix(GROUP_KEY).into_iter().for_each(|name| catalog.remove_group(name));
        let name = key.strip_prefix(TOPIC_KEY)?;
        catalog.remove_topic(name);
        return Some(RouteChange::Remove(name.into()));
    };
    let row = Row::decode(key, value)?.inspect_err(|why| unusable(why)).ok()?;
    let mut change = None;
    if let Row::Topic(topic) = &row {
        if topic.name() == name::AUTO_CREATE_TOPIC && !config.auto_create_topic_enable
            || !topic.queues.iter().all(|queue| logs.contains(&queue.log))
        {
            return None;
        }
        change = topic.has_route().then(|| RouteChange::Set(topic.settings.clone()));
    }
    catalog.insert(row);
    change
}
