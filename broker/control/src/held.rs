//! Counting and finding the messages that a topic holds back: timers and half messages.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ringmq_cluster::progress::HeldCount;
use ringmq_engine::{Error, ErrorKind, LogCommand, QueueRef, by_log};
use ringmq_reactor::File;
use ringmq_records::Record;
use ringmq_records::properties::{self, ORIGIN_MESSAGE_ID, UNIQ_KEY};
use ringmq_store::{HeldMessage, HeldScan, LogId, PhysicalOffset, QueueId, SearchError};
use tokio::sync::Mutex;

use crate::copies::damaged_message;
use crate::lookups::Lookups;

/// The most that a look-up by id reads in one log. Held messages have no index of keys.
const MAX_READS: usize = 100_000;

#[derive(Clone)]
pub enum Wanted {
    Origin(Option<PhysicalOffset>),
    /// A unique key, or the offset id of the message that a retry is of.
    Id(String),
}

pub struct Found {
    pub record: Vec<u8>,
    /// `None` for a half message.
    pub due: Option<i64>,
}

pub struct HeldMessages {
    lookups: Rc<Lookups>,
    /// Scans go one at a time, as each may read every pending timer of a log.
    scanning: Mutex<()>,
}

impl HeldMessages {
    pub(crate) fn new(lookups: &Rc<Lookups>) -> Self {
        Self { lookups: Rc::clone(lookups), scanning: Mutex::default() }
    }

    pub(crate) async fn scan<T: Send + 'static>(
        &self,
        log: LogId,
        queues: &[QueueId],
        run: impl FnOnce(HeldScan<File>) -> Result<T, SearchError> + Clone + Send + 'static,
    ) -> Result<T, Error> {
        let prepare = |it| LogCommand::HeldScan(BTreeSet::from_iter(queues.iter().copied()), it);
        let _turn = self.scanning.lock().await;
        self.lookups.search(log, prepare, run).await
    }

    /// Queues that hold nothing are left out.
    pub async fn count(
        &self,
        queues: impl IntoIterator<Item = &QueueRef>,
    ) -> Result<BTreeMap<QueueRef, HeldCount>, Error> {
        let mut counts = BTreeMap::new();
        for (log, queues) in by_log(queues) {
            let count = move |scan: HeldScan<File>| {
                let mut counts = BTreeMap::<_, HeldCount>::new();
                scan.run(|held| {
                    let count = counts.entry(QueueRef { log, id: held.queue }).or_default();
                    match held.due {
                        Some(_) => count.timers += 1,
                        None => count.transactions += 1,
                    }
                })?;
                Ok(counts)
            };
            counts.extend(self.scan(log, &queues, count).await?);
        }
        Ok(counts)
    }

    pub async fn find(&self, queues: &[QueueRef], wanted: Wanted) -> Result<Option<Found>, Error> {
        let mut outcome = Ok(None);
        for (log, queues) in by_log(queues) {
            let wanted = wanted.clone();
            match self.scan(log, &queues, move |scan| find(&scan, log, &wanted)).await? {
                Some(Ok(found)) => return Ok(Some(found)),
                Some(Err(failure)) => outcome = Err(failure),
                None => {}
            }
        }
        outcome
    }
}

fn has_id(record: &Record<'_>, id: &str) -> bool {
    [UNIQ_KEY, ORIGIN_MESSAGE_ID]
        .into_iter()
        .any(|name| properties::get(record.properties(), name) == Some(id.as_bytes()))
}

/// The inner error counts only if no other log has the message. Blocks.
fn find(
    scan: &HeldScan<File>,
    log: LogId,
    wanted: &Wanted,
) -> Result<Option<Result<Found, Error>>, SearchError> {
    let mut candidates = Vec::<HeldMessage>::new();
    scan.run(|held| {
        let may_match = match wanted {
            Wanted::Origin(at) => *at == Some(PhysicalOffset { log, position: held.origin }),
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
            let found = scan.record(held)?.map(|record| Found { record, due: held.due });
            return Ok(Some(found.ok_or_else(damaged_message)));
        }
    }
    Ok((candidates.len() > MAX_READS).then(|| {
        Err(ErrorKind::Other.because(format!(
            "the topic holds over {MAX_READS} messages for later, too many to search by id; use \
             an offset id"
        )))
    }))
}
