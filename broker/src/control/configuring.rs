//! Showing the broker's settings, and taking on changes to them.

use std::net::SocketAddr;

use ringmq_config::{parse_changes, print_changes};
use ringmq_remoting::Command;
use ringmq_remoting::body::{self, DataVersion};
use tracing::info;

use super::{Answer, Control, success};
use crate::rejection::Rejection;
use crate::worker::Worker;

impl Control {
    pub(super) fn show_config(&self, request: &Command) -> Command {
        let mut values = self.live().values();
        // Tools tell a master by this, also under a controller.
        values.extend(self.report.borrow().broker_id.map(|id| ("brokerId".into(), id.to_string())));
        let version =
            DataVersion { timestamp: self.shared.started.unix_millis, ..Default::default() };
        let version = String::from_utf8_lossy(&body::encode(&version)).into_owned();
        success(request).with("version", version).with_body(print_changes(&values))
    }

    /// The answer has each of those keys as it now stands.
    pub(super) async fn change_config(&self, from: SocketAddr, request: &Command) -> Answer {
        let changes = parse_changes(&request.body).map_err(Rejection::invalid)?;
        if changes.is_empty() {
            return Err(Rejection::invalid("the change names no key; send lines of key=value"));
        }
        self.settings.change(&changes).await?;
        info!("{from} has changed {}", Vec::from_iter(changes.keys().cloned()).join(", "));
        self.take_on_settings().await;
        let mut settings = self.settings.list();
        settings.retain(|setting| changes.contains_key(&setting.key));
        let outcomes = settings.iter().map(|setting| match setting.after_restart {
            Some(_) => format!("{} needs a restart", setting.key),
            None => format!("{} is applied", setting.key),
        });
        let remark = Vec::from_iter(outcomes).join("; ");
        Ok(success(request).with_remark(remark).with_body(body::encode(&settings)))
    }

    pub(super) async fn follow_settings(&self) {
        let mut changes = self.settings.has_changed.subscribe();
        loop {
            self.take_on_settings().await;
            let _ = changes.changed().await;
        }
    }

    async fn take_on_settings(&self) {
        let threads = 0..self.shared.threads.len();
        for retuned in Vec::from_iter(threads.map(|it| self.shared.on_thread(it, Worker::retune))) {
            let _ = retuned.await;
        }
        let permission = self.live().broker_permission;
        self.registrar.set_permission(permission, || self.catalog().routes()).await;
    }
}
