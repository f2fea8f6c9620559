//! Changing users, tenants and quota limits, and keeping the data threads' view of them current.

use std::rc::Rc;
use std::sync::Arc;

use ringmq_access::{Profile, Rules};
use ringmq_cluster::quota::{EntityKind, QuotaChange, QuotaEntity};
use ringmq_engine::catalog::{Catalog, PolicyRow};
use ringmq_engine::{ClientId, Error};
use ringmq_records::Excerpt;
use ringmq_store::ChangedRow;
use tokio::sync::Notify;

use crate::catalog::CatalogWriter;
use crate::shared::Shared;
use crate::thread::ThreadCommand;

/// A change is in force on every thread by the time that it returns. The client that has asked for
/// it keeps its connection, to get the answer.
pub struct Policy {
    shared: Arc<Shared>,
    catalog: Rc<CatalogWriter>,
    /// On a slave: users or quotas have come from its master.
    rows_copied: Notify,
}

impl Policy {
    pub(crate) fn new(shared: &Arc<Shared>, catalog: &Rc<CatalogWriter>) -> Self {
        Self { shared: shared.clone(), catalog: catalog.clone(), rows_copied: Notify::new() }
    }

    /// Stores what `change` makes of a user. `None` is a user that does not exist.
    pub async fn change_user(
        &self,
        asker: ClientId,
        name: &str,
        change: impl FnOnce(Option<&Profile>) -> Result<Option<Profile>, Error>,
    ) -> Result<(), Error> {
        self.change(asker, |catalog| {
            let rules = self.shared.security.rules.load();
            refuse_user_of_file(&rules, name)?;
            let current = rules.user(name).map(|user| user.profile());
            let wanted = change(current)?;
            if let Some(tenant) = wanted.as_ref().and_then(|it| it.tenant.as_deref())
                && catalog.limits_of(&QuotaEntity::tenant(tenant)).is_none()
            {
                return Err(unknown_tenant(tenant));
            }
            let differs = wanted.as_ref() != current;
            Ok(differs.then(|| PolicyRow::User(name.into(), wanted.map(|it| Arc::new(it.into())))))
        })
        .await
    }

    pub async fn delete_user(&self, asker: ClientId, name: &str) -> Result<(), Error> {
        self.change(asker, |catalog| {
            let (rules, removal) =
                (self.shared.security.rules.load(), PolicyRow::User(name.into(), None));
            if let Err(refusal) = refuse_user_of_file(&rules, name) {
                // A stored user that the file hides would return when the file drops the name.
                return catalog.user(name).map(|_| Some(removal)).ok_or(refusal);
            }
            if self.shared.config.access.first_user.as_ref().is_some_and(|it| it.0 == name) {
                return Err(Error::invalid(format!(
                    "initAuthenticationUser would bring {name} back; disable it, or remove that \
                     key first"
                )));
            }
            Ok(rules.user(name).map(|_| removal))
        })
        .await
    }

    /// A tenant that does not exist is refused, unless the change `creates` it.
    pub async fn set_quota(
        &self,
        asker: ClientId,
        change: &QuotaChange,
        creates: bool,
    ) -> Result<(), Error> {
        self.change(asker, |catalog| {
            let entity = &change.entity;
            let (current, is_tenant) =
                (catalog.limits_of(entity), entity.kind == EntityKind::Tenant);
            if is_tenant && current.is_none() && !creates {
                return Err(unknown_tenant(&entity.name));
            }
            let wanted = Some(change.over(current.cloned().unwrap_or_default()));
            let wanted = wanted.filter(|limits| is_tenant || !limits.is_empty());
            Ok((wanted.as_ref() != current).then(|| PolicyRow::Limits(entity.clone(), wanted)))
        })
        .await
    }

    /// The tenant's topics and groups stay.
    pub async fn delete_tenant(&self, asker: ClientId, name: &str) -> Result<(), Error> {
        self.change(asker, |catalog| {
            let (rules, tenant) = (self.shared.security.rules.load(), QuotaEntity::tenant(name));
            match rules.users().find(|user| user.profile().tenant.as_deref() == Some(name)) {
                Some(user) => Err(Error::invalid(format!(
                    "{tenant} has users, such as {}; delete those first",
                    user.profile().name
                ))),
                None => Ok(catalog.limits_of(&tenant).map(|_| PolicyRow::Limits(tenant, None))),
            }
        })
        .await
    }

    async fn change(
        &self,
        asker: ClientId,
        plan: impl FnOnce(&Catalog) -> Result<Option<PolicyRow>, Error>,
    ) -> Result<(), Error> {
        self.catalog.change_policy(plan, self.renew(Some(asker))).await
    }

    pub(crate) fn notice_rows(&self, rows: &[ChangedRow]) {
        if rows.iter().any(|(key, _)| PolicyRow::decode(key, None).is_some()) {
            self.rows_copied.notify_one();
        }
    }

    /// Follows the ACL files, and on a slave the rows that come from its master.
    pub(crate) async fn follow(&self) {
        let mut accounts = self.shared.security.accounts.clone();
        loop {
            self.renew(None).await;
            tokio::select! {
                Ok(()) = accounts.changed() => {}
                () = self.rows_copied.notified() => {}
            }
        }
    }

    async fn renew(&self, spared: Option<ClientId>) {
        let (shared, catalog) = (&self.shared, self.shared.catalog());
        shared.security.renew_rules(&shared.config, &catalog);
        shared.quotas.store(Arc::new(shared.quotas.load().renewed(catalog.quota_limits())));
        shared.tell_all(|| ThreadCommand::RenewPolicy { spared }).await;
    }
}

fn refuse_user_of_file(rules: &Rules, name: &str) -> Result<(), Error> {
    match rules.user(name).filter(|it| !Rules::is_changeable(it)).and_then(|it| it.source()) {
        Some(source) => {
            Err(Error::invalid(format!("the user {name} is defined in {source}; edit that file")))
        }
        None => Ok(()),
    }
}

fn unknown_tenant(name: &str) -> Error {
    let name = Excerpt::of(name);
    Error::invalid(format!("there is no tenant {name} on this broker; run `ringmq tenant create`"))
}
