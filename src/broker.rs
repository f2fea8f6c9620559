//! `ringmq broker`.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use ringmq_broker::{Broker, Settings};
use ringmq_config::{BrokerConfig, Loaded, Overrides};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, warn};

use crate::server::{ConfigArgs, announce_boot, serve, stop_signal, tell_supervisor};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq broker -n 10.0.0.1:9876
  ringmq broker -c broker.conf -p      check a file, and see what it comes to

SIGHUP makes it read the file again. `ringmq config` shows which keys need no restart.")]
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
    let Loaded { config, warnings, origins } = loaded;
    let mut warnings = Vec::from_iter(warnings.iter().map(ToString::to_string));
    if args.config.only_prints() {
        // Whoever checks a file may have no right to read the store.
        let (config, overridden) = ringmq_broker::as_it_would_start(config.clone(), origins)
            .unwrap_or_else(|why| (config, vec![format!("remote changes are left out: {why}")]));
        warnings.extend(overridden);
        args.config.print(&config, BrokerConfig::print, &warnings);
        return Ok(());
    }
    serve(args.config.log, async {
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let mut hang_ups = signal(SignalKind::hangup()).context("cannot catch signals")?;
        let broker = Broker::start(config.clone(), origins).await?;
        // Until here a signal simply ends the process, which recovery survives.
        let stop = stop_signal()?;
        let name_servers = match &config.namesrv_address_server {
            Some(url) if config.namesrv_addr.is_empty() => format!("from {url}"),
            None if config.namesrv_addr.is_empty() => "none".into(),
            _ => config.namesrv_addr.join(";"),
        };
        // Scripts written for RocketMQ wait for the words "boot success".
        announce_boot(
            args.config.log,
            format!(
                "The broker[{}, {}] boot success. It listens on {}, with {}. \
             Store: {}. Name servers: {name_servers}",
                config.broker_name,
                config.advertised_addr(),
                SocketAddr::new(config.bind_address, config.listen_port),
                broker.placement(),
                config.store_path_root_dir.display(),
            ),
        );
        tell_supervisor(sd_notify::NotifyState::Ready);
        let settings = broker.settings();
        let reloads = async {
            while hang_ups.recv().await.is_some() {
                reload(args.config.file.as_deref(), &overrides, &settings).await;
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
async fn reload(file: Option<&Path>, overrides: &Overrides, settings: &Settings) {
    match BrokerConfig::load(file, overrides) {
        Ok(Loaded { config, warnings, origins }) => {
            warnings.iter().for_each(|warning| warn!("{warning}"));
            settings.reload(config, origins).await;
        }
        Err(why) => error!("keeping the settings as they are: {why}"),
    }
}
