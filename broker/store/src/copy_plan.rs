//! Making a closed store ready to copy another replica's logs.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::disk::{ensure_folder, publish};
use crate::format::frame::HEADER_BYTES;
use crate::manifest::Manifest;
use crate::markers::Marker;
use crate::recovery::{Recovered, filled, recover};
use crate::scan::Scanner;
use crate::store::{Layout, tool_options};
use crate::{
    Alignment, Disk, EpochHistory, FileUse, Log, LogId, Now, OpenMode, Position, Result,
    StoreError, StoreOptions, cut, segment,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogDescriptor {
    pub id: LogId,
    /// The log's storage class, which is empty for log 0.
    pub class: String,
    #[serde(rename = "lineage")]
    pub epoch_history: EpochHistory,
}

/// What a store is to become a copy of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyPlan {
    pub store_id: u64,
    pub logs: Vec<LogDescriptor>,
    /// Other logs are set aside, rather than left as they are.
    pub is_whole_store: bool,
    /// Consumers may have been sent what is cut.
    pub tail_was_served: bool,
}

impl CopyPlan {
    /// Returns the files that tails have been set aside in. It blocks, and can be repeated.
    pub fn prepare_store<D: Disk>(
        &self,
        disk: &D,
        options: &StoreOptions,
        now: Now,
    ) -> Result<Vec<PathBuf>> {
        let root = &options.root;
        let own = Manifest::identify(disk, root, &options.log_folders)?;
        let manifest = own.unwrap_or(Manifest::new(self.store_id));
        if manifest.id != self.store_id {
            return Err(StoreError::Foreign { path: root.clone(), what: "another group's store" });
        }
        let mut layout = Layout::scan(disk, root, &options.log_folders, manifest)?;
        manifest.label(disk, root)?;
        layout.assign_folder(LogId::CATALOG)?;
        self.logs.iter().try_for_each(|source| layout.assign_folder(source.id))?;
        let (nothing, mut set_aside) = (EpochHistory::default(), Vec::new());
        // Log 0 goes last, since it lists the others.
        for &id in layout.logs.keys().rev() {
            let source =
                self.logs.iter().find(|source| source.id == id).map(|source| &source.epoch_history);
            let Some(source) = source.or(self.is_whole_store.then_some(&nothing)) else {
                continue;
            };
            let mut log_options = tool_options(id);
            log_options.index_keys &= options.index_keys;
            let dir = layout.log_dir(id, log_options)?;
            let mut log = recover(&dir)?;
            let own = log.state.epoch_history(&log.segments);
            let cut = own.alignment_with(source).cut;
            if let Some(at) = cut {
                let millis = now.unix_millis.unsigned_abs();
                let files = begin_cut(&log, at, self.tail_was_served, millis)?;
                log = recover(&dir)?;
                if !files.is_empty() {
                    let bytes = own.end - at;
                    warn!(
                        "the master lacks the last {bytes} bytes of log {id}; set aside in {files:?}"
                    );
                }
                set_aside.extend(files);
            }
            let left = log.state.epoch_history(&log.segments);
            if cut.is_some() {
                // Its checkpoint went with the tail.
                let mode = OpenMode::Copy { logs: Vec::new() };
                Log::<D, ()>::new(log, &mode).close_blocking(now)?;
            }
            if let Alignment { restart: Some(start), .. } = left.alignment_with(source) {
                if left.start < left.end {
                    warn!(
                        "log {id} ends before the master's oldest segment, so it is copied afresh"
                    );
                }
                cut::restart(&dir, start)?;
            }
        }
        Ok(set_aside)
    }
}

/// Announces a cut, which the next recovery carries out. Returns the files that will hold the
/// tail. If its pages `tail_was_served` to consumers' sockets, they are not overwritten.
fn begin_cut<D: Disk>(
    log: &Recovered<D>,
    at: Position,
    tail_was_served: bool,
    unix_millis: u64,
) -> Result<Vec<PathBuf>> {
    let (dir, mut paths) = (&*log.dir, Vec::new());
    let split = segment::holding(&log.segments, at).filter(|segment| segment.start < at);
    if let Some(segment) = split {
        let tail = at..filled(segment, &log.indexes, &log.unwritten, &log.state);
        if has_content(log, tail.clone())? {
            let (path, len) = (cut::path_for(dir, tail.clone(), unix_millis), tail.end - at);
            let bytes = at - segment.start..tail.end - segment.start;
            ensure_folder(&dir.disk, &cut::folder(dir))?;
            publish(&dir.disk, &path, len, FileUse::Other, |to| {
                cut::copy(&*segment.file, bytes, to)
            })?;
            paths.push(path);
        }
    }
    let is_replaced = tail_was_served && !paths.is_empty();
    let whole = log.segments.iter().filter(|segment| segment.start >= at);
    paths.extend(whole.map(|segment| cut::path_for(dir, segment.start..segment.end, unix_millis)));
    Marker::Cut { at, unix_millis }.set(dir)?;
    if let Some(segment) = split.filter(|_| is_replaced) {
        let kept = |to: &_| cut::copy(&*segment.file, 0..at - segment.start, to);
        publish(&dir.disk, &segment.path(dir), segment.len(), FileUse::Segment, kept)?;
    }
    Ok(paths)
}

/// False for frames that only record a sync, as a master writes when it stops.
fn has_content<D: Disk>(log: &Recovered<D>, range: Range<Position>) -> Result<bool> {
    let mut scanner = Scanner::new(&log.dir, &log.segments);
    for at in (range.start.0..range.end.0).step_by(HEADER_BYTES) {
        if scanner.frame_at(Position(at))?.is_none_or(|frame| frame.bytes.len() > HEADER_BYTES) {
            return Ok(true);
        }
    }
    Ok(false)
}
