//! The health URL, for those who put a floating address or a load balancer in front of a group.
//!
//! A connection carries one request. Idle ones make way for new ones, since a health check that
//! is kept waiting would move the address away from a healthy master.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use ringmq_config::{BrokerConfig, HttpAddress};
use ringmq_protocol::body::replicas::ReplicaReport;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use crate::StartError;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(5);
const ACCEPT_BACKLOG: u32 = 128;
/// Accepting fails again at once while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Report = watch::Receiver<ReplicaReport>;

/// Binds, and serves on the current runtime for as long as that runs.
pub(crate) fn start(config: &BrokerConfig, report: Report) -> Result<(), StartError> {
    let Some(address) = config.http_listen_address.address() else { return Ok(()) };
    match bind(address) {
        Ok(listener) => {
            info!("http://{address}/master says whether this broker is the master");
            let router = Router::new().route("/master", get(master)).fallback(not_found);
            tokio::spawn(accept(listener, router.with_state(report)));
        }
        Err(cause) if config.http_listen_address == HttpAddress::Default => warn!(
            "there is no health URL, as {address} cannot be used: {cause}; set httpListenAddress \
             to another address, or to off"
        ),
        Err(cause) => return Err(StartError::Http { address, cause }),
    }
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
}

async fn accept(listener: TcpListener, router: Router) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(serve(stream, router.clone())));
        // A burst of connections must not push each other out before any has been read.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, router: Router) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    // Whatever goes wrong is the client's doing, and ends only its own connection.
    let _ = tokio::time::timeout(CONNECTION_LIFETIME, connection).await;
}

async fn master(State(report): State<Report>) -> impl IntoResponse {
    let report = report.borrow();
    let takes_writes = report.is_leading && report.refusal.is_none();
    let master = match report.is_leading {
        true => Some(&report.address),
        false => report.source.as_ref().map(|source| &source.address),
    };
    let body = json!({
        "broker_name": report.broker_name,
        "address": report.address,
        "epoch": report.epoch,
        "takes_writes": takes_writes,
        "master": master,
        "refusal": report.refusal,
    });
    let status = if takes_writes { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    (status, headers, format!("{body}\n"))
}

async fn not_found() -> impl IntoResponse {
    (StatusCode::NOT_FOUND, "The only page here is /master.\n")
}
