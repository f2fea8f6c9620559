//! For supervisors, load balancers and floating addresses.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use crate::host::NoAnswer;
use crate::{Health, Host, Question};

const STUCK: &str = "a thread of the broker does not answer";

fn verdict(problem: Option<String>) -> (StatusCode, String) {
    match problem {
        None => (StatusCode::OK, "ok\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

/// `/healthz`, which fails only for what a restart might mend.
pub(crate) async fn alive(State(host): State<Host>) -> impl IntoResponse {
    let is_between_roles =
        || host.report.borrow().refusal.as_ref().is_some_and(|it| it.contains("changing its role"));
    verdict(match host.ask(Question::Health).await {
        Ok(Health::Failed(why)) => Some(why),
        // Reopening the store blocks the control plane.
        Err(NoAnswer::TooSlow) if !is_between_roles() => Some(STUCK.into()),
        _ => None,
    })
}

/// A master that takes sends, or a slave that is in sync.
pub(crate) async fn ready(State(host): State<Host>) -> impl IntoResponse {
    let health = host.ask(Question::Health).await;
    let report = host.report.borrow();
    verdict(match (health, &report.source) {
        _ if report.hung_disk.is_some() => report.hung_disk.clone(),
        (Ok(Health::Failed(why) | Health::Refusing(why)), _) => Some(why),
        (Err(NoAnswer::TooSlow | NoAnswer::DiskHung), _) => Some(STUCK.into()),
        (Err(NoAnswer::BetweenRoles), _) => Some("the broker is changing its role".into()),
        _ if report.is_leading => report.refusal.clone(),
        (_, Some(source)) if source.is_linked && source.is_in_sync => None,
        (_, Some(source)) if source.is_linked => Some("this slave is catching up".into()),
        _ => Some(report.problem.clone().unwrap_or_else(|| "this slave has no master".into())),
    })
}

pub(crate) async fn master(State(host): State<Host>) -> impl IntoResponse {
    let report = host.report.borrow();
    let takes_writes = report.is_leading && report.write_refusal().is_none();
    let master = match report.is_leading {
        true => Some(&report.address),
        false => report.source.as_ref().map(|source| &source.address),
    };
    let body = json!({
        "broker_name": report.broker_name,
        "address": report.address,
        "epoch": report.epoch,
        "takes_writes": takes_writes,
        "master": master,
        "refusal": report.write_refusal(),
    });
    (if takes_writes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(body))
}
