//! All of a broker's users at one moment, and finding the one that has signed a request.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use ringmq_config::BrokerConfig;
use ringmq_records::name;

use crate::{Accounts, AuthError, CLUSTER_USER, Credentials, Identity, User};

/// No user's name has brackets.
const ANYONE: &str = "(anyone)";
const TRUSTED_ADDRESS: &str = "(trusted address)";
const FIRST_USER_KEY: &str = "initAuthenticationUser";

#[derive(Debug)]
pub struct Rules {
    is_on: bool,
    checks_rights: bool,
    users: HashMap<String, Arc<User>>,
    /// Stands for whoever is not asked for a secret: everyone, or those at a trusted address.
    nameless: Arc<User>,
    cluster: String,
    common_topics: [String; 2],
}

impl Rules {
    /// Of users with one name, a file's goes before a stored one, and that before the first user.
    pub fn new(
        config: &BrokerConfig,
        cluster: Option<&Credentials>,
        accounts: &Accounts,
        stored: impl Iterator<Item = Arc<User>>,
    ) -> Self {
        let access = &config.access;
        let first = access.first_user.iter().filter(|(name, _)| name != CLUSTER_USER);
        let first =
            first.map(|(name, secret)| User::admin(name, Some(secret.clone()), FIRST_USER_KEY));
        let cluster = cluster
            .map(|it| User::admin(CLUSTER_USER, Some(it.secret().clone()), "clusterSecretFile"));
        let all = first
            .chain(cluster)
            .map(Arc::new)
            .chain(stored)
            .chain(accounts.users.values().cloned());
        let nameless = User::admin(if access.is_on() { TRUSTED_ADDRESS } else { ANYONE }, None, "");
        Self {
            is_on: access.is_on(),
            checks_rights: access.checks_rights(),
            users: all.map(|user| (user.profile().name.clone(), user)).collect(),
            nameless: Arc::new(nameless.defined_in("", accounts.trusted.clone())),
            cluster: config.broker_cluster_name.clone(),
            common_topics: [
                config.msg_trace_topic_name.clone(),
                name::reply_topic(&config.broker_cluster_name),
            ],
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// The name that a policy's `Cluster` resource must match.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// Whether any user may send to it, as to the topics of traces and replies.
    #[inline]
    pub fn is_common_topic(&self, topic: &str) -> bool {
        self.common_topics.iter().any(|it| it == topic)
    }

    /// Whether nobody at all could be let in.
    pub fn lock_all_out(&self) -> bool {
        self.is_on && self.users.is_empty() && self.nameless.trusted.is_empty()
    }

    pub fn user(&self, name: &str) -> Option<&Arc<User>> {
        self.users.get(name).filter(|_| name != CLUSTER_USER)
    }

    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values().filter(|user| user.profile().name != CLUSTER_USER)
    }

    /// Whether a request may change it. A stored user then takes the first user's place.
    pub fn is_changeable(user: &User) -> bool {
        user.source().is_none_or(|source| source == FIRST_USER_KEY)
    }

    /// Finds the user with the access key `key`, if `has_signed` accepts its credentials. A caller
    /// at a trusted address needs neither.
    pub fn authenticate(
        &self,
        key: Option<&str>,
        from: Option<IpAddr>,
        has_signed: impl FnOnce(&Credentials) -> bool,
    ) -> Result<Identity<'_>, AuthError> {
        let address = from.map(|from| from.to_canonical());
        if !self.is_on {
            return Ok(self.identity(&self.nameless, address, true));
        }
        let trusts =
            |user: &User| address.is_some_and(|at| user.trusted.iter().any(|it| it.contains(at)));
        let key = key.filter(|key| !key.is_empty());
        let user = key.and_then(|key| self.users.get(key));
        match user {
            _ if trusts(&self.nameless) => Ok(self.identity(&self.nameless, address, true)),
            Some(user) if trusts(user) => Ok(self.identity(user, address, true)),
            Some(user) if user.profile().is_enabled && has_signed(&user.credentials) => {
                Ok(self.identity(user, address, false))
            }
            _ if key.is_none() => Err(AuthError::Unsigned),
            _ => Err(AuthError::BadCredentials(user.map(|user| user.profile().name.clone()))),
        }
    }

    /// For HTTP, where the secret itself is sent.
    pub fn sign_in(&self, name: &str, secret: &str) -> Result<Identity<'_>, AuthError> {
        let user = self.user(name);
        match user.filter(|user| user.credentials.has_secret(secret) && user.profile().is_enabled) {
            Some(user) => Ok(self.identity(user, None, false)),
            None => Err(AuthError::BadCredentials(user.map(|user| user.profile().name.clone()))),
        }
    }

    fn identity<'a>(
        &self,
        user: &'a Arc<User>,
        address: Option<IpAddr>,
        is_trusted: bool,
    ) -> Identity<'a> {
        let is_admin = is_trusted || user.profile().is_admin;
        Identity {
            user: Cow::Borrowed(user),
            address,
            is_admin,
            is_unlimited: is_admin || !self.checks_rights,
        }
    }

    /// What a user of older rules has become, unless it has lost its key or any right.
    pub fn successor(&self, older: &Arc<User>) -> Option<&Arc<User>> {
        let name = &older.profile().name;
        let user = if name.starts_with('(') { &self.nameless } else { self.users.get(name)? };
        (Arc::ptr_eq(user, older) || user.continues(older)).then_some(user)
    }
}
