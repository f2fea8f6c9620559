//! The users that a connection has acted as, and the rules and quotas that they are held to.

use std::sync::Arc;

use ringmq_access::{Rules, User};

use crate::quota::{ClientQuota, Quotas};

/// A proxy signs for many users on one connection. Past this, any change of the rules closes it.
const MAX_USERS: usize = 64;

/// One thread's snapshot of the rules and the quotas.
pub struct Policy {
    /// There is access control, or a quota. Otherwise a request pays for this one test.
    pub is_active: bool,
    pub rules: Arc<Rules>,
    pub quotas: Arc<Quotas>,
}

impl Policy {
    pub fn new(rules: Arc<Rules>, quotas: Arc<Quotas>) -> Self {
        Self { is_active: rules.is_on() || !quotas.is_empty(), rules, quotas }
    }
}

/// What a session keeps while the [`Policy`] is active.
#[derive(Default)]
pub struct Login {
    users: Vec<Arc<User>>,
    pub quota: ClientQuota,
}

impl Login {
    pub fn add_user(&mut self, user: &Arc<User>) {
        if self.users.len() <= MAX_USERS && !self.users.iter().any(|it| Arc::ptr_eq(it, user)) {
            self.users.push(Arc::clone(user));
        }
    }

    /// Moves on to a newer policy. False if a user has lost a key or a right: the connection must
    /// then be closed, since long polls and memberships outlast the requests that began them.
    pub fn renew(&mut self, older: &Policy, newer: &Policy) -> bool {
        self.quota.renew(&newer.quotas);
        if !newer.rules.is_on() {
            self.users.clear();
        } else if !Arc::ptr_eq(&newer.rules, &older.rules) {
            let users = self.users.iter().map(|user| newer.rules.successor(user).cloned());
            match users.collect::<Option<Vec<_>>>().filter(|it| it.len() <= MAX_USERS) {
                Some(users) => self.users = users,
                None => return false,
            }
        }
        true
    }
}
