//! Keeping other machines, and other web sites, away from the API and the console.

use std::net::IpAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::api::Failure;
use crate::{Ends, Host};

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(crate) async fn admit(
    State(host): State<Host>,
    Extension(ends): Extension<Ends>,
    request: Request,
    next: Next,
) -> Response {
    let is_api = request.uri().path().starts_with("/api/");
    match objection(
        ends.peer.ip(),
        request.headers(),
        is_api,
        &host.config.load().http_allowed_hosts,
    ) {
        Some(why) => Failure::new(StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    }
}

/// A page of another site can have the browser send a request here, which then has that site's
/// Origin. Or it can point its own name at this address, and the request then has that Host.
fn objection(
    peer: IpAddr,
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
    if !peer.to_canonical().is_loopback() {
        Some(
            "the console and the API have no login, so they serve only this machine; use `ssh -L`, or a reverse proxy here that has one",
        )
    } else if !is_ours {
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

    fn is_admitted(peer: &str, headers: &[(&'static str, &'static str)]) -> bool {
        let headers = headers
            .iter()
            .map(|&(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value)));
        objection(peer.parse().unwrap(), &headers.collect(), true, &["mq.test".into()]).is_none()
    }

    #[test]
    fn only_this_machine_and_this_site_are_admitted() {
        let own = ("host", "127.0.0.1:5557");
        for host in ["127.0.0.1:5557", "[::1]:5557", "LocalHost:9000", "mq.test"] {
            assert!(is_admitted("::ffff:127.0.0.1", &[("host", host)]), "{host}");
        }
        for host in [
            "other.test",
            "127.0.0.1.other.test",
            "localhost.other.test",
            "localhost@other.test",
            "",
        ] {
            assert!(!is_admitted("127.0.0.1", &[("host", host)]), "{host}");
        }
        for origin in ["http://127.0.0.1:5557", "https://mq.test"] {
            assert!(is_admitted("127.0.0.1", &[own, ("origin", origin)]), "{origin}");
        }
        for origin in
            ["null", "http://other.test", "http://127.0.0.1:8080", "http://mq.test.other.test"]
        {
            assert!(!is_admitted("127.0.0.1", &[own, ("origin", origin)]), "{origin}");
        }
        assert!(!is_admitted("127.0.0.1", &[own, ("sec-fetch-site", "same-site")]));
        assert!(!is_admitted("127.0.0.1", &[]));
        assert!(!is_admitted("10.0.0.9", &[own]));
    }
}
