//! `ringmq cluster promote` and `handover`. Each ends once clients can use the new master.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ringmq_client::{Broker, Error, NameServers};
use ringmq_config::parse;
use ringmq_protocol::body::replicas::{Copier, ReplicaReport};
use ringmq_protocol::code::response::REQUEST_CODE_NOT_SUPPORTED;
use tokio::task::JoinSet;

use super::survey::report_of;
use crate::print::{escape, say};
use crate::server::complain;

/// For each step that follows the broker's consent.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
pub struct PromoteArgs {
    /// The address at which clients reach that broker
    #[arg(value_name = "HOST:PORT", value_parser = parse::endpoint)]
    address: String,
    /// Go ahead although the master still answers, or messages may be lost. On a master that
    /// waits for its slaves after a crash, this ends the wait
    #[arg(long)]
    force: bool,
}

#[derive(Debug, clap::Args)]
pub struct HandoverArgs {
    /// The group's brokerName
    broker_name: String,
    /// The replica that is to lead [default: any that is in sync]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::endpoint)]
    to: Option<String>,
}

pub async fn promote(name_servers: &NameServers, args: PromoteArgs) -> Result<()> {
    Broker::connect(&args.address).await?.promote(args.force).await.map_err(explain)?;
    let master = await_writes(&args.address).await?;
    announce(&master)?;
    // A promotion needs no name server, and may be made because so much is down.
    if let Err(error) = name_servers.cluster_info().await {
        return say(&format!("The routes were not checked: {error}. Name yours with -n."));
    }
    await_route(name_servers, &master).await?;
    say("It is in the routes. Stock clients ask for those every 30 s.")
}

pub async fn hand_over(name_servers: &NameServers, args: HandoverArgs) -> Result<()> {
    let former = master_in_routes(name_servers, &args.broker_name).await?;
    if args.to.as_ref() == Some(&former) {
        return say(&format!("{former} is already the master of {}.", args.broker_name));
    }
    warn_of_tunnels(&former).await;
    Broker::connect(&former).await?.hand_over(args.to.as_deref()).await.map_err(explain)?;
    let successor = poll("the lead was given up, but no other master has appeared", async || {
        let master = master_in_routes(name_servers, &args.broker_name).await?;
        match master == former {
            true => bail!("the routes still name {former}"),
            false => Ok(master),
        }
    });
    announce(&await_writes(&successor.await?).await?)?;
    say(&match report_of(&former).await.map(|report| report.tunnel_seconds) {
        Ok(0) => format!("{former} passes no clients on. They move once they ask for new routes."),
        Ok(seconds) => format!(
            "Keep {former} running for {seconds} s more: it passes on the clients that have an \
             old route."
        ),
        Err(error) => format!("{former} should pass its clients on, but: {error}"),
    })
}

/// A connection is passed on once, so those that already come through a tunnel will be closed.
async fn warn_of_tunnels(master: &str) {
    let replicas = report_of(master).await.map(|report| report.replicas).unwrap_or_default();
    let ask = |copier: Copier| async move { report_of(&copier.address).await };
    let asking: JoinSet<_> = replicas.into_iter().filter(|it| it.is_linked).map(ask).collect();
    for ReplicaReport { address, tunnel_seconds, .. } in asking.join_all().await.iter().flatten() {
        if *tunnel_seconds > 0 {
            complain(format_args!(
                "warning: {} still passes clients on, for {tunnel_seconds} s; any that it has must \
                 now connect again, and may see a send fail",
                escape(address.as_bytes())
            ));
        }
    }
}

fn announce(master: &ReplicaReport) -> Result<()> {
    let ReplicaReport { address, broker_name, epoch, .. } = master;
    say(&format!("{address} is the master of {broker_name}, in epoch {epoch}, and takes writes."))
}

fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Refused { address, code: REQUEST_CODE_NOT_SUPPORTED, .. } => anyhow!(
            "{} is not a ringmq broker with replication; `ringmq cluster status` lists those",
            escape(address.as_bytes())
        ),
        Error::Refused { address, remark, .. } => {
            anyhow!(escape(format!("{address} refuses: {remark}").as_bytes()))
        }
        Error::Timeout { .. } | Error::Closed { .. } => {
            anyhow!("{error}; it may have gone ahead, so see `ringmq cluster status`")
        }
        other => other.into(),
    }
}

async fn master_in_routes(name_servers: &NameServers, broker_name: &str) -> Result<String> {
    let groups = name_servers.cluster_info().await?.broker_addr_table;
    let name = escape(broker_name.as_bytes());
    let Some(group) = groups.get(broker_name) else {
        let known = escape(Vec::from_iter(groups.into_keys()).join(", ").as_bytes());
        let known = if known.is_empty() { "none" } else { &known };
        bail!("no group has the brokerName {name}; the name servers know {known}");
    };
    let master = group.master().map(String::from);
    master.ok_or_else(|| anyhow!("{name} has no master; `ringmq cluster status` says why"))
}

async fn await_writes(address: &str) -> Result<ReplicaReport> {
    poll(&format!("{address} is to be master, but takes no writes"), async || {
        let report = report_of(address).await?;
        match &report.refusal {
            None if report.is_leading => Ok(report),
            refusal => bail!("{}", refusal.as_deref().unwrap_or("it does not lead")),
        }
    })
    .await
}

async fn await_route(name_servers: &NameServers, master: &ReplicaReport) -> Result<()> {
    poll("clients cannot find the new master; check its namesrvAddr, and -n", async || {
        match master_in_routes(name_servers, &master.broker_name).await? {
            listed if listed == master.address => Ok(()),
            listed => bail!("the routes still name {listed}"),
        }
    })
    .await
}

/// Tries until `attempt` succeeds. Past the patience, its last error is the cause of `failure`.
async fn poll<T>(failure: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Ok(found) => return Ok(found),
            Err(cause) if start.elapsed() >= PATIENCE => {
                bail!(escape(format!("{failure} (after {PATIENCE:?}: {cause})").as_bytes()))
            }
            Err(_) => tokio::time::sleep(POLL_EVERY).await,
        }
    }
}
