//! `ringmq message`.

use anyhow::{Result, ensure};
use ringmq_admin::humanize::size;
use ringmq_admin::{Message, Search, Timeline, time};

use crate::print::say;
use crate::session::{AdminArgs, notice, warn};
use crate::table::{self, or_none};

const EXAMPLES: &str = "\
Examples:
  ringmq message find Orders                         the newest 20
  ringmq message find Orders --key order-17
  ringmq message find Orders --from -15m --to -10m --limit 500 --json
  ringmq message find Orders --queue 3 --offset 120 --limit 1
  ringmq message show 7F00000100002A9F00200000000004D2
  ringmq message show AC1100020001251A69D7 --topic Orders

`ringmq send` sends one, and `ringmq tail` follows a topic.";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Print a topic's messages by id, key, time or offset. It says so if there are more
    #[command(after_help = EXAMPLES)]
    Find(Find),
    /// Print one message, and its timeline from its send to each group
    #[command(after_help = EXAMPLES)]
    Show {
        /// The id that its producer gave it, or its offset id
        id: String,
        /// The message's topic, which an offset id does not need
        #[arg(long)]
        topic: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
pub struct Find {
    topic: String,
    #[arg(long, conflicts_with = "key")]
    id: Option<String>,
    #[arg(long)]
    key: Option<String>,
    /// Stored at this time or later: -15m, 14:30, 2025-03-01, '2025-03-01 14:30' or earliest
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Stored at this time or earlier. A date includes all of that day
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,
    #[arg(long, value_name = "N")]
    queue: Option<u32>,
    /// From this offset on, in each queue
    #[arg(long, value_name = "N", conflicts_with_all = ["id", "key"])]
    offset: Option<u64>,
    /// The most messages to print, up to 10,000
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
}

pub fn run(AdminArgs { command, common }: AdminArgs<Command>) -> Result<()> {
    common.run(async |session| match command {
        Command::Find(Find { topic, id, key, from, to, broker, queue, offset, limit }) => {
            let search = Search { id, key, from, to, zone: None, broker, queue, offset, limit: Some(limit), max_body: None };
            let found = session.admin.search(&topic, &search).await?;
            session.show(&found, |found| table::print(TITLES, found.messages.iter().map(row)))?;
            found.more.iter().for_each(|more| notice(&format!("There are more: {more}.")));
            ensure!(found.warnings.is_empty(), "the search is incomplete: {}", found.warnings.join("; "));
            let is_sought = search.id.is_some() || search.key.is_some();
            ensure!(!found.messages.is_empty() || !is_sought, "{topic} has no such message; one that waits for its time or its commit is found only by its id");
            found.messages.is_empty().then(|| notice("No message matches."));
            Ok(())
        }
        Command::Show { id, topic } => {
            let topic = match topic {
                Some(topic) => topic,
                None => session.admin.topic_of(&id).await?,
            };
            session.show(&session.admin.timeline(&topic, &id, None).await?, show)
        }
    })
}

const TITLES: [&str; 6] = ["STORED", "ID", "PLACE", "TAG", "KEYS", "BODY"];

pub fn body(message: &Message) -> String {
    let hex = || format!("hex:{}", message.body_hex.as_deref().unwrap_or_default());
    message.body.clone().unwrap_or_else(hex)
}

pub fn keys(message: &Message) -> String {
    or_none(message.properties.get("KEYS"))
}

fn location(message: &Message) -> String {
    let offset = if message.is_held { "held".into() } else { message.queue_offset.to_string() };
    format!("{}/{}@{offset}", message.broker, message.queue_id)
}

fn row(it: &Message) -> [String; 6] {
    let stored = time::show(it.store_timestamp);
    [stored, it.id.clone(), location(it), or_none(it.tag.as_ref()), keys(it), body(it)]
}

fn show(Timeline { message, events, deliveries, warnings }: &Timeline) -> Result<()> {
    warn(warnings);
    warn(message.body_note.as_slice());
    let Message { id, topic, offset_id, properties, .. } = message;
    say(&format!("{id} in {topic}, {}; offset id {offset_id}", size(message.size as u64)))?;
    let properties = properties.iter().map(|(key, value)| [key.clone(), value.clone()]);
    table::section(["PROPERTY", "VALUE"], properties)?;
    let events = events
        .iter()
        .map(|it| [time::show(it.unix_millis), or_none(it.group.as_ref()), it.text.clone()]);
    table::section(["TIME", "GROUP", "EVENT"], events)?;
    let word = |state| serde_json::json!(state).as_str().unwrap_or_default().replace('_', " ");
    let groups = deliveries.iter().map(|it| [it.group.clone(), word(it.state), it.text.clone()]);
    table::section(["GROUP", "STATE", "BECAUSE"], groups)?;
    say("")?;
    body(message).lines().try_for_each(say)
}
