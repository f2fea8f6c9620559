//! Removing the groups that Kafka's clients have created and left with nothing in them.
//!
//! Console consumers and tests make a new group on each run. Offsets never expire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_cluster::GroupSettings;
use ringmq_engine::Error;
use ringmq_engine::catalog::Group;
use ringmq_records::name;

use super::{Coordinator, Entry, PROTOCOL};
use crate::control::coordination::TIMEOUT;

/// As Kafka's `offsets.retention.check.interval.ms`.
const UNUSED_FOR: Duration = Duration::from_secs(600);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How many are removed while a request waits for room under `maxGroups`.
const REMOVED_FOR_ROOM: usize = 16;

impl Coordinator {
    pub(super) async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            self.role.terms.forget_old_calls();
            // It keeps the names of changed groups until it is read.
            drop(self.presence());
            // What fails is tried again the next time.
            let _ = self.sweep(UNUSED_FOR, usize::MAX).await;
        }
    }

    /// Removes some groups early. Returns whether it has.
    pub(super) async fn make_room(&self) -> bool {
        if self.swept_in_vain_at.get().is_some_and(|at| at.elapsed() < TIMEOUT) {
            return false;
        }
        let has_room = self.sweep(Duration::ZERO, REMOVED_FOR_ROOM).await.is_ok_and(|it| it > 0);
        self.swept_in_vain_at.set((!has_room).then(Instant::now));
        has_room
    }

    /// Returns how many groups it has removed from the catalog.
    async fn sweep(&self, unused_for: Duration, limit: usize) -> Result<usize, Error> {
        let (shared, started) = (&self.control.shared, Instant::now());
        let is_unused = |it: &Entry| it.group.bytes() == 0 && it.used_at + unused_for <= started;
        let (catalog, mut unused) = (shared.catalog(), Vec::new());
        let names = Vec::from_iter(
            self.groups.borrow().iter().filter(|it| is_unused(it.1)).map(|it| it.0.clone()),
        );
        for name in names {
            match catalog.group(&name) {
                None => self.forget(&name),
                Some(_) => unused.extend(self.may_go(&name).then_some(name)),
            }
        }
        if unused.is_empty() {
            return Ok(0);
        }
        let (offsets, mut removed) = (self.control.queues.topics_with_offsets(None).await?, 0);
        for name in &unused {
            let Some(id) = shared.catalog().offsets_of(name) else { continue };
            if offsets.get(&id).is_some_and(|topics| !topics.is_empty()) {
                // It is not looked at again for a while.
                self.change(name, |_| ());
            } else if removed < limit
                && self.groups.borrow().get(name).is_some_and(is_unused)
                && self.may_go(name)
                && let Some(deleting) = self.begin_deletion(name)
            {
                self.remove(&deleting).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    /// Whether the group would be just the same if it were created again on its next use.
    fn may_go(&self, group: &str) -> bool {
        let (shared, catalog) = (&self.control.shared, self.control.shared.catalog());
        let is_plain =
            |it: &Arc<Group>| it.settings == GroupSettings::new(group) && it.modes.is_empty();
        self.read(group, |it| it.is_automatic()).unwrap_or(false)
            && shared.live().auto_create_subscription_group
            && catalog.group(group).is_some_and(is_plain)
            && self.pending.borrow().partitions(group).next().is_none()
            && catalog.topic(&name::retry_topic(group)).is_none()
            && self.control.front_ends.other_in(group, PROTOCOL).is_none()
    }
}
