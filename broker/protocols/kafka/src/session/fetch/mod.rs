//! Fetch: reads go to the partitions' shards in rounds, and the request waits here between them.

mod respond;
mod rounds;
mod table;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use ringmq_access::Actions;
use ringmq_cluster::perm;
use ringmq_control::cluster_view::ClusterTopic;
use ringmq_engine::MAX_WAIT;
use ringmq_net::{Charge, Malformed, RequestId};
use table::Table;

use super::request::{Request, Served};
use crate::partitions;
use crate::refusal::Refusal;
use crate::wire::fetch::{FetchRequest, Item};
use crate::wire::{Frame, Head};

/// As Kafka's `fetch.max.bytes`.
const MAX_RESPONSE_BYTES: usize = 55 << 20;
/// The partitions and topics in the tables of all of a thread's connections.
const MAX_TABLE_SIZE: usize = 1_000_000;

/// One connection's fetching.
#[derive(Default)]
pub(super) struct Fetching {
    table: Table,
    session: Option<FetchSession>,
    /// See [`ThreadState::generation`](super::ThreadState::generation).
    generation: u64,
    /// The size of `table` as the thread has counted it.
    counted: usize,
    current: Option<Fetch>,
    /// The partitions of the response, and the reads of the round under way.
    listed: Vec<u32>,
    round: Vec<rounds::Read>,
}

#[derive(Clone, Copy)]
struct FetchSession {
    id: i32,
    /// The epoch of its next request.
    next_epoch: i32,
    /// A response names each topic as the request did that added it, so all requests must agree.
    has_topic_ids: bool,
}

/// The fetch under way.
struct Fetch {
    id: RequestId,
    head: Head,
    until: Instant,
    /// While it has no records, it waits this long for the archive, however soon it is due.
    downloads_until: Option<Instant>,
    is_committed_only: bool,
    min_bytes: usize,
    max_bytes: usize,
    bytes: usize,
    converted_bytes: usize,
    /// There is no room for more records.
    is_full: bool,
    /// It has an error to tell, has left records behind, or its time is up.
    is_urgent: bool,
    has_waited: bool,
    /// Its frame is being served, which comes before the turn's arrivals.
    is_new: bool,
}

impl Fetching {
    pub(super) fn counted_size(&self) -> usize {
        self.counted
    }

    /// The request that waits, and whether it has reads under way.
    pub(super) fn request(&self) -> Option<(RequestId, bool)> {
        self.current
            .as_ref()
            .map(|fetch| (fetch.id, self.round.iter().any(rounds::Read::is_under_way)))
    }

    pub(super) fn on_arrival(&mut self, watch: u32) {
        self.table.on_arrival(watch);
    }

    /// Starts or continues the session that the request names. Returns whether it is incremental.
    fn follow_session(&mut self, request: &FetchRequest<'_>) -> Result<bool, ResponseError> {
        let has_topic_ids = request.head.has_topic_ids();
        match (&mut self.session, request.session_epoch) {
            (_, -1) => self.session = None,
            (_, 0) => {
                let id = fastrand::i32(1..);
                self.session = Some(FetchSession { id, next_epoch: 1, has_topic_ids });
            }
            (Some(session), epoch) if session.id == request.session_id => {
                if epoch != session.next_epoch {
                    return Err(ResponseError::InvalidFetchSessionEpoch);
                }
                if has_topic_ids != session.has_topic_ids {
                    return Err(ResponseError::FetchSessionTopicIdError);
                }
                session.next_epoch = epoch.checked_add(1).unwrap_or(1);
                return Ok(true);
            }
            _ => return Err(ResponseError::FetchSessionIdNotFound),
        }
        Ok(false)
    }

    fn list(&mut self, key: u32) {
        if !std::mem::replace(&mut self.table.get(key).is_listed, true) {
            self.listed.push(key);
        }
    }
}

