//! Offsets that are part of a transaction. They are rows of the group's coordinator until it ends.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::offsets::Committed;
use crate::control::coordination::{Batch, Journal, MAX_ROW_BYTES};
use crate::transactions::Producer;

/// The group's name follows, then a tab and the producer's id.
pub(super) const KEY: &str = "kafka/pending/";
/// For all groups.
const MAX_BYTES: usize = 64 << 20;

/// By the topic's name and the partition, each with the topic's id.
pub(super) type Offsets = BTreeMap<String, BTreeMap<i32, (u128, Committed)>>;

/// One transaction's offsets for one group.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pending {
    pub epoch: i16,
    /// It rises with each request, over all groups.
    pub serial: u64,
    pub offsets: Offsets,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Default)]
pub(super) struct PendingOffsets {
    groups: HashMap<String, BTreeMap<i64, Pending>>,
    bytes: usize,
    serial: u64,
    /// The last batch that has any of these rows.
    pub batch: Batch,
    /// For each producer that is being verified, how many of its transactions have ended meanwhile.
    ends: HashMap<i64, Rc<Cell<u64>>>,
}

impl PendingOffsets {
    pub(super) fn restore(&mut self, rows: Vec<(String, Vec<u8>)>) {
        for (key, row) in rows {
            if let Some((group, Ok(producer))) = key.split_once('\t').map(|it| (it.0, it.1.parse()))
                && let Ok(pending) = serde_json::from_slice::<Pending>(&row)
            {
                (self.serial, self.bytes) =
                    (self.serial.max(pending.serial), self.bytes + row.len());
                self.groups
                    .entry(group.into())
                    .or_default()
                    .insert(producer, Pending { bytes: row.len(), ..pending });
            }
        }
    }

    pub(super) fn get(&self, group: &str, producer: i64) -> Option<&Pending> {
        self.groups.get(group)?.get(&producer)
    }

    /// The topics and partitions in which a transaction may yet move the group.
    pub(super) fn partitions(&self, group: &str) -> impl Iterator<Item = (&str, i32)> {
        let topics = self
            .groups
            .get(group)
            .into_iter()
            .flat_map(BTreeMap::values)
            .flat_map(|it| &it.offsets);
        topics.flat_map(|(topic, all)| all.keys().map(move |&partition| (&**topic, partition)))
    }

    /// Adds to a transaction's offsets. Those of an earlier epoch are void. False if there is no room.
    pub(super) fn add(
        &mut self,
        journal: &Journal,
        (group, producer): (&str, Producer),
        new: Offsets,
    ) -> bool {
        let had = self.get(group, producer.id).filter(|it| it.epoch == producer.epoch);
        let mut offsets = had.map(|it| it.offsets.clone()).unwrap_or_default();
        new.into_iter()
            .for_each(|(topic, partitions)| offsets.entry(topic).or_default().extend(partitions));
        self.serial += 1;
        let pending = Pending { epoch: producer.epoch, serial: self.serial, offsets, bytes: 0 };
        let bytes = encode(&pending).len();
        let has_room = bytes <= MAX_ROW_BYTES && self.bytes + bytes <= MAX_BYTES;
        if has_room {
            self.set(journal, (group, producer.id), Some(pending));
        }
        has_room
    }

    pub(super) fn set(
        &mut self,
        journal: &Journal,
        (group, producer): (&str, i64),
        pending: Option<Pending>,
    ) {
        let (row, all) =
            (pending.as_ref().map(encode), self.groups.entry(group.into()).or_default());
        let bytes = row.as_ref().map_or(0, Vec::len);
        let former = match pending {
            Some(pending) => all.insert(producer, Pending { bytes, ..pending }),
            None => all.remove(&producer),
        };
        if all.is_empty() {
            self.groups.remove(group);
        }
        self.bytes = self.bytes + bytes - former.map_or(0, |it| it.bytes);
        self.batch = journal.stage(format!("{KEY}{group}\t{producer}"), row);
    }

    /// The serial number of the last request.
    pub(super) fn serial(&self) -> u64 {
        self.serial
    }

    /// As in Kafka, an offset that was sent later wins. This drops what requests up to `serial` have
    /// sent for the partitions that `is_replaced` names.
    pub(super) fn overrule(
        &mut self,
        journal: &Journal,
        (group, serial): (&str, u64),
        is_replaced: impl Fn(&str, i32) -> bool,
    ) {
        let all = self.groups.get(group).into_iter().flatten().filter(|it| it.1.serial <= serial);
        for (producer, mut pending) in
            Vec::from_iter(all.map(|(&producer, it)| (producer, it.clone())))
        {
            let mut has_changed = false;
            pending.offsets.retain(|topic, all| {
                let had = all.len();
                all.retain(|&partition, _| !is_replaced(topic, partition));
                has_changed |= all.len() < had;
                !all.is_empty()
            });
            if has_changed {
                self.set(
                    journal,
                    (group, producer),
                    Some(pending).filter(|it| !it.offsets.is_empty()),
                );
            }
        }
    }

    /// A count that [`Self::note_end`] raises, until it is given to [`Self::unwatch`].
    pub(super) fn watch(&mut self, producer: i64) -> Rc<Cell<u64>> {
        Rc::clone(self.ends.entry(producer).or_default())
    }

    pub(super) fn unwatch(&mut self, producer: i64, ends: Rc<Cell<u64>>) {
        if Rc::strong_count(&ends) == 2 {
            self.ends.remove(&producer);
        }
    }

    pub(super) fn note_end(&self, producer: i64) {
        self.ends.get(&producer).into_iter().for_each(|ends| ends.set(ends.get() + 1));
    }
}

fn encode(pending: &Pending) -> Vec<u8> {
    serde_json::to_vec(pending).expect("its maps have keys that JSON takes")
}
