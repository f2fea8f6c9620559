//! A look-up by key in one log's archive, which must end before its client gives up.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_records::Record;
use ringmq_store::{ArchiveError, ArchiveSearch, ArchivedMessage, QueueId};

/// For the search from each end of the times. Clients give a look-up 6 s at least.
const TIME_LIMIT: Duration = Duration::from_millis(1500);

pub(crate) struct ArchivedKey {
    pub topic: String,
    pub key: String,
    pub queues: Vec<QueueId>,
    /// The first offset of each of the topic's queues.
    pub starts: Arc<[u64]>,
}

impl ArchivedKey {
    /// The newest records that match, and the latest store time that it has had to leave out. Blocks.
    ///
    /// If time runs out, it also searches from the oldest end: a look-up by id begins its times at the
    /// message's own.
    pub(crate) fn find(
        &self,
        search: &ArchiveSearch,
        (first, mut last): (i64, i64),
        (max_records, max_bytes): (usize, usize),
    ) -> Result<(Vec<Vec<u8>>, Option<i64>), ArchiveError> {
        let (mut found, mut bytes, mut unsearched) = (Vec::<ArchivedMessage>::new(), 0, None);
        for is_newest_first in [true, false] {
            let (deadline, mut stopped_at) = (Instant::now() + TIME_LIMIT, None);
            let goes_on = |(_, latest)| {
                stopped_at = (Instant::now() >= deadline).then_some(latest);
                stopped_at.is_none()
            };
            let visit = |message: ArchivedMessage| {
                if self.is_kept(&message.bytes)
                    && found.iter().all(|it| it.position != message.position)
                {
                    bytes += message.bytes.len();
                    found.push(message);
                }
                let is_enough = found.len() >= max_records || bytes >= max_bytes;
                if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            search.by_key(
                (&self.topic, &self.key, &self.queues),
                (first, last, is_newest_first),
                goes_on,
                visit,
            )?;
            last = stopped_at.filter(|_| is_newest_first).map_or(last, |at| at.min(last));
            unsearched = stopped_at.map(|_| last);
            if stopped_at.is_none() {
                break;
            }
        }
        Ok((found.into_iter().map(|it| it.bytes).collect(), unsearched))
    }

    /// The archive follows a deletion a moment later.
    fn is_kept(&self, record: &[u8]) -> bool {
        let start = |record: &Record<'_>| self.starts.get(record.queue_id() as usize).copied();
        Record::parse(record)
            .is_ok_and(|it| start(&it).is_some_and(|start| it.queue_offset() >= start))
    }
}
