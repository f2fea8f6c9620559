//! Who may make which request of a name server or its controller, once there is a cluster secret.
//!
//! A name server knows no users. It has a broker say whose a request is, and it can trust the
//! brokers because only those with the secret can register. While no broker has access control,
//! there are no users to serve, so other networks than the local ones get nothing without the secret.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringmq_access::{Audit, CLUSTER_USER, Credentials};
use ringmq_admission::Admission;
use ringmq_client::{Cluster, Dialer, Error, NameServers};
use ringmq_config::{NETWORKS_KEY, NamesrvConfig};
use ringmq_remoting::Command;
use ringmq_remoting::access::{self, Signer, Voucher};
use ringmq_remoting::code::request::*;
use ringmq_remoting::code::response::{NO_PERMISSION, SUCCESS};
use ringmq_tls::{Acceptor, Connector};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::routes::Routes;
use crate::{StartError, lock};

/// Strangers must not be able to keep the brokers busy through here.
const MAX_CONCURRENT_VOUCHES: usize = 8;
const MAX_VOUCHED_BYTES: usize = 64 << 10;
const MAX_CLUSTERS: usize = 8;
const BROKERS_IN_CLUSTER: usize = 3;
/// Tools give a name server 3 s.
const VOUCH_TIMEOUT: Duration = Duration::from_secs(1);
const RECHECK_ACCESS_CONTROL: Duration = Duration::from_secs(2);
const NO_VOUCHER: &str = "no broker has answered to say whose request this is; try again";
const NEEDS_SECRET: &str = "this takes the cluster secret; give every broker and name server the same \
                            clusterSecretFile, and a command --cluster-secret-file";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Permission {
    /// Stock clients make these requests, and not all of them sign.
    Anyone,
    /// A tenant's user gets only that tenant's topics.
    ListTopics,
    SeeCluster,
    DeleteTopic,
    UpdateCluster,
    Secret,
}

impl Permission {
    fn of(request: &Command) -> Self {
        match request.head.code {
            GET_ROUTEINFO_BY_TOPIC
            | GET_BROKER_CLUSTER_INFO
            | GET_BROKER_MEMBER_GROUP
            | GET_SYSTEM_TOPIC_LIST_FROM_NS
            | GET_CONTROLLER_REPORT => Self::Anyone,
            GET_ALL_TOPIC_LIST_FROM_NAMESERVER
            | GET_TOPICS_BY_CLUSTER
            | GET_UNIT_TOPIC_LIST
            | GET_HAS_UNIT_SUB_TOPIC_LIST
            | GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST => Self::ListTopics,
            GET_KV_CONFIG | GET_KVLIST_BY_NAMESPACE | GET_NAMESRV_CONFIG => Self::SeeCluster,
            // A broker withdraws a topic of its own, as it registers one.
            DELETE_TOPIC_IN_NAMESRV if request.get("ofBroker").is_some() => Self::Secret,
            DELETE_TOPIC_IN_NAMESRV => Self::DeleteTopic,
            PUT_KV_CONFIG
            | DELETE_KV_CONFIG
            | WIPE_WRITE_PERM_OF_BROKER
            | ADD_WRITE_PERM_OF_BROKER
            | UPDATE_NAMESRV_CONFIG
            | INSTRUCT_CONTROLLER => Self::UpdateCluster,
            // Registrations, replicas' heartbeats and Raft, and whatever is not declared.
            _ => Self::Secret,
        }
    }

