//! Alerts with no Prometheus: each goes to the webhook once when it starts, and once when it clears.

mod conditions;
mod ledger;
mod webhook;

use std::sync::Arc;

use conditions::Conditions;
use ledger::Ledger;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use crate::{Host, Question};

/// At one look. The rest wait for the next, which keeps a storm within a chat service's limits.
const MAX_POSTS: usize = 20;

pub(crate) async fn watch(mut host: Host) {
    let config = host.config.load_full();
    let Some(url) = config.alert_webhook_url.clone() else { return };
    let root = config.store_path_root_dir.clone();
    let (mut ledger, mut conditions, mut is_failing) =
        (Ledger::read(&root), Conditions::default(), false);
    loop {
        let next = Instant::now() + host.config.load().thresholds.interval;
        loop {
            conditions.notice(&host.report.borrow_and_update());
            tokio::select! {
                Ok(()) = host.report.changed() => {}
                () = sleep_until(next) => break,
            }
        }
        let (mut has_changed, waited) = (false, ledger.waiting.len());
        if let Ok(scan) = host.ask(Question::Scan).await {
            let (active, limits) = (ledger.active_keys(), host.config.load().thresholds);
            let holding = conditions
                .evaluate(&scan, &host.report.borrow(), &limits, |key| active.contains(key));
            has_changed = ledger.update(holding, scan.vitals.unix_millis);
        }
        ledger
            .waiting
            .iter()
            .skip(waited)
            .for_each(|news| warn!("{}", webhook::sentence(&config, news)));
        for news in Vec::from_iter(ledger.waiting.iter().take(MAX_POSTS).cloned()) {
            let (url, config) = (url.clone(), Arc::clone(&config));
            let Ok(posted) = spawn_blocking(move || webhook::post(&url, &config, &news)).await
            else {
                return;
            };
            match (&posted, std::mem::replace(&mut is_failing, posted.is_err())) {
                (Err(why), false) => {
                    warn!("cannot post to alertWebhookUrl, and will keep trying: {why}")
                }
                (Ok(()), true) => info!("alertWebhookUrl takes alerts again"),
                _ => {}
            }
            if is_failing {
                break;
            }
            has_changed |= ledger.waiting.pop_front().is_some();
        }
        if has_changed {
            // A disk that hangs must not take the health checks with it.
            let root = root.clone();
            let Ok((written, kept)) = spawn_blocking(move || (ledger.write(&root), ledger)).await
            else {
                return;
            };
            ledger = kept;
            written.unwrap_or_else(|why| {
                warn!("cannot note the alerts in the store, so a restart may repeat some: {why}")
            });
        }
    }
}
