//! The catalog of a store that a tool makes, as a broker would have made it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_cluster::{GroupSettings, TopicSettings};
use ringmq_config::BrokerConfig;
use ringmq_engine::QueueRef;
use ringmq_engine::catalog::{Catalog, ConsumeMode, Group, Row};
use ringmq_store::{GroupId, OpenLog, OsDisk};

use super::editor::Editor;

/// The topics and groups of a new store. An error is the message that a client would get.
pub struct NewCatalog<'a> {
    config: &'a BrokerConfig,
    editor: Editor,
    catalog: Catalog,
}

impl<'a> NewCatalog<'a> {
    pub fn new<W>(logs: &[OpenLog<OsDisk, W>], config: &'a BrokerConfig) -> Self {
        Self { config, editor: Editor::for_logs(logs, config), catalog: Catalog::default() }
    }

    /// A catalog with no store, which shows what would be refused.
    pub fn trial(config: &'a BrokerConfig) -> Self {
        Self { config, editor: Editor::for_trial(config), catalog: Catalog::default() }
    }

    /// Returns at least `queues` queues, as if the topic had shrunk from so many.
    pub fn add_topic(
        &mut self,
        topic: &TopicSettings,
        queues: u32,
    ) -> Result<Vec<QueueRef>, String> {
        let read_queues = topic.read_queues.max(queues);
        for topic in [TopicSettings { read_queues, ..topic.clone() }, topic.clone()] {
            let row = self.editor.topic(&self.catalog, topic, self.config);
            if let Some(row) = row.map_err(|it| it.message)? {
                self.editor.insert(&mut self.catalog, row);
            }
        }
        Ok(self.catalog.topic(&topic.name).expect("it was just added").queues.clone())
    }

    /// `modes` are by topic. Of a deleted group, only the offsets count.
    pub fn add_group(
        &mut self,
        settings: &GroupSettings,
        modes: BTreeMap<String, ConsumeMode>,
        is_deleted: bool,
    ) -> Result<GroupId, String> {
        let row = self.editor.group(&self.catalog, settings.clone(), self.config);
        let Some(Row::Group(new)) = row.map_err(|it| it.message)? else {
            return Err("it is listed twice".into());
        };
        let row = Row::Group(Arc::new(Group { modes, is_deleted, ..Group::clone(&new) }));
        self.editor.insert(&mut self.catalog, row);
        Ok(new.id)
    }

    /// The keys and values for log 0.
    pub fn rows(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        let groups = self.catalog.groups().chain(self.catalog.deleted_groups());
        let topics = self.catalog.topics().cloned().map(Row::Topic);
        topics.chain(groups.cloned().map(Row::Group)).map(|row| row.encode())
    }
}
