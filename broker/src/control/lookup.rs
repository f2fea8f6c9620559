//! Finding messages by key, by unique id and by offset id.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ringmq_access::{Actions, Identity};
use ringmq_records::Record;
use ringmq_remoting::Command;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::limits::MAX_FRAME_BYTES;
use ringmq_store::{KeySearch, LogId, Now, PhysicalOffset, PositionSearch, QueueId, SearchError};

use super::{Answer, Control, stopping, success};
use crate::rejection::Rejection;
use crate::shared::Log;

/// RocketMQ's `maxMsgsNumBatch` and `defaultQueryMaxNum`.
const MAX_FOUND: usize = 64;
const MAX_FOUND_BY_UNIQUE_KEY: usize = 32;
/// Leaves room in a frame for its header.
const MAX_FOUND_BYTES: usize = MAX_FRAME_BYTES - (64 << 10);
pub(super) const REBUILD_CHECK: Duration = Duration::from_millis(50);
/// Clients give a look-up 6 s at least.
pub(super) const REBUILD_PATIENCE: Duration = Duration::from_secs(5);

/// Within the 3 s that an operator's tool waits.
const REPLICAS_PATIENCE: Duration = Duration::from_secs(2);

impl Control {
    /// A request that shows messages or offsets waits, as a pull does, while a log may have a tail
    /// that is to be cut.
    pub(super) async fn await_replicas_for(&self, code: i32) -> Result<(), Rejection> {
        use request::*;
        let shows_logs = matches!(
            code,
            QUERY_MESSAGE
                | VIEW_MESSAGE_BY_ID
                | QUERY_CONSUME_QUEUE
                | QUERY_CONSUME_TIME_SPAN
                | GET_TOPIC_STATS_INFO
                | GET_CONSUME_STATS
                | GET_BROKER_CONSUME_STATS
                | GET_ALL_CONSUMER_OFFSET
        );
        if !shows_logs {
            return Ok(());
        }
        let deadline = Instant::now() + REPLICAS_PATIENCE;
        for log in self.janitor.message_logs() {
            while !self
                .shared
                .with_log(log, |log, _| log.is_established())
                .await
                .map_err(|_| stopping())?
            {
                if Instant::now() >= deadline {
                    let remark = "this broker cannot tell yet which of its messages are replicated; see \
                                  `ringmq cluster status`";
                    return Err(Rejection::new(response::SERVICE_NOT_AVAILABLE, remark));
                }
                tokio::time::sleep(REBUILD_CHECK).await;
            }
        }
        Ok(())
    }

    pub(super) async fn find_by_key(&self, request: &Command) -> Answer {
        let (topic, key): (&str, &str) = (request.required("topic")?, request.required("key")?);
        let (first, last) =
            (request.required("beginTimestamp")?, request.required("endTimestamp")?);
        let wanted = match request.optional("_UNIQUE_KEY_QUERY")? {
            Some(true) => MAX_FOUND_BY_UNIQUE_KEY,
            _ => usize::try_from(request.required::<i32>("maxNum")?)
                .map_err(|_| Rejection::invalid("maxNum must not be negative"))?
                .min(MAX_FOUND),
        };
        let catalog = self.catalog();
        let places = catalog.topic(topic).into_iter().flat_map(|topic| &topic.places);
        let _permit = self.lookups.acquire().await;
        let mut records = Vec::new();
        for log in places.map(|place| place.log).collect::<BTreeSet<_>>() {
            let (topic, key) = (topic.to_owned(), key.to_owned());
            let prepare = move |log: &mut Log| log.key_search(&topic, &key, first, last);
            let queue_of = self.queue_finder(log);
            let run = move |search: KeySearch<_>| search.run(wanted, MAX_FOUND_BYTES, queue_of);
            records.extend(self.search(log, prepare, run).await?);
            keep_newest(&mut records, wanted);
        }
        // The index is never behind the log, and it has no single position to report.
        let response = match records.is_empty() {
            true => request.response(response::QUERY_NOT_FOUND).with_remark(self.why_not_found()),
            false => {
                success(request).with_body(records.into_iter().rev().flatten().collect::<Vec<_>>())
            }
        };
        Ok(response
            .with("indexLastUpdateTimestamp", Now::read().unix_millis)
            .with("indexLastUpdatePhyoffset", 0))
    }

