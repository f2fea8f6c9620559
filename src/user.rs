//! `ringmq user`.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ringmq_admin::humanize::some;
use ringmq_admin::{Plan, UserChange, UserRow};

use crate::session::{AccessArgs, ConfirmArgs, Session, refuse_brokers, say_before_change};
use crate::table::or_none;

const EXAMPLES: &str = "\
Examples:
  ringmq user create billing                  prints a new secret, once
  ringmq acl grant billing Topic:Orders Group:billing --actions sub
  ringmq user create ann --tenant shop --admin --secret-file -
  ringmq user update billing --new-secret
  ringmq user update billing --enabled false";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// List users, those of ACL files too
    List,
    /// Create a user, who may do nothing until `ringmq acl grant`
    #[command(after_help = EXAMPLES)]
    Create(Change),
    /// Change a user, or its secret
    #[command(after_help = EXAMPLES)]
    Update {
        #[command(flatten)]
        change: Change,
        /// Make a new secret, and print it
        #[arg(long, conflicts_with = "secret_file")]
        new_secret: bool,
    },
    /// Delete a user, with its policy
    Delete {
        user: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
}

#[derive(Debug, clap::Args)]
pub struct Change {
    /// The user's access key
    user: String,
    /// Take its secret from this file, or with - from standard input
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// The user may do anything: in its tenant, or without one in the cluster
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    admin: Option<bool>,
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    enabled: Option<bool>,
    /// Confine it to this tenant; empty for none
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

impl Change {
    fn wanted(&self, brokers: &[String], made: Option<&str>) -> Result<UserChange> {
        let read = |path: &PathBuf| {
            let file = if path.as_os_str() == "-" { "/dev/stdin".as_ref() } else { path.as_path() };
            let mut text = String::new();
            let read =
                std::fs::File::open(file).and_then(|it| it.take(4096).read_to_string(&mut text));
            read.map(|_| text.trim().to_owned())
                .with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(UserChange {
            brokers: brokers.to_vec(),
            secret: self.secret_file.as_ref().map(read).transpose()?.or(made.map(String::from)),
            admin: self.admin,
            enabled: self.enabled,
            tenant: self.tenant.clone(),
        })
    }
}

pub fn run(AccessArgs { command, brokers, common }: AccessArgs<Command>) -> Result<()> {
    common.run(async |session| {
        let (admin, fresh) = (&session.admin, ringmq_access::random_secret());
        match command {
            Command::List => {
                refuse_brokers(&brokers)?;
                let if_empty = "There is no user. `ringmq user create NAME` makes one.";
                let titles = ["USER", "TENANT", "ROLE", "STATE", ">ENTRIES", "FROM", "BROKERS"];
                session.show_list(&admin.users().await?, titles, row, if_empty)
            }
            Command::Create(change) => {
                let made = change.secret_file.is_none().then(|| fresh.expose());
                let wanted = change.wanted(&brokers, made)?;
                let plan = async || admin.plan_new_user(&change.user, &wanted).await;
                execute(session, plan, change.confirm, made).await
            }
            Command::Update { change, new_secret } => {
                let made = new_secret.then(|| fresh.expose());
                let wanted = change.wanted(&brokers, made)?;
                let plan = async || admin.plan_user_change(&change.user, &wanted).await;
                execute(session, plan, change.confirm, made).await
            }
            Command::Delete { user, confirm } => {
                let plan = async || admin.plan_user_deletion(&user, &brokers).await;
                execute(session, plan, confirm, None).await
            }
        }
    })
}

/// A secret that was `made` is shown first, since no broker will ever give it back.
async fn execute(
    session: &Session,
    plan: impl AsyncFn() -> ringmq_admin::Result<Plan>,
    confirm: ConfirmArgs,
    made: Option<&str>,
) -> Result<()> {
    if let Some(secret) = made.filter(|_| !confirm.dry_run) {
        ensure!(
            !session.json,
            "with --json there is nowhere to print a new secret; give one with --secret-file"
        );
        // No secret is shown for a change that cannot be made.
        plan().await?;
        say_before_change(&format!("secretKey: {secret}"))?;
    }
    session.execute(plan, confirm).await.map(drop)
}

fn row(user: &UserRow) -> [String; 7] {
    [
        user.name.clone(),
        or_none(user.tenant.as_ref()),
        if user.is_admin { "admin" } else { "user" }.into(),
        if user.is_enabled { "enabled" } else { "disabled" }.into(),
        user.policy.len().to_string(),
        user.source.clone().unwrap_or_else(|| "the store".into()),
        some(&user.brokers),
    ]
}
