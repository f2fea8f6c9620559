//! `ringmq dev`: a name server and a broker in one process, or a cluster of replicas, on loopback.

mod cluster;
mod layout;
mod port;
mod server;

use std::ffi::OsString;
use std::path::PathBuf;

use ringmq_broker::{Broker, StartError};
use ringmq_config::{BrokerConfig, NamesrvConfig};
use ringmq_namesrv::NameServer;

use self::port::OptionalPort;
pub use self::server::Server;
use crate::server::{announce, serve, stop_signal};

const DEFAULT_NAMESRV_PORT: u16 = 9876;
const DEFAULT_KAFKA_PORT: u16 = 9092;

#[derive(clap::Args)]
pub struct Args {
    /// Where the messages are kept
    #[arg(long, value_name = "DIR", default_value = "ringmq-data")]
    dir: PathBuf,
    /// The name server's port, which clients are given
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_NAMESRV_PORT)]
    namesrv_port: u16,
    /// The broker's port for RocketMQ's clients, which also use the one two below
    #[arg(long, default_value_t = 10911, value_parser = clap::value_parser!(u16).range(3..))]
    port: u16,
    /// The broker's port for Kafka's clients, or off [default: 9092, unless that is taken]
    #[arg(long, value_name = "PORT")]
    kafka_port: Option<OptionalPort>,
    /// The port of the console, the API, metrics and health, or off [default: 5557, unless that
    /// is taken; with --replicas, two above --port]
    #[arg(long, value_name = "PORT")]
    console_port: Option<OptionalPort>,
    /// The broker's port for other replicas [default: one above --port]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    ha_port: Option<u16>,
    /// With --replicas: the first controller's port [default: two above --namesrv-port]
    #[arg(long, value_name = "PORT", requires = "replicas", value_parser = clap::value_parser!(u16).range(1..))]
    controller_port: Option<u16>,
    /// With more than 1: so many brokers with automatic failover, and three name servers with
    /// controllers, as child processes. The ports of each are 10 above those of the one before
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=9))]
    replicas: u16,
    #[command(flatten)]
    log: crate::logging::LogArgs,
    #[arg(long, hide = true)]
    child_of: Option<i32>,
    #[arg(last = true, hide = true, requires = "child_of")]
    child_args: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.child_of {
        Some(parent) => server::become_child(parent, &args.child_args),
        None if args.replicas > 1 => serve(args.log, cluster::run(&args)),
        None => run_single(&args),
    }
}

/// The way that this program was called, which under `cargo run` is not on the PATH.
fn program() -> String {
    std::env::args_os().next().unwrap_or_else(|| "ringmq".into()).display().to_string()
}

/// What a client command needs to find the name server, with a space before it.
fn name_server_option(port: u16) -> String {
    match port {
        DEFAULT_NAMESRV_PORT => String::new(),
        _ => format!(" -n 127.0.0.1:{port}"),
    }
}

/// The welcome's words for a port that is not open.
fn absence(asked: Option<OptionalPort>, flag: &str) -> String {
    match asked {
        Some(_) => "off".into(),
        None => format!("none, as its port is taken; choose another with {flag}"),
    }
}

/// The lines that send and read with kcat, after an empty one.
fn kcat_example(address: &str) -> String {
    format!(
        "\n\n  echo hello | kcat -b {address} -P -t greetings\n  kcat -b {address} -C -t greetings"
    )
}

/// Also returns the port for Kafka's clients. It goes without one that nobody has asked for.
async fn start_broker(
    args: &Args,
    mut config: BrokerConfig,
) -> Result<(Broker, Option<u16>), StartError> {
    config.replication.ha_listen_port = args.ha_port;
    config.http_listen_address = args.console_port.map(OptionalPort::http).unwrap_or_default();
    let default = Some(DEFAULT_KAFKA_PORT).filter(|&port| port != config.ha_port());
    let port = args.kafka_port.map_or(default, OptionalPort::number);
    let mut with_kafka = config.clone();
    with_kafka.kafka.internal.port = port;
    match Broker::start(with_kafka, Default::default()).await {
        Err(StartError::KafkaListen { .. }) if args.kafka_port.is_none() => {
            Ok((Broker::start(config, Default::default()).await?, None))
        }
        started => Ok((started?, port)),
    }
}

fn run_single(args: &Args) -> anyhow::Result<()> {
    anyhow::ensure!(args.controller_port.is_none(), "--controller-port needs --replicas 2 or more");
    serve(args.log, async {
        let name_server =
            NameServer::bind(&NamesrvConfig::dev(&args.dir, args.namesrv_port)).await?;
        let address = name_server.local_addr();
        // It outlasts the broker, which unregisters as it stops.
        tokio::spawn(name_server.run(std::future::pending()));
        let config = BrokerConfig::dev(&args.dir, args.port, address);
        let broker_address = config.advertised_addr();
        let (broker, kafka_port) = start_broker(args, config).await?;
        let stop = stop_signal()?;

        let (ringmq, n) = (program(), name_server_option(address.port()));
        let console = broker.console().map(|at| format!("http://{at}/"));
        let console = console.unwrap_or_else(|| absence(args.console_port, "--console-port"));
        let kafka = kafka_port.map(|port| port::loopback(port).to_string());
        let kcat = kafka.as_deref().map(kcat_example).unwrap_or_default();
        let kafka = kafka.map(|at| format!("{at}  (the bootstrap.servers for Kafka clients)"));
        let kafka = kafka.unwrap_or_else(|| absence(args.kafka_port, "--kafka-port"));
        announce(format!(
            "ringmq is ready. Ctrl-C stops it.

  name server  {address}  (the namesrvAddr for RocketMQ clients)
  broker       {broker_address}  ({})
  Kafka        {kafka}
  console      {console}
  data         {}

Try, in another terminal:

  {ringmq} send{n} greetings hello
  {ringmq} tail{n} greetings
  {ringmq} bench{n} --rate 10000 --consumers 1{kcat}",
            broker.placement(),
            args.dir.display(),
        ));
        Ok(broker.run(stop).await?)
    })
}
