//! The cluster as a whole, its brokers and their settings.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::{Extension, Json};
use ringmq_admin::replicas::{Notice, Replicas};
use ringmq_admin::{
    Admin, Diagnosis, DrainState, Error, Kinds, Manifest, Overview, Plan, SettingsChange,
    SettingsChanged, SettingsReport,
};
use ringmq_cluster::stats::HISTORY_SECONDS;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::extract::{Body, Name, Params};
use super::{Answer, Change, ChangeParams, Routes, finish};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(overview))
        .routes(routes!(replicas))
        .routes(routes!(doctor))
        .routes(routes!(export, apply))
        .routes(routes!(show_settings, change_settings))
        .routes(routes!(counters))
        .routes(routes!(drain_state, drain, undrain))
        .routes(routes!(give_up_damage))
        .routes(routes!(forget))
        .routes(routes!(coordinate))
        .routes(routes!(join))
        .routes(routes!(hand_over))
        .routes(routes!(promote))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct OverviewParams {
    /// Seconds of each broker's history, up to 600.
    history: u32,
    /// How many topics and groups to list; 10 by default.
    rows: Option<usize>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct DoctorParams {
    topic: Option<String>,
    /// Seconds without progress after which a group is stuck; 60 by default.
    stuck_after: Option<u64>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct BrokerFilter {
    /// The name of a broker or a cluster, or an address.
    broker: Option<String>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Handover {
    /// The address of the replica that is to lead. By default, any that is in sync.
    to: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Promotion {
    /// The address of one of the broker's replicas.
    address: String,
    /// Go ahead although the master still answers, or messages may be lost.
    #[serde(default)]
    force: bool,
}

/// A handover or a promotion has no dry run, and always needs `confirm`.
fn require_confirmation(change: &Change, what: String) -> Result<(), super::Failure> {
    if change.dry_run || change.shown.is_some() {
        Err(Error::Invalid("this has no dry run; see /api/v1/cluster/replicas".into()))?;
    }
    change.require(true, &[what])
}

/// Each broker's load, and the busiest topics and groups
#[utoipa::path(get, path = "/api/v1/cluster", tag = "cluster", params(OverviewParams),
    responses((status = OK, description = "Done", body = Overview)))]
async fn overview(admin: Extension<Admin>, params: Params<OverviewParams>) -> Answer<Overview> {
    if params.history > HISTORY_SECONDS {
        let why = format!("a broker keeps {HISTORY_SECONDS} seconds of history; ask for less");
        return Err(Error::Invalid(why).into());
    }
    Ok(Json(admin.overview(params.history, params.rows.unwrap_or(10)).await?))
}

/// Roles, epochs, in-sync sets and lag
#[utoipa::path(get, path = "/api/v1/cluster/replicas", tag = "cluster",
    responses((status = OK, description = "Done", body = Replicas)))]
async fn replicas(admin: Extension<Admin>) -> Answer<Replicas> {
    Ok(Json(admin.replicas(&[], &[]).await?))
}

/// Look for the usual problems
#[utoipa::path(get, path = "/api/v1/cluster/doctor", tag = "cluster", params(DoctorParams),
    responses((status = OK, description = "Done", body = Diagnosis)))]
async fn doctor(admin: Extension<Admin>, params: Params<DoctorParams>) -> Answer<Diagnosis> {
    let stuck_after = Duration::from_secs(params.stuck_after.unwrap_or(60));
    Ok(Json(admin.doctor(params.topic.as_deref(), stuck_after).await?))
}

/// Export the topics and groups
#[utoipa::path(get, path = "/api/v1/cluster/manifest", tag = "cluster",
    responses((status = OK, description = "Done", body = Manifest)))]
async fn export(admin: Extension<Admin>) -> Answer<Manifest> {
    Ok(Json(admin.export(Kinds::Both).await?))
}

/// Create and change topics and groups to match an export
#[utoipa::path(put, path = "/api/v1/cluster/manifest", tag = "cluster",
    params(ChangeParams), request_body = Manifest,
    responses((status = OK, description = "Done", body = Plan)))]
async fn apply(change: Change, body: Body<Manifest>) -> Answer<Plan> {
    change.apply(change.admin.plan_manifest(&body, Kinds::Both).await?).await
}

/// Each broker's settings, where they come from, and where they differ
#[utoipa::path(get, path = "/api/v1/settings", tag = "settings", params(BrokerFilter),
    responses((status = OK, description = "Done", body = SettingsReport)))]
async fn show_settings(
    admin: Extension<Admin>,
    filter: Params<BrokerFilter>,
) -> Answer<SettingsReport> {
    Ok(Json(admin.settings(filter.broker.as_slice()).await?))
}

