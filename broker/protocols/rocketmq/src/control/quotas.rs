//! Requests about tenants and quotas.

use ringmq_access::{Actions, Identity, Kind};
use ringmq_cluster::quota::{EntityKind, QuotaChange, QuotaEntity, Usage};
use ringmq_control::Control;
use ringmq_engine::ClientId;
use ringmq_records::Excerpt;
use ringmq_remoting::Command;

use super::{Answer, json, master, success};
use crate::rejection::Rejection;

pub(super) async fn set(control: &Control, asker: ClientId, request: &Command) -> Answer {
    let change: QuotaChange = serde_json::from_slice(&request.body)
        .map_err(|error| Rejection::invalid(Excerpt::of(&error.to_string())))?;
    change.check().map_err(Rejection::invalid)?;
    let QuotaEntity { kind, name } = &change.entity;
    if let (EntityKind::Topic, Some(topic)) = (kind, control.shared.catalog().behind_alias(name)) {
        return Err(Rejection::invalid(format!("{name} is an alias; name the topic {topic}")));
    }
    let creates = request.optional("create")? == Some(true);
    match control.shared.is_copy {
        true => master::forward(&control.shared, request).await?,
        false => control.policy.set_quota(asker, &change, creates).await?,
    }
    control.quotas.measure_backlogs().await?;
    Ok(success(request))
}

pub(super) async fn delete_tenant(control: &Control, asker: ClientId, request: &Command) -> Answer {
    let name = request.required("tenant")?;
    match control.shared.is_copy {
        true => master::forward(&control.shared, request).await?,
        false => control.policy.delete_tenant(asker, name).await?,
    }
    Ok(success(request))
}

pub(super) fn show_usage(control: &Control, who: &Identity<'_>, request: &Command) -> Answer {
    let sees_all = who.may(Actions::GET, Kind::Cluster, &control.shared.config.broker_cluster_name);
    let mut rows = control.quotas.list();
    rows.retain(|Usage { entity: QuotaEntity { kind, name }, .. }| match kind {
        _ if sees_all => true,
        EntityKind::Tenant => who.tenant() == Some(name),
        EntityKind::Topic => who.sees(Kind::Topic, name),
        EntityKind::Group => who.sees(Kind::Group, name),
    });
    json(request, &rows)
}
