//! Listing the folders of RocketMQ's store.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Result;
use super::error::reading;

/// The names in a folder, in order. One that does not exist has none.
pub(super) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        listed => listed.map_err(reading(folder))?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names: Vec<_> = names.collect::<Result<_, _>>().map_err(reading(folder))?;
    names.sort_unstable();
    Ok(names)
}

/// The files that are named after their first byte's position, in order.
pub(super) fn numbered_files(folder: &Path) -> Result<Vec<(u64, PathBuf)>> {
    let numbered = |name: String| {
        let start = name.parse::<i64>().ok().filter(|_| name.len() == 20)?;
        Some((start.try_into().ok()?, folder.join(name)))
    };
    Ok(names_in(folder)?.into_iter().filter_map(numbered).collect())
}
