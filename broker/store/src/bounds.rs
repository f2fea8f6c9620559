//! The offsets that each queue holds.

use std::sync::Arc;

use imbl::OrdMap;

use crate::{QueueId, QueueOffset};

const IDS_IN_PAGE: u32 = 128;

/// A queue holds the offsets `min..next`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub min: QueueOffset,
    pub next: QueueOffset,
}

/// A map whose clones share all that has not changed.
///
/// The end of a span updates every busy queue at once. In pages, those share a walk of the tree.
#[derive(Clone, Default)]
pub(crate) struct QueueBounds {
    /// Each page is sorted, and not empty.
    pages: OrdMap<u32, Arc<Vec<(QueueId, Bounds)>>>,
    len: usize,
}

fn page_of(queue: QueueId) -> u32 {
    queue.0 / IDS_IN_PAGE
}

fn search(page: &[(QueueId, Bounds)], queue: QueueId) -> Result<usize, usize> {
    page.binary_search_by_key(&queue, |&(id, _)| id)
}

impl QueueBounds {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, queue: QueueId) -> Option<Bounds> {
        let page = self.pages.get(&page_of(queue))?;
        search(page, queue).ok().map(|at| page[at].1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (QueueId, Bounds)> {
        self.iter_from(QueueId(0))
    }

    /// The queues from `first` on, in order.
    pub(crate) fn iter_from(&self, first: QueueId) -> impl Iterator<Item = (QueueId, Bounds)> {
        self.pages.range(page_of(first)..).flat_map(move |(_, page)| {
            page[page.partition_point(|&(id, _)| id < first)..].iter().copied()
        })
    }

    /// Adds or replaces these, fastest if they are sorted.
    pub(crate) fn insert(&mut self, queues: &[(QueueId, Bounds)]) {
        for neighbours in queues.chunk_by(|a, b| page_of(a.0) == page_of(b.0)) {
            let page = Arc::make_mut(self.pages.entry(page_of(neighbours[0].0)).or_default());
            for &(queue, bounds) in neighbours {
                match search(page, queue) {
                    Ok(at) => page[at].1 = bounds,
                    Err(at) => {
                        page.insert(at, (queue, bounds));
                        self.len += 1;
                    }
                }
            }
        }
    }

    pub(crate) fn remove(&mut self, queue: QueueId) {
        let Some(page) = self.pages.get_mut(&page_of(queue)).map(Arc::make_mut) else {
            return;
        };
        if let Ok(at) = search(page, queue) {
            page.remove(at);
            page.shrink_to(2 * page.len());
            self.len -= 1;
        }
        if page.is_empty() {
            self.pages.remove(&page_of(queue));
        }
    }
}

impl FromIterator<(QueueId, Bounds)> for QueueBounds {
    fn from_iter<I: IntoIterator<Item = (QueueId, Bounds)>>(queues: I) -> Self {
        let mut bounds = Self::default();
        bounds.insert(&Vec::from_iter(queues));
        bounds
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn bounds(next: u64) -> Bounds {
        Bounds { min: QueueOffset::ZERO, next: QueueOffset(next) }
    }

    #[test]
    fn it_holds_what_a_plain_map_does_and_leaves_its_clones_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut plain) = (QueueBounds::default(), BTreeMap::new());
        for step in 0..2000 {
            let (earlier, plain_earlier) = (map.clone(), plain.clone());
            let [queue, other] = [(); 2].map(|()| QueueId(rng.u32(..60) * 37));
            if rng.bool() {
                map.insert(&[(queue, bounds(step))]);
                plain.insert(queue, bounds(step));
            } else {
                map.remove(queue);
                plain.remove(&queue);
            }
            assert!(earlier.iter().eq(plain_earlier));
            assert!(map.iter_from(other).eq(plain.range(other..).map(|(&id, &it)| (id, it))));
            assert_eq!((map.len(), map.get(other)), (plain.len(), plain.get(&other).copied()));
        }
    }

    #[test]
    fn a_change_after_a_clone_copies_one_page_whatever_the_size() {
        for count in [10_000, 100_000] {
            let mut map: QueueBounds = (0..count).map(|id| (QueueId(id), bounds(0))).collect();
            let earlier = map.clone();
            map.insert(&[(QueueId(5000), bounds(1)), (QueueId(5001), bounds(1))]);
            let pairs = map.pages.values().zip(earlier.pages.values());
            assert_eq!(pairs.filter(|(a, b)| !Arc::ptr_eq(a, b)).count(), 1);
        }
    }
}
