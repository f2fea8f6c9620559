//! Accepting connections, for a broker or a name server.
//!
//! A connection carries one request. Those that have sent none make way for new ones, since a
//! health check that is kept waiting would move an address away from a healthy master.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ringmq_admission::{Admission, Refusals};
use ringmq_tls::{Acceptor, Stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::failure::Failure;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for a handover, and for a slow reader of a large answer.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(120);
/// Accepting fails again at once while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The connection's addresses, and whether it has TLS. Each request has this as an extension.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionInfo {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub is_secure: bool,
}

pub fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Serves until it is dropped.
pub async fn serve(
    listener: std::net::TcpListener,
    router: Router,
    acceptor: Acceptor,
    admission: Admission,
) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot serve HTTP: {error}"),
    };
    let refusals = Refusals::new(&acceptor);
    let mut open: VecDeque<(JoinHandle<()>, Arc<AtomicBool>)> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if let Err(why) = admission.check(peer.ip()) {
            if let Ok(socket) = stream.into_std() {
                refusals.refuse(socket, why, refuse);
            }
            continue;
        }
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let idle = open.iter().position(|(_, has_asked)| !has_asked.load(Ordering::Relaxed));
            open.remove(idle.unwrap_or(0)).into_iter().for_each(|(task, _)| task.abort());
        }
        let has_asked = Arc::default();
        let task = answer(stream, peer, (router.clone(), acceptor.clone()), Arc::clone(&has_asked));
        open.push_back((tokio::spawn(task), has_asked));
        // A burst of connections must not push each other out before any has been read.
        tokio::task::yield_now().await;
    }
}

fn one_request() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES);
    builder
}

async fn refuse(stream: Stream, why: String) {
    let router = Router::new().fallback(async move || Failure::new(StatusCode::FORBIDDEN, why));
    let service = TowerToHyperService::new(router);
    let _ = one_request().serve_connection(TokioIo::new(stream), service).await;
}

async fn answer(
    stream: TcpStream,
    peer: SocketAddr,
    (router, acceptor): (Router, Acceptor),
    has_asked: Arc<AtomicBool>,
) {
    let Ok(local) = stream.local_addr() else { return };
    let Ok(Ok(stream)) = tokio::time::timeout(HEAD_TIMEOUT, acceptor.accept(stream)).await else {
        return;
    };
    let info = ConnectionInfo { local, peer, is_secure: ringmq_tls::is_secure(&stream) };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        has_asked.store(true, Ordering::Relaxed);
        request.extensions_mut().insert(info);
        router.call(request)
    });
    let connection = one_request().serve_connection(TokioIo::new(stream), service);
    // Whatever goes wrong is the client's doing, and ends only its own connection.
    let _ = tokio::time::timeout(CONNECTION_LIFETIME, connection).await;
}
