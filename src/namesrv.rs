//! `ringmq namesrv`.

use ringmq_config::{NamesrvConfig, Overrides};
use ringmq_namesrv::NameServer;

use crate::server::{ConfigArgs, announce_boot, serve, stop_signal, tell_supervisor};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let loaded = NamesrvConfig::load(args.config.file.as_deref(), &Overrides::default())?;
    let (config, warnings) = (loaded.config, loaded.warnings);
    if args.config.only_prints() {
        args.config.print(&config, NamesrvConfig::print, &warnings);
        return Ok(());
    }
    serve(args.config.log, async {
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let name_server = NameServer::bind(&config).await?;
        let stop = stop_signal()?;
        // Scripts written for RocketMQ wait for these words.
        announce_boot(
            args.config.log,
            format!("The Name Server boot success. It listens on {}", name_server.local_addr()),
        );
        tell_supervisor(sd_notify::NotifyState::Ready);
        name_server.run(stop).await;
        Ok(())
    })
}
