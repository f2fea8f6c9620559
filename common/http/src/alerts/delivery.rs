//! Posting the notifications that wait: the urgent first, and no faster than the service allows.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::message::Message;
use super::service::Limits;
use super::state::AlertState;
use super::webhook::{self, Failure};
use crate::Host;

struct Attempt {
    ended: Instant,
    was_urgent: bool,
    /// After a failure, how long the service wants no post at all. `retry_after` is for this post.
    pause: Duration,
    retry_after: Duration,
}

impl Attempt {
    /// An urgent alert does not wait for the next try of a post that is not urgent.
    fn next_at(&self, limits: &Limits, is_urgent: bool) -> Instant {
        let retry_after =
            if is_urgent && !self.was_urgent { Duration::ZERO } else { self.retry_after };
        self.ended + limits.gap(is_urgent).max(self.pause).max(retry_after)
    }
}

pub(super) async fn deliver(url: &str, host: &Host, state: &watch::Sender<AlertState>) {
    let config = host.config.load_full();
    let (limits, mut changes) = (Limits::of(config.alert_webhook_format), state.subscribe());
    let (mut last, mut is_failing) = (None::<Attempt>, false);
    loop {
        // Urgent alerts have posts of their own, so that other text cannot get them refused.
        let is_urgent = changes.borrow_and_update().waiting(true).next().is_some();
        if let Some(due) = last.as_ref().map(|last| last.next_at(&limits, is_urgent)) {
            tokio::select! {
                biased;
                _ = changes.changed() => continue,
                () = sleep_until(due) => {}
            }
        }
        let message = Message::of(&config, &Vec::from_iter(state.borrow().waiting(is_urgent)));
        let Some(Message { body, alerts }) = message else {
            let _ = changes.changed().await;
            continue;
        };
        let (url, config) = (url.to_owned(), config.clone());
        let Ok(posted) = spawn_blocking(move || webhook::post(&url, &config, body)).await else {
            return;
        };
        let was_failing = std::mem::replace(&mut is_failing, posted.is_err());
        let (pause, retry_after) = match posted {
            Ok(()) => {
                if was_failing {
                    info!("alertWebhookUrl takes alerts again");
                }
                state.send_modify(|state| state.delivered(is_urgent, alerts));
                (Duration::ZERO, Duration::ZERO)
            }
            Err(Failure { why, pause }) => {
                if !was_failing {
                    warn!("cannot post to alertWebhookUrl, and will keep trying: {why}");
                }
                (pause, host.config.load().thresholds.interval)
            }
        };
        last = Some(Attempt { ended: Instant::now(), was_urgent: is_urgent, pause, retry_after });
    }
}
