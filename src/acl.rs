//! `ringmq acl`.

use anyhow::Result;
use ringmq_admin::humanize::some;
use ringmq_admin::{Grant, PolicyChange, UserRow};

use crate::session::{AccessArgs, ConfirmArgs, notice, refuse_brokers, warn};
use crate::table::{self, or_none};

const EXAMPLES: &str = "\
Examples:
  ringmq acl grant checkout Topic:Orders --actions pub
  ringmq acl grant billing Topic:Orders Group:billing --actions sub --from 10.0.0.0/8
  ringmq acl grant auditor '*' --actions get,list
  ringmq acl grant auditor 'Topic:Pay*' --actions all --deny
  ringmq acl revoke checkout Topic:Orders

Of the entries that match, the one with the most exact name decides. With none, it is denied.";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// List the entries of one user, or of all
    List { user: Option<String> },
    /// Set a user's entry for each of these resources
    #[command(after_help = EXAMPLES)]
    Grant {
        user: String,
        /// Topic:NAME, Group:NAME or Cluster:NAME, where NAME may end in *. Or just *
        #[arg(required = true)]
        resources: Vec<String>,
        /// Among pub, sub, create, update, delete, get, list and all
        #[arg(long, required = true, value_delimiter = ',')]
        actions: Vec<String>,
        /// Only for clients at these addresses or networks
        #[arg(long, value_name = "ADDRS", value_delimiter = ',')]
        from: Vec<String>,
        /// Forbid the actions instead
        #[arg(long)]
        deny: bool,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Remove a user's entries for these resources
    Revoke {
        user: String,
        #[arg(required = true)]
        resources: Vec<String>,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
}

pub fn run(AccessArgs { command, brokers, common }: AccessArgs<Command>) -> Result<()> {
    common.run(async |session| {
        let (user, change, confirm) = match command {
            Command::List { user } => {
                refuse_brokers(&brokers)?;
                let mut list = session.admin.users().await?;
                warn(&list.warnings);
                list.rows.retain(|row| user.as_ref().is_none_or(|user| row.name == *user));
                list.total = list.rows.len();
                anyhow::ensure!(
                    user.is_none() || list.total > 0,
                    "there is no such user; `ringmq user list` shows them"
                );
                if list.rows.iter().all(|row| row.policy.is_empty()) {
                    notice("There is no entry. `ringmq acl grant` makes one.");
                }
                let titles = ["USER", "DECISION", "ACTIONS", "RESOURCE", "FROM", "BROKERS"];
                return session
                    .show(&list, |list| table::print(titles, list.rows.iter().flat_map(rows)));
            }
            Command::Grant { user, resources, actions, from, deny, confirm } => {
                let grant = |resource| Grant {
                    resource,
                    actions: actions.clone(),
                    source_ips: from.clone(),
                    deny,
                    is_default: false,
                };
                let grant = resources.into_iter().map(grant).collect();
                (user, PolicyChange { brokers, grant, revoke: Vec::new() }, confirm)
            }
            Command::Revoke { user, resources, confirm } => {
                (user, PolicyChange { brokers, grant: Vec::new(), revoke: resources }, confirm)
            }
        };
        let plan = async || session.admin.plan_policy_change(&user, &change).await;
        session.execute(plan, confirm).await.map(drop)
    })
}

fn rows(user: &UserRow) -> impl Iterator<Item = [String; 6]> {
    user.policy.iter().map(|grant| {
        let decision = if grant.deny { "deny" } else { "allow" };
        [
            user.name.clone(),
            format!("{decision}{}", if grant.is_default { " by default" } else { "" }),
            grant.actions.join(","),
            grant.resource.clone(),
            or_none((!grant.source_ips.is_empty()).then(|| grant.source_ips.join(","))),
            some(&user.brokers),
        ]
    })
}
