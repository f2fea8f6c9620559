//! Storing a unique key once within its topic's window, and giving repeats the first answer.
//!
//! Such a topic has all of its queues in one log, so one thread sees every try. The keys are
//! not stored apart: a start reads them back from the messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use ringmq_records::properties::{self, UNIQ_KEY};
use ringmq_records::{Record, record};
use ringmq_store::{AckStatus, AppendError, Hold, Now, Stored};

use super::Worker;
use super::answer::{Echo, Placed};
use super::produce::Special;
use crate::catalog::{Catalog, Place, Topic};
use crate::mail::{Caller, Waiter};
use crate::shared::Log;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// So that forgetting a burst's keys holds the thread for only a moment at a time.
const FORGOTTEN_AT_ONCE: usize = 4096;

/// A topic, by its first queue: one that is created again has another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WindowId(Place);

impl WindowId {
    pub(super) fn of(topic: &Topic) -> Self {
        Self(topic.places[0])
    }
}

/// A keyed hash of a unique key. Two that collided would lose a message, hence its width.
type Key = [u64; 2];

/// The keys of an append, which are remembered as pending until it is settled.
pub(crate) struct Claimed {
    window: WindowId,
    place: Place,
    keys: Vec<Key>,
}

#[derive(Default)]
struct Window {
    millis: i64,
    /// `None` while the first is on its way to the log.
    firsts: BTreeMap<Key, Option<Placed>>,
    /// The stored ones, with their times.
    oldest_first: VecDeque<(i64, Key)>,
}

/// A send that is answered once each of its keys is stored, by this send or an earlier one.
struct Waiting {
    caller: Caller,
    window: WindowId,
    echo: Echo,
    /// Taken as soon as each is known, since the window may forget it before the others are.
    placed: Vec<Option<Placed>>,
    keys: Vec<Key>,
}

#[derive(Default)]
pub(super) struct Duplicates {
    hashers: [RandomState; 2],
    windows: BTreeMap<WindowId, Window>,
    stored_keys: usize,
    waiting: Vec<Waiting>,
    /// Something has happened that may answer one of those.
    has_news: bool,
    refusal: Option<AppendError>,
    pub sweep_at: Option<Instant>,
}

impl Duplicates {
    fn key(&self, record: &Record<'_>) -> Key {
        let unique_key = properties::get(record.properties(), UNIQ_KEY);
        self.hashers.each_ref().map(|hasher| hasher.hash_one(unique_key))
    }

    /// The clock has stepped by so much, and no key may be forgotten sooner or later for that.
    pub(super) fn shift(&mut self, millis: i64) {
        let keys = self.windows.values_mut().flat_map(|window| &mut window.oldest_first);
        keys.for_each(|(at, _)| *at += millis);
    }

    /// Reads back the windows of the log's topics, and keeps up to `limit` keys. Blocks.
    pub(super) fn recover(&mut self, catalog: &Catalog, log: &mut Log, limit: usize, now: Now) {
        for topic in catalog.topics().filter(|topic| topic.window.is_some()) {
            if topic.places.first().is_some_and(|place| place.log == log.id()) {
                self.recover_topic(topic, log, limit, now);
                self.forget(limit, now);
            }
        }
    }

    fn recover_topic(&mut self, topic: &Topic, log: &mut Log, limit: usize, now: Now) {
        let millis = topic.window.map_or(0, i64::from);
        let (since, mut scratch, mut found) =
            (now.unix_millis - millis, Vec::new(), BTreeMap::new());
        let queues: BTreeSet<_> = topic.places.iter().map(|place| place.queue).collect();
        let mut is_readable = true;
        let is_whole = log.visit_recent(&queues, since, limit, now, |extent, hold| {
            let Ok(Some((record, _))) = extent.outline(&mut scratch) else {
                return is_readable = false;
            };
            // A timer counts from when it was sent, and is visited as held too.
            let has_fired = record.prepared_transaction_offset() != 0
                && record.sys_flag() & record::sys_flag::TRANSACTION_MASK == 0;
            let place = topic.places.get(record.queue_id() as usize);
            if let Some(place) = place.filter(|_| record.store_timestamp() >= since && !has_fired) {
                let placed = Placed::of(&record, place.queue, hold, AckStatus::Replicated);
                found.insert((record.store_timestamp(), self.key(&record)), placed);
            }
            if found.len() > limit {
                found.pop_first();
            }
        });
        if !(is_whole && is_readable) {
            let name = &topic.config.topic_name;
            tracing::warn!("some messages of {name} are unreadable, so their repeats are stored");
        }
        let window = self.windows.entry(WindowId::of(topic)).or_default();
        window.millis = millis;
        for ((at, key), placed) in found.into_iter().rev() {
            // Of a key that was stored again after its window, the newer counts.
            window.firsts.entry(key).or_insert_with(|| {
                window.oldest_first.push_front((at.min(now.unix_millis), key));
                Some(placed)
            });
        }
        self.stored_keys += window.oldest_first.len();
    }

    pub(super) fn settle(
        &mut self,
        claimed: &Claimed,
        outcome: Result<Stored<'_>, AppendError>,
        copies: AckStatus,
    ) {
        let window = self.windows.get_mut(&claimed.window).expect("pending keys keep it");
        self.has_news = true;
        let (records, hold): (_, Option<Hold>) = match outcome {
            Ok(Stored::Messages { records, .. }) => (records, None),
            Ok(Stored::Held { record, hold, .. }) => (record, Some(hold)),
            other => {
                self.refusal = other.err();
                return claimed.keys.iter().for_each(|key| _ = window.firsts.remove(key));
            }
        };
        for (record, &key) in record::iter(records).flatten().zip(&claimed.keys) {
            window.firsts.insert(key, Some(Placed::of(&record, claimed.place.queue, hold, copies)));
            window.oldest_first.push_back((record.store_timestamp(), key));
            self.stored_keys += 1;
        }
    }

