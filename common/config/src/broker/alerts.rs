//! The keys for metrics and alerts.

use std::time::Duration;

use super::{BrokerConfig as Config, Draft};
use crate::Secret;
use crate::load::Applied;
use crate::report::Report;
use crate::table::{Key, field};
use crate::value::{self, GIB, MIB, MILLISECOND, Parsed, SECOND, TIB, words};

/// When a broker raises an alert. Zero turns a threshold off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thresholds {
    pub interval: Duration,
    pub lag: Duration,
    pub lag_messages: u64,
    pub disk_percent: u32,
    pub dead_letters: u64,
    pub replica_lag_bytes: u64,
    pub archive_failing: Duration,
    pub archive_pending_bytes: u64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            interval: 10 * SECOND,
            lag: 300 * SECOND,
            lag_messages: 0,
            disk_percent: 80,
            dead_letters: 1,
            replica_lag_bytes: 256 * MIB,
            archive_failing: 60 * SECOND,
            archive_pending_bytes: 4 * GIB,
        }
    }
}

words! {
    /// The shape of body that a webhook takes.
    WebhookFormat { Json = "json", Slack = "slack", DingTalk = "dingtalk", WeCom = "wecom", Feishu = "feishu", }
}

pub(super) const OUTLETS: &[Key<Config, Draft>] = &[
    field!("httpListenAddress", http_listen_address: str::parse,
        "The IP address and port for [the console, the API](api.md), [metrics and health](monitoring.md), \
         or `off`. If the default port is taken, the broker only warns.")
    .own()
    .default_note("`127.0.0.1:5557`"),
    field!("httpAllowedHosts", http_allowed_hosts: |v| value::list(v, &[',', ';'], value::name),
        |hosts: &Vec<String>| hosts.join(","),
        "Host names under which the console and the API answer, besides `localhost` and any IP \
         address. Name your reverse proxy here.")
    .own(),
    field!("metricsMaxSeries", metrics_max_series: number(0..=100_000),
        "The most topics, and the most pairs of group and topic, that get a label of their own. \
         The rest count under `(other)`.")
    .own(),
    field!("alertWebhookUrl", alert_webhook_url: |v| webhook_url(v).map(Some),
        |url: &Option<String>| value::show_optional(url.as_ref()),
        "An `http://` or `https://` URL to which alerts are posted. No log or answer shows it.")
    .own()
    .secret(),
    field!("alertWebhookSecret", alert_webhook_secret: |v: &str| Parsed::Ok(Some(Secret::new(v))),
        |secret: &Option<Secret>| value::show_optional(secret.as_ref().map(Secret::expose)),
        "The secret with which posts are signed, for a `dingtalk` or `feishu` robot that has one.")
    .own()
    .secret(),
    field!("alertWebhookFormat", alert_webhook_format: str::parse,
        "`json`, `slack`, `dingtalk`, `wecom` or `feishu`.")
    .own(),
];

pub(super) const THRESHOLDS: &[Key<Config, Draft>] = &[
    field!("alertCheckInterval", thresholds.interval: duration(MILLISECOND, Duration::from_millis(100)),
        "Milliseconds between two checks of the alert thresholds.")
    .own(),
    field!("alertLagSeconds", thresholds.lag: duration(SECOND, Duration::ZERO),
        "The age of a group's oldest unconsumed message in a topic. 0 turns any of these off.")
    .own(),
    field!("alertLagMessages", thresholds.lag_messages: number(0..=u64::MAX),
        "How many messages a group has not consumed in a topic.")
    .own(),
    field!("alertDeadLetters", thresholds.dead_letters: number(0..=u64::MAX),
        "How many of a group's dead letters wait to be resent.")
    .own(),
    field!("alertDiskPercent", thresholds.disk_percent: value::percent,
        "How full a disk is. Under `diskMinFreeBytes`, the alert comes at twice that many free bytes instead.")
    .own(),
    field!("alertReplicaLagBytes", thresholds.replica_lag_bytes: |v| value::size(v, 0..=TIB),
        |bytes: &u64| value::show_size(*bytes),
        "How far a slave is behind. One that is unlinked or out of sync always counts.")
    .own(),
    field!("alertArchiveFailingSeconds", thresholds.archive_failing: duration(SECOND, Duration::ZERO),
        "How long the archive could not be written or read.")
    .own(),
    field!("alertArchivePendingBytes", thresholds.archive_pending_bytes: |v| value::size(v, 0..=TIB),
        |bytes: &u64| value::show_size(*bytes),
        "How much of the logs is due to be copied to the archive.")
    .own(),
];

pub(super) fn check(config: &Config, applied: &Applied, report: &mut Report) {
    let signs =
        matches!(config.alert_webhook_format, WebhookFormat::DingTalk | WebhookFormat::Feishu);
    if config.alert_webhook_secret.is_some() && !signs {
        let text = "only DingTalk and Feishu take a signature; set alertWebhookFormat to one of \
                    them, or remove alertWebhookSecret";
        report.error(applied.line("alertWebhookSecret"), text.into());
    }
}

fn webhook_url(text: &str) -> Parsed<String> {
    let expected = || "expected a URL such as https://chat.example/hooks/TOKEN".to_owned();
    let (scheme, rest) = text.split_once("://").ok_or_else(expected)?;
    let scheme = scheme.to_ascii_lowercase();
    let is_valid = matches!(&*scheme, "http" | "https")
        && rest.bytes().all(|byte| byte.is_ascii_graphic())
        && value::http_url(&format!("http://{}", rest.split('?').next().unwrap_or(rest))).is_ok();
    is_valid.then(|| format!("{scheme}://{rest}")).ok_or_else(expected)
}
