//! Reading messages from the disk: by key, by physical offset, and to verify them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use ringmq_engine::{Error, ErrorKind, LogCommand, Reply};
use ringmq_reactor::{File, FileRange};
use ringmq_records::{Record, name};
use ringmq_store::{KeySearch, LogId, PhysicalOffset, PositionSearch, QueueId, SearchError};
use tokio::sync::Semaphore;

use crate::queues::{REBUILD_CHECK, REBUILD_TIMEOUT};
use crate::shared::{Shared, blocking};

/// Look-ups that may wait for the disk at the same time.
const CONCURRENT_LOOKUPS: usize = 4;

pub struct KeyQuery<'a> {
    pub topic: &'a str,
    pub key: &'a str,
    pub store_times: RangeInclusive<i64>,
    pub max_records: usize,
    pub max_bytes: usize,
}

pub struct Lookups {
    shared: Arc<Shared>,
    permits: Semaphore,
}

impl Lookups {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: Arc::clone(shared), permits: Semaphore::new(CONCURRENT_LOOKUPS) }
    }

    /// The newest records that match, newest first.
    pub async fn by_key(&self, query: KeyQuery<'_>) -> Result<Vec<Vec<u8>>, Error> {
        let KeyQuery { topic, key, store_times, max_records, max_bytes } = query;
        let (catalog, (first, last)) = (self.shared.catalog(), store_times.into_inner());
        let queues = catalog.topic(topic).into_iter().flat_map(|topic| &topic.queues);
        let _permit = self.permits.acquire().await;
        let mut records = Vec::new();
        for log in BTreeSet::from_iter(queues.map(|queue| queue.log)) {
            let prepare = |reply| LogCommand::KeySearch {
                topic: name::alias(topic).into(),
                key: key.into(),
                first,
                last,
                reply,
            };
            let queue_of = self.queue_finder(log);
            let run = move |search: KeySearch<_>| search.run(max_records, max_bytes, queue_of);
            records.extend(self.search(log, prepare, run).await?);
            keep_newest(&mut records, max_records, max_bytes);
        }
        Ok(records)
    }

    /// The record at a packed physical offset, which consumers can have been given.
    pub async fn queued_record(&self, offset: i64) -> Result<Vec<u8>, Error> {
        self.record_at(offset, false).await
    }

    /// The record at a packed physical offset, even if it is still held.
    pub async fn stored_record(&self, offset: i64) -> Result<Vec<u8>, Error> {
        self.record_at(offset, true).await
    }

    /// Says which of the log's queues a record claims to be in.
    fn queue_finder(&self, log: LogId) -> impl Fn(&Record<'_>) -> Option<QueueId> + Clone + use<> {
        let catalog = self.shared.catalog();
        move |record| {
            let topic = catalog.topic_known_as(str::from_utf8(record.topic()).ok()?)?;
            let queue = topic.queues.get(record.queue_id() as usize)?;
            (queue.log == log).then_some(queue.id)
        }
    }

    async fn record_at(&self, offset: i64, may_be_held: bool) -> Result<Vec<u8>, Error> {
        let not_found =
            || ErrorKind::Other.because(format!("can not find message by the offset, {offset}"));
        let PhysicalOffset { log, position } =
            PhysicalOffset::unpack(offset).ok_or_else(not_found)?;
        // A forged offset may name a log that does not exist.
        self.shared.ask(log, LogCommand::Status).await.map_err(|_| not_found())?;
        let _permit = self.permits.acquire().await;
        let queue_of = self.queue_finder(log);
        let run = move |search: Option<PositionSearch<_>>| {
            let Some(search) = search else { return Ok(None) };
            let is_in_its_queue = |(queue, bytes): &(QueueId, Vec<u8>)| {
                Record::parse(bytes).is_ok_and(|record| queue_of(&record) == Some(*queue))
            };
            match search.run(&queue_of)? {
                None if may_be_held => Ok(search.held()?.filter(is_in_its_queue).map(|it| it.1)),
                found => Ok(found),
            }
        };
        let prepare = |reply| LogCommand::PositionSearch(position, reply);
        self.search(log, prepare, run).await?.ok_or_else(not_found)
    }

    /// Has the log's shard prepare a search, and runs it where it may block. If it meets a damaged
    /// index, it waits for the rebuild and starts again.
    pub(crate) async fn search<S: Send + 'static, T: Send + 'static>(
        &self,
        log: LogId,
        prepare: impl Fn(Reply<S>) -> LogCommand<File>,
        run: impl FnOnce(S) -> Result<T, SearchError> + Clone + Send + 'static,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + REBUILD_TIMEOUT;
        loop {
            let (search, run) = (self.shared.ask(log, &prepare).await?, run.clone());
            match blocking(move || run(search)).await? {
                Err(SearchError::DamagedIndex(start)) if Instant::now() < deadline => {
                    self.shared.tell(log, LogCommand::RebuildIndex(start));
                    tokio::time::sleep(REBUILD_CHECK).await;
                }
                outcome => return outcome.map_err(|error| self.search_failed(log, &error)),
            }
        }
    }

    /// Reads and verifies the commit frames of queued responses, which have left the page cache.
    pub(crate) async fn verify_evicted(&self, ranges: Vec<FileRange>) -> Result<(), Error> {
        let mut logs = self.shared.message_logs.clone();
        'ranges: for FileRange { file, offset, .. } in ranges {
            let _permit = self.permits.acquire().await;
            for (index, &log) in logs.iter().enumerate() {
                let prepare = |reply| LogCommand::CheckFrame { file: file.clone(), offset, reply };
                let Some(check) = self.shared.ask(log, prepare).await? else { continue };
                let outcome = blocking(move || check.run()).await?;
                outcome.map_err(|error| self.search_failed(log, &error))?;
                // The next range is likely to be in the same log.
                logs.swap(0, index);
                continue 'ranges;
            }
            return Err(
                ErrorKind::Other.because("its messages were deleted before it had read them")
            );
        }
        Ok(())
    }

    /// Has the log look into any damage that the search has met.
    fn search_failed(&self, log: LogId, error: &SearchError) -> Error {
        if let &SearchError::DamagedFrame(position) = error {
            self.shared.tell(log, LogCommand::SuspectFrame(position));
        }
        ErrorKind::Other.because(error)
    }
}

/// Sorts newest first, and keeps what fits in one answer.
fn keep_newest(records: &mut Vec<Vec<u8>>, count: usize, max_bytes: usize) {
    let stored_at = |bytes: &[u8]| Record::parse(bytes).map_or(0, |it| it.store_timestamp());
    records.sort_by_key(|bytes| std::cmp::Reverse(stored_at(bytes)));
    let mut bytes = 0;
    records.truncate(count);
    records.retain(|record| {
        bytes += record.len();
        bytes <= max_bytes
    });
}
