//! `ringmq cluster takeover`.

use std::time::Instant;

use anyhow::{Result, bail};
use ringmq_admin::humanize::some;
use ringmq_admin::{ClosedTopics, Takeover, TakeoverOptions};

use super::drain::{self, POLL_INTERVAL, REPORT_INTERVAL, WaitArgs};
use crate::session::{ConfirmArgs, Session, notice};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Both must be registered with these name servers. No message is moved: producers turn to the new \
broker, and consumers finish what the old one holds. They get an ordered topic from the new one only \
after that. If this command is interrupted, run it again. Swap the two names to go back.")]
pub struct Args {
    /// The brokerName of the broker that is to go
    broker: String,
    /// The brokerName of the broker that takes its place
    #[arg(long, value_name = "BROKER")]
    to: String,
    /// Do not wait for the old broker's consumers. Ordered topics stay closed to them on the new
    /// one until this is run again
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// Let the keys of ordered topics overtake their earlier messages
    #[arg(long)]
    allow_reordering: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let WaitArgs { quiet_for, timeout } = args.wait;
    let options = TakeoverOptions { quiet_for, allows_reordering: args.allow_reordering };
    let prepare =
        async |_: Option<&_>| session.admin.plan_takeover(&args.broker, &args.to, options).await;
    let Takeover { plan, switch, closed } =
        session.agree(prepare, |it| &it.plan, args.confirm).await?;
    let mut has_just_left = false;
    let switch_routes = async || {
        has_just_left = session.admin.switch_routes(switch).await?;
        Ok(())
    };
    if !session.apply(plan, args.confirm, switch_routes).await?.is_applied {
        return Ok(());
    }
    if args.no_wait {
        if closed.names().len() > 0 {
            notice(&format!("{} until this is run without --no-wait.", describe(&closed, &args)));
        }
        return Ok(());
    }
    let began = Instant::now();
    open_ordered_topics(session, closed, &args).await?;
    let timeout = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
    let has_just_left = has_just_left && began.elapsed() < quiet_for;
    drain::wait(session, &args.broker, WaitArgs { quiet_for, timeout }, has_just_left).await
}

fn describe(closed: &ClosedTopics, args: &Args) -> String {
    format!("{} keeps {} closed to consumers", args.to, some(closed.names()))
}

/// Opens the ordered topics to consumers as each is read on the old broker. Returns once all are.
async fn open_ordered_topics(
    session: &Session,
    mut closed: ClosedTopics,
    args: &Args,
) -> Result<()> {
    let (began, mut reported_at) = (Instant::now(), None::<Instant>);
    while closed.names().len() > 0 {
        let lagging = session.admin.open_ordered_topics(&mut closed).await?;
        if closed.names().len() == 0 {
            break;
        }
        let until = match lagging.is_empty() {
            true => format!("producers have left {}", args.broker),
            false => format!("{} is read by {}", args.broker, some(lagging)),
        };
        if args.wait.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            bail!("{} until {until}; run this again to go on", describe(&closed, args));
        }
        if reported_at.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL) {
            notice(&format!("{} until {until}.", describe(&closed, args)));
            reported_at = Some(Instant::now());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
