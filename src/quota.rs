//! `ringmq quota`.

use anyhow::Result;
use ringmq_admin::humanize::amount;
use ringmq_admin::{Limits, QuotaRow};
use ringmq_cluster::quota::{EntityKind, Measure, QuotaEntity};

use crate::session::{AdminArgs, ConfirmArgs, notice, warn};
use crate::table::{self, or_none};

const EXAMPLES: &str = "\
Examples:
  ringmq quota set tenant shop messages_in=5000 bytes_out=50MiB connections=200
  ringmq quota set topic Orders backlog=1000000
  ringmq quota set group billing messages_out=none

Each broker keeps to these on its own. For each second: messages_in, bytes_in, messages_out and
bytes_out. At any time: connections, backlog (unconsumed messages), and for a tenant also topics,
queues and groups.";

pub type Limit = (Measure, Option<u64>);

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Show usage against each quota
    List {
        /// Only this tenant, topic or group
        name: Option<String>,
    },
    /// Set quotas, or lift them with `none`. It takes effect at once
    #[command(after_help = EXAMPLES)]
    Set {
        #[arg(value_parser = EntityKind::ALL.map(EntityKind::name))]
        kind: String,
        name: String,
        #[arg(value_name = "QUOTA=VALUE", required = true, value_parser = parse_limit)]
        limits: Vec<Limit>,
        /// Only this broker, or the brokers of this cluster. May be repeated
        #[arg(long = "broker", value_name = "NAME")]
        brokers: Vec<String>,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
}

pub fn parse_limit(text: &str) -> Result<Limit, String> {
    let (name, value) = crate::session::parse_pair(text)?;
    let measure = Measure::ALL.into_iter().find(|it| it.name() == name.replace('-', "_"));
    let measure = measure
        .ok_or_else(|| format!("the quotas are {}", Measure::ALL.map(Measure::name).join(", ")))?;
    let limit = match &*value {
        "none" => return Ok((measure, None)),
        size if measure.is_bytes() => ringmq_config::parse::size(size)? as u64,
        number => number.parse().map_err(|_| "expected a whole number, or none")?,
    };
    Ok((measure, Some(limit)))
}

pub fn run(AdminArgs { command, common }: AdminArgs<Command>) -> Result<()> {
    common.run(async |session| match command {
        Command::List { name } => {
            let mut list = session.admin.quotas().await?;
            warn(&list.warnings);
            list.rows.retain(|row| name.as_ref().is_none_or(|name| row.usage.entity.name == *name));
            list.total = list.rows.len();
            if list.rows.iter().all(|row| row.usage.limits.is_empty()) {
                let of = name.map(|name| format!(" for {name}")).unwrap_or_default();
                notice(&format!("No quota is set{of}. `ringmq quota set` sets one."));
            }
            session.show(&list, |list| print(&list.rows, false))
        }
        Command::Set { kind, name, limits, brokers, confirm } => {
            let kind = EntityKind::ALL
                .into_iter()
                .find(|it| it.name() == kind)
                .expect("clap has checked it");
            let limits = Limits { brokers, limits: limits.into_iter().collect() };
            let entity = QuotaEntity { kind, name };
            let plan = async || session.admin.plan_quota(&entity, &limits, false).await;
            session.execute(plan, confirm).await.map(drop)
        }
    })
}

/// Prints usage against quotas. With `all`, also the usage that has no limit.
pub fn print(rows: &[QuotaRow], all: bool) -> Result<()> {
    let lines = rows.iter().flat_map(|QuotaRow { broker, usage }| {
        let shown =
            usage.used.iter().filter(move |(measure, _)| all || usage.limits.contains_key(measure));
        shown.map(move |(&measure, &used)| {
            let limit = usage.limits.get(&measure).copied();
            [
                usage.entity.kind.name().into(),
                usage.entity.name.clone(),
                broker.clone(),
                measure.name().into(),
                amount(measure, used),
                or_none(limit.map(|limit| amount(measure, limit))),
                or_none(limit.map(|limit| format!("{:.0}%", 100.0 * used as f64 / limit as f64))),
            ]
        })
    });
    table::print(["KIND", "NAME", "BROKER", "QUOTA", ">USED", ">LIMIT", ">SHARE"], lines)
}
