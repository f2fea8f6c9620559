//! What a tool needs in order to make a store as a broker would have.

use std::net::SocketAddr;
use std::sync::Arc;

use ringmq_config::BrokerConfig;
use ringmq_remoting::body::{RequestMode, SetRequestMode, SubscriptionGroupConfig, TopicConfig};
use ringmq_store::{GroupId, OpenLog, OsDisk, StoreOptions};

pub use super::topic::Place;
use super::{Catalog, Editor, Group, Mode, Row};
pub use crate::deferral::claim;
use crate::{StartError, host, term};

/// The folders of `storePathCommitLog` must exist.
pub fn store_options(config: &BrokerConfig) -> Result<StoreOptions, StartError> {
    term::store_options(config, &host::share(config)?.plan)
}

/// The address in its messages' offset ids.
pub fn store_host(config: &BrokerConfig) -> Result<SocketAddr, StartError> {
    host::advertised_address(config)
}

/// The topics and groups of a new store. An error is the remark that a client would get.
pub struct NewCatalog<'a> {
    config: &'a BrokerConfig,
    editor: Editor,
    catalog: Catalog,
}

impl<'a> NewCatalog<'a> {
    pub fn new<W>(logs: &[OpenLog<OsDisk, W>], config: &'a BrokerConfig) -> Self {
        Self { config, editor: Editor::for_logs(logs, config), catalog: Catalog::default() }
    }

    /// One with no store, which shows what would be refused.
    pub fn trial(config: &'a BrokerConfig) -> Self {
        Self { config, editor: Editor::for_trial(config), catalog: Catalog::default() }
    }

    /// Returns at least `queues` places, as if the topic had shrunk from so many.
    pub fn add_topic(&mut self, topic: &TopicConfig, queues: u32) -> Result<Vec<Place>, String> {
        let read_queue_nums = topic.read_queue_nums.max(queues);
        for topic in [TopicConfig { read_queue_nums, ..topic.clone() }, topic.clone()] {
            let row = self.editor.topic(&self.catalog, topic, self.config);
            if let Some(row) = row.map_err(|it| it.remark)? {
                self.editor.insert(&mut self.catalog, row);
            }
        }
        Ok(self.catalog.topic(&topic.topic_name).expect("it was just added").places.clone())
    }

    /// Of a deleted one, only the offsets count.
    pub fn add_group(
        &mut self,
        config: &SubscriptionGroupConfig,
        modes: &[SetRequestMode],
        is_deleted: bool,
    ) -> Result<GroupId, String> {
        let row = self.editor.group(&self.catalog, config.clone(), self.config);
        let Some(Row::Group(new)) = row.map_err(|it| it.remark)? else {
            return Err("it is listed twice".into());
        };
        let mode = |it: &SetRequestMode| {
            let mode = Mode { pops: it.mode == RequestMode::Pop, share: it.pop_share_queue_num };
            (it.topic.clone(), mode)
        };
        let modes = modes.iter().map(mode).collect();
        let row = Row::Group(Arc::new(Group { modes, is_deleted, ..(*new).clone() }));
        self.editor.insert(&mut self.catalog, row);
        Ok(new.id)
    }

    /// For log 0.
    pub fn rows(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        let Catalog { topics, groups, deleted_groups, .. } = &self.catalog;
        let groups = groups.values().chain(deleted_groups.values()).cloned().map(Row::Group);
        topics.values().cloned().map(Row::Topic).chain(groups).map(|row| row.encode())
    }
}
