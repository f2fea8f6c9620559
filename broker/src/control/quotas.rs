//! Requests about tenants and quotas, and measuring the backlogs that have a limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ringmq_access::{Actions, Identity, Kind};
use ringmq_cluster::quota::{EntityKind, Measure, QuotaChange, QuotaEntity, Usage};
use ringmq_records::{Excerpt, name};
use ringmq_remoting::{Command, body};

use super::census::places;
use super::guarding::Asker;
use super::{Answer, Control, success};
use crate::catalog::{Catalog, Entry, Topic};
use crate::quota::{Account, Quotas, Readers};
use crate::rejection::Rejection;
use crate::worker::{Probe, Probed};

pub(super) fn no_tenant(name: &str) -> Rejection {
    let name = Excerpt::of(name);
    Rejection::invalid(format!(
        "there is no tenant {name} on this broker; run `ringmq tenant create`"
    ))
}

fn limiting(account: Option<&Arc<Account>>) -> Option<&Arc<Account>> {
    account.filter(|it| it.limit(Measure::Backlog).is_some())
}

impl Control {
    pub(super) async fn set_quota(&self, asker: &Asker, request: &Command) -> Answer {
        let change: QuotaChange = serde_json::from_slice(&request.body)
            .map_err(|error| Rejection::invalid(Excerpt::of(&error.to_string())))?;
        change.check().map_err(Rejection::invalid)?;
        let (entity, creates) = (&change.entity, request.optional("create")? == Some(true));
        let plan = |catalog: &Catalog| {
            let (current, is_tenant) = (catalog.limits(entity), entity.kind == EntityKind::Tenant);
            if is_tenant && current.is_none() && !creates {
                return Err(no_tenant(&entity.name));
            }
            let wanted = Some(change.over(current.cloned().unwrap_or_default()));
            let wanted = wanted.filter(|limits| is_tenant || !limits.is_empty());
            Ok((wanted.as_ref() != current).then(|| Entry::Limits(entity.clone(), wanted)))
        };
        let answer = self.register(asker, request, plan).await?;
        self.measure_backlogs().await.map(|()| answer)
    }

    /// Its topics and groups stay.
    pub(super) async fn delete_tenant(&self, asker: &Asker, request: &Command) -> Answer {
        let tenant = QuotaEntity::tenant(request.required("tenant")?);
        let plan = |catalog: &Catalog| {
            let rules = self.shared.warden.rules.load();
            match rules.users().find(|user| user.profile().tenant.as_ref() == Some(&tenant.name)) {
                Some(user) => Err(Rejection::invalid(format!(
                    "{tenant} has users, such as {}; delete those first",
                    user.profile().name
                ))),
                None => Ok(catalog.limits(&tenant).map(|_| Entry::Limits(tenant.clone(), None))),
            }
        };
        self.register(asker, request, plan).await
    }

    pub(super) fn show_usage(&self, who: &Identity<'_>, request: &Command) -> Answer {
        let sees_cluster =
            who.may(Actions::GET, Kind::Cluster, &self.shared.config.broker_cluster_name);
        let mut rows = self.usage();
        rows.retain(|Usage { entity: QuotaEntity { kind, name }, .. }| match kind {
            _ if sees_cluster => true,
            EntityKind::Tenant => who.tenant() == Some(name),
            EntityKind::Topic => who.sees(Kind::Topic, name),
            EntityKind::Group => who.sees(Kind::Group, name),
        });
        Ok(success(request).with_body(body::encode(&rows)))
    }

    pub(super) fn usage(&self) -> Vec<Usage> {
        let (catalog, now) = (self.catalog(), Instant::now());
        let mut rows = Vec::from_iter(self.shared.quotas.load().all().map(|it| it.usage(now)));
        rows.sort_by(|a, b| a.entity.cmp(&b.entity));
        let mut holdings = None;
        for row in rows.iter_mut().filter(|row| row.entity.kind == EntityKind::Tenant) {
            row.used.extend([Measure::Topics, Measure::Queues, Measure::Groups].map(|it| (it, 0)));
            let holdings = holdings.get_or_insert_with(|| catalog.holdings());
            row.used.extend(holdings.remove(&*row.entity.name).unwrap_or_default());
        }
        rows
    }

