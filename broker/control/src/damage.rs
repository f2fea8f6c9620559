//! Reporting damage in the store, and giving it up.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ringmq_cluster::damage::{DamageReport, DamagedRange};
use ringmq_engine::{Error, ErrorKind, LogCommand, QueueRef};
use ringmq_store::{DamagedFrames, LogId, Position};
use tokio::sync::Mutex;
use tracing::warn;

use crate::catalog_index::CatalogIndex;
use crate::shared::Shared;

/// The most ranges in one list. More come into view once these are given up.
const MAX_REPORTED: usize = 100;

pub struct Damage {
    shared: Arc<Shared>,
    index: Rc<CatalogIndex>,
    /// A log must have stored one list of ranges before it takes the next.
    giving_up: Mutex<()>,
}

impl Damage {
    pub(crate) fn new(shared: &Arc<Shared>, index: &Rc<CatalogIndex>) -> Self {
        Self { shared: shared.clone(), index: index.clone(), giving_up: Mutex::default() }
    }

    pub async fn list(&self) -> Result<Vec<DamageReport>, Error> {
        let mut found = Vec::new();
        for &log in &self.shared.message_logs {
            let limit = MAX_REPORTED - found.len();
            found.extend(self.shared.ask(log, |reply| LogCommand::Damage { limit, reply }).await?);
        }
        let report = |DamagedFrames { damage, end, messages }| {
            let (log, mut by_topic) = (damage.log, BTreeMap::new());
            for (id, count) in messages {
                if let Some(topic) = self.index.topic_of(QueueRef { log, id }) {
                    *by_topic.entry(topic.name().into()).or_default() += count;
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

    /// The ranges must be as they were listed, so that nothing goes that the operator has not seen.
    pub async fn give_up(&self, ranges: &[DamagedRange]) -> Result<(), Error> {
        let _turn = self.giving_up.lock().await;
        let (known, mut by_log) = (self.list().await?, BTreeMap::<_, Vec<_>>::new());
        for report in known.iter().filter(|report| ranges.contains(&report.range)) {
            by_log.entry(LogId(report.range.log)).or_default().push(report);
        }
        if by_log.values().map(Vec::len).sum::<usize>() != ranges.len() {
            return Err(
                ErrorKind::Other.because("the damage is not as it was listed; list it again")
            );
        }
        for (log, reports) in by_log {
            let ranges = reports.iter().map(|it| Position(it.range.start)..Position(it.range.end));
            self.shared.write(log, |done| LogCommand::GiveUpDamage(ranges.collect(), done)).await?;
            reports.iter().for_each(|report| warn!("given up: {report}"));
        }
        Ok(())
    }
}
