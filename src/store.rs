//! `ringmq store`, and its checking and repairing of a stopped broker's store.

mod backup;
mod import;
mod restore;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ringmq_config::{BrokerConfig, Overrides};
use ringmq_s3::S3;
use ringmq_store::check::{Finding, Progress};
use ringmq_store::repair::{LostOffsets, Repair, RepairedLog};
use ringmq_store::{Bucket, LogId, Now, OsDisk, QueueId, QueueOffset, lock_folders};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const TOPIC_ROW: &[u8] = b"topic/";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Verify every log, index and archived object, changing nothing
    Check(Stopped),
    /// Set damage aside, rebuild the indexes, and say which messages are lost
    Repair(Stopped),
    /// Copy the store of a broker, which may be running, or bring such a copy up to date
    Backup(backup::Args),
    /// Make a store out of that of a stopped RocketMQ broker, which is not changed
    Import(import::Args),
    /// Make a store out of what a broker has uploaded to its bucket
    Restore(restore::Args),
}

#[derive(clap::Args)]
struct Folders {
    /// The folder that storePathRootDir names
    dir: PathBuf,
    /// The folders of storePathCommitLog [default: DIR/commitlog]
    #[arg(long, value_name = "FOLDERS", value_delimiter = ',')]
    commit_log: Vec<PathBuf>,
}

/// A stopped broker's store.
#[derive(clap::Args)]
struct Stopped {
    #[command(flatten)]
    folders: Folders,
    /// The broker's settings, for an archive that is in a bucket
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Stopped {
    fn bucket(&self) -> anyhow::Result<Option<Bucket>> {
        self.config.as_deref().map(|file| Ok(open_bucket(file)?.1)).transpose()
    }
}

fn open_bucket(file: &Path) -> anyhow::Result<(BrokerConfig, Bucket)> {
    let config = BrokerConfig::load(Some(file), &Overrides::default())?.config;
    let s3 = S3::open(&config)?
        .with_context(|| format!("{file:?} has no archiveUrl, so there is no bucket to read"))?;
    let bucket = s3.bucket(&config);
    Ok((config, bucket))
}

impl Folders {
    fn log_folders(&self) -> Vec<PathBuf> {
        match self.commit_log.as_slice() {
            [] => vec![self.dir.join("commitlog")],
            named => named.to_vec(),
        }
    }

    /// A folder that is missing is left so, for the store to report.
    fn lock(&self) -> anyhow::Result<Vec<File>> {
        let logs = self.log_folders();
        let all = std::iter::once(&self.dir).chain(&logs).map(PathBuf::as_path);
        Ok(lock_folders(all.filter(|folder| Path::exists(folder)))?)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Check(store) => check(&store.folders, store.bucket()?.as_ref()),
        Action::Repair(store) => repair(&store.folders, store.bucket()?.as_ref()),
        Action::Restore(args) => restore::run(&args),
        Action::Backup(args) => backup::run(&args),
        Action::Import(args) => import::run(args),
    }
}

fn show_progress() -> impl FnMut(Progress) {
    let mut last = Instant::now();
    move |Progress { log, done, total }| {
        if last.elapsed() >= PROGRESS_INTERVAL {
            last = Instant::now();
            eprintln!("log {log}: read {} MiB of at most {}", done >> 20, total >> 20);
        }
    }
}

fn check(folders: &Folders, bucket: Option<&Bucket>) -> anyhow::Result<()> {
    let _locks = folders.lock()?;
    let (root, logs) = (&folders.dir, folders.log_folders());
    let report =
        ringmq_store::check::check(&OsDisk::ReadOnly, root, &logs, bucket, show_progress())?;
    for log in &report.logs {
        println!("log {}: {} messages in {} bytes", log.id, log.messages, log.bytes);
        log.findings.iter().for_each(|finding| println!("  {finding}"));
    }
    if report.unfinished_repair {
        bail!("a repair of {root:?} was interrupted; run `ringmq store repair` again");
    }
    if report.needs_repair() {
        bail!(
            "the store at {root:?} is damaged; restore the files from a copy, or run `ringmq \
             store repair` to set the damage aside and learn which messages are lost"
        );
    }
    println!("no damage");
    Ok(())
}

fn repair(folders: &Folders, bucket: Option<&Bucket>) -> anyhow::Result<()> {
    let _locks = folders.lock()?;
    let (root, logs, disk) = (&folders.dir, folders.log_folders(), OsDisk::ReadWrite);
    let repair =
        ringmq_store::repair::repair(&disk, root, &logs, bucket, Now::read(), show_progress())?;
    let names = queue_names(&repair);
    repair.logs.iter().for_each(|log| describe(log, &names));
    let verdict = if repair.logs.is_empty() { "nothing to repair" } else { "repaired" };
    repair.finish()?;
    println!("{verdict}");
    Ok(())
}

/// Each queue's topic and number.
type QueueNames = BTreeMap<(LogId, QueueId), (String, u32)>;

fn queue_names(repair: &Repair<OsDisk>) -> QueueNames {
    let queues_of = |row: &[u8]| -> Option<Vec<(u16, u32)>> {
        let mut topic: serde_json::Value = serde_json::from_slice(row).ok()?;
        serde_json::from_value(topic.get_mut("queues")?.take()).ok()
    };
    let mut names = QueueNames::new();
    for (key, row) in &repair.catalog {
        let Some(topic) = key.strip_prefix(TOPIC_ROW).map(String::from_utf8_lossy) else {
            continue;
        };
        for (number, (log, queue)) in (0..).zip(queues_of(row).unwrap_or_default()) {
            names.insert((LogId(log), QueueId(queue)), (topic.to_string(), number));
        }
    }
    names
}

fn describe(log: &RepairedLog, names: &QueueNames) {
    println!("log {}:", log.id);
    for finding in log.findings.iter().filter(|found| !matches!(found, Finding::TornTail { .. })) {
        println!("  {finding}");
    }
    log.set_aside.iter().for_each(|copy| println!("  set aside in {copy:?}"));
    for LostOffsets { queue, name, offsets } in &log.lost {
        let queue = match names.get(&(log.id, *queue)).or(name.as_ref()) {
            Some((topic, number)) => format!("topic {topic:?}, queue {number}"),
            None => format!("the queue with id {}, whose topic is unknown", queue.0),
        };
        let count: u64 = offsets.iter().map(|range| range.end - range.start).sum();
        let ranges: Vec<_> = offsets.iter().map(inclusive).collect();
        println!("  lost {count} from {queue}: offsets {}", ranges.join(", "));
    }
    match (log.may_have_lost_more, log.id) {
        (false, _) if log.lost.is_empty() => println!("  nothing is lost"),
        (false, _) => {}
        (true, LogId::CATALOG) => println!(
            "  the damage is newer than the last checkpoint, so recent changes to topics and \
             groups may be lost; a log whose storage class was lost joins the default class"
        ),
        (true, _) => println!(
            "  the damage is newer than the last checkpoint, so a queue's newest messages may be \
             lost without being listed, and their offsets used again; consumer offsets may be old"
        ),
    }
}

fn inclusive(range: &Range<QueueOffset>) -> String {
    match range.end - range.start {
        1 => range.start.to_string(),
        _ => format!("{} to {}", range.start, range.end.0 - 1),
    }
}
