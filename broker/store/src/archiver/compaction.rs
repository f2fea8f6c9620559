//! Compaction: removing the messages that a later one with the same key has replaced.
//!
//! As in Kafka, it maps the keys of the messages that are new since the last time, as many as fit, and
//! then rewrites the queue from its start up to there. That goes in order and in steps, so a tombstone
//! never goes before the values that it deletes. Offsets never change.
//!
//! It stops at the last stable offset, and removes aborted records and markers. No reader is told of
//! an aborted transaction whose marker is in the compacted part, so it needs no marker there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use ringmq_records::Record;
use ringmq_records::batch::{Batch, Retained};
use ringmq_records::compression::Inflater;
use ringmq_records::convert::compaction_key;
use ringmq_records::limits::MAX_INFLATED_BYTES;
use twox_hash::XxHash3_128;

use super::round::Round;
use super::rules::CompactionRule;
use crate::archive::{Block, Edit, Entry, Found, ListId, QueueSummary, Reader, Result, Seek};
use crate::disk::DiskFile;
use crate::ids::{QueueId, QueueOffset};
use crate::transaction_index::TransactionIndex;

/// How long a queue is left alone after a failure, or if too little of it is old enough.
const PAUSE: Duration = Duration::from_secs(10);
/// With more times of first compaction, the two nearest count as the later.
const MAX_TOMBSTONE_TIMES: usize = 16;
/// Reading a block costs at least as much as so many bytes do.
const LEAST_BLOCK_BYTES: u64 = 64 << 10;

pub(super) struct Compactor {
    /// For the hashes of keys, so that no producer can make two collide.
    seed: u64,
    current: Option<Compaction>,
    /// The queues take turns from this one on.
    next_queue: QueueId,
    paused: BTreeMap<QueueId, Instant>,
}

/// One queue's compaction, which may take many steps.
struct Compaction {
    queue: QueueId,
    /// The last offset of each key in `dirty_start..mapped_to`.
    keys: std::collections::HashMap<[u64; 2], QueueOffset, FixedState>,
    dirty_start: QueueOffset,
    mapped_to: QueueOffset,
    /// The mapping is done once it has got here.
    end: QueueOffset,
    /// The tombstones below this have been kept for long enough.
    tombstones_end: QueueOffset,
    /// How far the queue has been rewritten.
    next: QueueOffset,
}

/// What one step changes, all of which is in one list.
struct Step {
    edit: Edit,
    list: usize,
    replaced: BTreeSet<(QueueId, QueueOffset)>,
}

/// What reads and hashes the keys of a step's blocks.
struct Decoder<'a> {
    reader: &'a Reader,
    transactions: TransactionIndex,
    seed: u64,
    inflater: Inflater,
    /// What is left of the step.
    budget: u64,
    read_bytes: u64,
}

fn hash(seed: u64, key: &[u8]) -> [u64; 2] {
    let hash = XxHash3_128::oneshot_with_seed(seed, key);
    [hash as u64, (hash >> 64) as u64]
}

impl Decoder<'_> {
    fn read(&mut self, found: &Found, block_bytes: usize) -> Result<Block> {
        let bytes = u64::from(found.block.message_bytes);
        self.budget =
            self.budget.saturating_sub(bytes.max(LEAST_BLOCK_BYTES.min(block_bytes as u64)));
        self.reader.read(found)
    }

    /// Sets `out` to what is left of an entry, if that is part of it. `keep` is given the offset and the
    /// key of each record that has one, and whether it is a tombstone.
    #[inline]
    fn retain(
        &mut self,
        (found, entry, bytes): (&Found, &Entry, &[u8]),
        mut keep: impl FnMut(QueueOffset, [u64; 2], bool) -> bool,
        out: &mut Vec<u8>,
    ) -> Result<Retained> {
        let (seed, damage) = (self.seed, || self.reader.location.damage(found.block.object));
        if !entry.located.is_batch {
            let record = Record::parse(bytes).map_err(|_| damage())?;
            let is_kept = compaction_key(&record)
                .is_none_or(|key| keep(entry.first, hash(seed, &key), record.body().is_empty()));
            return Ok(if is_kept { Retained::All } else { Retained::None });
        }
        let batch = Batch::parse(bytes).map_err(|_| damage())?;
        if !self.transactions.is_committed(found.block.queue, &batch) {
            return Ok(Retained::None);
        }
        let plain = batch.inflate(&mut self.inflater, MAX_INFLATED_BYTES).map_err(|_| damage())?;
        let keep = |record: &ringmq_records::batch::BatchRecord<'_>| {
            let offset = entry.first.saturating_add(record.delta as u64);
            record.key.is_none_or(|key| keep(offset, hash(seed, key), record.value.is_none()))
        };
        batch.retain(plain, keep, out).map_err(|_| damage())
    }
}

