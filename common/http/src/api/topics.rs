//! Topics.

use axum::extract::Path;
use axum::{Extension, Json};
use ringmq_admin::{Admin, Balance, List, Listing, Plan, TopicChange, TopicDetail, TopicRow};
use utoipa_axum::routes;

use super::failure::{Answer, Body, Params};
use super::{Consent, ConsentParams, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_topics))
        .routes(routes!(show_topic, create_topic, update_topic, delete_topic))
        .routes(routes!(balance))
}

/// List topics
#[utoipa::path(get, path = "/api/v1/topics", tag = "topics",
    params(Listing),
    responses((status = OK, description = "Done", body = List<TopicRow>)))]
async fn list_topics(
    Extension(admin): Extension<Admin>,
    Params(listing): Params<Listing>,
) -> Answer<List<TopicRow>> {
    Ok(Json(admin.topics(&listing).await?))
}

/// Show a topic, with its queues and the groups that read it
#[utoipa::path(get, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)),
    responses((status = OK, description = "Done", body = TopicDetail)))]
async fn show_topic(
    Extension(admin): Extension<Admin>,
    Path(topic): Path<String>,
) -> Answer<TopicDetail> {
    Ok(Json(admin.topic(&topic).await?))
}

/// Create a topic
#[utoipa::path(put, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path), ConsentParams),
    request_body = TopicChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn create_topic(
    Extension(admin): Extension<Admin>,
    Path(topic): Path<String>,
    consent: Consent,
    Body(change): Body<TopicChange>,
) -> Answer<Plan> {
    let plan = admin.plan_new_topic(&topic, &change).await?;
    consent.carry_out(admin, plan).await
}

/// Change a topic
#[utoipa::path(patch, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path), ConsentParams),
    request_body = TopicChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn update_topic(
    Extension(admin): Extension<Admin>,
    Path(topic): Path<String>,
    consent: Consent,
    Body(change): Body<TopicChange>,
) -> Answer<Plan> {
    let plan = admin.plan_topic_change(&topic, &change).await?;
    consent.carry_out(admin, plan).await
}

/// Delete a topic and its messages
#[utoipa::path(delete, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path), ConsentParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn delete_topic(
    Extension(admin): Extension<Admin>,
    Path(topic): Path<String>,
    consent: Consent,
) -> Answer<Plan> {
    let plan = admin.plan_topic_deletion(&topic).await?;
    consent.carry_out(admin, plan).await
}

/// Spread topics' write queues over the brokers, by load
#[utoipa::path(post, path = "/api/v1/cluster/balance", tag = "cluster",
    params(ConsentParams),
    request_body = Balance,
    responses((status = OK, description = "Done", body = Plan)))]
async fn balance(
    Extension(admin): Extension<Admin>,
    consent: Consent,
    Body(change): Body<Balance>,
) -> Answer<Plan> {
    let plan = admin.plan_balance(&change).await?;
    consent.carry_out(admin, plan).await
}
