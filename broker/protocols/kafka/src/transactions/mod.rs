//! One transactional id at its coordinator: its producer, its open transaction and its last decision.
//!
//! This is a state machine, and also the row that is stored. No response and no marker may leave until
//! the row is stored as it was after the last change. A coordinator that is restored from the row and
//! from its own logs' open transactions then ends each transaction as any before it has.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{
    self, ConcurrentTransactions, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced,
};
use serde::{Deserialize, Serialize};

/// For a transactional id.
pub(crate) const MAX_ID_BYTES: usize = 1024;
/// The highest epoch that a client gets. A marker may have the next.
const LAST_EPOCH: i16 = i16::MAX - 1;
/// For one transaction's participants. Those of two fit in a row.
const MAX_PARTICIPANT_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub id: i64,
    pub epoch: i16,
}

impl Producer {
    /// An id is 63 random bits, so any broker gives one with no write and no coordinator. Two would
    /// matter only on one partition: among a million producers there, the odds are 1 in 18 million.
    pub(crate) fn new() -> Self {
        // The fixed bits of the two halves do not overlap.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self { id: ((high ^ low) >> 1) as i64, epoch: 0 }
    }

    fn next(self) -> Self {
        if self.epoch < LAST_EPOCH { Self { epoch: self.epoch + 1, ..self } } else { Self::new() }
    }
}

/// Where a transaction may have records or offsets. Names are as the catalog has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Participants {
    pub partitions: BTreeMap<String, BTreeSet<i32>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
}

impl Participants {
    pub(crate) fn add_partition(&mut self, topic: &str, partition: i32) {
        self.partitions.entry(topic.into()).or_default().insert(partition);
    }

    pub(crate) fn has_partition(&self, topic: &str, partition: i32) -> bool {
        self.partitions.get(topic).is_some_and(|it| it.contains(&partition))
    }

    pub(crate) fn each_partition(&self) -> impl Iterator<Item = (&str, i32)> {
        self.partitions.iter().flat_map(|(topic, all)| all.iter().map(move |&it| (&**topic, it)))
    }

    fn contains(&self, other: &Self) -> bool {
        self.groups.is_superset(&other.groups)
            && other.each_partition().all(|(topic, it)| self.has_partition(topic, it))
    }

    fn bytes(&self) -> usize {
        let partitions =
            self.partitions.iter().map(|(topic, all)| topic.len() + 8 * (all.len() + 1));
        partitions.chain(self.groups.iter().map(|group| group.len() + 8)).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub started_at: i64,
    pub participants: Participants,
}

/// How a transaction has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Decision {
    /// As the transaction's batches have it.
    pub producer: Producer,
    pub marker_epoch: i16,
    pub is_commit: bool,
}

/// How participants join a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Joining {
    /// They must be in it already.
    Verify,
    Add,
    /// They are partitions in the coordinator's own logs, and batches for them are on their way. Those
    /// will say as much as a row would.
    AddByLocalWrite,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transaction {
    producer: Producer,
    /// What the producer was until the last step, which it may not have heard of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<Producer>,
    timeout_millis: i32,
    updated_at: i64,
    /// Whether the producer's last transaction was committed, if it has had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_committed: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    open: Option<Box<Open>>,
    /// A transaction whose participants may not all know the decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ending: Option<Box<(Decision, Open)>>,
    #[serde(skip)]
    row: Row,
}

/// How the stored row compares with the state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Row {
    #[default]
    Current,
    /// It has a decision that has been carried out, and that would do no harm if it were again.
    Outdated,
    /// It has a decision whose markers would also end the producer's next transaction.
    OutdatedInEpoch,
    MustBeStored,
}

impl Transaction {
    pub(crate) fn new(timeout_millis: i32, now: i64) -> Self {
        let (previous, last_committed, open, ending) = Default::default();
        let (producer, row) = (Producer::new(), Row::MustBeStored);
        Self {
            producer,
            previous,
            timeout_millis,
            updated_at: now,
            last_committed,
            open,
            ending,
            row,
        }
    }

    pub(crate) fn producer(&self) -> Producer {
        self.producer
    }

    pub(crate) fn timeout_millis(&self) -> i32 {
        self.timeout_millis
    }

    pub(crate) fn open(&self) -> Option<&Open> {
        self.open.as_deref()
    }

    pub(crate) fn ending(&self) -> Option<&(Decision, Open)> {
        self.ending.as_deref()
    }

    /// Since when it has had no transaction. `None` while it has one, or a row to store.
    pub(crate) fn idle_since(&self) -> Option<i64> {
        (self.open.is_none() && self.ending.is_none() && self.row == Row::Current)
            .then_some(self.updated_at)
    }

