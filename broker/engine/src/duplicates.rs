//! Storing a unique key once within its topic's window, and giving repeats the first's result.
//!
//! Such a topic has all of its queues in one log, so one shard sees every try. The keys are
//! not stored apart: a start reads them back from the messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use ringmq_records::properties::{self, UNIQ_KEY};
use ringmq_records::{Record, record};
use ringmq_store::{AckStatus, AppendError, Disk, Now, QueueId, Stored};
use slab::Slab;

use crate::catalog::Topic;
use crate::error::Error;
use crate::ids::{QueueRef, ReplyTo};
use crate::log::{Log, Waiter};
use crate::output::{Output, Placement};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// So that forgetting a burst's keys holds the thread for only a moment at a time.
const FORGOTTEN_AT_ONCE: usize = 4096;

/// For how long a topic stores a unique key only once.
#[derive(Clone, Copy, Debug)]
pub struct DedupWindow {
    /// Names the topic: one that is created again has another first queue.
    first_queue: QueueRef,
    millis: u32,
}

impl DedupWindow {
    #[inline]
    pub fn of(topic: &Topic) -> Option<Self> {
        Some(Self { millis: topic.dedup_millis?, first_queue: *topic.queues.first()? })
    }
}

/// A keyed hash of a unique key. Two that collided would lose a message, hence its width.
type Key = [u64; 2];

#[derive(Default)]
struct TopicKeys {
    millis: i64,
    /// `None` while the first is on its way to the log.
    firsts: BTreeMap<Key, Option<Placement>>,
    /// The stored keys, with their store times.
    oldest_first: VecDeque<(i64, Key)>,
}

/// The keys that an append is the first to bring, which are pending until it completes.
struct InFlight {
    topic: QueueRef,
    queue: QueueId,
    keys: Vec<Key>,
}

/// An append that gets its result once each of its keys is stored, by it or by an earlier one.
struct Unanswered {
    to: ReplyTo,
    topic: QueueRef,
    keys: Vec<Key>,
    /// Taken as soon as each is known, since the window may forget it before the others are.
    placements: Vec<Option<Placement>>,
}

/// What is left of an append without its repeats.
pub(crate) struct Deduplicated {
    pub repeats: usize,
    /// The new records and the waiter to store them with, if there are any.
    pub new: Option<(Vec<u8>, Waiter)>,
}

#[derive(Default)]
pub(crate) struct Duplicates {
    max_keys: usize,
    hashers: [RandomState; 2],
    topics: BTreeMap<QueueRef, TopicKeys>,
    stored_keys: usize,
    in_flight: Slab<InFlight>,
    unanswered: Vec<Unanswered>,
    /// Something has happened that may answer an append.
    has_news: bool,
    last_error: Option<AppendError>,
    sweep_at: Option<Instant>,
}

impl Duplicates {
    pub(crate) fn new(max_keys: usize) -> Self {
        Self { max_keys, ..Self::default() }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.sweep_at
    }

    fn key(&self, record: &Record<'_>) -> Key {
        let unique_key = properties::get(record.properties(), UNIQ_KEY);
        self.hashers.each_ref().map(|hasher| hasher.hash_one(unique_key))
    }

    /// The clock has stepped by so much, and no key may be forgotten sooner or later for that.
    pub(crate) fn shift(&mut self, millis: i64) {
        let keys = self.topics.values_mut().flat_map(|topic| &mut topic.oldest_first);
        keys.for_each(|(at, _)| *at += millis);
    }

    /// Reads back the topic's keys, if it has a window and is in this log. Blocks.
    pub(crate) fn recover<D: Disk>(&mut self, topic: &Topic, log: &mut Log<D>, now: Now) {
        let Some(window) = DedupWindow::of(topic).filter(|it| it.first_queue.log == log.id())
        else {
            return;
        };
        let since = now.unix_millis - i64::from(window.millis);
        let queues: BTreeSet<_> = topic.queues.iter().map(|queue| queue.id).collect();
        let (mut scratch, mut found, mut is_readable) = (Vec::new(), BTreeMap::new(), true);
        let is_whole = log.visit_recent(&queues, since, self.max_keys, now, |extent, hold| {
            let Ok(Some((record, _))) = extent.outline(&mut scratch) else {
                return is_readable = false;
            };
            // A timer counts from when it was sent, and is visited as held too.
            let has_fired = record.prepared_transaction_offset() != 0
                && record.sys_flag() & record::sys_flag::TRANSACTION_MASK == 0;
            let queue = topic.queues.get(record.queue_id() as usize);
            if let Some(queue) = queue.filter(|_| record.store_timestamp() >= since && !has_fired) {
                let placement = Placement::of(&record, queue.id, hold, AckStatus::Replicated);
                found.insert((record.store_timestamp(), self.key(&record)), placement);
            }
            if found.len() > self.max_keys {
                found.pop_first();
            }
        });
        if !(is_whole && is_readable) {
            let name = &topic.settings.name;
            tracing::warn!("some messages of {name} are unreadable, so their repeats are stored");
        }
        let keys = self.topics.entry(window.first_queue).or_default();
        keys.millis = window.millis.into();
        for ((at, key), placement) in found.into_iter().rev() {
            // Of a key that was stored again after its window, the newer counts.
            keys.firsts.entry(key).or_insert_with(|| {
                keys.oldest_first.push_front((at.min(now.unix_millis), key));
                Some(placement)
            });
        }
        self.stored_keys += keys.oldest_first.len();
        self.forget(now);
    }

