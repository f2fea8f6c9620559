//! A coordinator under seeded crashes, timeouts, new producers and late requests.
//!
//! Its row and each partition are stored separately, as their logs are.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 2000;
const TIMEOUT: i32 = 1000;
/// The others are in the coordinator's own logs.
const REMOTE: usize = 2;

/// What a client's requests do: whether its writes add partitions, and whether its ends raise the epoch.
#[derive(Clone, Copy)]
struct Protocol {
    adds_by_write: bool,
    raises_epoch: bool,
}

#[derive(Default)]
struct Partition {
    /// The producer of the open transaction, and the numbers of the transactions of its records.
    open: Option<(Producer, Vec<u32>)>,
    committed: Vec<u32>,
}

#[derive(Default)]
struct Attempt {
    records: usize,
    /// What its producer has asked for, and whether it has been told that that is done.
    end: Option<(bool, bool)>,
}

struct World {
    rng: Rng,
    protocol: Protocol,
    now: i64,
    live: Transaction,
    stored: Vec<u8>,
    staged: Option<Vec<u8>>,
    partitions: [Partition; 3],
    /// Those that have stored the marker of the decision under way.
    marked: BTreeSet<i32>,
    /// `None` once it has failed, and must start again.
    producer: Option<Producer>,
    number: u32,
    attempts: BTreeMap<u32, Attempt>,
    late_ends: Vec<(Producer, bool)>,
    /// The fault that the checks must catch.
    marks_early: bool,
}

impl World {
    fn new(seed: u64, marks_early: bool) -> Self {
        let (mut rng, mut live) = (Rng::with_seed(seed), Transaction::new(TIMEOUT, 0));
        live.producer.epoch = if rng.bool() { 0 } else { LAST_EPOCH - 5 };
        let (adds_by_write, raises_epoch) =
            rng.choice([(false, false), (true, false), (true, true)]).unwrap();
        let (stored, producer) = (live.take_row(false).unwrap(), Some(live.producer()));
        let (staged, partitions, marked, attempts, late_ends) = Default::default();
        let protocol = Protocol { adds_by_write, raises_epoch };
        Self {
            rng,
            protocol,
            now: 0,
            live,
            stored,
            staged,
            partitions,
            marked,
            producer,
            number: 0,
            attempts,
            late_ends,
            marks_early,
        }
    }

    fn stage(&mut self, is_at_leisure: bool) {
        self.staged = self.live.take_row(is_at_leisure).or(self.staged.take());
    }

    fn store(&mut self) {
        self.staged.take().into_iter().for_each(|row| self.stored = row);
    }

    /// `None` if the client hears nothing, or is told to ask again.
    fn request<T>(
        &mut self,
        change: impl FnOnce(&mut Transaction, i64) -> Result<T, ResponseError>,
    ) -> Option<Result<T, ResponseError>> {
        let outcome = change(&mut self.live, self.now);
        self.stage(false);
        if self.rng.u8(..5) == 0 || matches!(outcome, Err(ConcurrentTransactions)) {
            return None;
        }
        self.store();
        (self.rng.u8(..5) > 0).then_some(outcome)
    }

    fn write(&mut self, producer: Producer) -> Result<(), ResponseError> {
        let (at, mut new) = (self.rng.usize(..3), Participants::default());
        new.add_partition("t", at as i32);
        let how = if self.protocol.adds_by_write && at != REMOTE {
            Joining::AddByLocalWrite
        } else {
            Joining::Add
        };
        let Some(joined) = self.request(|it, now| it.join(producer, &new, how, now)) else {
            return Ok(());
        };
        joined?;
        let (writer, records) = self.partitions[at].open.get_or_insert((producer, Vec::new()));
        assert_eq!(*writer, producer, "a transaction was left open");
        records.push(self.number);
        self.attempts.entry(self.number).or_default().records += 1;
        Ok(())
    }

    fn end(&mut self, producer: Producer) -> Result<(), ResponseError> {
        let Some(attempt) = self.attempts.get_mut(&self.number) else { return Ok(()) };
        let (is_commit, _) = *attempt.end.get_or_insert((self.rng.u8(..4) > 0, false));
        let raises_epoch = self.protocol.raises_epoch;
        self.late_ends.extend(raises_epoch.then_some((producer, is_commit)));
        let Some(ended) = self.request(|it, now| it.end(producer, (is_commit, raises_epoch), now))
        else {
            return Ok(());
        };
        self.producer = Some(ended?);
        self.attempts.get_mut(&self.number).unwrap().end = Some((is_commit, true));
        self.number += 1;
        Ok(())
    }