    /// Once a second.
    pub(super) async fn sample_quotas(&self) {
        let now = Instant::now();
        self.shared.quotas.load().all().for_each(|account| account.sample(now));
        let _ = self.measure_backlogs().await;
    }

    /// A group's is all that it has not consumed. A topic's is that of its slowest group, or without
    /// one all of its messages. A tenant's is the sum of its topics'.
    async fn measure_backlogs(&self) -> Result<(), Rejection> {
        let _turn = self.backlogs.lock().await;
        let (quotas, catalog) = (self.shared.quotas.load_full(), self.catalog());
        let limited = Vec::from_iter(
            quotas.all().filter_map(|it| limiting(Some(it))).map(|it| (it, it.backlog())),
        );
        if limited.is_empty() {
            return Ok(());
        }
        let of_topic =
            |name| [quotas.get(EntityKind::Topic, name), quotas.tenant_of(name)].map(limiting);
        let (mut by_topic, mut measured) =
            (BTreeMap::<&str, u64>::new(), BTreeMap::<&QuotaEntity, u64>::new());
        let (mut with_offsets, mut readers) =
            (self.topics_with_offsets(None).await?, Readers::default());
        for group in catalog.groups().filter(|it| !name::is_system_group(&it.config.group_name)) {
            let name = &group.config.group_name;
            let own = limiting(quotas.get(EntityKind::Group, name));
            let mut topics = with_offsets.remove(&group.id).unwrap_or_default();
            match catalog.subscriptions(name) {
                Some(online) if online.is_broadcast => {
                    // Its members keep their offsets themselves.
                    for topic in online.topics.keys().filter_map(|name| catalog.topic(name)) {
                        by_topic.entry(&topic.config.topic_name).or_default();
                    }
                    continue;
                }
                online => {
                    topics.extend(online.into_iter().flat_map(|it| it.topics.keys().cloned()))
                }
            }
            for topic in topics.iter().filter_map(|name| catalog.topic(name)) {
                let name = &*topic.config.topic_name;
                if own.is_some() || of_topic(name).iter().any(Option::is_some) {
                    let unread = self.unread(topic, Some(group.id)).await?;
                    by_topic
                        .entry(name)
                        .and_modify(|most| *most = unread.max(*most))
                        .or_insert(unread);
                    if let Some(account) = own {
                        *measured.entry(&account.entity).or_default() += unread;
                        readers.entry(name.into()).or_default().push(Arc::clone(account));
                    }
                }
            }
        }
        for topic in catalog.topics().filter(|it| !name::is_dlq_topic(&it.config.topic_name)) {
            let name = &*topic.config.topic_name;
            for account in of_topic(name).into_iter().flatten() {
                let unread = match by_topic.get(name) {
                    Some(&unread) => unread,
                    None => self.unread(topic, None).await?,
                };
                *measured.entry(&account.entity).or_default() += unread;
            }
        }
        for (account, before) in limited {
            account.correct_backlog(before, measured.get(&account.entity).copied().unwrap_or(0));
        }
        let current = self.shared.quotas.load_full();
        if !current.has_readers(&readers) {
            self.shared.quotas.store(Arc::new(Quotas::clone(&current).with_readers(readers)));
            self.tell_gates(None).await;
        }
        Ok(())
    }

    async fn unread(
        &self,
        topic: &Topic,
        group: Option<ringmq_store::GroupId>,
    ) -> Result<u64, Rejection> {
        let places = places(topic, topic.config.read_queue_nums).iter();
        let probed = self
            .probe(&Vec::from_iter(places.map(|&place| Probe { place, group, with_times: false })))
            .await?;
        let unread = |it: &Probed| match (group, it.offset) {
            (None, _) => it.bounds.next.0 - it.bounds.min.0,
            (_, Some(_)) => it.backlog.messages,
            // A new group may start at the end, and says so only much later.
            _ if it.pulled_to == it.bounds.min.0 => 0,
            _ => it.bounds.next.0 - it.pulled_to,
        };
        Ok(probed.iter().map(unread).sum())
    }
}