impl Compactor {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, current: None, next_queue: QueueId(0), paused: BTreeMap::new() }
    }

    pub(super) fn run<F: DiskFile>(&mut self, round: &mut Round<'_, F>) -> Result<()> {
        let (rules, now) = (round.rules, round.now);
        self.paused.retain(|_, until| *until > now);
        let turns =
            rules.queues.range(self.next_queue..).chain(rules.queues.range(..self.next_queue));
        let turns = turns.filter_map(|(&queue, rule)| Some((queue, rule.compaction?)));
        let turns = Vec::from_iter(turns.filter(|(queue, _)| round.view.range(*queue).is_some()));
        // Its topic may have been deleted, or be compacted no more.
        let mut current =
            self.current.take().filter(|it| turns.first().is_some_and(|turn| turn.0 == it.queue));
        if turns.is_empty() {
            return Ok(());
        }
        let (reader, budget) = (&round.reader()?, round.limits().step_bytes);
        let mut decoder = Decoder {
            reader,
            transactions: round.view.snapshot.pending.transactions.clone(),
            seed: self.seed,
            inflater: Inflater::default(),
            budget,
            read_bytes: 0,
        };
        let mut step = None;
        for (queue, rule) in turns {
            self.next_queue = queue;
            // It stays paused if this fails, so that the other queues go on.
            if self.paused.insert(queue, now + PAUSE).is_some() && current.is_none() {
                continue;
            }
            let due = current
                .take()
                .map_or_else(|| Compaction::if_due(&decoder, queue, rule), |it| Ok(Due::Now(it)))?;
            let mut compaction = match due {
                Due::Now(compaction) => compaction,
                Due::TooYoung => continue,
                Due::No => {
                    self.paused.remove(&queue);
                    continue;
                }
            };
            let is_done = compaction.map_keys(round, &mut decoder)?
                && compaction.rewrite(round, &mut decoder, &mut step)?;
            self.paused.remove(&queue);
            round.report.has_more = true;
            if !is_done {
                current = Some(compaction);
                break;
            }
            self.next_queue = QueueId(queue.0.wrapping_add(1));
        }
        if let Some(Step { mut edit, list, replaced }) = step {
            let mut blocks = reader.list_to_edit(ListId::Compacted(list))?;
            blocks.blocks.retain(|block| !replaced.contains(&block.key()));
            edit.replace_list(ListId::Compacted(list), blocks)?;
            round.commit(edit)?;
        }
        round.report.compacted_bytes = decoder.read_bytes;
        self.current = current;
        Ok(())
    }
}

enum Due {
    Now(Compaction),
    /// Finding that out has taken reads.
    TooYoung,
    No,
}

