//! `ringmq group`.

use anyhow::Result;
use ringmq_admin::humanize::{count, grouped, quoted, some, span};
use ringmq_admin::{GroupChange, GroupDetail, GroupOptions, GroupRow, Kinds, PlanDigest, Rewind};
use ringmq_records::name;

use crate::manifest;
use crate::print::say;
use crate::session::{AdminArgs, ConfirmArgs, ListArgs, no_match, notice, warn};
use crate::table::{self, group_rate, lag, or_none};
use crate::topic::{queue_name, queue_title};

const EXAMPLES: &str = "\
Examples:
  ringmq group list --sort lag
  ringmq group show billing
  ringmq group rewind billing -15m --dry-run
  ringmq group rewind billing '2025-03-01 14:30' --topic Orders
  ringmq group rewind billing latest           skip the backlog
  ringmq group rewind billing --undo
  ringmq group update billing --paused";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// List consumer groups, with their members and lag
    #[command(after_help = EXAMPLES)]
    List(ListArgs),
    /// Show a group's members, and its progress in each queue
    Show { group: String },
    /// Create a group on every broker
    Create(Change),
    /// Pause a group, or change its retries
    #[command(after_help = EXAMPLES)]
    Update(Change),
    /// Delete a group, with its offsets, retries and dead letters
    Delete {
        group: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Move a group's offsets to a time, whether it is online or not
    #[command(after_help = EXAMPLES)]
    Rewind {
        group: String,
        /// -1h30m, 14:30, 2025-03-01, '2025-03-01 14:30', '2025-03-01 14:30 +08:00', earliest or latest
        #[arg(value_name = "TIME", allow_hyphen_values = true, required_unless_present = "undo")]
        to: Option<String>,
        /// Only this topic; may be repeated [default: all that it reads]
        #[arg(long = "topic", value_name = "NAME")]
        topics: Vec<String>,
        /// Go back to where it was before its last rewind
        #[arg(long, conflicts_with_all = ["to", "topics"])]
        undo: bool,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    #[command(flatten)]
    Manifest(manifest::Command),
}

#[derive(Debug, clap::Args)]
pub struct Change {
    group: String,
    /// The group's members are given nothing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    paused: Option<bool>,
    /// Retries before a message becomes a dead letter. A consumer's own limit goes first
    #[arg(long, value_name = "N")]
    max_retries: Option<u16>,
    #[arg(long, value_name = "N")]
    retry_queues: Option<u16>,
    #[arg(long, value_name = "BOOL")]
    allows_broadcast: Option<bool>,
    /// The group consumes in order, so `topic balance` leaves its topics alone
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    ordered: Option<bool>,
    /// Only this broker, or the brokers of this cluster. May be repeated
    #[arg(long = "broker", value_name = "NAME")]
    brokers: Vec<String>,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

impl Change {
    fn wanted(&self) -> GroupChange {
        let &Self { paused, max_retries, retry_queues, allows_broadcast, ordered, .. } = self;
        let settings =
            GroupOptions { paused, max_retries, retry_queues, allows_broadcast, ordered };
        GroupChange { brokers: self.brokers.clone(), settings }
    }
}

pub fn run(AdminArgs { command, common }: AdminArgs<Command>) -> Result<()> {
    common.run(async |session| {
        let admin = &session.admin;
        let done = match command {
            Command::List(args) => {
                let list = admin.groups(&args.listing()).await?;
                return session.show_list(&list, TITLES, row, &no_match("group", list.hidden));
            }
            Command::Show { group } => return session.show(&admin.group(&group).await?, show),
            Command::Manifest(command) => {
                return manifest::run(session, command, Kinds::Groups).await;
            }
            Command::Create(it) => {
                let plan = async || admin.plan_new_group(&it.group, &it.wanted()).await;
                session.execute(plan, it.confirm).await
            }
            Command::Update(it) => {
                let plan = async || admin.plan_group_change(&it.group, &it.wanted()).await;
                session.execute(plan, it.confirm).await
            }
            Command::Delete { group, confirm } => {
                session.execute(async || admin.plan_group_deletion(&group).await, confirm).await
            }
            Command::Rewind { group, to, topics, undo, confirm } => {
                let rewind = Rewind { to, zone: None, topics, undo };
                let plan = async |shown: Option<&PlanDigest>| {
                    admin.plan_rewind(&group, &rewind, shown).await
                };
                let plan = session.agree(plan, |plan| plan, confirm).await?;
                session.apply(plan, confirm, async || Ok(())).await.inspect(|plan| {
                    if plan.is_applied && !session.json && plan.counts.values().any(|&n| n > 0) {
                        let group = quoted(&group);
                        notice(&format!("`ringmq group rewind {group} --undo` takes it back."));
                    }
                })
            }
        };
        done.map(drop)
    })
}

pub const TITLES: [&str; 8] =
    ["GROUP", "STATE", ">MEMBERS", ">OUT/S", ">LAG", ">OLDEST", ">DEAD", "TOPICS"];

fn state(group: &GroupRow) -> &'static str {
    match group {
        GroupRow { is_paused: true, .. } => "paused",
        GroupRow { conflict: Some(_), .. } => "conflict",
        GroupRow { members: 0, .. } => "offline",
        GroupRow { is_broadcast: true, .. } => "broadcast",
        _ if group.has_kafka_members() => "online (Kafka)",
        _ => "online",
    }
}

pub fn row(group: &GroupRow) -> [String; 8] {
    let [messages, age] = lag(Some(group.lag).filter(|_| !group.is_broadcast));
    let (members, rate) =
        (group.members.to_string(), group_rate(group.delivered, group.protocol.as_deref()));
    let (dead, topics) = (grouped(group.dead_letters), some(&group.topics));
    [group.name.clone(), state(group).into(), members, rate, messages, age, dead, topics]
}

fn show(detail: &GroupDetail) -> Result<()> {
    let group = &detail.group;
    warn(&detail.warnings);
    warn(group.conflict.as_slice());
    let (unread, dead) =
        (count(group.lag.messages, "unread message"), count(group.dead_letters, "dead letter"));
    say(&format!("{}: {}, {unread}, {dead}", group.name, state(group)))?;
    let settings =
        detail.settings.facts().into_iter().map(|(key, value)| format!("{key}: {value}"));
    say(&Vec::from_iter(settings).join(", "))?;
    let members = detail.members.iter();
    let members = members.map(|it| [&it.client_id, &it.address, &it.language].map(String::clone));
    table::section(["MEMBER", "ADDRESS", "LANGUAGE"], members)?;
    let is_shown = |topic: &str, unread: u64| !name::is_retry_topic(topic) || unread > 0;
    let readers = detail.readers.iter().filter(|it| is_shown(&it.topic, it.unread())).map(|it| {
        let ([messages, age], filter) = (lag(it.lag), detail.subscriptions.get(&it.topic));
        [
            it.topic.clone(),
            group_rate(it.delivered, it.protocol.as_deref()),
            messages,
            age,
            or_none(filter),
        ]
    });
    table::section(["TOPIC", ">OUT/S", ">LAG", ">OLDEST", "FILTER"], readers)?;
    let queues = detail.queues.iter().filter(|it| is_shown(&it.topic, it.lag.messages)).map(|it| {
        let [offset, next, unread, in_flight] =
            [it.offset, it.max_offset, it.lag.messages, it.lag.in_flight].map(grouped);
        let stalled = or_none((it.lag.messages > 0).then(|| span(it.lag.stalled_millis)));
        let (topic, broker) = (it.topic.clone(), it.broker.clone());
        [
            topic,
            broker,
            queue_name(it.queue_id, it.partition),
            offset,
            next,
            unread,
            in_flight,
            stalled,
        ]
    });
    let queue = queue_title(detail.queues.iter().any(|it| it.partition.is_some()));
    let titles = ["TOPIC", "BROKER", queue, ">OFFSET", ">NEXT", ">LAG", ">IN FLIGHT", ">STILL FOR"];
    table::section(titles, queues)
}
