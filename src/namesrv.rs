//! `ringmq namesrv`.

use ringmq_config::{NamesrvConfig, Overrides};
use ringmq_namesrv::NameServer;

use crate::server::{ConfigArgs, announce, serve, stop_signal, tell_supervisor};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let loaded = NamesrvConfig::load(args.config.file.as_deref(), &Overrides::default())?;
    let Some(config) = args.config.review(loaded, NamesrvConfig::print) else {
        return Ok(());
    };
    serve(async {
        let name_server = NameServer::bind(&config).await?;
        let stop = stop_signal()?;
        // Scripts written for RocketMQ wait for these words.
        announce(format!(
            "The Name Server boot success. It listens on {}",
            name_server.local_addr()
        ));
        tell_supervisor(sd_notify::NotifyState::Ready);
        name_server.run(stop).await;
        Ok(())
    })
}
