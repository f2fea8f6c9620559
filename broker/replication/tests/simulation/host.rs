//! The role logic's host on a simulated machine: virtual time, and a simulated disk and network.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use ringmq_cluster::replicas::ReplicationMode;
use ringmq_config::BrokerConfig;
use ringmq_replication::{HELLO_PREFIX_BYTES, Hello, Host, PeerRequest, PeerResponse, Route};
use ringmq_replication::{StopError, decode, encode, message_len};
use ringmq_store::{CopyPlan, OpenMode, Store, StoreError};
use serde::de::DeserializeOwned;

use crate::disk::SimDisk;
use crate::driver::Waiter;
use crate::env::{Env, Flaw, host_at, millis};
use crate::network::Socket;
use crate::process::Process;
use crate::threads::Threads;

const ANSWER_TIMEOUT: Duration = millis(2000);

pub struct SimHost {
    pub config: BrokerConfig,
    pub process: Rc<RefCell<Process>>,
    pub env: Rc<RefCell<Env>>,
}

impl SimHost {
    pub fn with<T>(&self, act: impl FnOnce(&mut Process, &mut Env) -> T) -> T {
        act(&mut self.process.borrow_mut(), &mut self.env.borrow_mut())
    }

    async fn until(&self, mut holds: impl FnMut(&mut Process, &mut Env) -> bool) {
        poll_fn(|_| if self.with(&mut holds) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    pub async fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (end, mut work) = (self.now().checked_add(time), pin!(work));
        poll_fn(|context| match end.is_some_and(|end| self.now() >= end) {
            true => Poll::Ready(None),
            false => work.as_mut().poll(context).map(Some),
        })
        .await
    }

    /// Counts `event` if the process ends inside `act`.
    fn on_disk<T>(&self, event: &'static str, act: impl FnOnce(&mut Process, &mut Env) -> T) -> T {
        self.with(|process, env| {
            process.count_end("stopped in the metadata file", env);
            let result = act(process, env);
            process.count_end(event, env);
            result
        })
    }

    async fn read(&self, socket: &Socket, len: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.until(|_, env| {
            let read = env.network.read(socket, len - bytes.len());
            read.map(|more| bytes.extend(more)).is_err() || bytes.len() == len
        })
        .await;
        (bytes.len() == len).then_some(bytes)
    }

    pub async fn receive<T: DeserializeOwned>(&self, socket: &Socket) -> Option<T> {
        let prefix = self.read(socket, HELLO_PREFIX_BYTES).await?.try_into().unwrap();
        Some(decode(&self.read(socket, message_len(&prefix).unwrap()).await?).unwrap())
    }

    /// The hosts that the name servers list, by broker id. None if they cannot be reached.
    fn routes(&self) -> Vec<(u64, usize)> {
        self.with(|process, env| {
            let (server, master) = (env.controller.host, env.appointed.0);
            let is_reached = env.network.passes(process.host, server)
                && env.network.passes(server, process.host);
            let listed = env.hosts.iter().enumerate().filter_map(|(index, host)| {
                let id = if index == master { 0 } else { host.listed_as.filter(|&id| id != 0)? };
                is_reached.then_some((id, index))
            });
            listed.collect()
        })
    }
}

impl Host for SimHost {
    type Disk = SimDisk;
    type Waiter = Waiter;
    type DataPlane = Threads;
    type Error = StoreError;

    fn config(&self) -> &BrokerConfig {
        &self.config
    }

    fn now(&self) -> Instant {
        self.env.borrow().now
    }

    async fn sleep(&self, time: Duration) {
        self.within(time, pending::<()>()).await;
    }

    fn random(&self) -> u64 {
        self.env.borrow_mut().rng.u64(..)
    }

    /// A simulated disk may be slow, but the broker's watch for that is not simulated.
    fn is_disk_responsive(&self) -> bool {
        true
    }

    async fn until_disk_responsive(&self) {}

    fn adopt(&self, plan: &CopyPlan) -> Result<Vec<PathBuf>, StoreError> {
        self.on_disk("stopped in a copy plan", |process, env| process.adopt(plan, env))
    }

    fn open_store(&self, role: &OpenMode) -> Result<Store<SimDisk, Waiter>, StoreError> {
        self.on_disk("stopped in recovery", |process, env| process.open(role, env))
    }

    fn start_threads(
        &self,
        store: Store<SimDisk, Waiter>,
        mode: ReplicationMode,
    ) -> Result<Threads, StoreError> {
        let session = self.with(|process, env| process.start_drivers(store, mode, env));
        Ok(Threads { session, process: Rc::clone(&self.process), env: Rc::clone(&self.env) })
    }

    async fn stop_threads(&self, _: bool) -> Result<(), StopError<StoreError>> {
        self.with(|process, env| process.drivers.iter_mut().for_each(|driver| driver.close(env)));
        self.until(|process, _| {
            process.drivers.iter().all(|driver| driver.is_idle() && driver.log.closed().is_some())
        })
        .await;
        self.with(Process::drop_drivers).map_err(StopError::Unsynced)
    }

    fn store_error(error: &StoreError) -> Option<&StoreError> {
        Some(error)
    }

    /// Simulated clients have no connections, and look at the admission themselves.
    fn admit_clients(&self, _: &Threads, _: bool) {}

    /// No topic is deleted, so no write is put off.
    fn on_writable(&self) {}

    fn check_client(&self, _: SocketAddr) -> Result<(), String> {
        unreachable!("simulated clients are not tunnelled")
    }

    async fn call(&self, address: &str, hello: Hello) -> Result<(Socket, PeerResponse), String> {
        let socket = self.with(|process, env| {
            let socket = env.network.connect(process.host, host_at(address));
            env.network.write(&socket, &encode(&hello));
            socket
        });
        let answer = self.within(ANSWER_TIMEOUT, self.receive(&socket)).await;
        let mut response = answer.flatten().ok_or("no answer")?;
        if let (PeerRequest::State(None), PeerResponse::State(peer)) =
            (hello.request, &mut response)
            && self.env.borrow().has_flaw(Flaw::NeverFetchesBack)
        {
            peer.logs.clear();
        }
        Ok((socket, response))
    }

    async fn respond(&self, socket: &mut Socket, response: &PeerResponse) -> Result<(), String> {
        self.env.borrow_mut().network.write(socket, &encode(response));
        Ok(())
    }

    fn set_route(&self, route: Option<(Route, &Threads)>) {
        let id = route.map(|(route, _)| route.broker_id);
        self.with(|process, env| env.hosts[process.host].listed_as = id);
    }

    async fn unregister(&self) {
        self.set_route(None);
    }

    async fn routed_master(&self) -> Option<String> {
        let (_, host) = self.routes().into_iter().find(|&(id, _)| id == 0)?;
        Some(self.env.borrow().hosts[host].config.advertised_addr())
    }

    async fn routed_peers(&self, wanted: impl Fn(u64) -> bool) -> Vec<String> {
        let listed = self.routes().into_iter().filter(|&(id, _)| wanted(id));
        listed.map(|(_, host)| self.env.borrow().hosts[host].config.ha_address()).collect()
    }
}
