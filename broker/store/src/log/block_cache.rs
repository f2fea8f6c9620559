//! The blocks of the archive that a log's readers use, and the downloads that they wait for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::archive::{ArchiveError, Entry};
use crate::download::{CachedBlock, Downloaded, MAX_READ_AHEAD, Request, Want};
use crate::extent::Miss;
use crate::ids::{QueueId, QueueOffset};

/// The most downloads that one log has under way.
pub const MAX_DOWNLOADS: usize = 16;
const MAX_WAITING: usize = 16_384;
/// What a download is reckoned to bring.
const DOWNLOAD_BYTES: u64 = 1 << 20;
const BLOCK_OVERHEAD_BYTES: usize = 4096;
/// For so long a block is kept for a reader that is not through with it, whatever else waits.
const RESERVED_FOR: Duration = Duration::from_secs(2);
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// For so long an offset that was sought is kept, or the reason for a failure.
const ANSWERED_FOR: Duration = Duration::from_secs(1);
const WAIT_LIMIT: Duration = Duration::from_secs(10);
const RECHECK_AFTER: Duration = Duration::from_millis(100);
/// How many of the least recently used blocks are looked at for one that can go.
const EVICTION_CANDIDATES: usize = 256;

/// A queue, and the end of a block in it.
type Key = (QueueId, QueueOffset);

struct Slot<F> {
    block: Arc<CachedBlock<F>>,
    compactions: u32,
    used: (u64, Instant),
    is_read: bool,
    /// `None` once the blocks after it have been asked for.
    read_ahead: Option<usize>,
}

impl<F> Slot<F> {
    fn bytes(&self) -> u64 {
        let CachedBlock { message_bytes, entries, .. } = &*self.block;
        (message_bytes + entries.capacity() * size_of::<Entry>() + BLOCK_OVERHEAD_BYTES) as u64
    }
}

enum Progress {
    UnderWay,
    Answered(Instant, Result<Option<QueueOffset>, Arc<str>>),
}

pub(super) struct BlockCache<F> {
    pub limit: u64,
    bytes: u64,
    /// The part of `bytes` that no reader has come to the end of.
    unread_bytes: u64,
    blocks: BTreeMap<Key, Slot<F>>,
    by_use: BTreeMap<u64, Key>,
    uses: u64,
    requests: BTreeMap<(QueueId, Want), Progress>,
    waiting: VecDeque<(Request, Instant)>,
    downloads: usize,
    sweep_at: Option<Instant>,
    /// The queues whose readers should try again, until the owner asks.
    pub arrived: Vec<QueueId>,
    pub downloaded_bytes: u64,
    /// Why the last download has failed, if it has.
    pub failure: Option<(ArchiveError, Instant)>,
}

impl<F> BlockCache<F> {
    pub(super) fn new(limit: u64) -> Self {
        let (bytes, unread_bytes, blocks, by_use, uses, requests) = Default::default();
        let (waiting, downloads, sweep_at, arrived, downloaded_bytes, failure) = Default::default();
        Self {
            limit,
            bytes,
            unread_bytes,
            blocks,
            by_use,
            uses,
            requests,
            waiting,
            downloads,
            sweep_at,
            arrived,
            downloaded_bytes,
            failure,
        }
    }

    fn find(&self, queue: QueueId, offset: QueueOffset, compactions: u32) -> Option<Key> {
        let (&key, slot) = self.blocks.range((queue, offset.saturating_add(1))..).next()?;
        (key.0 == queue && slot.block.start <= offset && slot.compactions == compactions)
            .then_some(key)
    }

    /// The entry at or after `offset`, if its block is at hand. It asks for nothing.
    pub(super) fn peek(
        &self,
        queue: QueueId,
        offset: QueueOffset,
        compactions: u32,
    ) -> Option<Entry> {
        let block = &self.blocks[&self.find(queue, offset, compactions)?].block;
        block.entries_from(offset).first().copied()
    }

