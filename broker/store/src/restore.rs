//! Making a store from what its broker has uploaded to a bucket. It blocks.
//!
//! Each log gets its uploaded metadata, its pending timers and half messages, and the link to its
//! archive. No other message is downloaded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::aborted::Page;
use crate::archive::{Archive, Bucket, HeldItems, LogState, Reader, RootLink};
use crate::archiver::{Heads, UNCLAIMED_MARKER, store_id_in};
use crate::disk::{discard, ensure_folder, names_in, publish};
use crate::error::IoContext;
use crate::format::FORMAT;
use crate::format::frame::{Frame, HEADER_BYTES, Header, Run, RunKind};
use crate::format::held::Hold;
use crate::format::metadata::Metadata;
use crate::ids::{QueueId, QueueOffset};
use crate::log_dir::{LogDir, UNFINISHED_FOLDER};
use crate::manifest::Manifest;
use crate::pending::Pending;
use crate::segment::Segment;
use crate::store::{Layout, listed_logs};
use crate::timer::Timer;
use crate::transaction_index::OpenTransaction;
use crate::{Disk, DiskFile, FileUse, LogId, Now, Position, Result, StoreError, TimerId, cut};

/// A restored log begins this far past its last upload, so that no message gets the id of a lost one.
const POSITION_GAP: u64 = 1 << 40;
const FRAME_BYTES: usize = 1 << 20;
const SEGMENT_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Restored {
    pub archived_bytes: u64,
    pub queues: usize,
    pub held_messages: usize,
    /// When the newest message in the archive was stored.
    pub newest_millis: Option<i64>,
}

/// `root` must be empty, or hold an interrupted restore. Unless it `takes_over`, the store writes
/// nothing to the bucket before an operator says so. The caller must hold the folders' locks.
pub fn restore<D: Disk>(
    disk: &D,
    (root, log_folders): (&Path, &[PathBuf]),
    bucket: &Bucket,
    takes_over: bool,
    now: Now,
) -> Result<Restored> {
    let manifest = Manifest { id: store_id_in(bucket)?, format: FORMAT };
    let is_resumed = names_in(disk, root)?.iter().any(|name| name == UNFINISHED_FOLDER);
    for folder in log_folders.iter().map(PathBuf::as_path).chain([root]) {
        let is_own = is_resumed && Manifest::read(disk, folder)?.is_none_or(|it| it == manifest);
        let is_free =
            |name: &String| name == "lost+found" || log_folders.contains(&folder.join(name));
        if !is_own && !names_in(disk, folder)?.iter().all(is_free) {
            return Err(StoreError::Taken { path: folder.to_owned(), what: "other files" });
        }
    }
    let unfinished = root.join(UNFINISHED_FOLDER);
    ensure_folder(disk, root)?;
    publish(disk, &unfinished, 0, FileUse::Other, |_| Ok(()))?;
    manifest.label(disk, root)?;
    let mut layout = Layout::scan(disk, root, log_folders, manifest)?;
    let (mut restored, mut logs) = (Restored::default(), vec![LogId::CATALOG]);
    while let Some(log) = logs.pop() {
        layout.assign_folder(log)?;
        let dir = layout.tool_dir(log)?;
        let archive = Archive::of(&dir, Some(bucket.clone()));
        let link = Heads::of(&archive).map_or(Ok(None), |heads| heads.newest())?;
        let reader = Reader::open(&archive, link)?;
        let state = reader.state()?;
        if log == LogId::CATALOG {
            logs.extend(logs_in(&state));
            if logs.is_empty() {
                let why =
                    "the bucket has no catalog of this broker yet, so nothing can be restored";
                return Err(StoreError::Archive(why.into()));
            }
        }
        write_log(&dir, (&reader, link, state), now, &mut restored)?;
        if !takes_over {
            archive.folder.put(UNCLAIMED_MARKER, Vec::new())?;
        }
    }
    discard(disk, &unfinished).map(|()| restored)
}

fn logs_in(catalog: &LogState) -> impl Iterator<Item = LogId> {
    let rows = catalog.metadata.iter().filter_map(|record| match record {
        Metadata::Row { key, value } => Some((&**key, &**value)),
        _ => None,
    });
    listed_logs(rows).into_keys().filter(|&log| log != LogId::CATALOG)
}

