//! The ports and settings of the local cluster.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringmq_config::{BrokerConfig, ControllerPeer, HttpAddress, NamesrvConfig, Overrides};

use super::Args;
use super::server::Server;

pub const BROKER_NAME: &str = "broker-a";
const NAME_SERVERS: u16 = 3;
/// The distance between the ports of one server and those of the next.
const PORT_STEP: u16 = 10;
/// The distance from a name server's port to its controller's, and a broker's to its HTTP port.
const SIDE_PORT: u16 = 2;
const VIP_DISTANCE: u16 = 2;
const PORT_FILE: &str = "namesrv-port";

pub struct Layout {
    pub name_servers: Vec<Server>,
    pub brokers: Vec<Server>,
    /// The health URL of each broker.
    pub health_urls: Vec<String>,
}

impl Layout {
    /// Writes a settings file for each server into `folder`.
    pub fn write(folder: &Path, args: &Args) -> Result<Self> {
        check_ports(args)?;
        check_same_port(folder, args)?;
        let peer = |n: u16| ControllerPeer {
            id: format!("n{}", n + 1),
            address: loopback(args.namesrv_port + n * PORT_STEP + SIDE_PORT).to_string(),
        };
        let peers: Vec<_> = (0..NAME_SERVERS).map(peer).collect();
        let mut layout = Self { name_servers: vec![], brokers: vec![], health_urls: vec![] };

        let defaults = NamesrvConfig::load(None, &Overrides::default())?.config.print(false);
        for (n, own) in (0..).zip(&peers) {
            let (name, port) = (format!("namesrv-{}", n + 1), args.namesrv_port + n * PORT_STEP);
            let mut config = NamesrvConfig::dev(&folder.join(&name), port);
            config.controller.enabled = true;
            config.controller.peers = peers.clone();
            config.controller.self_id = own.id.clone();
            let (address, settings) = (loopback(port), changed(&config.print(false), &defaults));
            layout.name_servers.push(Server::new("namesrv", name, address, folder, &settings)?);
        }

        let defaults = BrokerConfig::load(None, &Overrides::default())?.config.print(false);
        for n in 0..args.replicas {
            let (name, port) = (format!("broker-{}", n + 1), args.port + n * PORT_STEP);
            let health = loopback(port + SIDE_PORT);
            let mut config = BrokerConfig {
                broker_name: BROKER_NAME.into(),
                namesrv_addr: layout.name_server_addresses(),
                http_listen_address: HttpAddress::At(health),
                ..BrokerConfig::dev(&folder.join(&name), port, loopback(args.namesrv_port))
            };
            config.replication.controller_mode = true;
            config.replication.controller_addr = peers.iter().map(|p| p.address.clone()).collect();
            config.replication.min_in_sync_replicas = Some(2);
            let settings = changed(&config.print(false), &defaults);
            layout.brokers.push(Server::new("broker", name, loopback(port), folder, &settings)?);
            layout.health_urls.push(format!("http://{health}/master"));
        }
        Ok(layout)
    }

    pub fn servers(&mut self) -> impl Iterator<Item = &mut Server> {
        self.name_servers.iter_mut().chain(&mut self.brokers)
    }

    pub fn name_server_addresses(&self) -> Vec<String> {
        self.name_servers.iter().map(|server| server.address.clone()).collect()
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// The lines that a reader could learn from: those that differ from the defaults.
fn changed(settings: &str, defaults: &str) -> String {
    let defaults: BTreeSet<&str> = defaults.lines().collect();
    settings.lines().filter(|line| !defaults.contains(line)).flat_map(|line| [line, "\n"]).collect()
}

/// Once controllers have met, they look for each other only at the addresses of that day.
pub fn remember_port(folder: &Path, args: &Args) -> Result<()> {
    let file = folder.join(PORT_FILE);
    std::fs::write(&file, args.namesrv_port.to_string())
        .with_context(|| format!("cannot write {file:?}"))
}

fn check_same_port(folder: &Path, args: &Args) -> Result<()> {
    let remembered = std::fs::read_to_string(folder.join(PORT_FILE)).unwrap_or_default();
    let port = remembered.trim().parse().unwrap_or(args.namesrv_port);
    ensure!(
        port == args.namesrv_port,
        "the controllers in {folder:?} know each other by their ports; run it with \
         --namesrv-port {port} as before, or choose another --dir"
    );
    Ok(())
}

fn check_ports(args: &Args) -> Result<()> {
    let last =
        |first: u16, count: u16| u32::from(first) + u32::from((count - 1) * PORT_STEP + SIDE_PORT);
    let name_servers = u32::from(args.namesrv_port)..=last(args.namesrv_port, NAME_SERVERS);
    let brokers = u32::from(args.port - VIP_DISTANCE)..=last(args.port, args.replicas);
    let fit = args.namesrv_port > 0 && *name_servers.end().max(brokers.end()) <= u16::MAX.into();
    let are_apart = name_servers.end() < brokers.start() || brokers.end() < name_servers.start();
    ensure!(
        fit && are_apart,
        "the name servers would take the ports {} to {}, and the brokers {} to {}; choose \
         --namesrv-port and --port so that these lie apart, and within 1 to 65535",
        name_servers.start(),
        name_servers.end(),
        brokers.start(),
        brokers.end(),
    );
    Ok(())
}
