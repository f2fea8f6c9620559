//! A broker's HTTP side: metrics, health, alerts, the REST API and the console.
//!
//! It has a thread of its own, so no answer holds up the control plane. Metrics, health and alerts
//! are about this broker, which it asks directly. The API is about the whole cluster, of which it
//! is a client.

mod alerts;
mod api;
mod basic_auth;
mod console;
mod failure;
mod guard;
mod health;
mod host;
mod metrics;
mod server;

use std::io;
use std::net::TcpListener;

pub use api::description;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
pub use host::{Health, Host, Question, Scan};
pub use server::{ConnectionInfo, bind, serve};

/// Runs until the host's questions have no more taker. Alerts need no `listener`.
pub fn start(host: Host, listener: Option<TcpListener>) -> io::Result<()> {
    let has_webhook = host.config.load().alert_webhook_url.is_some();
    if listener.is_none() && !has_webhook {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let run = move || {
        runtime.block_on(async {
            if let Some(listener) = listener {
                let admission = guard::admission(&host.config.load());
                tokio::spawn(serve(listener, router(&host), host.acceptor.clone(), admission));
            }
            tokio::spawn(alerts::watch(host.clone()));
            host.questions.closed().await;
        });
        runtime.shutdown_background();
    };
    std::thread::Builder::new().name("http".into()).spawn(run).map(drop)
}

fn router(host: &Host) -> Router {
    let guard = axum::middleware::from_fn_with_state(host.clone(), guard::admit);
    let metrics_guard = axum::middleware::from_fn_with_state(host.clone(), guard::admit_to_metrics);
    Router::new()
        .route("/metrics", get(metrics::scrape).layer(metrics_guard))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route("/master", get(health::master))
        .with_state(host.clone())
        .merge(api::router(host).merge(console::router()).layer(guard))
        .fallback(async || {
            let text = "Try /, /api/openapi.json, /metrics, /healthz, /readyz or /master.\n";
            (StatusCode::NOT_FOUND, text)
        })
        .layer(axum::middleware::map_response(guard::harden))
}
