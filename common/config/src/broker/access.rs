//! The keys for access control.

use std::path::PathBuf;

use super::{BrokerConfig as Config, BrokerRole, Draft};
use crate::Secret;
use crate::load::Applied;
use crate::report::Report;
use crate::table::{Key, field};
use crate::value::Parsed;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub acl_enable: bool,
    pub acl_file: Option<PathBuf>,
    pub rocketmq_home: Option<PathBuf>,
    pub authentication: bool,
    pub authorization: bool,
    pub migrates: bool,
    /// An admin's name and secret.
    pub first_user: Option<(String, Secret)>,
}

impl Access {
    pub fn is_on(&self) -> bool {
        self.authentication || self.checks_rights()
    }

    /// Whether policies apply. If not, whoever is known may do anything but manage users.
    pub fn checks_rights(&self) -> bool {
        self.acl_enable || self.authorization
    }

    pub fn reads_files(&self) -> bool {
        self.acl_enable || self.migrates && self.is_on()
    }
}

pub(super) const KEYS: &[Key<Config, Draft>] = &[
    field!("aclEnable", access.acl_enable: boolean,
        "Turns [access control](security.md) on, with the accounts of `plain_acl.yml`."),
    field!("aclFile", access.acl_file: file, "The file of accounts for `aclEnable`. It is read again when it changes.")
        .own()
        .default_note("`conf/plain_acl.yml` and those under `conf/acl`, in `rocketmqHome`"),
    field!("rocketmqHome", access.rocketmq_home: file, "Where ACL files are looked for, without `aclFile`.")
        .default_note("the variable `ROCKETMQ_HOME`"),
    field!("authenticationEnabled", access.authentication: boolean,
        "Every request must be signed by a user. Alone, it checks no policy."),
    field!("authorizationEnabled", access.authorization: boolean,
        "Every request must be signed by a user whose policies allow it."),
    field!("initAuthenticationUser", access.first_user: first_user,
        |user: &Option<(String, Secret)>| user.as_ref().map(|it| it.0.clone()).unwrap_or_default(),
        "An admin to begin with, as `{\"username\":\"root\",\"password\":\"...\"}`. A stored user \
         of that name takes its place.")
    .secret(),
    field!("migrateAuthFromV1Enabled", access.migrates: boolean,
        "Reads the accounts of `plain_acl.yml` without `aclEnable`."),
];

fn first_user(text: &str) -> Parsed<Option<(String, Secret)>> {
    let user: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let field = |name: &str| user[name].as_str().filter(|it| !it.is_empty());
    match (field("username"), field("password")) {
        (Some(name), Some(secret)) => Ok(Some((name.into(), Secret::new(secret)))),
        _ => Err(r#"expected {"username":"NAME","password":"SECRET"}"#.into()),
    }
}

pub(super) fn check(config: &mut Config, applied: &Applied, report: &mut Report) {
    let Config { access, replication, security, .. } = config;
    if access.reads_files() && access.acl_file.is_none() && access.rocketmq_home.is_none() {
        let home = std::env::var_os("ROCKETMQ_HOME").filter(|it| !it.is_empty());
        access.rocketmq_home = home.map(PathBuf::from);
        if access.rocketmq_home.is_none() {
            let text = "there is nowhere to look for plain_acl.yml; set aclFile, or ROCKETMQ_HOME";
            let line = applied.line("aclEnable").or(applied.line("migrateAuthFromV1Enabled"));
            report.error(line, text.into());
        }
    }
    if access.acl_file.is_some() && !access.reads_files() {
        report.warn(applied.line("aclFile"), "aclFile has no effect without aclEnable=true".into());
    }
    let has_replicas = replication.controller_mode || replication.role != BrokerRole::AsyncMaster;
    if access.is_on() && has_replicas && security.cluster_secret_file.is_none() {
        let text = "anyone could copy this broker's messages and users as a replica; with access \
                    control, set clusterSecretFile on every replica";
        report.error(None, text.into());
    }
}
