//! Holding senders to their quotas, and connections to their number.
//!
//! A send that is over a rate takes the next free turn, and waits for it while its connection is read
//! on. One whose turn would be more than [`MAX_WAIT`] away is refused, so that its client hears why
//! before it times out.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringmq_cluster::quota::{EntityKind, Measure};
use ringmq_records::name;

use super::Quotas;
use super::limits::{IN, Permit, Quota};
use crate::error::Error;

const MAX_WAIT: Duration = Duration::from_millis(500);
/// Turns are taken in small bursts, to spare the thread a wake-up for each.
const LEAST_WAIT: Duration = Duration::from_millis(1);
const BACKLOG_CHECK: Duration = Duration::from_millis(100);
/// Sends are refused at once for a backlog that has been full for [`MAX_WAIT`], until none has found
/// it full for this long.
const BACKLOG_MEMORY: Duration = Duration::from_secs(5);

/// What a request waits for.
pub struct Turn {
    at: Instant,
    /// A backlog that was full: all that the request adds to, by how much, and when it gives up.
    backlogs: Option<(Vec<Arc<Quota>>, usize, Instant)>,
}

impl Turn {
    /// When to ask again, or `None` once the request may go on. Then it must not be asked again.
    pub fn poll(&self, now: Instant) -> Result<Option<Instant>, Error> {
        if now < self.at {
            return Ok(Some(self.at.max(now + LEAST_WAIT)));
        }
        let Some((backlogs, messages, until)) = &self.backlogs else { return Ok(None) };
        match backlogs.iter().find(|quota| quota.is_full()) {
            Some(full) if now >= *until => return Err(full.refuse(Measure::Backlog)),
            Some(_) => return Ok(Some((now + BACKLOG_CHECK).min(*until))),
            None => backlogs.iter().for_each(|quota| quota.add_backlog(*messages)),
        }
        Ok(None)
    }
}

/// One connection's use of the quotas.
#[derive(Default)]
pub struct ClientQuota {
    /// By the address of their quotas, which they keep alive.
    permits: HashMap<usize, Permit>,
    /// The connection's next request has been charged, and must not be again.
    is_paid: bool,
    turn: Option<Turn>,
    /// When a backlog was first found full, and when last.
    full: Option<(Instant, Instant)>,
}

impl ClientQuota {
    /// A request has been taken on or refused, so the next call is about another.
    pub fn end_request(&mut self) {
        (self.is_paid, self.turn) = (false, None);
    }

    /// Whether the request that has been admitted must wait.
    #[inline]
    pub fn has_turn(&self) -> bool {
        self.turn.is_some()
    }

    #[inline]
    pub fn take_turn(&mut self) -> Option<Turn> {
        self.turn.take()
    }

    /// Gives up the permits of quotas that have gone.
    pub fn renew(&mut self, quotas: &Quotas) {
        self.permits.retain(|_, permit| quotas.has(permit.quota()));
    }

    /// `size` gives the send's messages and bytes. The user's `tenant` pays for topics that belong
    /// to none. A request that needs a turn is refused unless it `may_wait`.
    pub fn admit_send(
        &mut self,
        quotas: &Quotas,
        (topic, tenant): (&str, Option<&str>),
        size: impl FnOnce() -> [usize; 2],
        (now, may_wait): (Instant, bool),
    ) -> Result<(), Error> {
        let own = || quotas.get(EntityKind::Tenant, tenant?);
        let payers = [quotas.tenant_of(topic).or_else(own), quotas.get(EntityKind::Topic, topic)];
        let readers = quotas.readers.get(topic).map_or(&[][..], Vec::as_slice);
        if self.is_paid || payers.iter().all(Option::is_none) && readers.is_empty() {
            return Ok(());
        }
        self.take_permits(&payers)?;
        // A consumer puts a message back there, on its way through the backlog.
        let readers = Some(readers).filter(|_| !name::is_retry_topic(topic));
        self.pay(&payers, readers, size(), (now, may_wait))
    }