    fn why_not_found(&self) -> &'static str {
        match self.shared.config.message_index_enable {
            true => "no message has this key in this time range",
            false => "no message is indexed under this key; messageIndexEnable is false",
        }
    }

    pub(super) async fn find_by_token(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let record = self.record_at(request.required("offset")?, true).await?;
        demand_reading(who, Actions::SUB | Actions::GET, &record)?;
        Ok(success(request).with_body(record))
    }

    /// A message that consumers can have been given.
    pub(super) async fn queued_record(&self, offset: i64) -> Result<Vec<u8>, Rejection> {
        self.record_at(offset, false).await
    }

    /// Says which of the log's queues a record claims to be in.
    fn queue_finder(&self, log: LogId) -> impl Fn(&Record<'_>) -> Option<QueueId> + Clone + use<> {
        let catalog = self.catalog();
        move |record| {
            let topic = catalog.topic(str::from_utf8(record.topic()).ok()?)?;
            let place = topic.places.get(record.queue_id() as usize)?;
            (place.log == log).then_some(place.queue)
        }
    }

    async fn record_at(&self, offset: i64, may_be_held: bool) -> Result<Vec<u8>, Rejection> {
        let not_found =
            || Rejection::system(format!("can not find message by the offset, {offset}"));
        let PhysicalOffset { log, position } =
            PhysicalOffset::unpack(offset).ok_or_else(not_found)?;
        // A forged token may name a log that does not exist.
        self.shared.with_log(log, |_, _| ()).await.map_err(|_| not_found())?;
        let _permit = self.lookups.acquire().await;
        let queue_of = self.queue_finder(log);
        let prepare = move |log: &mut Log| log.position_search(position);
        let run = move |search: Option<PositionSearch<_>>| {
            let Some(search) = search else {
                return Ok(None);
            };
            match search.run(&queue_of)? {
                None if may_be_held => {
                    let is_of = |queue, bytes: &[u8]| {
                        Record::parse(bytes).is_ok_and(|r| queue_of(&r) == Some(queue))
                    };
                    Ok(search
                        .held()?
                        .filter(|(queue, bytes)| is_of(*queue, bytes))
                        .map(|held| held.1))
                }
                found => Ok(found),
            }
        };
        self.search(log, prepare, run).await?.ok_or_else(not_found)
    }

    /// Prepares a search on the log's thread, and runs it where it may block. If it
    /// meets a damaged index, it waits for the rebuild and starts again.
    pub(super) async fn search<S: Send + 'static, T: Send + 'static>(
        &self,
        log: LogId,
        prepare: impl FnOnce(&mut Log) -> S + Clone + Send + 'static,
        run: impl FnOnce(S) -> Result<T, SearchError> + Clone + Send + 'static,
    ) -> Result<T, Rejection> {
        let deadline = Instant::now() + REBUILD_PATIENCE;
        loop {
            let (prepare, run) = (prepare.clone(), run.clone());
            let search = self.shared.with_log(log, move |log, _| prepare(log));
            let search = search.await.map_err(|_| stopping())?;
            match tokio::task::spawn_blocking(move || run(search)).await.map_err(|_| stopping())? {
                Err(SearchError::DamagedIndex(start)) if Instant::now() < deadline => {
                    drop(self.shared.with_log(log, move |log, _| log.index_is_damaged(start)));
                    tokio::time::sleep(REBUILD_CHECK).await;
                }
                outcome => return outcome.map_err(|error| self.search_failed(log, &error)),
            }
        }
    }
}

pub(super) fn demand_reading(
    who: &Identity<'_>,
    actions: Actions,
    record: &[u8],
) -> Result<(), Rejection> {
    let topic = Record::parse(record).map_or(&[][..], |record| record.topic());
    Ok(who.demand_unnamed(actions, &String::from_utf8_lossy(topic))?)
}

/// Sorts newest first, and keeps what fits in one answer.
fn keep_newest(records: &mut Vec<Vec<u8>>, count: usize) {
    let stored_at =
        |bytes: &[u8]| Record::parse(bytes).map_or(0, |record| record.store_timestamp());
    records.sort_by_key(|bytes| std::cmp::Reverse(stored_at(bytes)));
    let mut bytes = 0;
    records.truncate(count);
    records.retain(|record| {
        bytes += record.len();
        bytes <= MAX_FOUND_BYTES
    });
}