    /// As Kafka's tools name it.
    pub(crate) fn state(&self) -> &'static str {
        match (self.ending().map(|it| it.0.is_commit), &self.open, self.last_committed) {
            (Some(true), ..) => "PrepareCommit",
            (Some(false), ..) => "PrepareAbort",
            (None, Some(_), _) => "Ongoing",
            (None, None, Some(true)) => "CompleteCommit",
            (None, None, Some(false)) => "CompleteAbort",
            (None, None, None) => "Empty",
        }
    }

    /// The row, if it must be stored now, or at leisure if it is merely outdated.
    pub(crate) fn take_row(&mut self, is_at_leisure: bool) -> Option<Vec<u8>> {
        let is_due = self.row == Row::MustBeStored || is_at_leisure && self.row != Row::Current;
        is_due.then(|| {
            self.row = Row::Current;
            serde_json::to_vec(self).expect("its maps have text keys")
        })
    }

    /// Takes note of a transaction that is open in one of the coordinator's own logs.
    pub(crate) fn recover(
        &mut self,
        writer: Producer,
        (topic, partition): (&str, i32),
        since: i64,
    ) {
        if writer == self.producer && self.ending().is_none_or(|it| it.0.producer != writer) {
            let new =
                || Box::new(Open { started_at: since, participants: Participants::default() });
            let open = self.open.get_or_insert_with(new);
            open.started_at = open.started_at.min(since);
            open.participants.add_partition(topic, partition);
        }
    }

    /// Gives the id to a new producer, or a new epoch to the `claimed` one. An open transaction is aborted.
    pub(crate) fn init(
        &mut self,
        claimed: Option<Producer>,
        timeout_millis: i32,
        now: i64,
    ) -> Result<Producer, ResponseError> {
        self.check_settled()?;
        if claimed.is_some() && claimed == self.previous {
            return Ok(self.producer);
        } else if claimed.is_some_and(|it| it != self.producer) {
            return Err(ProducerFenced);
        }
        if self.open.is_some() {
            self.decide(false, true, now);
        }
        (self.producer, self.previous, self.last_committed) = (self.producer.next(), claimed, None);
        (self.timeout_millis, self.updated_at, self.row) = (timeout_millis, now, Row::MustBeStored);
        Ok(self.producer)
    }

    fn check_settled(&self) -> Result<(), ResponseError> {
        if self.ending.is_some() { Err(ConcurrentTransactions) } else { Ok(()) }
    }

    fn check_producer(&self, producer: Producer) -> Result<(), ResponseError> {
        match producer {
            _ if producer == self.producer => Ok(()),
            _ if producer.id == self.producer.id || Some(producer) == self.previous => {
                Err(ProducerFenced)
            }
            _ => Err(InvalidProducerIdMapping),
        }
    }

    pub(crate) fn join(
        &mut self,
        producer: Producer,
        new: &Participants,
        how: Joining,
        now: i64,
    ) -> Result<(), ResponseError> {
        self.check_producer(producer)?;
        self.check_settled()?;
        let had = self.open().map(|it| &it.participants);
        match how {
            // The row may lack what a local write has added.
            Joining::Verify | Joining::AddByLocalWrite
                if had.is_some_and(|it| it.contains(new)) =>
            {
                return Ok(());
            }
            Joining::Verify => return Err(InvalidTxnState),
            _ if had.map_or(0, Participants::bytes) + new.bytes() > MAX_PARTICIPANT_BYTES => {
                return Err(InvalidTxnState);
            }
            _ => {}
        }
        let begin = || Box::new(Open { started_at: now, participants: Participants::default() });
        let all = &mut self.open.get_or_insert_with(begin).participants;
        new.each_partition().for_each(|(topic, partition)| all.add_partition(topic, partition));
        all.groups.extend(new.groups.iter().cloned());
        if how == Joining::Add || self.row == Row::OutdatedInEpoch {
            self.row = Row::MustBeStored;
        }
        Ok(())
    }

    /// Returns what the producer is afterwards. With `raises_epoch`, as in KIP-890's second version, a
    /// late copy of the request cannot end the next transaction.
    pub(crate) fn end(
        &mut self,
        producer: Producer,
        (is_commit, raises_epoch): (bool, bool),
        now: i64,
    ) -> Result<Producer, ResponseError> {
        let is_repeat = self.open.is_none()
            && match raises_epoch {
                true => Some(producer) == self.previous && self.last_committed.is_some(),
                false => producer == self.producer,
            };
        if is_repeat {
            return match self.last_committed == Some(is_commit) {
                true => Ok(self.producer),
                // It has timed out. Streams recovers from this error, and dies of the other.
                false if raises_epoch && is_commit => Err(ProducerFenced),
                false => Err(InvalidTxnState),
            };
        }
        self.check_producer(producer)?;
        self.check_settled()?;
        if self.open.is_none() && is_commit {
            return Err(InvalidTxnState);
        }
        self.decide(is_commit, raises_epoch, now);
        Ok(self.producer)
    }

    fn decide(&mut self, is_commit: bool, raises_epoch: bool, now: i64) {
        let producer = self.producer;
        let decision = Decision {
            producer,
            marker_epoch: producer.epoch + i16::from(raises_epoch),
            is_commit,
        };
        self.ending = self.open.take().map(|open| Box::new((decision, *open)));
        (self.producer, self.previous) =
            if raises_epoch { (producer.next(), Some(producer)) } else { (producer, None) };
        (self.last_committed, self.updated_at, self.row) =
            (Some(is_commit), now, Row::MustBeStored);
    }

    pub(crate) fn has_timed_out(&self, now: i64) -> bool {
        self.open().is_some_and(|it| now.saturating_sub(it.started_at) > self.timeout_millis.into())
    }

    /// Aborts the open transaction without its producer, which can write to it no more.
    pub(crate) fn abort(&mut self, now: i64) -> Result<(), ResponseError> {
        self.check_settled()?;
        if self.open.is_some() {
            self.decide(false, true, now);
        }
        Ok(())
    }

    /// Every participant has stored the decision.
    pub(crate) fn finish(&mut self) {
        if let Some((decision, _)) = self.ending.take().as_deref() {
            let is_in_epoch = decision.producer == self.producer;
            self.row = self.row.max(if is_in_epoch { Row::OutdatedInEpoch } else { Row::Outdated });
        }
    }
}