    /// Charges a send that goes on at once. Returns for how long its connection must then be quiet.
    pub fn charge_send(
        &mut self,
        quotas: &Quotas,
        topic: &str,
        amounts: [usize; 2],
        now: Instant,
    ) -> Result<Duration, Error> {
        let payers = [quotas.tenant_of(topic), quotas.get(EntityKind::Topic, topic)];
        self.take_permits(&payers)?;
        let backlogs =
            || payers.into_iter().flatten().chain(quotas.readers.get(topic).into_iter().flatten());
        if let Some(full) = backlogs().find(|quota| quota.is_full()) {
            return Err(full.refuse(Measure::Backlog));
        }
        backlogs().for_each(|quota| quota.add_backlog(amounts[0]));
        Ok(quotas.charge(topic, IN, amounts, now))
    }

    /// For a message that a group wants again. Its bytes are charged once it has been read.
    pub fn admit_retry(
        &mut self,
        quotas: &Quotas,
        group: &str,
        clock: (Instant, bool),
    ) -> Result<(), Error> {
        match self.is_paid {
            true => Ok(()),
            false => self.pay(&[quotas.tenant_of(group)], None, [1, 0], clock),
        }
    }

    pub fn admit_consumer(
        &mut self,
        quotas: &Quotas,
        topic: &str,
        group: &str,
    ) -> Result<(), Error> {
        self.take_permits(&quotas.of_reading(topic, group))
    }

    /// Counts the connection for its user's tenant.
    pub fn admit_user(&mut self, quotas: &Quotas, tenant: Option<&str>) -> Result<(), Error> {
        self.take_permits(&[tenant.and_then(|tenant| quotas.get(EntityKind::Tenant, tenant))])
    }

    fn take_permits(&mut self, quotas: &[Option<&Arc<Quota>>]) -> Result<(), Error> {
        for quota in quotas.iter().flatten() {
            if let Entry::Vacant(entry) = self.permits.entry(Arc::as_ptr(quota).addr()) {
                entry.insert(quota.permit()?);
            }
        }
        Ok(())
    }

    /// Without `readers`, the request adds to no backlog.
    fn pay(
        &mut self,
        payers: &[Option<&Arc<Quota>>],
        readers: Option<&[Arc<Quota>]>,
        amounts: [usize; 2],
        (now, may_wait): (Instant, bool),
    ) -> Result<(), Error> {
        let payers = || payers.iter().flatten().copied();
        let backlogs = || readers.into_iter().flat_map(|readers| payers().chain(readers));
        let full = backlogs().find(|quota| quota.is_full());
        if let Some(full) = full {
            let recent = self.full.filter(|&(_, last)| now - last < BACKLOG_MEMORY);
            let since = recent.map_or(now, |(first, _)| first);
            self.full = Some((since, now));
            if !may_wait || now - since >= MAX_WAIT {
                return Err(full.refuse(Measure::Backlog));
            }
        }
        let waits = payers().filter_map(|quota| Some((quota.wait(IN, now)?, quota)));
        let longest = waits.max_by_key(|&(wait, _)| wait);
        if let Some(((wait, measure), quota)) = longest
            && (!may_wait || wait > MAX_WAIT)
        {
            return Err(quota.refuse(measure));
        }
        payers().for_each(|quota| quota.charge(IN, amounts, now));
        if full.is_none() {
            backlogs().for_each(|quota| quota.add_backlog(amounts[0]));
        }
        self.is_paid = true;
        if let Some(quota) = full.or(longest.map(|(_, quota)| quota)) {
            quota.count_slowed();
            let at = now + longest.map_or(Duration::ZERO, |((wait, _), _)| wait);
            let backlogs =
                full.map(|_| (backlogs().cloned().collect(), amounts[0], now + MAX_WAIT));
            self.turn = Some(Turn { at, backlogs });
        }
        Ok(())
    }
}
