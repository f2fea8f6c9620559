//! Ranges of a file that are kept in memory, because the page cache lacks them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{PoisonError, RwLock};

use crate::Buffer;

pub(crate) struct Overlay {
    /// Each with its offset, in order.
    parts: RwLock<VecDeque<(u64, Buffer)>>,
    /// The offset of the first part, so that reads of older bytes take no lock.
    start: AtomicU64,
}

impl Overlay {
    pub(crate) fn new() -> Self {
        Self { parts: RwLock::default(), start: u64::MAX.into() }
    }

    pub(crate) fn push(&self, offset: u64, bytes: Buffer) {
        self.change(|parts| parts.push_back((offset, bytes)));
    }

    pub(crate) fn remove(&self, offset: u64) {
        self.change(|parts| {
            let index = parts.binary_search_by_key(&offset, |&(start, _)| start);
            index.into_iter().for_each(|index| drop(parts.remove(index)));
        });
    }

    fn change(&self, change: impl FnOnce(&mut VecDeque<(u64, Buffer)>)) {
        let mut parts = self.parts.write().unwrap_or_else(PoisonError::into_inner);
        change(&mut parts);
        self.start.store(parts.front().map_or(u64::MAX, |&(start, _)| start), Ordering::Release);
    }

    /// The bytes, if one part has them all.
    #[inline]
    pub(crate) fn get(&self, offset: u64, len: usize) -> Option<Buffer> {
        if offset < self.start.load(Ordering::Acquire) {
            return None;
        }
        let parts = self.parts.read().unwrap_or_else(PoisonError::into_inner);
        let index = parts.partition_point(|&(start, _)| start <= offset).checked_sub(1)?;
        let (start, bytes) = &parts[index];
        let from = usize::try_from(offset - start).ok()?;
        (from.checked_add(len)? <= bytes.len()).then(|| bytes.slice(from..from + len))
    }
}
