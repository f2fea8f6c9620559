//! Holding senders to their quotas, and connections to their number.
//!
//! A send that is over a rate takes the next free turn, and its connection is not read until
//! then. A client that keeps sending regardless piles requests up behind that one. Those that
//! have waited for [`MAX_PAUSE`] are refused, so that it hears why before it times out.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_cluster::quota::{EntityKind, Measure};
use ringmq_records::name;

use super::Quotas;
use super::limits::{IN, Permit, Quota};
use crate::error::Error;

const MAX_PAUSE: Duration = Duration::from_millis(500);
/// Turns are handed out in small bursts, to spare the thread a wake-up for each.
const LEAST_PAUSE: Duration = Duration::from_millis(1);
/// Refusing takes time too, which other tenants must not wait for.
const REFUSALS_IN_A_ROW: u32 = 8;
const BACKLOG_CHECK: Duration = Duration::from_millis(100);
/// After a refusal for backlog, sends are refused at once. The same connection may be consuming.
const BACKLOG_MEMORY: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub enum Throttled {
    /// Ask again at this time.
    Until(Instant),
    Refused(Error),
}

/// One connection's use of the quotas.
#[derive(Default)]
pub struct ClientQuota {
    /// By the address of their quotas, which they keep alive.
    permits: HashMap<usize, Permit>,
    /// The connection's next request has been charged, and must not be again.
    is_paid: bool,
    refusals: u32,
    was_full_at: Option<Instant>,
}

impl ClientQuota {
    /// A request has been taken on or refused, so the next call is about another.
    pub fn end_request(&mut self) {
        self.is_paid = false;
    }

    /// Gives up the permits of quotas that have gone.
    pub fn renew(&mut self, quotas: &Quotas) {
        self.permits.retain(|_, permit| quotas.has(permit.quota()));
    }

    /// `size` gives the send's messages and bytes. The user's `tenant` pays for topics that belong
    /// to none. The request has been held back for `waited`.
    pub fn admit_send(
        &mut self,
        quotas: &Quotas,
        (topic, tenant): (&str, Option<&str>),
        size: impl FnOnce() -> [usize; 2],
        (now, waited): (Instant, Duration),
    ) -> Result<(), Throttled> {
        let own = || quotas.get(EntityKind::Tenant, tenant?);
        let payers = [quotas.tenant_of(topic).or_else(own), quotas.get(EntityKind::Topic, topic)];
        let readers = quotas.readers.get(topic).map_or(&[][..], Vec::as_slice);
        if self.is_paid || payers.iter().all(Option::is_none) && readers.is_empty() {
            return Ok(());
        }
        self.take_permits(&payers)?;
        // A consumer puts a message back there, on its way through the backlog.
        let readers = Some(readers).filter(|_| !name::is_retry_topic(topic));
        self.take_turn(&payers, readers, size(), (now, waited))
    }

    /// For a message that a group wants again. Its bytes are charged once it has been read.
    pub fn admit_retry(
        &mut self,
        quotas: &Quotas,
        group: &str,
        clock: (Instant, Duration),
    ) -> Result<(), Throttled> {
        match self.is_paid {
            true => Ok(()),
            false => self.take_turn(&[quotas.tenant_of(group)], None, [1, 0], clock),
        }
    }

    pub fn admit_consumer(
        &mut self,
        quotas: &Quotas,
        topic: &str,
        group: &str,
    ) -> Result<(), Throttled> {
        self.take_permits(&quotas.of_reading(topic, group))
    }

    /// Counts the connection for its user's tenant.
    pub fn admit_user(&mut self, quotas: &Quotas, tenant: Option<&str>) -> Result<(), Throttled> {
        self.take_permits(&[tenant.and_then(|tenant| quotas.get(EntityKind::Tenant, tenant))])
    }

    fn take_permits(&mut self, quotas: &[Option<&Arc<Quota>>]) -> Result<(), Throttled> {
        for quota in quotas.iter().flatten() {
            if let Entry::Vacant(entry) = self.permits.entry(Arc::as_ptr(quota).addr()) {
                entry.insert(quota.permit().map_err(Throttled::Refused)?);
            }
        }
        Ok(())
    }

    /// Without `readers`, the request adds to no backlog.
    fn take_turn(
        &mut self,
        payers: &[Option<&Arc<Quota>>],
        readers: Option<&[Arc<Quota>]>,
        amounts: [usize; 2],
        (now, waited): (Instant, Duration),
    ) -> Result<(), Throttled> {
        let (payers, is_overdue) = (|| payers.iter().flatten().copied(), waited >= MAX_PAUSE);
        let backlogs = || readers.into_iter().flat_map(|readers| payers().chain(readers));
        if let Some(full) = backlogs().find(|quota| quota.is_full()) {
            if is_overdue || self.was_full_at.is_some_and(|at| now - at < BACKLOG_MEMORY) {
                self.was_full_at = Some(now);
                return Err(self.refuse(now, full, Measure::Backlog));
            }
            full.count_slowed();
            return Err(Throttled::Until(now + BACKLOG_CHECK));
        }
        let waits = payers().filter_map(|quota| Some((quota.wait(IN, now)?, quota)));
        let longest = waits.max_by_key(|&(wait, _)| wait);
        if let Some(((wait, measure), quota)) = longest
            && (is_overdue || wait > MAX_PAUSE)
        {
            return Err(self.refuse(now, quota, measure));
        }
        payers().for_each(|quota| quota.charge(IN, amounts, now));
        backlogs().for_each(|quota| quota.add_backlog(amounts[0]));
        self.is_paid = true;
        longest.map_or(Ok(()), |((wait, _), quota)| {
            quota.count_slowed();
            Err(Throttled::Until(now + wait.max(LEAST_PAUSE)))
        })
    }

    fn refuse(&mut self, now: Instant, quota: &Quota, measure: Measure) -> Throttled {
        self.refusals = (self.refusals + 1) % (REFUSALS_IN_A_ROW + 1);
        match self.refusals {
            0 => Throttled::Until(now + LEAST_PAUSE),
            _ => Throttled::Refused(quota.refuse(measure)),
        }
    }
}
