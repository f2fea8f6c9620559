//! Posting news of an alert. The URL is a secret, and is in no error.

use std::time::Duration;

use ringmq_config::{BrokerConfig, WebhookFormat};
use serde_json::{Value, json};
use ureq::tls::{RootCerts, TlsConfig};

use super::ledger::News;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 16 << 10;

pub(super) fn sentence(config: &BrokerConfig, news: &News) -> String {
    let (broker, address) = (&config.broker_name, config.advertised_addr());
    match news.cleared_millis {
        None => format!("ringmq alert on {broker} ({address}): {}", news.text),
        Some(at) => {
            let span = ringmq_admin::words::span(at.abs_diff(news.started_millis));
            format!(
                "ringmq alert cleared on {broker} ({address}) after {span}; it was: {}",
                news.text
            )
        }
    }
}

fn body(config: &BrokerConfig, news: &News) -> Value {
    let text = sentence(config, news);
    // Chat services read these as mentions and links.
    let inert = || text.replace('<', "‹").replace('>', "›");
    match config.alert_webhook_format {
        WebhookFormat::Json => json!({
            "state": if news.cleared_millis.is_some() { "cleared" } else { "firing" },
            "alert": news.kind,
            "subject": news.subject,
            "cluster": config.broker_cluster_name,
            "broker": config.broker_name,
            "address": config.advertised_addr(),
            "started_millis": news.started_millis,
            "cleared_millis": news.cleared_millis,
            "text": text,
        }),
        WebhookFormat::Slack => json!({ "text": inert().replace('&', "&amp;"), "mrkdwn": false }),
        WebhookFormat::DingTalk | WebhookFormat::WeCom => {
            json!({ "msgtype": "text", "text": { "content": inert() } })
        }
        WebhookFormat::Feishu => json!({ "msg_type": "text", "content": { "text": inert() } }),
    }
}

/// It follows no redirect, so it reaches only the host that the user named. Blocks.
pub(super) fn post(url: &str, config: &BrokerConfig, news: &News) -> Result<(), String> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let agent = ureq::Agent::config_builder().timeout_global(Some(PATIENCE)).max_redirects(0);
    let agent = agent.http_status_as_error(false).tls_config(tls).build().new_agent();
    let sent =
        agent.post(url).content_type("application/json").send(body(config, news).to_string());
    let mut response = sent.map_err(|error| match error {
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => "the URL is malformed".into(),
        other => other.to_string().replace(url, "the URL"),
    })?;
    if !response.status().is_success() {
        return Err(format!("it answers {}", response.status()));
    }
    // These services refuse with status 200, and a code in the body.
    let field = match config.alert_webhook_format {
        WebhookFormat::DingTalk | WebhookFormat::WeCom => "errcode",
        WebhookFormat::Feishu => "code",
        WebhookFormat::Json | WebhookFormat::Slack => return Ok(()),
    };
    let answer =
        response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec().unwrap_or_default();
    let code =
        serde_json::from_slice::<Value>(&answer).ok().and_then(|answer| answer[field].as_i64());
    code.filter(|&code| code != 0).map_or(Ok(()), |code| Err(format!("it answers {field} {code}")))
}
