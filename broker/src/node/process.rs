//! The broker's process as the role logic's host: real time, disks, threads and sockets.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_config::BrokerConfig;
use ringmq_control::Store;
use ringmq_engine::Waiter;
use ringmq_replication::{Hello, Host, PeerResponse, Route};
use ringmq_store::{CopyPlan, Now, OpenMode, OsDisk, StoreError};
use ringmq_tls::Stream;

use super::data_plane::DataThreads;
use super::{dial, messages};
use crate::resources::Resources;
use crate::store_session::{Handles, SessionThreads};
use crate::{StartError, StopError};

pub(super) struct Process {
    pub resources: Resources,
    pub handles: Handles,
    pub threads: RefCell<Option<SessionThreads>>,
}

/// Below 2^53, which JSON tools keep exact.
pub(super) fn random() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)) >> 11
}

impl Host for Process {
    type Disk = OsDisk;
    type Waiter = Waiter;
    type DataPlane = DataThreads;
    type Error = StartError;

    fn config(&self) -> &BrokerConfig {
        &self.resources.config
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    fn random(&self) -> u64 {
        random()
    }

    fn is_disk_responsive(&self) -> bool {
        self.handles.disks.is_responsive()
    }

    async fn until_disk_responsive(&self) {
        self.handles.disks.until_responsive().await;
    }

    fn adopt(&self, adoption: &CopyPlan) -> Result<Vec<PathBuf>, StoreError> {
        adoption.prepare_store(&OsDisk::ReadWrite, &self.resources.options, Now::read())
    }

    fn open_store(&self, role: &OpenMode) -> Result<Store, StoreError> {
        Store::open_as(&OsDisk::ReadWrite, &self.resources.options, role, Now::read())
    }

    fn start_threads(
        &self,
        store: Store,
        mode: ReplicationMode,
    ) -> Result<DataThreads, StartError> {
        let threads = SessionThreads::start(&self.resources, &self.handles, store, mode)?;
        let data = DataThreads(Arc::clone(&threads.context));
        self.threads.replace(Some(threads));
        Ok(data)
    }

    async fn stop_threads(&self, is_reopened: bool) -> Result<(), StopError> {
        self.threads.take().expect("they were started").stop(is_reopened).await
    }

    fn store_error(error: &StartError) -> Option<&StoreError> {
        error.store_error()
    }

    fn admit_clients(&self, data: &DataThreads, diverts: bool) {
        data.serve_clients(diverts);
    }

    fn on_writable(&self) {
        self.threads.borrow_mut().iter_mut().for_each(SessionThreads::drop_deleted_queues);
    }

    fn check_client(&self, address: SocketAddr) -> Result<(), String> {
        self.handles.security.clients.check(address.ip())
    }

    async fn call(&self, address: &str, hello: Hello) -> Result<(Stream, PeerResponse), String> {
        dial::call(&self.handles.security, address, hello).await
    }

    async fn respond(&self, stream: &mut Stream, response: &PeerResponse) -> Result<(), String> {
        messages::write_message(stream, response).await
    }

    fn set_route(&self, route: Option<(Route, &DataThreads)>) {
        let registrar = &self.handles.registrar;
        registrar.set_role(route.map(|(Route { broker_id, epoch, store_id }, data)| {
            data.publish_topics(registrar);
            ringmq_client::Role { broker_id, epoch, store_id }
        }));
    }

    async fn unregister(&self) {
        self.handles.registrar.unregister().await;
    }

    async fn routed_master(&self) -> Option<String> {
        dial::routed(&self.handles.name_servers, &self.config().broker_name).await.remove(&0)
    }

    async fn routed_peers(&self, wanted: impl Fn(u64) -> bool) -> Vec<String> {
        dial::ask_routes(&self.handles.name_servers, &self.config().broker_name, wanted).await
    }
}
