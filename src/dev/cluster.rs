//! `ringmq dev --replicas N`: starts the servers, starts again those that the user has killed,
//! and stops them all.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ringmq_client::NameServers;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::layout::{BROKER_NAME, Layout, remember_port};
use super::server::Server;
use super::{Args, absence, name_server_option, program};
use crate::server::{announce, complain, stop_signal};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const SLOW_START: Duration = Duration::from_secs(15);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(args: &Args) -> Result<()> {
    let stop = stop_signal()?;
    let folder = std::path::absolute(args.dir.join("cluster")).context("--dir is not a path")?;
    let _lock = ringmq_store::lock_folders([folder.as_path()])?;
    let mut layout = Layout::write(&folder, args)?;
    let outcome = tokio::select! {
        outcome = supervise(&mut layout, &folder, args) => outcome,
        () = stop => Ok(()),
    };
    // The name servers outlast the brokers, which unregister as they stop.
    let stopped = stop_all(&mut layout.brokers).await.and(stop_all(&mut layout.name_servers).await);
    outcome.and(stopped)
}

/// Starts the servers, and restarts them on request. Returns only with an error.
async fn supervise(layout: &mut Layout, folder: &Path, args: &Args) -> Result<()> {
    let mut restart = signal(SignalKind::user_defined1()).context("cannot catch signals")?;
    let mut child_ended = signal(SignalKind::child()).context("cannot catch signals")?;
    boot_all(&mut layout.name_servers).await?;
    remember_port(folder, args)?;
    boot_all(&mut layout.brokers).await?;
    let master = await_master(layout, folder).await?;
    announce(welcome(layout, master, folder, args));
    loop {
        let is_restart = tokio::select! {
            _ = restart.recv() => true,
            _ = child_ended.recv() => false,
        };
        for server in layout.servers() {
            if let Some(status) = server.reap() {
                let (name, log) = (&server.name, server.log_file());
                announce(format!("{name} has ended ({status}). Its log is {}", log.display()));
            }
            if is_restart && server.pid().is_none() {
                server.start()?;
                announce(format!("{} is starting again, as pid {}", server.name, pid(server)));
            }
        }
    }
}

async fn boot_all(servers: &mut [Server]) -> Result<()> {
    servers.iter_mut().try_for_each(Server::start)?;
    for server in servers {
        while !server.output().contains("boot success") {
            check_running(server)?;
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

fn check_running(server: &mut Server) -> Result<()> {
    let Some(status) = server.reap() else { return Ok(()) };
    let output = server.output();
    let cause = output.lines().rev().find_map(|line| line.strip_prefix("ringmq: "));
    let (name, log) = (&server.name, server.log_file());
    match cause {
        Some(cause) => bail!("{name} cannot start: {cause}"),
        None => bail!("{name} has ended ({status}); see {log:?}"),
    }
}

/// The master's index among the brokers, once it takes writes and has all the others in sync.
async fn await_master(layout: &mut Layout, folder: &Path) -> Result<usize> {
    let name_servers = NameServers::new([&layout.name_servers[0].address]);
    let mut warn_at = Some(Instant::now() + SLOW_START);
    loop {
        layout.servers().try_for_each(check_running)?;
        if let Some(master) = ready_master(&layout.brokers, &name_servers).await {
            return Ok(master);
        }
        if warn_at.take_if(|at| Instant::now() >= *at).is_some() {
            complain(format_args!(
                "still waiting for every replica to be in sync; see the logs in {folder:?}, or \
                 `ringmq cluster status -n {}`",
                layout.name_servers[0].address
            ));
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn ready_master(brokers: &[Server], name_servers: &NameServers) -> Option<usize> {
    let routes = name_servers.cluster_info().await.ok()?;
    let address = routes.broker_addr_table.get(BROKER_NAME)?.master()?;
    let report = ringmq_admin::replicas::report_of(&Default::default(), address).await.ok()?;
    let in_sync = report.replicas.iter().filter(|slave| slave.is_linked && slave.is_in_sync);
    let is_ready = report.refusal.is_none() && in_sync.count() + 1 >= brokers.len();
    brokers.iter().position(|broker| is_ready && broker.address == address)
}

async fn stop_all(servers: &mut [Server]) -> Result<()> {
    for server in servers.iter() {
        server.signal(Signal::TERM);
        // The user may have frozen it.
        server.signal(Signal::CONT);
    }
    let (deadline, mut outcome) = (Instant::now() + STOP_TIMEOUT, Ok(()));
    for server in servers {
        while server.pid().is_some() {
            if Instant::now() >= deadline {
                server.signal(Signal::KILL);
            }
            match server.reap() {
                None => sleep(POLL_INTERVAL).await,
                // One that was still starting has not caught the signal, and has nothing to lose.
                Some(status) if status.success() || !server.output().contains("boot success") => {}
                Some(status) => {
                    let (name, log) = (&server.name, server.log_file());
                    outcome = Err(anyhow::anyhow!("{name} stopped badly ({status}); see {log:?}"));
                }
            }
        }
    }
    outcome
}

fn pid(server: &Server) -> u32 {
    server.pid().unwrap_or_default()
}

fn welcome(layout: &Layout, master: usize, folder: &Path, args: &Args) -> String {
    let row = |server: &Server, note: &str| {
        format!("  {:9}  {:15}  pid {:<7}  {note}\n", server.name, server.address, pid(server))
    };
    let name_servers = layout.name_servers.iter().map(|server| row(server, "with a controller"));
    let brokers = layout.brokers.iter().zip(&layout.health_urls).enumerate();
    let brokers = brokers.map(|(index, (server, url))| {
        row(server, &format!("{:6}  {url}", if index == master { "master" } else { "slave" }))
    });
    let rows: String = name_servers.chain(brokers).collect();
    let (ringmq, n) = (program(), name_server_option(args.namesrv_port));
    let kafka = match layout.kafka_addresses.is_empty() {
        true => absence(args.kafka_port, "--kafka-port"),
        false => layout.kafka_addresses.join(","),
    };
    format!(
        "ringmq is ready. Ctrl-C stops it.

{rows}
  namesrvAddr for RocketMQ clients: {addresses}
  bootstrap.servers for Kafka's:    {kafka}
  settings, logs and data:          {folder}

Try, in another terminal:

  {ringmq} send{n} greetings hello
  {ringmq} cluster status{n}
  kill -9 {master_pid:<10}  # kill the master; another takes over
  kill -USR1 {own_pid:<7}  # start again whatever is down
  {ringmq} cluster handover{n} {BROKER_NAME}",
        addresses = layout.name_server_addresses().join(";"),
        folder = folder.display(),
        master_pid = pid(&layout.brokers[master]),
        own_pid = std::process::id(),
    )
}
