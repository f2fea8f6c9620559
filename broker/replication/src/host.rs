//! What the role logic needs of the process around it: a clock, a store, peers and routes.
//!
//! The broker implements [`Host`] with threads and sockets, and the simulation with a seed.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_config::BrokerConfig;
use ringmq_store::{AppendError, CopyPlan, Disk, OpenMode, Store, StoreError};

use crate::{DataPlane, Hello, PeerResponse};

/// A connection to another replica.
pub type Stream<H> = <<H as Host>::DataPlane as DataPlane>::Stream;

/// Why a replica did not stop cleanly.
#[derive(Debug, thiserror::Error)]
pub enum StopError<E> {
    #[error("the broker has stopped, but could not sync all of its store: {0}")]
    Unsynced(AppendError),
    #[error("the broker has stopped, since it cannot take up its role: {0}")]
    Role(#[from] E),
}

/// How a replica is listed by the name servers.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// 0 for the master.
    pub broker_id: u64,
    pub epoch: u32,
    pub store_id: u64,
}

pub trait Host {
    type Disk: Disk;
    /// Who waits for an append to one of the store's logs.
    type Waiter;
    type DataPlane: DataPlane;
    /// Why a store session cannot begin.
    type Error: From<StoreError> + std::fmt::Display;

    /// The settings as they were at the start.
    fn config(&self) -> &BrokerConfig;

    fn now(&self) -> Instant;

    fn sleep(&self, time: Duration) -> impl Future<Output = ()>;

    fn random(&self) -> u64;

    /// False while a write to a disk of the store is slow, or hangs.
    fn is_disk_responsive(&self) -> bool;

    fn until_disk_responsive(&self) -> impl Future<Output = ()>;

    /// Makes the closed store fit the copy plan. Returns the files of the tails set aside.
    fn adopt(&self, plan: &CopyPlan) -> Result<Vec<PathBuf>, StoreError>;

    /// Blocks while the store recovers.
    fn open_store(&self, role: &OpenMode) -> Result<Store<Self::Disk, Self::Waiter>, StoreError>;

    /// Gives the logs to data threads, which take no clients yet.
    fn start_threads(
        &self,
        store: Store<Self::Disk, Self::Waiter>,
        mode: ReplicationMode,
    ) -> Result<Self::DataPlane, Self::Error>;

    /// Finishes the requests in flight and syncs the store. If it `is_reopened`, this also waits
    /// for its background tasks.
    fn stop_threads(
        &self,
        is_reopened: bool,
    ) -> impl Future<Output = Result<(), StopError<Self::Error>>>;

    /// The store's own error, if that is what `error` is.
    fn store_error(error: &Self::Error) -> Option<&StoreError>;

    /// Has the threads serve clients. If it `diverts`, they pass new connections to the host.
    fn admit_clients(&self, data: &Self::DataPlane, diverts: bool);

    /// Called whenever a master takes writes, for those that its store session has put off.
    fn on_writable(&self);

    /// Why a client that another replica tunnels here is not let in, if so.
    fn check_client(&self, address: SocketAddr) -> Result<(), String>;

    /// Connects to a replica's `haListenPort` and shakes hands, within a timeout.
    fn call(
        &self,
        address: &str,
        hello: Hello,
    ) -> impl Future<Output = Result<(Stream<Self>, PeerResponse), String>>;

    fn respond(
        &self,
        stream: &mut Stream<Self>,
        response: &PeerResponse,
    ) -> impl Future<Output = Result<(), String>>;

    /// Has the name servers list this replica with the topics of `data`, or with `None` drop it.
    fn set_route(&self, route: Option<(Route, &Self::DataPlane)>);

    /// Leaves the routes for good.
    fn unregister(&self) -> impl Future<Output = ()>;

    /// The client address of the group's master, according to the name servers.
    fn routed_master(&self) -> impl Future<Output = Option<String>>;

    /// The `haListenPort` addresses of the group's brokers that the routes list under a `wanted`
    /// id, and that answer.
    fn routed_peers(&self, wanted: impl Fn(u64) -> bool) -> impl Future<Output = Vec<String>>;
}