    fn act_as_client(&mut self) {
        let Some(producer) = self.producer else {
            self.number += 1;
            self.producer = self.request(|it, now| it.init(None, TIMEOUT, now)).map(Result::unwrap);
            return;
        };
        let is_ending = self.attempts.get(&self.number).is_some_and(|it| it.end.is_some());
        let outcome = if is_ending || self.rng.u8(..3) == 0 {
            self.end(producer)
        } else {
            self.write(producer)
        };
        self.producer.take_if(|_| outcome.is_err());
    }

    /// Stores one marker, or finds that all are stored.
    fn mark(&mut self) {
        let Some((decision, open)) = self.live.ending().cloned() else { return };
        if !self.marks_early {
            self.store();
        }
        let Some((_, at)) =
            open.participants.each_partition().find(|it| !self.marked.contains(&it.1))
        else {
            self.marked.clear();
            return self.live.finish();
        };
        self.marked.insert(at);
        let partition = &mut self.partitions[at as usize];
        if let Some((_, records)) = partition.open.take_if(|it| it.0 == decision.producer) {
            partition.committed.extend(records.into_iter().filter(|_| decision.is_commit));
        }
    }

    fn crash(&mut self) {
        if self.rng.bool() {
            self.store();
        }
        (self.live, self.staged) = (serde_json::from_slice(&self.stored).unwrap(), None);
        self.marked.clear();
        for (at, partition) in (0..).zip(&self.partitions[..REMOTE]) {
            partition.open.iter().for_each(|open| self.live.recover(open.0, ("t", at), self.now));
        }
    }

    fn step(&mut self) {
        self.now += self.rng.i64(0..40);
        match self.rng.u8(..100) {
            0..55 => self.act_as_client(),
            55..80 => self.mark(),
            80..85 => self.crash(),
            85..90 => self.stage(true),
            90..96 => {
                if let Some((producer, is_commit)) = self.rng.choice(&self.late_ends).copied() {
                    self.request(|it, now| it.end(producer, (is_commit, true), now));
                }
            }
            96 => self.producer = None,
            _ => self.pass_time(700),
        }
    }

    fn pass_time(&mut self, millis: i64) {
        self.now += millis;
        if self.live.has_timed_out(self.now) {
            let _ = self.live.abort(self.now);
            self.stage(false);
        }
    }

    /// The number of commits that were acknowledged, or what is wrong.
    fn run(mut self) -> Result<usize, String> {
        (0..300).for_each(|_| self.step());
        for _ in 0..12 {
            self.pass_time(2 * i64::from(TIMEOUT));
            self.mark();
        }
        if self.partitions.iter().any(|it| it.open.is_some()) {
            return Err("a transaction hangs".into());
        }
        for (number, Attempt { records, end }) in &self.attempts {
            let read = self
                .partitions
                .iter()
                .flat_map(|it| &it.committed)
                .filter(|it| *it == number)
                .count();
            match end {
                _ if read != 0 && read != *records => return Err(format!("{number} is torn")),
                Some((true, true)) if read == 0 => return Err(format!("{number} is lost")),
                None | Some((false, _)) if read > 0 => {
                    return Err(format!("{number} was aborted, and is read"));
                }
                _ => {}
            }
        }
        Ok(self.attempts.values().filter(|it| it.end == Some((true, true))).count())
    }
}

#[test]
fn transactions_are_whole_through_any_crash() {
    let commits = (0..SEEDS).map(|seed| {
        World::new(seed, false).run().unwrap_or_else(|why| panic!("seed {seed}: {why}"))
    });
    assert!(commits.sum::<usize>() > 3 * SEEDS as usize);
}

#[test]
fn a_marker_ahead_of_its_decision_is_caught() {
    assert!(
        (0..SEEDS).any(|seed| World::new(seed, true).run().is_err_and(|why| why.ends_with("torn")))
    );
}

#[test]
fn a_producer_that_has_missed_its_new_epoch_gets_it_and_an_older_one_is_fenced() {
    let mut transaction = Transaction::new(TIMEOUT, 0);
    let first = transaction.producer();
    let second = transaction.init(Some(first), TIMEOUT, 0).unwrap();
    assert_eq!(second, Producer { epoch: 1, ..first });
    assert_eq!(transaction.init(Some(first), TIMEOUT, 0), Ok(second));
    assert_eq!(transaction.end(first, (false, true), 0), Err(ProducerFenced));
    transaction.init(None, TIMEOUT, 0).unwrap();
    assert_eq!(transaction.init(Some(second), TIMEOUT, 0), Err(ProducerFenced));
    assert_eq!(transaction.end(Producer::new(), (false, true), 0), Err(InvalidProducerIdMapping));
}
