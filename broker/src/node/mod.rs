//! The I/O around a broker's [`Replica`], which has the logic of its roles.
//!
//! The node outlasts every store session. It has the connections to controllers and other replicas,
//! the HTTP server, and the clients that no data thread has.

mod clients;
mod cluster_secret;
mod data_plane;
mod dial;
mod heartbeat;
mod http;
mod maybe_tls;
mod messages;
mod peers;
mod process;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringmq_cluster::replicas::{ReplicaId, ReplicaReport};
use ringmq_config::BrokerConfig;
use ringmq_control::security::Security;
use ringmq_control::{Settings, Storage};
use ringmq_replication::{Host, MetadataFile, Replica};
use ringmq_store::OsDisk;
use ringmq_tuning::Plan;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, spawn_local};
use tracing::warn;

use self::clients::Clients;
use self::process::{Process, random};
use crate::disk_watch::DiskWatch;
use crate::events::NodeEvent;
use crate::resources::Resources;
use crate::store_session::Handles;
use crate::{StartError, StopError};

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
        ringmq_control::security::warn_if_exposed(&settings.running.load());
        let (resources, for_replicas) =
            Resources::take(BrokerConfig::clone(&settings.running.load()))?;
        let config = &resources.config;
        let root = &config.store_path_root_dir;
        let security = Arc::new(Security::open(config)?);
        let metadata = MetadataFile::open(&OsDisk::ReadWrite, root, ReplicaId(random()))?;
        let (reporter, report) = watch::channel(ReplicaReport::default());
        let disks = DiskWatch::start(config, reporter.clone())
            .map_err(StartError::system("watch the disks"))?;
        let (registrar, name_servers) = ringmq_control::register(config, &security.dialer).await;
        let (events, received) = mpsc::unbounded_channel();
        let peers = Rc::default();
        let handles =
            Handles { settings, security, registrar, name_servers, peers, events, report, disks };
        let process = Process { resources, handles, threads: RefCell::default() };
        let replica = Replica::new(process, metadata, reporter);
        heartbeat::start(&replica)?;
        replica.open()?;
        let node = Rc::new(Self { replica, clients: Clients::default(), console: Cell::new(None) });
        let config = node.config();
        if config.namesrv_addr.is_empty() && config.namesrv_address_server.is_none() {
            warn!("no name server is set, so no client can find this broker; give one with -n");
        }
        if node.security().rules.load().lock_all_out() {
            warn!(
                "access control is on and there is no user, so all is refused; set initAuthenticationUser"
            );
        }
        node.open_http()?;
        let mut admission = node.replica.admission().subscribe();
        spawn_local(Rc::clone(&node).take_events(received, admission.clone()));
        if let Some(listener) = for_replicas {
            let listener = tokio::net::TcpListener::from_std(listener);
            spawn_local(
                Rc::clone(&node).serve_peers(listener.map_err(StartError::system("listen"))?),
            );
        }
        let roles = spawn_local(Rc::clone(&node).run());
        let _ = tokio::time::timeout(START_TIMEOUT, admission.wait_for(|&is_open| is_open)).await;
        node.handles().registrar.registered().await;
        Ok((node, roles))
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.replica.host().resources.plan
    }

    pub(crate) fn stop(&self) {
        self.replica.stop();
    }

    async fn run(self: Rc<Self>) -> Result<(), StopError> {
        let outcome = self.replica.run().await;
        self.security().audit.flush();
        outcome
    }

    async fn take_events(
        self: Rc<Self>,
        mut events: mpsc::UnboundedReceiver<NodeEvent>,
        mut admission: watch::Receiver<bool>,
    ) {
        let (mut disk, replica) = (self.handles().disks.state.clone(), &self.replica);
        loop {
            tokio::select! {
                // Clients that were held go before those that come later.
                biased;
                Ok(()) = admission.changed() => self.release_held(),
                Ok(()) = disk.changed() => replica.on_disk_change(),
                Some(event) = events.recv() => match event {
                    NodeEvent::Storage(Storage { room, refusal }) => replica.on_storage(room, refusal),
                    NodeEvent::WasFrozen => replica.on_was_frozen(),
                    NodeEvent::Client(client) => self.place(client),
                    NodeEvent::LinkBroken(why) => replica.on_link_broken(why),
                },
                else => return,
            }
        }
    }

    fn config(&self) -> &BrokerConfig {
        self.replica.host().config()
    }

    fn handles(&self) -> &Handles {
        &self.replica.host().handles
    }

    fn security(&self) -> &Security {
        &self.handles().security
    }
}
