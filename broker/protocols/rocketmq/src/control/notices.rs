//! When to tell a group's members to share out the queues again.
//!
//! Each member answers a notice by asking for the list of all, so a notice for each of many joins
//! would keep the broker busy for minutes. A lone change is told at once. Those that follow it
//! closely are told together, once they pause. A plain state machine: time is an argument.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// The pause grows with the cost of telling everyone, so a small group hardly ever waits.
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(250);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// Changes that never pause are told after this many times the pause.
const MAX_WAIT_IN_PAUSES: u32 = 8;

/// A time in which a group's changes are collected, to be told at its end.
struct Window {
    end: Instant,
    /// When the oldest change that has not been told was made.
    untold_since: Option<Instant>,
}

/// It has at most one entry for each group, for a few seconds after a change.
#[derive(Default)]
pub(super) struct Notices {
    windows: HashMap<String, Window>,
    ends: BTreeSet<(Instant, String)>,
}

fn pause(members: usize) -> Duration {
    (PAUSE_PER_MEMBER * members as u32).min(MAX_PAUSE)
}

impl Notices {
    /// Whether to tell the group now. If not, [`take_due`](Self::take_due) will return it.
    pub(super) fn on_change(&mut self, group: &str, members: usize, now: Instant) -> bool {
        let open = self.close(group).filter(|window| window.end > now);
        let untold_since = open.map(|window| window.untold_since.unwrap_or(now));
        self.open(group, members, untold_since, now);
        untold_since.is_none()
    }

    /// When to call [`take_due`](Self::take_due) next.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.ends.first().map(|&(end, _)| end)
    }

    /// The groups to tell now.
    pub(super) fn take_due(
        &mut self,
        members: impl Fn(&str) -> usize,
        now: Instant,
    ) -> Vec<String> {
        let mut due = Vec::new();
        while let Some((_, group)) = self.ends.first().filter(|(end, _)| *end <= now).cloned() {
            if self.close(&group).is_some_and(|window| window.untold_since.is_some()) {
                self.open(&group, members(&group), None, now);
                due.push(group);
            }
        }
        due
    }

    fn open(&mut self, group: &str, members: usize, untold_since: Option<Instant>, now: Instant) {
        let pause = pause(members);
        let latest = untold_since.unwrap_or(now) + pause * MAX_WAIT_IN_PAUSES;
        let end = latest.clamp(now, now + pause);
        self.ends.insert((end, group.into()));
        self.windows.insert(group.into(), Window { end, untold_since });
    }

    fn close(&mut self, group: &str) -> Option<Window> {
        let (group, window) = self.windows.remove_entry(group)?;
        self.ends.remove(&(window.end, group));
        Some(window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a group through these sizes, one every `gap`. Returns each time that it is told,
    /// counted from the first change, with its size then.
    fn told(sizes: impl IntoIterator<Item = usize>, gap: Duration) -> Vec<(Duration, usize)> {
        let (mut notices, start, mut told) = (Notices::default(), Instant::now(), Vec::new());
        let mut changes = (0..).map(|n| start + gap * n).zip(sizes).peekable();
        while let Some((now, size)) = changes.next() {
            told.extend(notices.on_change("g", size, now).then_some((now - start, size)));
            let next = changes.peek().map(|&(next, _)| next);
            while let Some(at) =
                notices.next_deadline().filter(|&at| next.is_none_or(|it| at <= it))
            {
                told.extend(notices.take_due(|_| size, at).iter().map(|_| (at - start, size)));
            }
        }
        assert!(notices.windows.is_empty());
        told
    }

    fn count(told: &[(Duration, usize)]) -> usize {
        told.iter().map(|&(_, members)| members).sum()
    }

    #[test]
    fn a_lone_change_is_told_at_once_and_only_once() {
        let gap = Duration::from_secs(1);
        assert_eq!(told([5000, 5001], gap), [(Duration::ZERO, 5000), (gap, 5001)]);
    }

    #[test]
    fn many_joins_or_leaves_cost_a_few_notices_each_and_the_last_is_told() {
        for members in [150, 1500, 15_000] {
            let gap = Duration::from_micros(200);
            let (joins, leaves) = (told(1..=members, gap), told((1..=members).rev(), gap));
            for (told, size) in [(joins, members), (leaves, 1)] {
                assert!(count(&told) <= 3 * members, "{} for {members}", count(&told));
                let (&(at, last), changed) = (told.last().unwrap(), gap * (members as u32 - 1));
                assert!(last == size && (changed..=changed + pause(size)).contains(&at));
            }
        }
    }

    #[test]
    fn changes_that_never_pause_are_still_told() {
        let told = told([10_000; 1000], Duration::from_millis(10));
        let millis = Vec::from_iter(told.iter().map(|(at, _)| at.as_millis()));
        assert_eq!(millis, [0, 4010, 8010, 10_490]);
    }

    #[test]
    fn a_change_that_comes_before_a_late_timer_tells_the_earlier_ones_too() {
        let (mut notices, now) = (Notices::default(), Instant::now());
        assert!(notices.on_change("g", 100, now) && !notices.on_change("g", 101, now));
        assert!(notices.on_change("other", 100, now));
        assert!(notices.on_change("g", 102, now + MAX_PAUSE));
        assert!(notices.take_due(|_| 102, now + 2 * MAX_PAUSE).is_empty());
        assert_eq!(notices.next_deadline(), None);
    }
}
