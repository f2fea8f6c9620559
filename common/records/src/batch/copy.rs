//! A copy: a batch from another cluster, which a mirror has stored at the offset that it had there.
//!
//! It says where its queue must end for it to be stored, so no copy can overtake one that was
//! refused. That is in the field for the leader's epoch, which the broker fills in afterwards.

use super::{Batch, stamp};

/// Stands for the gap before a queue's first batch, which may have any offset.
const FIRST: i32 = -1;
/// The most offsets that may lie between a queue's end and a copy.
pub const MAX_GAP: u64 = i32::MAX as u64;

/// Has a whole batch follow on a queue that ends at `end`. `None` is a queue that has had nothing.
///
/// # Panics
/// Unless the batch begins at the end, or at most [`MAX_GAP`] later.
pub fn place_after(batch: &mut [u8], base_offset: u64, end: Option<u64>) {
    let gap = |end| base_offset.checked_sub(end).and_then(|gap| i32::try_from(gap).ok());
    stamp(batch, base_offset, end.map_or(FIRST, |end| gap(end).expect("it follows the end")));
}

impl Batch<'_> {
    /// Whether this copy is for a queue that ends there. See [`place_after`].
    pub fn follows(&self, end: Option<u64>) -> bool {
        match u64::try_from(self.leader_epoch()) {
            Ok(gap) => self.base_offset().checked_sub(gap) == Some(end.unwrap_or(0)),
            Err(_) => self.leader_epoch() == FIRST && end.is_none(),
        }
    }
}
