//! `ringmq store backup`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use ringmq_admin::humanize::size;
use ringmq_admin::time;

use super::{Folders, PROGRESS_INTERVAL};
use crate::print::say;
use crate::session::notice;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  ringmq store backup /var/lib/ringmq/store --into /mnt/backup/broker-a

The backup is a store like any other. To restore it, copy it to where storePathRootDir points.")]
pub struct Args {
    #[command(flatten)]
    folders: Folders,
    /// An empty folder, or the last backup, which then gets only what is new
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
}

pub fn run(Args { folders, into }: &Args) -> Result<()> {
    crate::server::raise_file_limit();
    let mut reported_at = Instant::now();
    let progress = |bytes| {
        if reported_at.elapsed() >= PROGRESS_INTERVAL {
            reported_at = Instant::now();
            notice(&format!("copied {}", size(bytes)));
        }
    };
    let made = ringmq_store::backup::back_up(&folders.dir, &folders.log_folders(), into, progress)?;
    let (when, copied) = (time::show(made.unix_millis), size(made.copied_bytes));
    say(&format!("{} holds the store as of {when}; {copied} were new", into.display()))
}
