//! The address server, for clients that discover their name servers over HTTP.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use ringmq_http::ConnectionInfo;

use crate::state::State;

/// Without a `namesrvAddr`, it names the name server on this `port`.
pub(crate) fn router(state: Arc<State>, port: u16) -> Router {
    let list = state.config.namesrv_addr.join(";");
    let addresses = async move |Extension(ends): Extension<ConnectionInfo>| match state
        .security
        .admit_without_secret(&state.routes, ends.peer.ip())
        .await
    {
        Err(why) => Err((StatusCode::FORBIDDEN, why)),
        Ok(()) if list.is_empty() => {
            Ok(format!("{}\n", SocketAddr::new(ends.local.ip().to_canonical(), port)))
        }
        Ok(()) => Ok(format!("{list}\n")),
    };
    Router::new().route("/rocketmq/nsaddr", get(addresses)).route("/healthz", get(async || "ok\n"))
}
