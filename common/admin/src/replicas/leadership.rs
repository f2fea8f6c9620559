//! Promotion and handover. Each ends once clients can use the new master.

use std::time::{Duration, Instant};

use ringmq_client::{Broker, Dialer, Error as ClientError};
use ringmq_cluster::replicas::{ReplicaReport, ReplicaStatus};
use ringmq_remoting::code::response::REQUEST_CODE_NOT_SUPPORTED;
use serde::Serialize;
use tokio::task::JoinSet;
use utoipa::ToSchema;

use super::discovery::report_of;
use crate::humanize::some;
use crate::{Admin, Error, Result};

/// The timeout of each step that follows the broker's agreement.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Something to tell the operator, as soon as it is known.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Remark)]
pub struct Notice {
    pub is_warning: bool,
    pub text: String,
}

fn notice(text: String) -> Notice {
    Notice { is_warning: false, text }
}

impl Admin {
    pub async fn promote(
        &self,
        address: &str,
        force: bool,
        mut notify: impl FnMut(Notice),
    ) -> Result<()> {
        let broker = Broker::from(self.dialer().connect(address).await?);
        broker.promote(force).await.map_err(explain)?;
        let master = await_writes(self.dialer(), address).await?;
        notify(announce(&master));
        // A promotion needs no name server, and may be made because so much is down.
        if let Err(error) = self.cluster.name_servers().cluster_info().await {
            notify(notice(format!("The routes were not checked: {error}. Name yours with -n.")));
            return Ok(());
        }
        let is_listed = || async {
            match self.master_in_routes(&master.broker_name).await? {
                listed if listed == master.address => Ok(()),
                listed => Err(Error::Conflict(format!("the routes still name {listed}"))),
            }
        };
        poll("clients cannot find the new master; check its namesrvAddr, and -n", is_listed)
            .await?;
        notify(notice("It is in the routes. Stock clients ask for those every 30 s.".into()));
        Ok(())
    }

    pub async fn hand_over(
        &self,
        broker_name: &str,
        to: Option<&str>,
        mut notify: impl FnMut(Notice),
    ) -> Result<()> {
        let former = self.master_in_routes(broker_name).await?;
        if to == Some(&former) {
            notify(notice(format!("{former} is already the master of {broker_name}.")));
            return Ok(());
        }
        tunnels(self.dialer(), &former).await.into_iter().for_each(&mut notify);
        Broker::from(self.dialer().connect(&former).await?).hand_over(to).await.map_err(explain)?;
        let successor = || async {
            match self.master_in_routes(broker_name).await? {
                master if master == former => {
                    Err(Error::Conflict(format!("the routes still name {former}")))
                }
                master => Ok(master),
            }
        };
        let successor =
            poll("the lead was given up, but no other master has appeared", successor).await?;
        notify(announce(&await_writes(self.dialer(), &successor).await?));
        // It answers once it has opened its store again, which a slow disk delays.
        let report = || async {
            match report_of(self.dialer(), &former).await {
                Err(silence @ ClientError::Timeout { .. }) => Err(silence.into()),
                answer => Ok(answer.map_err(Error::from)),
            }
        };
        let report = poll("it does not say for how long", report).await.and_then(|it| it);
        notify(notice(match report.map(|report| report.tunnel_seconds) {
            Ok(0) => {
                format!("{former} passes no clients on. They move once they ask for new routes.")
            }
            Ok(seconds) => format!(
                "Keep {former} running for {seconds} s more: it passes on the clients that have an \
                 old route."
            ),
            Err(error) => format!("{former} should pass its clients on, but: {error}"),
        }));
        Ok(())
    }

    async fn master_in_routes(&self, name: &str) -> Result<String> {
        let groups = self.cluster.name_servers().cluster_info().await?.broker_addr_table;
        let Some(group) = groups.get(name) else {
            let known = if groups.is_empty() { "none".into() } else { some(groups.keys()) };
            let why = format!("no group has the brokerName {name}; the name servers know {known}");
            return Err(Error::NotFound(why));
        };
        let why =
            || Error::Conflict(format!("{name} has no master; `ringmq cluster status` says why"));
        group.master().map(String::from).ok_or_else(why)
    }
}

/// A connection is passed on once, so those that already come through a tunnel will be closed.
async fn tunnels(dialer: &Dialer, master: &str) -> Vec<Notice> {
    let replicas =
        report_of(dialer, master).await.map(|report| report.replicas).unwrap_or_default();
    let ask = |status: ReplicaStatus| {
        let dialer = dialer.clone();
        async move { report_of(&dialer, &status.address).await }
    };
    let asking: JoinSet<_> = replicas.into_iter().filter(|it| it.is_linked).map(ask).collect();
    let warning = |ReplicaReport { address, tunnel_seconds, .. }| {
        let text = format!(
            "{address} still passes clients on, for {tunnel_seconds} s; any that it has must now \
             connect again, and may see a send fail"
        );
        (tunnel_seconds > 0).then_some(Notice { is_warning: true, text })
    };
    asking.join_all().await.into_iter().flatten().filter_map(warning).collect()
}

fn announce(master: &ReplicaReport) -> Notice {
    let ReplicaReport { address, broker_name, epoch, .. } = master;
    notice(format!("{address} is the master of {broker_name}, in epoch {epoch}, and takes writes."))
}

fn explain(error: ClientError) -> Error {
    match error {
        ClientError::Refused { address, code: REQUEST_CODE_NOT_SUPPORTED, .. } => {
            Error::Conflict(format!(
                "{address} is not a ringmq broker with replication; `ringmq cluster status` lists those"
            ))
        }
        ClientError::Refused { address, remark, .. } => {
            Error::Conflict(format!("{address} refuses: {remark}"))
        }
        ClientError::Timeout { .. } | ClientError::Closed { .. } => Error::Stopped(format!(
            "{error}; it may have gone ahead, so see `ringmq cluster status`"
        )),
        other => other.into(),
    }
}

async fn await_writes(dialer: &Dialer, address: &str) -> Result<ReplicaReport> {
    let takes_writes = || async {
        let report = report_of(dialer, address).await?;
        match report.write_refusal() {
            None if report.is_leading => Ok(report),
            refusal => Err(Error::Conflict(refusal.map_or("it does not lead", |why| why).into())),
        }
    };
    poll(&format!("{address} is to be master, but takes no writes"), takes_writes).await
}

/// Tries until `attempt` succeeds. Past the timeout, its last error is the cause of `failure`.
async fn poll<T, F: Future<Output = Result<T>>>(
    failure: &str,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Ok(found) => return Ok(found),
            Err(cause) if start.elapsed() >= TIMEOUT => {
                return Err(Error::Stopped(format!("{failure} (after {TIMEOUT:?}: {cause})")));
            }
            Err(_) => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
