//! `ringmq dlq`: the messages that a consumer group has given up on.

use anyhow::Result;
use ringmq_admin::humanize::count;
use ringmq_admin::{DeadLetter, PlanDigest, Resend, time};
use ringmq_records::name;

use crate::message::{body, keys};
use crate::print::{say, say_json};
use crate::session::{AdminArgs, ConfirmArgs, Session, notice, warn};
use crate::table::{self, clip, or_none};

/// The most characters of keys or a body in the table.
const CELL_CHARS: usize = 60;

const EXAMPLES: &str = "\
Examples:
  ringmq dlq list
  ringmq dlq list billing --json | jq .body
  ringmq dlq resend billing --dry-run
  ringmq dlq resend billing
  ringmq dlq resend billing 7F00000100002A9F00000000000004D2
  ringmq dlq purge billing";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Show the groups that have dead letters, or one group's dead letters. JSON is a line for each
    #[command(after_help = EXAMPLES)]
    List {
        /// The consumer group. Without it, each group's counts are shown
        #[arg(value_parser = parse_group)]
        group: Option<String>,
        /// Show at most this many of the group's dead letters, those that are waiting first
        #[arg(long, value_name = "N", default_value_t = 100, requires = "group", value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
        limit: u64,
    },
    /// Deliver a group's dead letters again, to that group only
    #[command(after_help = EXAMPLES)]
    Resend {
        /// The consumer group
        #[arg(value_parser = parse_group)]
        group: String,
        /// Resend just these, as `ringmq dlq list GROUP` shows them, even if they have been resent
        /// before. Without any, all that are waiting are resent
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Say what would be resent, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete a group's dead letters, whether or not they have been resent
    #[command(after_help = EXAMPLES)]
    Purge {
        /// The consumer group
        #[arg(value_parser = parse_group)]
        group: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
}

/// Reads a group's name, or that of its dead-letter topic, which is what a dashboard shows.
fn parse_group(text: &str) -> Result<String, name::NameError> {
    let group = text.strip_prefix(name::DLQ_PREFIX).unwrap_or(text);
    name::check_group(group).map(|()| group.into())
}

pub fn run(AdminArgs { command, common }: AdminArgs<Command>) -> Result<()> {
    common.run(async |session| match command {
        Command::List { group: None, .. } => list_groups(session).await,
        Command::List { group: Some(group), limit } => {
            list_dead_letters(session, &group, limit).await
        }
        Command::Resend { group, ids, dry_run } => {
            let plan = session.admin.plan_resend(&group, &Resend { ids }, None).await?;
            let resent = if dry_run { plan.preview() } else { session.admin.resend(plan).await? };
            warn(&resent.warnings);
            session.show(&resent, |resent| say(&resent.summary))
        }
        Command::Purge { group, confirm } => {
            let plan = async |shown: Option<&PlanDigest>| {
                session.admin.plan_dlq_purge(&group, shown).await
            };
            let plan = session.agree(plan, |plan| plan, confirm).await?;
            session.apply(plan, confirm, async || Ok(())).await.map(drop)
        }
    })
}

async fn list_groups(session: &Session) -> Result<()> {
    let list = session.admin.dead_letter_counts().await?;
    warn(&list.warnings);
    list.rows.is_empty().then(|| notice("No group has dead letters."));
    if session.json {
        return list.rows.iter().try_for_each(say_json);
    }
    let rows =
        list.rows.into_iter().map(|it| [it.group, it.waiting.to_string(), it.resent.to_string()]);
    table::print(["GROUP", "WAITING", "RESENT"], rows)
}

async fn list_dead_letters(session: &Session, group: &str, limit: u64) -> Result<()> {
    let (mut rows, mut shown) = (Vec::new(), 0);
    let max_body = (!session.json).then_some(4 * (CELL_CHARS + 1));
    let total = loop {
        let page =
            session.admin.dead_letters(group, shown, (limit - shown) as usize, max_body).await?;
        (shown == 0).then(|| warn(&page.warnings));
        match session.json {
            true => page.letters.iter().try_for_each(say_json)?,
            false => rows.extend(page.letters.iter().map(row)),
        }
        shown += page.letters.len() as u64;
        if page.letters.is_empty() || shown >= limit.min(page.waiting + page.resent) {
            break page.waiting + page.resent;
        }
    };
    table::print(["ID", "STATE", "TOPIC", "TIME", "TRIES", "KEYS", "BODY"], rows)?;
    if shown == 0 {
        notice(&format!("The group {group} has no dead letters."));
    } else if shown < total {
        notice(&format!(
            "Showing {shown} of {}; raise --limit for more.",
            count(total, "dead letter")
        ));
    }
    Ok(())
}

fn row(DeadLetter { message, original_topic, resent }: &DeadLetter) -> [String; 7] {
    [
        message.id.clone(),
        if *resent { "resent" } else { "waiting" }.into(),
        or_none(original_topic.as_ref()),
        time::show(message.store_timestamp),
        message.tries.to_string(),
        clip(&keys(message), CELL_CHARS),
        clip(&body(message), CELL_CHARS),
    ]
}
