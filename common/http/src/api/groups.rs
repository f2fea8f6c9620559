//! Consumer groups, and their dead letters.

use axum::{Extension, Json};
use ringmq_admin::{
    Admin, DeadLetterCount, DeadLetterPage, Error, GroupChange, GroupDetail, GroupRow, List,
    Listing, Plan, Resend, Resent, Rewind,
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Body, Name, Params};
use super::{Answer, Change, ChangeParams, Routes, finish};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_groups))
        .routes(routes!(show_group, create_group, update_group, delete_group))
        .routes(routes!(rewind))
        .routes(routes!(count_dead_letters))
        .routes(routes!(list_dead_letters))
        .routes(routes!(resend))
        .routes(routes!(purge_dead_letters))
}

const MAX_DEAD_LETTERS: usize = 10_000;

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct PageParams {
    skip: u64,
    /// 100 by default, and at most 10,000.
    limit: Option<usize>,
    /// The most bytes to show of each body.
    max_body: Option<usize>,
}

/// List consumer groups
#[utoipa::path(get, path = "/api/v1/groups", tag = "groups", params(Listing),
    responses((status = OK, description = "Done", body = List<GroupRow>)))]
async fn list_groups(admin: Extension<Admin>, listing: Params<Listing>) -> Answer<List<GroupRow>> {
    Ok(Json(admin.groups(&listing).await?))
}

/// Show a group, with its members and its progress in each queue
#[utoipa::path(get, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)),
    responses((status = OK, description = "Done", body = GroupDetail)))]
async fn show_group(admin: Extension<Admin>, group: Name) -> Answer<GroupDetail> {
    Ok(Json(admin.group(&group).await?))
}

/// Create a group
#[utoipa::path(put, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), ChangeParams), request_body = GroupChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn create_group(group: Name, change: Change, body: Body<GroupChange>) -> Answer<Plan> {
    change.apply(change.admin.plan_new_group(&group, &body).await?).await
}

/// Change a group
#[utoipa::path(patch, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), ChangeParams), request_body = GroupChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn update_group(group: Name, change: Change, body: Body<GroupChange>) -> Answer<Plan> {
    change.apply(change.admin.plan_group_change(&group, &body).await?).await
}

/// Delete a group, with its offsets, retries and dead letters
#[utoipa::path(delete, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn delete_group(group: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_group_deletion(&group).await?).await
}

/// Move a group's offsets to a time, or undo that
#[utoipa::path(post, path = "/api/v1/groups/{group}/rewind", tag = "groups",
    params(("group" = String, Path), ChangeParams), request_body = Rewind,
    responses((status = OK, description = "Done", body = Plan)))]
async fn rewind(group: Name, change: Change, body: Body<Rewind>) -> Answer<Plan> {
    change.apply(change.admin.plan_rewind(&group, &body, change.shown.as_ref()).await?).await
}

/// Count each group's dead letters
#[utoipa::path(get, path = "/api/v1/dead-letters", tag = "dead-letters",
    responses((status = OK, description = "Done", body = List<DeadLetterCount>)))]
async fn count_dead_letters(admin: Extension<Admin>) -> Answer<List<DeadLetterCount>> {
    Ok(Json(admin.dead_letter_counts().await?))
}

/// List a group's dead letters
#[utoipa::path(get, path = "/api/v1/dead-letters/{group}", tag = "dead-letters",
    params(("group" = String, Path), PageParams),
    responses((status = OK, description = "Done", body = DeadLetterPage)))]
async fn list_dead_letters(
    admin: Extension<Admin>,
    group: Name,
    page: Params<PageParams>,
) -> Answer<DeadLetterPage> {
    let limit = page.limit.unwrap_or(100);
    if limit > MAX_DEAD_LETTERS {
        return Err(Error::Invalid("the limit can be 10,000 at most; use skip".into()).into());
    }
    Ok(Json(admin.dead_letters(&group, page.skip, limit, page.max_body).await?))
}

/// Deliver dead letters again, to their group only
#[utoipa::path(post, path = "/api/v1/dead-letters/{group}/resend", tag = "dead-letters",
    params(("group" = String, Path), ChangeParams), request_body = Resend,
    responses((status = OK, description = "Done", body = Resent)))]
async fn resend(group: Name, change: Change, resend: Body<Resend>) -> Answer<Resent> {
    let plan = change.admin.plan_resend(&group, &resend, change.shown.as_ref()).await?;
    let plan_id = change.review(plan.digest())?;
    if change.dry_run {
        return Ok(Json(Resent { plan_id, ..plan.preview() }));
    }
    finish(async move { change.admin.resend(plan).await }).await
}

/// Delete a group's dead letters
#[utoipa::path(post, path = "/api/v1/dead-letters/{group}/purge", tag = "dead-letters",
    params(("group" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn purge_dead_letters(group: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_dlq_purge(&group, change.shown.as_ref()).await?).await
}
