//! A server's log, on standard error: text or JSON, a line for each event, with repeats limited.

use std::collections::HashMap;
use std::fmt;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Subscriber, warn};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

use crate::print::escape;

/// How many lines may wait to be written.
const WAITING_LINES: usize = 8192;
/// So many lines from one call site pass at once, and then [`IN_PERIOD`] in each period.
const BURST: u32 = 100;
const IN_PERIOD: u32 = 10;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct LogArgs {
    #[arg(long, value_name = "FORMAT", env = "RINGMQ_LOG_FORMAT", value_enum, default_value_t)]
    log_format: Format,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "RINGMQ_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Default)]
struct CallSite {
    spent: u32,
    left_out: u64,
    /// The first line that was left out.
    example: String,
}

/// Limits repeated lines, with an entry for each call site that has logged.
#[derive(Clone, Default)]
pub struct Repeats(Arc<Mutex<HashMap<Identifier, CallSite>>>);

impl<S: Subscriber> tracing_subscriber::Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let mut call_sites = self.call_sites();
        let site = call_sites.entry(event.metadata().callsite()).or_default();
        if site.spent < BURST || event.metadata().target() == module_path!() {
            site.spent = site.spent.saturating_add(1);
            return true;
        }
        if site.left_out == 0 {
            event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
                site.example = format!("{value:?}")
            });
        }
        site.left_out += 1;
        false
    }
}

impl Repeats {
    fn call_sites(&self) -> MutexGuard<'_, HashMap<Identifier, CallSite>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says how many lines have been left out since the last time.
    pub fn report_left_out(&self) {
        let reset = |site: &mut CallSite| {
            site.spent = site.spent.saturating_sub(IN_PERIOD);
            (std::mem::take(&mut site.left_out), std::mem::take(&mut site.example))
        };
        let left_out = Vec::from_iter(self.call_sites().values_mut().map(reset));
        for (count, example) in left_out.into_iter().filter(|(count, _)| *count > 0) {
            warn!("left out {count} lines like: {example}");
        }
    }

    pub async fn keep_reporting(self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            self.report_left_out();
        }
    }
}

impl LogArgs {
    pub fn is_json(self) -> bool {
        matches!(self.log_format, Format::Json)
    }

    /// What is waiting is written when the guard is dropped.
    pub fn start(self) -> (Repeats, WorkerGuard) {
        // A stalled pipe or a full disk costs log lines, and holds up no thread.
        let (log, guard) = NonBlockingBuilder::default()
            .buffered_lines_limit(WAITING_LINES)
            .finish(std::io::stderr());
        let plain = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(log)
            .log_internal_errors(false);
        // A client's words must not forge a line, or steer a terminal.
        let harmless =
            debug_fn(|out, _, value| out.write_str(&escape(format!("{value:?}").as_bytes())));
        let lines = match self.log_format {
            Format::Text => plain
                .with_ansi(std::io::stderr().is_terminal())
                .fmt_fields(harmless.delimited(" "))
                .boxed(),
            Format::Json => plain.json().flatten_event(true).boxed(),
        };
        // Raft logs every missed heartbeat, and HTTP's crates may log a webhook's URL.
        let own = Targets::new().with_target("ringmq", self.log_level);
        let repeats = Repeats::default();
        tracing_subscriber::registry().with(lines).with(repeats.clone()).with(own).init();
        (repeats, guard)
    }
}
