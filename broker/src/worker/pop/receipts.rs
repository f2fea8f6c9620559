//! What a consumer says of a message that it has popped. It is answered once that is stored.

use ringmq_remoting::Frame;
use ringmq_remoting::code::{request, response};
use ringmq_remoting::pop::Receipt;
use ringmq_store::GroupId;

use super::leases::Lease;
use super::tour::checked_invisible_time;
use super::visit::Loan;
use crate::catalog::Place;
use crate::mail::{Caller, Waiter};
use crate::rejection::Rejection;
use crate::worker::dispatch::Setback;
use crate::worker::query::Ask;
use crate::worker::{ConnectionId, Worker};

#[derive(Clone, Copy)]
pub(in crate::worker) struct Return {
    group: GroupId,
    offset: u64,
    receipt: Receipt,
    /// For how long to keep it out of sight, and whether it is excused. `None` acknowledges it.
    postponed: Option<(i64, bool)>,
}

fn no_message(remark: impl std::fmt::Display) -> Rejection {
    Rejection::new(response::NO_MESSAGE, remark)
}

impl Worker {
    pub(in crate::worker) fn take_receipt(
        &mut self,
        id: ConnectionId,
        frame: &Frame<'_>,
    ) -> Result<(), Setback> {
        let fields = &frame.fields;
        let (group, place) = self.catalog.load().for_receipt(
            fields.required("consumerGroup")?,
            fields.required("topic")?,
            fields.required("queueId")?,
        )?;
        let postponed = match frame.head.code {
            request::ACK_MESSAGE => None,
            _ => Some((
                checked_invisible_time(fields.required("invisibleTime")?)?,
                fields.optional("suspend")?.unwrap_or(false),
            )),
        };
        let offset = u64::try_from(fields.required::<i64>("offset")?).unwrap_or(u64::MAX);
        let returned = Return { group, offset, receipt: fields.required("extraInfo")?, postponed };
        self.submit(id, frame.head, place, Ask::Return(returned));
        Ok(())
    }

    /// On the thread of the queue's log.
    pub(in crate::worker) fn take_back(
        &mut self,
        caller: Caller,
        place: Place,
        Return { group, offset, receipt, postponed }: Return,
    ) -> Result<(), Rejection> {
        let (log, now) = (self.logs.get(place.log), self.now.unix_millis);
        let bounds = log.bounds(place.queue);
        if !(bounds.min.0..bounds.next.0).contains(&offset) {
            let (min, next) = (bounds.min.0, bounds.next.0);
            return Err(no_message(format!(
                "the queue holds the offsets from {min} to below {next}"
            )));
        }
        let Some((millis, is_excused)) = postponed else {
            return self.acknowledge_leases(place, group, receipt, &[offset], Waiter::Done(caller));
        };
        log.check_writable()?;
        let leases = self.pops.queues.get_mut(&(place, group));
        let found = leases.and_then(|leases| Some((leases.get(offset)?, leases)));
        let Some((old, leases)) = found.filter(|(lease, _)| lease.honours(receipt)) else {
            return Err(no_message(
                "the message is acknowledged, or was popped again; use its latest receipt",
            ));
        };
        // An ordered pop's receipts must all keep its time.
        let popped = if receipt.is_ordered { old.popped } else { now.max(old.popped) };
        let visible_at = now + millis + 1;
        leases.lend(offset, Lease { visible_at, popped, is_excused, ..old }, log);
        let (mut frame, head) = (Vec::new(), caller.head.response(response::SUCCESS));
        let receipt = Receipt { pop_time: popped, ..receipt };
        receipt.begin_response(&mut frame, head, None, now + millis - popped).finish(&[]);
        self.lend(place, Loan { caller, frame, extents: Vec::new() });
        self.ring_watchers((place, group));
        Ok(())
    }

    /// As in RocketMQ, a receipt that is stale or was used before is no error. Its answer waits
    /// all the same, since the first use may not be stored yet.
    pub(crate) fn acknowledge_leases(
        &mut self,
        place: Place,
        group: GroupId,
        receipt: Receipt,
        offsets: &[u64],
        waiter: Waiter,
    ) -> Result<(), Rejection> {
        let log = self.logs.get(place.log);
        log.check_writable()?;
        if let Some(leases) = self.pops.queues.get_mut(&(place, group)) {
            for &offset in offsets {
                if leases.get(offset).is_some_and(|lease| lease.honours(receipt)) {
                    leases.end(offset, log);
                    self.pops.leases -= 1;
                }
            }
            log.commit_offset(
                place.queue,
                group,
                ringmq_store::QueueOffset(leases.floor()),
                self.now,
            );
        }
        log.after_metadata(waiter);
        if receipt.is_ordered {
            self.ring_watchers((place, group));
        }
        Ok(())
    }
}
