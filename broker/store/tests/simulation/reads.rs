//! Every way of reading a log, compared with the model.

use std::collections::BTreeMap;

use ringmq_records::properties::{IndexTerms, tag_hash};
use ringmq_store::{
    Bounds, DiskFile, Fetched, Limits, Log, Miss, Now, QueueId, QueueOffset, SearchError, TimeBound,
};

use crate::common::{fetch, parse, position_of, queue_of, topic};
use crate::disk::{SimDisk, SimFile};
use crate::driver::Driver;
use crate::group_state::Table;
use crate::model::REMOVED;
use crate::world::{KEYS, ROW_PREFIX, TAGS, World};

const EVERYTHING: Limits = Limits { messages: usize::MAX, bytes: usize::MAX, scanned: usize::MAX };
pub type SimLog = Log<SimDisk, u64>;

/// Asks until the pages are cached. `None` if an index has to be rebuilt first.
fn prefetched<T>(
    log: &mut SimLog,
    mut ask: impl FnMut(&mut SimLog) -> Result<T, Miss<SimFile>>,
) -> Option<T> {
    for _ in 0..1000 {
        match ask(log) {
            Ok(answer) => return Some(answer),
            Err(Miss::Rebuilding) => return None,
            Err(Miss::Downloading | Miss::Archive(_)) => unreachable!("these logs have no archive"),
            Err(Miss::Damaged(frames)) => panic!("lost: {}", frames.damage),
            Err(Miss::Cold { file, offset, len, index }) => {
                if file.read(&mut vec![0; len], offset).is_err() {
                    log.index_is_damaged(index.expect("only indexes have bad sectors"));
                    return None;
                }
            }
        }
    }
    panic!("a read stays cold");
}

fn read(
    log: &mut SimLog,
    (queue, from): (QueueId, u64),
    limits: Limits,
    tag: Option<i32>,
    now: Now,
) -> Option<(Fetched, Vec<Vec<u8>>)> {
    let mut extents = Vec::new();
    let matches = |hash| tag.is_none_or(|tag| tag == hash);
    let fetched = prefetched(log, |log| {
        log.read(queue, QueueOffset(from), limits, matches, now, &mut extents)
    })?;
    Some((fetched, fetch(&extents)))
}

fn searched<T>(log: &mut SimLog, result: Result<T, SearchError>) -> Option<T> {
    match result {
        Ok(found) => return Some(found),
        Err(SearchError::DamagedIndex(index)) => log.index_is_damaged(index),
        Err(error) => panic!("{error}"),
    }
    None
}

impl World {
    /// All that a queue holds from `from` on, waiting for damaged indexes to be rebuilt.
    pub fn read_all(&mut self, at: usize, queue: QueueId, mut from: u64) -> Vec<Vec<u8>> {
        let (mut records, mut rebuilds) = (Vec::new(), 0);
        loop {
            let log = &mut self.drivers[at].log;
            let Bounds { min: QueueOffset(min), next: QueueOffset(next) } = log.bounds(queue);
            from = from.max(min);
            if from >= next {
                return records;
            }
            match read(log, (queue, from), EVERYTHING, None, self.now) {
                Some((fetched, more)) => {
                    assert!(fetched.next.0 > from, "a read makes no progress");
                    records.extend(more);
                    from = fetched.next.0;
                }
                None => {
                    rebuilds += 1;
                    assert!(rebuilds < 200, "an index of {queue:?} is never rebuilt");
                    self.count("index rebuilt while running");
                    self.await_rebuild(at);
                }
            }
        }
    }

