//! The rows of groups and their members in log 0.

use std::collections::BTreeMap;

use ringmq_engine::Error;
use tracing::warn;

use super::Coordinator;
use crate::control::coordination::{Batch, MAX_ROW_BYTES};
use crate::groups::Row;

/// The group's name follows, then [`SEPARATOR`], which no name has, and the key within the group.
const GROUP_KEY: &str = "kafka/group/";
const SEPARATOR: char = '\t';

impl Coordinator {
    pub(super) fn stage_group(&self, group: &str, rows: Vec<Row>) -> Batch {
        let mut batch = Batch::NONE;
        for Row { key, mut value } in rows {
            if value.take_if(|it| it.len() > MAX_ROW_BYTES).is_some() {
                warn!(
                    "a member of the group {group} has too many partitions to be stored, and must \
                     join again after a restart of this broker; use more members"
                );
            }
            batch = self.role.journal.stage(format!("{GROUP_KEY}{group}{SEPARATOR}{key}"), value);
        }
        batch
    }

    /// The stored rows of each group.
    pub(super) async fn stored_groups(
        &self,
    ) -> Result<BTreeMap<String, Vec<(String, Vec<u8>)>>, Error> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in self.role.journal.rows(GROUP_KEY).await? {
            if let Some((group, key)) = key.split_once(SEPARATOR) {
                groups.entry(group.to_owned()).or_default().push((key.to_owned(), value));
            }
        }
        Ok(groups)
    }
}
