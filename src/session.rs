//! What the commands that operate a cluster have in common: finding it, and asking before a change.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use ringmq_admin::{Admin, List, Listing, Plan, PlanDigest};
use ringmq_client::{Cluster, NameServers, parse_addresses};
use serde::Serialize;

use crate::credentials::CredentialArgs;
use crate::print::{Done, escape, say, say_json};
use crate::table;

#[derive(Debug, Default, clap::Args)]
pub struct NameServerArgs {
    /// Name servers as host:port, with `;` between several
    #[arg(short = 'n', long = "namesrv", value_name = "ADDRS", env = "NAMESRV_ADDR")]
    #[arg(global = true, default_value = "127.0.0.1:9876")]
    addresses: String,
    #[command(flatten)]
    credentials: CredentialArgs,
}

#[derive(Debug, clap::Args)]
pub struct Common {
    #[command(flatten)]
    name_servers: NameServerArgs,
    /// Print JSON, as the REST API has it
    #[arg(long, global = true)]
    pub json: bool,
}

/// The arguments of a command that has subcommands.
#[derive(Debug, clap::Args)]
pub struct AdminArgs<C: clap::Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub common: Common,
}

/// The arguments of a command whose subcommands change what each broker keeps for itself.
#[derive(Debug, clap::Args)]
pub struct AccessArgs<C: clap::Subcommand> {
    #[command(subcommand)]
    pub command: C,
    /// Only this broker, or the brokers of this cluster. May be repeated
    #[arg(long = "broker", value_name = "NAME", global = true)]
    pub brokers: Vec<String>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct ConfirmArgs {
    /// Show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Go ahead without asking
    #[arg(short, long)]
    pub yes: bool,
}

/// One run of a command.
pub struct Session {
    pub admin: Admin,
    pub json: bool,
}

impl NameServerArgs {
    pub fn cluster(&self) -> Result<Cluster> {
        let name_servers = NameServers::new(parse_addresses(&self.addresses)?);
        Ok(Cluster::new(name_servers.with_dialer(self.credentials.dialer()?)))
    }
}

/// Adds the remedy to an error that does not name its own.
pub fn with_remedy(error: ringmq_client::Error) -> anyhow::Error {
    ringmq_admin::Error::from(error).into()
}

/// Prints a line on standard error, which leaves the rows alone in a pipe.
pub fn notice(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escape(text.as_bytes()));
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| notice(&format!("warning: {warning}")));
}

impl Common {
    pub fn run(&self, command: impl AsyncFnOnce(&Session) -> Result<()>) -> Result<()> {
        let session = Session { admin: Admin::new(self.name_servers.cluster()?), json: self.json };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(command(&session));
        // A look-up of a host name that has timed out must not hold up the exit.
        runtime.shutdown_background();
        // A broker's words are not trusted with the terminal.
        outcome.map_err(|error| match error.is::<Done>() {
            true => error,
            false => anyhow::anyhow!(escape(format!("{error:#}").as_bytes())),
        })
    }
}

impl ConfirmArgs {
    /// Returns only if the change is to go ahead.
    pub fn obtain(self) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!("nothing was changed, as there is no terminal to ask on; add --yes to go ahead");
        }
        let mut answer = String::new();
        write!(io::stderr(), "Go ahead? [y/N] ")?;
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("nothing was changed"),
        }
    }
}

/// A change must not end in silence because nobody reads of it.
pub fn say_before_change(line: &str) -> Result<()> {
    say(line)
        .map_err(|_| anyhow::anyhow!("nothing was changed, as standard output cannot be written"))
}

