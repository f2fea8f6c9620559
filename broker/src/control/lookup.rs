//! Finding messages by key, by unique id and by offset id.

use std::collections::BTreeSet;

use ringmq_protocol::code::response;
use ringmq_protocol::limits::MAX_FRAME_BYTES;
use ringmq_protocol::{Command, Record};
use ringmq_store::{LogId, Now, SearchError, Token};

use super::{Answer, Control, stopping, success};
use crate::rejection::Rejection;

/// RocketMQ's `maxMsgsNumBatch` and `defaultQueryMaxNum`.
const MAX_FOUND: usize = 64;
const MAX_FOUND_BY_UNIQUE_KEY: usize = 32;
/// Leaves room in a frame for its header.
const MAX_FOUND_BYTES: usize = MAX_FRAME_BYTES - (64 << 10);

impl Control {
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
            let search =
                self.shared.with_log(log, move |log, _| log.key_search(&topic, &key, first, last));
            let search = search.await.map_err(|_| stopping())?;
            records
                .extend(self.run_search(log, move || search.run(wanted, MAX_FOUND_BYTES)).await?);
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

    pub(super) async fn find_by_token(&self, request: &Command) -> Answer {
        let offset: i64 = request.required("offset")?;
        let not_found =
            || Rejection::system(format!("can not find message by the offset, {offset}"));
        let Token { log, position } = Token::unpack(offset).ok_or_else(not_found)?;
        let _permit = self.lookups.acquire().await;
        let search = self.shared.with_log(log, move |log, _| log.position_search(position));
        let search = search.await.ok().flatten().ok_or_else(not_found)?;
        let catalog = self.catalog();
        let queue_of = move |record: &Record<'_>| {
            let topic = catalog.topic(str::from_utf8(record.topic()).ok()?)?;
            let place = topic.places.get(record.queue_id() as usize)?;
            (place.log == log).then_some(place.queue)
        };
        let record = self.run_search(log, move || search.run(queue_of)).await?;
        Ok(success(request).with_body(record.ok_or_else(not_found)?))
    }

    async fn run_search<T: Send + 'static>(
        &self,
        log: LogId,
        search: impl FnOnce() -> Result<T, SearchError> + Send + 'static,
    ) -> Result<T, Rejection> {
        tokio::task::spawn_blocking(search).await.map_err(|_| stopping())?.map_err(|error| {
            if let SearchError::DamagedIndex(start) = error {
                drop(self.shared.with_log(log, move |log, _| log.index_is_damaged(start)));
            }
            Rejection::system(error)
        })
    }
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
