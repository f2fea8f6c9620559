//! Verifying a log's archive, and making one without what is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::salvage::Salvage;
use crate::archive::{
    Archive, ArchiveError, ArchiveLimits, Block, BlockRef, Edit, Kind, Link, List, ListId,
    ObjectName, Reader, Result, RootLink, Version,
};
use crate::archive_view::ArchiveRecord;
use crate::archived_range::ArchivedRange;
use crate::ids::{QueueId, QueueOffset};

pub(crate) type Losses = BTreeMap<QueueId, Vec<Range<QueueOffset>>>;

pub(crate) struct ArchiveCheck {
    /// What the log links to.
    link: Option<RootLink>,
    /// The root that is checked, which is another if that one is lost.
    reader: Reader,
    version: Version,
    ranges: BTreeMap<QueueId, ArchivedRange>,
    pub errors: Vec<ArchiveError>,
    bad_objects: BTreeSet<ObjectName>,
}

/// `None` for a loss, which is added to `errors`.
fn unless_lost<T>(outcome: Result<T>, errors: &mut Vec<ArchiveError>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_loss() => {
            errors.push(error);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The newest root that reads, and has no offset which the log has yet to use. A repair of the log may
/// have lost the link to it.
fn newest_root(
    archive: &Arc<Archive>,
    is_remote: bool,
    log: &Salvage,
) -> Result<Option<(RootLink, Reader)>> {
    let location = archive.location(is_remote)?;
    let names = location.list("", usize::MAX)?;
    for name in
        names.iter().rev().filter_map(|it| ObjectName::parse(it)).filter(|it| it.kind == Kind::Root)
    {
        let link =
            RootLink { object: Link::to(name, &location.get(name, None)?), is_remote, bytes: 0 };
        if let Some(reader) = unless_lost(Reader::open(archive, Some(link)), &mut Vec::new())?
            && reader
                .root
                .queues
                .iter()
                .all(|(&queue, it)| log.next_offset(queue).is_none_or(|next| it.end <= next))
        {
            return Ok(Some((link, reader)));
        }
    }
    Ok(None)
}

impl ArchiveCheck {
    /// Reads every object. `None` if the log has no archive.
    pub(crate) fn run(
        archive: &Arc<Archive>,
        log: &Salvage,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Option<Self>> {
        let link = RootLink::among(&log.rows);
        let ranges = BTreeMap::from_iter(log.archived().filter(|(_, range)| !range.is_empty()));
        if link.is_none() && ranges.is_empty() {
            return Ok(None);
        }
        let (mut errors, is_remote) =
            (Vec::new(), link.map_or(archive.bucket.is_some(), |it| it.is_remote));
        let mut found = link.zip(unless_lost(Reader::open(archive, link), &mut errors)?);
        let reaches = |reader: &Reader| {
            ranges.iter().try_for_each(|(&queue, it)| reader.check_reaches(queue, it.end))
        };
        errors.extend(found.as_ref().and_then(|(_, reader)| reaches(reader).err()));
        if link.is_none() {
            errors.push(ArchiveError::Missing(format!("its link in log {}", archive.log)));
        }
        if !errors.is_empty() {
            let is_usable = |(other, _): &(RootLink, _)| {
                link.is_none_or(|it| it.object.name != other.object.name)
            };
            found = newest_root(archive, is_remote, log)?.filter(is_usable).or(found);
        }
        let version = link
            .iter()
            .chain(found.as_ref().map(|it| &it.0))
            .map(RootLink::version)
            .max()
            .unwrap_or_default();
        let reader =
            found.map_or_else(|| Reader::empty(archive, is_remote), |(_, reader)| Ok(reader))?;
        let mut check =
            Self { link, reader, version, ranges, errors, bad_objects: BTreeSet::new() };
        let (root, mut done) = (Arc::clone(&check.reader.root), 0);
        for link in root.leaves() {
            check.verify(link)?;
        }
        for (_, list) in root.lists() {
            let found = unless_lost(check.reader.location.read_list(list.link), &mut check.errors)?;
            check.bad_objects.extend(found.is_none().then_some(list.link.name));
            for object in found.unwrap_or_default().objects {
                check.verify(object.link)?;
                done += u64::from(object.link.len);
                progress(done, root.bytes());
            }
        }
        Ok(Some(check))
    }

    fn verify(&mut self, link: Link) -> Result<()> {
        if !self.bad_objects.contains(&link.name)
            && unless_lost(self.reader.location.read_whole(link), &mut self.errors)?.is_none()
        {
            self.bad_objects.insert(link.name);
        }
        Ok(())
    }

    /// Uploads a root without what is lost, and with the intact blocks of damaged objects. Returns what
    /// the log must store, and the offsets that have no message.
    pub(crate) fn repair(&self, attempt: u32) -> Result<(ArchiveRecord, Losses)> {
        let (reader, is_bad) = (&self.reader, |link: Link| self.bad_objects.contains(&link.name));
        let version = Version { term: self.version.term + 1, sequence: self.version.sequence + 1 };
        let mut edit = Edit::new(reader, (version, attempt), ArchiveLimits::default(), true);
        edit.root.state.take_if(|link| is_bad(*link));
        edit.root.held.retain(|&(link, _)| !is_bad(link));
        for (&queue, range) in &self.ranges {
            let summary = edit.root.queues.entry(queue).or_default();
            summary.start = if summary.is_empty() { range.start } else { summary.start };
            summary.end = summary.end.max(range.end);
            summary.compactions = summary.compactions.max(range.compactions);
        }
        let summaries = edit.root.queues.values_mut();
        summaries.for_each(|it| {
            (it.bytes, it.compacted_bytes, it.compactions) = (0, 0, it.compactions.wrapping_add(1))
        });
        let (mut losses, mut reached) = (Losses::new(), BTreeMap::new());
        let mut last_key = (QueueId(0), QueueOffset::ZERO);
        for (id, link) in reader.root.lists() {
            let mut list = if is_bad(link.link) {
                List::default()
            } else {
                reader.location.read_list(link.link)?
            };
            if let ListId::Compacted(_) = id {
                let keys = std::mem::replace(&mut last_key, link.last_key)..link.last_key;
                for (&queue, it) in
                    edit.root.queues.range(keys.start.0..=keys.end.0).filter(|_| is_bad(link.link))
                {
                    let lost = (queue, it.start).max(keys.start).1
                        ..(queue, it.compacted_to).min(keys.end).1;
                    losses.entry(queue).or_default().push(lost);
                }
            }
            let is_changed =
                is_bad(link.link) || list.objects.iter().any(|object| is_bad(object.link));
            for block in std::mem::take(&mut list.blocks) {
                let Some(start) = edit.root.queues.get(&block.queue).map(|it| it.start_in(id))
                else {
                    continue;
                };
                let is_kept = !self.bad_objects.contains(&block.object);
                if block.end <= start {
                    continue;
                } else if is_kept {
                    edit.end_block(block.queue)?;
                    list.blocks.push(block);
                } else if !self.rewrite(&mut edit, &block, start)? {
                    if let ListId::Compacted(_) = id {
                        losses
                            .entry(block.queue)
                            .or_default()
                            .push(block.first.max(start)..block.end);
                    }
                    continue;
                }
                let summary = edit.root.queues.entry(block.queue).or_default();
                summary.bytes += u64::from(block.message_bytes);
                match id {
                    ListId::Compacted(_) => {
                        summary.compacted_bytes += u64::from(block.message_bytes)
                    }
                    ListId::Copied(_) => {
                        let before = reached.insert(block.queue, block.end).unwrap_or(start);
                        losses.entry(block.queue).or_default().push(before..block.first);
                    }
                }
            }
            if is_changed {
                edit.replace_list(id, list)?;
            }
        }
        for (&queue, summary) in &edit.root.queues {
            let before = reached.get(&queue).copied().unwrap_or(summary.dirty_start());
            let start = self.ranges.get(&queue).map_or(summary.end, |range| range.start);
            let lost = losses.entry(queue).or_default();
            lost.push(before..summary.end);
            lost.iter_mut().for_each(|range| range.start = range.start.max(start));
            lost.retain(|range| !range.is_empty());
        }
        losses.retain(|_, lost| !lost.is_empty());
        let ranges = edit.root.queues.iter().map(|(&queue, it)| (queue, it.range())).collect();
        let root = Some(edit.finish()?);
        Ok((ArchiveRecord { base: self.link, root, ranges, ..Default::default() }, losses))
    }

    /// Writes a block of a damaged object anew. False if it is damaged itself.
    fn rewrite(&self, edit: &mut Edit, listed: &BlockRef, start: QueueOffset) -> Result<bool> {
        let bytes =
            unless_lost(self.reader.location.read(listed.object, listed.part), &mut Vec::new())?;
        let Some(block) = bytes.and_then(|bytes| Block::decode(bytes, listed, start)) else {
            return Ok(false);
        };
        let entries = block.entries.iter().map(|entry| (*entry, block.bytes_of(entry)));
        edit.add((listed.queue, 0), entries).map(|()| true)
    }
}
