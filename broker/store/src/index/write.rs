//! Turning a checkpoint into an index file. It blocks, so no data thread does it.

use std::io;
use std::sync::Arc;

use bytes::BufMut;

use super::header::Header;
use super::header::{IS_BATCH, Version};
use super::pages::{PageSalt, PageWriter};
use super::span::Key;
use super::{Checkpoint, IndexFile, TimerSummary};
use crate::disk::{ensure_folder, publish};
use crate::ids::IdMap;
use crate::log_dir::LogDir;
use crate::{Disk, DiskFile, FileUse, QueueId, QueueOffset, Result};

/// A stable counting sort of items by their group.
struct Grouping<T> {
    /// Where each group starts in `order`, and at last where the final one ends.
    starts: Vec<u32>,
    order: Vec<T>,
}

impl<T: Copy + Default> Grouping<T> {
    fn new(items: impl ExactSizeIterator<Item = (u32, T)> + Clone, group_count: u32) -> Self {
        let mut starts = vec![0; group_count as usize + 1];
        for (group, _) in items.clone() {
            starts[group as usize + 1] += 1;
        }
        for group in 0..group_count as usize {
            starts[group + 1] += starts[group];
        }
        let mut next = starts.clone();
        let mut order = vec![T::default(); items.len()];
        for (group, item) in items {
            order[next[group as usize] as usize] = item;
            next[group as usize] += 1;
        }
        Self { starts, order }
    }
}

impl Checkpoint {
    /// The log must already be synced up to the checkpoint.
    pub(crate) fn write<D: Disk>(&self, dir: &LogDir<D>) -> Result<IndexFile<D::File>> {
        let mut queues: Vec<_> = self.next_offsets().collect();
        queues.sort_unstable();
        let mut timers = self.span.timers.clone();
        timers.sort_unstable();
        let (span, has_dropped) = (&self.span, !self.snapshot.pending.dropped.is_empty());
        let timestamps = span.entries.iter().map(|entry| span.locate(entry).max_timestamp);
        let (version, max_timestamp) = match span.has_ranges() {
            true => (Version::Ranged, timestamps.max().unwrap_or(i64::MIN)),
            false if has_dropped => (Version::OmitsDropped, span.times.last),
            false => (Version::First, span.times.last),
        };
        let header = Header {
            log: dir.id,
            version,
            max_timestamp,
            follows: self.span.follows,
            start: self.span.start,
            tip: self.tip,
            times: self.span.times,
            metadata_bytes: self
                .snapshot
                .metadata()
                .map(|record| record.encoded_len() as u64)
                .sum(),
            queues: queues.len() as u32,
            last_queue: queues.last().map_or(QueueId(0), |&(queue, _)| queue),
            entries: self.span.entries.len() as u32,
            keys: self.span.keys.len() as u32,
            timers: TimerSummary::of(&timers),
        };
        let salt = PageSalt { salt: dir.salt, start: header.start };
        let path = dir.index_path(header.start);
        // Indexes may be deleted at any time, and their folder with them.
        ensure_folder(&dir.disk, &dir.index_folder)?;
        let file = publish(&dir.disk, &path, header.file_size(), FileUse::Other, |file| {
            let mut writer = PageWriter::new(file, salt);
            writer.add(|out| header.encode(out))?;
            self.snapshot.metadata().try_for_each(|record| writer.add(|out| record.encode(out)))?;
            let indexes = self.write_queues(&queues, &mut writer)?;
            self.write_keys(&header, &indexes, &mut writer)?;
            timers
                .iter()
                .try_for_each(|timer| writer.add(|out| timer.encode(header.start, out)))?;
            writer.finish()
        })?;
        Ok(IndexFile { header, file: Arc::new(file), salt })
    }

    /// Writes the directory and the entries. Returns where each entry of the span went.
    fn write_queues(
        &self,
        queues: &[(QueueId, QueueOffset)],
        writer: &mut PageWriter<'_, impl DiskFile>,
    ) -> io::Result<Vec<u32>> {
        let entries = &self.span.entries;
        let row_of: IdMap<_, _> = queues.iter().map(|&(queue, _)| queue).zip(0..).collect();
        let mut rows = Vec::with_capacity(entries.len());
        for run in entries.chunk_by(|a, b| a.queue == b.queue) {
            rows.resize(rows.len() + run.len(), row_of[&run[0].queue]);
        }
        let by_queue =
            Grouping::new(rows.iter().copied().zip(0..rows.len() as u32), queues.len() as u32);
        let is_ranged = self.span.has_ranges();
        let entries_of = |ends: &[u32]| {
            let numbers = by_queue.order[ends[0] as usize..ends[1] as usize].iter();
            numbers.map(|&number| self.span.locate(&entries[number as usize]))
        };
        let offsets_of = |ends: &[u32]| match is_ranged {
            true => entries_of(ends).map(|it| u64::from(it.count)).sum(),
            false => u64::from(ends[1] - ends[0]),
        };
        for (&(queue, next), ends) in queues.iter().zip(by_queue.starts.windows(2)) {
            let offsets = offsets_of(ends);
            writer.add(|out| {
                out.put_u32_le(queue.0);
                out.put_u64_le(next.0 - offsets);
                out.put_u32_le(ends[1] - ends[0]);
                out.put_u32_le(ends[0]);
                if is_ranged {
                    out.put_u64_le(offsets);
                    out.put_i64_le(
                        entries_of(ends).map(|it| it.max_timestamp).max().unwrap_or(i64::MIN),
                    );
                }
            })?;
        }
        for (&(_, next), ends) in queues.iter().zip(by_queue.starts.windows(2)) {
            let mut offset = next.0 - offsets_of(ends);
            for entry in entries_of(ends) {
                let (at, millis) =
                    ((entry.position - self.span.start) as u32, entry.unix_millis as u64);
                let words =
                    [at, entry.size, entry.tag as u32, millis as u32, (millis >> 32) as u32];
                writer.add(|out| {
                    out.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
                    if is_ranged {
                        out.put_u64_le(offset);
                        out.put_u32_le(entry.count | if entry.is_batch { IS_BATCH } else { 0 });
                        out.put_i64_le(entry.max_timestamp);
                    }
                })?;
                offset += u64::from(entry.count);
            }
        }
        let mut indexes = rows;
        (0..).zip(&by_queue.order).for_each(|(index, &number)| indexes[number as usize] = index);
        Ok(indexes)
    }

    fn write_keys(
        &self,
        header: &Header,
        indexes: &[u32],
        writer: &mut PageWriter<'_, impl DiskFile>,
    ) -> io::Result<()> {
        let keys = &self.span.keys;
        let bucketed =
            |&Key { hash, entry }| (header.bucket_of(hash), [hash, indexes[entry as usize]]);
        let by_bucket = Grouping::new(keys.iter().map(bucketed), header.buckets());
        by_bucket.starts.iter().try_for_each(|&start| writer.add(|out| out.put_u32_le(start)))?;
        by_bucket.order.iter().try_for_each(|words| {
            writer.add(|out| out.extend_from_slice(words.map(u32::to_le_bytes).as_flattened()))
        })
    }
}
