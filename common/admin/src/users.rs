//! Users and their policies. Each broker has its own, so a change goes to every master.

use std::collections::BTreeMap;

use ringmq_access::info::{self, AclInfo, EntryInfo, USER_PREFIX, UserInfo};
use ringmq_access::{Entry, Profile, Secret};
use ringmq_remoting::code::request::*;
use ringmq_remoting::{Command, body};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::humanize::some;
use crate::nodes::Node;
use crate::plan::Phase;
use crate::{Admin, Error, List, Plan, Result};

/// Brokers that disagree about a user give it several rows.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct UserRow {
    pub name: String,
    /// The user is an admin of its tenant, or of the cluster if it has no tenant.
    pub is_admin: bool,
    pub is_enabled: bool,
    pub tenant: Option<String>,
    /// The file or the key that defines it, unless it is stored.
    pub source: Option<String>,
    pub policy: Vec<Grant>,
    pub brokers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    /// `Topic:NAME`, `Group:NAME` or `Cluster:NAME`, where NAME may end in `*`. Or just `*`.
    pub resource: String,
    /// Among `Pub`, `Sub`, `Create`, `Update`, `Delete`, `Get`, `List` and `All`.
    pub actions: Vec<String>,
    /// Addresses or networks. By default, any.
    pub source_ips: Vec<String>,
    pub deny: bool,
    /// The entry counts only where no other matches.
    pub is_default: bool,
}

/// A change to a user. What is left out stays as it is.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UserChange {
    /// Names of brokers or clusters. By default, all.
    pub brokers: Vec<String>,
    /// The secret key, which a new user needs.
    pub secret: Option<String>,
    pub admin: Option<bool>,
    pub enabled: Option<bool>,
    /// The user's tenant, or empty for none.
    pub tenant: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyChange {
    pub brokers: Vec<String>,
    /// Entries to set. Each replaces the one for its resource.
    pub grant: Vec<Grant>,
    /// Resources whose entries go.
    pub revoke: Vec<String>,
}

impl Grant {
    fn of(entry: EntryInfo, is_default: bool) -> Self {
        let EntryInfo { resource, actions, source_ips, decision } = entry;
        Self { resource, actions, source_ips, deny: decision != "Allow", is_default }
    }

    fn entry(&self) -> Result<Entry> {
        let Self { resource, actions, source_ips, deny, is_default } = self.clone();
        let decision = if deny { "Deny" } else { "Allow" }.into();
        Entry::read(&EntryInfo { resource, actions, source_ips, decision }, is_default)
            .map_err(Error::Invalid)
    }

    fn describe(&self) -> String {
        let from = match &self.source_ips[..] {
            [] => String::new(),
            ips => format!(" from {}", some(ips)),
        };
        let verb = if self.deny { "deny" } else { "allow" };
        format!("{verb} {} on {}{from}", self.actions.join(","), self.resource)
    }
}

impl UserChange {
    fn info(&self, name: &str) -> Result<UserInfo> {
        let word = |is: bool, yes: &str, no: &str| String::from(if is { yes } else { no });
        let info = UserInfo {
            username: name.into(),
            password: self.secret.clone(),
            user_type: self.admin.map(|is| word(is, info::SUPER, info::NORMAL)),
            user_status: self.enabled.map(|is| word(is, info::ENABLE, info::DISABLE)),
            tenant: self.tenant.clone(),
            source: None,
        };
        let secret = self.secret.clone().map_or_else(ringmq_access::random_secret, Secret::new);
        let mut profile = Profile::new(name, secret);
        profile.update(&info).and_then(|()| profile.check()).map_err(Error::Invalid)?;
        Ok(info)
    }
}

async fn users_of(broker: ringmq_client::Broker) -> ringmq_client::Result<Vec<UserRow>> {
    let mut policies = BTreeMap::from_iter(
        broker.policies().await?.into_iter().map(|it| (it.subject, it.policies)),
    );
    let row = |user: UserInfo| {
        let own = policies.remove(&format!("{USER_PREFIX}{}", user.username)).into_iter().flatten();
        let grants = own.flat_map(|policy| {
            let is_default = Entry::names_default(&policy.policy_type) == Ok(true);
            policy.entries.into_iter().map(move |entry| Grant::of(entry, is_default))
        });
        UserRow {
            is_admin: user.user_type.as_deref() == Some(info::SUPER),
            is_enabled: user.user_status.as_deref() != Some(info::DISABLE),
            name: user.username,
            tenant: user.tenant,
            source: user.source,
            policy: grants.collect(),
            brokers: Vec::new(),
        }
    };
    Ok(broker.users().await?.into_iter().map(row).collect())
}

