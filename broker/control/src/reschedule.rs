//! Rescheduling the retries and delayed messages that were stored while the clock was ahead.
//!
//! Their times were worked out from that clock, so they would wait until the real time got there.
//! Timers are left alone: a copy would escape the recall handle that its producer has.

use std::time::Duration;

use ringmq_engine::{Error, ErrorKind, LogCommand, QueueRef, by_log};
use ringmq_reactor::File;
use ringmq_records::Record;
use ringmq_records::properties::{self, DELAY};
use ringmq_store::{HeldMessage, HeldScan, Hold, LogId, Now, SearchError, TimerId};
use tracing::warn;

use crate::held::HeldMessages;
use crate::retention::{Retention, latest_plausible};
use crate::shared::Shared;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// The most bytes of records that are in memory at once.
const BYTES_AT_ONCE: usize = 16 << 20;

struct Misdated {
    held: HeldMessage,
    due: i64,
    delay: i64,
    record: Vec<u8>,
}

pub(crate) async fn run(shared: &Shared, retention: &Retention, held: &HeldMessages) {
    if shared.is_copy {
        return;
    }
    let mut handled = Vec::new();
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let times = retention.future_store_times();
        if times.iter().any(|time| !handled.contains(time)) {
            match reschedule_all(shared, held).await {
                Ok(()) => handled = times,
                Err(why) => {
                    warn!("cannot reschedule what was delayed by a wrong clock: {why}");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }
}

async fn reschedule_all(shared: &Shared, held: &HeldMessages) -> Result<(), Error> {
    for (log, queues) in by_log(shared.catalog().topics().flat_map(|topic| &topic.queues)) {
        while let found = held.scan(log, &queues, |scan| misdated(&scan)).await?
            && !found.is_empty()
        {
            warn!(
                "rescheduling {} messages of log {log} that a wrong clock has delayed",
                found.len()
            );
            for message in found {
                reschedule(shared, log, message).await?;
            }
        }
    }
    Ok(())
}

/// The copy is stored first, so a crash in between delivers it twice rather than never.
async fn reschedule(shared: &Shared, log: LogId, message: Misdated) -> Result<(), Error> {
    let Misdated { held: HeldMessage { queue, origin, .. }, due, delay, record } = message;
    let hold = Hold::Timer { due: Now::read().unix_millis.saturating_add(delay) };
    shared.append(QueueRef { log, id: queue }, Some(hold), record).await?;
    let timer = TimerId { due, origin };
    let recalled = shared.write(log, |done| LogCommand::Recall { queue, timer, done }).await;
    recalled.map_err(|error| match error.kind {
        ErrorKind::NotRecallable => ErrorKind::Other.because("the clock has stepped again"),
        _ => error,
    })
}

/// Some of the messages with a delay level whose store time is in the future. Blocks.
fn misdated(scan: &HeldScan<File>) -> Result<Vec<Misdated>, SearchError> {
    // One that has been rescheduled and still looks pending would be copied again and again.
    if !scan.is_exact()? {
        warn!("too many timers are recalled to reschedule what a wrong clock has delayed");
        return Ok(Vec::new());
    }
    let (latest, mut found, mut bytes, mut failure) = (latest_plausible(), Vec::new(), 0, None);
    scan.run(|held| {
        let Some(due) = held.due.filter(|&due| due > latest && bytes < BYTES_AT_ONCE) else {
            return;
        };
        let record = scan.record(&held).unwrap_or_else(|error| {
            failure = Some(error);
            None
        });
        let record = record.unwrap_or_default();
        let stored = Record::parse(&record)
            .ok()
            .filter(|it| properties::number(it.properties(), DELAY) > Some(0));
        if let Some(stored) = stored.map(|it| it.store_timestamp()).filter(|&at| at > latest) {
            bytes += record.len();
            found.push(Misdated { held, due, delay: due.saturating_sub(stored).max(0), record });
        }
    })?;
    found.sort_unstable_by_key(|it| (it.due, it.held.origin));
    failure.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}
