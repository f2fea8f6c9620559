//! The aborted transactions of a log's queues, packed in pages at about 12 bytes each.
//!
//! They are kept for as long as their records, so there may be millions.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::OrdMap;

use crate::ids::{QueueId, QueueOffset};

/// A look-up decodes a page, and an abort encodes one.
const PAGE_LEN: usize = 64;

/// A queue, and the offset of an abort marker.
pub(crate) type AbortKey = (QueueId, QueueOffset);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer: i64,
    pub first: QueueOffset,
    pub(crate) marker: QueueOffset,
    /// The queue's last stable offset just after the marker. No later abort begins below it.
    pub(crate) stable: QueueOffset,
}

/// The producer, and three distances: from the last marker, back to `first`, and back to `stable`.
type Row = ([u8; 8], u64, u64, u64);

/// Some of a queue's aborted transactions in the order of their markers, and at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Page(Arc<[u8]>);

impl Page {
    /// `None` if there are none.
    pub(crate) fn of(all: impl IntoIterator<Item = AbortedTransaction>) -> Option<Self> {
        let (mut bytes, mut last) = (Vec::new(), 0);
        for AbortedTransaction { producer, first, marker: QueueOffset(marker), stable } in all {
            let after = marker - std::mem::replace(&mut last, marker);
            let row: Row = (producer.to_le_bytes(), after, marker - first.0, marker + 1 - stable.0);
            bytes = postcard::to_extend(&row, bytes).expect("a vector has room");
        }
        (!bytes.is_empty()).then(|| Self(bytes.into()))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let page = Self(bytes.into());
        let all = Vec::from_iter(page.iter());
        let is_sound = all.len() <= PAGE_LEN
            && all.is_sorted_by(|a, b| a.marker < b.marker)
            && Self::of(all).as_ref() == Some(&page);
        is_sound.then_some(page)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = AbortedTransaction> {
        let (mut rest, mut marker) = (self.bytes(), 0_u64);
        std::iter::from_fn(move || {
            let (producer, after, to_first, to_stable): Row;
            ((producer, after, to_first, to_stable), rest) =
                postcard::take_from_bytes(rest).ok()?;
            marker = marker.checked_add(after)?;
            Some(AbortedTransaction {
                producer: i64::from_le_bytes(producer),
                first: QueueOffset(marker.checked_sub(to_first)?),
                marker: QueueOffset(marker),
                stable: QueueOffset(marker.checked_add(1)?.checked_sub(to_stable)?),
            })
        })
    }

    fn first_marker(&self) -> QueueOffset {
        self.iter().next().expect("no page is empty").marker
    }
}

/// A clone shares the pages.
#[derive(Clone, Default)]
pub(crate) struct Aborted {
    /// By their last markers.
    pages: OrdMap<AbortKey, Page>,
    len: usize,
    bytes: usize,
}

impl Aborted {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// How many pages there are, and their bytes.
    pub(crate) fn size(&self) -> (usize, usize) {
        (self.pages.len(), self.bytes)
    }

    pub(crate) fn pages_from(&self, key: AbortKey) -> impl Iterator<Item = (&AbortKey, &Page)> {
        self.pages.range(key..)
    }

    fn of_queue(&self, (queue, from): AbortKey) -> impl Iterator<Item = (&AbortKey, &Page)> {
        self.pages.range((queue, from)..=(queue, QueueOffset(u64::MAX)))
    }

    /// Those of the key's queue whose markers are at its offset or later.
    pub(crate) fn iter_from(&self, key: AbortKey) -> impl Iterator<Item = AbortedTransaction> {
        self.of_queue(key).flat_map(|(_, page)| page.iter()).skip_while(move |it| it.marker < key.1)
    }

    /// These replace any with the same markers. A replica that was copied afresh may have missed
    /// the start of one, and learns it when a trim states it again.
    pub(crate) fn insert(
        &mut self,
        queue: QueueId,
        new: impl IntoIterator<Item = AbortedTransaction>,
    ) {
        let mut all = BTreeMap::from_iter(new.into_iter().map(|it| (it.marker, it)));
        let Some((&low, &high)) = all.keys().next().zip(all.keys().next_back()) else { return };
        let overlapping = self.of_queue((queue, low)).take_while(|it| it.1.first_marker() <= high);
        let mut joined = Vec::from_iter(overlapping.map(|(&key, _)| key));
        if joined.is_empty()
            && let Some((&key, earlier)) = self.pages.get_prev(&(queue, low))
            && key.0 == queue
            && earlier.iter().count() + all.len() <= PAGE_LEN
        {
            joined.push(key);
        }
        for key in joined {
            self.remove_page(key).iter().for_each(|it| _ = all.entry(it.marker).or_insert(it));
        }
        Vec::from_iter(all.into_values()).chunks(PAGE_LEN).for_each(|it| self.add_page(queue, it));
    }

