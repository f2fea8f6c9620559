//! `ringmq topic`.

use anyhow::Result;
use ringmq_admin::humanize::{count, grouped, size, some};
use ringmq_admin::{Balance, Kinds, PlanDigest, Reader, TopicChange, TopicDetail, TopicRow, time};

use crate::manifest;
use crate::print::say;
use crate::session::{AdminArgs, ConfirmArgs, ListArgs, no_match, parse_pair, warn};
use crate::table::{self, bandwidth, group_rate, lag, or_none, per_second};

const EXAMPLES: &str = "\
Examples:
  ringmq topic list --sort lag
  ringmq topic create Orders --queues 16
  ringmq topic show Orders --json | jq .queues
  ringmq topic update Orders --queues 4 --dry-run
  ringmq topic update Orders --retention 7d --retention-bytes 10GiB
  ringmq topic create Jobs --retention 0 --until-consumed
  ringmq topic create Prices --cleanup-policy compact
  ringmq topic purge Orders --dry-run
  ringmq topic balance Orders                  after adding a broker
  ringmq topic export > topics.json";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// List topics, with their traffic and lag
    #[command(after_help = EXAMPLES)]
    List(ListArgs),
    /// Show a topic's retention, bytes and queues, and the groups that read it
    #[command(after_help = EXAMPLES)]
    Show { topic: String },
    /// Create a topic, by default with 8 queues on each broker
    #[command(after_help = EXAMPLES)]
    Create(Change),
    /// Change a topic's queues, access, retention or attributes
    #[command(after_help = EXAMPLES)]
    Update(Change),
    /// Delete a topic and its messages
    Delete {
        topic: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Delete a topic's messages, and keep the topic
    #[command(after_help = EXAMPLES)]
    Purge {
        topic: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Spread write queues over the brokers by load. No queue stops being read
    #[command(after_help = EXAMPLES)]
    Balance {
        /// [default: all but the internal ones]
        topics: Vec<String>,
        /// Also ordered topics and those that Kafka's clients can use, whose keys will move to other queues
        #[arg(long)]
        ordered: bool,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    #[command(flatten)]
    Manifest(manifest::Command),
}

#[derive(Debug, clap::Args)]
pub struct Change {
    topic: String,
    /// The number of queues on each broker
    #[arg(long, value_name = "N")]
    queues: Option<u32>,
    /// In place of --queues, for the producers alone
    #[arg(long, value_name = "N")]
    write_queues: Option<u32>,
    #[arg(long, value_parser = ["read-write", "read-only", "write-only", "closed"])]
    access: Option<String>,
    /// The topic's keys rely on the number of its queues
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    ordered: Option<bool>,
    /// How long messages are kept: a time such as 7d, forever, or default for the storage class's
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    retention: Option<String>,
    /// The size past which a queue's oldest messages are deleted, such as 10GiB, or none
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true)]
    retention_bytes: Option<String>,
    /// Time and size delete only what every group with an offset in the topic has consumed
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    until_consumed: Option<bool>,
    /// delete, compact or compact,delete. Compaction keeps the latest message of each key
    #[arg(long, value_name = "POLICY")]
    cleanup_policy: Option<String>,
    /// Such as message.type=FIFO or storage.class=orders; an empty value removes one. May be repeated
    #[arg(long = "attribute", value_name = "KEY=VALUE", value_parser = parse_attribute)]
    attributes: Vec<(String, String)>,
    /// Only this broker, or the brokers of this cluster. May be repeated
    #[arg(long = "broker", value_name = "NAME")]
    brokers: Vec<String>,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

impl Change {
    fn wanted(&self) -> TopicChange {
        TopicChange {
            brokers: self.brokers.clone(),
            queues: self.queues,
            write_queues: self.write_queues,
            access: serde_json::from_value(self.access.clone().into())
                .expect("clap has checked it"),
            ordered: self.ordered,
            retention: self.retention.clone(),
            retention_bytes: self.retention_bytes.clone(),
            until_consumed: self.until_consumed,
            cleanup_policy: self.cleanup_policy.clone(),
            attributes: self.attributes.iter().cloned().collect(),
        }
    }
}

/// Reads `KEY=VALUE`, without the `+` that `mqadmin` wants before it.
fn parse_attribute(text: &str) -> Result<(String, String), &'static str> {
    parse_pair(text.strip_prefix('+').unwrap_or(text))
}