    /// Takes over the append's result, which comes from [`Self::answer`]. `acks_of_stored` replaces
    /// the status of firsts that are stored already.
    pub(crate) fn submit(
        &mut self,
        to: ReplyTo,
        (window, queue): (DedupWindow, QueueId),
        records: &[u8],
        acks_of_stored: Option<AckStatus>,
        now: Now,
    ) -> Deduplicated {
        let records: Vec<_> = record::iter(records).flatten().collect();
        let keys: Vec<_> = records.iter().map(|record| self.key(record)).collect();
        let topic = self.topics.entry(window.first_queue).or_default();
        topic.millis = window.millis.into();
        // The sweep may be up to a second away.
        self.stored_keys -= topic.forget_expired(now, FORGOTTEN_AT_ONCE);
        let (mut new_keys, mut new_records, mut placements) = (Vec::new(), Vec::new(), Vec::new());
        for (record, &key) in records.iter().zip(&keys) {
            let first = *topic.firsts.entry(key).or_insert_with(|| {
                new_keys.push(key);
                new_records.extend_from_slice(record.bytes());
                None
            });
            let acks = |first: Placement| acks_of_stored.unwrap_or(first.acks);
            placements.push(first.map(|first| Placement { acks: acks(first), ..first }));
        }
        let (topic, repeats) = (window.first_queue, keys.len() - new_keys.len());
        self.unanswered.push(Unanswered { to, topic, keys, placements });
        self.has_news |= new_keys.is_empty();
        let new = (!new_keys.is_empty()).then(|| {
            let key = self.in_flight.insert(InFlight { topic, queue, keys: new_keys });
            (new_records, Waiter::Deduplicated(key))
        });
        Deduplicated { repeats, new }
    }

    /// Takes the outcome for a [`Waiter::Deduplicated`].
    pub(crate) fn complete(
        &mut self,
        waiter: usize,
        outcome: Result<Stored<'_>, AppendError>,
        acks: AckStatus,
    ) {
        let InFlight { topic, queue, keys } = self.in_flight.remove(waiter);
        let topic = self.topics.get_mut(&topic).expect("pending keys keep it");
        self.has_news = true;
        let (records, hold) = match outcome {
            Ok(Stored::Messages { records, .. }) => (records, None),
            Ok(Stored::Held { record, hold, .. }) => (record, Some(hold)),
            other => {
                self.last_error = other.err();
                return keys.iter().for_each(|key| _ = topic.firsts.remove(key));
            }
        };
        for (record, key) in record::iter(records).flatten().zip(keys) {
            topic.firsts.insert(key, Some(Placement::of(&record, queue, hold, acks)));
            topic.oldest_first.push_back((record.store_timestamp(), key));
            self.stored_keys += 1;
        }
    }

    /// Gives the results that are known, and forgets old keys. Call it right after the logs'
    /// appends have completed, before a refused key can be submitted again. Returns how many keys
    /// were forgotten early, for lack of room.
    pub(crate) fn answer(
        &mut self,
        now: Now,
        mut complete: impl FnMut(ReplyTo, Result<Output, Error>),
    ) -> usize {
        let is_sweep_due = self.sweep_at.is_some_and(|at| at <= now.instant);
        if !(std::mem::take(&mut self.has_news) || is_sweep_due) {
            return 0;
        }
        let is_decided = |append: &mut Unanswered| {
            let firsts = &self.topics[&append.topic].firsts;
            let unknown =
                append.keys.iter().zip(&mut append.placements).filter(|it| it.1.is_none());
            for (key, placement) in unknown {
                match firsts.get(key) {
                    Some(&first) => *placement = first,
                    None => return true,
                }
            }
            append.placements.iter().all(Option::is_some)
        };
        for Unanswered { to, placements, .. } in self.unanswered.extract_if(.., is_decided) {
            let error = || self.last_error.clone().expect("only an error drops a pending key");
            let placements: Option<_> = placements.into_iter().collect();
            complete(to, placements.map(Output::Placed).ok_or_else(|| error().into()));
        }
        self.forget(now)
    }

    /// Forgets keys that have left their window, and then more from the fullest topic until the
    /// limit is kept. Returns how many went early.
    fn forget(&mut self, now: Now) -> usize {
        let mut allowance = FORGOTTEN_AT_ONCE;
        for topic in self.topics.values_mut() {
            let gone = topic.forget_expired(now, allowance);
            (allowance, self.stored_keys) = (allowance - gone, self.stored_keys - gone);
        }
        let mut early = 0;
        while self.stored_keys > self.max_keys
            && let Some(fullest) = self.topics.values_mut().max_by_key(|it| it.oldest_first.len())
        {
            while self.stored_keys > self.max_keys && fullest.forget_before(i64::MAX) {
                (early, self.stored_keys) = (early + 1, self.stored_keys - 1);
            }
        }
        self.topics.retain(|_, topic| !topic.firsts.is_empty());
        let pause = if allowance == 0 { Duration::ZERO } else { SWEEP_EVERY };
        self.sweep_at = (!self.topics.is_empty()).then(|| now.instant + pause);
        early
    }
}

impl TopicKeys {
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
