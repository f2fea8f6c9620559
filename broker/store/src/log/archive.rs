//! A log's side of its archive: what it shows the archiver, and what it stores for it.
//!
//! Two rules keep archived messages safe. No trim leaves a hole between a queue's archived part and
//! the rest. And a copy stores no frame that links to objects which its own folder lacks.

use std::sync::Arc;
use std::time::Instant;

use super::block_cache::BlockCache;
use super::{Log, LostMessages};
use crate::archive::{Archive, ArchiveError, ArchiveSearch, Bucket, RootLink};
use crate::archive_view::{ArchiveOrder, ArchiveRecord, ArchiveView, OpenQueue};
use crate::archived_range::ArchivedRange;
use crate::bounds::QueueBounds;
use crate::disk::Disk;
use crate::download::{Downloaded, Request};
use crate::error::AppendError;
use crate::format::FORMAT;
use crate::format::frame::Frame;
use crate::format::metadata::Metadata;
use crate::ids::{GroupId, Position, QueueId, QueueOffset};
use crate::log_dir::LogDir;
use crate::task::TaskKind;

const DEFAULT_CACHE_BYTES: u64 = 64 << 20;
/// A master announces each root just before it stores the link, so few are ever awaited.
const MAX_MIRRORED: usize = 16;

/// What a log can tell of its archive at no cost.
#[derive(Clone)]
pub struct ArchiveStatus {
    pub archive: Arc<Archive>,
    pub root: Option<RootLink>,
    /// A queue has been archived, or has had its start raised.
    pub is_used: bool,
    /// A copy stores nothing more until its folder has this, or a later root.
    pub awaited: Option<RootLink>,
    pub end: Position,
    /// The log has taken something that lies beyond `end`, such as a committed offset.
    pub has_unwritten: bool,
    pub downloaded_bytes: u64,
    /// Why a reader's download has last failed, and when.
    pub failure: Option<(ArchiveError, Instant)>,
}

pub(super) struct ArchiveState<F> {
    shared: Arc<Archive>,
    pub cache: BlockCache<F>,
    /// The last link that was staged. The state has it once that is written.
    staged_root: Option<RootLink>,
    /// Format 1 cannot store that a start has been raised.
    has_deleted: bool,
    mirrored: Vec<RootLink>,
    /// The folder has all that an earlier root than this would be read for.
    mirrored_past: Option<RootLink>,
    pub awaited: Option<RootLink>,
}

impl<F> ArchiveState<F> {
    pub(super) fn new<D: Disk>(dir: &LogDir<D>) -> Self {
        let (shared, cache) = (Archive::of(dir, None), BlockCache::new(DEFAULT_CACHE_BYTES));
        let (staged_root, has_deleted, mirrored, mirrored_past, awaited) = Default::default();
        Self { shared, cache, staged_root, has_deleted, mirrored, mirrored_past, awaited }
    }
}

impl<D: Disk, W> Log<D, W> {
    /// Without a bucket, the archive is in the store's own folder. Call it before the first `poll`.
    pub fn set_archive(&mut self, bucket: Option<Bucket>, cache_bytes: u64) {
        (self.archive.shared, self.archive.cache.limit) =
            (Archive::of(&self.dir, bucket), cache_bytes);
    }

    pub(super) fn archive(&self) -> &Arc<Archive> {
        &self.archive.shared
    }

    pub(super) fn archive_root(&self) -> Option<RootLink> {
        RootLink::among(&self.state.rows)
    }

    pub fn archive_status(&self) -> ArchiveStatus {
        let (archive, root) = (&self.archive, self.archive_root());
        ArchiveStatus {
            archive: Arc::clone(&archive.shared),
            root,
            is_used: root.is_some()
                || archive.has_deleted
                || !self.state.pending.archived.is_empty(),
            awaited: archive.awaited,
            end: self.state.tip.end,
            has_unwritten: self.commit.is_writing()
                || !self.staging.is_empty()
                || self.offsets.due.is_some(),
            downloaded_bytes: archive.cache.downloaded_bytes,
            failure: archive.cache.failure.clone(),
        }
    }

    /// Prepares a look-up among the messages that have left the log, if any have been archived.
    pub fn archive_search(&self) -> Option<ArchiveSearch> {
        let (root, end) = (self.archive_root()?, self.state.trimmed);
        (end > Position(0) && self.has_whole_state()).then(|| ArchiveSearch {
            archive: Arc::clone(self.archive()),
            root,
            end,
        })
    }

    /// It costs a step for each queue that has changed since the last checkpoint.
    pub fn archive_view(&self) -> ArchiveView<D::File> {
        let open_queue = |(queue, it): (QueueId, &crate::queue::Queue)| {
            let last = it.last_serial().map(|serial| self.by_serial(serial));
            OpenQueue {
                queue,
                bounds: it.bounds(),
                is_dropped: it.is_dropped,
                first_unindexed: it.first_recent(),
                usual_bytes: last.map_or(0, |it| it.size.div_ceil(it.count)),
            }
        };
        let confirmed = if self.is_established() { self.confirmed() } else { Position(0) };
        let span = |it: &Arc<crate::index::Checkpoint>| {
            (it.span.start..it.tip.end, it.snapshot.bounds.clone())
        };
        ArchiveView {
            dir: self.dir.without_disk(),
            archive: Arc::clone(self.archive()),
            root: self.archive_root(),
            snapshot: self.state.snapshot(),
            open_queues: self.state.changed_queues().map(open_queue).collect(),
            open_from: Some(self.state.span.start).filter(|_| !self.state.span.is_empty()),
            tip: self.state.tip,
            durable: confirmed.min(self.flusher.synced),
            format: self.format(),
            segments: self.segments.clone(),
            summary: self.summary(),
            indexes: self.indexes.clone(),
            unwritten: self.unwritten.iter().map(span).collect(),
            given_up: self.given_up().collect(),
        }
    }

