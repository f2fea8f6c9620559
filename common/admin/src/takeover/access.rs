//! Tenants, quotas and users in a takeover.

use std::collections::BTreeMap;

use ringmq_cluster::quota::{EntityKind, QuotaChange, Usage};
use ringmq_remoting::code::request::SET_QUOTA;
use ringmq_remoting::{Command, body};

use crate::humanize::some;
use crate::nodes::{Node, if_supported};
use crate::plan::Phase;
use crate::{Admin, Plan, Result};

impl Admin {
    /// A broker's quotas. `None` for RocketMQ, which has none.
    async fn quotas_of(&self, node: &Node) -> Result<Option<Vec<Usage>>> {
        Ok(if_supported(self.broker(node).await?.usage().await)?)
    }

    /// Plans to set each quota that the new broker lacks. One that it has already stays.
    pub(super) async fn carry_quotas(&self, plan: &mut Plan, from: &Node, to: &Node) -> Result<()> {
        let (wanted, new) = (self.quotas_of(from).await?.unwrap_or_default(), &to.name);
        if wanted.is_empty() {
            return Ok(());
        }
        let Some(present) = self.quotas_of(to).await? else {
            let entities = some(wanted.iter().map(|it| &it.entity));
            plan.caution(format!("{new} is RocketMQ, so nothing will limit {entities}"));
            return Ok(());
        };
        let present = BTreeMap::from_iter(present.into_iter().map(|it| (it.entity, it.limits)));
        let (mut carried, mut differing) = (Vec::new(), Vec::new());
        for Usage { entity, limits, .. } in wanted {
            let own = |measure| present.get(&entity).and_then(|limits| limits.get(measure));
            if limits.iter().any(|(measure, limit)| own(measure).is_some_and(|own| own != limit)) {
                differing.push(entity.clone());
            }
            let missing = limits.iter().filter(|(measure, _)| own(measure).is_none());
            let missing = BTreeMap::from_iter(missing.map(|(&it, &limit)| (it, Some(limit))));
            let is_new_tenant = entity.kind == EntityKind::Tenant && !present.contains_key(&entity);
            if is_new_tenant || !missing.is_empty() {
                let change = QuotaChange { entity: entity.clone(), limits: missing };
                let request = Command::request(SET_QUOTA).with("create", true);
                // After the topics and groups, since a tenant may have more than its limits allow.
                plan.call(Phase::Offsets, &to.address, request.with_body(body::encode(&change)));
                carried.push(entity);
            }
        }
        if !carried.is_empty() {
            plan.steps.push(format!("set on {new} the quotas of {}", some(carried)));
        }
        if !differing.is_empty() {
            plan.caution(format!("{new} keeps its own, different quotas for {}", some(differing)));
        }
        Ok(())
    }

    /// No broker gives a secret back, so users cannot be carried.
    pub(super) async fn name_missing_users(
        &self,
        plan: &mut Plan,
        from: &Node,
        to: &Node,
    ) -> Result<()> {
        // RocketMQ refuses the question unless it has users, and only an admin may ask it.
        let mut missing = self.broker(from).await?.users().await.unwrap_or_default();
        let present = self.broker(to).await?.users().await.unwrap_or_default();
        missing.retain(|user| present.iter().all(|it| it.username != user.username));
        if !missing.is_empty() {
            let (new, users) = (&to.name, some(missing.iter().map(|it| &it.username)));
            plan.caution(format!("users are not carried, and {new} lacks {users}; create them first with `ringmq user create`"));
        }
        Ok(())
    }
}
