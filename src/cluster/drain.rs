//! `ringmq cluster drain`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use ringmq_admin::DrainState;
use ringmq_admin::words::{count, some};
use ringmq_config::parse;

use crate::operate::{Consent, Session, remark};
use crate::print::say;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const TELL_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
No send fails: producers leave as they refresh their routes. The broker stays drained, also across \
restarts, if this command is interrupted; run it again to go on waiting.")]
pub struct Args {
    /// Its brokerName
    broker: String,
    /// Put it back in the routes
    #[arg(long)]
    undo: bool,
    /// Do not wait for its consumers
    #[arg(long, conflicts_with = "undo")]
    no_wait: bool,
    /// For so long nothing must have been sent to it. Stock producers keep a route for 30 s
    #[arg(long, value_name = "TIME", default_value = "35s", value_parser = parse::duration)]
    quiet_for: Duration,
    /// Give up waiting after this long
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    consent: Consent,
}

fn obstacles(state: &DrainState, quiet_for: u64) -> String {
    let groups =
        some(std::collections::BTreeSet::from_iter(state.lagging.iter().map(|it| &it.group)));
    let all = [
        (state.quiet_seconds < quiet_for, "producers that may have an old route".into()),
        (state.unread > 0, format!("{} (of {groups})", count(state.unread, "unread message"))),
        (state.timers > 0, count(state.timers, "pending timer")),
        (state.open_transactions > 0, count(state.open_transactions, "open transaction")),
    ];
    Vec::from_iter(all.into_iter().filter_map(|(holds, text)| holds.then_some(text))).join(", ")
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    ensure!(args.quiet_for.as_secs() <= 600, "--quiet-for can be 10m at most");
    let plan = session.admin.plan_drain(&args.broker, args.undo).await?;
    // A producer that has sent nothing lately may still have its old route.
    let not_before = if plan.steps.is_empty() { Duration::ZERO } else { args.quiet_for };
    if !session.carry_out(plan, args.consent).await? || args.undo || args.no_wait {
        return Ok(());
    }
    let (began, quiet_for, mut told_at) =
        (Instant::now(), args.quiet_for.as_secs(), None::<Instant>);
    loop {
        let mut state = session.admin.drain_state(&args.broker).await?;
        ensure!(state.is_out_of_routes, "{} has been put back in the routes", args.broker);
        if began.elapsed() < not_before {
            state.quiet_seconds = state.quiet_seconds.min(began.elapsed().as_secs());
        }
        if state.is_drained(quiet_for) {
            return session.show(&state, |_| {
                say(&format!("{} is drained, and can be stopped.", args.broker))
            });
        }
        if args.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            bail!(
                "{} is out of the routes, but still waits for {}",
                args.broker,
                obstacles(&state, quiet_for)
            );
        }
        if told_at.is_none_or(|at| at.elapsed() >= TELL_EVERY) {
            remark(&format!("Waiting for {}.", obstacles(&state, quiet_for)));
            told_at = Some(Instant::now());
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
