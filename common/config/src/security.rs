//! What a broker and a name server share for their safety: networks, a secret, an audit log and
//! TLS.

use std::fmt;
use std::path::PathBuf;

use crate::{Networks, Tls};

pub const NETWORKS_KEY: &str = "allowedNetworks";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Security {
    pub allowed_networks: Option<Networks>,
    pub cluster_secret_file: Option<PathBuf>,
    pub audit_log_file: Option<PathBuf>,
    pub tls: Tls,
}

/// Text that `Debug` hides, and that has no `Display`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(crate::table::HIDDEN)
    }
}

/// For the `Config` and the `Draft` of the module that uses it.
macro_rules! keys {
    () => {
        &[
            $crate::table::field!("allowedNetworks",
                security.allowed_networks: |v: &str| v.parse().map(Some),
                |it: &Option<$crate::Networks>| $crate::value::show_optional(it.as_ref()),
                "[Whom every port serves](security.md#networks) besides this host: networks such as \
                 `203.0.113.0/24`, `private`, `subnets` or `any`, with commas between.")
            .own()
            .default_note("`private,subnets`, or `any` on a port that authenticates its callers"),
            $crate::table::field!("clusterSecretFile", security.cluster_secret_file: file,
                "A private file with [the cluster secret](security.md#the-cluster-secret), the same \
                 on every broker and name server.")
            .own(),
            $crate::table::field!("auditLogFile", security.audit_log_file: file,
                "Where [changes and refusals](security.md#the-audit-log) are recorded.")
            .own()
            .default_note(
                "`audit.log` in the store under access control, or beside `kvConfigPath` under \
                 a cluster secret",
            ),
        ]
    };
}
pub(crate) use keys;
