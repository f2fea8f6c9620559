//! Which segments to delete, and when to stop taking messages. It only decides.
//!
//! | Disk is past | Expired segments go | Unexpired ones go | Sends   |
//! |--------------|---------------------|-------------------|---------|
//! | no mark      | at `deleteWhen`     | never             | stored  |
//! | `early`      | at once             | never             | stored  |
//! | `forced`     | at once             | soonest to expire | stored  |
//! | `full`       | at once             | soonest to expire | refused |

use std::path::PathBuf;

use crate::{LogId, Position, SegmentSummary, Space};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Marks {
    /// Percentages of the disk in use.
    Used { early: u32, forced: u32, full: u32 },
    /// The free bytes below which the disk is full. The other marks are multiples of it.
    Free(u64),
}

/// A file system that holds logs or indexes.
#[derive(Clone, Debug)]
pub struct Volume {
    pub path: PathBuf,
    pub space: Space,
    /// Whether sends were refused for it last time.
    pub was_full: bool,
}

impl Marks {
    /// The bytes to free to get below the early, forced and full marks.
    fn excess(self, space: Space) -> [u64; 3] {
        match self {
            Self::Used { early, forced, full } => [early, forced, full].map(|percent| {
                let total = u128::from(space.used) + u128::from(space.available);
                space.used.saturating_sub((total * u128::from(percent) / 100) as u64)
            }),
            Self::Free(least) => [least.saturating_mul(3), least.saturating_add(least / 2), least]
                .map(|wanted| wanted.saturating_sub(space.available)),
        }
    }

    pub fn is_under_pressure(self, space: Space) -> bool {
        self.excess(space).iter().any(|&bytes| bytes > 0)
    }

    /// Why the volume takes no more messages, if it does not.
    pub fn refusal(self, volume: &Volume) -> Option<String> {
        let (path, [_, over_forced, over_full]) = (&volume.path, self.excess(volume.space));
        match self {
            // As in RocketMQ, a full disk stays so until it is back under the forced mark.
            Self::Used { forced, full, .. }
                if over_full > 0 || volume.was_full && over_forced > 0 =>
            {
                Some(format!(
                    "the disk of {path:?} is {}% full; sends stop above {full}% and resume at \
                     {forced}%, so free some space or lower fileReservedTime",
                    volume.space.used_percent()
                ))
            }
            Self::Free(least) if over_full > 0 => Some(format!(
                "the disk of {path:?} is full: {} MiB are free, and diskMinFreeBytes keeps {} MiB; \
                 free some space or lower fileReservedTime",
                volume.space.available / MIB,
                least / MIB
            )),
            _ => None,
        }
    }
}

/// What a storage class asks for at this moment.
#[derive(Clone, Debug)]
pub struct Rule {
    pub class: String,
    /// Messages stored before this time have expired.
    pub expired_before: i64,
    /// Whether this is one of the hours of `deleteWhen`.
    pub is_deletion_hour: bool,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct LogView {
    pub id: LogId,
    /// Its place in [`Policy::rules`]. The catalog has none.
    pub class: Option<usize>,
    /// Where its segments and its index are, as places in the volumes.
    pub volumes: [usize; 2],
    pub segments: Vec<SegmentSummary>,
}

/// What to tell one log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// For [`Log::trim`](crate::Log::trim).
    pub trim: Option<Position>,
    /// The trim takes messages that have not expired.
    pub forced: bool,
    /// For [`Log::roll`](crate::Log::roll).
    pub roll: Option<Position>,
    /// Why a limit in bytes keeps the log from taking messages.
    pub over_limit: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub marks: Marks,
    /// Whether unexpired messages may be deleted to make room.
    pub forcible: bool,
    pub max_bytes: Option<u64>,
    pub rules: Vec<Rule>,
}

impl SegmentSummary {
    fn freed(&self) -> u64 {
        self.bytes.saturating_sub(self.held)
    }
}

/// One log while its segments are being chosen.
struct Choice<'a> {
    log: &'a LogView,
    /// How many of its segments go, counting those already doomed.
    going: usize,
    order: Order,
}

