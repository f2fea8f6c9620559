//! The address server, for clients that discover their name servers over HTTP.

use std::net::SocketAddr;

use axum::routing::get;
use axum::{Extension, Router};
use ringmq_http::Ends;

/// Without a `list`, it names the name server on this `port`.
pub(crate) fn router(list: &[String], port: u16) -> Router {
    let list = list.join(";");
    let addresses = async move |Extension(ends): Extension<Ends>| match list.is_empty() {
        true => format!("{}\n", SocketAddr::new(ends.local.ip().to_canonical(), port)),
        false => format!("{list}\n"),
    };
    Router::new().route("/rocketmq/nsaddr", get(addresses)).route("/healthz", get(async || "ok\n"))
}
