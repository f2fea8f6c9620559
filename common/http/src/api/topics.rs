//! Topics.

use axum::{Extension, Json};
use ringmq_admin::{Admin, Balance, List, Listing, Plan, TopicChange, TopicDetail, TopicRow};
use utoipa_axum::routes;

use super::extract::{Body, Name, Params};
use super::{Answer, Change, ChangeParams, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_topics))
        .routes(routes!(show_topic, create_topic, update_topic, delete_topic))
        .routes(routes!(purge_topic))
        .routes(routes!(balance))
}

/// List topics
#[utoipa::path(get, path = "/api/v1/topics", tag = "topics", params(Listing),
    responses((status = OK, description = "Done", body = List<TopicRow>)))]
async fn list_topics(admin: Extension<Admin>, listing: Params<Listing>) -> Answer<List<TopicRow>> {
    Ok(Json(admin.topics(&listing).await?))
}

/// Show a topic, with its retention, its bytes, its queues and the groups that read it
#[utoipa::path(get, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path)),
    responses((status = OK, description = "Done", body = TopicDetail)))]
async fn show_topic(admin: Extension<Admin>, topic: Name) -> Answer<TopicDetail> {
    Ok(Json(admin.topic(&topic).await?))
}

/// Create a topic
#[utoipa::path(put, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path), ChangeParams), request_body = TopicChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn create_topic(topic: Name, change: Change, body: Body<TopicChange>) -> Answer<Plan> {
    change.apply(change.admin.plan_new_topic(&topic, &body).await?).await
}

/// Change a topic
#[utoipa::path(patch, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path), ChangeParams), request_body = TopicChange,
    responses((status = OK, description = "Done", body = Plan)))]
async fn update_topic(topic: Name, change: Change, body: Body<TopicChange>) -> Answer<Plan> {
    change.apply(change.admin.plan_topic_change(&topic, &body).await?).await
}

/// Delete a topic and its messages
#[utoipa::path(delete, path = "/api/v1/topics/{topic}", tag = "topics",
    params(("topic" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn delete_topic(topic: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_topic_deletion(&topic).await?).await
}

/// Delete a topic's messages, and keep the topic
#[utoipa::path(post, path = "/api/v1/topics/{topic}/purge", tag = "topics",
    params(("topic" = String, Path), ChangeParams),
    responses((status = OK, description = "Done", body = Plan)))]
async fn purge_topic(topic: Name, change: Change) -> Answer<Plan> {
    change.apply(change.admin.plan_topic_purge(&topic, change.shown.as_ref()).await?).await
}

/// Spread topics' write queues over the brokers, by load
#[utoipa::path(post, path = "/api/v1/cluster/balance", tag = "cluster",
    params(ChangeParams), request_body = Balance,
    responses((status = OK, description = "Done", body = Plan)))]
async fn balance(change: Change, body: Body<Balance>) -> Answer<Plan> {
    change.apply(change.admin.plan_balance(&body).await?).await
}
