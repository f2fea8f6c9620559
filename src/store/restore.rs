//! `ringmq store restore`.

use std::path::PathBuf;

use anyhow::Result;
use ringmq_admin::humanize::{count, size};
use ringmq_admin::time;
use ringmq_store::{Now, OsDisk, lock_folders};

use crate::print::say;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  ringmq store restore -c /etc/ringmq/broker.conf --take-over

Restore one replica of each broker group, and start the others empty. Messages stay in the bucket.")]
pub struct Args {
    /// The broker's settings, with the archiveUrl and brokerName that it had, and empty folders
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// The former brokers are gone for good. Without this, the new store only reads the bucket
    #[arg(long)]
    take_over: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (config, bucket) = super::open_bucket(&args.config)?;
    let (root, logs) = (&config.store_path_root_dir, &config.store_path_commit_log);
    let _locks = lock_folders(logs.iter().chain([root]).map(PathBuf::as_path))?;
    let disk = OsDisk::ReadWrite;
    let made =
        ringmq_store::restore::restore(&disk, (root, logs), &bucket, args.take_over, Now::read())?;
    ringmq_broker::keep_store_private(&config);
    let newest = made.newest_millis.map(|at| format!(", the newest from {}", time::show(at)));
    say(&format!(
        "Restored {} with {} of messages{}, and {}. Start a broker on {}.",
        count(made.queues as u64, "queue"),
        size(made.archived_bytes),
        newest.unwrap_or_default(),
        count(made.held_messages as u64, "held message"),
        root.display()
    ))?;
    match args.take_over {
        true => Ok(()),
        false => {
            say("It will upload nothing until you set archiveTakeOver as `ringmq doctor` says.")
        }
    }
}
