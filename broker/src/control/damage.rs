//! Damage in the store: keeping it from clients, reporting it, and giving it up.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringmq_cluster::damage::{DamageReport, DamagedRange};
use ringmq_reactor::FileRange;
use ringmq_remoting::{Command, body};
use ringmq_store::{DamagedFrames, LogId, Position, SearchError};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::{Answer, Control, stopping, success};
use crate::catalog::Place;
use crate::rejection::Rejection;
use crate::shared::Log;

/// In one report. More come into view once these are given up.
const MAX_REPORTED: usize = 100;

impl Control {
    /// Reads and verifies the frames of queued responses, which have left the page cache.
    pub(super) async fn verify_evicted(&self, ranges: Vec<FileRange>) -> Result<(), Rejection> {
        let mut logs = self.janitor.message_logs();
        'ranges: for FileRange { file, offset, .. } in ranges {
            let _permit = self.lookups.acquire().await;
            for (place, &log) in logs.iter().enumerate() {
                let file = Arc::clone(&file);
                let check = self.shared.with_log(log, move |log, _| log.check_frame(&file, offset));
                let Some(check) = check.await.map_err(|_| stopping())? else { continue };
                let outcome = spawn_blocking(move || check.run()).await.map_err(|_| stopping())?;
                outcome.map_err(|error| self.search_failed(log, &error))?;
                // The next range is likely to be in the same log.
                logs.swap(0, place);
                continue 'ranges;
            }
            return Err(Rejection::system("its messages were deleted before it had read them"));
        }
        Ok(())
    }

    /// Has the log look into any damage that the search has met.
    pub(super) fn search_failed(&self, log: LogId, error: &SearchError) -> Rejection {
        if let &SearchError::DamagedFrame(position) = error {
            drop(self.shared.with_log(log, move |log, _| log.suspect(position)));
        }
        Rejection::system(error)
    }

    pub(super) async fn damage(&self) -> Result<Vec<DamageReport>, Rejection> {
        let mut found: Vec<DamagedFrames> = Vec::new();
        for log in self.janitor.message_logs() {
            let room = MAX_REPORTED - found.len();
            let list = move |log: &mut Log, _| Vec::from_iter(log.damage().take(room).cloned());
            found.extend(self.shared.with_log(log, list).await.map_err(|_| stopping())?);
        }
        let report = |DamagedFrames { damage, end, messages }| {
            let (log, topics, mut by_topic) = (damage.log, self.topics_by_place(), BTreeMap::new());
            for (queue, count) in messages {
                if let Some(topic) = topics.get(&Place { log, queue }) {
                    *by_topic.entry(topic.config.topic_name.clone()).or_default() += count;
                }
            }
            DamageReport {
                range: DamagedRange { log: log.0, start: damage.position.0, end: end.0 },
                path: damage.path.display().to_string(),
                offset: damage.offset,
                messages: by_topic,
            }
        };
        Ok(found.into_iter().map(report).collect())
    }

    /// The request lists the ranges, so that nothing goes that the operator has not seen.
    pub(super) async fn give_up_damage(&self, request: &Command) -> Answer {
        let ranges: Vec<DamagedRange> = body::decode(&request.body)?;
        let _one_at_a_time = self.editor.lock().await;
        let known = self.damage().await?;
        let changed = || Rejection::system("the damage is not as it was listed; list it again");
        let mut by_log = BTreeMap::<_, Vec<_>>::new();
        for report in known.iter().filter(|report| ranges.contains(&report.range)) {
            by_log.entry(LogId(report.range.log)).or_default().push(report);
        }
        if by_log.values().map(Vec::len).sum::<usize>() != ranges.len() {
            return Err(changed());
        }
        for (log, reports) in by_log {
            let ranges = reports.iter().map(|it| Position(it.range.start)..Position(it.range.end));
            let ranges: Vec<_> = ranges.collect();
            self.write(log, move |log, _, waiter| {
                log.give_up(&ranges, waiter).map_err(|_| changed())
            })
            .await?;
            reports.iter().for_each(|report| warn!("given up: {report}"));
        }
        Ok(success(request))
    }
}
