//! `ringmq cluster`: who leads each group of replicas, and moving the lead.

mod groups;
mod lead;
mod status;
mod survey;

use anyhow::Result;

pub use self::survey::report_of;
use crate::send::{NameServerArgs, with_remedy};

const EXAMPLES: &str = "\
Examples:
  ringmq cluster status -n 'ns1:9876;ns2:9876'
  ringmq cluster handover broker-a              before restarting a master, in controller mode
  ringmq cluster promote 10.0.0.6:10911         after losing a master, with fixed roles";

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
    /// Show each group's roles, epoch, in-sync set and lag
    Status(status::Args),
    /// Make a slave the master of its group, by hand
    Promote(lead::PromoteArgs),
    /// Move a group's lead to another replica without failing a send, in controller mode
    Handover(lead::HandoverArgs),
}

pub fn run(args: Args) -> Result<()> {
    let cluster = args.name_servers.cluster()?;
    let name_servers = cluster.name_servers();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match args.command {
            Command::Status(args) => status::run(name_servers, args).await,
            Command::Promote(args) => lead::promote(name_servers, args).await,
            Command::Handover(args) => lead::hand_over(name_servers, args).await,
        }
    });
    // A look-up of a host name that has timed out must not hold up the exit.
    runtime.shutdown_background();
    match outcome.map_err(anyhow::Error::downcast) {
        Err(Ok(error)) => Err(with_remedy(error)),
        Err(Err(error)) => Err(error),
        Ok(()) => Ok(()),
    }
}
