//! Tenants and quotas. Each broker keeps to them on its own.

use std::collections::BTreeMap;

use ringmq_cluster::quota::{Amounts, EntityKind, Measure, QuotaChange, QuotaEntity, Usage};
use ringmq_remoting::code::request::{DELETE_TENANT, SET_QUOTA};
use ringmq_remoting::{Command, body};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::humanize::{amount, count};
use crate::nodes::Node;
use crate::plan::Phase;
use crate::{Admin, Error, List, Plan, Result};

#[derive(Debug, Serialize, ToSchema)]
pub struct QuotaRow {
    pub broker: String,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct TenantRow {
    pub name: String,
    /// Traffic and queues are sums over the brokers. The others are the most on any one.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub used: Amounts,
    pub brokers: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Names of brokers or clusters. By default, all.
    pub brokers: Vec<String>,
    /// Each broker's limits, by the names of `Measure`. Null lifts one, and those left out stay.
    #[schema(value_type = BTreeMap<String, Option<u64>>)]
    pub limits: BTreeMap<Measure, Option<u64>>,
}

impl Admin {
    /// Every tenant, and each topic and group that has a quota, on each broker.
    pub async fn quotas(&self) -> Result<List<QuotaRow>> {
        let (parts, warnings) =
            self.ask_leaders(|broker| async move { broker.usage().await }).await?;
        let mut rows = Vec::new();
        for (node, usages) in parts {
            rows.extend(
                usages.into_iter().map(|usage| QuotaRow { broker: node.name.clone(), usage }),
            );
        }
        rows.sort_by(|a, b| a.usage.entity.cmp(&b.usage.entity));
        Ok(List::complete(rows, warnings))
    }

    pub async fn tenants(&self) -> Result<List<TenantRow>> {
        let (List { rows, warnings, .. }, mut tenants) = (self.quotas().await?, BTreeMap::new());
        for QuotaRow { broker, usage } in
            rows.into_iter().filter(|it| it.usage.entity.kind == EntityKind::Tenant)
        {
            let row: &mut TenantRow = tenants.entry(usage.entity.name.clone()).or_default();
            row.name = usage.entity.name;
            row.brokers.push(broker);
            for (measure, used) in usage.used {
                let all = row.used.entry(measure).or_default();
                let adds_up =
                    measure.is_rate() || matches!(measure, Measure::Queues | Measure::Backlog);
                *all = if adds_up { all.saturating_add(used) } else { used.max(*all) };
            }
        }
        Ok(List::complete(tenants.into_values().collect(), warnings))
    }

    /// The entity's usage on each chosen broker that has it. It `must_exist` on one at least.
    async fn find_entity(
        &self,
        entity: &QuotaEntity,
        brokers: &[String],
        must_exist: bool,
    ) -> Result<Vec<(Node, Option<Usage>)>> {
        let answers =
            self.ask_chosen(brokers, |broker| async move { broker.usage().await }).await?;
        let all = || answers.iter().flat_map(|(_, rows)| rows).map(|it| &it.entity);
        let known = || all().filter(|it| it.kind == entity.kind);
        if must_exist && known().all(|it| it != entity) {
            let (known, advice) = (known().map(|it| &it.name), "`ringmq tenant create` makes one");
            return Err(Error::unknown("tenant", &entity.name, known, advice));
        }
        let own = |rows: Vec<Usage>| rows.into_iter().find(|row| row.entity == *entity);
        Ok(answers.into_iter().map(|(node, rows)| (node, own(rows))).collect())
    }

    /// Plans to set quotas. If it `creates`, a tenant is made on the brokers that lack it.
    pub async fn plan_quota(
        &self,
        entity: &QuotaEntity,
        limits: &Limits,
        creates: bool,
    ) -> Result<Plan> {
        let change = QuotaChange { entity: entity.clone(), limits: limits.limits.clone() };
        change.check().map_err(Error::Invalid)?;
        let request =
            Command::request(SET_QUOTA).with("create", creates).with_body(body::encode(&change));
        let is_tenant = entity.kind == EntityKind::Tenant;
        let mut plan = self.plan_for(&limits.brokers, Plan::default()).await?;
        for (node, usage) in
            self.find_entity(entity, &limits.brokers, is_tenant && !creates).await?
        {
            let (broker, steps) = (&node.name, plan.steps.len());
            match (&usage, is_tenant, creates) {
                (None, true, true) => plan.steps.push(format!("create {entity} on {broker}")),
                (None, true, false) => {
                    plan.caution(format!("{broker} lacks {entity}; run `ringmq tenant create`"));
                    continue;
                }
                _ => {}
            }
            let (before, used) = usage.map(|it| (it.limits, it.used)).unwrap_or_default();
            for (&measure, &limit) in &change.limits {
                if before.get(&measure) == limit.as_ref() {
                    continue;
                }
                let quota = measure.name();
                let [old, new] = [before.get(&measure).copied(), limit]
                    .map(|it| it.map_or("none".into(), |it| amount(measure, it)));
                plan.steps
                    .push(format!("change {quota} of {entity} on {broker} from {old} to {new}"));
                if let Some((&used, limit)) = used.get(&measure).zip(limit)
                    && used > limit
                {
                    let used = amount(measure, used);
                    plan.caution(format!("{entity} has {quota} of {used} on {broker} now"));
                }
            }
            if plan.steps.len() > steps {
                plan.call(Phase::Open, node.master()?, request.clone());
            }
        }
        Ok(plan)
    }

    /// Plans to delete a tenant with its quotas. Its topics and groups stay.
    pub async fn plan_tenant_deletion(&self, name: &str, brokers: &[String]) -> Result<Plan> {
        let tenant = QuotaEntity::tenant(name);
        let mut plan = self.plan_for(brokers, Plan::that_asks()).await?;
        for (node, usage) in self.find_entity(&tenant, brokers, true).await? {
            let Some(Usage { used, .. }) = usage else { continue };
            plan.steps.push(format!("delete {tenant} on {}, with its quotas", node.name));
            plan.call(
                Phase::Open,
                node.master()?,
                Command::request(DELETE_TENANT).with("tenant", name),
            );
            for (measure, noun) in [(Measure::Topics, "topic"), (Measure::Groups, "group")] {
                if let Some(&held) = used.get(&measure).filter(|&&held| held > 0) {
                    plan.caution(format!("{} of it will stay on {}", count(held, noun), node.name));
                }
            }
        }
        Ok(plan)
    }
}
