//! The `ringmq` command. Each subcommand has a file of its own.

mod acl;
mod bench;
mod broker;
mod cluster;
mod config;
mod controller;
mod credentials;
mod dev;
mod dlq;
mod doctor;
mod group;
mod logging;
mod manifest;
mod manual;
mod message;
mod mirror;
mod namesrv;
mod print;
mod quota;
mod send;
mod server;
mod session;
mod status;
mod store;
mod table;
mod tail;
mod tenant;
mod top;
mod topic;
mod tune;
mod user;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::session::{AccessArgs, AdminArgs};

/// A message broker that replaces Apache RocketMQ under unmodified clients.
#[derive(Parser)]
#[command(version, after_help = "Start with `ringmq dev`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a name server and a broker on this machine, with no configuration
    Dev(dev::Args),
    /// Run a name server
    Namesrv(namesrv::Args),
    /// Run a broker
    Broker(broker::Args),
    /// Send a message, or each line of standard input
    Send(send::Args),
    /// Print a topic's messages as they arrive
    Tail(tail::Args),
    /// List, show, create, change, delete or balance topics
    Topic(AdminArgs<topic::Command>),
    /// List, show, create, change, delete or rewind consumer groups
    Group(AdminArgs<group::Command>),
    /// Find messages by id, key or time, and see what has become of one
    Message(AdminArgs<message::Command>),
    /// List or resend the messages that consumer groups have given up on
    Dlq(AdminArgs<dlq::Command>),
    /// Show the brokers and their replicas, move a lead, or drain or replace a broker
    Cluster(AdminArgs<cluster::Command>),
    /// Show, compare or change the brokers' settings
    Config(config::Args),
    /// List, create, change or delete users
    User(AccessArgs<user::Command>),
    /// List, grant or revoke what users may do
    Acl(AccessArgs<acl::Command>),
    /// List, show, create or delete tenants
    Tenant(AccessArgs<tenant::Command>),
    /// Show or set the quotas of tenants, topics and groups
    Quota(AdminArgs<quota::Command>),
    /// Watch rates, lag and the load on each core
    Top(top::Args),
    /// Look for the usual problems, and say what to do about them
    Doctor(doctor::Args),
    /// Show a broker's counters
    Status(status::Args),
    /// Show or replace the failover controllers
    Controller(controller::Args),
    /// Check, repair or back up a store, or import one from RocketMQ
    Store(store::Args),
    /// Copy topics and offsets continuously from one cluster to another
    Mirror(mirror::Args),
    /// Measure throughput and latency
    Bench(bench::Args),
    /// Check and tune the host, and find the best flush and page-cache settings
    Tune(tune::Args),
    /// Make man pages and shell completions
    Manual(manual::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Dev(args) => dev::run(args),
        Command::Namesrv(args) => namesrv::run(args),
        Command::Broker(args) => broker::run(args),
        Command::Send(args) => send::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Topic(args) => topic::run(args),
        Command::Group(args) => group::run(args),
        Command::Message(args) => message::run(args),
        Command::Config(args) => config::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Tenant(args) => tenant::run(args),
        Command::Quota(args) => quota::run(args),
        Command::Top(args) => top::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Dlq(args) => dlq::run(args),
        Command::Cluster(args) => cluster::run(args),
        Command::Status(args) => status::run(args),
        Command::Controller(args) => controller::run(args),
        Command::Store(args) => store::run(args),
        Command::Mirror(args) => mirror::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Tune(args) => tune::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<print::Done>() => ExitCode::SUCCESS,
        Err(error) => {
            server::complain(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clap otherwise finds a clash of names only when that subcommand is run.
    #[test]
    fn every_subcommand_is_well_formed() {
        Cli::command().debug_assert();
    }
}
