//! The I/O around a broker's [`Replica`], which has the logic of its roles.
//!
//! The node outlasts every store session. It has the connections to controllers and other replicas,
//! the HTTP server, and the clients that no data thread has.

mod clients;
mod cluster_secret;
mod data_plane;
mod dial;
mod events;
mod heartbeat;
mod http;
mod maybe_tls;
mod messages;
mod peers;
mod process;
mod remoting;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::replicas::{ReplicaId, ReplicaReport};
use ringmq_config::BrokerConfig;
use ringmq_replication::{Host, MetadataFile, Replica};
use ringmq_store::OsDisk;
use ringmq_tuning::Plan;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, spawn_local};
use tracing::warn;

use self::clients::Clients;
pub(crate) use self::events::{Notice, Storage};
use self::process::{Process, random};
pub(crate) use self::remoting::MAX_ORDER_BYTES;
use crate::disk_watch::DiskWatch;
use crate::settings::Settings;
use crate::term::{Premises, Ties};
use crate::warden::Warden;
use crate::{StartError, StopError, control};

/// How long a start waits for a master to take clients, before it says that it has started.
const START_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Node {
    replica: Replica<Process>,
    clients: Clients,
    /// Where HTTP is served.
    pub console: Cell<Option<std::net::SocketAddr>>,
}

impl Node {
    /// It must run in a `LocalSet`. The task that it returns ends once the node has stopped.
    pub(crate) async fn start(
        settings: Rc<Settings>,
    ) -> Result<(Rc<Self>, JoinHandle<Result<(), StopError>>), StartError> {
        crate::warden::warn_if_exposed(&settings.running.load());
        let (premises, for_replicas) =
            Premises::take(BrokerConfig::clone(&settings.running.load()))?;
        let config = &premises.config;
        let root = &config.store_path_root_dir;
        let warden = Arc::new(Warden::open(config)?);
        let metadata = MetadataFile::open(&OsDisk::ReadWrite, root, ReplicaId(random()))?;
        let (reporter, report) = watch::channel(ReplicaReport::default());
        let disks = DiskWatch::start(config, reporter.clone())
            .map_err(StartError::system("watch the disks"))?;
        let (registrar, name_servers) = control::register(config, &warden.dialer).await;
        let (notices, noticed) = mpsc::unbounded_channel();
        let ties = Ties { settings, warden, registrar, name_servers, notices, report, disks };
        let process = Process { premises, ties, term: RefCell::default() };
        let replica = Replica::new(process, metadata, reporter);
        heartbeat::start(&replica)?;
        replica.open()?;
        let node = Rc::new(Self { replica, clients: Clients::default(), console: Cell::new(None) });
        let config = node.config();
        if config.namesrv_addr.is_empty() && config.namesrv_address_server.is_none() {
            warn!("no name server is set, so no client can find this broker; give one with -n");
        }
        if node.warden().rules.load().lock_all_out() {
            warn!(
                "access control is on and there is no user, so all is refused; set initAuthenticationUser"
            );
        }
        node.open_http()?;
        let mut admission = node.replica.admission().subscribe();
        spawn_local(Rc::clone(&node).take_notices(noticed, admission.clone()));
        if let Some(listener) = for_replicas {
            let listener = tokio::net::TcpListener::from_std(listener);
            spawn_local(
                Rc::clone(&node).serve_peers(listener.map_err(StartError::system("listen"))?),
            );
        }
        let roles = spawn_local(Rc::clone(&node).run());
        let _ = tokio::time::timeout(START_TIMEOUT, admission.wait_for(|&is_open| is_open)).await;
        node.ties().registrar.registered().await;
        Ok((node, roles))
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.replica.host().premises.plan
    }

    pub(crate) fn stop(&self) {
        self.replica.stop();
    }

    async fn run(self: Rc<Self>) -> Result<(), StopError> {
        let outcome = self.replica.run().await;
        self.warden().audit.flush();
        outcome
    }

    async fn take_notices(
        self: Rc<Self>,
        mut notices: mpsc::UnboundedReceiver<Notice>,
        mut admission: watch::Receiver<bool>,
    ) {
        let (mut disk, replica) = (self.ties().disks.state.clone(), &self.replica);
        loop {
            tokio::select! {
                // Clients that were held go before those that come later.
                biased;
                Ok(()) = admission.changed() => self.release_held(),
                Ok(()) = disk.changed() => replica.on_disk_change(),
                Some(notice) = notices.recv() => match notice {
                    Notice::Storage(Storage { room, refusal }) => replica.on_storage(room, refusal),
                    Notice::Resumed => replica.on_resumed(),
                    Notice::Client(client) => self.place(client),
                    Notice::LinkBroken(why) => replica.on_link_broken(why),
                },
                else => return,
            }
        }
    }

    fn config(&self) -> &BrokerConfig {
        self.replica.host().config()
    }

    fn ties(&self) -> &Ties {
        &self.replica.host().ties
    }

    fn warden(&self) -> &Warden {
        &self.ties().warden
    }
}
