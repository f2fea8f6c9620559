//! Measuring a queue, and a group's backlog in it, on the thread of its log.

use ringmq_cluster::stats::Backlog;
use ringmq_reactor::File;
use ringmq_store::{Bounds, GroupId, Miss};

use super::Worker;
use crate::catalog::Place;
use crate::notes::resent::Resent;

#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub place: Place,
    pub group: Option<GroupId>,
    /// Also find the times in [`Probed`], each of which takes a look-up in the index.
    pub with_times: bool,
}

/// A time is 0 if there is no such message.
#[derive(Clone, Copy, Default)]
pub(crate) struct Probed {
    pub bounds: Bounds,
    pub offset: Option<u64>,
    pub pulled_to: u64,
    pub backlog: Backlog,
    pub first_stored: i64,
    pub last_stored: i64,
    pub last_consumed_stored: i64,
}

impl Worker {
    /// It stops at the first for which the index has no answer yet. `without_index`, every time
    /// is 0.
    pub(crate) fn probe(
        &mut self,
        probes: &[Probe],
        without_index: bool,
    ) -> (Vec<Probed>, Option<Miss<File>>) {
        let mut found = Vec::with_capacity(probes.len());
        for &probe in probes {
            match self.probe_one(probe, without_index) {
                Ok(probed) => found.push(probed),
                Err(miss) => return (found, Some(miss)),
            }
        }
        (found, None)
    }

    fn probe_one(&mut self, probe: Probe, without_index: bool) -> Result<Probed, Miss<File>> {
        let Probe { place, group, with_times } = probe;
        let popped = group.and_then(|group| self.popped((place, group)));
        let reader = group.and_then(|group| self.traffic.reader((place, group)));
        let log = self.logs.get(place.log);
        let bounds = log.bounds(place.queue);
        let offset =
            group.and_then(|group| log.committed_offset(place.queue, group).map(|it| it.0));
        let within = |offset: u64| offset.clamp(bounds.min.0, bounds.next.0);
        let resent = group.map_or(0, |it| Resent::read(log, place.queue, it).count_out_of_turn());
        let mut stored = |offset: Option<u64>| match offset.filter(|_| !without_index) {
            Some(offset) => Ok(log
                .age(place.queue, ringmq_store::QueueOffset(offset))?
                .map_or(0, |(stored, _)| stored)),
            None => Ok(0),
        };
        let from = within(offset.unwrap_or(0));
        let pulled = popped.map(|(next, _)| next).or(reader.map(|reader| reader.pulled_to));
        let pulled_to = within(pulled.unwrap_or(0)).max(from);
        let mut probed = Probed { bounds, offset, pulled_to, ..Probed::default() };
        if group.is_some() {
            let in_flight = popped.map_or(pulled_to - from, |(_, leases)| leases);
            let oldest = Some(stored(Some(from))?).filter(|&at| at > 0);
            let since = |then: i64| (self.now.unix_millis - then).max(0) as u64;
            let moved_at = reader.map_or(self.shared.started.unix_millis, |it| it.moved_at);
            probed.backlog = Backlog {
                messages: (bounds.next.0 - pulled_to + in_flight).saturating_sub(resent),
                in_flight,
                millis: oldest.map_or(0, since),
                stalled_millis: oldest.map_or(0, |stored| since(stored.max(moved_at))),
            };
        }
        if with_times {
            probed.first_stored = stored(Some(bounds.min.0))?;
            probed.last_stored = stored(bounds.next.0.checked_sub(1))?;
            probed.last_consumed_stored = stored(offset.and_then(|it| it.checked_sub(1)))?;
        }
        Ok(probed)
    }
}