    pub fn take_archive_order(&mut self, order: ArchiveOrder) {
        match order {
            ArchiveOrder::Trim(before) => self.trim(before),
            ArchiveOrder::Roll(end) => self.roll(end),
            ArchiveOrder::Suspect(position) => self.suspect(position),
            ArchiveOrder::RebuildIndex(start) => self.index_is_damaged(start),
        }
    }

    /// `waiter` comes back from [`Log::complete`], even for a record with nothing in it.
    pub fn store_archive_record(&mut self, record: ArchiveRecord, waiter: W) {
        if let Err(error) = self.check_archive_record(&record) {
            return self.commit.refuse(waiter, error);
        }
        if let Some(root) = record.root {
            self.archive.staged_root = Some(root);
            self.stage_ordered(root.row());
        }
        for (queue, mut range) in record.ranges {
            // What has been deleted since the archiver looked must not come back.
            range.start = range.start.max(self.bounds(queue).min);
            self.stage_ordered(Metadata::Archived { queue, range: range.into() });
        }
        for (queue, start) in record.starts {
            let bounds = self.bounds(queue);
            self.count_unread(queue, bounds.min..start.min(bounds.next));
            self.delete_before(queue, start.min(bounds.next));
        }
        self.after_metadata(waiter);
    }

    fn check_archive_record(&mut self, record: &ArchiveRecord) -> Result<(), AppendError> {
        self.check_writable()?;
        let retry = |why: &str| Err(AppendError::Fenced(why.into()));
        if self.format() < FORMAT && record.raises_format {
            self.batches.format_refusal().map_or(Ok(()), Err)?;
            self.batches.want_format();
        } else if self.format() < FORMAT && (record.root.is_some() || !record.ranges.is_empty()) {
            return retry("the store's format could not be raised for the archive; see the log");
        }
        let newest = self.archive.staged_root.or(self.archive_root());
        match record.base != newest && (record.root.is_some() || !record.ranges.is_empty()) {
            true => retry("an earlier change to the archive is still being stored"),
            false => Ok(()),
        }
    }

    fn count_unread(&mut self, queue: QueueId, deleted: std::ops::Range<QueueOffset>) {
        let groups = self.state.offsets.range((queue, GroupId(0))..=(queue, GroupId(u32::MAX)));
        let unread = groups.filter_map(|(&(_, group), _)| {
            let read_to = self.committed_offset(queue, group)?.max(deleted.start);
            let count = deleted.end.saturating_distance_from(read_to);
            (count > 0).then_some(LostMessages { queue, group, count })
        });
        let unread = Vec::from_iter(unread);
        self.trim.add_lost(unread);
    }

    /// Makes the queue start at `offset`, which is within its bounds. See [`Log::after_metadata`].
    pub fn delete_before(&mut self, queue: QueueId, offset: QueueOffset) {
        if offset <= self.bounds(queue).min {
            return;
        }
        self.archive.has_deleted = true;
        if self.format() >= FORMAT {
            let range = ArchivedRange::starting_at(offset).into();
            self.stage_ordered(Metadata::Archived { queue, range });
        }
        self.stage_ordered(Metadata::Bounds { queue, min: offset, next: offset });
    }

    /// A queue that would have offsets missing between its archived part and these bounds' ends.
    pub(super) fn queue_not_archived_to(&self, bounds: &QueueBounds) -> Option<QueueId> {
        let lacks = |&(&queue, range): &(&QueueId, &ArchivedRange)| {
            let kept_to = range.end.max(self.local_bounds(queue).min);
            !range.is_empty() && bounds.get(queue).is_some_and(|it| it.next > kept_to)
        };
        self.state.pending.archived.iter().find(lacks).map(|(&queue, _)| queue)
    }

    #[inline]
    pub(super) fn poll_download(&mut self, now: Instant) -> Option<TaskKind<D::File>> {
        let request = if self.closing { None } else { self.archive.cache.poll(now) }?;
        Some(TaskKind::Download(Arc::clone(self.archive()), request.into()))
    }

    pub(super) fn downloaded(
        &mut self,
        request: &Request,
        outcome: Result<Downloaded<D::File>, ArchiveError>,
        now: Instant,
    ) {
        // What only a former root has linked to may have been deleted since.
        let is_outdated =
            outcome.as_ref().is_err_and(|it| it.is_loss() && request.root != self.archive_root());
        self.archive.cache.downloaded(request, (!is_outdated).then_some(outcome), now);
    }

    /// Says that the folder of this copy has all objects under `root`. If its source `has_stored`
    /// that link, the roots before it are not needed.
    pub fn set_mirrored(&mut self, root: RootLink, has_stored: bool) {
        let archive = &mut self.archive;
        if archive.mirrored.len() >= MAX_MIRRORED {
            archive.mirrored.remove(0);
        }
        archive.mirrored.push(root);
        if has_stored {
            archive.mirrored_past = Some(root);
        }
        archive.awaited = None;
    }

    /// A root that the frame links to, and that this copy's folder is not known to have.
    pub(super) fn missing_root(&self, frame: &Frame<'_>) -> Option<RootLink> {
        RootLink::all_in(frame).find(|root| {
            !(root.is_remote
                || self.archive.mirrored_past.is_some_and(|it| it.supersedes(root))
                || self.archive.mirrored.contains(root)
                || Some(*root) == self.archive_root())
        })
    }
}
