//! `ringmq config`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use ringmq_admin::humanize::some;
use ringmq_admin::{BrokerSettings, Outcome, SettingsChange, SettingsChanged, SettingsReport};
use ringmq_cluster::settings::{Changeable, Setting};

use crate::print::say;
use crate::session::{Common, ConfirmArgs, Session, notice, parse_pair, warn};
use crate::table::{self, or_none};

const EXAMPLES: &str = "\
Examples:
  ringmq config                                what is set, and where
  ringmq config show flush --all               every key with 'flush' in it
  ringmq config diff                           where the brokers differ
  ringmq config set fileReservedTime=7d
  ringmq config unset fileReservedTime --broker broker-a";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this broker with its slaves, this cluster, or this address. May be repeated
    #[arg(long = "broker", value_name = "NAME", global = true)]
    brokers: Vec<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show each value that is not a default, and where it comes from
    #[command(after_help = EXAMPLES)]
    Show {
        /// Only the keys that have this in them, defaults too
        text: Option<String>,
        /// Include the defaults
        #[arg(short, long)]
        all: bool,
    },
    /// Show the keys that differ among the brokers, but for names, addresses and paths
    Diff,
    /// Change settings. Each broker keeps the change in its store, where it overrides the file
    #[command(after_help = EXAMPLES)]
    Set {
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = parse_pair)]
        values: Vec<(String, String)>,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Drop changes that `set` has made, so that the file counts again
    Unset {
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
}

pub fn run(Args { command, brokers, common }: Args) -> Result<()> {
    common.run(async |session| {
        let (values, confirm) = match command.unwrap_or(Command::Show { text: None, all: false }) {
            Command::Set { values, confirm } => (values.into_iter().collect(), confirm),
            Command::Unset { keys, confirm } => {
                (keys.into_iter().map(|key| (key, String::new())).collect(), confirm)
            }
            command => return show(session, session.admin.settings(&brokers).await?, &command),
        };
        change(session, &SettingsChange { brokers, values }, confirm).await
    })
}

fn show(session: &Session, mut report: SettingsReport, command: &Command) -> Result<()> {
    if report.brokers.is_empty() {
        bail!("{}", report.warnings.first().map_or("no broker is registered", String::as_str));
    }
    warn(&report.warnings);
    let all = || report.brokers.iter().flat_map(|broker| &broker.settings);
    let is_shown = |it: &&Setting| match command {
        Command::Show { text: Some(text), .. } => {
            it.key.to_lowercase().contains(&text.to_lowercase())
        }
        Command::Show { all, .. } => *all || it.source != "default" || it.after_restart.is_some(),
        _ => report.differing.contains(&it.key),
    };
    let keys = BTreeSet::from_iter(all().filter(is_shown).map(|it| it.key.clone()));
    match command {
        Command::Show { text: Some(text), .. } if keys.is_empty() => {
            let hint = ringmq_config::nearest(text, all().map(|it| &it.key))
                .map(|key| format!("did you mean {key}?"));
            bail!("no key has {text:?} in it; {}", hint.as_deref().unwrap_or("--all shows them"));
        }
        Command::Show { .. } if keys.is_empty() => {
            notice("Every key has its default; --all shows them.")
        }
        Command::Diff if keys.is_empty() => {
            notice("The brokers agree, but for their names, addresses and paths.")
        }
        _ => {}
    }
    for broker in &mut report.brokers {
        broker.settings.retain(|it| keys.contains(&it.key));
    }
    session.show(&report, |report| {
        table::print(["KEY", "VALUE", "SOURCE", "REMOTELY", "BROKERS"], rows(&report.brokers))
    })
}

/// Brokers that agree share a row.
fn rows(brokers: &[BrokerSettings]) -> Vec<[String; 5]> {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for BrokerSettings { broker, address, settings } in brokers {
        let has_replicas = brokers.iter().filter(|it| it.broker == *broker).count() > 1;
        let name = if has_replicas { format!("{broker}@{address}") } else { broker.clone() };
        for Setting { key, value, source, after_restart, change } in settings {
            let shown = |value: &String| or_none(Some(value).filter(|it| !it.is_empty()));
            let next =
                after_restart.iter().map(|next| format!(" ({} after a restart)", shown(next)));
            let change = match change {
                Changeable::Live => "live",
                Changeable::AtRestart => "at restart",
                Changeable::Never => "no",
            };
            let value = shown(value) + &String::from_iter(next);
            let row = [key.clone(), value, source.clone(), change.into()];
            rows.entry(row).or_default().push(name.clone());
        }
    }
    let row = |([key, value, source, change], names): ([String; 4], Vec<String>)| {
        let names = if names.len() == brokers.len() { "all".into() } else { some(names) };
        [key, value, source, change, names]
    };
    rows.into_iter().map(row).collect()
}

async fn change(session: &Session, change: &SettingsChange, confirm: ConfirmArgs) -> Result<()> {
    let mut changed = session.admin.change_settings(change, false).await?;
    if !changed.cautions.is_empty() && (confirm.dry_run || !confirm.yes) {
        if !confirm.dry_run {
            table::lines(OUTCOMES, outcomes(&changed)).iter().for_each(|line| notice(line));
        }
        changed.cautions.iter().for_each(|caution| notice(&format!("Caution: {caution}.")));
        if !confirm.dry_run {
            confirm.obtain()?;
            changed
                .digest()
                .check(&session.admin.change_settings(change, false).await?.digest())?;
        }
    }
    if !confirm.dry_run {
        changed = session.admin.change_settings(change, true).await?;
    }
    session.show(&changed, |changed| {
        table::print(OUTCOMES, outcomes(changed))?;
        if changed.is_applied {
            Ok(())
        } else {
            say("This was a dry run, and nothing was changed.")
        }
    })
}

const OUTCOMES: [&str; 6] = ["BROKER", "ADDRESS", "KEY", "BEFORE", "AFTER", "OUTCOME"];

fn outcomes(changed: &SettingsChanged) -> impl Iterator<Item = [String; 6]> {
    changed.outcomes.iter().map(|Outcome { broker, address, key, before, after, needs_restart }| {
        let outcome = match (needs_restart, changed.is_applied) {
            (true, _) => "needs a restart",
            (false, true) => "applied",
            (false, false) => "would apply at once",
        };
        let after = after.clone().unwrap_or_else(|| "as in its file".into());
        [broker.clone(), address.clone(), key.clone(), before.clone(), after, outcome.into()]
    })
}
