//! `ringmq cluster drain`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use ringmq_admin::DrainState;
use ringmq_admin::humanize::{count, some};
use ringmq_config::parse;

use crate::print::say;
use crate::session::{ConfirmArgs, Session, notice};

pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
pub const REPORT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
No send fails: producers leave as they refresh their routes. The broker stays drained, also across \
restarts, if this command is interrupted; run it again to go on waiting.")]
pub struct Args {
    /// The broker's brokerName
    broker: String,
    /// Put it back in the routes
    #[arg(long, conflicts_with_all = ["quiet_for", "timeout"])]
    undo: bool,
    /// Do not wait for its consumers
    #[arg(long, conflicts_with_all = ["undo", "quiet_for", "timeout"])]
    no_wait: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct WaitArgs {
    /// For so long nothing must have been sent to it. Stock producers keep a route for 30 s
    #[arg(long, value_name = "TIME", default_value = "35s", value_parser = quiet_time)]
    pub quiet_for: Duration,
    /// Give up waiting after this long
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    pub timeout: Option<Duration>,
}

fn quiet_time(text: &str) -> Result<Duration, String> {
    Some(parse::duration(text)?)
        .filter(|it| it.as_secs() <= 600)
        .ok_or("it can be 10m at most".into())
}

fn obstacles(state: &DrainState, quiet_for: u64) -> String {
    let groups =
        some(std::collections::BTreeSet::from_iter(state.lagging.iter().map(|it| &it.group)));
    let or_kafka = if state.partitions > 0 { ", or that write to its partitions" } else { "" };
    let all = [
        (
            state.quiet_seconds < quiet_for,
            format!("producers that may have an old route{or_kafka}"),
        ),
        (state.unread > 0, format!("{} (of {groups})", count(state.unread, "unread message"))),
        (state.timers > 0, count(state.timers, "pending timer")),
        (state.open_transactions > 0, count(state.open_transactions, "open transaction")),
    ];
    Vec::from_iter(all.into_iter().filter_map(|(holds, text)| holds.then_some(text))).join(", ")
}

fn show_drained(broker: &str, state: &DrainState) -> Result<()> {
    say(&format!("{broker} is drained, and can be stopped."))?;
    let forget = format!("`ringmq cluster forget {broker}`");
    say(&match state.partitions {
        0 => format!("If that is for good, {forget} then ends the tools' warnings about it."),
        partitions => format!(
            "Kafka's clients then cannot use its {}, until {forget} starts those anew elsewhere.",
            count(partitions, "partition")
        ),
    })
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let plan = async || session.admin.plan_drain(&args.broker, args.undo).await;
    let plan = session.execute(plan, args.confirm).await?;
    let has_just_left = !plan.steps.is_empty();
    if !plan.is_applied || args.undo || args.no_wait {
        return Ok(());
    }
    wait(session, &args.broker, args.wait, has_just_left).await
}

/// Waits until the broker, which is out of the routes, holds nothing unread.
pub async fn wait(
    session: &Session,
    broker: &str,
    wait: WaitArgs,
    has_just_left: bool,
) -> Result<()> {
    let (began, quiet_for) = (Instant::now(), wait.quiet_for.as_secs());
    let (mut reported_at, mut last_write) = (None::<Instant>, (None, began));
    loop {
        let mut state = session.admin.drain_state(broker).await?;
        ensure!(state.is_out_of_routes, "{broker} has been put back in the routes");
        if state.log_end != last_write.0 {
            last_write = (state.log_end, Instant::now());
        }
        if state.log_end.is_some() {
            state.quiet_seconds = last_write.1.elapsed().as_secs();
        }
        // A producer that has sent nothing lately may still have its old route.
        if has_just_left {
            state.quiet_seconds = state.quiet_seconds.min(began.elapsed().as_secs());
        }
        if state.is_drained(quiet_for) {
            return session.show(&state, |state| show_drained(broker, state));
        }
        if wait.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            bail!(
                "{broker} is out of the routes, but still waits for {}",
                obstacles(&state, quiet_for)
            );
        }
        if reported_at.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL) {
            notice(&format!("Waiting for {}.", obstacles(&state, quiet_for)));
            reported_at = Some(Instant::now());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
