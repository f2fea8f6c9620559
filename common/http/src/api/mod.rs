//! The REST API. Its description is made from the same handlers and types.

mod access;
mod change;
mod cluster;
mod extract;
mod groups;
mod login;
mod messages;
mod topics;
mod unused;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use change::{Change, ChangeParams, Previews};
use ringmq_admin::Admin;
use ringmq_client::Cluster;
use ringmq_remoting::limits::MAX_FRAME_BYTES;
use tokio::sync::Semaphore;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::Host;
use crate::failure::Failure;

/// How many requests are served at once. Each may hold tens of megabytes.
const AT_ONCE: usize = 4;

type Routes = OpenApiRouter;
type Answer<T> = Result<Json<T>, Failure>;

const ABOUT: &str = "The whole cluster, through any of its brokers. A change answers with its \
    plan. With `dry_run` it is only shown, and the same request with that answer's `plan_id` \
    applies what was shown. One that `asks_first` gets 409 without `plan_id` or `confirm`. \
    Times are Unix milliseconds in answers, and may be `-15m`, a date, `earliest` or `latest` in \
    requests.";

#[derive(OpenApi)]
#[openapi(info(title = "ringmq"), components(schemas(Failure, ringmq_cluster::quota::Measure)))]
struct Api;

/// A change goes on to its end, even if its caller has gone.
async fn finish<T: Send + 'static>(
    change: impl Future<Output = ringmq_admin::Result<T>> + Send + 'static,
) -> Answer<T> {
    let stopping = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping");
    Ok(Json(tokio::spawn(change).await.map_err(stopping)??))
}

fn routes() -> Routes {
    let all = [
        cluster::routes(),
        topics::routes(),
        groups::routes(),
        messages::routes(),
        access::routes(),
    ];
    all.into_iter().fold(OpenApiRouter::with_openapi(Api::openapi()), Routes::merge)
}

/// The API's description, in OpenAPI 3.1.
pub fn description() -> String {
    let mut api = routes().into_openapi();
    let failure = ResponseBuilder::new()
        .description("400: a bad request. 401: not signed in. 403: not allowed. 404: no such name. 409: not now, or not confirmed. 429: over a quota. 502: a broker or a name server has failed it.")
        .content("application/json", ContentBuilder::new().schema(Some(Ref::from_schema_name("Failure"))).build())
        .build();
    for item in api.paths.paths.values_mut() {
        let all = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        for operation in all.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    let basic = SecurityScheme::Http(Http::new(HttpAuthScheme::Basic));
    api.components.get_or_insert_default().add_security_scheme("user", basic);
    // The second is for a broker without access control.
    api.security =
        Some(vec![SecurityRequirement::new("user", [""; 0]), SecurityRequirement::default()]);
    api.info.description = Some(ABOUT.into());
    api.to_pretty_json().expect("its maps have text keys") + "\n"
}

pub(crate) fn router(host: &Host) -> Router {
    let (routes, api) = routes().split_for_parts();
    let anonymous = Admin::new(Cluster::new(host.name_servers.clone()));
    let permits = Arc::new(Semaphore::new(AT_ONCE));
    routes
        .layer(Extension(Previews::default()))
        .layer(axum::middleware::from_fn_with_state(Arc::new(api), unused::refuse))
        .layer(DefaultBodyLimit::max(MAX_FRAME_BYTES))
        .layer(axum::middleware::from_fn_with_state(permits, limit_concurrency))
        .layer(axum::middleware::from_fn_with_state((host.clone(), anonymous), login::identify))
        .route(
            "/api/openapi.json",
            get(async || ([(header::CONTENT_TYPE, "application/json")], description())),
        )
}

async fn limit_concurrency(
    State(permits): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Response {
    let _permit = permits.acquire().await;
    next.run(request).await.into_response()
}