impl Compaction {
    fn if_due(decoder: &Decoder<'_>, queue: QueueId, rule: CompactionRule) -> Result<Due> {
        let (reader, summary) = (decoder.reader, decoder.reader.queue(queue));
        let stable =
            decoder.transactions.first_open(queue).map_or(summary.end, |it| it.min(summary.end));
        let (dirty_start, compacted) = (summary.dirty_start(), summary.compacted_bytes);
        let kept = summary.tombstones.iter().position(|&(_, time)| time >= rule.tombstones_before);
        let has_old_tombstones = kept.unwrap_or(summary.tombstones.len()) > 0;
        let is_worth = |dirty: u64| {
            u128::from(dirty) * 1_000_000
                >= u128::from(dirty + compacted) * u128::from(rule.min_dirty_ppm)
                || summary.dirty_since < rule.overdue_before
        };
        let has_dirty = dirty_start < stable && summary.dirty_since < rule.compactable_before;
        let mut end = dirty_start;
        if has_dirty && (has_old_tombstones || is_worth(summary.bytes.saturating_sub(compacted))) {
            end = stable;
            if summary.last_stored >= rule.compactable_before {
                let young = reader.seek(queue, dirty_start, Seek::Time(rule.compactable_before))?;
                end = young.map_or(end, |entry| entry.first.clamp(dirty_start, stable));
                let dirty = reader.skip(queue, dirty_start, (end, u64::MAX))?.bytes;
                if !has_old_tombstones && (dirty == 0 || !is_worth(dirty)) {
                    return Ok(Due::TooYoung);
                }
            }
        } else if !has_old_tombstones {
            return Ok(Due::No);
        }
        Ok(Due::Now(Self {
            queue,
            keys: Default::default(),
            dirty_start,
            mapped_to: dirty_start,
            end,
            tombstones_end: kept.map_or(dirty_start, |at| summary.tombstones[at].0),
            next: summary.start,
        }))
    }

    /// True once all keys are mapped, or as many as fit.
    fn map_keys<F: DiskFile>(
        &mut self,
        round: &Round<'_, F>,
        decoder: &mut Decoder<'_>,
    ) -> Result<bool> {
        let (limits, mut unused) = (round.limits(), Vec::new());
        let mut blocks = decoder.reader.blocks(self.queue, self.mapped_to, |_| true);
        while self.mapped_to < self.end {
            let Some(found) = blocks.next().transpose()? else { break };
            if decoder.budget == 0 {
                return Ok(false);
            }
            round.owner.check_running()?;
            let block = decoder.read(&found, limits.block_bytes)?;
            for entry in block.entries_from(self.mapped_to) {
                let is_full = !self.keys.is_empty()
                    && self.keys.len() + entry.located.count as usize > limits.keys;
                if is_full || entry.first >= self.end {
                    self.end = if is_full { self.mapped_to.min(self.end) } else { self.end };
                    self.mapped_to = self.end;
                    return Ok(true);
                }
                let map = |offset, key, _| {
                    self.keys.insert(key, offset);
                    true
                };
                decoder.retain((&found, entry, block.bytes_of(entry)), map, &mut unused)?;
                self.mapped_to = entry.end();
            }
        }
        self.mapped_to = self.end;
        Ok(true)
    }

    /// True once the queue is rewritten up to the end of what is mapped.
    fn rewrite<F: DiskFile>(
        &mut self,
        round: &mut Round<'_, F>,
        decoder: &mut Decoder<'_>,
        step: &mut Option<Step>,
    ) -> Result<bool> {
        let (reader, queue, limits) = (decoder.reader, self.queue, round.limits());
        let group = round.rules.of(queue).group;
        // New blocks go where the queue's compacted ones end.
        let lists = &reader.root.compacted;
        let last =
            lists.partition_point(|it| it.last_key < (queue, reader.queue(queue).compacted_to));
        let last = last.min(lists.len().saturating_sub(1));
        let mut blocks = reader.blocks(queue, self.next, |_| true);
        loop {
            let found =
                blocks.next().transpose()?.filter(|it| it.block.first.max(it.start) < self.end);
            let list = match found.as_ref().map(|it| it.list_id) {
                Some(ListId::Compacted(list)) => list,
                Some(ListId::Copied(_)) => last,
                None => step.as_ref().map_or(last, |step| step.list),
            };
            if step
                .as_ref()
                .is_some_and(|step| step.list != list || decoder.budget == 0 && found.is_some())
            {
                return Ok(false);
            }
            let step = match step {
                Some(step) => step,
                None => {
                    step.insert(Step { edit: round.begin_edit()?, list, replaced: BTreeSet::new() })
                }
            };
            let Some(found) = found else {
                let Some(summary) = step.edit.root.queues.get_mut(&queue) else { return Ok(true) };
                summary.compacted_to = summary.compacted_to.max(self.end);
                summary.tombstones.retain(|&(first, _)| first >= self.tombstones_end);
                return Ok(true);
            };
            round.owner.check_running()?;
            let block = decoder.read(&found, limits.block_bytes)?;
            self.rewrite_block((&found, &block), (group, round.rules.unix_millis), decoder, step)?;
        }
    }

