//! Which segments to delete, and when to stop taking messages. It only decides.
//!
//! | Disk is past | Expired segments go | Unexpired ones go          | Sends   |
//! |--------------|---------------------|----------------------------|---------|
//! | no threshold | at `deleteWhen`     | never                      | stored  |
//! | `early`      | at once             | never                      | stored  |
//! | `forced`     | at once             | only if the user has asked | stored  |
//! | `full`       | at once             | only if the user has asked | refused |

mod clock;
mod thresholds;

pub use clock::ClockHistory;
pub use thresholds::{DiskThresholds, Volume};

use crate::{LogId, Position, SegmentSummary};

const MIB: u64 = 1 << 20;

/// What a storage class asks for at this moment.
#[derive(Clone, Debug)]
pub struct ClassPolicy {
    pub class: String,
    /// Messages stored before this time have expired. See [`ClockHistory::earliest_reading`].
    pub expired_before: i64,
    /// Whether this is one of the hours of `deleteWhen`.
    pub is_deletion_hour: bool,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct LogView {
    pub id: LogId,
    /// The index of the log's class in [`Policy::rules`]. The catalog has none.
    pub class: Option<usize>,
    /// The indexes of the volumes that hold the log's segments and its index files.
    pub volumes: [usize; 2],
    pub segments: Vec<SegmentSummary>,
    /// Nothing has been stored below this for a whole retention period, whatever the times say.
    pub expired_below: Position,
    /// What its archive takes on the disk, which counts towards limits and which no trim frees.
    pub archived_bytes: u64,
    /// Its oldest segment cannot go, since the archive does not take what must be kept.
    pub is_held_back: bool,
}

impl LogView {
    /// The space that delivering its timers and transactions will add. Each is copied, and its
    /// original stays for as long as any message or pending timer before it does.
    pub fn bytes_to_deliver(&self) -> u64 {
        let (mut bytes, mut is_behind_messages) = (0, false);
        let (mut largest_pair, mut held_by_neighbour) = (0, 0);
        // Timers that are sent in order of time still overlap those of the segment before.
        let (mut last_due_before, mut last_due_of_neighbour) = (None, None);
        for segment in self.segments.iter().filter(|segment| !segment.is_being_deleted) {
            is_behind_messages |= segment.has_messages;
            let is_behind_timers =
                segment.due.is_some_and(|(first, _)| Some(first) < last_due_before);
            if is_behind_messages || is_behind_timers {
                bytes += segment.held;
            } else {
                // Two neighbours may be delivered before the first of them can go.
                largest_pair = largest_pair.max(held_by_neighbour + segment.held);
                held_by_neighbour = segment.held;
            }
            last_due_before = last_due_before.max(last_due_of_neighbour);
            last_due_of_neighbour = segment.due.map(|(_, last)| last);
        }
        bytes + largest_pair
    }
}

/// What to tell one log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Action {
    /// The position to give to [`Log::trim`](crate::Log::trim).
    pub trim: Option<Position>,
    /// The trim takes messages that have not expired.
    pub forced: bool,
    /// The position to give to [`Log::roll`](crate::Log::roll).
    pub roll: Option<Position>,
    /// Why a limit in bytes keeps the log from taking messages.
    pub over_limit: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub thresholds: DiskThresholds,
    /// Whether unexpired messages are deleted to keep a disk below its `forced` threshold.
    pub deletes_for_disk: bool,
    /// Whether they are deleted to keep to a limit in bytes.
    pub deletes_for_limit: bool,
    /// A later store time than this is from a clock that was ahead.
    pub latest_plausible: i64,
    pub max_bytes: Option<u64>,
    pub rules: Vec<ClassPolicy>,
}

impl SegmentSummary {
    fn freed(&self) -> u64 {
        self.bytes.saturating_sub(self.held)
    }
}

