//! A slave's catalog, which follows the rows that come from its master.

use std::sync::Arc;

use ringmq_config::BrokerConfig;
use ringmq_records::name;
use ringmq_remoting::body::{SubscriptionGroupConfig, TopicConfig};
use ringmq_store::LogId;
use tracing::warn;

use super::editor::{GROUP_KEY, TOPIC_KEY};
use super::{Catalog, Entry, Group, Row};
use crate::term::Store;

/// What a row means for the routes.
pub(crate) enum RouteChange {
    Set(TopicConfig),
    Remove(String),
}

impl Catalog {
    pub(crate) fn copied(store: &Store, config: &BrokerConfig) -> Self {
        let (mut catalog, logs): (_, Vec<_>) =
            (Self::default(), store.logs.iter().map(|open| open.log.id()).collect());
        catalog.stand_in = config.auto_create_subscription_group.then(|| {
            let (config, modes) = (SubscriptionGroupConfig::new(""), Default::default());
            Arc::new(Group { id: Group::STAND_IN, config, modes, is_deleted: false })
        });
        for (key, value) in store.catalog.rows("") {
            catalog.copy_row(key, Some(value), &logs, config);
        }
        catalog
    }

    /// A topic in other `logs` than are open is left out: the store is reopened when it has them.
    pub(crate) fn copy_row(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        logs: &[LogId],
        config: &BrokerConfig,
    ) -> Option<RouteChange> {
        if let Some(entry) = Entry::decode(key, value) {
            // An older form of a user must not stay in force.
            let removal = |why| {
                warn!("the row {:?} is unusable: {why}", String::from_utf8_lossy(key));
                Entry::decode(key, None)?.ok()
            };
            self.register(entry.map_or_else(removal, Some)?);
            return None;
        }
        let Some(value) = value else {
            let key = str::from_utf8(key).ok()?;
            key.strip_prefix(GROUP_KEY).into_iter().for_each(|name| self.remove_group(name));
            let name = key.strip_prefix(TOPIC_KEY)?;
            self.remove_topic(name);
            return Some(RouteChange::Remove(name.into()));
        };
        let unusable =
            |error: &_| warn!("the row {:?} is unusable: {error}", String::from_utf8_lossy(key));
        let row = Row::decode(key, value)?.inspect_err(unusable).ok()?;
        let mut change = None;
        if let Row::Topic(topic) = &row {
            let is_template = topic.config.topic_name == name::AUTO_CREATE_TOPIC;
            if is_template && !config.auto_create_topic_enable
                || !topic.places.iter().all(|place| logs.contains(&place.log))
            {
                return None;
            }
            change = topic.has_route().then(|| RouteChange::Set(topic.config.clone()));
        }
        self.insert(row);
        change
    }
}
