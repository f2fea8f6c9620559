//! The user's name and secret that come with an HTTP request.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use base64::Engine;
use ringmq_access::{Actions, AuthError, Event, Identity, Kind, Rules};

use crate::{ConnectionInfo, Host};

/// Makes guessing a secret slow.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

fn basic(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, text) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let text =
        String::from_utf8(base64::engine::general_purpose::STANDARD.decode(text.trim()).ok()?)
            .ok()?;
    let (name, secret) = text.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((name.into(), secret.into()))
}

pub(crate) fn sign_in<'a>(
    rules: &'a Rules,
    headers: &HeaderMap,
) -> Result<Identity<'a>, AuthError> {
    let (name, secret) = basic(headers).ok_or(AuthError::Unsigned)?;
    rules.sign_in(&name, &secret)
}

pub(crate) fn sees_cluster(host: &Host, who: &Identity<'_>) -> bool {
    who.may(Actions::GET, Kind::Cluster, &host.config.load().broker_cluster_name)
}

/// Records a wrong name or secret, and delays the answer.
pub(crate) async fn note_failure(
    host: &Host,
    request: &str,
    info: ConnectionInfo,
    denial: &AuthError,
) {
    host.audit.refusal(|| Event::named(request, Some(info.peer)), denial);
    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
}