    /// Takes a reopened log into its model. With `lossy`, only what was durable is required.
    pub fn reconcile(&mut self, at: usize, lossy: bool) {
        let Driver { log, model, .. } = &mut self.drivers[at];
        let upto = if lossy { model.durable } else { model.serial };
        model.held.recover(|frame| log.position_search(frame).is_some(), upto);
        model.abandon_dropped();
        self.check_group_states(at, upto);
        let Driver { log, model, .. } = &mut self.drivers[at];
        model.group_states.reopen(group_states_of(log));
        let ends: Vec<_> = model.live_queues().map(|(id, q)| (id, q.messages.len())).collect();
        for (queue, end) in ends {
            let beyond = self.read_all(at, queue, end as u64);
            let bounds = self.drivers[at].log.bounds(queue);
            self.count_if(!beyond.is_empty(), "unanswered append survived");
            self.count_if(bounds.next.0 < end as u64, "unsynced append lost");
            self.drivers[at].model.recover_queue(queue, bounds, beyond, upto);
        }
        let driver = &mut self.drivers[at];
        let rows = rows_of(&driver.log);
        driver.model.recover_metadata(
            rows,
            |queue, group| driver.log.committed_offset(queue, group).map(|it| it.0),
            upto,
        );
    }

    pub fn check_every_message(&mut self, at: usize) {
        for queue in Vec::from_iter(self.drivers[at].model.live_queues().map(|(id, _)| id)) {
            let found = self.read_all(at, queue, 0);
            let driver = &self.drivers[at];
            let bounds = driver.log.bounds(queue);
            driver.model.check_bounds(queue, bounds);
            let kept = driver.model.queues[&queue].records().filter(|&(o, _)| o >= bounds.min.0);
            assert!(found.iter().eq(kept.map(|(_, bytes)| bytes)), "lost: {queue:?} differs");
        }
    }

    /// One look-up of each kind, in a random queue.
    pub fn check_some_reads(&mut self, at: usize) {
        let driver = &self.drivers[at];
        let promised = driver.model.rows.iter();
        let promised =
            promised.filter_map(|(key, row)| Some((key.clone(), row.promised()?.clone())));
        let promised = promised.filter(|(_, value)| !value.starts_with(REMOVED));
        assert!(rows_of(&driver.log).into_iter().eq(promised), "the rows differ");
        self.check_group_states(at, u64::MAX);
        for (&(queue, group), history) in &driver.model.offsets {
            assert_eq!(
                driver.log.committed_offset(queue, group).map(|it| it.0),
                history.0.last().map(|last| last.0)
            );
        }
        let live: Vec<_> = driver.model.live_queues().map(|(id, _)| id).collect();
        let Some(&queue) = self.rng.choice(&live) else {
            return;
        };
        let bounds = driver.log.bounds(queue);
        driver.model.check_bounds(queue, bounds);
        let answered = [
            self.check_pull(at, queue, bounds),
            self.check_time(at, queue, bounds),
            self.check_key(at, queue),
            self.check_position(at, queue, bounds),
        ];
        if answered.contains(&None) {
            assert!(self.indexes_are_suspect, "an intact index was taken for damaged");
        }
    }

    fn check_pull(&mut self, at: usize, queue: QueueId, bounds: Bounds) -> Option<()> {
        let (rng, driver) = (&mut self.rng, &mut self.drivers[at]);
        let from = rng.u64(bounds.min.0.saturating_sub(1)..bounds.next.0 + 2);
        let limits = Limits {
            messages: rng.usize(1..40),
            bytes: rng.usize(..9000),
            scanned: rng.usize(1..99),
        };
        let tag = rng.choice(TAGS).filter(|_| rng.bool()).map(|tag| tag_hash(tag.as_bytes()));
        let (fetched, found) = read(&mut driver.log, (queue, from), limits, tag, self.now)?;
        let matches = |bytes: &&Vec<u8>| {
            tag.is_none_or(|tag| tag == IndexTerms::of(parse(bytes).properties()).tag_hash())
        };
        let examined = driver.model.queues[&queue].records();
        let examined = examined.filter(|(offset, _)| (from..fetched.next.0).contains(offset));
        assert!(
            found.iter().eq(examined.map(|(_, bytes)| bytes).filter(matches)),
            "a pull differs"
        );
        assert_eq!(fetched.next.0 > from, (bounds.min.0..bounds.next.0).contains(&from));
        assert_eq!((fetched.messages, fetched.bytes), (found.len(), found.concat().len()));
        assert!(found.len() <= limits.messages && fetched.next.0 - from <= limits.scanned as u64);
        assert!(found.len() <= 1 || fetched.bytes <= limits.bytes);
        Some(())
    }

