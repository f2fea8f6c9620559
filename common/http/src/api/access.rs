//! Users, policies, tenants and quotas.

use axum::extract::Path;
use axum::{Extension, Json};
use ringmq_admin::{
    Admin, Error, Limits, List, Plan, PolicyChange, QuotaRow, TenantRow, UserChange, UserRow,
};
use ringmq_cluster::quota::{EntityKind, QuotaEntity};
use utoipa_axum::routes;

use super::extract::{Body, Name};
use super::login::Session;
use super::{Answer, Change, ChangeParams, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_session))
        .routes(routes!(list_users))
        .routes(routes!(create_user, update_user, delete_user))
        .routes(routes!(change_policy))
        .routes(routes!(list_tenants))
        .routes(routes!(create_tenant, delete_tenant))
        .routes(routes!(list_quotas))
        .routes(routes!(change_quota))
}

/// Who is asking
#[utoipa::path(get, path = "/api/v1/session", tag = "users",
    responses((status = OK, description = "Done", body = Session)))]
async fn show_session(Extension(session): Extension<Session>) -> Json<Session> {
    Json(session)
}

/// List users, with their policies
#[utoipa::path(get, path = "/api/v1/users", tag = "users",
    responses((status = OK, description = "Done", body = List<UserRow>)))]
async fn list_users(admin: Extension<Admin>) -> Answer<List<UserRow>> {
    Ok(Json(admin.users().await?))
}

/// Create a user
#[utoipa::path(put, path = "/api/v1/users/{user}", tag = "users",
    params(("user" = String, Path), ChangeParams), request_body = UserChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn create_user(user: Name, change: Change, body: Body<UserChange>) -> Answer<Plan> {
    change.apply(change.admin.plan_new_user(&user, &body).await?).await
}

/// Change a user, or its secret
#[utoipa::path(patch, path = "/api/v1/users/{user}", tag = "users",
    params(("user" = String, Path), ChangeParams), request_body = UserChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn update_user(user: Name, change: Change, body: Body<UserChange>) -> Answer<Plan> {
    change.apply(change.admin.plan_user_change(&user, &body).await?).await
}

/// Delete a user
#[utoipa::path(delete, path = "/api/v1/users/{user}", tag = "users",
    params(("user" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn delete_user(user: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_user_deletion(&user, &[]).await?).await
}

/// Grant and revoke
#[utoipa::path(patch, path = "/api/v1/users/{user}/policy", tag = "users",
    params(("user" = String, Path), ChangeParams), request_body = PolicyChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn change_policy(user: Name, change: Change, body: Body<PolicyChange>) -> Answer<Plan> {
    change.apply(change.admin.plan_policy_change(&user, &body).await?).await
}

/// List tenants
#[utoipa::path(get, path = "/api/v1/tenants", tag = "tenants",
    responses((status = OK, description = "Done", body = List<TenantRow>)))]
async fn list_tenants(admin: Extension<Admin>) -> Answer<List<TenantRow>> {
    Ok(Json(admin.tenants().await?))
}

/// Create a tenant, with any quotas
#[utoipa::path(put, path = "/api/v1/tenants/{tenant}", tag = "tenants",
    params(("tenant" = String, Path), ChangeParams), request_body = Limits,
    responses((status = OK, description = "Done", body = Plan)))]
async fn create_tenant(tenant: Name, change: Change, limits: Body<Limits>) -> Answer<Plan> {
    change.apply(change.admin.plan_quota(&QuotaEntity::tenant(&tenant), &limits, true).await?).await
}

/// Delete a tenant that has no users. Its topics and groups stay
#[utoipa::path(delete, path = "/api/v1/tenants/{tenant}", tag = "tenants",
    params(("tenant" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn delete_tenant(tenant: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_tenant_deletion(&tenant, &[]).await?).await
}

/// Usage against quotas, on each broker
#[utoipa::path(get, path = "/api/v1/quotas", tag = "tenants",
    responses((status = OK, description = "Done", body = List<QuotaRow>)))]
async fn list_quotas(admin: Extension<Admin>) -> Answer<List<QuotaRow>> {
    Ok(Json(admin.quotas().await?))
}

/// Set or lift quotas of a tenant, a topic or a group
#[utoipa::path(patch, path = "/api/v1/quotas/{kind}/{name}", tag = "tenants",
    params(("kind" = EntityKind, Path), ("name" = String, Path), ChangeParams), request_body = Limits,
    responses((status = OK, description = "Done", body = Plan)))]
async fn change_quota(
    Path((kind, name)): Path<(String, String)>,
    change: Change,
    limits: Body<Limits>,
) -> Answer<Plan> {
    let kind = EntityKind::ALL.into_iter().find(|it| it.name() == kind);
    let kind = kind.ok_or_else(|| Error::Invalid("the kind is tenant, topic or group".into()))?;
    change.apply(change.admin.plan_quota(&QuotaEntity { kind, name }, &limits, false).await?).await
}