    fn rewrite_block(
        &mut self,
        (found, block): (&Found, &Block),
        (group, unix_millis): (u8, i64),
        decoder: &mut Decoder<'_>,
        step: &mut Step,
    ) -> Result<()> {
        let entries = &block.entries[..block.entries.partition_point(|it| it.first < self.end)];
        let (mut kept, mut batches, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        let (mut before, mut after, mut new_tombstone) = (0, 0, None);
        for entry in entries {
            // Kafka's consumers reach a queue's end only through a record or a marker that is there.
            let keep = |offset: QueueOffset, key, is_tombstone: bool| {
                let has_expired =
                    is_tombstone && offset < self.tombstones_end && offset + 1 < self.end;
                let is_kept =
                    !has_expired && self.keys.get(&key).is_none_or(|&last| last <= offset);
                if is_kept && is_tombstone && offset >= self.dirty_start {
                    new_tombstone.get_or_insert(offset);
                }
                is_kept
            };
            let (mut entry, bytes) = (*entry, block.bytes_of(entry));
            before += u64::from(entry.located.size);
            let is_last_marker = entry.end() >= self.end
                && entry.located.is_batch
                && Batch::parse(bytes).is_ok_and(|it| it.is_marker());
            let retained = match is_last_marker {
                true => Retained::All,
                false => decoder.retain((found, &entry, bytes), keep, &mut scratch)?,
            };
            match retained {
                Retained::None => continue,
                Retained::All => kept.push((entry, None)),
                Retained::Some { max_timestamp } => {
                    (entry.located.size, entry.located.max_timestamp) =
                        (scratch.len() as u32, max_timestamp);
                    kept.push((entry, Some(batches.len())));
                    batches.extend_from_slice(&scratch);
                }
            }
            after += u64::from(entry.located.size);
        }
        let has_removed = kept.len() < entries.len() || !batches.is_empty();
        let is_dirty = matches!(found.list_id, ListId::Copied(_));
        if is_dirty || has_removed || before < step.edit.limits.block_bytes as u64 / 4 {
            let with_bytes = |(entry, at): (Entry, Option<usize>)| match at {
                Some(at) => (entry, &batches[at..][..entry.located.size as usize]),
                None => (entry, block.bytes_of(&entry)),
            };
            step.edit.add((self.queue, group), kept.into_iter().map(with_bytes))?;
            step.replaced.extend((!is_dirty).then(|| found.block.key()));
        } else {
            step.edit.end_block(self.queue)?;
        }
        (self.next, decoder.read_bytes) =
            (found.block.end.min(self.end), decoder.read_bytes + before);
        if is_dirty {
            step.edit.root.mark_for_merge(found.list_id);
        }
        let Some(summary) = step.edit.root.queues.get_mut(&self.queue) else { return Ok(()) };
        summary.bytes = (summary.bytes + after).saturating_sub(before);
        summary.compacted_bytes =
            (summary.compacted_bytes + after).saturating_sub(if is_dirty { 0 } else { before });
        summary.compactions = summary.compactions.wrapping_add(has_removed.into());
        if is_dirty {
            summary.compacted_to = self.next;
            let next = block.entries.get(entries.len()).or(entries.last());
            summary.dirty_since = next.map_or(summary.dirty_since, |it| it.located.unix_millis);
        }
        new_tombstone.into_iter().for_each(|first| note_tombstones(summary, first, unix_millis));
        Ok(())
    }
}

fn note_tombstones(summary: &mut QueueSummary, first: QueueOffset, unix_millis: i64) {
    let times = &mut summary.tombstones;
    if times.last().is_none_or(|&(_, last)| last < unix_millis) {
        times.push((first, unix_millis));
    }
    if times.len() > MAX_TOMBSTONE_TIMES {
        // The time of the first is kept if it can be, or its tombstones might never be due.
        let span = |at: &usize| times[at + 1].1.saturating_sub(times[at - 1].1);
        let at = (1..times.len() - 1).min_by_key(span).expect("it has more than two");
        times[at].1 = times.remove(at + 1).1;
    }
}
