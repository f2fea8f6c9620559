//! `ringmq store backup`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use ringmq_admin::time;
use ringmq_admin::words::size;

use super::{Folders, PROGRESS_EVERY};
use crate::operate::remark;
use crate::print::say;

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
    let mut told_at = Instant::now();
    let progress = |bytes| {
        if told_at.elapsed() >= PROGRESS_EVERY {
            told_at = Instant::now();
            remark(&format!("copied {}", size(bytes)));
        }
    };
    let made = ringmq_store::backup::back_up(&folders.dir, &folders.log_folders(), into, progress)?;
    let (when, copied) = (time::show(made.unix_millis), size(made.copied_bytes));
    say(&format!("{} holds the store as of {when}; {copied} were new", into.display()))
}
