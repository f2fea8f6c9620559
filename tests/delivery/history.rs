//! What clients were told while their broker was being killed, and the check that it was true.
//!
//! Every message's body is its unique key, which starts with its kind.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_client::StoredMessage;

use crate::text;

/// What may have become of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The request that would settle it got no answer.
    AtMostOnce,
    Once,
    Never,
}

#[derive(Default)]
pub struct History {
    pub fates: BTreeMap<String, Fate>,
    /// The earliest time at which each timer may come.
    pub dues: BTreeMap<String, i64>,
    /// The offset id in the first answer to each key that is sent repeatedly.
    pub first_answers: BTreeMap<String, String>,
    /// For each key, the send-backs that were confirmed and those that were asked for.
    pub send_backs: BTreeMap<String, (usize, usize)>,
    /// For each key, the times at which it was popped, with how long it was lent for.
    pub pops: BTreeMap<String, Vec<(i64, i64)>>,
    /// When an acknowledgement was first confirmed.
    pub confirmed_acks: BTreeMap<String, i64>,
    /// Every key for which an acknowledgement was sent.
    pub acks: BTreeSet<String>,
}

fn counts(messages: &[StoredMessage]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    messages.iter().for_each(|message| *counts.entry(text(message)).or_default() += 1);
    counts
}

impl History {
    /// `stored` is all that the topics hold, once every timer is due.
    pub fn check_messages(&self, stored: &[StoredMessage]) {
        let counts = counts(stored);
        for (key, fate) in &self.fates {
            let count = counts.get(key).copied().unwrap_or(0);
            let allowed = match fate {
                Fate::AtMostOnce => 0..=1,
                Fate::Once => 1..=1,
                Fate::Never => 0..=0,
            };
            assert!(allowed.contains(&count), "{key} is stored {count} times, not {fate:?}");
        }
        for message in stored {
            let key = text(message);
            assert!(self.fates.contains_key(&key), "nobody has sent {key}");
            assert!(self.dues.get(&key) <= Some(&message.store_timestamp), "{key} came early");
        }
    }

    pub fn check_retries(&self, retries: &[StoredMessage]) {
        let counts = counts(retries);
        assert!(counts.keys().all(|key| self.send_backs.contains_key(key)));
        for (key, &(confirmed, asked)) in &self.send_backs {
            let count = counts.get(key).copied().unwrap_or(0);
            assert!((confirmed..=asked).contains(&count), "{key} has {count} retries");
        }
    }

    /// `popped` is all that the popped topic holds, once the group's offsets are at its end.
    pub fn check_pops(&mut self, popped: &[StoredMessage]) {
        for key in popped.iter().map(text) {
            assert!(self.acks.contains(&key), "{key} is gone, and nobody has acknowledged it");
        }
        for (key, pops) in &mut self.pops {
            pops.sort_unstable();
            let is_apart = |two: &[(i64, i64)]| two[1].0 >= two[0].0 + two[0].1;
            assert!(pops.windows(2).all(is_apart), "{key} came back early: {pops:?}");
            let confirmed = self.confirmed_acks.get(key).unwrap_or(&i64::MAX);
            assert!(pops.iter().all(|(at, _)| at <= confirmed), "{key} came back, though done");
        }
    }
}
