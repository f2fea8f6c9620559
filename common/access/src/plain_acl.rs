//! RocketMQ's `plain_acl.yml`, whose accounts become users with policies.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ringmq_records::Excerpt;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::addresses::Pattern;
use crate::{Actions, Entry, Kind, Profile, Resource, Secret, User, yaml};

/// All that a broker's ACL files define.
#[derive(Debug, Default)]
pub struct Accounts {
    pub(crate) users: BTreeMap<String, Arc<User>>,
    /// From these addresses anyone may do anything.
    pub(crate) trusted: Vec<Pattern>,
}

type List = Option<Vec<Option<String>>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    global_white_remote_addresses: List,
    accounts: Option<Vec<Account>>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Account {
    access_key: Option<String>,
    secret_key: Option<String>,
    white_remote_address: Option<String>,
    admin: Option<String>,
    default_topic_perm: Option<String>,
    default_group_perm: Option<String>,
    topic_perms: List,
    group_perms: List,
    /// ringmq's own.
    tenant: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl Accounts {
    pub(crate) fn is_empty(&self) -> bool {
        self.users.is_empty() && self.trusted.is_empty()
    }

    pub fn count(&self) -> usize {
        self.users.len()
    }

    /// Returns warnings. As in RocketMQ, of two accounts with one key the first counts.
    pub fn add(&mut self, path: &Path, text: &str) -> Result<Vec<String>, String> {
        let file: Option<File> = yaml::parse(text, "a list under `accounts:`")?;
        let (file, mut warnings) = (file.unwrap_or_default(), Vec::new());
        refuse_unknown(file.others.keys().filter(|key| *key != "dataVersion"), &mut warnings)?;
        for text in file.global_white_remote_addresses.iter().flatten().flatten() {
            self.trusted.extend(patterns(text, "anyone", &mut warnings)?);
        }
        for (number, account) in (1..).zip(file.accounts.into_iter().flatten()) {
            let user = account.into_user(path, &mut warnings);
            let user = user.map_err(|why| format!("account number {number}: {why}"))?;
            let name = user.profile().name.clone();
            match self.users.contains_key(&name) {
                true => {
                    warnings.push(format!("the account {name} is given again; the first counts"))
                }
                false => _ = self.users.insert(name, Arc::new(user)),
            }
        }
        Ok(warnings)
    }
}

/// A slip in a key's name would drop its denials. Other keys are the user's own notes.
fn refuse_unknown<'a>(
    keys: impl Iterator<Item = &'a String>,
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    const KNOWN: &str = "globalWhiteRemoteAddresses accounts accessKey secretKey whiteRemoteAddress \
                         admin defaultTopicPerm defaultGroupPerm topicPerms groupPerms tenant";
    for key in keys {
        match ringmq_config::nearest(key, KNOWN.split(' ')) {
            Some(known) if known == *key => {
                return Err(format!("{known} is at the wrong depth; check its indent"));
            }
            Some(known) => return Err(format!("a key is misspelt; did you mean {known}?")),
            // It may be a secret that has lost its place, so it is not shown.
            None => warnings.push("a key is unknown, and is ignored".into()),
        }
    }
    Ok(())
}

fn patterns(text: &str, who: &str, warnings: &mut Vec<String>) -> Result<Vec<Pattern>, String> {
    let shown = Excerpt::of(text);
    let patterns = Pattern::parse_list(text).ok_or_else(|| {
        format!("{shown} is no address; write 10.0.0.1, 10.0.*.*, 10.0.0.1-9 or 10.0.0.{{1,2}}")
    })?;
    if !patterns.is_empty() {
        warnings
            .push(format!("from {shown}, {who} may do anything without a secret, as in RocketMQ"));
    }
    Ok(patterns)
}

/// As in RocketMQ, what is not understood denies.
fn permission(text: Option<&str>, warnings: &mut Vec<String>) -> Actions {
    let reads = Actions::SUB | Actions::GET;
    match text.unwrap_or_default().trim() {
        "PUB" => Actions::PUB,
        "SUB" => reads,
        "PUB|SUB" | "SUB|PUB" => Actions::PUB | reads,
        "DENY" | "" => Actions::NONE,
        other => {
            let other = Excerpt::of(other);
            warnings
                .push(format!("the permission {other} denies; write PUB, SUB, PUB|SUB or DENY"));
            Actions::NONE
        }
    }
}

impl Account {
    fn into_user(self, path: &Path, warnings: &mut Vec<String>) -> Result<User, String> {
        refuse_unknown(self.others.keys(), warnings)?;
        let (name, secret) =
            self.access_key.zip(self.secret_key).ok_or("give it an accessKey and a secretKey")?;
        if secret.contains(char::REPLACEMENT_CHARACTER) {
            return Err("its secretKey is not UTF-8; save the file as UTF-8".into());
        }
        let mut profile =
            Profile { tenant: self.tenant, ..Profile::new(&name, Secret::new(secret)) };
        profile.check()?;
        let is_admin = match &*self.admin.unwrap_or_default().to_ascii_lowercase() {
            "true" | "yes" | "on" => true,
            "false" | "no" | "off" | "" => false,
            _ => return Err("admin is true or false".into()),
        };
        let mut add = |resource, actions, allows, is_default| {
            let entry = Entry { resource, actions, sources: Vec::new(), allows, is_default };
            profile.entries.extend((actions != Actions::NONE).then_some(entry));
        };
        let mut names_any = false;
        for (kind, default, lines) in [
            (Kind::Topic, self.default_topic_perm, self.topic_perms),
            (Kind::Group, self.default_group_perm, self.group_perms),
        ] {
            add(Resource::all(Some(kind)), permission(default.as_deref(), warnings), true, true);
            let mut by_name = BTreeMap::new();
            for line in lines.iter().flatten().flatten() {
                let (name, text) =
                    line.split_once('=').filter(|it| !it.0.trim().is_empty()).ok_or_else(|| {
                        format!(
                            "{} is no permission; write NAME=PUB, SUB, PUB|SUB or DENY",
                            Excerpt::of(line)
                        )
                    })?;
                by_name.insert(name.trim(), permission(Some(text), warnings));
            }
            for (name, granted) in by_name {
                let resource = Resource { kind: Some(kind), name: name.into(), is_prefix: false };
                add(resource.clone(), granted, true, false);
                add(
                    resource,
                    (Actions::PUB | Actions::SUB | Actions::GET).without(granted),
                    false,
                    false,
                );
                names_any = true;
            }
        }
        // An admin whose topics are listed is held to that list in sending and consuming.
        if is_admin && names_any {
            let manages = Actions::CREATE | Actions::UPDATE | Actions::DELETE | Actions::LIST;
            add(Resource::all(None), manages, true, false);
            add(Resource::all(Some(Kind::Cluster)), Actions::ALL, true, false);
        }
        profile.is_admin = is_admin && !names_any;
        let white = self.white_remote_address.unwrap_or_default();
        let trusted = patterns(&white, &format!("whoever names the key {name}"), warnings)?;
        Ok(User::from(profile).defined_in(&path.display().to_string(), trusted))
    }
}
