//! What the commands that run a server have in common.

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::logging::LogArgs;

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
    #[command(flatten)]
    pub log: LogArgs,
}

impl ConfigArgs {
    pub fn only_prints(&self) -> bool {
        self.all || self.important
    }

    pub fn print<C>(&self, config: &C, print: fn(&C, bool) -> String, warnings: &[impl Display]) {
        warnings.iter().for_each(|warning| complain(format_args!("warning: {warning}")));
        announce(print(config, !self.all).trim_end());
    }
}

/// Prints a line. A server carries on if nobody reads it.
pub fn announce(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Where standard output is collected with a log of JSON, it must not have a line of text.
pub fn announce_boot(log: LogArgs, line: String) {
    if log.is_json() { tracing::info!("{line}") } else { announce(line) }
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

/// The usual soft limit allows only a thousand clients or segments.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}

/// Runs a server with logging on standard error.
pub fn serve(log: LogArgs, server: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (repeats, _flush_on_exit) = log.start();
    raise_file_limit();
    // A bug on one thread must not leave the others answering around it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    runtime.spawn(repeats.clone().keep_reporting());
    let outcome = runtime.block_on(server);
    repeats.report_left_out();
    if let (Err(why), true) = (&outcome, log.is_json()) {
        error!("{why:#}");
    }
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
