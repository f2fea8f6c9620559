//! Counting and finding the messages that a topic holds back: timers and half messages.

use std::collections::{BTreeMap, BTreeSet};

use ringmq_cluster::progress::HeldCount;
use ringmq_reactor::File;
use ringmq_records::Record;
use ringmq_records::properties::{self, ORIGIN_MESSAGE_ID, UNIQ_KEY};
use ringmq_remoting::code::response;
use ringmq_remoting::{Command, body};
use ringmq_store::{HeldMessage, HeldScan, LogId, PhysicalOffset, SearchError};

use super::{Answer, Control, by_log, success};
use crate::catalog::Place;
use crate::rejection::Rejection;
use crate::shared::Log;

/// Held messages have no index of keys, so a look-up by id reads each. In one log:
const MAX_READS: usize = 100_000;

#[derive(Clone)]
enum Wanted {
    Origin(Option<PhysicalOffset>),
    /// A unique key, or the offset id of the message that a retry is of.
    Id(String),
}

enum Outcome {
    Found { record: Vec<u8>, due: Option<i64> },
    Absent,
    Damaged,
    TooMany,
}

fn has_id(record: &Record<'_>, id: &str) -> bool {
    [UNIQ_KEY, ORIGIN_MESSAGE_ID]
        .into_iter()
        .any(|name| properties::get(record.properties(), name) == Some(id.as_bytes()))
}

fn find(scan: &HeldScan<File>, log: LogId, wanted: &Wanted) -> Result<Outcome, SearchError> {
    let mut candidates = Vec::<HeldMessage>::new();
    scan.run(|held| {
        let may_match = match wanted {
            Wanted::Origin(token) => *token == Some(PhysicalOffset { log, position: held.origin }),
            Wanted::Id(_) => candidates.len() <= MAX_READS,
        };
        candidates.extend(may_match.then_some(held));
    })?;
    let mut scratch = Vec::new();
    for held in &candidates {
        let is_wanted = match (wanted, scan.extent(held)) {
            (Wanted::Origin(_), _) => true,
            (Wanted::Id(id), Some(extent)) => {
                extent.outline(&mut scratch)?.is_some_and(|(record, _)| has_id(&record, id))
            }
            (Wanted::Id(_), None) => false,
        };
        if is_wanted {
            let found = |record| Outcome::Found { record, due: held.due };
            return Ok(scan.record(held)?.map_or(Outcome::Damaged, found));
        }
    }
    Ok(if candidates.len() > MAX_READS { Outcome::TooMany } else { Outcome::Absent })
}

impl Control {
    pub(super) async fn scan_held<T: Send + 'static>(
        &self,
        log: LogId,
        places: &[Place],
        run: impl FnOnce(HeldScan<File>) -> Result<T, SearchError> + Clone + Send + 'static,
    ) -> Result<T, Rejection> {
        let queues = BTreeSet::from_iter(places.iter().map(|place| place.queue));
        let _permit = self.held_scans.acquire().await;
        self.search(log, move |log: &mut Log| log.held_scan(queues), run).await
    }

    pub(super) async fn count_held(&self, request: &Command) -> Answer {
        let each = if request.get("topic").is_some() {
            let topic = self.named_topic(request)?;
            let counts = self.held_counts(by_log(&topic.places)).await?;
            Vec::from_iter(
                topic.places.iter().map(|it| counts.get(it).copied().unwrap_or_default()),
            )
        } else {
            let all = by_log(self.catalog().topics().flat_map(|topic| &topic.places));
            vec![self.held_counts(all).await?.into_values().sum()]
        };
        Ok(success(request).with_body(body::encode(&each)))
    }

    async fn held_counts(
        &self,
        logs: BTreeMap<LogId, Vec<Place>>,
    ) -> Result<BTreeMap<Place, HeldCount>, Rejection> {
        let mut counts = BTreeMap::new();
        for (log, places) in logs {
            let count = move |scan: HeldScan<File>| {
                let mut counts = BTreeMap::<_, HeldCount>::new();
                scan.run(|held| {
                    let count = counts.entry(Place { log, queue: held.queue }).or_default();
                    *if held.due.is_some() {
                        &mut count.timers
                    } else {
                        &mut count.transactions
                    } += 1;
                })?;
                Ok(counts)
            };
            counts.extend(self.scan_held(log, &places, count).await?);
        }
        Ok(counts)
    }

    pub(super) async fn find_held(&self, request: &Command) -> Answer {
        let topic = self.named_topic(request)?;
        let wanted = match request.get("id") {
            Some(id) => Wanted::Id(id.into()),
            None => Wanted::Origin(PhysicalOffset::unpack(request.required("offset")?)),
        };
        let mut failure = Rejection::new(response::QUERY_NOT_FOUND, "no such message is held");
        for (log, places) in by_log(&topic.places) {
            let wanted = wanted.clone();
            match self.scan_held(log, &places, move |scan| find(&scan, log, &wanted)).await? {
                Outcome::Found { record, due } => {
                    let answer = success(request).with_body(record);
                    return Ok(due.into_iter().fold(answer, |answer, due| answer.with("due", due)));
                }
                Outcome::Absent => {}
                Outcome::Damaged => {
                    failure = Rejection::system("the message is damaged; run `ringmq store check`");
                }
                Outcome::TooMany => {
                    failure = Rejection::system(format!(
                        "the topic holds over {MAX_READS} messages for later, too many to search \
                         by id; use an offset id"
                    ));
                }
            }
        }
        Err(failure)
    }
}
