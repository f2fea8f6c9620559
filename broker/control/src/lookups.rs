//! Reading messages from the disk: by key, by physical offset, and to verify them.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ringmq_engine::{Error, ErrorKind, LogCommand, QueueRef, Reply, by_log};
use ringmq_reactor::{File, FileRange};
use ringmq_records::compression::Inflater;
use ringmq_records::convert::Source;
use ringmq_records::properties::{self, UNIQ_KEY};
use ringmq_records::{Record, name};
use ringmq_store::{
    ArchiveError, ArchivedMessage, KeySearch, LogId, PhysicalOffset, PositionSearch, QueueId,
    SearchError, StoredBatch,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::archived_keys::ArchivedKey;
use crate::batches::{self, QueueRecords, Timed};
use crate::catalog_index::CatalogIndex;
use crate::queues::{Queues, REBUILD_CHECK, REBUILD_TIMEOUT};
use crate::shared::{Shared, blocking};

/// Look-ups that may wait for the disk at the same time.
const CONCURRENT_LOOKUPS: usize = 4;
/// Those that may wait for the archive are counted apart, so that a slow one holds up no others.
const CONCURRENT_ARCHIVE_LOOKUPS: usize = 16;
const ARCHIVE_TURN_TIMEOUT: Duration = Duration::from_secs(15);
/// Clients give a look-up by key 6 s at least, and a thread's other look-ups wait for it.
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(4);

/// Kafka's keys are not indexed, so a look-up reads batches: this much of a topic at most.
const MAX_SEARCHED_BYTES: usize = 1 << 30;

pub struct KeyQuery<'a> {
    pub topic: &'a str,
    pub key: &'a str,
    pub store_times: RangeInclusive<i64>,
    pub max_records: usize,
    pub max_bytes: usize,
}

/// What is at a position.
enum Found {
    Record(Option<Vec<u8>>),
    Held(Option<Vec<u8>>),
    Batch(StoredBatch),
    /// The log does not have the position.
    Elsewhere,
}

pub struct Lookups {
    shared: Arc<Shared>,
    index: Rc<CatalogIndex>,
    queues: Rc<Queues>,
    source: Source,
    permits: Arc<Semaphore>,
    archive_permits: Arc<Semaphore>,
}

