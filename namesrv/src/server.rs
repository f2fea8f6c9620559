//! The listeners, and the tasks that run beside them.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringmq_admission::Refusals;
use ringmq_config::NamesrvConfig;
use ringmq_controller::Controller;
use ringmq_remoting::refuse_requests;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tracing::{debug, warn};

use crate::connection::{self, Service};
use crate::kv::KvStore;
use crate::routes::ConnectionId;
use crate::security::Security;
use crate::state::State;
use crate::{StartError, lock};

const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct NameServer {
    listener: TcpListener,
    address: SocketAddr,
    controller: Option<(TcpListener, Arc<Controller>)>,
    http: Option<std::net::TcpListener>,
    state: Arc<State>,
}

impl NameServer {
    /// Takes the ports. Connections wait until [`run`](Self::run).
    pub async fn bind(config: &NamesrvConfig) -> Result<Self, StartError> {
        let (security, path) = (Security::open(config)?, &config.kv_config_path);
        let kv = KvStore::open(path)
            .map_err(|cause| StartError::KvConfig { path: path.clone(), cause })?;
        let address = SocketAddr::new(config.bind_address, config.listen_port);
        let (listener, address) =
            listen(address).map_err(|cause| StartError::Listen { address, cause })?;
        let bind = |address| {
            ringmq_http::bind(address).map_err(|cause| StartError::Http { address, cause })
        };
        let http = config.http_listen_address.map(bind).transpose()?;
        let mut controller = None;
        if let Some(address) = config.controller_address() {
            let (listener, _) =
                listen(address).map_err(|cause| StartError::ControllerListen { address, cause })?;
            controller = Some((
                listener,
                Arc::new(Controller::start(&config.controller, security.dialer.clone()).await?),
            ));
        }
        let state = State {
            config: config.clone(),
            routes: Mutex::default(),
            kv,
            security,
            budget: Semaphore::new(connection::BUDGET_BYTES),
            open: Mutex::default(),
            accepted: AtomicU64::new(0),
        };
        Ok(Self { listener, address, controller, http, state: Arc::new(state) })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` completes, then closes every connection.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) {
        let (mut tasks, mut controller_tasks) = (JoinSet::new(), JoinSet::new());
        let (listener, controller) = self.controller.take().unzip();
        let router = crate::http::router(Arc::clone(&self.state), self.address.port());
        // Stock clients ask for the addresses in plain HTTP only.
        let acceptor = self.state.security.acceptor.permissive();
        let admission = self.state.security.http_admission.clone();
        let serve_http = |listener| ringmq_http::serve(listener, router, acceptor, admission);
        let http = self.http.take().map(serve_http).map(tokio::spawn);
        let control = async {
            if let Some((listener, controller)) = listener.zip(controller.as_ref()) {
                let service = Service::Controller(controller.clone());
                tokio::select! {
                    () = controller.run() => {}
                    () = self.accept(&listener, service, &mut controller_tasks) => {}
                }
                controller_tasks.shutdown().await;
            }
            // The routes are still needed when the controller's disk has failed.
            std::future::pending().await
        };
        tokio::select! {
            () = shutdown => {}
            () = control => {}
            () = self.accept(&self.listener, Service::Routes, &mut tasks) => {}
            () = self.expire_silent_brokers() => {}
        }
        http.into_iter().for_each(|task| task.abort());
        tasks.shutdown().await;
        controller_tasks.shutdown().await;
        if let Some(controller) = controller {
            controller.stop().await;
        }
        self.state.security.audit.flush();
    }

    async fn accept(&self, listener: &TcpListener, service: Service, tasks: &mut JoinSet<()>) {
        let mut quiet_until = Instant::now();
        let (admission, refusals) =
            (&self.state.security.admission, Refusals::new(&self.state.security.acceptor));
        loop {
            let accepted = listener.accept().await;
            if let Ok((_, peer)) = &accepted
                && let Err(why) = admission.check(peer.ip())
            {
                if let Ok(socket) = accepted.and_then(|(stream, _)| stream.into_std()) {
                    refusals.refuse(socket, why, |it, why| refuse_requests(it, why, |_| false));
                }
                continue;
            }
            while tasks.try_join_next().is_some() {}
            let problem = match accepted {
                Ok((stream, peer)) if tasks.len() < self.state.config.max_connections => {
                    let id = ConnectionId(self.state.accepted.fetch_add(1, Ordering::Relaxed));
                    tasks.spawn(serve(self.state.clone(), service.clone(), id, stream, peer));
                    continue;
                }
                Ok(_) => format!("{} are open; raise maxConnections", tasks.len()),
                Err(error) => {
                    // Out of descriptors, the same connection would fail again at once.
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    format!("{error}; check the limit on open files")
                }
            };
            if Instant::now() >= quiet_until {
                quiet_until = Instant::now() + WARNING_INTERVAL;
                warn!("the name server is turning connections away: {problem}");
            }
        }
    }

    async fn expire_silent_brokers(&self) {
        loop {
            tokio::time::sleep(self.state.config.scan_not_active_broker_interval).await;
            let silent = lock(&self.state.routes).expire(Instant::now());
            // A broker that was only paused sees the close, and registers again.
            let open = lock(&self.state.open);
            silent.iter().filter_map(|id| open.get(id)).for_each(|close| close.notify_one());
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

async fn serve(
    state: Arc<State>,
    service: Service,
    id: ConnectionId,
    stream: TcpStream,
    peer: SocketAddr,
) {
    let close = Arc::new(Notify::new());
    lock(&state.open).insert(id, close.clone());
    tokio::select! {
        outcome = connection::serve(&state, &service, id, stream, peer) => {
            if let Err(error) = outcome {
                debug!("closing the name server's connection from {peer}: {error}");
            }
        }
        () = close.notified() => {}
    }
    lock(&state.open).remove(&id);
    lock(&state.routes).disconnect(id);
}