    /// The block for `offset`, which `request` asks for.
    pub(super) fn block(
        &mut self,
        request: Request,
        offset: QueueOffset,
        now: Instant,
    ) -> Result<Arc<CachedBlock<F>>, Miss<F>> {
        let Some(key) = self.find(request.queue, offset, request.range.compactions) else {
            return Err(self.ask(request, now).err().unwrap_or(Miss::Downloading));
        };
        let slot = self.blocks.get_mut(&key).expect("it was just found");
        self.by_use.remove(&slot.used.0);
        self.uses += 1;
        self.by_use.insert(self.uses, key);
        slot.used = (self.uses, now);
        Ok(Arc::clone(&slot.block))
    }

    /// Takes note that a reader of `block` has come to `offset`, and fetches ahead of it, up to `end`.
    pub(super) fn read_to(
        &mut self,
        request: Request,
        block: &CachedBlock<F>,
        (offset, end): (QueueOffset, QueueOffset),
        now: Instant,
    ) {
        let Some(slot) = self.blocks.get_mut(&(request.queue, block.end)) else { return };
        if offset >= block.end && !std::mem::replace(&mut slot.is_read, true) {
            self.unread_bytes -= slot.bytes();
        }
        // One who looks at a few messages is not taken for one who reads on.
        let is_reading_on = 2 * block.entries_from(offset).len() <= block.entries.len();
        let Some(count) = slot.read_ahead.take_if(|count| *count > 1 || is_reading_on) else {
            return;
        };
        for &next in block.following.iter().take(count).filter(|&&next| next < end) {
            let expected = (self.waiting.len() + self.downloads) as u64 * DOWNLOAD_BYTES;
            if self.unread_bytes + expected <= self.limit / 2
                && self.find(request.queue, next, request.range.compactions).is_none()
            {
                let read_ahead = (2 * count).min(MAX_READ_AHEAD);
                let _ = self.ask(Request { want: Want::Block(next), read_ahead, ..request }, now);
            }
        }
    }