    fn check_time(&mut self, at: usize, queue: QueueId, bounds: Bounds) -> Option<()> {
        let (rng, driver) = (&mut self.rng, &mut self.drivers[at]);
        let kept = driver.model.queues[&queue].records().filter(|&(o, _)| o >= bounds.min.0);
        let times: Vec<i64> = kept.map(|(_, bytes)| parse(bytes).store_timestamp()).collect();
        let time = rng.choice(&times).unwrap_or(&0) + rng.i64(-1..=1);
        let now = self.now;
        let lower = prefetched(&mut driver.log, |log| {
            log.offset_by_time(queue, time, TimeBound::Lower, now)
        })?
        .0;
        let upper = prefetched(&mut driver.log, |log| {
            log.offset_by_time(queue, time, TimeBound::Upper, now)
        })?
        .0;
        assert!((bounds.min.0..=bounds.next.0).contains(&lower));
        // There is one right answer unless the clock has stepped back or offsets are lost.
        if times.is_sorted() && times.len() as u64 == bounds.next.0 - bounds.min.0 {
            assert_eq!(lower, bounds.min.0 + times.partition_point(|&t| t < time) as u64);
            let last = times.iter().rposition(|&t| t <= time);
            assert_eq!(upper, last.map_or(0, |last| bounds.min.0 + last as u64));
        }
        Some(())
    }

    fn check_key(&mut self, at: usize, queue: QueueId) -> Option<()> {
        let (rng, driver) = (&mut self.rng, &mut self.drivers[at]);
        // The topic's other queue has messages until they expire, and no bounds to tell when.
        if driver.model.is_dropped(QueueId(queue.0 ^ 1)) {
            return Some(());
        }
        let (name, key) = (topic(queue), rng.choice(KEYS).unwrap());
        let first =
            if rng.bool() { 0 } else { self.now.unix_millis - rng.i64(..).rem_euclid(5000) };
        let result =
            driver.log.key_search(&name, key, first, i64::MAX).run(1000, usize::MAX, queue_of);
        let found = searched(&mut driver.log, result)?;
        let mut candidates = Vec::new();
        for (&id, queue) in driver.model.queues.iter().filter(|(id, _)| topic(**id) == name) {
            for (offset, bytes) in queue.records() {
                let terms = IndexTerms::of(parse(bytes).properties());
                let mut keys = terms.each_key().chain(terms.unique_key);
                if keys.any(|k| k == key.as_bytes()) && parse(bytes).store_timestamp() >= first {
                    // A trim raises the bounds a moment before it takes effect.
                    if offset >= driver.log.bounds(id).min.0 || found.contains(bytes) {
                        candidates.push(bytes);
                    }
                }
            }
        }
        candidates.sort_by_key(|bytes| std::cmp::Reverse(position_of(bytes)));
        assert!(found.iter().eq(candidates), "a search for {key} differs");
        Some(())
    }

    fn check_position(&mut self, at: usize, queue: QueueId, bounds: Bounds) -> Option<()> {
        let (rng, driver) = (&mut self.rng, &mut self.drivers[at]);
        let records: Vec<_> = driver.model.queues[&queue].records().collect();
        let Some((offset, bytes)) = rng.choice(records) else {
            return Some(());
        };
        let mut look_up = |position| match driver.log.position_search(position) {
            Some(search) => searched(&mut driver.log, search.run(queue_of)),
            None => Some(None),
        };
        let found = look_up(position_of(bytes))?;
        assert!(found.as_ref() == Some(bytes) || found.is_none() && offset < bounds.min.0);
        assert_eq!(look_up(position_of(bytes) + rng.u64(1..bytes.len() as u64))?, None);
        Some(())
    }
}

pub fn rows_of(log: &SimLog) -> BTreeMap<String, Vec<u8>> {
    let own = |(key, value): (&[u8], &[u8])| (String::from_utf8_lossy(key).into(), value.to_vec());
    log.rows(ROW_PREFIX).map(own).collect()
}

pub fn group_states_of(log: &SimLog) -> Table {
    log.group_states().map(|(key, value)| (key, value.to_vec())).collect()
}
