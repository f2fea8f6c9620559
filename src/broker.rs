//! `ringmq broker`.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use ringmq_broker::{Broker, Tuner};
use ringmq_config::{BrokerConfig, Difference, Overrides};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::server::{ConfigArgs, announce, serve, stop_signal, tell_supervisor};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq broker -n 10.0.0.1:9876
  ringmq broker -c broker.conf -p      check a file, and see what it comes to

SIGHUP makes it read the file again, for the settings of flushing, the page cache and polling.")]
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
        let mut hang_ups = signal(SignalKind::hangup()).context("cannot catch signals")?;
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
            "The broker[{}, {}] boot success. It listens on {}, with {}. \
             Store: {}. Name servers: {name_servers}",
            config.broker_name,
            config.advertised_addr(),
            SocketAddr::new(config.bind_address, config.listen_port),
            broker.placement(),
            config.store_path_root_dir.display(),
        ));
        tell_supervisor(sd_notify::NotifyState::Ready);
        let (tuner, mut running) = (broker.tuner(), config);
        let reloads = async {
            while hang_ups.recv().await.is_some() {
                reload(args.config.file.as_deref(), &overrides, &mut running, &tuner);
            }
            std::future::pending().await
        };
        tokio::select! {
            stopped = broker.run(stop) => Ok(stopped?),
            never = reloads => never,
        }
    })
}

/// A file with any error in it changes nothing.
fn reload(file: Option<&Path>, overrides: &Overrides, running: &mut BrokerConfig, tuner: &Tuner) {
    let loaded = match BrokerConfig::load(file, overrides) {
        Ok(loaded) => loaded,
        Err(why) => return error!("keeping the settings as they are: {why}"),
    };
    loaded.warnings.iter().for_each(|warning| warn!("{warning}"));
    let differences = running.differences(&loaded.config);
    running.tuning = loaded.config.tuning;
    tuner.retune(running.tuning);
    for Difference { key, value, is_live } in &differences {
        match is_live {
            true => info!("{key} is now {value}"),
            false => warn!("the change of {key} needs a restart"),
        }
    }
    info!("read the settings again; {} have changed", differences.len());
}
