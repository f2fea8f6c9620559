//! Retention by time and by size: finding where each queue should start.

use std::collections::BTreeMap;

use super::round::{Round, search_failed};
use super::rules::QueueRule;
use crate::archive::{QueueSummary, Reader, Result, Root, Seek};
use crate::archive_view::ArchiveRecord;
use crate::bounds::Bounds;
use crate::disk::DiskFile;
use crate::ids::{QueueId, QueueOffset};
use crate::queue_scan::QueueScan;
use crate::search::SearchError;

/// An archived queue may exceed its size by this share of it, since each deletion takes requests.
const SIZE_SLACK_SHARE: u64 = 100;

/// The size of a queue's messages in `start..end`, which the log alone has.
#[derive(Clone, Copy, Default)]
struct Size {
    start: QueueOffset,
    end: QueueOffset,
    bytes: u64,
}

/// It remembers what spares it the reading of the index.
#[derive(Default)]
pub(super) struct Expiry {
    /// When the message at this offset was stored.
    oldest: BTreeMap<QueueId, (QueueOffset, i64)>,
    sizes: BTreeMap<QueueId, Size>,
}

/// One queue while its start is being found.
struct Queue<'a, 'b, F: DiskFile> {
    id: QueueId,
    round: &'a mut Round<'b, F>,
    bounds: Bounds,
    /// The first offset that the log alone has.
    local_start: QueueOffset,
    scan: Option<QueueScan<F>>,
}

impl<F: DiskFile> Queue<'_, '_, F> {
    fn in_index<T>(
        &mut self,
        search: impl FnOnce(&QueueScan<F>) -> std::result::Result<T, SearchError>,
    ) -> Result<T> {
        let scan = self.scan.take().map_or_else(|| self.round.owner.scan_queue(self.id), Ok)?;
        search(self.scan.insert(scan)).map_err(|error| search_failed(self.round.owner, error))
    }

    /// For a queue whose first message is from a clock that was ahead: the offset of a later one
    /// that was stored before `time`, if a few probes find one.
    fn find_expired(&mut self, time: i64) -> Result<QueueOffset> {
        let (id, Bounds { min, next }) = (self.id, self.bounds);
        for distance in (0..(next - min).max(1).ilog2() + 2).map(|power| 1 << power) {
            let at = min.saturating_add(distance).min(QueueOffset(next.0.saturating_sub(1)));
            let (first, stored) = match at < self.local_start {
                true => match self.round.reader()?.seek(id, at, Seek::Time(i64::MIN))? {
                    Some(entry) => (entry.first, Some(entry.located.unix_millis)),
                    None => continue,
                },
                false => self.in_index(|scan| scan.first_stored_since(at, i64::MIN))?,
            };
            if stored.is_some_and(|stored| stored < time) {
                return Ok(first.max(min));
            }
        }
        Ok(min)
    }

    /// The offset that retention must not go past.
    fn limit(&self, rule: &QueueRule) -> QueueOffset {
        let Some(groups) = &rule.consumers else { return self.bounds.next };
        let committed = |&group| self.round.view.snapshot.offsets.get(&(self.id, group)).copied();
        groups.iter().map(committed).min().flatten().unwrap_or_default().min(self.bounds.next)
    }
}

impl Expiry {
    pub(super) fn run<F: DiskFile>(&mut self, round: &mut Round<'_, F>) {
        let (rules, snapshot) = (round.rules, &round.view.snapshot);
        self.oldest.retain(|&queue, _| snapshot.bounds.get(queue).is_some());
        self.sizes
            .retain(|queue, _| rules.queues.get(queue).is_some_and(|it| it.max_bytes.is_some()));
        let archived = snapshot.pending.archived.keys().filter(|it| !rules.queues.contains_key(it));
        let (mut starts, mut is_unavailable) = (Vec::new(), false);
        for id in Vec::from_iter(rules.queues.keys().chain(archived).copied()) {
            let Some((bounds, local_start)) =
                round.view.bounds(id).zip(round.view.first_unarchived(id))
            else {
                continue;
            };
            // Each further queue would wait for the same timeout.
            if is_unavailable && round.view.range(id).is_some() {
                continue;
            }
            let found = self
                .start_of(&mut Queue { id, round, bounds, local_start, scan: None }, rules.of(id));
            is_unavailable |= found.as_ref().is_err_and(|error| !error.is_loss());
            starts
                .extend(round.attempt(|_| found).filter(|&it| it > bounds.min).map(|it| (id, it)));
        }
        round.attempt(|round| round.raise_starts(starts));
    }

