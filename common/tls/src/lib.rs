//! TLS through `rustls`, on the same ports as plain connections.
//!
//! An [`Acceptor`] and a [`Connector`] hold the certificates. Tokio's tasks get a [`Stream`] from
//! them. A [`Session`] does no I/O, for the threads that have a ring.

mod acceptor;
mod connector;
mod pem;
mod reloading;
mod session;

pub use acceptor::Acceptor;
pub use connector::Connector;
pub use pem::LoadError;
pub use session::{Layer, Session};
use tokio::net::TcpStream;
use tokio_util::either::Either;

pub type Stream = Either<TcpStream, Box<tokio_rustls::TlsStream<TcpStream>>>;

pub fn plain(socket: TcpStream) -> Stream {
    Either::Left(socket)
}

pub fn is_secure(stream: &Stream) -> bool {
    matches!(stream, Either::Right(_))
}

/// The socket, with what it takes to go on without Tokio.
pub fn into_parts(stream: Stream) -> (TcpStream, Layer) {
    let secure = |socket, connection| (socket, Layer::Tls(Session::new(connection)));
    match stream {
        Either::Left(socket) => (socket, Layer::Plain),
        Either::Right(stream) => match *stream {
            tokio_rustls::TlsStream::Client(stream) => {
                let (socket, connection) = stream.into_inner();
                secure(socket, connection.into())
            }
            tokio_rustls::TlsStream::Server(stream) => {
                let (socket, connection) = stream.into_inner();
                secure(socket, connection.into())
            }
        },
    }
}

fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
