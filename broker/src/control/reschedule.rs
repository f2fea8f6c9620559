//! Rescheduling the retries and delayed messages that were stored while the clock was ahead.
//!
//! Their times were worked out from that clock, so they would wait until the real time got there.
//! Timers are left alone: a copy would escape the recall handle that its producer has.

use std::time::Duration;

use ringmq_reactor::File;
use ringmq_records::Record;
use ringmq_records::properties::{self, DELAY};
use ringmq_store::{HeldMessage, HeldScan, Hold, LogId, Now, SearchError, TimerId};
use tracing::warn;

use super::Control;
use super::janitor::latest_plausible;
use crate::catalog::Place;
use crate::rejection::Rejection;
use crate::shared::{Log, store};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// Of records that are in memory at once.
const BYTES_AT_ONCE: usize = 16 << 20;

struct Misdated {
    held: HeldMessage,
    due: i64,
    delay: i64,
    record: Vec<u8>,
}

impl Control {
    pub(super) async fn reschedule_delays(&self) {
        if self.shared.is_copy {
            return;
        }
        let mut handled = Vec::new();
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let times = self.janitor.future_store_times();
            if times.iter().any(|time| !handled.contains(time)) {
                match self.reschedule_all().await {
                    Ok(()) => handled = times,
                    Err(Rejection { remark, .. }) => {
                        warn!("cannot reschedule what was delayed by a wrong clock: {remark}");
                        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    }
                }
            }
        }
    }

    async fn reschedule_all(&self) -> Result<(), Rejection> {
        for log in self.janitor.message_logs() {
            let places = self.topics_by_place();
            let places =
                Vec::from_iter(places.keys().copied().filter(|place: &Place| place.log == log));
            while let found = self.scan_held(log, &places, |scan| misdated(&scan)).await?
                && !found.is_empty()
            {
                warn!(
                    "rescheduling {} messages of log {log} that a wrong clock has delayed",
                    found.len()
                );
                for message in found {
                    self.reschedule(log, message).await?;
                }
            }
        }
        Ok(())
    }

    /// The copy is stored first, so a crash in between delivers it twice rather than never.
    async fn reschedule(&self, log: LogId, message: Misdated) -> Result<(), Rejection> {
        let Misdated { held: HeldMessage { queue, origin, .. }, due, delay, record } = message;
        let copy = move |into: &mut Log, now: Now, waiter| {
            let hold = Hold::Timer { due: now.unix_millis.saturating_add(delay) };
            store(into, Place { log, queue }, Some(hold), &record, waiter);
            Ok(())
        };
        self.write(log, copy).await?;
        let recall = move |log: &mut Log, now, waiter| {
            let is_too_late = |_| Rejection::system("the clock has stepped again");
            log.recall(queue, TimerId { due, origin }, waiter, now).map_err(is_too_late)
        };
        self.write(log, recall).await
    }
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
