//! Quotas of tenants, topics and groups, which all threads share.

mod bucket;
mod fetch;
mod limits;
mod produce;

use std::sync::Arc;

pub use fetch::FetchQuota;
pub(crate) use fetch::Throttled;
use foldhash::HashMap;
pub use limits::{IN, OUT, Quota};
pub use produce::{ClientQuota, Turn};
use ringmq_cluster::quota::Measure;
use ringmq_cluster::quota::{Amounts, EntityKind, QuotaEntity};
use ringmq_records::name;
use std::time::{Duration, Instant};

const USUAL_MESSAGE_BYTES: u64 = 256;

/// For each topic, the groups that read it and have a limit on their backlog.
pub type Readers = HashMap<String, Vec<Arc<Quota>>>;

/// A quota for each tenant, and for each topic and group that has a limit.
#[derive(Clone, Default)]
pub struct Quotas {
    by_kind: [HashMap<String, Arc<Quota>>; EntityKind::ALL.len()],
    pub readers: Readers,
}

impl Quotas {
    /// The quotas with these limits. One that goes on keeps its counts.
    pub fn renewed<'a>(
        &self,
        limits: impl Iterator<Item = (&'a QuotaEntity, &'a Amounts)>,
    ) -> Self {
        let mut next = Self::default();
        for (entity, limits) in limits {
            let known = self.get(entity.kind, &entity.name).cloned();
            let quota = known.unwrap_or_else(|| Arc::new(Quota::new(entity.clone())));
            quota.set_limits(limits);
            next.by_kind[entity.kind as usize].insert(entity.name.clone(), quota);
        }
        // Requests that wait still have these.
        self.all().filter(|it| !next.has(it)).for_each(|it| it.set_limits(&Amounts::new()));
        next.with_readers(self.readers.clone())
    }

    /// The quotas with these readers, less those whose quota has gone.
    pub fn with_readers(mut self, mut readers: Readers) -> Self {
        readers.values_mut().for_each(|groups| groups.retain(|quota| self.has(quota)));
        self.readers = readers;
        self
    }

    pub fn has_readers(&self, readers: &Readers) -> bool {
        let is_known = |(topic, groups): (&String, &Vec<Arc<Quota>>)| {
            let own = self.readers.get(topic).into_iter().flatten();
            own.map(Arc::as_ptr).eq(groups.iter().map(Arc::as_ptr))
        };
        readers.len() == self.readers.len() && readers.iter().all(is_known)
    }

    pub fn has(&self, quota: &Arc<Quota>) -> bool {
        self.get(quota.entity.kind, &quota.entity.name).is_some_and(|own| Arc::ptr_eq(own, quota))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_kind.iter().all(HashMap::is_empty)
    }

    pub fn get(&self, kind: EntityKind, name: &str) -> Option<&Arc<Quota>> {
        self.by_kind[kind as usize].get(name)
    }

    /// The quota of the tenant that has this topic or group.
    pub fn tenant_of(&self, name: &str) -> Option<&Arc<Quota>> {
        self.get(EntityKind::Tenant, name::namespace(name)?)
    }

    /// Charges the topic and its tenant. Returns how long it is until they allow more.
    pub fn charge(
        &self,
        topic: &str,
        direction: limits::Direction,
        amounts: [usize; 2],
        now: Instant,
    ) -> Duration {
        let waits = [self.tenant_of(topic), self.get(EntityKind::Topic, topic)]
            .into_iter()
            .flatten()
            .filter_map(|quota| {
                quota.charge(direction, amounts, now);
                quota.wait(direction, now).inspect(|_| quota.count_slowed())
            });
        waits.map(|(wait, _)| wait).max().unwrap_or_default()
    }

    /// About how many bytes of a topic may be read in a second, if that is limited.
    pub fn read_rate(&self, topic: &str) -> Option<u64> {
        let quotas =
            [self.tenant_of(topic), self.get(EntityKind::Topic, topic)].into_iter().flatten();
        let limits = quotas.flat_map(|it| {
            [
                it.limit(Measure::BytesOut),
                it.limit(Measure::MessagesOut)
                    .map(|count| count.saturating_mul(USUAL_MESSAGE_BYTES)),
            ]
        });
        limits.flatten().min()
    }

    /// The quotas that a delivery counts for.
    fn of_reading(&self, topic: &str, group: &str) -> [Option<&Arc<Quota>>; 3] {
        [
            self.tenant_of(topic),
            self.get(EntityKind::Topic, topic),
            self.get(EntityKind::Group, group),
        ]
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Quota>> {
        self.by_kind.iter().flat_map(HashMap::values)
    }
}
