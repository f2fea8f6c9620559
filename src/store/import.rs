//! `ringmq store import`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ringmq_admin::humanize::{count, size};
use ringmq_config::{BrokerConfig, Overrides};
use ringmq_migrate::import::{Import, Progress, Stage, Summary};

use super::{Folders, PROGRESS_INTERVAL};
use crate::print::escape;
use crate::server::{announce, raise_file_limit, stop_signal};
use crate::session::{notice, say_before_change};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq store import ~/store --into /var/lib/ringmq/store --dry-run
  ringmq store import ~/store -c /etc/ringmq/broker.conf

DIR and --commit-log are RocketMQ's folders. Include any readOnlyCommitLogStorePaths.")]
pub struct Args {
    #[command(flatten)]
    folders: Folders,
    /// An empty folder for the new store [default: the folders that -c names]
    #[arg(long, value_name = "DIR", required_unless_present = "config")]
    into: Option<PathBuf>,
    /// The new broker's settings, for its address, logs, storage classes and limits
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read the store and say what would be carried, and make nothing
    #[arg(long)]
    dry_run: bool,
}

/// A signal stops the work, which then removes what it has made.
pub fn run(args: Args) -> Result<()> {
    static IS_STOPPED: AtomicBool = AtomicBool::new(false);
    raise_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let stop = stop_signal()?;
        tokio::spawn(async {
            stop.await;
            IS_STOPPED.store(true, Ordering::Relaxed);
        });
        tokio::task::spawn_blocking(move || import(&args, &IS_STOPPED)).await?
    })
}

fn import(args: &Args, is_stopped: &AtomicBool) -> Result<()> {
    let mut config = BrokerConfig::load(args.config.as_deref(), &Overrides::default())?.config;
    if let Some(into) = &args.into {
        let into = std::path::absolute(into).context("--into needs a folder")?;
        if into != config.store_path_root_dir {
            config.store_path_commit_log = vec![into.join("commitlog")];
            config.store_path_root_dir = into;
        }
    }
    for folder in args.folders.commit_log.iter().chain([&args.folders.dir]) {
        ensure!(folder.is_dir(), "{folder:?} is no folder; name those of RocketMQ's store");
    }
    let mut reported = (None, Instant::now());
    let mut watcher = |Progress { stage, done, total }| {
        if reported.0 != Some(stage) || reported.1.elapsed() >= PROGRESS_INTERVAL {
            reported = (Some(stage), Instant::now());
            let verb = match stage {
                Stage::Reading => "reading",
                Stage::Copying => "copying",
                Stage::Verifying => "verifying",
            };
            notice(&format!("{verb}: {} of {}", size(done), size(total.max(done))));
        }
        !is_stopped.load(Ordering::Relaxed)
    };
    let import =
        Import::scan(&args.folders.dir, &args.folders.log_folders(), &config, &mut watcher)?;
    describe(import.summary())?;
    if args.dry_run {
        return say_before_change("This was a dry run, and nothing was made.");
    }
    import.run(args.config.is_none(), &mut watcher)?;
    let root = config.store_path_root_dir.display();
    announce(format!(
        "Counts and checksums match. Start a broker with storePathRootDir={root} and the old brokerName."
    ));
    Ok(())
}

fn describe(summary: &Summary) -> Result<()> {
    say_before_change(&format!(
        "To carry: {} ({}) in {}, {} with {}, {} and {}.",
        count(summary.messages, "message"),
        size(summary.bytes),
        count(summary.topics, "topic"),
        count(summary.groups, "group"),
        count(summary.offsets, "offset"),
        count(summary.timers, "pending timer"),
        count(summary.transactions, "open transaction"),
    ))?;
    let mut cautions = summary.cautions.iter().map(|caution| escape(caution.as_bytes()));
    cautions.try_for_each(|caution| say_before_change(&format!("Caution: {caution}.")))
}
