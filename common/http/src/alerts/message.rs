//! The text and the body of one post.

use ringmq_admin::humanize::span;
use ringmq_config::{BrokerConfig, WebhookFormat};
use serde_json::{Value, json};

use super::service::Limits;
use super::state::Notification;

const CUT: char = '…';

pub(super) struct Message {
    pub body: Value,
    /// How many of the alerts that were offered it has, from the first on.
    pub alerts: usize,
}

fn broker(config: &BrokerConfig) -> String {
    format!("{} ({})", config.broker_name, config.advertised_addr())
}

fn lasted(alert: &Notification) -> Option<String> {
    alert.cleared_millis.map(|at| span(at.abs_diff(alert.started_millis)))
}

pub(super) fn sentence(config: &BrokerConfig, alert: &Notification) -> String {
    let (broker, text) = (broker(config), &alert.text);
    match lasted(alert) {
        None => format!("ringmq alert on {broker}: {text}"),
        Some(span) => format!("ringmq alert cleared on {broker} after {span}; it was: {text}"),
    }
}

fn line(alert: &Notification) -> String {
    match lasted(alert) {
        None => format!("- {}", alert.text),
        Some(span) => format!("- cleared after {span}; it was: {}", alert.text),
    }
}

/// One line, with nothing that a chat service reads as a mention or a link.
fn inert(format: WebhookFormat, text: &str) -> String {
    let text = text.replace('<', "‹").replace('>', "›").replace(char::is_control, " ");
    if format == WebhookFormat::Slack { text.replace('&', "&amp;") } else { text }
}

/// A list of as many as fit, or else the first alone, and how many it has.
fn chat_text(config: &BrokerConfig, waiting: &[&Notification]) -> (String, usize) {
    let format = config.alert_webhook_format;
    let Limits { max_text_bytes, max_alerts, .. } = Limits::of(format);
    let mut list = inert(format, &format!("ringmq alerts on {}:", broker(config)));
    let mut listed = 0;
    for line in waiting.iter().take(max_alerts).map(|alert| inert(format, &line(alert))) {
        if list.len() + 1 + line.len() > max_text_bytes {
            break;
        }
        list.extend(["\n", &line]);
        listed += 1;
    }
    if listed > 1 {
        return (list, listed);
    }
    let mut text = inert(format, &sentence(config, waiting[0]));
    if text.len() > max_text_bytes {
        while text.len() + CUT.len_utf8() > max_text_bytes {
            text.pop();
        }
        text.push(CUT);
    }
    (text, 1)
}

impl Message {
    /// The next post, or `None` if nothing is waiting.
    pub(super) fn of(config: &BrokerConfig, waiting: &[&Notification]) -> Option<Self> {
        let alert = waiting.first()?;
        let (text, alerts) = chat_text(config, waiting);
        let body = match config.alert_webhook_format {
            WebhookFormat::Json => json!({
                "state": if alert.cleared_millis.is_some() { "cleared" } else { "firing" },
                "alert": alert.kind,
                "subject": alert.subject,
                "cluster": config.broker_cluster_name,
                "broker": config.broker_name,
                "address": config.advertised_addr(),
                "started_millis": alert.started_millis,
                "cleared_millis": alert.cleared_millis,
                "text": sentence(config, alert),
            }),
            WebhookFormat::Slack => json!({ "text": text, "mrkdwn": false }),
            WebhookFormat::DingTalk | WebhookFormat::WeCom => {
                json!({ "msgtype": "text", "text": { "content": text } })
            }
            WebhookFormat::Feishu => json!({ "msg_type": "text", "content": { "text": text } }),
        };
        Some(Self { body, alerts })
    }
}

#[cfg(test)]
mod tests {
    use super::super::conditions::Kind;
    use super::*;

    #[test]
    fn a_storm_is_told_whole_in_few_posts_that_fit() {
        let mut config = BrokerConfig::dev("store".as_ref(), 1, ([127, 0, 0, 1], 2).into());
        config.alert_webhook_format = WebhookFormat::WeCom;
        let mut texts = Vec::from_iter((0..100).map(|n| format!("the group g{n} <@all>\nlags")));
        texts[50] = "长".repeat(1000);
        let all = Vec::from_iter(texts.into_iter().map(|text| Notification {
            kind: Kind::Lag,
            subject: String::new(),
            text,
            started_millis: 0,
            cleared_millis: None,
        }));
        let (mut waiting, mut posts) = (Vec::from_iter(&all), Vec::new());
        while let Some(Message { body, alerts }) = Message::of(&config, &waiting) {
            waiting.drain(..alerts);
            posts.push(body["text"]["content"].as_str().unwrap().to_owned());
        }
        assert!(posts.len() == 3 && posts.iter().all(|text| text.len() <= 2048), "{posts:?}");
        assert!(posts[1].ends_with("长…"));
        let told = posts.concat();
        let is_told = |n| told.matches(&format!("\n- the group g{n} ‹@all› lags")).count() == 1;
        assert!((0..100).filter(|&n| n != 50).all(is_told));
    }
}
