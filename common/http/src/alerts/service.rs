//! What each kind of webhook allows.

use std::time::Duration;

use ringmq_config::WebhookFormat;

/// A service's rate is for the webhook, which brokers share. So alerts that are not urgent take a
/// quarter of it at most.
const ROUTINE_SLOWDOWN: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The least time from the end of one post to the next.
    gap: Duration,
    pub max_text_bytes: usize,
    /// The most alerts in one post.
    pub max_alerts: usize,
}

impl Limits {
    pub(super) fn of(format: WebhookFormat) -> Self {
        let (gap_millis, max_text_bytes, max_alerts) = match format {
            // Its body is one alert.
            WebhookFormat::Json => (125, usize::MAX, 1),
            // One a second, and 4,000 characters.
            WebhookFormat::Slack => (1100, 4000, usize::MAX),
            // 20 a minute, past which it blocks for ten minutes, and 20,000 bytes.
            WebhookFormat::DingTalk => (3200, 8000, usize::MAX),
            // 20 a minute, and 2,048 bytes.
            WebhookFormat::WeCom => (3200, 2048, usize::MAX),
            // 100 a minute, and a body of 20 KB, in which JSON may double the text.
            WebhookFormat::Feishu => (650, 8000, usize::MAX),
        };
        Self { gap: Duration::from_millis(gap_millis), max_text_bytes, max_alerts }
    }

    pub(super) fn gap(&self, is_urgent: bool) -> Duration {
        if is_urgent { self.gap } else { self.gap * ROUTINE_SLOWDOWN }
    }
}

/// Whether a code in the body of an answer says that posts come too fast.
pub(super) fn is_rate_limit(format: WebhookFormat, code: i64) -> bool {
    use WebhookFormat::{DingTalk, Feishu, WeCom};
    matches!((format, code), (DingTalk, 130_101) | (WeCom, 45_009) | (Feishu, 11_232))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minute_has_more_posts_than_its_service_takes() {
        use WebhookFormat::*;
        for (format, most) in [(DingTalk, 20), (WeCom, 20), (Feishu, 100), (Slack, 60)] {
            let in_a_minute =
                |is_urgent| 1 + 60_000 / Limits::of(format).gap(is_urgent).as_millis();
            assert!(in_a_minute(true) <= most && 4 * in_a_minute(false) <= most, "{format}");
        }
    }
}
