//! What a topic holds on one broker, and where.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicStorage {
    /// How long the topic's storage class keeps messages.
    pub class_retention_millis: u64,
    /// A remote archive also has copies of what is still in the log. A local one is a folder.
    pub is_archive_remote: bool,
    /// By queue id, with those that a topic which has shrunk no longer shows.
    pub queues: Vec<QueueStorage>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStorage {
    pub offsets: Range<u64>,
    /// An estimate of the queue's messages in the log's segments.
    pub log_bytes: u64,
    pub archived_bytes: u64,
}

impl QueueStorage {
    /// Compaction leaves gaps in the offsets, which count too.
    pub fn messages(&self) -> u64 {
        self.offsets.end.saturating_sub(self.offsets.start)
    }
}

impl TopicStorage {
    pub fn messages(&self) -> u64 {
        self.queues.iter().map(QueueStorage::messages).sum()
    }

    /// The bytes on the broker's disks.
    pub fn local_bytes(&self) -> u64 {
        let all = self.queues.iter().map(|it| it.log_bytes + it.archived_bytes);
        all.sum::<u64>() - self.remote_bytes()
    }

    pub fn remote_bytes(&self) -> u64 {
        self.queues.iter().filter(|_| self.is_archive_remote).map(|it| it.archived_bytes).sum()
    }

    /// About the size of a queue's messages, with those that are in two places counted once.
    pub fn bytes_of(&self, queue: &QueueStorage) -> u64 {
        match self.is_archive_remote {
            true => queue.log_bytes.max(queue.archived_bytes),
            false => queue.log_bytes + queue.archived_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_archive_counts_where_it_is() {
        let queue = QueueStorage { offsets: 5..9, log_bytes: 10, archived_bytes: 300 };
        let of = |is_archive_remote| {
            let queues = vec![queue.clone(); 2];
            let it = TopicStorage { is_archive_remote, queues, ..TopicStorage::default() };
            [it.local_bytes(), it.remote_bytes(), it.bytes_of(&queue)]
        };
        assert_eq!([of(false), of(true)], [[620, 0, 310], [20, 600, 300]]);
    }
}
