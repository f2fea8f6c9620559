//! Sending what a fetch has gathered, and making its partitions ready for the next.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ringmq_engine::quota::OUT;
use ringmq_net::{Charge, Response};
use ringmq_store::{Extent, QueueOffset};

use super::table::{Partition, Piece};
use super::{Fetch, Fetching};
use crate::session::request::Request;
use crate::wire::Head;
use crate::wire::fetch::{FetchHeader, FetchResponse};

/// A partition keeps room for so many pieces between fetches.
const KEPT_PIECES: usize = 8;
const KEPT_BYTES: usize = 256 << 10;

impl Request<'_> {
    pub(super) fn refuse_fetch(&mut self, head: Head, error: ResponseError) {
        let (header, mut bytes) = (
            FetchHeader { throttle_millis: 0, error: error.code(), session_id: 0, topics: 0 },
            Vec::new(),
        );
        FetchResponse::begin(head, header, &mut bytes).finish();
        let request = self.connections.open_request(self.id, Charge::FREE);
        self.connections.respond(request, |out| out.bytes(|out| out.extend(bytes)));
    }

    pub(super) fn respond_to_fetch(&mut self, fetching: &mut Fetching, fetch: &Fetch) {
        let pause = self.charge_for(fetching);
        let throttle_millis = self.session.throttle(pause, self.shard.now().instant);
        let Fetching { table, listed, session, .. } = fetching;
        // A full response must keep the request's order.
        if session.is_some_and(|it| it.next_epoch > 1) {
            listed.sort_by_key(|&key| table.partitions[key as usize].topic);
        }
        let partition = |&key: &u32| &table.partitions[key as usize];
        let topics = listed.chunk_by(|a, b| partition(a).topic == partition(b).topic);
        let session_id = session.map_or(0, |it| it.id);
        let header =
            FetchHeader { throttle_millis, error: 0, session_id, topics: topics.clone().count() };
        let (bytes, places) = &mut self.state.fetch_response;
        let mut response = FetchResponse::begin(fetch.head, header, bytes);
        for keys in topics {
            response.begin_topic(
                table.topics[partition(&keys[0]).topic as usize].as_named(),
                keys.len(),
            );
            for (key, it) in keys.iter().map(|key| (*key, partition(key))) {
                let bounds = it
                    .bounds
                    .filter(|_| it.error == 0)
                    .map_or([-1; 3], |it| [it.start, it.stable, it.end].map(|it| it.0 as i64));
                let place =
                    response.add_partition((it.number, it.error), bounds, &it.aborted, it.bytes);
                places.extend((it.bytes > 0).then_some((key, place)));
            }
            response.end_topic();
        }
        response.finish();
        self.connections.respond(fetch.id, |out| {
            let mut sent = 0;
            for &(key, place) in &*places {
                out.bytes(|out| {
                    out.extend_from_slice(&bytes[std::mem::replace(&mut sent, place)..place])
                });
                write_records(table.get(key), fetch.has_waited, out);
            }
            out.bytes(|out| out.extend_from_slice(&bytes[sent..]));
        });
        places.clear();
        bytes.clear();
        bytes.shrink_to(KEPT_BYTES);
        for key in listed.drain(..) {
            if end_fetch(table.get(key)) {
                table.push_candidate(key);
            }
        }
    }

    /// Returns for how long the connection must then be quiet.
    fn charge_for(&self, fetching: &Fetching) -> Duration {
        let (quotas, table) = (&self.state.policy.quotas, &fetching.table);
        let read = fetching.listed.iter().map(|&key| &table.partitions[key as usize]);
        let pauses = read.filter(|it| it.bytes > 0 && !quotas.is_empty()).filter_map(|it| {
            let topic = table.topics[it.topic as usize].found.as_ref()?.as_ref().ok()?;
            Some(quotas.charge(&topic.name, OUT, [it.messages, it.bytes], self.shard.now().instant))
        });
        pauses.max().unwrap_or_default()
    }
}

/// Bytes that were found before a wait may have left the page cache since.
fn write_records(partition: &mut Partition, has_waited: bool, out: &mut Response<'_>) {
    let mut pieces = partition.pieces.drain(..).peekable();
    while pieces.peek().is_some() {
        out.stored(std::iter::from_fn(|| {
            match pieces.next_if(|it| matches!(it, Piece::Stored(_)))? {
                Piece::Stored(extent) => Some(Extent { hot: extent.hot && !has_waited, ..extent }),
                Piece::Converted(_) => None,
            }
        }));
        if let Some(Piece::Converted(batches)) = pieces.next() {
            out.bytes(|out| out.extend_from_slice(&batches));
        }
    }
}

/// Returns whether the next fetch must look at it. A client that leaves its offset as it is gets
/// the same records again.
fn end_fetch(partition: &mut Partition) -> bool {
    let is_unsettled = partition.bytes > 0 || partition.error != 0 || partition.watched.is_none();
    if partition.bytes > 0 {
        partition.next = QueueOffset(partition.wanted.offset as u64);
    }
    partition.reported = partition.bounds.filter(|_| partition.error == 0);
    (partition.is_listed, partition.error, partition.messages, partition.bytes) = (false, 0, 0, 0);
    partition.aborted = Vec::new();
    partition.pieces.clear();
    partition.pieces.shrink_to(KEPT_PIECES);
    is_unsettled
}
