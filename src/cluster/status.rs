//! `ringmq cluster status`.

use anyhow::Result;
use ringmq_admin::humanize::size;
use ringmq_admin::replicas::{Group, Replica, Replicas, Role, State};
use ringmq_cluster::replicas::ReplicationMode;
use ringmq_config::parse;
use ringmq_controller::ControllerStatus;

use crate::print::say;
use crate::session::{Session, warn};
use crate::table::{self, or_none};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also ask these brokers, which may be in no route. With `;` between several
    #[arg(long, value_name = "ADDRS", value_delimiter = ';', value_parser = parse::endpoint)]
    brokers: Vec<String>,
    /// Also ask these controllers, for when no broker answers that would name them
    #[arg(long, value_name = "ADDRS", value_delimiter = ';', value_parser = parse::endpoint)]
    controllers: Vec<String>,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let replicas = session.admin.replicas(&args.brokers, &args.controllers).await?;
    warn(&replicas.warnings);
    session.show(&replicas, show)
}

fn show(Replicas { groups, controllers, .. }: &Replicas) -> Result<()> {
    if groups.is_empty() {
        say("No broker is in the routes. To ask one directly, use --brokers or --controllers.")?;
    }
    for (index, group) in groups.iter().enumerate() {
        if index > 0 {
            say("")?;
        }
        print_group(group, groups.len() > 1)?;
    }
    print_controllers(controllers)
}

fn print_group(group: &Group, has_others: bool) -> Result<()> {
    let mode = group.mode.map(|mode| match mode {
        ReplicationMode::Async => "asynchronous",
        ReplicationMode::Sync => "synchronous",
        ReplicationMode::Controller => "controller mode",
    });
    let is_stuck = group.replicas.iter().all(|it| it.state != State::TakingWrites)
        && group.replicas.iter().all(|it| it.state != State::Foreign);
    let facts = [
        Some(group.broker_name.clone()),
        mode.map(String::from),
        group.epoch.map(|epoch| format!("epoch {epoch}")),
        (group.is_coordinator && has_others).then(|| "coordinates the catalog".into()),
        is_stuck.then(|| "no master takes writes".into()),
    ];
    say(&facts.into_iter().flatten().collect::<Vec<_>>().join(", "))?;
    let titles = ["ADDRESS", "ROLE", "ID", "EPOCH", "IN SYNC", "LAG", "STATE"];
    table::print_indented(titles, group.replicas.iter().map(row))?;
    for replica in &group.replicas {
        if let Some(why) = &replica.kafka_refusal {
            say(&format!("  {} refuses Kafka's records: {why}", replica.address))?;
        }
        for damage in &replica.damage {
            say(&format!("  {} has {damage}", replica.address))?;
        }
        for file in &replica.set_aside {
            say(&format!("  {} has set a tail aside in {file}", replica.address))?;
        }
    }
    Ok(())
}

fn row(replica: &Replica) -> [String; 7] {
    let role = replica.role.map(|role| if role == Role::Master { "master" } else { "slave" });
    [
        replica.address.clone(),
        or_none(role),
        or_none(replica.broker_id),
        or_none(replica.epoch),
        or_none(replica.is_in_sync.map(|is| if is { "yes" } else { "no" })),
        or_none(replica.lag_bytes.map(size)),
        state(replica),
    ]
}

fn state(replica: &Replica) -> String {
    let mut text = String::from(match replica.state {
        State::TakingWrites => "takes writes",
        State::RefusingWrites => "refuses writes",
        State::Following => "following",
        State::CatchingUp => "catching up",
        State::NotCopying => "not copying",
        State::Unreachable => "unreachable",
        State::Foreign => "not a ringmq broker with replication",
    });
    match &replica.problem {
        Some(problem) if problem.starts_with(&text) => text.clone_from(problem),
        Some(problem) => text += &format!(": {problem}"),
        None => {}
    }
    if !replica.is_in_routes && matches!(replica.state, State::TakingWrites | State::Following) {
        text += "; not in the routes";
    }
    if replica.tunnel_seconds > 0 {
        text += &format!("; passes its clients on for {} s more", replica.tunnel_seconds);
    }
    text
}

fn print_controllers(controllers: &[ControllerStatus]) -> Result<()> {
    if controllers.is_empty() {
        return Ok(());
    }
    say("")?;
    say("controllers")?;
    let row = |controller: &ControllerStatus| {
        let state = match (&controller.role, &controller.problem) {
            (Some(role), _) => role.to_string(),
            (None, problem) => format!("unreachable: {}", or_none(problem.as_ref())),
        };
        let id = or_none(controller.id.as_ref());
        [controller.address.clone(), id, or_none(controller.term), state]
    };
    table::print_indented(["ADDRESS", "ID", "TERM", "STATE"], controllers.iter().map(row))
}
