//! Verifying a whole store, without changing a byte of it.
//!
//! Unlike recovery, this replays every log from its first segment, reads every
//! page of every index and every object of its archive, and carries on past damage.

pub(crate) mod archive;
mod indexes;
pub(crate) mod salvage;
pub(crate) mod walk;

use std::path::{Path, PathBuf};

use crate::archive::{Archive, ArchiveError, Bucket, RootLink};
use crate::disk::exists;
use crate::log_dir::REPAIR_MARKER;
use crate::store::{Layout, listed_logs};
use crate::{Damage, Disk, LogId, Result};
use archive::ArchiveCheck;
use walk::Inspection;

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Finding {
    /// Synced bytes that are wrong or missing. Only a repair mends them.
    Damage(Damage),
    /// What a crash left of writes that were never synced. The next start erases it.
    #[display(
        "{path:?} has a torn tail of {bytes} bytes at byte {offset}: it was never synced, and the \
         next start erases it"
    )]
    TornTail { path: PathBuf, offset: u64, bytes: u64 },
    /// The broker rebuilds it from the log.
    #[display("the index {path:?} needs rebuilding, at byte {offset}: {what}")]
    Index { path: PathBuf, offset: u64, what: &'static str },
    /// An object that is missing or damaged. A repair gives its messages up.
    Archive(ArchiveError),
    #[display(
        "its archive is in a bucket, and has not been checked; name the broker's file with -c"
    )]
    ArchiveNotChecked,
}

#[derive(Clone, Debug)]
pub struct LogReport {
    pub id: LogId,
    /// What its intact frames hold.
    pub messages: u64,
    pub bytes: u64,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub logs: Vec<LogReport>,
    pub unfinished_repair: bool,
}

impl Report {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.logs.iter().flat_map(|log| &log.findings)
    }

    pub fn needs_repair(&self) -> bool {
        self.unfinished_repair
            || self
                .findings()
                .any(|found| matches!(found, Finding::Damage(_) | Finding::Archive(_)))
    }
}

/// How far the reading of one log has got. `total` counts space that is still empty too.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub log: LogId,
    pub done: u64,
    pub total: u64,
}

/// The caller must hold the folders' locks.
pub fn check<D: Disk>(
    disk: &D,
    root: &Path,
    log_folders: &[PathBuf],
    bucket: Option<&Bucket>,
    mut progress: impl FnMut(Progress),
) -> Result<Report> {
    let layout = Layout::existing(disk, root, log_folders)?;
    let unfinished_repair = exists(disk, root, REPAIR_MARKER)?;
    let mut logs = Vec::new();
    inspect_all(&layout, (unfinished_repair, bucket), &mut progress, |log, _| {
        logs.push(log.report)
    })?;
    Ok(Report { logs, unfinished_repair })
}

/// Inspects each log in turn, log 0 first. It comes with its archive if that is damaged.
pub(crate) fn inspect_all<D: Disk>(
    layout: &Layout<'_, D>,
    (mid_repair, bucket): (bool, Option<&Bucket>),
    progress: &mut impl FnMut(Progress),
    mut take: impl FnMut(Inspection, Option<ArchiveCheck>),
) -> Result<()> {
    let mut inspect = |log| -> Result<_> {
        let dir = layout.tool_dir(log)?;
        let mut found = walk::inspect(&dir, mid_repair, progress)?;
        if bucket.is_none() && RootLink::among(&found.salvage.rows).is_some_and(|it| it.is_remote) {
            found.report.findings.push(Finding::ArchiveNotChecked);
            return Ok((found, None));
        }
        let progress = |done, total| progress(Progress { log, done, total });
        let archive =
            ArchiveCheck::run(&Archive::of(&dir, bucket.cloned()), &found.salvage, progress)?;
        let errors = archive.iter().flat_map(|it| &it.errors);
        found.report.findings.extend(errors.cloned().map(Finding::Archive));
        Ok((found, archive.filter(|it| !it.errors.is_empty())))
    };
    let (mut catalog, catalog_archive) = inspect(LogId::CATALOG)?;
    let listed = listed_logs(catalog.salvage.rows.iter().map(|(key, value)| (&**key, &**value)));
    if let Some(&log) = listed.keys().find(|log| !layout.logs.contains_key(log)) {
        return Err(layout.missing(log));
    }
    // A copy's log 0 may be behind its other logs.
    let is_copy = layout.is_copy(LogId::CATALOG)?;
    for log in layout.unlisted(|log| is_copy || listed.contains_key(&log))? {
        if layout.is_copy(log)? {
            continue;
        }
        catalog.report.findings.push(Finding::Damage(layout.not_listed(log)));
        catalog.salvage.relist(log);
        catalog.has_unknown_loss = true;
    }
    take(catalog, catalog_archive);
    let mut others = layout.logs.keys().filter(|&&log| log != LogId::CATALOG);
    others.try_for_each(|&log| inspect(log).map(|(found, archive)| take(found, archive)))
}