impl Request<'_> {
    pub(super) fn fetch(&mut self, frame: &Frame<'_>) -> Served {
        let request = FetchRequest::parse(frame.head, frame.body)?;
        let mut fetching = self.session.fetching.take().unwrap_or_default();
        let served = self.begin_fetch(frame.head, &request, &mut fetching);
        self.session.fetching = Some(fetching);
        self.continue_fetch();
        served
    }

    fn begin_fetch(
        &mut self,
        head: Head,
        request: &FetchRequest<'_>,
        fetching: &mut Fetching,
    ) -> Served {
        let is_incremental = match fetching.follow_session(request) {
            Ok(is_incremental) => is_incremental,
            Err(error) => {
                self.refuse_fetch(head, error);
                return Ok(None);
            }
        };
        if !is_incremental {
            fetching.table.clear_session();
        }
        let mut topic = 0;
        let parsed = request.for_each(|item| match item {
            Item::Topic(named) => topic = fetching.table.topic_key(named),
            Item::Partition(number, wanted) => {
                let key = fetching.table.want(topic, number, wanted);
                if !is_incremental {
                    fetching.list(key);
                }
            }
            Item::Forgotten(number) if is_incremental => fetching.table.forget(topic, number),
            Item::Forgotten(_) => {}
        });
        fetching.table.prune();
        fetching.listed.shrink_to(fetching.table.partitions.capacity());
        let size = fetching.table.footprint();
        self.state.table_size =
            self.state.table_size + size - std::mem::replace(&mut fetching.counted, size);
        parsed?;
        // One that has no more than a few partitions is never the cause.
        if self.state.table_size > MAX_TABLE_SIZE && size > MAX_TABLE_SIZE / 1000 {
            let why = "consumers are fetching too many partitions from this broker; add data threads or brokers";
            return Err(Malformed(why.into()));
        }
        fetching.session.take_if(|_| fetching.table.is_session_empty());
        let (wait, bytes) =
            (request.max_wait_millis.max(0) as u64, |asked: i32| asked.max(0) as usize);
        fetching.current = Some(Fetch {
            id: self.connections.open_request(self.id, Charge::FREE),
            head,
            until: self.shard.now().instant + Duration::from_millis(wait).min(MAX_WAIT),
            downloads_until: None,
            is_committed_only: request.is_committed_only,
            min_bytes: bytes(request.min_bytes),
            max_bytes: bytes(request.max_bytes).min(MAX_RESPONSE_BYTES),
            bytes: 0,
            converted_bytes: 0,
            is_full: false,
            is_urgent: fetching.table.is_session_empty(),
            has_waited: false,
            is_new: true,
        });
        Ok(None)
    }

    /// Looks the table's topics up again, if the cluster or the rules have changed.
    fn refresh_topics(&mut self, fetching: &mut Fetching) {
        if std::mem::replace(&mut fetching.generation, self.state.generation)
            == self.state.generation
        {
            return;
        }
        for key in Vec::from_iter(fetching.table.topics.iter().map(|(key, _)| key)) {
            let Some(before) = fetching.table.topics[key].found.take() else { continue };
            let now = self.readable(&mut fetching.table.topics[key]);
            if !before.ok().zip(now.ok()).is_some_and(|(a, b)| Arc::ptr_eq(&a, b)) {
                fetching.table.push_topic(key as u32);
            }
        }
    }

    /// An error is not kept, since its cause may pass with no change to the cluster or the rules.
    fn readable<'t>(&mut self, topic: &'t mut table::Topic) -> Result<&'t Arc<ClusterTopic>, i16> {
        if !matches!(topic.found, Some(Ok(_))) {
            let found =
                self.topic(ApiKey::Fetch, topic.as_named(), Actions::SUB).and_then(|found| {
                    partitions::check_perm(found, perm::READ)?;
                    let admitted = self.session.login.quota.admit_consumer(
                        &self.state.policy.quotas,
                        &found.name,
                        "",
                    );
                    admitted.map(|()| Arc::clone(found)).map_err(Refusal::from)
                });
            topic.found = Some(found.map_err(|refusal| self.count_refusal(&refusal)));
        }
        topic.found.as_ref().expect("it was just set").as_ref().map_err(|&code| code)
    }

    /// Returns a code that consumers expect: Java's fails for good on any other. A response has no
    /// room for the message, so a log line says what the operator must mend.
    fn count_refusal(&mut self, refusal: &Refusal) -> i16 {
        use ResponseError::{KafkaStorageError, PolicyViolation, RequestTimedOut};
        self.shard.counters().refusals[refusal.cause() as usize].add(1);
        if matches!(refusal.error, KafkaStorageError | PolicyViolation | RequestTimedOut)
            && self.state.warnings.allows(self.shard.now().instant)
        {
            tracing::warn!("a fetch of {} has failed: {}", self.session.address, refusal.message);
        }
        match refusal.error {
            PolicyViolation | RequestTimedOut => ResponseError::ReplicaNotAvailable.code(),
            _ => refusal.code(),
        }
    }
}