impl Session {
    /// Prints the value as JSON, or else as `text` does.
    pub fn show<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        if self.json { say_json(value) } else { text(value) }
    }

    /// Prints a list as JSON or as a table, after its warnings. `if_empty` says what to do about no rows.
    pub fn show_list<T: Serialize, const N: usize>(
        &self,
        list: &List<T>,
        titles: [&str; N],
        row: fn(&T) -> [String; N],
        if_empty: &str,
    ) -> Result<()> {
        warn(&list.warnings);
        list.rows.is_empty().then(|| notice(if_empty));
        self.show(list, |list| table::print(titles, list.rows.iter().map(row)))
    }

    /// Shows the plan, asks if it must, and applies it.
    pub async fn execute(
        &self,
        make_plan: impl AsyncFn() -> ringmq_admin::Result<Plan>,
        confirm: ConfirmArgs,
    ) -> Result<Plan> {
        let plan = self.agree(async |_| make_plan().await, |plan| plan, confirm).await?;
        self.apply(plan, confirm, async || Ok(())).await
    }

    /// Shows the plan of a change, and asks if it must. An answer can take any time, so after one
    /// `prepare` is called again, with the digest that was agreed to.
    pub async fn agree<T>(
        &self,
        prepare: impl AsyncFn(Option<&PlanDigest>) -> ringmq_admin::Result<T>,
        plan_of: fn(&T) -> &Plan,
        confirm: ConfirmArgs,
    ) -> Result<T> {
        let mut change = prepare(None).await?;
        if self.present(plan_of(&change), confirm)? {
            let shown = plan_of(&change).digest();
            change = prepare(Some(&shown)).await?;
            shown.check(&plan_of(&change).digest())?;
        }
        Ok(change)
    }

    /// Shows the plan, and asks if it must. Returns whether someone has had to answer.
    fn present(&self, plan: &Plan, confirm: ConfirmArgs) -> Result<bool> {
        let asks = plan.asks_first && !plan.steps.is_empty() && !confirm.dry_run;
        let cautions = plan.cautions.iter().map(|it| format!("Caution: {it}."));
        for line in plan.steps.iter().cloned().chain(cautions) {
            match self.json {
                false => say_before_change(&line)?,
                true if asks && !confirm.yes => notice(&line),
                true => {}
            }
        }
        if asks {
            confirm.obtain()?;
        }
        Ok(asks && !confirm.yes)
    }

    /// Applies a plan that has been agreed to, unless this is a dry run. Its last steps are `rest`.
    pub async fn apply(
        &self,
        mut plan: Plan,
        confirm: ConfirmArgs,
        rest: impl AsyncFnOnce() -> Result<()>,
    ) -> Result<Plan> {
        if !confirm.dry_run {
            self.admin.apply(&mut plan).await?;
            rest().await?;
        }
        self.show(&plan, |plan| match (plan.steps.is_empty(), plan.is_applied) {
            (true, _) => say("There is nothing to change."),
            (false, true) => say("Done."),
            (false, false) => say("This was a dry run, and nothing was changed."),
        })?;
        Ok(plan)
    }
}

/// Refuses `--broker` for a list, which is always of the whole cluster.
pub fn refuse_brokers(brokers: &[String]) -> Result<()> {
    anyhow::ensure!(brokers.is_empty(), "--broker is for changes; this shows every broker's");
    Ok(())
}

/// Reads `KEY=VALUE`.
pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// How `topic list` and `group list` choose their rows.
#[derive(Debug, clap::Args)]
pub struct ListArgs {
    /// Only the names that have this in them
    text: Option<String>,
    /// Include the internal ones
    #[arg(short, long)]
    all: bool,
    #[arg(long, default_value = "name", value_parser = ["name", "rate", "lag"])]
    sort: String,
}

impl ListArgs {
    pub fn listing(self) -> Listing {
        let sort = serde_json::from_value(self.sort.into()).expect("clap has checked it");
        Listing { search: self.text, all: self.all, sort, ..Default::default() }
    }
}

/// What to say of a list of topics or groups that has no rows.
pub fn no_match(kind: &str, hidden: usize) -> String {
    match hidden {
        0 => format!("No {kind} matches. `ringmq {kind} create NAME` makes one."),
        _ => format!("No {kind} matches but {hidden} internal, which --all shows."),
    }
}