impl Choice<'_> {
    /// The oldest segment that stays, unless it is the one being written, or its going would
    /// lead to nothing but moving held messages about.
    fn candidate(&self) -> Option<&SegmentSummary> {
        let (mut bytes, mut held) = (0, 0);
        let pays = |segment: &SegmentSummary| {
            (bytes, held) = (bytes + segment.bytes, held + segment.held);
            held <= bytes / 4 * 3
        };
        self.older().first().filter(|_| self.older().iter().any(pays))
    }

    /// The segments that stay, before the one being written.
    fn older(&self) -> &[SegmentSummary] {
        let segments = &self.log.segments;
        segments.get(self.going..segments.len().saturating_sub(1)).unwrap_or_default()
    }

    fn take(&mut self) {
        self.order.trim = self.candidate().map(|segment| segment.end);
        self.going += 1;
    }

    fn bytes_going(&self) -> u64 {
        self.log.segments[..self.going].iter().map(SegmentSummary::freed).sum()
    }

    fn bytes_staying(&self) -> u64 {
        self.log.segments[self.going..].iter().map(|segment| segment.bytes).sum()
    }

    fn expire(&mut self, before: i64) {
        while self.candidate().is_some_and(|s| s.stored.is_none_or(|(_, last)| last < before)) {
            self.take();
        }
        // A quiet log would otherwise keep its oldest messages until the segment fills.
        let has_expired = |s: &&SegmentSummary| s.stored.is_some_and(|(first, _)| first < before);
        self.order.roll = self.log.segments.last().filter(has_expired).map(|segment| segment.end);
    }
}

impl Policy {
    /// An order for each of `logs`, in the same sequence.
    pub fn plan(&self, logs: &[LogView], volumes: &[Volume]) -> Vec<Order> {
        let mut choices: Vec<_> = (logs.iter())
            .map(|log| {
                let going = log.segments.iter().take_while(|segment| segment.doomed).count();
                Choice { log, going, order: Order::default() }
            })
            .collect();
        for choice in &mut choices {
            let pressed = |&volume: &usize| self.marks.is_under_pressure(volumes[volume].space);
            let rule = choice.log.class.map(|class| &self.rules[class]);
            let due = rule.filter(|r| r.is_deletion_hour || choice.log.volumes.iter().any(pressed));
            // Segments that hold no messages go at any time.
            choice.expire(due.map_or(i64::MIN, |rule| rule.expired_before));
        }
        for (class, rule) in self.rules.iter().enumerate() {
            let key = format!("storageClass.{}.maxBytes", rule.class);
            self.limit(&mut choices, |log| log.class == Some(class), rule.max_bytes, &key);
        }
        self.limit(&mut choices, |log| log.class.is_some(), self.max_bytes, "maxStoreBytes");
        for (place, volume) in volumes.iter().enumerate().filter(|_| self.forcible) {
            let on_volume = |choice: &&mut Choice<'_>| choice.log.volumes.contains(&place);
            let mut group: Vec<_> = choices.iter_mut().filter(on_volume).collect();
            let going: u64 = group.iter().map(|choice| choice.bytes_going()).sum();
            self.force(&mut group, self.marks.excess(volume.space)[1].saturating_sub(going));
        }
        choices.into_iter().map(|choice| choice.order).collect()
    }