    fn start_of<F: DiskFile>(
        &mut self,
        queue: &mut Queue<'_, '_, F>,
        rule: &QueueRule,
    ) -> Result<QueueOffset> {
        let (limit, mut start) = (queue.limit(rule), queue.bounds.min);
        if let Some(time) = rule.expired_before.filter(|_| limit > start) {
            start = self.by_time(queue, rule, time)?;
            if start == queue.bounds.min && self.starts_in_future(queue) {
                start = queue.find_expired(time)?;
            }
            start = start.min(limit);
        }
        if let Some(max_bytes) = rule.max_bytes {
            let by_size = self.by_size(queue, max_bytes, limit)?;
            start = start.max(by_size);
            // The log forgets the sizes of what is deleted.
            self.size_from(queue, start.max(queue.local_start))?;
        }
        Ok(start)
    }

    fn starts_in_future<F: DiskFile>(&self, queue: &Queue<'_, '_, F>) -> bool {
        let local = self.oldest.get(&queue.id).filter(|it| it.0 == queue.bounds.min).map(|it| it.1);
        let first = queue.round.view.range(queue.id).map(|it| it.first_stored).or(local);
        first > Some(queue.round.rules.latest_plausible)
    }

    /// Any message that was stored before `time` shows that all before it have expired too.
    fn by_time<F: DiskFile>(
        &mut self,
        queue: &mut Queue<'_, '_, F>,
        rule: &QueueRule,
        time: i64,
    ) -> Result<QueueOffset> {
        let (id, start, from) = (queue.id, queue.bounds.min, queue.local_start);
        match queue.round.view.range(id) {
            Some(range) if range.first_stored >= time.saturating_sub(rule.slack_millis) => {
                return Ok(start);
            }
            Some(range) if range.last_stored >= time => {
                let reader = Reader::open_for(
                    &queue.round.view.archive,
                    queue.round.view.root,
                    (id, range.end),
                )?;
                if let Some(entry) = reader.seek(id, start, Seek::Time(time))? {
                    return Ok(entry.first.max(start));
                }
            }
            None if rule.has_class_time => return Ok(start),
            _ => {}
        }
        if from >= queue.bounds.next
            || self.oldest.get(&id).is_some_and(|it| it.0 == from && it.1 >= time)
        {
            return Ok(from);
        }
        let (first, stored) = queue.in_index(|scan| scan.first_stored_since(from, time))?;
        self.oldest.extend(stored.map(|stored| (id, (first, stored))));
        Ok(first)
    }

    /// The size of what the log alone has from `start` on. It reads only the entries that have come or
    /// gone since the last time.
    fn size_from<F: DiskFile>(
        &mut self,
        queue: &mut Queue<'_, '_, F>,
        start: QueueOffset,
    ) -> Result<u64> {
        let min = queue.round.view.snapshot.bounds.get(queue.id).unwrap_or_default().min;
        let known = self
            .sizes
            .remove(&queue.id)
            .filter(|it| min <= it.start && (it.start..=it.end).contains(&start));
        let mut size = known.unwrap_or(Size { start, end: start, bytes: 0 });
        if size.start < start {
            let (_, gone) = queue.in_index(|scan| scan.skip(size.start, (start, u64::MAX)))?;
            (size.start, size.bytes) = (start, size.bytes.saturating_sub(gone));
        }
        let end = queue.bounds.next;
        if size.end < end {
            let (end, added) = queue.in_index(|scan| scan.skip(size.end, (end, u64::MAX)))?;
            (size.end, size.bytes) = (end, size.bytes + added);
        }
        self.sizes.insert(queue.id, size);
        Ok(size.bytes)
    }

