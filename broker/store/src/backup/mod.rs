//! Copying the store of a running broker, which is never asked or disturbed. It blocks.
//!
//! Frames are immutable and chained, so a backup is extended by the frames that follow its last.
//! All logs end at one moment. Otherwise a group's offset could be past a message whose retry,
//! in another log, had not been copied.

mod archive;
mod log;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::disk::{ensure_folder, exists, publish};
use crate::error::IoContext;
use crate::log_dir::{REPAIR_MARKER, UNFINISHED_FOLDER};
use crate::manifest::Manifest;
use crate::store::{Layout, is_vacant};
use crate::{Disk, DiskFile, FileUse, LogId, Now, OsDisk, Result, StoreError, lock_folders};
use log::LogBackup;

/// Each leaves less to be copied than the one before, and so less time for an object to be deleted.
const ATTEMPTS: usize = 5;
const LOG_FOLDER: &str = "commitlog";
/// This file is not copied, since a restored backup is not that replica.
const REPLICA_FILE: &str = "replica";
/// The broker's remote changes.
const SETTINGS_FILE: &str = "settings";

#[derive(Clone, Copy, Debug)]
pub struct Backup {
    /// The backup has all that was written up to this time.
    pub unix_millis: i64,
    /// The size of the frames and the objects that this run has copied.
    pub copied_bytes: u64,
}

/// Makes a backup in `into`, or brings the one there up to date. `progress` is given the bytes
/// copied so far.
pub fn back_up(
    root: &Path,
    log_folders: &[PathBuf],
    into: &Path,
    mut progress: impl FnMut(u64),
) -> Result<Backup> {
    let (reader, writer) = (OsDisk::ReadOnly, OsDisk::ReadWrite);
    let source = Layout::existing(&reader, root, log_folders)?;
    if exists(&reader, root, REPAIR_MARKER)? {
        return Err(StoreError::RepairUnfinished(root.to_owned()));
    }
    if !source.logs.contains_key(&LogId::CATALOG) {
        return Err(source.missing(LogId::CATALOG));
    }
    let _lock = claim(root, into, source.manifest)?;
    let own_folders = [into.join(LOG_FOLDER)];
    let mut target = Layout::scan(&writer, into, &own_folders, source.manifest)?;
    if let Some(&log) = target.logs.keys().find(|log| !source.logs.contains_key(log)) {
        return Err(source.missing(log));
    }
    source.logs.keys().try_for_each(|&log| target.assign_folder(log))?;
    let open = |log| LogBackup::open(source.tool_dir(log)?, target.tool_dir(log)?);
    let mut listed = open(LogId::CATALOG)?.listed_logs()?.into_iter();
    if let Some(log) = listed.find(|log| !source.logs.contains_key(log)) {
        return Err(source.missing(log));
    }
    // A refusal comes before any change.
    source.logs.keys().try_for_each(|&log| open(log).map(drop))?;

    let mut copied_bytes = 0;
    let mut count = |bytes| {
        copied_bytes += bytes;
        progress(copied_bytes);
    };
    let mut logs = Vec::new();
    for &log in source.logs.keys() {
        let mut log = open(log)?;
        log.begin()?;
        log.catch_up(&mut count)?;
        logs.push(log);
    }
    let unix_millis = extend_all(&mut logs, &mut count)?;
    let latest = Layout::existing(&reader, root, log_folders)?;
    if latest.logs != source.logs {
        return Err(StoreError::Overtaken("the broker has added a log"));
    }
    // The format may have risen meanwhile, and did so before any frame that needs it.
    [into, &own_folders[0]].iter().try_for_each(|folder| latest.manifest.raise(&writer, folder))?;
    // For this moment some logs are new and some are old.
    let unfinished = into.join(UNFINISHED_FOLDER);
    ensure_folder(&writer, &unfinished)?;
    logs.iter().try_for_each(LogBackup::commit)?;
    copy_settings(root, into)?;
    std::fs::remove_dir(&unfinished).doing("remove", &unfinished)?;
    writer.sync_folder(into).doing("sync", into)?;
    logs.iter().try_for_each(|log| log.expire().and_then(|()| log.copy_indexes()))?;
    logs.iter().try_for_each(|log| log.archive.expire())?;
    Ok(Backup { unix_millis, copied_bytes })
}

/// Takes all logs up to one moment, with their archives as they were then. Returns that moment.
fn extend_all(logs: &mut [LogBackup], count: &mut impl FnMut(u64)) -> Result<i64> {
    for _ in 0..ATTEMPTS {
        // A clock that has stepped back must not leave frames out.
        let unix_millis = logs.iter().map(|log| log.latest).fold(Now::read().unix_millis, i64::max);
        std::thread::sleep(Duration::from_millis(2));
        let mut is_whole = true;
        for log in logs.iter_mut() {
            log.extend_to(unix_millis, count)?;
            is_whole &= log.archive.copy(count)?;
        }
        if is_whole {
            return Ok(unix_millis);
        }
    }
    Err(StoreError::Overtaken("the broker has deleted parts of its archive"))
}

/// Locks a folder that is free or has a backup of this store. A free one is marked as unfinished.
fn claim(root: &Path, into: &Path, store: Manifest) -> Result<Vec<std::fs::File>> {
    let disk = OsDisk::ReadWrite;
    let taken = |what| StoreError::Taken { path: into.to_owned(), what };
    if into.canonicalize().is_ok_and(|into| root.canonicalize().is_ok_and(|root| root == into)) {
        return Err(taken("the store itself"));
    }
    let lock = lock_folders([into]).map_err(|error| match error {
        StoreError::Locked(_) => taken("a store that a broker or another backup is using"),
        other => other,
    })?;
    match Manifest::read(&disk, into)? {
        Some(_) if into.join(REPLICA_FILE).exists() => {
            return Err(taken("a store that a broker has run on"));
        }
        Some(found) if found.id == store.id => return Ok(lock),
        Some(_) => return Err(taken("another store")),
        None if is_vacant(into)? => {}
        None => return Err(taken("other files")),
    }
    // Log 0 has the users' secrets. Some network file systems have no modes to set.
    let _ = std::fs::set_permissions(into, PermissionsExt::from_mode(0o700));
    ensure_folder(&disk, &into.join(UNFINISHED_FOLDER))?;
    store.label(&disk, into).map(|()| lock)
}

/// The file can be copied as it is, since at most one of its two slots is being written.
fn copy_settings(root: &Path, into: &Path) -> Result<()> {
    let path = root.join(SETTINGS_FILE);
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        read => read.doing("read", &path)?,
    };
    let (path, len) = (into.join(SETTINGS_FILE), bytes.len() as u64);
    publish(&OsDisk::ReadWrite, &path, len, FileUse::Other, |file| file.write(&bytes, 0)).map(drop)
}
