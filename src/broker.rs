//! `ringmq broker`.

use std::net::SocketAddr;

use ringmq_broker::Broker;
use ringmq_config::{BrokerConfig, Overrides};

use crate::server::{ConfigArgs, announce, serve, stop_signal};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq broker -n 10.0.0.1:9876
  ringmq broker -c broker.conf -p      check a file, and see what it comes to")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Name servers, with ';' between. Overrides the file, which overrides NAMESRV_ADDR
    #[arg(short = 'n', long, alias = "namesrvAddr", value_name = "ADDRS")]
    namesrv: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let env_namesrv_addr = std::env::var("NAMESRV_ADDR").ok();
    let overrides = Overrides { namesrv_addr: args.namesrv, env_namesrv_addr };
    let loaded = BrokerConfig::load(args.config.file.as_deref(), &overrides)?;
    let Some(config) = args.config.review(loaded, BrokerConfig::print) else {
        return Ok(());
    };
    serve(async {
        let broker = Broker::start(config.clone()).await?;
        // Until here a signal simply ends the process, which recovery survives.
        let stop = stop_signal()?;
        let name_servers = match &config.namesrv_address_server {
            Some(url) if config.namesrv_addr.is_empty() => format!("from {url}"),
            None if config.namesrv_addr.is_empty() => "none".into(),
            _ => config.namesrv_addr.join(";"),
        };
        // Scripts written for RocketMQ wait for the words "boot success".
        announce(format!(
            "The broker[{}, {}] boot success. It listens on {}, with threads on CPUs {:?}. \
             Store: {}. Name servers: {name_servers}",
            config.broker_name,
            config.advertised_addr(),
            SocketAddr::new(config.bind_address, config.listen_port),
            broker.cpus(),
            config.store_path_root_dir.display(),
        ));
        Ok(broker.run(stop).await?)
    })
}
