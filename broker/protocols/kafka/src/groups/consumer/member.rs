//! A member of the consumer protocol, and its steps towards the partitions that it is to have.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashSet;

use super::Partition;
use crate::groups::rows::{ConsumerMember, Profile, Row, StoredMember, Subscription, member_key};
use crate::groups::{MEMBER_OVERHEAD, millis};

pub(super) struct Member {
    pub profile: Profile,
    pub subscription: Rc<Subscription>,
    /// The version of the topics that its regular expression was last matched against.
    pub matched_at: Option<u64>,
    pub epoch: i32,
    /// The epoch that it last sent. It sends that again if it has missed a response.
    pub previous_epoch: i32,
    pub target: BTreeSet<Partition>,
    /// Each with the epoch from which the member has had it.
    pub assigned: BTreeMap<Partition, i32>,
    /// What it has been told to give up. Nobody else gets that until it has.
    pub revoking: BTreeMap<Partition, i32>,
    pub revocation_due: Option<Instant>,
    pub expires: Instant,
}

/// Each topic's id with its partitions, which must come in order.
pub(super) fn by_topic<'a>(
    partitions: impl Iterator<Item = &'a Partition>,
) -> Vec<(u128, Vec<i32>)> {
    let mut topics = Vec::<(u128, Vec<i32>)>::new();
    for &Partition { topic, index } in partitions {
        match topics.last_mut().filter(|last| last.0 == topic) {
            Some((_, indexes)) => indexes.push(index),
            None => topics.push((topic, vec![index])),
        }
    }
    topics
}

impl Member {
    pub(super) fn new(subscription: Rc<Subscription>, expires: Instant) -> Self {
        Self {
            profile: Profile::default(),
            subscription,
            matched_at: None,
            epoch: 0,
            previous_epoch: 0,
            target: BTreeSet::new(),
            assigned: BTreeMap::new(),
            revoking: BTreeMap::new(),
            revocation_due: None,
            expires,
        }
    }

    /// It gets those of its partitions that are not yet `held`.
    pub(super) fn restore(
        stored: ConsumerMember,
        subscription: Rc<Subscription>,
        held: &mut HashSet<Partition>,
        expires: Instant,
    ) -> Self {
        let ConsumerMember { profile, mut epoch, mut previous_epoch, assigned, revoking, .. } =
            stored;
        let had: usize = assigned.iter().chain(&revoking).map(|it| it.1.len()).sum();
        let mut take = |topics: Vec<(u128, Vec<i32>)>| {
            let all = topics.into_iter().flat_map(|(topic, indexes)| {
                indexes.into_iter().map(move |index| Partition { topic, index })
            });
            BTreeMap::from_iter(all.filter(|&it| held.insert(it)).map(|it| (it, epoch.max(0))))
        };
        let (assigned, revoking) = (take(assigned), take(revoking));
        // With its epoch behind, it can commit only for the partitions that it still has.
        if epoch > 0 && assigned.len() + revoking.len() < had {
            (previous_epoch, epoch) = (epoch, epoch.saturating_add(1));
        }
        Self {
            revocation_due: (!revoking.is_empty())
                .then(|| expires + millis(profile.rebalance_millis)),
            target: assigned.keys().copied().collect(),
            profile,
            epoch,
            previous_epoch,
            assigned,
            revoking,
            ..Self::new(subscription, expires)
        }
    }

    pub(super) fn row(&self, id: &str) -> Row {
        let stored = StoredMember::Consumer(ConsumerMember {
            id: id.into(),
            profile: self.profile.clone(),
            subscription: Subscription::clone(&self.subscription),
            epoch: self.epoch,
            previous_epoch: self.previous_epoch,
            assigned: by_topic(self.assigned.keys()),
            revoking: by_topic(self.revoking.keys()),
        });
        Row::new(member_key(id, self.profile.instance.as_deref()), Some(&stored))
    }

    /// Without its partitions and its subscription, which the group counts.
    pub(super) fn bytes(&self) -> usize {
        let Profile { instance, rack, .. } = &self.profile;
        MEMBER_OVERHEAD + instance.iter().chain(rack).map(String::len).sum::<usize>()
    }

    pub(super) fn deadline(&self) -> Instant {
        self.revocation_due.map_or(self.expires, |due| due.min(self.expires))
    }

    /// The epoch from which it has had a partition, if it has it.
    pub(super) fn holds_since(&self, partition: &Partition) -> Option<i32> {
        self.assigned.get(partition).or(self.revoking.get(partition)).copied()
    }

    pub(super) fn is_reconciled(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.assigned.len() == self.target.len()
    }

    pub(super) fn release_revoked(&mut self, held: &mut HashSet<Partition>) {
        std::mem::take(&mut self.revoking).keys().for_each(|it| _ = held.remove(it));
        self.revocation_due = None;
    }

    /// Takes the next step. First the member gives up what it is not to have, and only then does it
    /// move to the target's epoch and get what others have given up. `owned` is what it reports.
    /// Returns whether its partitions have changed.
    pub(super) fn reconcile(
        &mut self,
        target_epoch: i32,
        owned: Option<&HashSet<Partition>>,
        held: &mut HashSet<Partition>,
        now: Instant,
    ) -> bool {
        let may_own = |it: &Partition| owned.is_none_or(|owned| owned.contains(it));
        if self.is_reconciled(target_epoch) || self.revoking.keys().any(may_own) {
            return false;
        }
        let before = (self.assigned.len(), self.revoking.len());
        self.release_revoked(held);
        (self.assigned, self.revoking) = std::mem::take(&mut self.assigned)
            .into_iter()
            .partition(|it| self.target.contains(&it.0));
        if self.revoking.keys().any(may_own) {
            self.revocation_due = Some(now + millis(self.profile.rebalance_millis));
            return true;
        }
        let has_lost = !self.revoking.is_empty();
        self.release_revoked(held);
        self.epoch = target_epoch;
        let free = self.target.iter().filter(|&&it| held.insert(it));
        self.assigned.extend(free.map(|&it| (it, target_epoch)));
        has_lost || before != (self.assigned.len(), 0)
    }
}
