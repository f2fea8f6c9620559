//! `ringmq tenant`.

use anyhow::{Result, ensure};
use ringmq_admin::humanize::{amount, some};
use ringmq_admin::{Limits, TenantRow};
use ringmq_cluster::quota::{Measure, QuotaEntity};

use crate::quota::{self, Limit, parse_limit};
use crate::session::{AccessArgs, ConfirmArgs, refuse_brokers, warn};
use crate::table::or_none;

const EXAMPLES: &str = "\
Examples:
  ringmq tenant create shop messages_in=5000 topics=100
  ringmq user create ann --tenant shop --admin
  ringmq quota set tenant shop messages_in=8000
  ringmq tenant show shop

A tenant is a client namespace: it has the topics and groups whose names begin with `shop%`.";

#[derive(Debug, clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// List tenants, with their traffic
    List,
    /// Show a tenant's usage against its quotas, on each broker
    Show { tenant: String },
    /// Create a tenant, with any of the quotas of `ringmq quota`
    #[command(after_help = EXAMPLES)]
    Create {
        tenant: String,
        #[arg(value_name = "QUOTA=VALUE", value_parser = parse_limit)]
        limits: Vec<Limit>,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
    /// Delete a tenant that has no users. Its topics and groups stay
    Delete {
        tenant: String,
        #[command(flatten)]
        confirm: ConfirmArgs,
    },
}

pub fn run(AccessArgs { command, brokers, common }: AccessArgs<Command>) -> Result<()> {
    common.run(async |session| {
        let admin = &session.admin;
        let done = match command {
            Command::List => {
                refuse_brokers(&brokers)?;
                let if_empty = "There is no tenant. `ringmq tenant create NAME` makes one.";
                let titles =
                    ["TENANT", ">TOPICS", ">GROUPS", ">CONNECTIONS", ">IN", ">OUT", "BROKERS"];
                return session.show_list(&admin.tenants().await?, titles, row, if_empty);
            }
            Command::Show { tenant } => {
                refuse_brokers(&brokers)?;
                let mut list = admin.quotas().await?;
                warn(&list.warnings);
                list.rows.retain(|row| row.usage.entity == QuotaEntity::tenant(&tenant));
                list.total = list.rows.len();
                ensure!(
                    list.total > 0,
                    "there is no tenant {tenant:?}; `ringmq tenant list` shows them"
                );
                return session.show(&list, |list| quota::print(&list.rows, true));
            }
            Command::Create { tenant, limits, confirm } => {
                let limits = Limits { brokers, limits: limits.into_iter().collect() };
                let tenant = QuotaEntity::tenant(&tenant);
                let plan = async || admin.plan_quota(&tenant, &limits, true).await;
                session.execute(plan, confirm).await
            }
            Command::Delete { tenant, confirm } => {
                let plan = async || admin.plan_tenant_deletion(&tenant, &brokers).await;
                session.execute(plan, confirm).await
            }
        };
        done.map(drop)
    })
}

fn row(tenant: &TenantRow) -> [String; 7] {
    use Measure::*;
    let [topics, groups, connections, received, delivered] =
        [Topics, Groups, Connections, MessagesIn, MessagesOut]
            .map(|measure| or_none(tenant.used.get(&measure).map(|&used| amount(measure, used))));
    [tenant.name.clone(), topics, groups, connections, received, delivered, some(&tenant.brokers)]
}
