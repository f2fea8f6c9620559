//! `ringmq tune check`, `apply` and `revert`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ringmq_config::{BrokerConfig, Overrides};
use ringmq_tuning::{Host, Item, Outcome, Plan, Root, Verdict};
use serde_json::json;

use crate::print::{output_error, say, say_json};
use crate::server::complain;

#[derive(clap::Args)]
struct RootArgs {
    /// A folder with a copy of some machine's /sys and /proc, to use in place of this one's
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

#[derive(clap::Args)]
struct HostArgs {
    /// The broker's settings, which name its disks, its address and its cores
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    file: Option<PathBuf>,
    /// The network interface [default: the one with the broker's address, or the default route]
    #[arg(long, value_name = "NAME")]
    nic: Option<String>,
    #[command(flatten)]
    root: RootArgs,
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    host: HostArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if something could not be set.")]
pub struct Apply {
    #[command(flatten)]
    host: HostArgs,
    /// Print the changes as a shell script, and make none
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Revert {
    #[command(flatten)]
    root: RootArgs,
    /// Print the changes as a shell script, and make none
    #[arg(long)]
    dry_run: bool,
}

impl RootArgs {
    fn open(&self) -> Result<Root> {
        match &self.root {
            Some(dir) => Root::at(dir).with_context(|| format!("cannot use --root {dir:?}")),
            None => Ok(Root::this_machine()),
        }
    }
}

impl HostArgs {
    fn examine(&self) -> Result<(Plan, Vec<Item>)> {
        let loaded = BrokerConfig::load(self.file.as_deref(), &Overrides::default())?;
        loaded.warnings.iter().for_each(|warning| complain(format_args!("warning: {warning}")));
        let config = loaded.config;
        let host = Host::read(self.root.open()?, &config, self.nic.as_deref())?;
        let plan = Plan::new(&host, &config.broker_cores);
        let items = ringmq_tuning::check(&host, &config, &plan);
        Ok((plan, items))
    }
}

fn label(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Ok => "ok",
        Verdict::Change => "change",
        Verdict::Manual => "manual",
        Verdict::Warning => "WARNING",
        Verdict::Unknown => "unknown",
    }
}

fn show(item: &Item) -> Result<()> {
    say(&format!("  {:8} {}: {}", label(item.verdict), item.name, item.current))?;
    say(&format!("{:11}Wanted: {}. {}", "", item.wanted, item.reason))?;
    item.remedy.iter().try_for_each(|remedy| say(&format!("{:11}To do: {remedy}", "")))
}

pub fn check(args: &Check) -> Result<()> {
    let (plan, items) = args.host.examine()?;
    if args.json {
        return say_json(&json!({ "plan": plan, "items": items }));
    }
    for area in items.chunk_by(|a, b| a.area == b.area) {
        say(area[0].area)?;
        area.iter().try_for_each(show)?;
        say("")?;
    }
    say(&format!("Placement: {plan}."))?;
    let count = |verdict| items.iter().filter(|item| item.verdict == verdict).count();
    let [change, manual, warning] = [Verdict::Change, Verdict::Manual, Verdict::Warning].map(count);
    say(&format!(
        "For `ringmq tune apply`: {change}. To do by hand: {manual}. Warnings: {warning}."
    ))
}

pub fn apply(args: &Apply) -> Result<()> {
    let (root, (_, items)) = (args.host.root.open()?, args.host.examine()?);
    if args.dry_run {
        return print_script(&ringmq_tuning::script(&root, Some(&items))?);
    }
    let outcomes = ringmq_tuning::apply(&root, &items)?;
    let is_left = |item: &&Item| item.remedy.is_some() && item.changes.is_empty();
    let left = Vec::from_iter(items.iter().filter(is_left));
    let heading = if left.is_empty() { Ok(()) } else { say("Left for you:") };
    let shown = heading.and_then(|()| left.into_iter().try_for_each(show));
    report(&outcomes, "`ringmq tune revert` restores them.").and(shown)
}

pub fn revert(args: &Revert) -> Result<()> {
    let root = args.root.open()?;
    match args.dry_run {
        true => print_script(&ringmq_tuning::script(&root, None)?),
        false => report(&ringmq_tuning::revert(&root)?, "They are as before `ringmq tune apply`."),
    }
}

fn print_script(script: &str) -> Result<()> {
    std::io::stdout().write_all(script.as_bytes()).map_err(output_error)
}

/// A failure counts even if nobody reads of it.
fn report(outcomes: &[Outcome], afterword: &str) -> Result<()> {
    let line = |Outcome { setting, was, result }: &Outcome| {
        let (path, value) = (setting.path.display(), &setting.value);
        match result {
            Ok(()) => format!("set {path} from {was} to {value}"),
            Err(cause) => format!("FAILED to set {path} to {value}: {cause}"),
        }
    };
    let failed = outcomes.iter().filter(|outcome| outcome.result.is_err()).count();
    let total = match outcomes.len() - failed {
        0 => "Nothing was changed.".into(),
        changed => format!("Settings changed: {changed}. {afterword}"),
    };
    let printed = outcomes.iter().map(line).chain([total]).try_for_each(|line| say(&line));
    ensure!(
        failed == 0,
        "{failed} of {} settings could not be made; a container may not change the host's, and \
         some drivers keep their interrupts where they are",
        outcomes.len()
    );
    printed
}
