//! Consumer groups, and their dead letters.

use axum::extract::Path;
use axum::{Extension, Json};
use ringmq_admin::{
    Admin, Error, GroupChange, GroupDetail, GroupRow, LetterCount, Letters, List, Listing, Plan,
    Resend, Resent, Rewind,
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::failure::{Answer, Body, Params};
use super::{Consent, ConsentParams, Routes, finish};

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
    params(("group" = String, Path), ConsentParams),
    request_body = GroupChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn create_group(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    consent: Consent,
    Body(change): Body<GroupChange>,
) -> Answer<Plan> {
    let plan = admin.plan_new_group(&group, &change).await?;
    consent.carry_out(admin, plan).await
}

/// Change a group
#[utoipa::path(patch, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), ConsentParams),
    request_body = GroupChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn update_group(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    consent: Consent,
    Body(change): Body<GroupChange>,
) -> Answer<Plan> {
    let plan = admin.plan_group_change(&group, &change).await?;
    consent.carry_out(admin, plan).await
}

/// Delete a group, with its offsets, retries and dead letters
#[utoipa::path(delete, path = "/api/v1/groups/{group}", tag = "groups",
    params(("group" = String, Path), ConsentParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn delete_group(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    consent: Consent,
) -> Answer<Plan> {
    let plan = admin.plan_group_deletion(&group).await?;
    consent.carry_out(admin, plan).await
}

/// Move a group's offsets to a time, or undo that
#[utoipa::path(post, path = "/api/v1/groups/{group}/rewind", tag = "groups",
    params(("group" = String, Path), ConsentParams),
    request_body = Rewind,
    responses((status = OK, description = "Done", body = Plan)))]
async fn rewind(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    consent: Consent,
    Body(change): Body<Rewind>,
) -> Answer<Plan> {
    let plan = admin.plan_rewind(&group, &change, consent.shown.as_ref()).await?;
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
    let limit = stretch.limit.unwrap_or(100);
    if limit > MAX_LETTERS {
        return Err(Error::Invalid("the limit can be 10,000 at most; use skip".into()).into());
    }
    Ok(Json(admin.letters(&group, stretch.skip, limit, stretch.max_body).await?))
}

/// Deliver dead letters again, to their group only
#[utoipa::path(post, path = "/api/v1/dead-letters/{group}/resend", tag = "dead-letters",
    params(("group" = String, Path), ConsentParams),
    request_body = Resend,
    responses((status = OK, description = "Done", body = Resent)))]
async fn resend(
    Extension(admin): Extension<Admin>,
    Path(group): Path<String>,
    consent: Consent,
    Body(resend): Body<Resend>,
) -> Answer<Resent> {
    let plan = admin.plan_resend(&group, &resend, consent.shown.as_ref()).await?;
    let plan_id = consent.review(plan.terms())?;
    if consent.dry_run {
        return Ok(Json(Resent { plan_id, ..plan.preview() }));
    }
    finish(async move { admin.resend(plan).await }).await
}
