//! The groups that were consuming a topic when it was deleted.
//!
//! Their members keep their positions in memory, and would skip that far into a new topic of the
//! same name. So those groups are rewound when it is created.

use std::collections::VecDeque;

use ringmq_store::GroupId;
use serde::{Deserialize, Serialize};

/// The oldest deletions are forgotten past either limit, which keeps the row small.
const MAX_TOPICS: usize = 256;
const MAX_GROUPS: usize = 16_384;

/// Each topic with the ids of its groups, oldest deletion first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FormerReaders(VecDeque<(String, Vec<u32>)>);

impl FormerReaders {
    /// The key of its row in log 0.
    pub(super) const KEY: &str = "former-readers";

    pub(super) fn of(&self, topic: &str) -> impl Iterator<Item = GroupId> {
        let groups = self.0.iter().find(|(name, _)| name == topic).map(|(_, groups)| groups);
        groups.into_iter().flatten().copied().map(GroupId)
    }

    /// With these groups in place of any that an earlier deletion of the topic has left.
    pub(super) fn with(&self, topic: &str, groups: &[GroupId]) -> Self {
        let mut all = self.0.clone();
        all.retain(|(name, _)| name != topic);
        if !groups.is_empty() {
            all.push_back((topic.into(), groups.iter().take(MAX_GROUPS).map(|id| id.0).collect()));
        }
        while all.len() > MAX_TOPICS || all.iter().map(|it| it.1.len()).sum::<usize>() > MAX_GROUPS
        {
            all.pop_front();
        }
        Self(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_deletions_make_room() {
        let mut readers = FormerReaders::default();
        for n in 0..=MAX_TOPICS {
            readers = readers.with(&n.to_string(), &[GroupId(7)]);
        }
        assert_eq!(["0", "1"].map(|topic| readers.of(topic).count()), [0, 1]);
        assert_eq!(readers.with("1", &[]).of("1").count(), 0);
        let readers = readers.with("wide", &vec![GroupId(1); MAX_GROUPS + 1]);
        assert_eq!((readers.0.len(), readers.of("wide").count()), (1, MAX_GROUPS));
    }
}
