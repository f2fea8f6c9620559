//! Signing and posting a message. The URL is a secret, and is in no error.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::Engine;
use ringmq_config::{BrokerConfig, WebhookFormat};
use serde_json::Value;
use ureq::http::{StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};

use super::service::is_rate_limit;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 16 << 10;
const MAX_REMARK_CHARS: usize = 200;
/// The pause for a service that says that posts come too fast, and not how long to wait.
const USUAL_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A shorter part of a URL is no token.
const LEAST_TOKEN_BYTES: usize = 6;

pub(super) struct Failure {
    pub why: String,
    /// How long the service wants no post.
    pub pause: Duration,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { why, pause: Duration::ZERO }
    }
}

fn signature(key: &str, text: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes());
    base64::engine::general_purpose::STANDARD.encode(tag)
}

/// The fields `timestamp` and `sign`.
fn sign(format: WebhookFormat, secret: &str, now: Duration) -> [(&'static str, String); 2] {
    let (timestamp, sign) = match format {
        WebhookFormat::Feishu => {
            (now.as_secs().into(), signature(&format!("{}\n{secret}", now.as_secs()), ""))
        }
        _ => (now.as_millis(), signature(secret, &format!("{}\n{secret}", now.as_millis()))),
    };
    [("timestamp", timestamp.to_string()), ("sign", sign)]
}

/// Posts a message, and blocks. It follows no redirect, so it reaches only the host that was named.
pub(super) fn post(url: &str, config: &BrokerConfig, mut body: Value) -> Result<(), Failure> {
    let format = config.alert_webhook_format;
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let agent = ureq::Agent::config_builder().timeout_global(Some(TIMEOUT)).max_redirects(0);
    let agent = agent.http_status_as_error(false).tls_config(tls).build().new_agent();
    let mut request = agent.post(url).content_type("application/json");
    if let Some(secret) = &config.alert_webhook_secret {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for (name, value) in sign(format, secret.expose(), now) {
            match format {
                WebhookFormat::Feishu => body[name] = value.into(),
                _ => request = request.query(name, value),
            }
        }
    }
    let mut response = request.send(body.to_string()).map_err(|error| match error {
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => "the URL is malformed".into(),
        other => without_tokens(&other.to_string(), url),
    })?;
    let status = response.status();
    let retry_after = response.headers().get(header::RETRY_AFTER);
    let retry_after = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    let answer = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
    let answer = serde_json::from_slice(&answer.unwrap_or_default()).unwrap_or_default();
    let (why, is_too_fast) = match refusal(format, &answer) {
        Some((code, text)) => {
            let text = String::from_iter(without_tokens(text, url).chars().take(MAX_REMARK_CHARS));
            (format!("it answers with code {code}, {text:?}"), is_rate_limit(format, code))
        }
        None if status.is_success() => return Ok(()),
        None => (format!("it answers {status}"), false),
    };
    let is_too_fast = is_too_fast || status == StatusCode::TOO_MANY_REQUESTS;
    let pause = retry_after.map(Duration::from_secs).or(is_too_fast.then_some(USUAL_PAUSE));
    Err(Failure { why, pause: pause.unwrap_or_default().min(LONGEST_PAUSE) })
}

/// Chat services refuse with status 200, and a code and a text in the body. That is how they
/// refuse a post in another format, too. But many other programs have a `code` for success.
fn refusal(format: WebhookFormat, answer: &Value) -> Option<(i64, &str)> {
    let (code, text) = match format {
        WebhookFormat::Feishu if answer["errcode"].is_null() => (&answer["code"], &answer["msg"]),
        WebhookFormat::Json if answer["errmsg"].is_null() => return None,
        _ => (&answer["errcode"], &answer["errmsg"]),
    };
    let code = code.as_i64().or_else(|| code.as_str()?.parse().ok())?;
    (code != 0).then(|| (code, text.as_str().unwrap_or_default()))
}

fn without_tokens(text: &str, url: &str) -> String {
    let after_host = url.splitn(4, ['/', '?']).nth(3).unwrap_or_default();
    let tokens = after_host.split(['/', '?', '&', '=']).filter(|it| it.len() >= LEAST_TOKEN_BYTES);
    tokens.fold(text.replace(url, "the URL"), |text, token| text.replace(token, "(hidden)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are from Python's `hmac`, by the steps in each service's manual.
    #[test]
    fn each_service_gets_its_own_kind_of_signature() {
        let signed = |format| sign(format, "demo", Duration::from_millis(1_599_360_473_500));
        assert_eq!(
            signed(WebhookFormat::Feishu).map(|(_, value)| value),
            ["1599360473", "l1N0gAcBjdwBvGm1xMjOF0XSyaLRpR7tuO5dHfhAYc8="]
        );
        assert_eq!(
            signed(WebhookFormat::DingTalk).map(|(_, value)| value),
            ["1599360473500", "FcuiZpWHfAN4TUzsYjW3QRdzeUn6TwnqEgADBblo2kg="]
        );
    }
}
