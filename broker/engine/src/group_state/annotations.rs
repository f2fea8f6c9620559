//! What consumers have said along with their committed offsets, in any encoding.
//!
//! An annotation is stored under its offset's number. The new one is written before the offset and
//! the old one is removed after it, so the offset that a crash leaves still has its own.

use std::sync::Arc;

use foldhash::HashMap;
use ringmq_store::{Disk, QueueOffset};

use super::{Kind, subject};
use crate::error::{Error, ErrorKind};
use crate::ids::GroupQueue;
use crate::log::Log;

/// For each shard.
const MAX_BYTES: usize = 64 << 20;

/// The newest annotations, which may be ahead of the logs.
#[derive(Default)]
pub(crate) struct Annotations {
    newest: HashMap<GroupQueue, (QueueOffset, Arc<[u8]>)>,
    bytes: usize,
}

impl Annotations {
    /// Removes those whose offsets have been replaced.
    pub(crate) fn recover<D: Disk>(&mut self, log: &mut Log<D>) {
        let mut outdated = Vec::new();
        for (key, value) in log.group_states().filter(|(key, _)| Kind::Annotation.is(key)) {
            match log.committed_offset(key.queue, key.group).filter(|it| it.0 == key.number) {
                Some(offset) => {
                    self.bytes += value.len();
                    self.newest.insert(subject(log, &key), (offset, value.into()));
                }
                None => outdated.push(key),
            }
        }
        outdated.into_iter().for_each(|key| log.set_group_state(key, &[]));
    }

    /// Empty if the offset has none.
    pub(crate) fn of(&self, key: GroupQueue, offset: QueueOffset) -> &[u8] {
        self.newest.get(&key).filter(|it| it.0 == offset).map_or(&[], |it| &it.1)
    }

    pub(crate) fn check_room(&self, key: GroupQueue, annotation: &[u8]) -> Result<(), Error> {
        let had = self.newest.get(&key).map_or(0, |it| it.1.len());
        if annotation.len() > had && self.bytes - had + annotation.len() > MAX_BYTES {
            let why = "a thread keeps at most 64 MiB of metadata with offsets; commit less of it";
            return Err(ErrorKind::LimitReached.because(why));
        }
        Ok(())
    }

    /// Replaces the annotation, and has `commit` stage the offset at the right moment.
    pub(crate) fn replace<D: Disk>(
        &mut self,
        log: &mut Log<D>,
        key: GroupQueue,
        new: Option<(QueueOffset, Arc<[u8]>)>,
        commit: impl FnOnce(&mut Log<D>),
    ) {
        let stored = |offset: QueueOffset| Kind::Annotation.key(key.queue.id, key.group, offset.0);
        let (old, new) = (self.newest.remove(&key), new.filter(|it| !it.1.is_empty()));
        if let Some((offset, annotation)) = &new {
            log.set_group_state(stored(*offset), annotation);
            self.bytes += annotation.len();
        }
        commit(log);
        if let Some((offset, annotation)) = old {
            self.bytes -= annotation.len();
            if new.as_ref().is_none_or(|new| new.0 != offset) {
                log.set_group_state(stored(offset), &[]);
            }
        }
        self.newest.extend(new.map(|new| (key, new)));
    }

    pub(crate) fn forget(&mut self, is_gone: impl Fn(&GroupQueue) -> bool) {
        let gone = self.newest.extract_if(|key, _| is_gone(key));
        self.bytes -= gone.map(|(_, (_, annotation))| annotation.len()).sum::<usize>();
    }
}
