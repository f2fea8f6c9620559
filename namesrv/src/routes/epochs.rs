//! The highest epoch that one broker name has registered, which fences its former masters.

/// A name has one store, but for mistakes and stores that were wiped.
const MAX_STORES: usize = 16;

/// Pairs of a store's id and its epoch, the most recently registered last.
#[derive(Debug, Default)]
pub(super) struct Epochs(Vec<(u64, i64)>);

impl Epochs {
    pub fn highest(&self, store_id: u64) -> Option<i64> {
        self.0.iter().find(|(id, _)| *id == store_id).map(|&(_, epoch)| epoch)
    }

    pub fn note(&mut self, store_id: u64, epoch: i64) {
        let highest = self.highest(store_id).map_or(epoch, |highest| highest.max(epoch));
        self.0.retain(|(id, _)| *id != store_id);
        if self.0.len() == MAX_STORES {
            self.0.remove(0);
        }
        self.0.push((store_id, highest));
    }
}