impl Lookups {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        index: &Rc<CatalogIndex>,
        queues: &Rc<Queues>,
        store_host: SocketAddr,
    ) -> Self {
        let source = Source::new(&shared.config.broker_name, store_host);
        Self {
            shared: Arc::clone(shared),
            index: Rc::clone(index),
            queues: Rc::clone(queues),
            source,
            permits: Semaphore::new(CONCURRENT_LOOKUPS).into(),
            archive_permits: Semaphore::new(CONCURRENT_ARCHIVE_LOOKUPS).into(),
        }
    }

    /// The newest records that match, newest first. Kafka's keys are not indexed, so it also gives
    /// the latest store time that it has left out, if their batches were too many to read.
    pub async fn by_key(&self, query: KeyQuery<'_>) -> Result<(Vec<Vec<u8>>, Option<i64>), Error> {
        let (mut records, mut unsearched, mut failure) = match self.by_key_in_batches(&query).await
        {
            Err(error) if error.kind == ErrorKind::Damaged => (Vec::new(), None, Some(error)),
            found => found.map(|(records, unsearched)| (records, unsearched, None))?,
        };
        let KeyQuery { topic, key, store_times, max_records, max_bytes } = query;
        let (catalog, (first, last)) = (self.shared.catalog(), store_times.into_inner());
        let queues = catalog.topic(topic).into_iter().flat_map(|topic| &topic.queues);
        let permit = self.permits.acquire().await;
        let starts =
            self.queues.measure(queues.clone(), None).await?.into_iter().map(|it| it.bounds.min.0);
        let starts = Arc::<[u64]>::from_iter(starts);
        let by_log = by_log(queues);
        for &log in by_log.keys() {
            let prepare = |reply| LogCommand::KeySearch {
                topic: name::alias(topic).into(),
                key: key.into(),
                first,
                last,
                reply,
            };
            let (queue_of, starts) = (self.queue_finder(log), Arc::clone(&starts));
            let queue_of = move |record: &Record<'_>| {
                let start = starts.get(record.queue_id() as usize).copied().unwrap_or(0);
                queue_of(record).filter(|_| record.queue_offset() >= start)
            };
            let run = move |search: KeySearch<_>| search.run(max_records, max_bytes, queue_of);
            records.extend(self.search(log, prepare, run).await?);
            keep_newest(&mut records, max_records, max_bytes);
        }
        drop(permit);
        let mut searches = Vec::new();
        for (log, queues) in by_log {
            let Some(search) = self.shared.ask(log, LogCommand::ArchiveSearch).await? else {
                continue;
            };
            // Only what is newer than the oldest of a full answer could still be part of it.
            let oldest = records.get(max_records.saturating_sub(1)).map(|it| stored_at(it));
            let (first, starts) = (first.max(oldest.unwrap_or(first)), Arc::clone(&starts));
            let wanted =
                ArchivedKey { topic: name::alias(topic).into(), key: key.into(), queues, starts };
            let find = move || wanted.find(&search, (first, last), (max_records, max_bytes));
            searches.push(timeout(ARCHIVE_TIMEOUT, self.in_archive(find)));
        }
        for searched in join_all(searches).await {
            match searched.unwrap_or_else(|_| Err(slow_archive())) {
                Ok((found, left_out)) => {
                    records.extend(found);
                    unsearched = unsearched.max(left_out);
                }
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            Some(error) if records.is_empty() => return Err(error),
            // What has been found is worth having, and the answer says that it is not all.
            Some(_) => unsearched = Some(last),
            None => {}
        }
        keep_newest(&mut records, max_records, max_bytes);
        Ok((records, unsearched))
    }

    async fn by_key_in_batches(
        &self,
        query: &KeyQuery<'_>,
    ) -> Result<(Vec<Vec<u8>>, Option<i64>), Error> {
        let (mut records, mut unsearched) = (Vec::new(), None);
        let Some(topic) = self.shared.catalog().topic(query.topic).cloned() else {
            return Ok((records, None));
        };
        // A store that has never had a batch pays nothing for each queue.
        if !self.shared.ask(LogId::CATALOG, LogCommand::Status).await?.may_have_batches {
            return Ok((records, None));
        }
        if let Some(offset) = self.source.physical_offset_of(query.key) {
            let is_asked = |bytes: &Vec<u8>| {
                Record::parse(bytes).is_ok_and(|it| {
                    it.topic() == name::alias(topic.name()).as_bytes()
                        && properties::get(it.properties(), UNIQ_KEY) == Some(query.key.as_bytes())
                })
            };
            return match self.stored_record(offset as i64).await {
                Err(error) if error.kind == ErrorKind::Damaged => Err(error),
                found => Ok((Vec::from_iter(found.ok().filter(is_asked)), None)),
            };
        }
        let _permit = self.scan_permit().await?;
        let has_bucket = self.shared.config.archive.url.is_some();
        let deadline = has_bucket.then(|| Instant::now() + ARCHIVE_TIMEOUT);
        for (number, &QueueRef { log, id }) in (0..).zip(&topic.queues) {
            let queue =
                QueueRecords { source: self.source, log, topic: topic.name().into(), number };
            let (key, times) = (query.key.to_owned(), query.store_times.clone());
            let limits =
                (query.max_records, query.max_bytes, MAX_SEARCHED_BYTES / topic.queues.len());
            let run = move |scan| queue.by_key(&scan, (&key, &times), limits);
            let search = self.search(log, |reply| LogCommand::ScanQueue(id, reply), run);
            let left =
                deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            let (found, stopped_at) = match timeout(left, search).await {
                Ok(searched) => searched?,
                Err(_) if records.is_empty() => return Err(slow_archive()),
                Err(_) => return Ok((records, Some(*query.store_times.end()))),
            };
            records.extend(found);
            unsearched = unsearched.max(stopped_at);
            keep_newest(&mut records, query.max_records, query.max_bytes);
        }
        Ok((records, unsearched))
    }

    /// The first record that bears this time or a later one, or without a time the first with the latest.
    pub async fn by_record_time(
        &self,
        queue: QueueRef,
        timestamp: Option<i64>,
    ) -> Result<Option<Timed>, Error> {
        let _permit = self.scan_permit().await?;
        let run = move |scan| batches::by_time(&scan, timestamp);
        self.search(queue.log, |reply| LogCommand::ScanQueue(queue.id, reply), run).await
    }

    /// A scan of a queue may go on into the bucket.
    async fn scan_permit(&self) -> Result<OwnedSemaphorePermit, Error> {
        match self.shared.config.archive.url {
            Some(_) => self.archive_permit().await,
            None => Arc::clone(&self.permits).acquire_owned().await.map_err(|_| Error::stopping()),
        }
    }

    async fn archive_permit(&self) -> Result<OwnedSemaphorePermit, Error> {
        let permit =
            timeout(ARCHIVE_TURN_TIMEOUT, Arc::clone(&self.archive_permits).acquire_owned());
        permit.await.ok().and_then(Result::ok).ok_or_else(slow_archive)
    }

    /// The search keeps its permit even if nobody waits for it any more.
    async fn in_archive<T: Send + 'static>(
        &self,
        search: impl FnOnce() -> Result<T, ArchiveError> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.archive_permit().await?;
        let (found, _) = blocking(move || (search(), permit)).await?;
        found.map_err(|error| ErrorKind::Damaged.because(error))
    }

    /// The record of a batch that has this position, as RocketMQ's.
    async fn convert(
        &self,
        at: PhysicalOffset,
        stored: StoredBatch,
    ) -> Result<Option<Vec<u8>>, Error> {
        let queue = QueueRef { log: at.log, id: stored.queue };
        let Some(topic) = self.index.topic_of(queue) else { return Ok(None) };
        if !stored.is_committed(&self.shared.ask(at.log, LogCommand::Transactions).await?) {
            return Ok(None);
        }
        let number = topic.queues.iter().position(|&it| it == queue).unwrap_or(0) as u32;
        let records =
            QueueRecords { source: self.source, log: at.log, topic: topic.name().into(), number };
        let delta = (at.position - stored.position) as i64;
        let found = blocking(move || {
            records.of(&stored, (&mut Inflater::default(), 1), |it, _, _| it.delta == delta)
        })
        .await?;
        Ok(found.map_err(|error| self.search_failed(at.log, &error))?.0.pop_back())
    }

    /// The record at a packed physical offset, which consumers can have been given.
    pub async fn queued_record(&self, offset: i64) -> Result<Vec<u8>, Error> {
        self.record_at(offset, false).await
    }

    /// The record at a packed physical offset, even if it is still held, but not from before its
    /// queue's start.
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

    async fn record_at(&self, offset: i64, is_for_display: bool) -> Result<Vec<u8>, Error> {
        let not_found =
            || ErrorKind::Other.because(format!("can not find message by the offset, {offset}"));
        let PhysicalOffset { log, position } =
            PhysicalOffset::unpack(offset).ok_or_else(not_found)?;
        // A forged offset may name a log that does not exist.
        self.shared.ask(log, LogCommand::Status).await.map_err(|_| not_found())?;
        let permit = self.permits.acquire().await;
        let queue_of = self.queue_finder(log);
        let run = move |search: Option<PositionSearch<_>>| {
            let Some(search) = search else { return Ok(Found::Elsewhere) };
            if let Some(batch) = search.batch()? {
                return Ok(Found::Batch(batch));
            }
            let is_in_its_queue = |(queue, bytes): &(QueueId, Vec<u8>)| {
                Record::parse(bytes).is_ok_and(|record| queue_of(&record) == Some(*queue))
            };
            match search.run(&queue_of)? {
                None if is_for_display => {
                    Ok(Found::Held(search.held()?.filter(is_in_its_queue).map(|it| it.1)))
                }
                found => Ok(Found::Record(found)),
            }
        };
        let prepare = |reply| LogCommand::PositionSearch(position, reply);
        let found = match self.search(log, prepare, run).await? {
            Found::Elsewhere => {
                drop(permit);
                self.archived_at(PhysicalOffset { log, position }).await?
            }
            found => found,
        };
        let bytes = match found {
            Found::Elsewhere => None,
            Found::Held(record) => return record.ok_or_else(not_found),
            Found::Record(record) => record,
            Found::Batch(batch) => self.convert(PhysicalOffset { log, position }, batch).await?,
        }
        .ok_or_else(not_found)?;
        // A consumer that has been given a record may still send it back after its deletion.
        if is_for_display && self.is_before_start(log, &bytes).await? {
            return Err(not_found());
        }
        Ok(bytes)
    }

    async fn archived_at(
        &self,
        PhysicalOffset { log, position }: PhysicalOffset,
    ) -> Result<Found, Error> {
        let Some(search) = self.shared.ask(log, LogCommand::ArchiveSearch).await? else {
            return Ok(Found::Elsewhere);
        };
        let found = timeout(ARCHIVE_TIMEOUT, self.in_archive(move || search.by_position(position)));
        Ok(match found.await.map_err(|_| slow_archive())?? {
            Some(ArchivedMessage { queue, position, stored_at, is_batch: true, bytes }) => {
                Found::Batch(StoredBatch { queue, position, stored_at, bytes })
            }
            Some(ArchivedMessage { queue, bytes, .. }) => {
                let claimed = Record::parse(&bytes).ok().and_then(|it| self.queue_finder(log)(&it));
                Found::Record(Some(bytes).filter(|_| claimed == Some(queue)))
            }
            None => Found::Elsewhere,
        })
    }

    /// `DeleteRecords` moves a queue's start, and leaves the records in their segment.
    async fn is_before_start(&self, log: LogId, bytes: &[u8]) -> Result<bool, Error> {
        let Ok(record) = Record::parse(bytes) else { return Ok(false) };
        let Some(id) = self.queue_finder(log)(&record) else { return Ok(false) };
        Ok(record.queue_offset() < self.queues.bounds(QueueRef { log, id }).await?.min.0)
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
        let is_archive = matches!(error, SearchError::Archive(_));
        if is_archive { ErrorKind::Damaged } else { ErrorKind::Other }.because(error)
    }
}

fn slow_archive() -> Error {
    ErrorKind::Damaged.because("the archive has not answered in time; narrow the times of a search, or see `ringmq doctor`")
}

fn stored_at(record: &[u8]) -> i64 {
    Record::parse(record).map_or(0, |it| it.store_timestamp())
}

/// Sorts newest first, and keeps what fits in one answer.
fn keep_newest(records: &mut Vec<Vec<u8>>, count: usize, max_bytes: usize) {
    records.sort_by_key(|bytes| std::cmp::Reverse(stored_at(bytes)));
    let mut bytes = 0;
    records.truncate(count);
    records.retain(|record| {
        bytes += record.len();
        bytes <= max_bytes
    });
}
