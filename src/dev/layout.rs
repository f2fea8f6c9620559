//! The ports and settings of the local cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringmq_config::{BrokerConfig, ControllerPeer, HttpAddress, NamesrvConfig, Overrides};

use super::port::{OptionalPort, loopback};
use super::server::Server;
use super::{Args, DEFAULT_KAFKA_PORT};

pub const BROKER_NAME: &str = "broker-a";
const NAME_SERVERS: u16 = 3;
/// The distance between the ports of one server and those of the next.
const PORT_STEP: u16 = 10;
/// The distance from a name server's port to its controller's, and a broker's to its HTTP port.
const SIDE_PORT: u16 = 2;
const VIP_DISTANCE: u16 = 2;
const PORT_FILE: &str = "namesrv-port";

#[derive(Default)]
pub struct Layout {
    pub name_servers: Vec<Server>,
    pub brokers: Vec<Server>,
    /// The health URL of each broker, which is empty if it has none.
    pub health_urls: Vec<String>,
    pub kafka_addresses: Vec<String>,
}

impl Layout {
    /// Writes a settings file for each server into `folder`.
    pub fn write(folder: &Path, args: &Args) -> Result<Self> {
        let ports = Ports::choose(args)?;
        check_same_port(folder, args)?;
        let peer = |n: u16| ControllerPeer {
            id: format!("n{}", n + 1),
            address: loopback(ports.controller + n * PORT_STEP).to_string(),
        };
        let peers: Vec<_> = (0..NAME_SERVERS).map(peer).collect();
        let mut layout = Self::default();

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
            let own = |first: u16| first + n * PORT_STEP;
            let health = ports.console.map(own).map(loopback);
            let mut config = BrokerConfig {
                broker_name: BROKER_NAME.into(),
                namesrv_addr: layout.name_server_addresses(),
                http_listen_address: health.map_or(HttpAddress::Off, HttpAddress::At),
                ..BrokerConfig::dev(&folder.join(&name), port, loopback(args.namesrv_port))
            };
            config.kafka.internal.port = ports.kafka.map(own);
            config.replication.ha_listen_port = args.ha_port.map(own);
            config.replication.controller_mode = true;
            config.replication.controller_addr = peers.iter().map(|p| p.address.clone()).collect();
            config.replication.min_in_sync_replicas = Some(2);
            let settings = changed(&config.print(false), &defaults);
            layout.brokers.push(Server::new("broker", name, loopback(port), folder, &settings)?);
            layout
                .health_urls
                .push(health.map(|at| format!("http://{at}/master")).unwrap_or_default());
            layout.kafka_addresses.extend(ports.kafka.map(|it| loopback(own(it)).to_string()));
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

/// The lines that a reader could learn from: those that differ from the defaults.
fn changed(settings: &str, defaults: &str) -> String {
    let defaults: BTreeSet<&str> = defaults.lines().collect();
    settings.lines().filter(|line| !defaults.contains(line)).flat_map(|line| [line, "\n"]).collect()
}

/// The ports that must stay as they are: the first name server's, and its controller's if given.
fn fixed_ports(args: &Args) -> String {
    let is_unusual = |port: &u16| port.checked_sub(SIDE_PORT) != Some(args.namesrv_port);
    match args.controller_port.filter(is_unusual) {
        Some(port) => format!("{} --controller-port {port}", args.namesrv_port),
        None => args.namesrv_port.to_string(),
    }
}

/// Once controllers have met, they look for each other only at the addresses of that day.
pub fn remember_port(folder: &Path, args: &Args) -> Result<()> {
    let file = folder.join(PORT_FILE);
    std::fs::write(&file, fixed_ports(args)).with_context(|| format!("cannot write {file:?}"))
}

fn check_same_port(folder: &Path, args: &Args) -> Result<()> {
    let remembered = std::fs::read_to_string(folder.join(PORT_FILE)).unwrap_or_default();
    let ports = remembered.trim();
    ensure!(
        ports.is_empty() || ports == fixed_ports(args),
        "the controllers in {folder:?} know each other by their ports; run it with \
         --namesrv-port {ports} as before, or choose another --dir"
    );
    Ok(())
}

/// The first port of each kind.
struct Ports {
    controller: u16,
    ha: u16,
    console: Option<u16>,
    kafka: Option<u16>,
}

/// So many ports from `first` on, each a step above the last.
fn series(first: u16, count: u16) -> impl Iterator<Item = u32> {
    (0..count).map(move |n| u32::from(first) + u32::from(n * PORT_STEP))
}

impl Ports {
    /// Refuses ports that would clash. It goes without Kafka's if nobody has asked for them.
    fn choose(args: &Args) -> Result<Self> {
        let above = |port: u16, distance| port.saturating_add(distance);
        let side = Some(above(args.port, SIDE_PORT));
        let mut ports = Self {
            controller: args.controller_port.unwrap_or(above(args.namesrv_port, SIDE_PORT)),
            ha: args.ha_port.unwrap_or(above(args.port, 1)),
            console: args.console_port.map_or(side, OptionalPort::number),
            kafka: args.kafka_port.and_then(OptionalPort::number),
        };
        let taken = ports.check(args)?;
        let is_free = |port| !taken.contains_key(&port) && can_listen(port as u16);
        if args.kafka_port.is_none() && series(DEFAULT_KAFKA_PORT, args.replicas).all(is_free) {
            ports.kafka = Some(DEFAULT_KAFKA_PORT);
        }
        Ok(ports)
    }

    /// Returns the flag behind each port.
    fn check(&self, args: &Args) -> Result<BTreeMap<u32, &'static str>> {
        let kinds = [
            ("--namesrv-port", Some(args.namesrv_port), NAME_SERVERS),
            ("--port", Some(args.port), args.replicas),
            ("--port", Some(args.port - VIP_DISTANCE), args.replicas),
            ("--controller-port", Some(self.controller), NAME_SERVERS),
            ("--ha-port", Some(self.ha), args.replicas),
            ("--console-port", self.console, args.replicas),
            ("--kafka-port", self.kafka, args.replicas),
        ];
        let mut taken = BTreeMap::new();
        for (flag, first, count) in kinds {
            for port in first.into_iter().flat_map(|first| series(first, count)) {
                ensure!(
                    (1..=u16::MAX.into()).contains(&port),
                    "a server would take the port {port}; choose {flag} so that all lie within 1 \
                     to 65535"
                );
                if let Some(other) = taken.insert(port, flag) {
                    bail!(
                        "the port {port} would be taken twice, as each server's are {PORT_STEP} \
                         above the last one's; choose {other} and {flag} so that these lie apart"
                    );
                }
            }
        }
        Ok(taken)
    }
}

/// After `kill -9`, the last run's rings hold its ports for a moment.
fn can_listen(port: u16) -> bool {
    (0..10).any(|attempt| {
        std::thread::sleep(Duration::from_millis(100 * attempt.min(1)));
        TcpListener::bind(loopback(port)).is_ok()
    })
}
