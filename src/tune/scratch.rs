//! A name server, and brokers that each live for one run of the load, in a folder of their own.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringmq_bench::{Options, Report};
use ringmq_config::{BrokerConfig, Cores, HttpAddress, NamesrvConfig};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::dev::Server;

const BROKER_PORT_DISTANCE: u16 = 10;
const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// A server that is killed on drop.
struct Running(Server);

pub struct Scratch {
    name_server: Running,
    broker: BrokerConfig,
    folder: TempDir,
}

/// One run of the load.
pub struct Trial {
    pub report: Report,
    /// The most that was seen to be acknowledged and not yet synced.
    pub bytes_at_risk: u64,
}

impl Running {
    fn start(mut server: Server) -> Result<Self> {
        server.start()?;
        let (mut running, until) = (Self(server), Instant::now() + START_TIMEOUT);
        while !running.0.output().contains("boot success") {
            if running.0.reap().is_some() || Instant::now() > until {
                let output = running.0.output();
                let last = output.lines().last().unwrap_or("it has printed nothing");
                let why = last.trim_start_matches("ringmq: ");
                bail!("the {} does not start: {why}", running.0.name);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(running)
    }

    fn end(&mut self, signal: Signal) {
        self.0.signal(signal);
        while self.0.pid().is_some() && self.0.reap().is_none() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end(Signal::KILL);
    }
}

impl Scratch {
    /// Starts the name server on `port`. Brokers take some of the dozen ports above it.
    pub fn start(parent: &Path, port: u16, cores: Vec<usize>) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("ringmq-sweep-").tempdir_in(parent);
        let folder = folder.with_context(|| format!("cannot make a folder in {parent:?}"))?;
        let (path, address) = (folder.path(), SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        ensure!(
            !path.to_string_lossy().contains(','),
            "a store's path can have no comma; change --dir"
        );
        let settings = NamesrvConfig::dev(path, port).print(false);
        let name_server = Server::new("namesrv", "name server".into(), address, path, &settings)?;
        let broker = BrokerConfig {
            broker_cores: Cores::Listed(cores),
            http_listen_address: HttpAddress::Off,
            ..BrokerConfig::dev(&path.join("store"), port + BROKER_PORT_DISTANCE, address)
        };
        let name_server = Running::start(name_server).context("try another --port")?;
        Ok(Self { name_server, broker, folder })
    }

    /// `settings` are lines of `broker.conf`. The store is new, and is deleted afterwards.
    pub fn run(&self, settings: &[String], load: &Options) -> Result<Trial> {
        let address = SocketAddr::new(self.broker.bind_address, self.broker.listen_port);
        let text = self.broker.print(false) + &settings.join("\n");
        let server = Server::new("broker", "broker".into(), address, self.folder.path(), &text)?;
        let trial = Running::start(server).and_then(|mut broker| {
            let load =
                Options { name_servers: vec![self.name_server.0.address.clone()], ..load.clone() };
            let is_over = AtomicBool::new(false);
            let (report, risk) = std::thread::scope(|scope| {
                let watcher = scope.spawn(|| watch_risk(&broker.0.address, &is_over));
                let report = ringmq_bench::run(&load, drop);
                is_over.store(true, Ordering::Relaxed);
                (report, watcher.join().expect("it does not panic"))
            });
            // What it has left unsynced would be the next run's to write.
            broker.end(Signal::TERM);
            Ok(Trial { report: report?, bytes_at_risk: risk? })
        });
        let store = &self.broker.store_path_root_dir;
        if store.exists() {
            std::fs::remove_dir_all(store).with_context(|| format!("cannot delete {store:?}"))?;
        }
        trial
    }
}

fn watch_risk(address: &str, is_over: &AtomicBool) -> Result<u64> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (broker, mut most) = (ringmq_client::Broker::connect(address).await?, 0);
        while !is_over.load(Ordering::Relaxed) {
            let status = broker.runtime_info().await?;
            let unsynced =
                status.get("unsyncedBytes").context("the broker has no unsyncedBytes")?;
            most = unsynced.parse::<u64>()?.max(most);
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
        Ok(most)
    })
}