/// Change settings
#[utoipa::path(patch, path = "/api/v1/settings", tag = "settings",
    params(ChangeParams), request_body = SettingsChange,
    responses((status = OK, description = "Done", body = SettingsChanged)))]
async fn change_settings(change: Change, body: Body<SettingsChange>) -> Answer<SettingsChanged> {
    let mut planned = change.admin.change_settings(&body, false).await?;
    change.require(!planned.cautions.is_empty(), &planned.cautions)?;
    planned.plan_id = change.review(planned.digest())?;
    if change.dry_run {
        return Ok(Json(planned));
    }
    finish(async move { change.admin.change_settings(&body, true).await }).await
}

/// A broker's counters
#[utoipa::path(get, path = "/api/v1/brokers/{broker}", tag = "brokers",
    params(("broker" = String, Path)),
    responses((status = OK, description = "Done", body = BTreeMap<String, String>)))]
async fn counters(admin: Extension<Admin>, broker: Name) -> Answer<BTreeMap<String, String>> {
    Ok(Json(admin.counters(&broker).await?))
}

/// What a broker still holds unread
#[utoipa::path(get, path = "/api/v1/brokers/{broker}/drain", tag = "brokers",
    params(("broker" = String, Path)),
    responses((status = OK, description = "Done", body = DrainState)))]
async fn drain_state(admin: Extension<Admin>, broker: Name) -> Answer<DrainState> {
    Ok(Json(admin.drain_state(&broker).await?))
}

/// Take a broker out of the producers' routes
#[utoipa::path(put, path = "/api/v1/brokers/{broker}/drain", tag = "brokers",
    params(("broker" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn drain(broker: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_drain(&broker, false).await?).await
}

/// Put a broker back in the producers' routes
#[utoipa::path(delete, path = "/api/v1/brokers/{broker}/drain", tag = "brokers",
    params(("broker" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn undrain(broker: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_drain(&broker, true).await?).await
}

/// Forget a broker that is gone for good, or one replica by its address
#[utoipa::path(post, path = "/api/v1/brokers/{broker}/forget", tag = "brokers",
    params(("broker" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn forget(broker: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_forget(&broker).await?).await
}

/// Make a broker the coordinator of the cluster catalog
#[utoipa::path(post, path = "/api/v1/brokers/{broker}/coordinate", tag = "brokers",
    params(("broker" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn coordinate(broker: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_coordinate(&broker).await?).await
}

/// Give a broker that has a cluster catalog of its own that of the others
#[utoipa::path(post, path = "/api/v1/brokers/{broker}/join", tag = "brokers",
    params(("broker" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn join(broker: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_join(&broker).await?).await
}

/// Let consumers pass over the messages in damaged parts of a master's store
#[utoipa::path(delete, path = "/api/v1/brokers/{broker}/damage", tag = "brokers",
    params(("broker" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn give_up_damage(broker: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_give_up_damage(&broker).await?).await
}

/// Move the lead to another replica, in controller mode
#[utoipa::path(post, path = "/api/v1/brokers/{broker}/handover", tag = "brokers",
    params(("broker" = String, Path), ChangeParams), request_body = Handover,
    responses((status = OK, description = "Done", body = Vec<Notice>)))]
async fn hand_over(broker: Name, change: Change, handover: Body<Handover>) -> Answer<Vec<Notice>> {
    require_confirmation(&change, format!("move the lead of {}", *broker))?;
    finish(async move {
        let mut notices = Vec::new();
        let done = change.admin.hand_over(&broker, handover.to.as_deref(), |it| notices.push(it));
        done.await.map(|()| notices)
    })
    .await
}

/// Make a slave the master, by hand
#[utoipa::path(post, path = "/api/v1/brokers/{broker}/promote", tag = "brokers",
    params(("broker" = String, Path), ChangeParams), request_body = Promotion,
    responses((status = OK, description = "Done", body = Vec<Notice>)))]
async fn promote(broker: Name, change: Change, body: Body<Promotion>) -> Answer<Vec<Notice>> {
    let Promotion { address, force } = body.0;
    let groups = change.admin.replicas(&[], &[]).await?.groups;
    let mut replicas =
        groups.iter().filter(|it| it.broker_name == *broker).flat_map(|it| &it.replicas);
    // A caller must not have the broker connect wherever it likes.
    if !replicas.any(|it| it.address == address) {
        let why =
            format!("{} has no replica at that address; see /api/v1/cluster/replicas", *broker);
        return Err(Error::NotFound(why).into());
    }
    require_confirmation(&change, format!("make {address} the master of {}", *broker))?;
    finish(async move {
        let mut notices = Vec::new();
        change.admin.promote(&address, force, |it| notices.push(it)).await.map(|()| notices)
    })
    .await
}
