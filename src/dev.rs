//! `ringmq dev`: a name server and a broker in one process, or a cluster of replicas, on loopback.

mod cluster;
mod layout;
mod server;

use std::ffi::OsString;
use std::path::PathBuf;

use ringmq_broker::Broker;
use ringmq_config::{BrokerConfig, NamesrvConfig};
use ringmq_namesrv::NameServer;

pub use self::server::Server;
use crate::server::{announce, serve, stop_signal};

const DEFAULT_NAMESRV_PORT: u16 = 9876;

#[derive(clap::Args)]
pub struct Args {
    /// Where the messages are kept
    #[arg(long, value_name = "DIR", default_value = "ringmq-data")]
    dir: PathBuf,
    /// The name server's port, which clients are given
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_NAMESRV_PORT)]
    namesrv_port: u16,
    /// The broker's port. It also takes the one two below and the one above
    #[arg(long, default_value_t = 10911, value_parser = clap::value_parser!(u16).range(3..))]
    port: u16,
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

fn run_single(args: &Args) -> anyhow::Result<()> {
    serve(args.log, async {
        let name_server =
            NameServer::bind(&NamesrvConfig::dev(&args.dir, args.namesrv_port)).await?;
        let address = name_server.local_addr();
        // It outlasts the broker, which unregisters as it stops.
        tokio::spawn(name_server.run(std::future::pending()));
        let config = BrokerConfig::dev(&args.dir, args.port, address);
        let broker_address = config.advertised_addr();
        let broker = Broker::start(config, Default::default()).await?;
        let stop = stop_signal()?;

        let (ringmq, n) = (program(), name_server_option(address.port()));
        let console = broker
            .console()
            .map_or("none, as its port is taken".into(), |at| format!("http://{at}/"));
        announce(format!(
            "ringmq is ready. Ctrl-C stops it.

  name server  {address}  (the namesrvAddr for RocketMQ clients)
  broker       {broker_address}  ({})
  console      {console}
  data         {}

Try, in another terminal:

  {ringmq} send{n} greetings hello
  {ringmq} tail{n} greetings
  {ringmq} bench{n} --rate 10000 --consumers 1",
            broker.placement(),
            args.dir.display(),
        ));
        Ok(broker.run(stop).await?)
    })
}
