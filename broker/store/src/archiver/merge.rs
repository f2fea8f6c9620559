//! Giving space back: dropping dead blocks from their lists, and rewriting the objects that are mostly
//! dead or many and small.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::round::Round;
use crate::archive::{Block, BlockRef, Edit, ListId, ObjectName, Reader, Result};
use crate::disk::DiskFile;

/// How long a list is left alone after a failure, so that the others go on.
const PAUSE: Duration = Duration::from_secs(60);
const LISTS_IN_STEP: usize = 8;
/// An object with more blocks to be read is fetched in one piece.
const FEW_BLOCKS: usize = 4;

#[derive(Default)]
pub(super) struct Merger {
    paused: BTreeMap<ObjectName, Instant>,
}

impl Merger {
    pub(super) fn run<F: DiskFile>(&mut self, round: &mut Round<'_, F>) -> Result<()> {
        self.paused.retain(|_, until| *until > round.now);
        if round.view.root.is_none() {
            return Ok(());
        }
        let reader = round.reader()?;
        let due = reader
            .root
            .lists()
            .filter(|(_, it)| it.needs_merge && !self.paused.contains_key(&it.link.name));
        let due = Vec::from_iter(due.take(LISTS_IN_STEP));
        if due.is_empty() {
            return Ok(());
        }
        let (mut edit, mut budget) = (round.begin_edit()?, round.limits().buffer_bytes as u64);
        for (id, link) in due {
            let merged = merge(round, &reader, &mut edit, id, &mut budget);
            if merged.as_ref().is_err_and(|error| error.is_loss()) {
                self.paused.insert(link.link.name, round.now + PAUSE);
            }
            merged?;
            if budget == 0 {
                break;
            }
        }
        round.report.has_more = true;
        round.commit(edit)
    }
}

/// What it reads is in memory at once, and comes off `budget`.
fn merge<F: DiskFile>(
    round: &Round<'_, F>,
    reader: &Reader,
    edit: &mut Edit,
    id: ListId,
    budget: &mut u64,
) -> Result<()> {
    let mut list = reader.list_to_edit(id)?;
    let start = |block: &BlockRef| reader.root.queues.get(&block.queue).map(|it| it.start_in(id));
    list.blocks.retain(|block| start(block).is_some_and(|start| block.end > start));
    list.normalize();
    let mut read = BTreeMap::<_, Bytes>::new();
    for object in round.limits().objects_to_merge(&list) {
        if *budget == 0 {
            break;
        }
        round.owner.check_running()?;
        let blocks = Vec::from_iter(list.blocks.iter().filter(|it| it.object == object));
        let pieces = blocks.chunks(if blocks.len() <= FEW_BLOCKS { 1 } else { blocks.len() });
        for piece in pieces {
            let ranges = piece.iter().map(|it| it.part.range());
            let range =
                ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
            let bytes = reader.location.get(object, Some(range.clone()))?;
            *budget = budget.saturating_sub(range.end - range.start);
            for block in piece {
                let at = (u64::from(block.part.at) - range.start) as usize;
                let own =
                    bytes.get(at..at + block.part.len as usize).filter(|it| block.part.matches(it));
                read.insert(
                    block.key(),
                    bytes.slice_ref(own.ok_or_else(|| reader.location.damage(object))?),
                );
            }
        }
    }
    for listed in &list.blocks {
        let Some(bytes) = read.get(&listed.key()) else {
            edit.end_block(listed.queue)?;
            continue;
        };
        let block = Block::decode(bytes.clone(), listed, start(listed).unwrap_or_default());
        let block = block.ok_or_else(|| reader.location.damage(listed.object))?;
        let entries = block.entries.iter().map(|entry| (*entry, block.bytes_of(entry)));
        edit.add((listed.queue, round.rules.of(listed.queue).group), entries)?;
    }
    list.blocks.retain(|block| !read.contains_key(&block.key()));
    edit.replace_list(id, list)
}
