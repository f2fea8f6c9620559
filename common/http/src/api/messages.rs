//! Sending, finding and following messages.

use axum::extract::Path;
use axum::{Extension, Json};
use ringmq_admin::{Admin, Found, Search, SendOptions, Sent, Timeline};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Name, Params, Raw};
use super::{Answer, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(find_messages, send_message))
        .routes(routes!(trace_message))
        .routes(routes!(trace_by_offset_id))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct BodyLimit {
    /// The most bytes to show of the body.
    max_body: Option<usize>,
}

/// Find messages by id, key, time or offset
#[utoipa::path(get, path = "/api/v1/topics/{topic}/messages", tag = "messages",
    params(("topic" = String, Path), Search),
    responses((status = OK, description = "Done", body = Found)))]
async fn find_messages(
    admin: Extension<Admin>,
    topic: Name,
    search: Params<Search>,
) -> Answer<Found> {
    Ok(Json(admin.search(&topic, &search).await?))
}

/// Send the request's body as one message
#[utoipa::path(post, path = "/api/v1/topics/{topic}/messages", tag = "messages",
    params(("topic" = String, Path), SendOptions),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = OK, description = "Done", body = Sent)))]
async fn send_message(
    admin: Extension<Admin>,
    topic: Name,
    options: Params<SendOptions>,
    Raw(body): Raw,
) -> Answer<Sent> {
    Ok(Json(admin.send(&topic, &options, body.into()).await?))
}

/// Show a message, and what has become of it
#[utoipa::path(get, path = "/api/v1/topics/{topic}/messages/{id}", tag = "messages",
    params(("topic" = String, Path), ("id" = String, Path), BodyLimit),
    responses((status = OK, description = "Done", body = Timeline)))]
async fn trace_message(
    admin: Extension<Admin>,
    Path((topic, id)): Path<(String, String)>,
    limit: Params<BodyLimit>,
) -> Answer<Timeline> {
    Ok(Json(admin.timeline(&topic, &id, limit.max_body).await?))
}

/// Show a message by its offset id alone, and what has become of it
#[utoipa::path(get, path = "/api/v1/messages/{id}", tag = "messages",
    params(("id" = String, Path), BodyLimit),
    responses((status = OK, description = "Done", body = Timeline)))]
async fn trace_by_offset_id(
    admin: Extension<Admin>,
    id: Name,
    limit: Params<BodyLimit>,
) -> Answer<Timeline> {
    let topic = admin.topic_of(&id).await?;
    Ok(Json(admin.timeline(&topic, &id, limit.max_body).await?))
}
