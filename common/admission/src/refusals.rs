//! Connections that are kept only to be told why they are refused.
//!
//! They are few and brief, and take none of the slots or the memory of those that are served.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ringmq_tls::{Acceptor, Stream};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tracing::warn;

/// Past this, a connection is closed with no answer.
const MAX_CONNECTIONS: usize = 64;
const LIFETIME: Duration = Duration::from_secs(5);
/// A public address is scanned all day.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Refusals {
    runtime: Handle,
    acceptor: Acceptor,
    permits: Arc<Semaphore>,
    logged_at: Mutex<Option<Instant>>,
}

impl Refusals {
    /// Must be called in the runtime that is to answer the refused connections.
    pub fn new(acceptor: &Acceptor) -> Self {
        Self {
            runtime: Handle::current(),
            acceptor: acceptor.permissive(),
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            logged_at: Mutex::default(),
        }
    }

    /// Has `tell` give the reason in the port's protocol, and then closes the connection. Any
    /// thread may call it, and it does not wait.
    pub fn refuse<F: Future + Send>(
        &self,
        socket: std::net::TcpStream,
        why: String,
        tell: impl FnOnce(Stream, String) -> F + Send + 'static,
    ) {
        let acceptor = self.acceptor.clone();
        if let Ok(port) = socket.local_addr().map(|address| address.port()) {
            self.log(port, &why);
        }
        let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else { return };
        let exchange = async move {
            let _permit = permit;
            socket.set_nonblocking(true)?;
            let stream = acceptor.accept(TcpStream::from_std(socket)?).await?;
            tell(stream, why).await;
            std::io::Result::Ok(())
        };
        self.runtime.spawn(async { tokio::time::timeout(LIFETIME, exchange).await });
    }

    fn log(&self, port: u16, why: &str) {
        let mut logged_at = self.logged_at.lock().unwrap_or_else(PoisonError::into_inner);
        if logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            *logged_at = Some(Instant::now());
            warn!("refusing a connection to port {port}: {why}");
        }
    }
}
