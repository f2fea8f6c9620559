//! Measuring a queue, and a group's progress in it.

use ringmq_cluster::progress::DeliveryState;
use ringmq_cluster::stats::Backlog;
use ringmq_store::{Disk, Miss, QueueOffset};

use super::Shard;
use crate::command::{Probe, QueueStats};
use crate::group_state::coverage::Coverage;
use crate::group_state::{Kind, Resent, decode_offset};
use crate::ids::GroupQueue;

impl<D: Disk> Shard<D> {
    /// Without `uses_index`, every time is 0 and nothing can miss.
    pub(super) fn probe(
        &mut self,
        probe: Probe,
        uses_index: bool,
    ) -> Result<QueueStats, Miss<D::File>> {
        let Probe { queue, group, with_times } = probe;
        let key = group.map(|group| GroupQueue { queue, group });
        let progress = key.and_then(|key| self.offsets.progress(key));
        let log = self.logs.get(queue.log);
        let bounds = log.bounds(queue.id);
        let leased = key.and_then(|key| self.leases.progress(key, bounds.min));
        let archived_bytes = log.archived_bytes(queue.id);
        let committed = group.and_then(|group| log.committed_offset(queue.id, group));
        let resent = group.map_or(0, |it| Resent::read(log, queue.id, it).count_out_of_turn());
        let within =
            |it: Option<QueueOffset>| it.unwrap_or_default().clamp(bounds.min, bounds.next);
        // Consumers commit the offset after their last record, which is that of its transaction's marker.
        let from = match committed.filter(|_| uses_index) {
            Some(_) => log.after_markers(queue.id, within(committed))?,
            None => within(committed),
        };
        let stable = log.stable_bounds(queue.id).next;
        let mut stored = |offset: Option<QueueOffset>| match offset.filter(|_| uses_index) {
            Some(offset) => Ok(log.age(queue.id, offset)?.map_or(0, |(stored, _)| stored)),
            None => Ok(0),
        };
        let delivered = leased.map(|(next, _)| next).or(progress.map(|it| it.delivered_to));
        let delivered_to = within(delivered).max(from);
        let mut stats = QueueStats {
            bounds,
            stable,
            committed,
            delivered_to,
            archived_bytes,
            ..QueueStats::default()
        };
        if group.is_some() {
            let in_flight = leased.map_or(delivered_to - from, |(_, leases)| leases);
            let oldest = Some(stored(Some(from))?).filter(|&at| at > 0);
            let since = |then: i64| (self.now.unix_millis - then).max(0) as u64;
            let moved_at = progress.map_or(self.started.unix_millis, |it| it.moved_at);
            stats.backlog = Backlog {
                messages: (bounds.next - delivered_to + in_flight).saturating_sub(resent),
                in_flight,
                millis: oldest.map_or(0, since),
                stalled_millis: oldest.map_or(0, |stored| since(stored.max(moved_at))),
            };
        }
        if with_times {
            stats.first_stored = stored(Some(bounds.min))?;
            stats.last_stored = stored(bounds.next.previous())?;
            stats.last_consumed_stored = stored(committed.and_then(QueueOffset::previous))?;
        }
        Ok(stats)
    }

    pub(super) fn delivery_state(&mut self, key: GroupQueue, offset: QueueOffset) -> DeliveryState {
        let probe = Probe { queue: key.queue, group: Some(key.group), with_times: false };
        let delivered_to = self.probe(probe, false).map(|it| it.delivered_to).unwrap_or_default();
        let (log, queue, group) = (self.logs.get(key.queue.log), key.queue.id, key.group);
        let leased_to = Kind::NextToLease.read(log, queue, group, 0).and_then(decode_offset);
        // Leases end in any order, so the group's offset can lie before messages that are done.
        let done_to = leased_to.or(log.committed_offset(queue, group)).unwrap_or_default();
        match offset {
            _ if Kind::Lease.read(log, queue, group, offset.0).is_some() => DeliveryState::InFlight,
            _ if offset < done_to => Coverage::read(log, queue, group).state_of(offset.0),
            _ if offset < delivered_to => DeliveryState::InFlight,
            _ => DeliveryState::Waiting,
        }
    }
}