/// One log while its segments are being chosen.
struct Choice<'a> {
    log: &'a LogView,
    /// How many of the log's segments go, counting those that are being deleted already.
    going: usize,
    latest_plausible: i64,
    order: Action,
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
        let segments = self.log.segments[self.going..].iter().map(|segment| segment.bytes);
        segments.sum::<u64>() + self.log.archived_bytes
    }

    /// Takes the segments that hold nothing, and those that have expired by a `rule` that is due.
    /// If space `is_short`, the originals of timers and transactions are not kept for look-ups.
    fn expire(&mut self, rule: Option<&ClassPolicy>, is_short: bool) {
        while let Some(oldest) = self.candidate()
            && (oldest.stored.is_none()
                || is_short && !oldest.has_messages && oldest.due.is_none()
                || rule.is_some_and(|rule| self.has_expired(oldest, rule)))
        {
            self.take();
        }
        // A quiet log would otherwise keep its oldest messages until the segment fills.
        let should_end = |segment: &&SegmentSummary| {
            segment.stored.zip(rule).is_some_and(|((first, _), rule)| {
                first < rule.expired_before || first > self.latest_plausible
            })
        };
        self.order.roll = self.log.segments.last().filter(should_end).map(|segment| segment.end);
    }

    /// A segment with a time in the future is as old as the next that has none, or older.
    fn has_expired(&self, oldest: &SegmentSummary, rule: &ClassPolicy) -> bool {
        let mut times = self.older().iter().filter_map(|it| it.stored).map(|(_, last)| last);
        let plausible = times.find(|&last| last <= self.latest_plausible);
        oldest.end <= self.log.expired_below
            || plausible.is_some_and(|last| last < rule.expired_before)
    }
}

impl Policy {
    /// An order for each of `logs`, in the same sequence.
    pub fn plan(&self, logs: &[LogView], volumes: &[Volume]) -> Vec<Action> {
        let mut choices: Vec<_> = (logs.iter())
            .map(|log| {
                let going =
                    log.segments.iter().take_while(|segment| segment.is_being_deleted).count();
                Choice {
                    log,
                    going,
                    latest_plausible: self.latest_plausible,
                    order: Action::default(),
                }
            })
            .collect();
        for choice in &mut choices {
            let pressed = |&volume: &usize| self.thresholds.is_under_pressure(&volumes[volume]);
            let is_pressed = choice.log.volumes.iter().any(pressed);
            let due = self.rule_of(choice.log).filter(|rule| rule.is_deletion_hour || is_pressed);
            choice.expire(due, is_pressed);
        }
        for (class, rule) in self.rules.iter().enumerate() {
            let key = format!("storageClass.{}.maxBytes", rule.class);
            self.limit(&mut choices, |log| log.class == Some(class), rule.max_bytes, &key);
        }
        self.limit(&mut choices, |log| log.class.is_some(), self.max_bytes, "maxStoreBytes");
        for (index, volume) in volumes.iter().enumerate().filter(|_| self.deletes_for_disk) {
            let on_volume = |choice: &&mut Choice<'_>| choice.log.volumes.contains(&index);
            let mut group: Vec<_> = choices.iter_mut().filter(on_volume).collect();
            let going: u64 = group.iter().map(|choice| choice.bytes_going()).sum();
            self.force(&mut group, self.thresholds.over_forced(volume.space).saturating_sub(going));
        }
        choices.into_iter().map(|choice| choice.order).collect()
    }