pub fn run(AdminArgs { command, common }: AdminArgs<Command>) -> Result<()> {
    common.run(async |session| {
        let admin = &session.admin;
        let done = match command {
            Command::List(args) => {
                let list = admin.topics(&args.listing()).await?;
                return session.show_list(&list, TITLES, row, &no_match("topic", list.hidden));
            }
            Command::Show { topic } => return session.show(&admin.topic(&topic).await?, show),
            Command::Manifest(command) => {
                return manifest::run(session, command, Kinds::Topics).await;
            }
            Command::Create(it) => {
                let plan = async || admin.plan_new_topic(&it.topic, &it.wanted()).await;
                session.execute(plan, it.confirm).await
            }
            Command::Update(it) => {
                let plan = async || admin.plan_topic_change(&it.topic, &it.wanted()).await;
                session.execute(plan, it.confirm).await
            }
            Command::Delete { topic, confirm } => {
                session.execute(async || admin.plan_topic_deletion(&topic).await, confirm).await
            }
            Command::Purge { topic, confirm } => {
                let plan =
                    async |shown: Option<&PlanDigest>| admin.plan_topic_purge(&topic, shown).await;
                let plan = session.agree(plan, |plan| plan, confirm).await?;
                session.apply(plan, confirm, async || Ok(())).await
            }
            Command::Balance { topics, ordered, confirm } => {
                let balance = Balance { topics, ordered };
                session.execute(async || admin.plan_balance(&balance).await, confirm).await
            }
        };
        done.map(drop)
    })
}

pub const TITLES: [&str; 8] =
    ["TOPIC", ">QUEUES", ">MESSAGES", ">IN/S", ">BYTES IN", ">GROUPS", ">LAG", "BROKERS"];

pub fn row(topic: &TopicRow) -> [String; 8] {
    let queues = match (topic.read_queues, topic.write_queues) {
        (read, write) if read == write => read.to_string(),
        (read, write) => format!("{read}r/{write}w"),
    };
    let down = topic.brokers_down.iter().map(|name| format!("{name} (down)"));
    [
        topic.name.clone(),
        queues,
        or_none(topic.messages.map(grouped)),
        per_second(topic.received),
        bandwidth(topic.received),
        topic.groups.to_string(),
        grouped(topic.lag),
        some(down.chain(topic.brokers.clone())),
    ]
}

pub fn queue_title(has_partitions: bool) -> &'static str {
    if has_partitions { ">QUEUE (PARTITION)" } else { ">QUEUE" }
}

pub fn queue_name(queue_id: i32, partition: Option<u32>) -> String {
    partition.map_or(queue_id.to_string(), |partition| format!("{queue_id} ({partition})"))
}

fn show(detail: &TopicDetail) -> Result<()> {
    warn(&detail.warnings);
    let (topic, order) = (&detail.topic, if detail.is_ordered { ", ordered" } else { "" });
    let held = topic.messages.map(|it| count(it, "message") + ", ").unwrap_or_default();
    say(&format!("{}: {held}{} a second{order}", topic.name, per_second(topic.received)))?;
    if let Some(alias) = &detail.alias {
        say(&format!("RocketMQ's clients know it as {alias}"))?;
    }
    if let Some(words) = &detail.retention {
        say(&format!("It keeps {words}"))?;
    }
    for it in detail.placements.iter().filter(|_| detail.retention.is_none()) {
        if let Some(words) = &it.retention {
            say(&format!("On {} it keeps {words}", it.broker))?;
        }
    }
    if let Some((local, remote)) = detail.local_bytes.zip(detail.remote_bytes) {
        say(&format!("It takes {} local and {} remote", size(local), size(remote)))?;
    }
    let placements = detail.placements.iter().map(|it| {
        let attributes =
            Vec::from_iter(it.attributes.iter().map(|(key, value)| format!("{key}={value}")));
        let (read, write) = (it.read_queues.to_string(), it.write_queues.to_string());
        let (access, class) = (it.access.name().into(), it.storage_class.clone());
        let [local, remote] = [it.local_bytes, it.remote_bytes].map(|it| or_none(it.map(size)));
        [it.broker.clone(), read, write, access, class, local, remote, attributes.join(" ")]
    });
    table::section(
        ["BROKER", ">QUEUES", ">WRITTEN", "ACCESS", "CLASS", ">LOCAL", ">REMOTE", "ATTRIBUTES"],
        placements,
    )?;
    let queues = detail.queues.iter().map(|it| {
        let [first, next, held] =
            [it.min_offset, it.max_offset, it.max_offset.saturating_sub(it.min_offset)]
                .map(grouped);
        let stored = or_none(it.last_stored.map(time::show));
        [it.broker.clone(), queue_name(it.queue_id, it.partition), first, next, held, stored]
    });
    let queue = queue_title(detail.queues.iter().any(|it| it.partition.is_some()));
    table::section(["BROKER", queue, ">FIRST", ">NEXT", ">MESSAGES", "LAST STORED"], queues)?;
    let reader = |it: &Reader| {
        let [messages, age] = lag(it.lag);
        [
            it.group.clone(),
            it.members.to_string(),
            group_rate(it.delivered, it.protocol.as_deref()),
            messages,
            age,
        ]
    };
    let readers = detail.readers.iter().map(reader);
    table::section(["GROUP", ">MEMBERS", ">OUT/S", ">LAG", ">OLDEST"], readers)
}
