//! The archiver: it expires, copies and compacts one log's queues, and lets the log's segments go.
//!
//! It blocks, and works in rounds. Each takes a view of the log and does one bounded step of every
//! job. A step uploads objects and then has the log store a link to them, so it counts wholly or not
//! at all, on every replica. An archiver keeps nothing that a crash could lose.

mod compaction;
mod copy;
mod expiry;
mod garbage;
mod merge;
mod mirror;
mod ownership;
mod reclaim;
mod round;
mod rules;
mod trim;

use std::time::Instant;

use bytes::Bytes;
pub(crate) use mirror::copy_tree;
pub(crate) use ownership::{Heads, UNCLAIMED_MARKER, store_id_in};
pub use round::{LogOwner, Report};
use round::{Round, Session};
pub use rules::{CompactionRule, QueueRule, Rules, TrimRequest};

use crate::archive::{Archive, ArchiveError, ArchiveLimits, Link, RootLink};
use crate::archive_view::ArchiveView;
use crate::disk::DiskFile;

/// One for each log, for as long as that is open in one role.
pub struct Archiver {
    session: Session,
    expiry: expiry::Expiry,
    trimmer: trim::Trimmer,
    copier: copy::Copier,
    compactor: compaction::Compactor,
    merger: merge::Merger,
}

impl Archiver {
    /// `seed` must be random, and is all that is.
    pub fn new(limits: ArchiveLimits, seed: u64) -> Self {
        Self {
            session: Session::new(limits, seed as u32),
            expiry: Default::default(),
            trimmer: Default::default(),
            copier: Default::default(),
            compactor: compaction::Compactor::new(seed),
            merger: Default::default(),
        }
    }

    /// A round for a log that leads. `rules` must be no older than `view`.
    pub fn run<F: DiskFile>(
        &mut self,
        view: ArchiveView<F>,
        rules: &Rules,
        owner: &mut dyn LogOwner<F>,
        now: Instant,
    ) -> Report {
        let round = &mut Round::new(view, rules, owner, &mut self.session, now);
        // An earlier release would take no notice of the rules, so it must not open the store.
        if !rules.queues.is_empty() {
            round.attempt(Round::raise_format);
        }
        // These two delete, so they come while the rules are fresh.
        self.expiry.run(round);
        let needed = round.attempt(|round| self.trimmer.run(round)).flatten();
        let is_writable = round.attempt(|round| {
            mirror::move_to_bucket(round)?;
            expiry::follow_starts(round)
        });
        let is_writable = is_writable.is_some() && !round.is_moving();
        let copied =
            is_writable.then(|| round.attempt(|round| self.copier.run(round, needed.as_ref())));
        round.report.holds_back_trim =
            needed.is_some() && copied.flatten().is_none() && round.report.error.is_some();
        round.report.pending_bytes = self.copier.pending_bytes(&round.view, needed.as_ref());
        round.report.counted_to = Some(round.view.tip.end);
        if is_writable {
            round.attempt(|round| self.compactor.run(round));
            round.attempt(|round| self.merger.run(round));
            round.attempt(Round::begin_term);
        }
        round.attempt(Round::collect_garbage);
        // Objects go missing when another copy of the store takes over, and no repair is the remedy for that.
        if round.report.error.as_ref().is_some_and(ArchiveError::is_loss) {
            round.report.error = round.check_ownership().err().or(round.report.error.take());
        }
        std::mem::take(&mut round.report)
    }

    /// A round for a copy, which only deletes from its folder what the log no longer links to.
    pub fn run_on_copy<F: DiskFile>(
        &mut self,
        view: &ArchiveView<F>,
        grace: std::time::Duration,
        now: Instant,
    ) -> Report {
        let Session { collector, limits, .. } = &mut self.session;
        let lacks = |root: &RootLink| view.archive.lacks(*root);
        let error = collector.collect_on_copy(view, limits, grace, now).err();
        let has_more = collector.has_more(now) && error.is_none();
        Report { has_more, error, lacks: view.root.filter(lacks), ..Report::default() }
    }

    /// Makes the folder of a copy have all that `root` links to. `fetch` gives an object's bytes.
    pub fn mirror(
        &mut self,
        archive: &Archive,
        root: RootLink,
        fetch: impl FnMut(Link) -> Result<Bytes, ArchiveError>,
    ) -> Result<(), ArchiveError> {
        if root.is_remote {
            return Ok(());
        }
        let collector = &mut self.session.collector;
        let copied = copy_tree(root.object, &archive.folder, fetch, u64::MAX);
        match copied {
            Ok(_) => collector.add_root(root),
            Err(_) => collector.expect_orphans(root.version()),
        }
        copied.map(drop)
    }
}