    fn limit(
        &self,
        choices: &mut [Choice<'_>],
        applies: impl Fn(&LogView) -> bool,
        max_bytes: Option<u64>,
        key: &str,
    ) {
        let mut group: Vec<_> = choices.iter_mut().filter(|choice| applies(choice.log)).collect();
        let held = |group: &[&mut Choice<'_>]| group.iter().map(|c| c.bytes_staying()).sum::<u64>();
        let Some(max) = max_bytes.filter(|&max| held(&group) > max) else {
            return;
        };
        for choice in &mut group {
            choice.expire(choice.log.class.map_or(i64::MIN, |c| self.rules[c].expired_before));
        }
        let held = held(&group);
        let mut remedy = "raise that, lower fileReservedTime, or set cleanFileForciblyEnable=true";
        let mut is_full = held > max;
        if self.forcible {
            let excess = self.force(&mut group, held.saturating_sub(max));
            is_full = excess > 0 && group.iter().any(|choice| !choice.older().is_empty());
            remedy = "raise that, since delayed and transactional messages are never deleted";
        }
        if is_full {
            let reason = format!(
                "the store is full: it holds {} MiB, and {key} allows {} MiB; {remedy}",
                held / MIB,
                max / MIB
            );
            group.iter_mut().for_each(|choice| choice.order.over_limit = Some(reason.clone()));
        }
    }

    /// Takes the segments among `group` that would expire first, until `bytes` are freed.
    /// Returns how many are still wanting.
    fn force(&self, group: &mut [&mut Choice<'_>], mut bytes: u64) -> u64 {
        let next_to_go = |choice: &Choice<'_>| {
            let segment = choice.candidate()?;
            let rule = choice.log.class.map(|class| &self.rules[class]);
            let time_left = (segment.stored.zip(rule))
                .map(|((_, last), rule)| last.saturating_sub(rule.expired_before));
            Some((time_left, segment.freed()))
        };
        while bytes > 0 {
            let candidates =
                group.iter_mut().filter_map(|choice| Some((next_to_go(choice)?, choice)));
            let Some(((_, size), first)) = candidates.min_by_key(|(order, _)| *order) else {
                break;
            };
            first.take();
            first.order.forced = true;
            bytes = bytes.saturating_sub(size);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROCKETMQ: Marks = Marks::Used { early: 75, forced: 85, full: 90 };

    /// Segments of 10 bytes, each with messages from one moment.
    fn log(id: u16, times: &[i64]) -> LogView {
        let segments = (1..).zip(times).map(|(n, &time)| SegmentSummary {
            end: Position(10 * n),
            bytes: 10,
            stored: Some((time, time)),
            held: 0,
            doomed: false,
        });
        LogView { id: LogId(id), class: Some(0), volumes: [0, 0], segments: segments.collect() }
    }

    fn volume(used: u64) -> Volume {
        Volume {
            path: "disk".into(),
            space: Space { used, available: 100 - used },
            was_full: false,
        }
    }

    fn policy(is_deletion_hour: bool) -> Policy {
        let rule =
            Rule { class: "default".into(), expired_before: 50, is_deletion_hour, max_bytes: None };
        Policy { marks: ROCKETMQ, forcible: true, max_bytes: None, rules: vec![rule] }
    }

    fn trims(policy: &Policy, logs: &[LogView], used: u64) -> Vec<Option<u64>> {
        policy.plan(logs, &[volume(used)]).iter().map(|order| order.trim.map(|at| at.0)).collect()
    }

    #[test]
    fn expired_segments_wait_for_their_hour_or_for_pressure() {
        let logs = [log(1, &[10, 20, 60, 70])];
        assert_eq!(trims(&policy(false), &logs, 75), [None]);
        assert_eq!(trims(&policy(false), &logs, 76), [Some(20)]);
        assert_eq!(trims(&policy(true), &logs, 10), [Some(20)]);
    }

    #[test]
    fn the_last_segment_is_rolled_rather_than_deleted() {
        let order = policy(true).plan(&[log(1, &[10, 20])], &[volume(10)]).remove(0);
        assert_eq!((order.trim, order.roll), (Some(Position(10)), Some(Position(20))));
    }

    #[test]
    fn force_takes_the_oldest_of_all_logs_and_no_more_than_it_must() {
        let mut logs = [log(1, &[60, 90, 99]), log(2, &[55, 70, 99])];
        assert_eq!(trims(&policy(false), &logs, 85), [None, None]);
        assert_eq!(trims(&policy(false), &logs, 86), [None, Some(10)]);
        assert_eq!(trims(&policy(false), &logs, 96), [Some(10), Some(10)]);
        assert_eq!(trims(&Policy { forcible: false, ..policy(false) }, &logs, 96), [None, None]);
        logs[1].segments[0].doomed = true;
        assert_eq!(trims(&policy(false), &logs, 86), [None, None]);
    }

    #[test]
    fn a_limit_in_bytes_deletes_or_refuses() {
        let logs = [log(1, &[60, 70, 80, 90])];
        let limited = Policy { max_bytes: Some(25), ..policy(false) };
        assert_eq!(trims(&limited, &logs, 10), [Some(20)]);
        let order = Policy { forcible: false, ..limited }.plan(&logs, &[volume(10)]).remove(0);
        assert!(order.trim.is_none() && order.over_limit.unwrap().contains("maxStoreBytes"));
    }

    #[test]
    fn held_messages_move_only_to_free_space_and_otherwise_stop_sends() {
        let limited = Policy { max_bytes: Some(35), ..policy(false) };
        let mut logs = [log(1, &[60, 70, 80, 90])];
        logs[0].segments[0].held = 10;
        assert_eq!(trims(&limited, &logs, 10), [Some(20)]);
        logs[0].segments.iter_mut().for_each(|segment| segment.held = 9);
        let order = limited.plan(&logs, &[volume(10)]).remove(0);
        assert!(order.trim.is_none() && order.over_limit.unwrap().contains("never deleted"));
    }

    #[test]
    fn a_full_disk_reopens_at_the_forced_mark() {
        let refuses =
            |used, was_full| ROCKETMQ.refusal(&Volume { was_full, ..volume(used) }).is_some();
        assert!(!refuses(90, false) && refuses(91, false));
        assert!(refuses(86, true) && !refuses(85, true));
    }

    #[test]
    fn free_bytes_ignore_the_percentage() {
        assert_eq!(Marks::Free(1).refusal(&volume(95)), None);
        assert!(!Marks::Free(1).is_under_pressure(volume(95).space));
        assert!(Marks::Free(6).refusal(&volume(95)).unwrap().contains("diskMinFreeBytes"));
    }
}
