//! How a master maintains its in-sync set, under a controller.
//!
//! Invariant: the master waits for every replica that the controller could have in the set.
//! That is the committed set and all that it has proposed since, whatever became of those
//! proposals. Each names the set's version, so a newer version ends them all.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::{Change, Proposal, ReplicaId, SyncStateSet};

use crate::{AckPolicy, LogProgress, ReplicaMetadata};

/// After an election, how long the live members of the set have to link and catch up.
const GRACE: Duration = Duration::from_millis(1000);
/// How long nothing can be confirmed before sends are refused rather than kept waiting.
const STALLED_AFTER: Duration = Duration::from_millis(500);

type Set = BTreeSet<ReplicaId>;

pub(crate) struct InSync {
    me: ReplicaId,
    /// `minInSyncReplicas`, if it is written.
    configured: Option<usize>,
    was_replicated: bool,
    began: Instant,
    version: u64,
    committed: Set,
    proposed: Set,
    /// Waited for already, so that they can be proposed.
    joining: Set,
    wanted: Option<Set>,
    blocked_since: Option<Instant>,
}

impl InSync {
    /// `configured` is `minInSyncReplicas`, if that is written.
    pub(crate) fn new(
        group: &SyncStateSet,
        metadata: &ReplicaMetadata,
        configured: Option<usize>,
        now: Instant,
    ) -> Self {
        Self {
            me: group.master,
            configured,
            was_replicated: group.has_had_replicas() || metadata.has_had_replicas(),
            began: now,
            version: group.version,
            committed: group.in_sync.clone(),
            proposed: Set::new(),
            joining: Set::new(),
            wanted: None,
            blocked_since: None,
        }
    }

    /// The copies that an acknowledgement needs. The set never shrinks below this, since its last
    /// members alone may have what was answered.
    pub(crate) fn least(&self) -> usize {
        self.configured.unwrap_or(if self.was_replicated { 2 } else { 1 })
    }

    pub(crate) fn was_replicated(&self) -> bool {
        self.was_replicated
    }

    /// Takes the controllers' record of this master's own epoch.
    pub(crate) fn observe(&mut self, group: &SyncStateSet) {
        if group.version > self.version {
            (self.version, self.wanted) = (group.version, None);
            self.committed.clone_from(&group.in_sync);
            self.proposed.clear();
            self.was_replicated |= group.has_had_replicas();
        }
    }

    /// Looks at the logs, which must have had the last [`InSync::ack_policy`] when they gave their
    /// progress. `members` are the replicas that could be added now: none without a controller.
    pub(crate) fn review(&mut self, logs: &[LogProgress], members: &Set, dead: &Set, now: Instant) {
        let is_current = |id: &ReplicaId| {
            *id == self.me || LogProgress::on_all(logs, *id, |feed| feed.is_current)
        };
        let is_bound = |id: &&ReplicaId| LogProgress::on_all(logs, **id, |feed| feed.is_bound);
        let is_excused = |id: &ReplicaId| now < self.began + GRACE && !dead.contains(id);
        let stays = |id: &&ReplicaId| is_current(id) || is_excused(id);
        let ready = self.joining.iter().filter(|id| is_current(id)).filter(is_bound);
        let wanted: Set = self.committed.iter().filter(stays).chain(ready).copied().collect();
        let is_news = wanted != self.committed || !self.proposed.is_empty();
        let is_enough = wanted.len() >= self.least() || wanted.is_superset(&self.committed);
        // Even the set as it stands is proposed, if that is what ends an earlier proposal.
        let withdrawal = (!self.proposed.is_empty()).then(|| self.committed.clone());
        self.wanted = if is_news && is_enough { Some(wanted) } else { withdrawal };
        self.proposed.extend(self.wanted.iter().flatten());
        let outsiders = members.difference(&self.committed);
        self.joining = outsiders.filter(|id| is_current(id)).copied().collect();

        let is_blocked = self.is_short() || !self.awaited().iter().all(|id| stays(&id));
        self.blocked_since = is_blocked.then(|| self.blocked_since.unwrap_or(now));
    }

    /// The set has too few members to acknowledge anything, as after a forced promotion.
    pub(crate) fn is_short(&self) -> bool {
        self.committed.len() < self.least()
    }

    fn awaited(&self) -> Set {
        let all = self.committed.iter().chain(&self.proposed).chain(&self.joining);
        all.filter(|&&id| id != self.me).copied().collect()
    }

    pub(crate) fn ack_policy(&self) -> AckPolicy {
        AckPolicy::All { of: self.awaited(), is_short: self.is_short() }
    }

    pub(crate) fn proposal(&self) -> Option<Proposal> {
        let change = Change::InSync(self.wanted.clone()?);
        Some(Proposal { version: self.version, change })
    }

    pub(crate) fn committed(&self) -> &Set {
        &self.committed
    }

    /// For a while now, a replica that it must wait for has been missing.
    pub(crate) fn is_stalled(&self, now: Instant) -> bool {
        self.blocked_since.is_some_and(|since| now - since >= STALLED_AFTER)
    }
}
