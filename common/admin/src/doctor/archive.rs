//! An archive that fails, or falls behind.

use ringmq_cluster::stats::ArchiveStats;
use ringmq_config::Thresholds;

use super::{Diagnosis, Severity};
use crate::humanize::{size, span};

pub(super) fn check_archive(diagnosis: &mut Diagnosis, broker: &str, archive: &ArchiveStats) {
    let (limits, location) = (Thresholds::default(), &archive.location);
    let pending = size(archive.pending_bytes);
    if let Some(why) = &archive.error {
        let has_lasted = u128::from(archive.failing_millis) >= limits.archive_failing.as_millis();
        let severity = if has_lasted { Severity::Error } else { Severity::Warning };
        let problem = format!(
            "The archive {location} of {broker} has failed for {}: {why}.",
            span(archive.failing_millis)
        );
        let remedy = format!(
            "The broker keeps trying. Until it succeeds, old messages may be unreadable, and what is due to be copied ({pending}) stays on its disk."
        );
        diagnosis.add(severity, "archive", problem, &remedy);
    } else if archive.pending_bytes >= limits.archive_pending_bytes {
        let problem = format!(
            "The archive {location} of {broker} is too slow: {pending} of the logs wait to be copied, and stay on the disk until then."
        );
        let remedy =
            "Check the speed of the archive's store and of the way to it, or add a broker.";
        diagnosis.add(Severity::Warning, "archive_lag", problem, remedy);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_an_error_once_it_has_lasted() {
        let found = |error: Option<&str>, failing_millis, pending_bytes| {
            let (error, mut diagnosis) = (error.map(Into::into), Diagnosis::default());
            let archive =
                ArchiveStats { error, failing_millis, pending_bytes, ..Default::default() };
            check_archive(&mut diagnosis, "b0", &archive);
            diagnosis.findings.pop().map(|it| (it.severity, it.check))
        };
        assert_eq!(found(None, 0, 1 << 30), None);
        assert_eq!(found(None, 0, 5 << 30), Some((Severity::Warning, "archive_lag".into())));
        assert_eq!(found(Some("down"), 1000, 0), Some((Severity::Warning, "archive".into())));
        assert_eq!(found(Some("down"), 60_000, 5 << 30), Some((Severity::Error, "archive".into())));
    }
}
