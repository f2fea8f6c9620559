//! Finding out whose a store's folders are, before anything in them is changed.

use std::path::{Path, PathBuf};

use crate::disk::{UNFINISHED, exists, names_in};
use crate::log_dir::{INDEX_FOLDER, UNFINISHED_FOLDER, parse_folder_name};
use crate::manifest::Manifest;
use crate::{Disk, Result, StoreError};

/// What Apache RocketMQ keeps in the root of its store.
const ROCKETMQ_NAMES: [&str; 5] = ["abort", "checkpoint", "consumequeue", "timerwheel", "dledger"];

impl Manifest {
    /// Finds out which store these folders hold, changing nothing. `None` if they
    /// are free for a new one.
    pub(crate) fn identify(
        disk: &impl Disk,
        root: &Path,
        log_folders: &[PathBuf],
    ) -> Result<Option<Self>> {
        let foreign = |path: &Path, what| StoreError::Foreign { path: path.to_owned(), what };
        if exists(disk, root, UNFINISHED_FOLDER)? {
            return Err(StoreError::Unfinished(root.to_owned()));
        }
        let mut found = Self::read(disk, root)?;
        let is_rocketmq = |name: &String| ROCKETMQ_NAMES.contains(&name.as_str());
        if found.is_none() && names_in(disk, root)?.iter().any(is_rocketmq) {
            return Err(StoreError::RocketMq(root.to_owned()));
        }
        let mut unlabelled = Vec::new();
        for folder in log_folders {
            match Self::read(disk, folder)? {
                Some(copy) if found.get_or_insert(copy).id != copy.id => {
                    return Err(foreign(folder, "the logs of another ringmq store"));
                }
                Some(copy) => found = found.max(Some(copy)),
                None => unlabelled.push(folder),
            }
        }
        for folder in unlabelled {
            let names = names_in(disk, folder)?;
            let is_segment = |name: &String| name.len() == 20 && name.parse::<u64>().is_ok();
            if names.iter().any(is_segment) {
                return Err(foreign(folder, "a CommitLog of Apache RocketMQ"));
            }
            let is_log = |name: &String| parse_folder_name(name).is_some();
            if found.is_none() && names.iter().any(is_log) {
                return Err(foreign(folder, "logs whose `ringmq-store` file is lost or damaged"));
            }
        }
        let has_index = |names: Vec<String>| names.iter().any(|name| !name.ends_with(UNFINISHED));
        if found.is_none() && has_index(names_in(disk, &root.join(INDEX_FOLDER))?) {
            return Err(foreign(root, "an index of some other store"));
        }
        Ok(found)
    }
}