fn about_user(code: i32, name: &str) -> Command {
    Command::request(code).with("username", name)
}

impl Admin {
    pub async fn users(&self) -> Result<List<UserRow>> {
        let (parts, warnings) = self.ask_leaders(users_of).await?;
        let mut by_name = BTreeMap::<String, Vec<UserRow>>::new();
        for (node, row) in
            parts.iter().flat_map(|(node, rows)| rows.iter().map(move |row| (node, row)))
        {
            let known = by_name.entry(row.name.clone()).or_default();
            let same =
                known.iter().position(|it| UserRow { brokers: Vec::new(), ..it.clone() } == *row);
            let at = same.unwrap_or_else(|| {
                known.push(row.clone());
                known.len() - 1
            });
            known[at].brokers.push(node.name.clone());
        }
        Ok(List::complete(by_name.into_values().flatten().collect(), warnings))
    }

    /// The user on each chosen broker that has it. It `must_exist` on one at least.
    async fn find_user(
        &self,
        name: &str,
        brokers: &[String],
        must_exist: bool,
    ) -> Result<Vec<(Node, Option<UserRow>)>> {
        let answers = self.ask_chosen(brokers, users_of).await?;
        let known = || answers.iter().flat_map(|(_, rows)| rows).map(|row| &row.name);
        if must_exist && known().all(|known| known != name) {
            return Err(Error::unknown("user", name, known(), "`ringmq user list` shows them"));
        }
        let own = |rows: Vec<UserRow>| rows.into_iter().find(|row| row.name == name);
        Ok(answers.into_iter().map(|(node, rows)| (node, own(rows))).collect())
    }

    /// The brokers that have it, with a caution for the others.
    async fn hosts_of_user(
        &self,
        name: &str,
        brokers: &[String],
        plan: &mut Plan,
    ) -> Result<Vec<(Node, UserRow)>> {
        let mut hosts = Vec::new();
        for (node, row) in self.find_user(name, brokers, true).await? {
            match row {
                Some(row) => hosts.push((node, row)),
                None => plan.caution(format!("{} has no user {name}", node.name)),
            }
        }
        Ok(hosts)
    }

    /// A broker that has it already takes it only if all is the same, the secret too.
    pub async fn plan_new_user(&self, name: &str, change: &UserChange) -> Result<Plan> {
        if change.secret.is_none() {
            return Err(Error::Invalid("a new user needs a secret".into()));
        }
        let request =
            about_user(AUTH_CREATE_USER, name).with_body(body::encode(&change.info(name)?));
        let found = self.find_user(name, &change.brokers, false).await?;
        let mut plan = self.plan_for(&change.brokers, Plan::default()).await?;
        if found.iter().all(|(_, row)| row.is_some()) {
            return Err(Error::Conflict(format!(
                "the user {name} exists already; use `ringmq user update`"
            )));
        }
        for (node, row) in found {
            let phase = if row.is_some() { Phase::Prepare } else { Phase::Open };
            plan.call(phase, node.master()?, request.clone());
            plan.steps
                .extend(row.is_none().then(|| format!("create the user {name} on {}", node.name)));
        }
        Ok(plan)
    }

    pub async fn plan_user_change(&self, name: &str, change: &UserChange) -> Result<Plan> {
        let request =
            about_user(AUTH_UPDATE_USER, name).with_body(body::encode(&change.info(name)?));
        let mut plan = self.plan_for(&change.brokers, Plan::default()).await?;
        for (node, row) in self.hosts_of_user(name, &change.brokers, &mut plan).await? {
            let tenant = change
                .tenant
                .as_deref()
                .filter(|it| *it != row.tenant.as_deref().unwrap_or_default());
            let changes = [
                change.secret.as_ref().map(|_| "a new secret".into()),
                change.admin.filter(|is| *is != row.is_admin).map(|is| format!("admin {is}")),
                change.enabled.filter(|is| *is != row.is_enabled).map(|is| format!("enabled {is}")),
                tenant.map(|it| format!("tenant {}", if it.is_empty() { "none" } else { it })),
            ];
            let changes = Vec::from_iter(changes.into_iter().flatten()).join(", ");
            if !changes.is_empty() {
                plan.steps.push(format!("change the user {name} on {}: {changes}", node.name));
                plan.call(Phase::Open, node.master()?, request.clone());
            }
        }
        if !plan.steps.is_empty() && (change.secret.is_some() || change.enabled == Some(false)) {
            plan.asks_first = true;
            plan.caution(format!("the clients of {name} are cut off at once"));
        }
        Ok(plan)
    }

