//! Keeping other machines, and other web sites, away from the API, the console and the metrics.

use std::net::IpAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ringmq_access::AuthError;
use ringmq_admission::Admission;
use ringmq_config::{BrokerConfig, NETWORKS_KEY, TlsMode};

use crate::failure::Failure;
use crate::{ConnectionInfo, Host, basic_auth};

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The port takes plain connections in every mode, so client certificates do not guard it.
pub(crate) fn admission(config: &BrokerConfig) -> Admission {
    let missing_guard = (!config.access.is_on()).then_some("access control");
    Admission::new(NETWORKS_KEY, config.security.allowed_networks.as_ref(), missing_guard)
}

/// Metrics name topics and groups, and take no user. So access control does not open them to the
/// networks that it opens the port to.
pub(crate) async fn admit_to_metrics(
    State(host): State<Host>,
    Extension(info): Extension<ConnectionInfo>,
    request: Request,
    next: Next,
) -> Response {
    let config = host.config.load_full();
    let guard = Some("a user who may `get` the cluster");
    let anonymous = Admission::new(NETWORKS_KEY, config.security.allowed_networks.as_ref(), guard);
    let Err(why) = anonymous.check(info.peer.ip()) else { return next.run(request).await };
    let rules = host.rules.load_full();
    match basic_auth::sign_in(&rules, request.headers()) {
        Ok(who) if basic_auth::sees_cluster(&host, &who) => return next.run(request).await,
        Ok(_) | Err(AuthError::Unsigned) => {}
        Err(denial) => basic_auth::note_failure(&host, "HTTP GET /metrics", info, &denial).await,
    }
    Failure::new(StatusCode::FORBIDDEN, why).into_response()
}

pub(crate) async fn admit(
    State(host): State<Host>,
    Extension(info): Extension<ConnectionInfo>,
    request: Request,
    next: Next,
) -> Response {
    let is_api = request.uri().path().starts_with("/api/");
    let config = host.config.load_full();
    let refusal = if !config.access.is_on() && !info.peer.ip().to_canonical().is_loopback() {
        Some(
            "without access control, the console and the API serve only this machine; use `ssh -L`, or set authorizationEnabled=true",
        )
    } else if config.security.tls.mode == TlsMode::Enforcing && !info.is_secure {
        Some("tls.server.mode is enforcing; use https")
    } else {
        cross_site_refusal(request.headers(), is_api, &config.http_allowed_hosts)
    };
    match refusal {
        Some(why) => Failure::new(StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    }
}

/// A page of another site can have the browser send a request here, which then has that site's
/// Origin. Or it can point its own name at this address, and the request then has that Host.
fn cross_site_refusal(
    headers: &HeaderMap,
    is_api: bool,
    allowed: &[String],
) -> Option<&'static str> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let is_listed = |name: &str| allowed.iter().any(|it| it.eq_ignore_ascii_case(name));
    let host = text("host").and_then(|host| host.parse::<Authority>().ok());
    let is_ours = host.as_ref().map(Authority::host).is_some_and(|name| {
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.eq_ignore_ascii_case("localhost")
            || is_listed(name)
    });
    let is_own_origin = text("origin").is_none_or(|origin| {
        let origin = origin.split_once("://").and_then(|(_, rest)| rest.parse::<Authority>().ok());
        // A reverse proxy may have put our address in place of its name.
        origin.is_some_and(|origin| host.as_ref() == Some(&origin) || is_listed(origin.host()))
    });
    let is_from_elsewhere =
        is_api && text("sec-fetch-site").is_some_and(|it| !matches!(it, "same-origin" | "none"));
    if !is_ours {
        Some(
            "this server does not go by that Host; use localhost, or add the name to httpAllowedHosts",
        )
    } else if !is_own_origin || is_from_elsewhere {
        Some("a request from another web site is refused")
    } else {
        None
    }
}

pub(crate) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_admitted(headers: &[(&'static str, &'static str)]) -> bool {
        let headers = headers
            .iter()
            .map(|&(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value)));
        cross_site_refusal(&headers.collect(), true, &["mq.test".into()]).is_none()
    }

    #[test]
    fn only_this_site_is_admitted() {
        let own = ("host", "127.0.0.1:5557");
        for host in ["127.0.0.1:5557", "[::1]:5557", "LocalHost:9000", "mq.test"] {
            assert!(is_admitted(&[("host", host)]), "{host}");
        }
        for host in [
            "other.test",
            "127.0.0.1.other.test",
            "localhost.other.test",
            "localhost@other.test",
            "",
        ] {
            assert!(!is_admitted(&[("host", host)]), "{host}");
        }
        for origin in ["http://127.0.0.1:5557", "https://mq.test"] {
            assert!(is_admitted(&[own, ("origin", origin)]), "{origin}");
        }
        for origin in
            ["null", "http://other.test", "http://127.0.0.1:8080", "http://mq.test.other.test"]
        {
            assert!(!is_admitted(&[own, ("origin", origin)]), "{origin}");
        }
        assert!(!is_admitted(&[own, ("sec-fetch-site", "same-site")]));
        assert!(!is_admitted(&[]));
    }
}
