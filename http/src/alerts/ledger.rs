//! The alerts that have started, and the news that has not been delivered.
//!
//! It is kept in the store, so that a restart repeats no alert and forgets to clear none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::conditions::{Key, Kind};

const FILE: &str = "alerts";
const MAX_ACTIVE: usize = 500;
/// While this many wait, no alert starts or clears; it will once there is room.
const MAX_WAITING: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct News {
    pub kind: Kind,
    pub subject: String,
    pub text: String,
    pub started_millis: i64,
    pub cleared_millis: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    active: Vec<News>,
    pub waiting: VecDeque<News>,
    /// Those that held at the last look, and have not started.
    #[serde(skip)]
    suspected: BTreeSet<Key>,
}

impl Ledger {
    pub(super) fn read(root: &Path) -> Self {
        let stored = std::fs::read(root.join(FILE)).ok();
        stored.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// It is not synced: after a power cut, an alert may come twice.
    pub(super) fn write(&self, root: &Path) -> io::Result<()> {
        let mut file = tempfile::Builder::new().prefix(FILE).suffix(".tmp").tempfile_in(root)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(file.persist(root.join(FILE)).map(drop)?)
    }

    pub(super) fn active_keys(&self) -> BTreeSet<Key> {
        self.active.iter().map(|news| (news.kind, news.subject.clone())).collect()
    }

    /// An alert starts once it has held at two looks in a row, or a failover at one. Returns
    /// whether there is news.
    pub(super) fn update(&mut self, mut holding: BTreeMap<Key, String>, now: i64) -> bool {
        let before = self.waiting.len();
        self.active.retain(|news| {
            let stays = holding.remove(&(news.kind, news.subject.clone())).is_some()
                || self.waiting.len() >= MAX_WAITING;
            self.waiting
                .extend((!stays).then(|| News { cleared_millis: Some(now), ..news.clone() }));
            stays
        });
        let suspected = std::mem::replace(
            &mut self.suspected,
            holding.keys().take(MAX_ACTIVE).cloned().collect(),
        );
        for ((kind, subject), text) in holding
            .into_iter()
            .filter(|(key, _)| key.0 == Kind::Failover || suspected.contains(key))
        {
            // Many groups' alerts must leave room for the broker's own.
            let has_room = kind < Kind::DeadLetters || self.active.len() < MAX_ACTIVE;
            if has_room && self.waiting.len() < MAX_WAITING {
                let news = News { kind, subject, text, started_millis: now, cleared_millis: None };
                self.waiting.push_back(news.clone());
                self.active.push(news);
            }
        }
        self.waiting.len() > before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_is_told_once_each_way_and_a_blip_not_at_all() {
        let mut ledger = Ledger::default();
        let looks = [true, false, true, true, true, false, false];
        let told = looks.map(|holds| {
            ledger.update(
                holds.then(|| ((Kind::Disk, "/".into()), "full".into())).into_iter().collect(),
                7,
            )
        });
        assert_eq!(told, [false, false, false, true, false, true, false]);
        assert_eq!(
            Vec::from_iter(ledger.waiting.iter().map(|it| it.cleared_millis)),
            [None, Some(7)]
        );
    }

    #[test]
    fn many_alerts_are_bounded_and_keep_no_urgent_one_out() {
        let mut ledger = Ledger::default();
        let mut holding: BTreeMap<_, _> =
            (0..5000).map(|n| ((Kind::Lag, n.to_string()), String::new())).collect();
        (0..3).for_each(|_| _ = ledger.update(holding.clone(), 0));
        holding.insert((Kind::Disk, "/".into()), String::new());
        (0..2).for_each(|_| _ = ledger.update(holding.clone(), 0));
        assert_eq!(
            (ledger.waiting.len(), ledger.waiting.back().unwrap().kind),
            (MAX_ACTIVE + 1, Kind::Disk)
        );
    }
}