    /// Forgets those whose markers lie below what `gone_below` gives for their queue.
    pub(crate) fn prune(&mut self, gone_below: impl Fn(QueueId) -> QueueOffset) {
        let mut from = Some(QueueId(0));
        while let Some((&key, page)) =
            from.and_then(|it| self.pages.get_next(&(it, QueueOffset::ZERO)))
        {
            let (queue, start) = (key.0, gone_below(key.0));
            if page.first_marker() < start {
                let page = self.remove_page(key);
                self.add_page(queue, &Vec::from_iter(page.iter().filter(|it| it.marker >= start)));
            } else {
                from = queue.0.checked_add(1).map(QueueId);
            }
        }
    }

    pub(crate) fn drop_queues(&mut self, queues: &RangeInclusive<QueueId>) {
        while let Some((&key, _)) = self.pages.get_next(&(*queues.start(), QueueOffset::ZERO))
            && queues.contains(&key.0)
        {
            self.remove_page(key);
        }
    }

    fn add_page(&mut self, queue: QueueId, all: &[AbortedTransaction]) {
        if let Some((page, last)) = Page::of(all.iter().copied()).zip(all.last()) {
            (self.len, self.bytes) = (self.len + all.len(), self.bytes + page.bytes().len());
            self.pages.insert((queue, last.marker), page);
        }
    }

    fn remove_page(&mut self, key: AbortKey) -> Page {
        let page = self.pages.remove(&key).expect("it has just been found");
        (self.len, self.bytes) = (self.len - page.iter().count(), self.bytes - page.bytes().len());
        page
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn aborted(marker: u64) -> AbortedTransaction {
        let rng = &mut fastrand::Rng::with_seed(marker);
        let [first, stable] = [(); 2].map(|()| QueueOffset(marker.saturating_sub(rng.u64(..100))));
        AbortedTransaction { producer: rng.i64(0..), first, marker: QueueOffset(marker), stable }
    }

    #[test]
    fn it_holds_what_a_plain_table_would() {
        for seed in 0..100 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (mut table, mut plain) = (Aborted::default(), BTreeMap::<AbortKey, _>::new());
            for _ in 0..200 {
                let (queue, at) = (QueueId(rng.u32(..3)), rng.u64(..3000));
                match rng.u32(..50) {
                    0 => {
                        table.drop_queues(&(queue..=queue));
                        plain.retain(|key, _| key.0 != queue);
                    }
                    1..3 => {
                        table.prune(|it| QueueOffset(if it == queue { at } else { 0 }));
                        plain.retain(|key, _| key.0 != queue || key.1.0 >= at);
                    }
                    _ => {
                        let (step, count) =
                            (rng.usize(1..9), [1, rng.usize(..=PAGE_LEN)][rng.usize(..2)]);
                        let producer = rng.i64(0..);
                        let new = (at..).step_by(step).take(count).map(aborted);
                        let new =
                            Vec::from_iter(new.map(|it| AbortedTransaction { producer, ..it }));
                        plain.extend(new.iter().map(|&it| ((queue, it.marker), it)));
                        table.insert(queue, new);
                    }
                }
                let from = (queue, QueueOffset(rng.u64(..3000)));
                let expected = plain.range(from..).filter(|it| it.0.0 == queue).map(|it| *it.1);
                assert!(
                    table.iter_from(from).eq(expected) && table.len() == plain.len(),
                    "seed {seed}"
                );
            }
            assert!(
                table.pages.values().all(|it| Page::decode(it.bytes()).is_some()),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn pages_fill_up_and_stay_full_when_they_are_stated_again() {
        let (mut table, queue) = (Aborted::default(), QueueId(1));
        (0..6400).for_each(|n| table.insert(queue, [aborted((1 << 40) + 11 * n)]));
        table.clone().pages.values().for_each(|page| table.insert(queue, page.iter()));
        assert_eq!((table.len(), table.size()), (6400, (100, 6400 * 11 + 100 * 5)));
    }

    #[test]
    fn a_damaged_page_is_refused_or_can_be_used() {
        let (rng, mut refused) = (&mut fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let (start, count) = (rng.u64(..u64::MAX - 100), rng.usize(1..5));
            let mut bytes = Page::of((start..).take(count).map(aborted)).unwrap().bytes().to_vec();
            let at = rng.usize(..bytes.len());
            if rng.bool() {
                bytes[at] = rng.u8(..)
            } else {
                bytes.truncate(at)
            }
            match Page::decode(&bytes) {
                Some(page) => Aborted::default().insert(QueueId(0), page.iter()),
                None => refused += 1,
            }
        }
        assert!((2500..5000).contains(&refused), "{refused}");
    }
}
