//! Whose a request is, and what that user may do with a topic, a group or the cluster.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use ringmq_records::{Excerpt, name};

use crate::{Actions, Credentials, Kind, User};

/// Why a caller is refused. The text is for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("the request is not signed; give the client an access key and a secret key")]
    Unsigned,
    /// With the user that was named, if there is one. Any other text might be a secret.
    #[error("the access key is unknown or disabled, or the secret key is wrong")]
    BadCredentials(Option<String>),
    #[error("the user {user} {why}")]
    Forbidden { user: String, why: String },
}

impl AuthError {
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Unsigned => None,
            Self::BadCredentials(user) => user.as_deref(),
            Self::Forbidden { user, .. } => Some(user),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Identity<'a> {
    pub(crate) user: Cow<'a, Arc<User>>,
    pub(crate) address: Option<IpAddr>,
    /// Like `is_unlimited`, it holds only within the user's tenant, if there is one.
    pub(crate) is_admin: bool,
    pub(crate) is_unlimited: bool,
}

/// What stands behind a name: a retry topic is its group's, and so are the offsets for an undo.
fn owner(kind: Kind, name: &str, actions: Actions) -> (Kind, &str, Actions) {
    let swap =
        |from: Actions, to| if actions.meets(from) { actions.without(from) | to } else { actions };
    match (kind, name::retrying_group(name), name::undone_group(name)) {
        (Kind::Topic, Some(group), _) => {
            owner(Kind::Group, group, swap(Actions::PUB, Actions::SUB))
        }
        (Kind::Group, _, Some(group)) => {
            (kind, group, swap(Actions::CREATE | Actions::DELETE | Actions::SUB, Actions::UPDATE))
        }
        _ => (kind, name, actions),
    }
}

impl Identity<'_> {
    pub fn into_owned(self) -> Identity<'static> {
        Identity { user: Cow::Owned(self.user.into_owned()), ..self }
    }

    pub fn user(&self) -> &Arc<User> {
        &self.user
    }

    pub fn name(&self) -> &str {
        &self.user.profile().name
    }

    pub fn tenant(&self) -> Option<&str> {
        self.user.profile().tenant.as_deref()
    }

    /// Whether the user is an admin of the whole cluster, not only of a tenant.
    pub fn is_admin(&self) -> bool {
        self.is_admin && self.tenant().is_none()
    }

    /// Whether no topic and no group is closed to it.
    pub fn reaches_all(&self) -> bool {
        self.is_unlimited && self.tenant().is_none()
    }

    /// For a server to ask with on this user's behalf.
    pub fn credentials(&self) -> Credentials {
        self.user.credentials.clone().relayed()
    }

    fn is_in_reach(&self, kind: Kind, name: &str) -> bool {
        // The retry topic of a group such as %DLQ%shop%x would be in no namespace.
        let can_be_owned = kind == Kind::Topic || kind == Kind::Group && !name.starts_with('%');
        self.tenant().is_none_or(|own| can_be_owned && name::namespace(name) == Some(own))
    }

    /// Whether the user may do any one of the actions.
    pub fn may(&self, actions: Actions, kind: Kind, name: &str) -> bool {
        self.is_in_reach(kind, name)
            && (self.is_unlimited || {
                let (kind, name, actions) = owner(kind, name, actions);
                self.user.policy.allows(kind, name, actions, self.address)
            })
    }

    /// Whether the user may see a resource's name, settings and stats, if not its messages.
    pub fn sees(&self, kind: Kind, name: &str) -> bool {
        [Actions::LIST, Actions::GET, Actions::SUB, Actions::PUB]
            .iter()
            .any(|&it| self.may(it, kind, name))
    }

    #[inline]
    pub fn demand(&self, actions: Actions, kind: Kind, name: &str) -> Result<(), AuthError> {
        if self.may(actions, kind, name) { Ok(()) } else { Err(self.lacks(actions, kind, name)) }
    }

    /// For the topic of a message that was named by its offset. The error does not name it.
    pub fn demand_unnamed(&self, actions: Actions, topic: &str) -> Result<(), AuthError> {
        let why = || {
            format!("has no permission to {} on that message's topic", actions.names().join(" or "))
        };
        if self.may(actions, Kind::Topic, topic) { Ok(()) } else { Err(self.forbidden(why())) }
    }

    pub fn demand_sight(&self, kind: Kind, name: &str) -> Result<(), AuthError> {
        if self.sees(kind, name) { Ok(()) } else { Err(self.lacks(Actions::GET, kind, name)) }
    }

    #[cold]
    fn lacks(&self, actions: Actions, kind: Kind, name: &str) -> AuthError {
        let is_in_reach = self.is_in_reach(kind, name);
        let (kind, name, actions) = owner(kind, name, actions);
        let resource = Excerpt::of(&format!("{kind:?}:{name}"));
        self.forbidden(match self.tenant().filter(|_| !is_in_reach) {
            Some(tenant) => format!("is confined to the namespace {tenant}, and {resource} is outside it"),
            None => format!(
                "has no permission to {} on {resource}; an admin can give it with `ringmq acl grant`",
                actions.names().join(" or ")
            ),
        })
    }

    pub fn forbidden(&self, why: impl Into<String>) -> AuthError {
        AuthError::Forbidden { user: self.name().into(), why: why.into() }
    }
}
