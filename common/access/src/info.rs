//! Users and policies, as they are stored. RocketMQ 5's requests carry the same JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is left out of an update stays as it is.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserInfo {
    pub username: String,
    /// Never sent in an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    /// [`SUPER`] or [`NORMAL`].
    pub user_type: Option<String>,
    /// [`ENABLE`] or [`DISABLE`].
    pub user_status: Option<String>,
    /// ringmq's own. Empty for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// ringmq's own: the file or the key that defines a user who is not stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

pub const SUPER: &str = "Super";
pub const NORMAL: &str = "Normal";
pub const ENABLE: &str = "enable";
pub const DISABLE: &str = "disable";
/// Before a user's name, in a policy's subject.
pub const USER_PREFIX: &str = "User:";

impl fmt::Debug for UserInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserInfo").field("username", &self.username).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AclInfo {
    pub subject: String,
    pub policies: Vec<PolicyInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyInfo {
    /// `Custom`, or `Default` for entries that count only where no custom one matches.
    pub policy_type: String,
    pub entries: Vec<EntryInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EntryInfo {
    pub resource: String,
    pub actions: Vec<String>,
    pub source_ips: Vec<String>,
    pub decision: String,
}