fn write_log<D: Disk>(
    dir: &LogDir<D>,
    (reader, link, state): (&Reader, Option<RootLink>, LogState),
    now: Now,
    restored: &mut Restored,
) -> Result<()> {
    let root = &reader.root;
    let start =
        Position((state.end.max(root.copied_to).0 + POSITION_GAP).next_multiple_of(POSITION_GAP));
    cut::restart(dir, start)?;
    let mut log = Frames {
        dir,
        segment: None,
        end: start,
        previous: 0,
        epoch: state.epoch + 1,
        now,
        frame: Vec::new(),
    };
    // The queues may have been uploaded further than the state.
    let mut ends = BTreeMap::from_iter(root.queues.iter().map(|(&queue, it)| (queue, it.end)));
    let (mut pending, mut metadata) = (Pending::default(), Vec::new());
    for record in state.metadata {
        pending.apply(record.clone());
        match record {
            Metadata::Bounds { queue, next, .. } => {
                _ = ends.entry(queue).and_modify(|end| *end = next.max(*end)).or_insert(next)
            }
            // These speak of positions in the former log.
            Metadata::Half { .. } | Metadata::Watermark(_) => {}
            other => metadata.push(other),
        }
    }
    let mut metadata = Vec::from_iter(metadata.into_iter().flat_map(|it| within(it, &ends)));
    metadata.extend(ends.iter().map(|(&queue, &next)| Metadata::Bounds { queue, min: next, next }));
    metadata.extend(link.map(|link| link.row()));
    metadata.extend(
        root.queues
            .iter()
            .map(|(&queue, it)| Metadata::Archived { queue, range: it.range().into() }),
    );
    for record in metadata.iter().chain([&Metadata::Trim { before: start }]) {
        log.add(RunKind::Metadata, |out| record.encode(out))?;
    }
    for &(held, _) in &root.held {
        let bytes = reader.location.read_whole(held)?;
        for (position, item) in
            HeldItems::decode(&bytes).map_err(|_| reader.location.damage(held.name))?
        {
            let (origin, queue, size) = (item.origin, item.queue, item.bytes.len() as u32);
            let is_pending = match item.hold {
                Hold::Timer { due } => {
                    pending.awaits(&Timer { id: TimerId { due, origin }, queue, size, position })
                }
                Hold::Half { .. } => {
                    pending.halves.get(&origin).is_some_and(|it| it.position == position)
                }
            };
            if is_pending && position < state.end {
                restored.held_messages += usize::from(!item.record.is_empty());
                log.add(RunKind::Held(queue), |out| out.extend_from_slice(item.bytes))?;
            }
        }
    }
    let queues = root.queues.values().filter(|it| !it.is_empty());
    restored.queues += queues.clone().count();
    restored.archived_bytes += queues.clone().map(|it| it.bytes).sum::<u64>();
    restored.newest_millis = restored.newest_millis.max(queues.map(|it| it.last_stored).max());
    log.write()
}

/// What is true of a transaction in queues that end there. One whose abort marker was not uploaded is
/// open, in an epoch that no producer has, so that nothing can commit it.
fn within(record: Metadata, ends: &BTreeMap<QueueId, QueueOffset>) -> Vec<Metadata> {
    let has = |queue, offset| ends.get(&queue).is_some_and(|&end| offset < end);
    match record {
        Metadata::Open { key, open: Some(ref open) } if !has(key.0, open.first) => Vec::new(),
        Metadata::Aborted { queue, page } => {
            let ended = Page::of(page.iter().filter(|it| has(queue, it.marker)));
            let cut = page.iter().filter(|it| has(queue, it.first) && !has(queue, it.marker));
            let open = cut.map(|it| {
                let open = Some(OpenTransaction { first: it.first, epoch: -1, since: 0 }.into());
                Metadata::Open { key: (queue, it.producer), open }
            });
            open.chain(ended.map(|page| Metadata::Aborted { queue, page })).collect()
        }
        other => vec![other],
    }
}

/// Writes the frames of a new log.
struct Frames<'a, D: Disk> {
    dir: &'a LogDir<D>,
    segment: Option<Segment<D::File>>,
    end: Position,
    previous: u32,
    epoch: u32,
    now: Now,
    frame: Vec<u8>,
}

impl<D: Disk> Frames<'_, D> {
    fn add(&mut self, kind: RunKind, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        if self.frame.len() >= FRAME_BYTES {
            self.write()?;
        }
        self.frame.resize(self.frame.len().max(HEADER_BYTES), 0);
        Run::write(&mut self.frame, kind, fill);
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let (len, synced) = (self.frame.len() as u64, self.end);
        let segment = match self.segment.take() {
            Some(segment) if self.end + len <= segment.end => segment,
            full => {
                self.end = full.map_or(self.end, |segment| segment.end);
                Segment::create(self.dir, self.end, len.next_multiple_of(SEGMENT_BYTES))?
            }
        };
        let Self { dir, previous, epoch, end: position, now, .. } = *self;
        let (log, unix_millis) = (dir.id, now.unix_millis);
        let header = Header {
            format: FORMAT,
            log,
            gap: false,
            epoch,
            previous,
            position,
            synced,
            unix_millis,
        };
        header.seal(&mut self.frame, dir.salt);
        let written = segment.file.write(&self.frame, position - segment.start);
        written.and_then(|()| segment.file.sync()).doing("write", &segment.path(dir))?;
        (self.end, self.previous) = (position + len, Frame::trusted(&self.frame).checksum);
        self.segment = Some(segment);
        self.frame.clear();
        Ok(())
    }
}
