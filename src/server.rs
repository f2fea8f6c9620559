//! What the commands that run a server have in common.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Context;
use ringmq_config::Loaded;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, info, warn};
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// How many may wait to be written.
const LOG_LINES: usize = 8192;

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
        loaded.warnings.iter().for_each(|warning| complain(format_args!("warning: {warning}")));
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

/// Tells systemd, if that has started the process.
pub fn tell_supervisor(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("cannot reach systemd at NOTIFY_SOCKET: {error}");
    }
}

/// Prints a line on standard error, if that can be written.
pub fn complain(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "ringmq: {line}");
}

/// Runs a server with logging on standard error.
pub fn serve(server: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let ansi = std::io::stderr().is_terminal();
    // A stalled pipe or a full disk costs log lines, and holds up no thread.
    let (log, _flush_on_exit) =
        NonBlockingBuilder::default().buffered_lines_limit(LOG_LINES).finish(std::io::stderr());
    let format = tracing_subscriber::fmt().with_ansi(ansi).with_target(false);
    // Raft logs every missed heartbeat. The controller says what matters.
    let quiet = Targets::new().with_default(Level::INFO).with_target("openraft", LevelFilter::OFF);
    format.with_writer(log).log_internal_errors(false).finish().with(quiet).init();
    // The usual soft limit allows only a thousand clients.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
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
        tell_supervisor(NotifyState::Stopping);
    })
}