    /// Forgets keys that have left their window, and then more from the fullest window until
    /// `limit` are left. Returns how many went early.
    fn forget(&mut self, limit: usize, now: Now) -> usize {
        let mut allowance = FORGOTTEN_AT_ONCE;
        for window in self.windows.values_mut() {
            let gone = window.forget_expired(now, allowance);
            (allowance, self.stored_keys) = (allowance - gone, self.stored_keys - gone);
        }
        let mut early = 0;
        while self.stored_keys > limit
            && let Some(fullest) = self.windows.values_mut().max_by_key(|w| w.oldest_first.len())
        {
            while self.stored_keys > limit && fullest.forget_before(i64::MAX) {
                (early, self.stored_keys) = (early + 1, self.stored_keys - 1);
            }
        }
        self.windows.retain(|_, window| !window.firsts.is_empty());
        let pause = if allowance == 0 { Duration::ZERO } else { SWEEP_EVERY };
        self.sweep_at = (!self.windows.is_empty()).then(|| now.instant + pause);
        early
    }
}

impl Window {
    /// Returns how many keys have gone, up to `most`.
    fn forget_expired(&mut self, now: Now, most: usize) -> usize {
        (0..most).take_while(|_| self.forget_before(now.unix_millis - self.millis)).count()
    }

    /// Whether the oldest key was stored before this time, and so has gone.
    fn forget_before(&mut self, unix_millis: i64) -> bool {
        let oldest = self.oldest_first.front().filter(|(at, _)| *at < unix_millis).copied();
        oldest
            .inspect(|(_, key)| _ = (self.oldest_first.pop_front(), self.firsts.remove(key)))
            .is_some()
    }
}

impl Worker {
    /// Takes over the send's answer, and leaves in it only the records that are new. If there
    /// are any, returns the waiter to store them with.
    pub(super) fn suppress_duplicates(
        &mut self,
        send: &mut Special,
        (id, millis): (WindowId, u32),
    ) -> Option<Waiter> {
        let (log, links) = self.logs.with_links(send.place.log).expect("it is this thread's");
        let copies_of_stored = links.copies_of_confirmed(log);
        let duplicates = &mut self.duplicates;
        let records: Vec<_> = record::iter(&send.records).flatten().collect();
        let keys: Vec<_> = records.iter().map(|record| duplicates.key(record)).collect();
        let window = duplicates.windows.entry(id).or_default();
        window.millis = millis.into();
        // The sweep may be up to a second away.
        duplicates.stored_keys -= window.forget_expired(self.now, FORGOTTEN_AT_ONCE);
        let (mut claimed, mut fresh, mut placed) = (Vec::new(), Vec::new(), Vec::new());
        for (record, &key) in records.iter().zip(&keys) {
            let first = *window.firsts.entry(key).or_insert_with(|| {
                claimed.push(key);
                fresh.extend_from_slice(record.bytes());
                None
            });
            placed.push(first.map(|mut first| {
                first.copies = copies_of_stored.unwrap_or(first.copies);
                first
            }));
        }
        let (echo, repeats) = (Echo::of(&records[0]), records.len() - claimed.len());
        duplicates.waiting.push(Waiting { caller: send.caller, window: id, echo, placed, keys });
        duplicates.has_news |= claimed.is_empty();
        self.counters().duplicates.add(repeats);
        send.records = fresh;
        let claimed = Claimed { window: id, place: send.place, keys: claimed };
        (!claimed.keys.is_empty()).then(|| Waiter::Unique(Box::new(claimed)))
    }

    /// Call it right after the logs are settled, before any key can be claimed again.
    pub(super) fn answer_unique_sends(&mut self) {
        let (duplicates, shared) = (&mut self.duplicates, &*self.shared);
        let is_sweep_due = duplicates.sweep_at.is_some_and(|at| at <= self.now.instant);
        if !(std::mem::take(&mut duplicates.has_news) || is_sweep_due) {
            return;
        }
        let is_settled = |send: &mut Waiting| {
            let firsts = &duplicates.windows[&send.window].firsts;
            let mut is_pending = false;
            for (key, placed) in send.keys.iter().zip(&mut send.placed).filter(|(_, p)| p.is_none())
            {
                match firsts.get(key) {
                    Some(&first) => (*placed, is_pending) = (first, is_pending || first.is_none()),
                    None => return true,
                }
            }
            !is_pending
        };
        for Waiting { caller, echo, placed, .. } in duplicates.waiting.extract_if(.., is_settled) {
            if let Some(placed) = placed.into_iter().collect::<Option<Vec<_>>>() {
                let (context, config) = (&shared.send_context, &shared.config);
                self.post
                    .reply(caller, |out| echo.write(out, caller.head, &placed, context, config));
            } else {
                let refusal =
                    duplicates.refusal.clone().expect("only a refusal drops a pending key");
                self.post.reject(caller, &refusal.into());
            }
        }
        let early = duplicates.forget(shared.config.max_deduplication_keys, self.now);
        self.counters().keys_forgotten_early.add(early);
    }
}
