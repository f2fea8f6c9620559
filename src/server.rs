//! What the commands that run a server have in common.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Context;
use ringmq_config::Loaded;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// Settings, in RocketMQ's properties format
    #[arg(short = 'c', long = "config", alias = "configFile", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Print every effective setting, and exit
    #[arg(short = 'p', long = "print", alias = "printConfigItem")]
    all: bool,
    /// Print the important settings, and exit
    #[arg(short = 'm', long = "print-important", alias = "printImportantConfig")]
    important: bool,
}

impl ConfigArgs {
    /// Shows the warnings. Returns the settings, unless they were only to be printed.
    pub fn review<C>(&self, loaded: Loaded<C>, print: fn(&C, bool) -> String) -> Option<C> {
        loaded.warnings.iter().for_each(|warning| eprintln!("ringmq: warning: {warning}"));
        if self.all || self.important {
            announce(print(&loaded.config, !self.all).trim_end());
            return None;
        }
        Some(loaded.config)
    }
}

/// Prints a line. A server carries on if nobody reads it.
pub fn announce(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Runs a server with logging on standard error.
pub fn serve(server: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let ansi = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(ansi)
        .with_target(false)
        .init();
    // A bug on one thread must not leave the others answering around it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(server);
    // A look-up that waits for a slow disk must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Completes on SIGTERM or SIGINT, which are caught from this call on.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let catch = |kind| signal(kind).context("cannot catch signals");
    let (mut terminate, mut interrupt) =
        (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
    })
}
