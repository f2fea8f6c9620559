//! `ringmq cluster takeover`.

use std::time::Instant;

use anyhow::{Result, bail};
use ringmq_admin::words::some;
use ringmq_admin::{HeldTopics, Takeover, TakeoverOptions};

use super::drain::{self, LOOK_EVERY, Patience, TELL_EVERY};
use crate::operate::{Consent, Session, remark};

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
    patience: Patience,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let Patience { quiet_for, timeout } = args.patience;
    let options = TakeoverOptions { quiet_for, allows_reordering: args.allow_reordering };
    let prepare =
        async |_: Option<&_>| session.admin.plan_takeover(&args.broker, &args.to, options).await;
    let Takeover { plan, heir, held } = session.agree(prepare, |it| &it.plan, args.consent).await?;
    let mut has_just_left = false;
    let hand_on = async || {
        has_just_left = session.admin.hand_on(heir).await?;
        Ok(())
    };
    if !session.apply(plan, args.consent, hand_on).await?.is_applied {
        return Ok(());
    }
    if args.no_wait {
        if held.names().len() > 0 {
            remark(&format!("{} until this is run without --no-wait.", closed(&held, &args)));
        }
        return Ok(());
    }
    let began = Instant::now();
    open_held_topics(session, held, &args).await?;
    let timeout = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
    let has_just_left = has_just_left && began.elapsed() < quiet_for;
    drain::wait(session, &args.broker, Patience { quiet_for, timeout }, has_just_left).await
}

fn closed(held: &HeldTopics, args: &Args) -> String {
    format!("{} keeps {} closed to consumers", args.to, some(held.names()))
}

/// Opens the ordered topics to consumers as each is read on the old broker. Returns once all are.
async fn open_held_topics(session: &Session, mut held: HeldTopics, args: &Args) -> Result<()> {
    let (began, mut told_at) = (Instant::now(), None::<Instant>);
    while held.names().len() > 0 {
        let lagging = session.admin.open_held_topics(&mut held).await?;
        if held.names().len() == 0 {
            break;
        }
        let until = match lagging.is_empty() {
            true => format!("producers have left {}", args.broker),
            false => format!("{} is read by {}", args.broker, some(lagging)),
        };
        if args.patience.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            bail!("{} until {until}; run this again to go on", closed(&held, args));
        }
        if told_at.is_none_or(|at| at.elapsed() >= TELL_EVERY) {
            remark(&format!("{} until {until}.", closed(&held, args)));
            told_at = Some(Instant::now());
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(())
}