    pub async fn plan_user_deletion(&self, name: &str, brokers: &[String]) -> Result<Plan> {
        let mut plan = self.plan_for(brokers, Plan::that_asks()).await?;
        for (node, _) in self.hosts_of_user(name, brokers, &mut plan).await? {
            plan.steps.push(format!("delete the user {name} on {}, with its policy", node.name));
            plan.call(Phase::Open, node.master()?, about_user(AUTH_DELETE_USER, name));
        }
        plan.caution(format!("the clients of {name} are cut off at once"));
        Ok(plan)
    }

    pub async fn plan_policy_change(&self, name: &str, change: &PolicyChange) -> Result<Plan> {
        let entries: Vec<_> = change.grant.iter().map(Grant::entry).collect::<Result<_>>()?;
        let revoked = change
            .revoke
            .iter()
            .map(|it| it.parse::<ringmq_access::Resource>().map(|it| it.to_string()));
        let revoked: Vec<_> = revoked.collect::<Result<_, _>>().map_err(Error::Invalid)?;
        let subject = format!("{USER_PREFIX}{name}");
        let mut plan = self.plan_for(&change.brokers, Plan::default()).await?;
        let hosts = self.hosts_of_user(name, &change.brokers, &mut plan).await?;
        let known =
            Vec::from_iter(hosts.iter().flat_map(|(_, row)| &row.policy).map(|it| &it.resource));
        if let Some(resource) = revoked.iter().find(|it| !known.contains(it)) {
            let advice = "`ringmq acl list` shows them";
            return Err(Error::unknown("entry for", resource, known, advice));
        }
        for (node, row) in &hosts {
            let (mut added, broker) = (Vec::new(), &node.name);
            for entry in &entries {
                let grant = Grant::of(entry.info(), entry.is_default);
                let is_for_it = |it: &&Grant| {
                    (&it.resource, it.is_default) == (&grant.resource, grant.is_default)
                };
                let old =
                    row.policy.iter().find(is_for_it).filter(|it| !revoked.contains(&it.resource));
                if old != Some(&grant) {
                    let instead = old
                        .map(|it| format!(", in place of: {}", it.describe()))
                        .unwrap_or_default();
                    plan.steps
                        .push(format!("for {name} on {broker}, {}{instead}", grant.describe()));
                    added.push(entry.clone());
                }
            }
            if !added.is_empty() {
                let acl = AclInfo { subject: subject.clone(), policies: Entry::write_all(&added) };
                let request = Command::request(AUTH_CREATE_ACL).with("subject", &subject);
                plan.call(Phase::Open, node.master()?, request.with_body(body::encode(&acl)));
            }
            for grant in row.policy.iter().filter(|it| revoked.contains(&it.resource)) {
                plan.steps.push(format!("for {name} on {broker}, no longer {}", grant.describe()));
                let request = Command::request(AUTH_DELETE_ACL).with("subject", &subject);
                let request =
                    request.with("policyType", if grant.is_default { "Default" } else { "Custom" });
                plan.call(
                    Phase::Prepare,
                    node.master()?,
                    request.with("resource", &grant.resource),
                );
            }
            if row.is_admin && !entries.is_empty() {
                plan.caution(format!("{name} is an admin, for whom no entry counts"));
            }
            let is_outside = |it: &&Grant| {
                let name =
                    it.resource.split_once(':').map_or("", |(_, name)| name.trim_end_matches('*'));
                let is_inside = |own: &str| ringmq_records::name::namespace(name) == Some(own);
                !name.is_empty() && row.tenant.as_deref().is_some_and(|own| !is_inside(own))
            };
            if let Some((grant, tenant)) =
                change.grant.iter().find(is_outside).zip(row.tenant.as_ref())
            {
                plan.caution(format!(
                    "{name} reaches only names that begin with {tenant}%, unlike {}",
                    grant.resource
                ));
            }
        }
        Ok(plan)
    }
}
