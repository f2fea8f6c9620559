//! Lists of a slab's slots, by key. A slot joins and leaves in constant time and, once the
//! tables have grown, with no allocation. A list is dropped with its last slot.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

#[derive(Clone, Copy)]
struct List {
    first: u32,
    len: u32,
}

/// The lists are circular, so the first slot's `previous` is the last.
#[derive(Clone, Copy, Default)]
struct Link {
    previous: u32,
    next: u32,
}

/// A slot is in one list at most.
pub(super) struct Lists<K> {
    lists: HashMap<K, List>,
    /// By slot.
    links: Vec<Link>,
}

impl<K> Default for Lists<K> {
    fn default() -> Self {
        Self { lists: HashMap::default(), links: Vec::new() }
    }
}

impl<K: Copy + Eq + Hash> Lists<K> {
    pub(super) fn push(&mut self, key: K, slot: u32) {
        if self.links.len() <= slot as usize {
            self.links.resize(slot as usize + 1, Link::default());
        }
        let list = self.lists.entry(key).or_insert(List { first: slot, len: 0 });
        let last = if list.len == 0 { slot } else { self.links[list.first as usize].previous };
        list.len += 1;
        self.links[slot as usize] = Link { previous: last, next: list.first };
        self.links[last as usize].next = slot;
        self.links[list.first as usize].previous = slot;
    }

    /// The slot must be in that list.
    pub(super) fn remove(&mut self, key: K, slot: u32) {
        let Entry::Occupied(mut entry) = self.lists.entry(key) else {
            unreachable!("a slot leaves only the list that it has joined");
        };
        let (list, Link { previous, next }) = (entry.get_mut(), self.links[slot as usize]);
        self.links[previous as usize].next = next;
        self.links[next as usize].previous = previous;
        list.len -= 1;
        if list.len == 0 {
            entry.remove();
        } else if list.first == slot {
            list.first = next;
        }
    }

    /// The oldest first.
    pub(super) fn get(&self, key: K) -> impl ExactSizeIterator<Item = u32> {
        let List { first: mut slot, len } =
            self.lists.get(&key).copied().unwrap_or(List { first: 0, len: 0 });
        (0..len).map(move |_| {
            let next = self.links[slot as usize].next;
            std::mem::replace(&mut slot, next)
        })
    }

    /// Each list's key and length.
    pub(super) fn lengths(&self) -> impl ExactSizeIterator<Item = (K, usize)> {
        self.lists.iter().map(|(&key, list)| (key, list.len as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_their_order_and_none_is_kept_empty() {
        let (mut rng, mut lists) = (fastrand::Rng::with_seed(1), Lists::default());
        let mut model: Vec<(u8, u32)> = Vec::new();
        for _ in 0..5000 {
            let (key, slot) = (rng.u8(..6), rng.u32(..16));
            match model.iter().position(|&(_, own)| own == slot) {
                Some(index) => lists.remove(model.remove(index).0, slot),
                None => {
                    lists.push(key, slot);
                    model.push((key, slot));
                }
            }
            let slots_of = |key| model.iter().filter(move |it| it.0 == key).map(|it| it.1);
            assert!((0..6).all(|key| lists.get(key).eq(slots_of(key))));
            let in_use = (0..6).filter(|&key| slots_of(key).next().is_some()).count();
            assert_eq!(lists.lengths().len(), in_use);
        }
    }
}
