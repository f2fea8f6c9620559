//! Quotas, as the data threads find and count them.

mod account;
mod bucket;

use std::sync::Arc;

pub(crate) use account::{Account, IN, OUT, Seat};
use foldhash::HashMap;
use ringmq_cluster::quota::{Amounts, EntityKind, Measure, QuotaEntity};
use ringmq_records::name;
use ringmq_remoting::code::response;

use crate::catalog::Catalog;
use crate::rejection::Rejection;

/// For each topic, the groups that read it and have a limit on their backlog.
pub(crate) type Readers = HashMap<String, Vec<Arc<Account>>>;

/// An account for each tenant, and for each topic and group that has a quota.
#[derive(Clone, Default)]
pub(crate) struct Quotas {
    by_kind: [HashMap<String, Arc<Account>>; EntityKind::ALL.len()],
    pub readers: Readers,
}

impl Quotas {
    /// With the catalog's limits. An account that goes on keeps its counts.
    pub(crate) fn renewed(&self, catalog: &Catalog) -> Self {
        let mut next = Self::default();
        for (entity, limits) in catalog.holders() {
            let known = self.get(entity.kind, &entity.name).cloned();
            let account = known.unwrap_or_else(|| Arc::new(Account::new(entity.clone())));
            account.set_limits(limits);
            next.by_kind[entity.kind as usize].insert(entity.name.clone(), account);
        }
        // Requests that wait still have these.
        self.all().filter(|it| !next.has(it)).for_each(|it| it.set_limits(&Amounts::new()));
        next.with_readers(self.readers.clone())
    }

    /// It leaves out those that have gone.
    pub(crate) fn with_readers(mut self, mut readers: Readers) -> Self {
        readers.values_mut().for_each(|groups| groups.retain(|account| self.has(account)));
        self.readers = readers;
        self
    }

    pub(crate) fn has_readers(&self, readers: &Readers) -> bool {
        let is_known = |(topic, groups): (&String, &Vec<Arc<Account>>)| {
            let own = self.readers.get(topic).into_iter().flatten();
            own.map(Arc::as_ptr).eq(groups.iter().map(Arc::as_ptr))
        };
        readers.len() == self.readers.len() && readers.iter().all(is_known)
    }

    pub(crate) fn has(&self, account: &Arc<Account>) -> bool {
        self.get(account.entity.kind, &account.entity.name)
            .is_some_and(|own| Arc::ptr_eq(own, account))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_kind.iter().all(HashMap::is_empty)
    }

    pub(crate) fn get(&self, kind: EntityKind, name: &str) -> Option<&Arc<Account>> {
        self.by_kind[kind as usize].get(name)
    }

    /// Of the tenant that has this topic or group.
    pub(crate) fn tenant_of(&self, name: &str) -> Option<&Arc<Account>> {
        self.get(EntityKind::Tenant, name::namespace(name)?)
    }

    /// Those that a delivery counts for.
    pub(crate) fn of_reading(&self, topic: &str, group: &str) -> [Option<&Arc<Account>>; 3] {
        [
            self.tenant_of(topic),
            self.get(EntityKind::Topic, topic),
            self.get(EntityKind::Group, group),
        ]
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.by_kind.iter().flat_map(HashMap::values)
    }
}

#[cold]
pub(crate) fn exceeded(entity: &QuotaEntity, measure: Measure, limit: u64) -> Rejection {
    let (unit, remedy) = match measure {
        _ if measure.is_rate() => (" a second", "slow down"),
        Measure::Connections => ("", "close one"),
        Measure::Backlog => (" messages", "let its consumers catch up"),
        _ => ("", "delete some"),
    };
    let remark = format!(
        "{entity} is at its quota {} of {limit}{unit} on this broker; {remedy}, or have it raised \
         with `ringmq quota set`",
        measure.name()
    );
    Rejection::new(response::FLOW_CONTROL, remark)
}
