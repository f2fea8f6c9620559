//! A user, wherever it is defined, and the form in which a broker stores one.

use ringmq_cluster::quota::QuotaEntity;
use serde::{Deserialize, Serialize};

use crate::addresses::Pattern;
use crate::info::{self, AclInfo, PolicyInfo, UserInfo};
use crate::policy::Policy;
use crate::{CLUSTER_USER, Credentials, Entry, Secret};

const MAX_NAME_BYTES: usize = 128;
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 7..=256;
/// With [`MAX_SOURCES`], it keeps a user's row well inside one commit frame.
const MAX_ENTRIES: usize = 1000;
const MAX_SOURCES: usize = 4000;

/// What can be changed about a user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: String,
    pub secret: Secret,
    /// An admin of its tenant or, if it has none, of the cluster.
    pub is_admin: bool,
    pub is_enabled: bool,
    pub tenant: Option<String>,
    pub entries: Vec<Entry>,
}

#[derive(Debug)]
pub struct User {
    profile: Profile,
    /// The file or the key that defines it, unless it is stored.
    pub(crate) source: Option<String>,
    /// From these addresses its name is enough, and it may do anything.
    pub(crate) trusted: Vec<Pattern>,
    pub(crate) credentials: Credentials,
    pub(crate) policy: Policy,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    user: UserInfo,
    policies: Vec<PolicyInfo>,
}

impl Profile {
    /// One who is enabled, and may do nothing.
    pub fn new(name: &str, secret: Secret) -> Self {
        Self {
            name: name.into(),
            secret,
            is_admin: false,
            is_enabled: true,
            tenant: None,
            entries: Vec::new(),
        }
    }

    pub fn check_name(name: &str) -> Result<(), String> {
        let is_legal = |c: char| !c.is_control() && !c.is_whitespace() && !":()".contains(c);
        match name {
            CLUSTER_USER => Err(format!("the name {CLUSTER_USER} belongs to the cluster secret")),
            _ if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_legal) => Ok(()),
            _ => Err(format!(
                "a user's name has 1 to {MAX_NAME_BYTES} bytes, without spaces, : or brackets"
            )),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        Self::check_name(&self.name)?;
        self.tenant.iter().try_for_each(|name| QuotaEntity::tenant(name).check())?;
        if !SECRET_BYTES.contains(&self.secret.expose().len()) {
            return Err(format!(
                "a secret has {} to {} bytes",
                SECRET_BYTES.start(),
                SECRET_BYTES.end()
            ));
        }
        let sources: usize = self.entries.iter().map(|entry| entry.sources.len()).sum();
        if self.entries.len() > MAX_ENTRIES || sources > MAX_SOURCES {
            return Err(format!(
                "a user has at most {MAX_ENTRIES} entries, with {MAX_SOURCES} addresses in all; use \
                 prefixes and networks"
            ));
        }
        Ok(())
    }

    /// Takes what `info` gives, but for the name.
    pub fn update(&mut self, info: &UserInfo) -> Result<(), String> {
        let choice = |text: &Option<String>, yes: &str, no: &str| match text.as_deref() {
            None | Some("") => Ok(None),
            Some(text) if text.eq_ignore_ascii_case(yes) => Ok(Some(true)),
            Some(text) if text.eq_ignore_ascii_case(no) => Ok(Some(false)),
            Some(_) => Err(format!("expected {yes} or {no}")),
        };
        self.is_admin =
            choice(&info.user_type, info::SUPER, info::NORMAL)?.unwrap_or(self.is_admin);
        self.is_enabled =
            choice(&info.user_status, info::ENABLE, info::DISABLE)?.unwrap_or(self.is_enabled);
        if let Some(secret) = info.password.as_ref().filter(|it| !it.is_empty()) {
            self.secret = Secret::new(secret);
        }
        if let Some(tenant) = &info.tenant {
            self.tenant = Some(tenant.clone()).filter(|it| !it.is_empty());
        }
        Ok(())
    }

    /// As in RocketMQ, each entry replaces the one for the same resource.
    pub fn set_entries(&mut self, entries: Vec<Entry>) {
        for entry in entries.into_iter().take(MAX_ENTRIES + 1) {
            let is_same = |it: &&mut Entry| {
                (&it.resource, it.is_default) == (&entry.resource, entry.is_default)
            };
            match self.entries.iter_mut().find(is_same) {
                Some(known) => *known = entry,
                None => self.entries.push(entry),
            }
        }
    }
}

impl From<Profile> for User {
    fn from(profile: Profile) -> Self {
        Self {
            credentials: Credentials::new(&profile.name, profile.secret.clone()),
            policy: Policy::new(&profile.entries),
            source: None,
            trusted: Vec::new(),
            profile,
        }
    }
}

impl User {
    /// An admin that the broker defines. Without a secret, nobody can sign as it.
    pub(crate) fn admin(name: &str, secret: Option<Secret>, source: &str) -> Self {
        let profile = Profile::new(name, secret.unwrap_or_else(crate::random_secret));
        Self::from(Profile { is_admin: true, ..profile }).defined_in(source, Vec::new())
    }

    pub(crate) fn defined_in(self, source: &str, trusted: Vec<Pattern>) -> Self {
        Self { source: Some(source.into()), trusted, ..self }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// The user's description, without the secret.
    pub fn info(&self) -> UserInfo {
        let Profile { name, is_admin, is_enabled, tenant, .. } = &self.profile;
        UserInfo {
            username: name.clone(),
            password: None,
            user_type: Some(if *is_admin { info::SUPER } else { info::NORMAL }.into()),
            user_status: Some(if *is_enabled { info::ENABLE } else { info::DISABLE }.into()),
            tenant: tenant.clone(),
            source: self.source.clone(),
        }
    }

    pub fn acl(&self) -> AclInfo {
        let subject = format!("{}{}", info::USER_PREFIX, self.profile.name);
        AclInfo { subject, policies: Entry::write_all(&self.profile.entries) }
    }

    /// The stored row. It has the secret, which is needed to check signatures.
    pub fn encode(&self) -> Vec<u8> {
        let user = UserInfo { password: Some(self.profile.secret.expose().into()), ..self.info() };
        let stored = Stored { user, policies: self.acl().policies };
        serde_json::to_vec(&stored).expect("it has no map")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let Stored { user, policies } =
            serde_json::from_slice(bytes).map_err(|_| "it is no user")?;
        let mut profile = Profile::new(&user.username, Secret::new(""));
        profile.update(&user)?;
        profile.entries = Entry::read_all(&policies)?;
        profile.check().map(|()| profile.into())
    }

    /// Whether all that `older` has begun may go on. In doubt, no.
    pub(crate) fn continues(&self, older: &Self) -> bool {
        let (new, old) = (&self.profile, &older.profile);
        let keeps_rights = || {
            old.entries
                .iter()
                .filter(|it| it.allows)
                .all(|it| new.entries.iter().any(|new| new.extends(it)))
                && new.entries.iter().filter(|it| !it.allows).all(|it| old.entries.contains(it))
        };
        new.is_enabled
            && new.tenant == old.tenant
            && (new.secret == old.secret || new.name.starts_with('('))
            && older.trusted.iter().all(|pattern| self.trusted.contains(pattern))
            && (new.is_admin || !old.is_admin && keeps_rights())
    }
}
