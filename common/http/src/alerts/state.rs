//! The alerts that have started, and the notifications that have not been delivered.
//!
//! They are kept in the store, so that a restart repeats no alert and forgets to clear none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::conditions::{Key, Kind};

const FILE: &str = "alerts";
/// The most active alerts that are not urgent. The rest are counted in one alert for each kind.
const MAX_ACTIVE: usize = 500;
/// The subject of the alert that counts those past [`MAX_ACTIVE`]. No group can have this name.
const OTHER: &str = "(other)";
/// The most urgent notifications that wait, and the most others. While this many wait, no such
/// alert starts or clears; it will once there is room.
const MAX_WAITING: usize = 1000;

impl Kind {
    /// Alerts about the broker itself are urgent. Those about consumer groups may be very many.
    fn is_urgent(self) -> bool {
        !matches!(self, Self::Lag | Self::DeadLetters)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Notification {
    pub kind: Kind,
    pub subject: String,
    pub text: String,
    pub started_millis: i64,
    pub cleared_millis: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct AlertState {
    active: Vec<Notification>,
    waiting: VecDeque<Notification>,
    /// The alerts that held at the last check, and have not started.
    #[serde(skip)]
    suspected: BTreeSet<Key>,
}

impl AlertState {
    pub(super) fn read(root: &Path) -> Self {
        let stored = std::fs::read(root.join(FILE)).ok();
        stored.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// Stores the state after each change, one write at a time.
    pub(super) async fn keep_stored(mut state: watch::Receiver<Self>, root: &Path) {
        while state.changed().await.is_ok() {
            let (json, root) = (serde_json::to_vec(&*state.borrow_and_update()), root.to_owned());
            if let Ok(Err(why)) = spawn_blocking(move || write(&root, &json?)).await {
                warn!("cannot note the alerts in the store, so a restart may repeat some: {why}");
            }
        }
    }

    pub(super) fn active_keys(&self) -> BTreeSet<Key> {
        self.active.iter().map(|alert| (alert.kind, alert.subject.clone())).collect()
    }

    /// The urgent notifications or the others, the oldest first.
    pub(super) fn waiting(&self, is_urgent: bool) -> impl Iterator<Item = &Notification> {
        self.waiting.iter().filter(move |alert| alert.kind.is_urgent() == is_urgent)
    }

    /// The first `count` of [`waiting`](Self::waiting) have been posted.
    pub(super) fn delivered(&mut self, is_urgent: bool, mut count: usize) {
        self.waiting.retain(|alert| {
            let is_delivered = count > 0 && alert.kind.is_urgent() == is_urgent;
            count -= usize::from(is_delivered);
            !is_delivered
        });
    }

    /// An alert starts once it has held at two checks in a row, or a failover or a hung disk at
    /// one. Returns the new notifications, which then wait.
    pub(super) fn update(&mut self, holding: BTreeMap<Key, String>, now: i64) -> Vec<Notification> {
        let mut holding = self.within_limit(holding);
        let mut waiting = [false, true].map(|is_urgent| self.waiting(is_urgent).count());
        let mut take_room = |kind: Kind| {
            let count = &mut waiting[usize::from(kind.is_urgent())];
            *count += 1;
            *count <= MAX_WAITING
        };
        let mut all = Vec::new();
        self.active.retain(|alert| {
            let stays = holding.remove(&(alert.kind, alert.subject.clone())).is_some()
                || !take_room(alert.kind);
            all.extend(
                (!stays).then(|| Notification { cleared_millis: Some(now), ..alert.clone() }),
            );
            stays
        });
        let suspected = std::mem::replace(&mut self.suspected, holding.keys().cloned().collect());
        for (key, text) in holding {
            if (matches!(key.0, Kind::Failover | Kind::DiskHung) || suspected.contains(&key))
                && take_room(key.0)
            {
                let (kind, subject) = key;
                let alert =
                    Notification { kind, subject, text, started_millis: now, cleared_millis: None };
                all.push(alert.clone());
                self.active.push(alert);
            }
        }
        self.waiting.extend(all.iter().cloned());
        all
    }

    /// Cuts `holding` down to [`MAX_ACTIVE`]. Alerts that have started stay.
    fn within_limit(&self, mut holding: BTreeMap<Key, String>) -> BTreeMap<Key, String> {
        let (active, mut left_out) = (self.active_keys(), BTreeMap::<Kind, usize>::new());
        let staying = holding.keys().filter(|key| !key.0.is_urgent() && active.contains(key));
        let mut placed = staying.count();
        holding.retain(|key, _| {
            if key.0.is_urgent() || active.contains(key) {
                return true;
            }
            placed += 1;
            if placed > MAX_ACTIVE {
                *left_out.entry(key.0).or_default() += 1;
            }
            placed <= MAX_ACTIVE
        });
        holding.extend(left_out.into_iter().map(|(kind, count)| {
            let what = if kind == Kind::Lag { "lag" } else { "dead letters" };
            let text = format!("too many alerts of {what} hold to name them all: {count} more");
            ((kind, OTHER.into()), text)
        }));
        holding
    }
}

/// Writes and syncs the file, since an alert that a power cut took from it would never be cleared.
fn write(root: &Path, json: &[u8]) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(FILE).suffix(".tmp").tempfile_in(root)?;
    file.write_all(json)?;
    // Renamed first, so that a crash of the process during a slow sync repeats nothing.
    file.persist(root.join(FILE))?.sync_all()?;
    std::fs::File::open(root)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lags(numbers: std::ops::Range<usize>) -> BTreeMap<Key, String> {
        numbers.map(|n| ((Kind::Lag, n.to_string()), String::new())).collect()
    }

    #[test]
    fn an_alert_is_told_once_each_way_and_a_blip_not_at_all() {
        let mut state = AlertState::default();
        let looks = [true, false, true, true, true, false, false];
        let told = looks.map(|holds| state.update(lags(0..usize::from(holds)), 7).len());
        assert_eq!(told, [0, 0, 0, 1, 0, 1, 0]);
        assert_eq!(
            Vec::from_iter(state.waiting(false).map(|it| it.cleared_millis)),
            [None, Some(7)]
        );
    }

    #[test]
    fn many_alerts_are_bounded_and_counted_and_keep_no_urgent_one_out() {
        let mut state = AlertState::default();
        (0..3).for_each(|_| _ = state.update(lags(0..5000), 0));
        assert_eq!(state.waiting(false).count(), MAX_ACTIVE + 1);
        assert!(state.waiting(false).any(|alert| alert.text.ends_with(": 4500 more")));

        let mut holding = lags(5000..9000);
        (0..2).for_each(|_| _ = state.update(holding.clone(), 0));
        assert_eq!(state.waiting(false).count(), MAX_WAITING);
        holding.insert((Kind::Disk, "/".into()), String::new());
        (0..2).for_each(|_| _ = state.update(holding.clone(), 0));
        assert_eq!(Vec::from_iter(state.waiting(true).map(|alert| alert.kind)), [Kind::Disk]);
        state.delivered(true, 1);
        assert_eq!([true, false].map(|it| state.waiting(it).count()), [0, MAX_WAITING]);
    }
}