    fn rule_of(&self, log: &LogView) -> Option<&ClassPolicy> {
        log.class.map(|class| &self.rules[class])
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
            choice.expire(self.rule_of(choice.log), true);
        }
        let held = held(&group);
        let mut remedy = "raise that, lower fileReservedTime, or set cleanFileForciblyEnable=true";
        let mut is_full = held > max;
        if self.deletes_for_limit {
            let excess = self.force(&mut group, held.saturating_sub(max));
            let is_kept = |choice: &&mut Choice<'_>| choice.log.archived_bytes > 0;
            is_full = excess > 0 && group.iter().any(|it| !it.older().is_empty() || is_kept(it));
            remedy = match group.iter().any(|it| is_kept(it) || it.log.is_held_back) {
                true => "raise that, or lower a topic's own retention; see also `ringmq doctor`",
                false => "raise that, since delayed and transactional messages are never deleted",
            };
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
            let segment = choice.candidate().filter(|_| !choice.log.is_held_back)?;
            let time_left = (segment.stored.zip(self.rule_of(choice.log)))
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

    use crate::Space;

    const ROCKETMQ: DiskThresholds = DiskThresholds::Used { early: 75, forced: 85, full: Some(90) };

    /// Segments of 10 bytes, each with messages from one moment.
    fn log(id: u16, times: &[i64]) -> LogView {
        let segments = (1..).zip(times).map(|(n, &time)| SegmentSummary {
            end: Position(10 * n),
            bytes: 10,
            stored: Some((time, time)),
            has_messages: true,
            due: None,
            held: 0,
            is_being_deleted: false,
        });
        let (segments, expired_below) = (segments.collect(), Position(0));
        LogView {
            id: LogId(id),
            class: Some(0),
            volumes: [0, 0],
            segments,
            expired_below,
            archived_bytes: 0,
            is_held_back: false,
        }
    }

    fn volume(used: u64) -> Volume {
        Volume::new("disk".into(), Space { used, available: 100 - used })
    }

    fn policy(is_deletion_hour: bool) -> Policy {
        let rule = ClassPolicy {
            class: "default".into(),
            expired_before: 50,
            is_deletion_hour,
            max_bytes: None,
        };
        Policy {
            thresholds: ROCKETMQ,
            deletes_for_disk: true,
            deletes_for_limit: true,
            latest_plausible: 100,
            max_bytes: None,
            rules: vec![rule],
        }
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
        assert_eq!(
            trims(&Policy { deletes_for_disk: false, ..policy(false) }, &logs, 96),
            [None, None]
        );
        logs[1].segments[0].is_being_deleted = true;
        assert_eq!(trims(&policy(false), &logs, 86), [None, None]);
    }

    #[test]
    fn a_limit_in_bytes_deletes_or_refuses() {
        let logs = [log(1, &[60, 70, 80, 90])];
        let limited = Policy { max_bytes: Some(25), ..policy(false) };
        assert_eq!(trims(&limited, &logs, 10), [Some(20)]);
        let order =
            Policy { deletes_for_limit: false, ..limited }.plan(&logs, &[volume(10)]).remove(0);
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
    fn a_time_in_the_future_does_not_stop_retention() {
        assert_eq!(trims(&policy(true), &[log(1, &[10, 9999, 20, 60, 70])], 10), [Some(30)]);
        let mut logs = [log(1, &[10, 9999, 60, 70])];
        assert_eq!(trims(&policy(true), &logs, 10), [Some(10)]);
        logs[0].expired_below = Position(20);
        assert_eq!(trims(&policy(true), &logs, 10), [Some(20)]);
        let order = policy(true).plan(&[log(1, &[9999])], &[volume(10)]).remove(0);
        assert_eq!(order.roll, Some(Position(10)));
    }

    #[test]
    fn timers_take_their_space_twice_unless_they_are_stored_in_order_of_time() {
        let to_deliver = |times: [(i64, i64); 4]| {
            let mut log = log(1, &[60, 70, 80, 90]);
            for (segment, due) in log.segments.iter_mut().zip(times) {
                (segment.has_messages, segment.held, segment.due) = (false, 10, Some(due));
            }
            log.bytes_to_deliver()
        };
        assert_eq!(to_deliver([(1, 5), (4, 9), (9, 12), (11, 20)]), 20);
        assert_eq!(to_deliver([(7, 7); 4]), 20);
        assert_eq!(to_deliver([(1, 20); 4]), 40);
        assert_eq!(to_deliver([(1, 999), (4, 9), (9, 12), (12, 20)]), 40);
    }

    #[test]
    fn the_originals_of_delivered_timers_go_when_space_is_short() {
        let mut logs = [log(1, &[60, 70, 80, 90])];
        logs[0].segments[..3].iter_mut().for_each(|segment| segment.has_messages = false);
        (logs[0].segments[2].held, logs[0].segments[2].due) = (5, Some((200, 300)));
        let careful = Policy { deletes_for_disk: false, ..policy(false) };
        assert_eq!(trims(&careful, &logs, 75), [None]);
        assert_eq!(trims(&careful, &logs, 76), [Some(20)]);
        assert_eq!(logs[0].bytes_to_deliver(), 5);
        logs[0].segments[0].has_messages = true;
        assert_eq!(trims(&careful, &logs, 76), [None]);
        assert_eq!(logs[0].bytes_to_deliver(), 5);
    }
}
