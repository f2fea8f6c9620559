//! Whose an HTTP request is. The brokers then decide what that user may do, as for any client.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ringmq_access::AuthError;
use ringmq_admin::Admin;
use ringmq_client::Cluster;
use serde::Serialize;
use utoipa::ToSchema;

use super::Failure;
use crate::{ConnectionInfo, Host, basic_auth};

#[derive(Clone, Default, Serialize, ToSchema)]
pub(super) struct Session {
    /// The user's name. None without access control.
    user: Option<String>,
    tenant: Option<String>,
    sees_cluster: bool,
}

fn sign_in(host: &Host, headers: &HeaderMap) -> Result<(Session, Admin), AuthError> {
    let rules = host.rules.load();
    let who = basic_auth::sign_in(&rules, headers)?;
    let session = Session {
        user: Some(who.name().into()),
        tenant: who.tenant().map(String::from),
        sees_cluster: basic_auth::sees_cluster(host, &who),
    };
    // Its connections are its own, since a broker closes those of a user who loses a right.
    let dialer = host.name_servers.dialer().signing_with(Some(Arc::new(who.credentials())));
    Ok((session, Admin::new(Cluster::new(host.name_servers.with_dialer(dialer)))))
}

/// Gives the request its [`Session`], and its [`Admin`]. `anonymous` is for an open broker.
pub(super) async fn identify(
    State((host, anonymous)): State<(Host, Admin)>,
    Extension(info): Extension<ConnectionInfo>,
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
        Err(AuthError::Unsigned) => {
            "sign in with a user's name and secret, as `curl -u` does".into()
        }
        Err(denial) => {
            let what = format!("HTTP {} {}", request.method(), request.uri().path());
            basic_auth::note_failure(&host, &what, info, &denial).await;
            denial.to_string()
        }
    };
    // The console has a form of its own, and a browser would put a dialog over it.
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"ringmq\", charset=\"UTF-8\"")];
    let challenge = (!request.headers().contains_key("x-console")).then_some(challenge);
    (challenge, Failure::new(StatusCode::UNAUTHORIZED, why)).into_response()
}
