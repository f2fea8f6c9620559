//! Which groups have offsets in which topics.

use std::collections::BTreeSet;

use ringmq_engine::QueueRef;
use ringmq_store::GroupId;

use crate::catalog_index::CatalogIndex;

/// Groups, each with the queues in which it may have an offset.
#[derive(Default)]
pub struct OffsetKeys(Vec<(GroupId, QueueRef)>);

impl OffsetKeys {
    pub(crate) fn new(mut keys: Vec<(GroupId, QueueRef)>) -> Self {
        keys.sort_unstable_by_key(|&(group, _)| group);
        Self(keys)
    }

    /// Each once.
    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.0.chunk_by(|a, b| a.0 == b.0).map(|keys| keys[0].0)
    }

    pub(crate) fn topics_of(&self, group: GroupId, index: &CatalogIndex) -> BTreeSet<String> {
        let from = &self.0[self.0.partition_point(|key| key.0 < group)..];
        let own = from.iter().take_while(|key| key.0 == group);
        let mut names = BTreeSet::new();
        for topic in own.filter_map(|&(_, queue)| index.topic_of(queue)) {
            if !names.contains(topic.name()) {
                names.insert(topic.name().to_owned());
            }
        }
        names
    }
}
