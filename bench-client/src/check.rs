//! Compares what a queue delivered with what the broker acknowledged for it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::payload::{Body, Stamp};
use crate::ranges::Ranges;

/// How many messages had each fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    /// Acknowledged, but never delivered intact.
    pub lost: u64,
    /// Delivered with a changed body, or from the wrong queue.
    pub altered: u64,
    pub repeated: u64,
    /// Delivered after one that the same producer sent later to the same queue.
    pub reordered: u64,
    /// Refused, yet delivered.
    pub refused_but_stored: u64,
}

impl Faults {
    pub(crate) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub(crate) fn worst(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, both: fn(u64, u64) -> u64) -> Self {
        Self {
            lost: both(self.lost, other.lost),
            altered: both(self.altered, other.altered),
            repeated: both(self.repeated, other.repeated),
            reordered: both(self.reordered, other.reordered),
            refused_but_stored: both(self.refused_but_stored, other.refused_but_stored),
        }
    }
}

/// The broker's answers to one producer for one queue.
#[derive(Clone, Debug, Default)]
pub(crate) struct Receipts {
    pub acknowledged: Ranges,
    pub refused: Ranges,
    /// The queue offset after the last acknowledged message.
    pub end_offset: u64,
}

/// The receipts of a whole run, by queue and then by producer.
pub(crate) type ReceiptTable = Vec<Vec<Receipts>>;

pub(crate) struct QueueCheck {
    queue: u32,
    seen_by_producer: Vec<Ranges>,
    faults: Faults,
}

impl QueueCheck {
    pub fn new(queue: u32, producers: usize) -> Self {
        Self {
            queue,
            seen_by_producer: vec![Ranges::default(); producers],
            faults: Faults::default(),
        }
    }

    /// Gives the stamp of a message that is this run's, intact and new.
    pub fn on_message(&mut self, body: Body) -> Result<Option<Stamp>> {
        let found = match body {
            Body::OfAnotherRun => return Ok(None),
            Body::Intact(stamp) if stamp.queue == self.queue => {
                let seen = self.seen_by_producer.get_mut(stamp.producer as usize);
                seen.map(|seen| (stamp, seen))
            }
            _ => None,
        };
        let Some((stamp, seen)) = found else {
            self.faults.altered += 1;
            return Ok(None);
        };
        if stamp.sequence < seen.end() {
            if seen.contains(stamp.sequence) {
                self.faults.repeated += 1;
                return Ok(None);
            }
            self.faults.reordered += 1;
        }
        seen.insert(stamp.sequence..stamp.sequence + 1)?;
        Ok(Some(stamp))
    }

    pub fn has_seen_all(&self, receipts: &[Receipts]) -> bool {
        let mut pairs = receipts.iter().map(|r| &r.acknowledged).zip(&self.seen_by_producer);
        pairs.all(|(acknowledged, seen)| acknowledged.common(seen) == acknowledged.len())
    }

    /// Ends a reading of the whole queue, and gets ready for another.
    pub fn settle(&mut self, receipts: &[Receipts]) -> Faults {
        for (receipts, seen) in receipts.iter().zip(&mut self.seen_by_producer) {
            self.faults.lost += receipts.acknowledged.len() - receipts.acknowledged.common(seen);
            self.faults.refused_but_stored += receipts.refused.common(seen);
            seen.clear();
        }
        std::mem::take(&mut self.faults)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: Faults =
        Faults { lost: 0, altered: 0, repeated: 0, reordered: 0, refused_but_stored: 0 };

    fn message(producer: u32, queue: u32, sequence: u64) -> Body {
        Body::Intact(Stamp { producer, queue, sequence, due: 0 })
    }

    /// Producer 0 had 0 to 3 acknowledged and 4 refused; 5 was stored with a warning.
    fn faults(sequences: &[u64], then: impl IntoIterator<Item = Body>) -> Faults {
        let mut receipts = [Receipts::default(), Receipts::default()];
        receipts[0].acknowledged.insert(0..4).unwrap();
        receipts[0].refused.insert(4..5).unwrap();
        let mut check = QueueCheck::new(9, 2);
        for body in sequences.iter().map(|&n| message(0, 9, n)).chain(then) {
            check.on_message(body).unwrap();
        }
        check.settle(&receipts)
    }

    #[test]
    fn gaps_that_the_broker_announced_and_other_senders_are_no_fault() {
        assert_eq!(faults(&[0, 1, 2, 3], []), NONE);
        assert_eq!(faults(&[0, 1, 2, 3, 5], [message(1, 9, 0), Body::OfAnotherRun]), NONE);
    }

    #[test]
    fn catches_loss_at_the_start_in_the_middle_and_at_the_end() {
        for delivered in [[1, 2, 3], [0, 1, 3], [0, 1, 2]] {
            assert_eq!(faults(&delivered, []), Faults { lost: 1, ..NONE });
        }
        assert_eq!(faults(&[], []), Faults { lost: 4, ..NONE });
    }

    #[test]
    fn a_repeat_does_not_make_up_for_a_loss() {
        assert_eq!(faults(&[0, 1, 2, 3, 1], []), Faults { repeated: 1, ..NONE });
        assert_eq!(faults(&[0, 1, 1, 3], []), Faults { repeated: 1, lost: 1, ..NONE });
    }

    #[test]
    fn a_late_message_is_reordered_not_lost() {
        assert_eq!(faults(&[0, 2, 3, 1], []), Faults { reordered: 1, ..NONE });
    }

    #[test]
    fn catches_altered_and_misrouted_messages() {
        for last in [Body::Altered, message(0, 8, 3), message(2, 9, 3)] {
            assert_eq!(faults(&[0, 1, 2], [last]), Faults { altered: 1, lost: 1, ..NONE });
        }
    }

    #[test]
    fn catches_a_refused_message_that_was_stored() {
        assert_eq!(faults(&[0, 1, 2, 3, 4], []), Faults { refused_but_stored: 1, ..NONE });
    }
}
