//! `ringmq dlq`: the messages that a consumer group has given up on.
//!
//! A dead letter stays in `%DLQ%group` until it expires. How far they have been resent is the offset
//! of a group of our own on that queue, so the broker keeps it and every operator sees the same.

mod list;
mod queues;
mod resend;

use anyhow::Result;
use ringmq_protocol::name;

use self::queues::DeadLetters;
use crate::send::{NameServerArgs, with_remedy};

const EXAMPLES: &str = "\
Examples:
  ringmq dlq list
  ringmq dlq list billing --json | jq .body
  ringmq dlq resend billing --dry-run
  ringmq dlq resend billing
  ringmq dlq resend billing 7F00000100002A9F00000000000004D2";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    name_servers: NameServerArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show the groups that have dead letters, or one group's dead letters
    #[command(after_help = EXAMPLES)]
    List(list::Args),
    /// Deliver a group's dead letters again, to that group only
    #[command(after_help = EXAMPLES)]
    Resend(resend::Args),
}

pub fn run(args: Args) -> Result<()> {
    let letters = DeadLetters::new(args.name_servers.cluster()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = match args.command {
        Command::List(args) => runtime.block_on(list::run(&letters, args)),
        Command::Resend(args) => runtime.block_on(resend::run(&letters, args)),
    };
    match outcome.map_err(anyhow::Error::downcast) {
        Err(Ok(error)) => Err(with_remedy(error)),
        Err(Err(error)) => Err(error),
        Ok(()) => Ok(()),
    }
}

/// Also takes the name of the group's dead-letter topic, which is what a dashboard shows.
fn parse_group(text: &str) -> Result<String, name::NameError> {
    let group = text.strip_prefix(name::DLQ_PREFIX).unwrap_or(text);
    name::check_group(group).map(|()| group.into())
}

fn count(letters: u64) -> String {
    format!("{letters} dead letter{}", if letters == 1 { "" } else { "s" })
}
