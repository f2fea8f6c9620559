//! A broker's networks, rules, certificates and audit log, which outlast its store sessions.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use ringmq_access::{Accounts, AclFiles, Audit, Credentials, Event, Rules, warn_unless_private};
use ringmq_admission::{Admission, Refusals};
use ringmq_client::Dialer;
use ringmq_config::{Access, BrokerConfig, NETWORKS_KEY};
use ringmq_engine::catalog::Catalog;
use ringmq_tls::{Acceptor, Connector};
use tokio::sync::watch;
use tracing::{error, info, warn};

use crate::error::StartError;

const CHECK_FILES_EVERY: Duration = Duration::from_millis(500);

pub struct Security {
    pub rules: Arc<ArcSwap<Rules>>,
    /// The accounts of the ACL files, as they were last read without an error.
    pub accounts: watch::Receiver<Arc<Accounts>>,
    pub audit: Audit,
    pub acceptor: Acceptor,
    /// Whom the main port and the VIP port serve, also through a tunnel.
    pub clients: Admission,
    /// Whom `haListenPort` serves.
    pub replicas: Admission,
    pub refusals: Refusals,
    /// Signs with the cluster secret, if there is one.
    pub dialer: Dialer,
}

impl Security {
    pub fn open(config: &BrokerConfig) -> Result<Self, StartError> {
        let BrokerConfig { access, security, .. } = config;
        let secret =
            security.cluster_secret_file.as_deref().map(Credentials::of_cluster).transpose()?;
        let files = AclFiles::read(access)?;
        let (sender, accounts) = watch::channel(Arc::new(files.accounts()?));
        let (acceptor, tls) = (Acceptor::new(&security.tls)?, Connector::new(&security.tls, true)?);
        security
            .tls
            .key
            .iter()
            .chain(&security.tls.client_key)
            .for_each(|it| warn_unless_private(it));
        let usual = access.is_on().then(|| config.store_path_root_dir.join("audit.log"));
        let audit = security.audit_log_file.clone().or(usual).map(|it| Audit::open(&it));
        let audit = audit.transpose()?.unwrap_or_default();
        if access.reads_files() {
            let (access, audit) = (access.clone(), audit.clone());
            let thread = std::thread::Builder::new().name("acl-files".into());
            let spawned = thread.spawn(move || follow_files(&access, files, &sender, &audit));
            spawned.map_err(StartError::Thread)?;
        }
        let rules = Rules::new(config, secret.as_ref(), &accounts.borrow(), std::iter::empty());
        let admission = |is_guarded: bool, guard| {
            let missing = (!is_guarded && !security.tls.authenticates_clients()).then_some(guard);
            Admission::new(NETWORKS_KEY, security.allowed_networks.as_ref(), missing)
        };
        let clients = admission(access.is_on(), "access control");
        let replicas = admission(secret.is_some(), "a cluster secret");
        let dialer = Dialer { credentials: secret.map(Arc::new), tls };
        Ok(Self {
            rules: Arc::new(ArcSwap::from_pointee(rules)),
            accounts,
            audit,
            refusals: Refusals::new(&acceptor),
            acceptor,
            clients,
            replicas,
            dialer,
        })
    }

    pub fn cluster_secret(&self) -> Option<&Credentials> {
        self.dialer.credentials.as_deref()
    }

    /// Makes the rules from the files and the catalog's users. The data threads must be told.
    pub fn renew_rules(&self, config: &BrokerConfig, catalog: &Catalog) {
        if config.access.is_on() || catalog.users().len() > 0 {
            keep_store_private(config);
        }
        let accounts = Arc::clone(&self.accounts.borrow());
        let rules = Rules::new(config, self.cluster_secret(), &accounts, catalog.users().cloned());
        self.rules.store(Arc::new(rules));
    }
}

pub fn warn_if_exposed(config: &BrokerConfig) {
    if !config.access.is_on() && !config.bind_address.to_canonical().is_loopback() {
        let whom = match &config.security.allowed_networks {
            _ if config.security.tls.authenticates_clients() => "with a client certificate".into(),
            Some(networks) => format!("from {NETWORKS_KEY}={networks}"),
            None => "from a private range or this host's subnets".into(),
        };
        warn!(
            "this broker has no access control, and whoever reaches {}:{} {whom} may read, write \
             and delete all of it; set authorizationEnabled=true, or bindAddress=127.0.0.1",
            config.bind_address, config.listen_port
        );
    }
}

/// Keeps other accounts out of the store's folders, as log 0 has the users' secrets.
pub fn keep_store_private(config: &BrokerConfig) {
    for folder in [&config.store_path_root_dir].into_iter().chain(&config.store_path_commit_log) {
        let mode = folder.metadata().map_or(0, |it| it.permissions().mode());
        if mode & 0o077 != 0
            && let Err(error) =
                std::fs::set_permissions(folder, PermissionsExt::from_mode(mode & !0o077))
        {
            warn!("others here can read {}: {error}; run `chmod go=` on it", folder.display());
        }
    }
}

/// A file counts once it has stayed the same for a moment, since half of one may allow more.
fn follow_files(
    access: &Access,
    first: AclFiles,
    accounts: &watch::Sender<Arc<Accounts>>,
    audit: &Audit,
) {
    let (mut tried, mut last) = (Ok(first.clone()), Ok(first));
    while !accounts.is_closed() {
        std::thread::sleep(CHECK_FILES_EVERY);
        let before = std::mem::replace(&mut last, AclFiles::read(access));
        if last != before || last == tried {
            continue;
        }
        tried = before;
        let event = Event::named("RELOAD_ACL_FILES", None);
        match tried.as_ref().map_err(Clone::clone).and_then(AclFiles::accounts) {
            Ok(read) => {
                info!("read the ACL files again; they have {} accounts", read.count());
                accounts.send_replace(Arc::new(read));
                audit.change(event, None, None);
            }
            Err(why) => {
                error!("keeping the accounts as they are: {why}");
                audit.change(event, None, Some(&why.to_string()));
            }
        }
    }
}
