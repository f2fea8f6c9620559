//! Consumer groups, and their dead letters.

use axum::extract::Path;
use axum::{Extension, Json};
use ringmq_admin::{
    Admin, GroupChange, GroupDetail, GroupRow, LetterCount, Letters, List, Listing, Plan, Resend,
    Resent, Rewind,
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::failure::{Answer, Body, Params};
use super::{Consent, Routes, finish};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_groups))
        .routes(routes!(show_group, create_group, update_group, delete_group))
        .routes(routes!(rewind))
        .routes(routes!(count_dead_letters))
        .routes(routes!(list_dead_letters))
        .routes(routes!(resend))
}

const MAX_LETTERS: usize = 10_000;

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct Stretch {
    skip: u64,
    /// 100 by default, and at most 10,000.
    limit: Option<usize>,
    /// The most bytes to show of each body.
    max_body: Option<usize>,
}

/// List consumer groups
#[utoipa::path(get, path = "/api/v1/groups", tag = "groups",
    params(Listing),
    responses((status = OK, description = "Done", body = List<GroupRow>)))]
async fn list_groups(
    Extension(admin): Extension<Admin>,
    Params(listing): Params<Listing>,
) -> Answer<List<GroupRow>> {
    Ok(Json(admin.groups(&listing).await?))
}

/// Show a group, with its members and its progress in each queue
#[utoipa::path(get, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path)),
    responses((status = OK, description = "Done", body = GroupDetail)))]
async fn show_group(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
) -> Answer<GroupDetail> {
    Ok(Json(admin.group(&group).await?))
}

/// Create a group
#[utoipa::path(put, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), Consent),
    request_body = GroupChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn create_group(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    Params(consent): Params<Consent>,
    Body(change): Body<GroupChange>,
) -> Answer<Plan> {
    let plan = admin.plan_new_group(&group, &change).await?;
    consent.carry_out(admin, plan).await
}

/// Change a group
#[utoipa::path(patch, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), Consent),
    request_body = GroupChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn update_group(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    Params(consent): Params<Consent>,
    Body(change): Body<GroupChange>,
) -> Answer<Plan> {
    let plan = admin.plan_group_change(&group, &change).await?;
    consent.carry_out(admin, plan).await
}

/// Delete a group, with its offsets, retries and dead letters
#[utoipa::path(delete, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), Consent),
    responses((status = OK, description = "Done", body = Plan)))]
async fn delete_group(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    Params(consent): Params<Consent>,
) -> Answer<Plan> {
    let plan = admin.plan_group_deletion(&group).await?;
    consent.carry_out(admin, plan).await
}

/// Move a group's offsets to a time, or undo that
#[utoipa::path(post, path = "/api/v1/groups/{group}/rewind", tag = "groups",
    params(("group" = String, Path), Consent),
    request_body = Rewind,
    responses((status = OK, description = "Done", body = Plan)))]
async fn rewind(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    Params(consent): Params<Consent>,
    Body(change): Body<Rewind>,
) -> Answer<Plan> {
    let plan = admin.plan_rewind(&group, &change).await?;
    consent.carry_out(admin, plan).await
}

/// Count each group's dead letters
#[utoipa::path(get, path = "/api/v1/dead-letters", tag = "dead-letters",
    responses((status = OK, description = "Done", body = List<LetterCount>)))]
async fn count_dead_letters(Extension(admin): Extension<Admin>) -> Answer<List<LetterCount>> {
    Ok(Json(admin.letter_counts().await?))
}

/// List a group's dead letters
#[utoipa::path(get, path = "/api/v1/dead-letters/{group}", tag = "dead-letters",
    params(("group" = String, Path), Stretch),
    responses((status = OK, description = "Done", body = Letters)))]
async fn list_dead_letters(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    Params(stretch): Params<Stretch>,
) -> Answer<Letters> {
    let limit = stretch.limit.unwrap_or(100).min(MAX_LETTERS);
    Ok(Json(admin.letters(&group, stretch.skip, limit, stretch.max_body).await?))
}

/// Deliver dead letters again, to their group only
#[utoipa::path(post, path = "/api/v1/dead-letters/{group}/resend", tag = "dead-letters",
    params(("group" = String, Path), Consent),
    request_body = Resend,
    responses((status = OK, description = "Done", body = Resent)))]
async fn resend(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    Params(consent): Params<Consent>,
    Body(resend): Body<Resend>,
) -> Answer<Resent> {
    finish(async move { admin.resend(&group, &resend, consent.dry_run).await }).await
}
