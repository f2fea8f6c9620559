//! Which masters have written a log, and so how much of it two replicas share.
//!
//! An epoch has one writer and one run of frames. So of two logs that both have an epoch,
//! one's share of it is a prefix of the other's, and all before it is the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Position;

/// A replica that has missed more than this many starts of its master is copied afresh.
const KEPT_EPOCHS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u32,
    /// The end of the frame before its first.
    pub follows: Position,
    /// From its first frame's checksum, to tell apart two masters that took the same number.
    /// 0 if that frame was trimmed before this copy began.
    #[serde(rename = "mark")]
    pub fingerprint: u32,
}

#[derive(Default)]
pub(crate) struct Epochs(BTreeMap<u32, Epoch>);

impl Epochs {
    pub(crate) fn insert(&mut self, epoch: Epoch) {
        let known = self.0.entry(epoch.number).or_insert(epoch);
        if known.fingerprint == 0 {
            *known = epoch;
        }
        if self.0.len() > KEPT_EPOCHS {
            self.0.pop_first();
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Epoch> + ExactSizeIterator {
        self.0.values().copied()
    }
}

/// What one replica has of one log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochHistory {
    /// The start of the replica's oldest segment.
    pub start: Position,
    pub end: Position,
    /// The epochs in which the log was written, oldest first.
    pub epochs: Vec<Epoch>,
}

/// What a log must give up before it can go on as a copy of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alignment {
    /// From here on the log's frames are not the other's, and are set aside.
    pub cut: Option<Position>,
    /// What is left does not reach the other's oldest segment, or cannot be completed from it.
    /// It is deleted, and the copy begins again here.
    pub restart: Option<Position>,
}

impl EpochHistory {
    pub fn last_epoch(&self) -> u32 {
        self.epochs.last().map_or(0, |epoch| epoch.number)
    }

    /// Whether it has anything of worth that `other` lacks. What it has from an older epoch than
    /// the other's last, a later master has done without.
    pub fn is_ahead_of(&self, other: &Self) -> bool {
        self.start < self.end && (self.last_epoch(), self.end) > (other.last_epoch(), other.end)
    }

    /// Whether a peer's word makes sense.
    pub fn is_plausible(&self) -> bool {
        self.start <= self.end && self.end < Position::LIMIT && self.epochs.len() <= KEPT_EPOCHS
    }

    pub fn alignment_with(&self, source: &Self) -> Alignment {
        let shared = self.shared_with(source).unwrap_or(self.start).clamp(self.start, self.end);
        // A copy that began after a trim needs that trim, which a source with older segments may
        // never have made.
        let lacks_trim = self.epochs.first().is_some_and(|first| first.fingerprint == 0);
        let goes_on = match shared == self.start {
            _ if lacks_trim && source.start < self.start => false,
            true => shared == source.start && (shared == self.end || shared == Position(0)),
            false => shared >= source.start,
        };
        Alignment {
            cut: (shared < self.end).then_some(shared),
            restart: (!goes_on).then_some(source.start),
        }
    }

    fn shared_with(&self, other: &Self) -> Option<Position> {
        self.epochs.iter().enumerate().rev().find_map(|(index, own)| {
            let is_same = |theirs: &Epoch| {
                theirs.number == own.number
                    && (theirs.fingerprint == own.fingerprint
                        || theirs.fingerprint == 0
                        || own.fingerprint == 0)
            };
            let theirs = other.epochs.iter().position(is_same)?;
            Some(self.end_of(index).min(other.end_of(theirs)))
        })
    }

    fn end_of(&self, index: usize) -> Position {
        self.epochs.get(index + 1).map_or(self.end, |next| next.follows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each epoch is its number, where it follows, and its fingerprint.
    fn log(start: u64, end: u64, epochs: &[(u32, u64, u32)]) -> EpochHistory {
        let epoch =
            |&(number, at, fingerprint)| Epoch { number, follows: Position(at), fingerprint };
        let (start, end) = (Position(start), Position(end));
        EpochHistory { start, end, epochs: epochs.iter().map(epoch).collect() }
    }

    #[test]
    fn a_copy_gives_up_exactly_what_its_source_lacks() {
        let source = log(0, 900, &[(1, 0, 7), (3, 500, 9)]);
        let trimmed = EpochHistory { start: Position(600), ..source.clone() };
        for (own, source, cut, restart) in [
            (log(0, 0, &[]), &source, None, None),
            (log(0, 400, &[(1, 0, 7)]), &source, None, None),
            (log(0, 700, &[(1, 0, 7)]), &source, Some(500), None),
            (log(0, 800, &[(1, 0, 7), (2, 300, 5)]), &source, Some(300), None),
            (log(0, 950, &[(1, 0, 7), (3, 500, 9)]), &source, Some(900), None),
            // Another master took the same number.
            (log(0, 800, &[(1, 0, 7), (3, 500, 11)]), &source, Some(500), None),
            (log(0, 100, &[(2, 0, 5)]), &source, Some(0), None),
            (log(600, 800, &[(3, 600, 0)]), &trimmed, None, None),
            (log(600, 800, &[(3, 600, 0)]), &source, None, Some(0)),
            (log(600, 800, &[(1, 0, 7), (3, 500, 9)]), &source, None, None),
            (log(0, 0, &[]), &trimmed, None, Some(600)),
            (log(600, 600, &[]), &trimmed, None, None),
            (log(0, 400, &[(1, 0, 7)]), &trimmed, None, Some(600)),
            (log(0, 700, &[(1, 0, 7)]), &trimmed, Some(500), Some(600)),
            (log(600, 800, &[(1, 0, 7), (2, 300, 5)]), &source, Some(600), Some(0)),
        ] {
            let expected = Alignment { cut: cut.map(Position), restart: restart.map(Position) };
            assert_eq!(own.alignment_with(source), expected, "{own:?} after {source:?}");
        }
    }

    #[test]
    fn a_later_epoch_outweighs_length() {
        let (long, late) = (log(0, 900, &[(1, 0, 7)]), log(0, 600, &[(1, 0, 7), (2, 500, 9)]));
        assert!(late.is_ahead_of(&long) && !long.is_ahead_of(&late));
        assert!(long.is_ahead_of(&log(0, 800, &[(1, 0, 7)])) && !long.is_ahead_of(&long));
    }
}
