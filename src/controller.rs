//! `ringmq controller`: looks at the failover controllers, and changes who they are.

use anyhow::{anyhow, ensure};
use ringmq_config::parse;
use ringmq_controller::{ControllerStatus, Instruction, QuorumStatus, describe_quorum, instruct};

use crate::print::{escape, say, say_json};

#[derive(clap::Args)]
pub struct Args {
    /// One or more controllers, as in a broker's controllerAddr
    #[arg(short, long, global = true, value_name = "HOST:PORT;...")]
    #[arg(default_value = "127.0.0.1:9878")]
    addresses: String,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    credentials: crate::credentials::CredentialArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the controllers, and each broker group's master
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Give a controller's vote to the one that now runs at this address
    Replace {
        /// The old one's controllerDLegerSelfId
        id: String,
        #[arg(value_name = "HOST:PORT", value_parser = parse::endpoint)]
        address: String,
    },
    /// Give a vote to a new controller, which is running
    Add {
        #[arg(value_name = "HOST:PORT", value_parser = parse::endpoint)]
        address: String,
    },
    /// Take a controller's vote away
    Remove {
        /// The controller's controllerDLegerSelfId
        id: String,
    },
    /// Drop the record of a broker group that has been shut down for good
    Forget { broker_name: String },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let addresses = parse::endpoints(&args.addresses)
        .map_err(|error| anyhow!("--addresses: {}", escape(error.as_bytes())))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let dialer = args.credentials.dialer()?;
    let instruction = match args.command {
        Command::Status { json } => {
            return status(&runtime.block_on(describe_quorum(&dialer, &addresses)), json);
        }
        Command::Replace { id, address } => {
            Instruction::Replace { name: id, address: Some(address) }
        }
        Command::Add { address } => Instruction::Add { address },
        Command::Remove { id } => Instruction::Remove { name: id },
        Command::Forget { broker_name } => Instruction::Forget { broker_name },
    };
    runtime.block_on(instruct(&dialer, &addresses, &instruction))?;
    say(match instruction {
        Instruction::Forget { .. } => "Forgotten.",
        _ => "Done. Check that every broker's controllerAddr lists the present controllers.",
    })
}

fn status(survey: &QuorumStatus, json: bool) -> anyhow::Result<()> {
    if json {
        say_json(survey)?;
    } else {
        lines(survey).iter().try_for_each(|line| say(line))?;
    }
    ensure!(
        survey.leader().is_some(),
        "no controller leads, so there is no failover; check --addresses, and start those that \
         are down"
    );
    Ok(())
}

fn lines(survey: &QuorumStatus) -> Vec<String> {
    let width = survey.controllers.iter().map(|status| status.address.len()).max().unwrap_or(0);
    let controller = |ControllerStatus { address, id, role, term, problem }: &ControllerStatus| {
        let state = match (role, term) {
            (Some(role), Some(term)) => format!("{role}, term {term}"),
            _ => format!("down: {}", problem.as_deref().unwrap_or_default()),
        };
        format!("{:4} {address:width$}  {state}", id.as_deref().unwrap_or("?"))
    };
    let mut lines: Vec<String> = survey.controllers.iter().map(controller).collect();
    for (name, view) in &survey.groups {
        let Some(sync_set) = &view.sync_state_set else { continue };
        lines.extend([String::new(), format!("{name}, epoch {}", sync_set.epoch)]);
        for (id, member) in &sync_set.members {
            let role = if *id == sync_set.master { "master" } else { "slave" };
            let sync = if sync_set.in_sync.contains(id) { "in sync" } else { "out of sync" };
            let dead = if view.dead.contains(id) { ", dead" } else { "" };
            lines.push(format!("  {}  {role}, {sync}{dead}", member.address));
        }
    }
    lines
}
