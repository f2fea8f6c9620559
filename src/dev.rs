//! `ringmq dev`: a name server and a broker in one process, on loopback.

use std::path::PathBuf;

use ringmq_broker::Broker;
use ringmq_config::{BrokerConfig, NamesrvConfig};
use ringmq_namesrv::NameServer;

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
    /// The broker's port. It also takes the one two below
    #[arg(long, default_value_t = 10911, value_parser = clap::value_parser!(u16).range(3..))]
    port: u16,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    serve(async {
        let name_server =
            NameServer::bind(&NamesrvConfig::dev(&args.dir, args.namesrv_port)).await?;
        let address = name_server.local_addr();
        // It outlasts the broker, which unregisters as it stops.
        tokio::spawn(name_server.run(std::future::pending()));
        let config = BrokerConfig::dev(&args.dir, args.port, address);
        let broker_address = config.advertised_addr();
        let broker = Broker::start(config).await?;
        let stop = stop_signal()?;

        // The way it was called, which under `cargo run` is not on the PATH.
        let ringmq = std::env::args_os().next().unwrap_or_else(|| "ringmq".into());
        let ringmq = ringmq.display();
        let n = match address.port() {
            DEFAULT_NAMESRV_PORT => String::new(),
            _ => format!(" -n {address}"),
        };
        announce(format!(
            "ringmq is ready. Ctrl-C stops it.

  name server  {address}  (the namesrvAddr for RocketMQ clients)
  broker       {broker_address}  (threads on CPUs {:?})
  data         {}

Try, in another terminal:

  {ringmq} send{n} greetings hello
  {ringmq} tail{n} greetings
  {ringmq} bench{n} --rate 10000 --consumers 1",
            broker.cpus(),
            args.dir.display(),
        ));
        Ok(broker.run(stop).await?)
    })
}
