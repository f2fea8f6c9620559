//! Whose an HTTP request is. The brokers then decide what that user may do, as for any client.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use ringmq_access::{Denial, Event};
use ringmq_admin::Admin;
use ringmq_client::Cluster;
use serde::Serialize;
use utoipa::ToSchema;

use super::Failure;
use crate::{Ends, Host};

/// It makes guessing slow.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

#[derive(Clone, Default, Serialize, ToSchema)]
pub(super) struct Session {
    /// None without access control.
    user: Option<String>,
    tenant: Option<String>,
    sees_cluster: bool,
}

fn basic(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, text) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let text =
        String::from_utf8(base64::engine::general_purpose::STANDARD.decode(text.trim()).ok()?)
            .ok()?;
    let (name, secret) = text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((name.into(), secret.into()))
}

fn sign_in(host: &Host, headers: &HeaderMap) -> Result<(Session, Admin), Denial> {
    let (rules, (name, secret)) = (host.rules.load(), basic(headers).ok_or(Denial::Unsigned)?);
    let who = rules.sign_in(&name, &secret)?;
    let cluster = &host.config.load().broker_cluster_name;
    let session = Session {
        user: Some(name),
        tenant: who.tenant().map(String::from),
        sees_cluster: who.may(ringmq_access::Actions::GET, ringmq_access::Kind::Cluster, cluster),
    };
    // Its connections are its own, since a broker closes those of a user who loses a right.
    let dialer = host.name_servers.dialer().signing_with(Some(Arc::new(who.credentials())));
    Ok((session, Admin::new(Cluster::new(host.name_servers.with_dialer(dialer)))))
}

/// Gives the request its [`Session`], and its [`Admin`]. `anonymous` is for an open broker.
pub(super) async fn identify(
    State((host, anonymous)): State<(Host, Admin)>,
    Extension(ends): Extension<Ends>,
    mut request: Request,
    next: Next,
) -> Response {
    let signed_in = match host.rules.load().is_on() {
        true => sign_in(&host, request.headers()),
        false => Ok((Session { sees_cluster: true, ..Session::default() }, anonymous)),
    };
    let why = match signed_in {
        Ok((session, admin)) => {
            request.extensions_mut().insert(session);
            request.extensions_mut().insert(admin);
            return next.run(request).await;
        }
        Err(Denial::Unsigned) => "sign in with a user's name and secret, as `curl -u` does".into(),
        Err(denial) => {
            let what = format!("HTTP {} {}", request.method(), request.uri().path());
            host.audit.refusal(|| Event::named(&what, Some(ends.peer)), &denial);
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            denial.to_string()
        }
    };
    // The console has a form of its own, and a browser would put a dialog over it.
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"ringmq\", charset=\"UTF-8\"")];
    let challenge = (!request.headers().contains_key("x-console")).then_some(challenge);
    (challenge, Failure::new(StatusCode::UNAUTHORIZED, why)).into_response()
}
