//! `ringmq cluster`.

mod drain;
mod status;
mod takeover;

use anyhow::Result;
use ringmq_admin::Kinds;
use ringmq_admin::replicas::Notice;
use ringmq_config::parse;

use crate::print::{say, say_json};
use crate::session::{AdminArgs, ConfirmArgs, notice, warn};
use crate::{manifest, table, top};

const EXAMPLES: &str = "\
Examples:
  ringmq cluster list -n 'ns1:9876;ns2:9876'
  ringmq cluster status
  ringmq cluster handover broker-a              before restarting a master, in controller mode
  ringmq cluster promote 10.0.0.6:10911         after losing a master, with fixed roles
  ringmq cluster drain broker-b                 before retiring it
  ringmq cluster forget broker-b                once it is retired
  ringmq cluster takeover old --to new          its topics and groups, from or to RocketMQ too
  ringmq cluster give-up-damage broker-a        when `ringmq doctor` says so
  ringmq cluster export > cluster.json          its topics and groups";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// List the brokers, with their traffic and disks
    List,
    /// Show each group's roles, epoch, in-sync set and lag
    Status(status::Args),
    /// Make a slave the master of its group, by hand
    Promote {
        /// The address at which clients reach that broker
        #[arg(value_name = "HOST:PORT", value_parser = parse::endpoint)]
        address: String,
        /// Go ahead although the master still answers, or messages may be lost. On a master that
        /// waits for its slaves after a crash, this ends the wait
        #[arg(long)]
        force: bool,
    },
    /// Move a group's lead to another replica without failing a send, in controller mode
    Handover {
        /// The group's brokerName
        broker_name: String,
        /// The replica that is to lead [default: any that is in sync]
        #[arg(long, value_name = "HOST:PORT", value_parser = parse::endpoint)]
        to: Option<String>,
    },
    /// Take a broker out of the producers' routes, and wait until all that it holds is consumed
    Drain(drain::Args),
    /// Give one broker's topics and groups to another, and drain it. Either may be RocketMQ
    Takeover(takeover::Args),
    /// Forget a broker that is gone for good, or one of its replicas
    Forget {
        /// The group's brokerName, or the replica's address
        #[arg(value_name = "BROKER|HOST:PORT")]
        name: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Make a broker the coordinator of the cluster catalog
    Coordinate {
        /// The broker's brokerName
        broker: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Give a broker that has a cluster catalog of its own that of the others
    Join {
        /// The broker's brokerName
        broker: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Let consumers pass over the messages in damaged parts of a master's store
    GiveUpDamage {
        /// The broker's brokerName
        broker: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    #[command(flatten)]
    Manifest(manifest::Command),
}

pub fn run(AdminArgs { command, common }: AdminArgs<Command>) -> Result<()> {
    common.run(async |session| {
        // The change goes on, whether or not anyone reads this.
        let notify = |it: Notice| match (session.json, it.is_warning) {
            (true, _) => drop(say_json(&it)),
            (false, true) => warn(&[it.text]),
            (false, false) => drop(say(&it.text)),
        };
        match command {
            Command::List => {
                let brokers = session.admin.brokers(1).await?;
                brokers
                    .is_empty()
                    .then(|| notice("No broker is registered with these name servers."));
                session.show(&brokers, |brokers| {
                    table::print(top::TITLES, brokers.iter().map(top::row))
                })
            }
            Command::Status(args) => status::run(session, args).await,
            Command::Promote { address, force } => {
                Ok(session.admin.promote(&address, force, notify).await?)
            }
            Command::Handover { broker_name, to } => {
                Ok(session.admin.hand_over(&broker_name, to.as_deref(), notify).await?)
            }
            Command::Drain(args) => drain::run(session, args).await,
            Command::Takeover(args) => takeover::run(session, args).await,
            Command::Forget { name, confirm } => session
                .execute(async || session.admin.plan_forget(&name).await, confirm)
                .await
                .map(drop),
            Command::Coordinate { broker, confirm } => {
                let plan = async || session.admin.plan_coordinate(&broker).await;
                session.execute(plan, confirm).await.map(drop)
            }
            Command::Join { broker, confirm } => session
                .execute(async || session.admin.plan_join(&broker).await, confirm)
                .await
                .map(drop),
            Command::GiveUpDamage { broker, confirm } => {
                let plan = async || session.admin.plan_give_up_damage(&broker).await;
                session.execute(plan, confirm).await.map(drop)
            }
            Command::Manifest(command) => manifest::run(session, command, Kinds::Both).await,
        }
    })
}