    /// As in Kafka, what stays is never less than `max_bytes`.
    fn by_size<F: DiskFile>(
        &mut self,
        queue: &mut Queue<'_, '_, F>,
        max_bytes: u64,
        limit: QueueOffset,
    ) -> Result<QueueOffset> {
        let (id, start, from) = (queue.id, queue.bounds.min, queue.local_start);
        let local = self.size_from(queue, from)?;
        let mut excess = local.saturating_sub(max_bytes);
        if let Some(range) = queue.round.view.range(id) {
            excess = (range.bytes + local).saturating_sub(max_bytes);
            if excess <= max_bytes / SIZE_SLACK_SHARE || limit <= start {
                return Ok(start);
            }
            let reader = Reader::open_for(
                &queue.round.view.archive,
                queue.round.view.root,
                (id, range.end),
            )?;
            // Until the root has followed a deletion, its size is too high.
            if reader.queue(id).range() != range {
                return Ok(start);
            }
            let skipped = reader.skip(id, start, (limit, excess))?;
            if skipped.next_stored.is_some() {
                return Ok(skipped.end);
            }
            excess -= skipped.bytes;
        }
        match excess > 0 && from < limit {
            true => Ok(queue.in_index(|scan| scan.skip(from, (limit, excess)))?.0),
            false => Ok(from.min(limit).max(start)),
        }
    }
}

/// Brings the root and the log's ranges in line: the root takes the starts that have risen, and the
/// log whatever a crash has kept from following its link.
pub(super) fn follow_starts<F: DiskFile>(round: &mut Round<'_, F>) -> Result<()> {
    if round.view.root.is_none() || round.is_moving() {
        return Ok(());
    }
    let reader = round.reader()?;
    let ranges = round.changed_ranges(&reader.root.queues);
    if !ranges.is_empty() {
        round.store(ArchiveRecord { base: round.view.root, ranges, ..Default::default() })?;
    }
    let pending = &round.view.snapshot.pending;
    let start_of = |(&queue, summary): (&QueueId, &QueueSummary)| match pending.archived.get(&queue)
    {
        _ if pending.dropped.contains(queue) => Some((queue, None)),
        Some(range) if range.start > summary.start && !summary.is_empty() => {
            Some((queue, Some(range.start)))
        }
        _ => None,
    };
    let risen = Vec::from_iter(reader.root.queues.iter().filter_map(start_of));
    let mut root = Root::clone(&reader.root);
    for &(queue, start) in &risen {
        round.owner.check_running()?;
        match raise_start(&reader, &mut root, queue, start) {
            // Damage in one queue must not keep the others' space.
            Err(error) if error.is_loss() => _ = round.report.error.get_or_insert(error),
            other => other?,
        }
    }
    if risen.is_empty() || root == *reader.root {
        return Ok(());
    }
    let mut edit = round.begin_edit()?;
    edit.root = root;
    round.commit(edit)
}

/// Without a start, the queue is dropped.
fn raise_start(
    reader: &Reader,
    root: &mut Root,
    queue: QueueId,
    start: Option<QueueOffset>,
) -> Result<()> {
    let old = reader.queue(queue);
    let (mut summary, mut lists) = (old.clone(), Vec::new());
    match start.filter(|&start| start < old.end) {
        None => {
            for found in reader.blocks(queue, old.start, |_| true) {
                lists.push(found?.list_id);
                lists.dedup();
            }
            (summary.start, summary.bytes, summary.compacted_bytes) = (old.end, 0, 0);
            summary.tombstones.clear();
        }
        Some(start) => {
            let boundary = old.compacted_to.clamp(old.start, start);
            let compacted = reader.skip(queue, old.start, (boundary, u64::MAX))?;
            let rest = reader.skip(queue, boundary, (start, u64::MAX))?;
            summary.bytes = old.bytes.saturating_sub(compacted.bytes + rest.bytes);
            summary.compacted_bytes = old.compacted_bytes.saturating_sub(compacted.bytes);
            (summary.start, summary.first_stored) =
                (start, rest.next_stored.unwrap_or(old.last_stored));
            lists = [compacted.lists, rest.lists].concat();
        }
    }
    lists.into_iter().for_each(|list| root.mark_for_merge(list));
    match start {
        Some(_) => root.queues.insert(queue, summary),
        None => root.queues.remove(&queue),
    };
    Ok(())
}
