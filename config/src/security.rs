//! What a broker and a name server share for their safety: a secret, an audit log and TLS.

use std::fmt;
use std::path::PathBuf;

use crate::Tls;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Security {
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
