//! How connections are opened: with whose credentials, and whether through TLS.

use std::io;
use std::sync::Arc;

use ringmq_access::Credentials;
use ringmq_tls::{Connector, Stream};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{Connection, Error, Result, SHORT_TIMEOUT};

/// Cheap to clone. The default one signs nothing, and has no TLS.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    pub credentials: Option<Arc<Credentials>>,
    pub tls: Option<Connector>,
}

impl Dialer {
    #[must_use]
    pub fn signing_with(&self, credentials: Option<Arc<Credentials>>) -> Self {
        Self { credentials, tls: self.tls.clone() }
    }

    /// Connects to `host:port`.
    pub async fn connect(&self, address: &str) -> Result<Connection> {
        let open =
            async { self.secure(address, prepare(TcpStream::connect(address).await?)?).await };
        let stream = timeout(SHORT_TIMEOUT, open)
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|cause| Error::Connect { address: address.into(), cause })?;
        Ok(Connection::over(stream, address, self.credentials.clone()))
    }

    /// Shakes hands, if it has TLS.
    pub async fn secure(&self, address: &str, socket: TcpStream) -> io::Result<Stream> {
        match &self.tls {
            Some(tls) => tls.connect(address, socket).await,
            None => Ok(ringmq_tls::plain(socket)),
        }
    }
}

fn prepare(stream: TcpStream) -> io::Result<TcpStream> {
    // Dialling a free local port often enough ends in a socket connected to itself, which would
    // keep the server from ever binding that port again.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}
