//! How much of a log waits to be copied to its archive.

use ringmq_store::archiver::Report;
use ringmq_store::{ArchiveStatus, Position};

/// As the last round has left it.
#[derive(Clone, Copy, Default)]
pub(super) struct Backlog {
    pub bytes: u64,
    /// Where the log ended when `bytes` was counted. `None` before the first round.
    counted_to: Option<Position>,
    awaits_sync: bool,
}

impl Backlog {
    pub(super) fn after(report: &Report) -> Self {
        let &Report { pending_bytes: bytes, counted_to, awaits_sync, .. } = report;
        Self { bytes, counted_to, awaits_sync }
    }

    /// A bucket is owed all that has been written since, however long the next round takes. Unless
    /// the last round has failed, this is 0 only if a restore would find everything.
    pub(super) fn for_bucket(&self, log: &ArchiveStatus) -> u64 {
        let written = self.counted_to.map_or(0, |end| log.end.0.saturating_sub(end.0));
        let is_unsettled = self.counted_to.is_none() || self.awaits_sync || log.has_unwritten;
        (self.bytes + written).max(is_unsettled.into())
    }
}
