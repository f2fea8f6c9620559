//! Alerts with no Prometheus: each goes to the webhook once when it starts, and once when it clears.

mod conditions;
mod delivery;
mod message;
mod service;
mod state;
mod webhook;

use conditions::Conditions;
use state::AlertState;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use crate::{Host, Question};

/// Checking, posting and storing go on side by side, so that a hung disk or a slow webhook holds up
/// only its own part.
pub(crate) async fn watch(host: Host) {
    let config = host.config.load_full();
    let Some(url) = &config.alert_webhook_url else { return };
    let root = &config.store_path_root_dir;
    let state = watch::Sender::new(AlertState::read(root));
    tokio::join!(
        check(host.clone(), &state),
        delivery::deliver(url, &host, &state),
        AlertState::keep_stored(state.subscribe(), root),
    );
}

async fn check(mut host: Host, state: &watch::Sender<AlertState>) {
    let (mut conditions, mut is_hung) = (Conditions::default(), false);
    loop {
        let next = Instant::now() + host.config.load().thresholds.interval;
        loop {
            conditions.note_master(&host.report.borrow_and_update());
            let was_hung =
                std::mem::replace(&mut is_hung, host.report.borrow().hung_disk.is_some());
            // A disk that starts to hang does not wait for the next check.
            if is_hung && !was_hung {
                break;
            }
            tokio::select! {
                Ok(()) = host.report.changed() => {}
                () = sleep_until(next) => break,
            }
        }
        let scan = host.ask(Question::Scan).await;
        let (active, config) = (state.borrow().active_keys(), host.config.load());
        let (report, is_active) = (host.report.borrow().clone(), |key: &_| active.contains(key));
        let holding = match scan {
            Ok(scan) => Some(conditions.evaluate(&scan, &report, &config.thresholds, is_active)),
            Err(_) => conditions::without_scan(&report, active),
        };
        let Some(holding) = holding else { continue };
        state.send_if_modified(|state| {
            let changed = state.update(holding, ringmq_admin::time::now());
            changed.iter().for_each(|alert| warn!("{}", message::sentence(&config, alert)));
            !changed.is_empty()
        });
    }
}