    /// The answer to a [`Want::Seek`]. Any request is begun if it is new.
    pub(super) fn ask(
        &mut self,
        request: Request,
        now: Instant,
    ) -> Result<Option<QueueOffset>, Miss<F>> {
        let key = (request.queue, request.want);
        match self.requests.get(&key) {
            Some(Progress::Answered(at, answer)) if now < *at + ANSWERED_FOR => {
                answer.clone().map_err(Miss::Archive)
            }
            Some(Progress::UnderWay) => Err(Miss::Downloading),
            _ if self.waiting.len() >= MAX_WAITING => Err(Miss::Archive(crowded())),
            _ => {
                self.requests.insert(key, Progress::UnderWay);
                self.waiting.push_back((request, now));
                Err(Miss::Downloading)
            }
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.sweep_at
    }

    /// The next download to start, if there is room for what it brings.
    #[inline]
    pub(super) fn poll(&mut self, now: Instant) -> Option<Request> {
        if self.waiting.is_empty() && self.sweep_at.is_none_or(|at| now < at) {
            return None;
        }
        self.sweep(now);
        let is_wanted = !self.waiting.is_empty() && self.downloads < MAX_DOWNLOADS;
        let (request, _) =
            (is_wanted && self.make_room(now)).then(|| self.waiting.pop_front())??;
        self.downloads += 1;
        Some(request)
    }

    fn sweep(&mut self, now: Instant) {
        if self.sweep_at.is_some_and(|at| now < at) {
            self.sweep_at = self.sweep_at.min(Some(now + RECHECK_AFTER));
            return;
        }
        while let Some(&(request, _)) = self.waiting.front().filter(|it| it.1 + WAIT_LIMIT <= now) {
            self.waiting.pop_front();
            let why = self.failure.as_ref().map_or_else(crowded, |it| it.0.to_string().into());
            self.answer(&request, Err(why), now);
        }
        self.requests
            .retain(|_, it| !matches!(it, Progress::Answered(at, _) if *at + ANSWERED_FOR <= now));
        while self.evict(|slot| slot.used.1 + IDLE_LIMIT <= now) {}
        let pause = if self.waiting.is_empty() { ANSWERED_FOR } else { RECHECK_AFTER };
        self.sweep_at =
            (!self.blocks.is_empty() || !self.requests.is_empty()).then_some(now + pause);
    }

    fn make_room(&mut self, now: Instant) -> bool {
        let wanted = (self.downloads as u64 + 1) * DOWNLOAD_BYTES;
        while self.bytes + wanted > self.limit {
            if !self.evict(|slot| slot.is_read || slot.used.1 + RESERVED_FOR <= now) {
                return self.blocks.is_empty() && self.downloads == 0;
            }
        }
        true
    }

    /// A block that a response has yet to send stays, so that it is still counted.
    fn evict(&mut self, may_go: impl Fn(&Slot<F>) -> bool) -> bool {
        let can_go = |key: &Key| {
            let slot = &self.blocks[key];
            may_go(slot) && Arc::strong_count(&slot.block.file) == 1
        };
        let key = self.by_use.values().copied().take(EVICTION_CANDIDATES).find(can_go);
        key.inspect(|&key| self.remove(key)).is_some()
    }

    fn remove(&mut self, key: Key) {
        let Some(slot) = self.blocks.remove(&key) else { return };
        self.by_use.remove(&slot.used.0);
        self.bytes -= slot.bytes();
        self.unread_bytes -= if slot.is_read { 0 } else { slot.bytes() };
    }

    fn answer(
        &mut self,
        request: &Request,
        answer: Result<Option<QueueOffset>, Arc<str>>,
        now: Instant,
    ) {
        self.requests.insert((request.queue, request.want), Progress::Answered(now, answer));
        self.arrived.push(request.queue);
    }

    /// Takes a download's outcome. `None` is one that no longer counts, and is asked for again.
    pub(super) fn downloaded(
        &mut self,
        request: &Request,
        outcome: Option<Result<Downloaded<F>, ArchiveError>>,
        now: Instant,
    ) {
        self.downloads -= 1;
        self.sweep_at.get_or_insert(now + ANSWERED_FOR);
        match outcome {
            Some(Ok(Downloaded::Offset(offset))) => return self.answer(request, Ok(offset), now),
            Some(Ok(Downloaded::Block(block))) => self.insert(request, block, now),
            Some(Err(error)) => {
                if self.failure.is_none() {
                    tracing::error!("a reader cannot be served: {error}");
                }
                self.answer(request, Err(error.to_string().into()), now);
                return self.failure = Some((error, now));
            }
            None => {}
        }
        self.requests.remove(&(request.queue, request.want));
        self.arrived.push(request.queue);
    }

    fn insert(&mut self, request: &Request, block: CachedBlock<F>, now: Instant) {
        let key = (request.queue, block.end);
        // Blocks are cut anew as they are merged, and a look-up finds only the first that ends later.
        let covered = (request.queue, block.start.saturating_add(1))..=key;
        Vec::from_iter(self.blocks.range(covered).map(|it| *it.0))
            .into_iter()
            .for_each(|it| self.remove(it));
        self.failure.take_if(|(error, _)| !error.is_loss());
        self.downloaded_bytes += block.message_bytes as u64;
        self.uses += 1;
        let slot = Slot {
            block: Arc::new(block),
            compactions: request.range.compactions,
            used: (self.uses, now),
            is_read: false,
            read_ahead: Some(request.read_ahead),
        };
        (self.bytes, self.unread_bytes) =
            (self.bytes + slot.bytes(), self.unread_bytes + slot.bytes());
        self.by_use.insert(self.uses, key);
        self.blocks.insert(key, slot);
    }
}

fn crowded() -> Arc<str> {
    "too many readers are waiting for the archive; try again, or raise archiveCacheBytes".into()
}