    fn is_met_by(self, voucher: &Voucher) -> bool {
        match self {
            Self::Anyone | Self::ListTopics => true,
            Self::SeeCluster => voucher.may_see_cluster || voucher.user.is_none(),
            Self::DeleteTopic => voucher.may_delete_topic,
            Self::UpdateCluster => voucher.may_update_cluster,
            Self::Secret => false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Security {
    pub acceptor: Acceptor,
    /// Signs with the cluster secret, if there is one.
    pub dialer: Dialer,
    pub audit: Audit,
    /// Who may connect to the name server and its controller.
    pub admission: Admission,
    pub http_admission: Admission,
    /// Who is served without the secret while the brokers are open.
    beside_open_brokers: Admission,
    /// Whether any broker had access control, when they were last asked.
    has_access_control: AtomicBool,
    asked_at: tokio::sync::Mutex<Option<Instant>>,
    brokers: Cluster,
    vouch_permits: Semaphore,
}

impl Security {
    pub(crate) fn open(config: &NamesrvConfig) -> Result<Self, StartError> {
        let security = &config.security;
        let secret =
            security.cluster_secret_file.as_deref().map(Credentials::of_cluster).transpose()?;
        let usual = secret.as_ref().map(|_| config.kv_config_path.with_file_name("audit.log"));
        let audit =
            security.audit_log_file.clone().or(usual).map(|it| Audit::open(&it)).transpose()?;
        let admission = |is_guarded: bool, guard| {
            let missing_guard = (!is_guarded).then_some(guard);
            Admission::new(NETWORKS_KEY, security.allowed_networks.as_ref(), missing_guard)
        };
        let is_certified = security.tls.authenticates_clients();
        let has_guard = secret.is_some() || is_certified;
        let dialer =
            Dialer { credentials: secret.map(Arc::new), tls: Connector::new(&security.tls, true)? };
        security.tls.key.iter().for_each(|it| ringmq_access::warn_unless_private(it));
        Ok(Self {
            acceptor: Acceptor::new(&security.tls)?,
            audit: audit.unwrap_or_default(),
            admission: admission(has_guard, "a cluster secret"),
            // It takes plain connections in every mode, so client certificates do not guard it.
            http_admission: admission(dialer.credentials.is_some(), "a cluster secret"),
            beside_open_brokers: admission(is_certified, "a broker that has access control"),
            has_access_control: AtomicBool::new(false),
            asked_at: tokio::sync::Mutex::default(),
            brokers: Cluster::new(NameServers::new([""; 0]).with_dialer(dialer.clone())),
            vouch_permits: Semaphore::new(MAX_CONCURRENT_VOUCHES),
            dialer,
        })
    }

    /// `serve` is given the tenant to whose topics its answer must keep.
    pub(crate) async fn guard<F: Future<Output = Command>>(
        &self,
        routes: &Mutex<Routes>,
        (request, from): (Command, SocketAddr),
        serve: impl FnOnce(Command, Option<String>) -> F,
    ) -> Command {
        let permission = Permission::of(&request);
        let event = || access::audit_event(&request.as_frame(), from);
        let voucher = match self.authorize(routes, permission, &request, from).await {
            Ok(voucher) => voucher,
            Err((user, why)) => {
                self.audit.refusal_for(event, user.as_deref(), &why);
                return request.response(NO_PERMISSION).with_remark(why);
            }
        };
        let change =
            matches!(permission, Permission::DeleteTopic | Permission::UpdateCluster).then(event);
        let answer = serve(request, voucher.tenant).await;
        if let Some(event) = change {
            let failure = answer.remark.as_deref().filter(|_| answer.head.code != SUCCESS);
            self.audit.change(event, voucher.user.as_deref(), failure);
        }
        answer
    }

    /// A refusal comes with its user, if that is known.
    async fn authorize(
        &self,
        routes: &Mutex<Routes>,
        permission: Permission,
        request: &Command,
        from: SocketAddr,
    ) -> Result<Voucher, (Option<String>, String)> {
        let Some(secret) = &self.dialer.credentials else {
            return Ok(Voucher::default());
        };
        if access::has_signed(secret, &request.as_frame()) {
            return Ok(Voucher { user: Some(CLUSTER_USER.into()), ..Voucher::default() });
        }
        self.admit_without_secret(routes, from.ip()).await.map_err(|why| (None, why))?;
        if permission == Permission::Anyone {
            return Ok(Voucher::default());
        }
        if permission == Permission::Secret || request.body.len() > MAX_VOUCHED_BYTES {
            return Err((None, NEEDS_SECRET.into()));
        }
        let voucher = self.vouch(routes, request.to_bytes(), from.ip()).await;
        let voucher = voucher.map_err(|why| (None, why))?;
        if voucher.user.is_none() {
            self.beside_open_brokers.check(from.ip()).map_err(|why| (None, why))?;
        }
        match voucher {
            voucher if permission.is_met_by(&voucher) => Ok(voucher),
            Voucher { user: Some(user), .. } => {
                let why = format!(
                    "the user {user} has no permission for this; ask an admin of the cluster"
                );
                Err((Some(user), why))
            }
            _ => Err((None, NEEDS_SECRET.into())),
        }
    }

    /// For a caller that has been let connect, and has not shown the cluster secret.
    pub(crate) async fn admit_without_secret(
        &self,
        routes: &Mutex<Routes>,
        from: IpAddr,
    ) -> Result<(), String> {
        match self.beside_open_brokers.check(from) {
            Err(why) if !self.has_access_control(routes).await => Err(why),
            _ => Ok(()),
        }
    }

    /// Only a broker with access control names a request's user. If none answers, the last
    /// answer stands.
    async fn has_access_control(&self, routes: &Mutex<Routes>) -> bool {
        let Some(secret) = &self.dialer.credentials else { return false };
        let is_on = &self.has_access_control;
        let mut asked_at = match self.asked_at.try_lock() {
            Ok(asked_at) => asked_at,
            // A broker that is slow to answer must not hold up everyone's routes.
            Err(_) if is_on.load(Ordering::Relaxed) => return true,
            Err(_) => self.asked_at.lock().await,
        };
        if asked_at.is_none_or(|at| at.elapsed() >= RECHECK_ACCESS_CONTROL) {
            let mut request = Command::request(GET_BROKER_CLUSTER_INFO).to_bytes();
            Signer::default().sign(secret, &mut request, 0);
            if let Ok(voucher) = self.vouch(routes, request, Ipv4Addr::LOCALHOST.into()).await {
                is_on.store(voucher.user.is_some(), Ordering::Relaxed);
            }
            *asked_at = Some(Instant::now());
        }
        is_on.load(Ordering::Relaxed)
    }

    /// Asks each cluster until one knows the signer. The voucher lacks a user only if no cluster
    /// has access control.
    async fn vouch(
        &self,
        routes: &Mutex<Routes>,
        request: Vec<u8>,
        from: IpAddr,
    ) -> Result<Voucher, String> {
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for group in lock(routes).cluster_info().broker_addr_table.into_values() {
            clusters
                .entry(group.cluster)
                .or_default()
                .extend(group.broker_addrs.into_values().next());
        }
        if clusters.is_empty() {
            return Err(NO_VOUCHER.into());
        }
        let question = Command::request(VOUCH).with("client", from).with_body(request);
        let (_turn, mut outcome) = (self.vouch_permits.acquire().await, Ok(Voucher::default()));
        for addresses in clusters.values().take(MAX_CLUSTERS) {
            match self.ask_any(addresses, &question).await {
                Ok(voucher) if voucher.user.is_some() => return Ok(voucher),
                answer => outcome = outcome.and(answer),
            }
        }
        outcome
    }

    async fn ask_any(&self, addresses: &[String], question: &Command) -> Result<Voucher, String> {
        for address in addresses.iter().take(BROKERS_IN_CLUSTER) {
            let ask = async { self.brokers.broker_at(address).await?.call(question.clone()).await };
            match timeout(VOUCH_TIMEOUT, ask).await {
                Ok(Ok(answer)) => {
                    return serde_json::from_slice(&answer.body).map_err(|it| it.to_string());
                }
                Ok(Err(Error::Refused { code: NO_PERMISSION, remark, .. })) => return Err(remark),
                _ => self.brokers.forget_connection(address),
            }
        }
        Err(NO_VOUCHER.into())
    }
}
