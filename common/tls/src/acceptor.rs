//! A server's side: telling TLS from plain by the first byte, and what the mode allows.

use std::io;
use std::sync::{Arc, OnceLock};

use ringmq_config::{ClientAuth, Tls, TlsMode};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ServerConfig, ServerConnection};
use tokio::net::TcpStream;

use crate::reloading::Reloading;
use crate::{Layer, LoadError, Session, Stream, pem, provider};

/// No frame, and no request of HTTP or of replication, begins like this.
const HANDSHAKE: u8 = 0x16;

/// A server's certificates and TLS mode. Cheap to clone.
#[derive(Clone)]
pub struct Acceptor {
    is_enforcing: bool,
    certificate: Certificate,
}

#[derive(Clone)]
enum Certificate {
    None,
    Given(Arc<Reloading<ServerConfig>>),
    /// Made for the first client that wants it.
    Test(Arc<(Tls, OnceLock<Generated>)>),
}

type Generated = Result<Arc<ServerConfig>, String>;

impl std::fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Acceptor").field("is_enforcing", &self.is_enforcing).finish_non_exhaustive()
    }
}

impl Acceptor {
    pub fn new(tls: &Tls) -> Result<Self, LoadError> {
        let certificate = match (tls.mode, &tls.certificate) {
            (TlsMode::Disabled, _) => Certificate::None,
            (_, Some(_)) => {
                let files = [&tls.certificate, &tls.key, &tls.client_roots];
                Certificate::Given(Reloading::start(tls, files, server_config, true)?)
            }
            _ if tls.allows_test_certificate => {
                tls.client_roots.as_deref().map(pem::roots).transpose()?;
                Certificate::Test(Arc::new((tls.clone(), OnceLock::new())))
            }
            _ => Certificate::None,
        };
        Ok(Self { is_enforcing: tls.mode == TlsMode::Enforcing, certificate })
    }

    /// The same certificates, for a port that must take plain connections too.
    #[must_use]
    pub fn permissive(&self) -> Self {
        Self { is_enforcing: false, ..self.clone() }
    }

    /// `None` for a plain connection.
    fn choose(&self, first_byte: u8) -> io::Result<Option<Arc<ServerConfig>>> {
        let refuse = |why: &str| Err(io::Error::other(why));
        match &self.certificate {
            _ if first_byte != HANDSHAKE && self.is_enforcing => {
                refuse("it is plain, and tls.server.mode is enforcing; turn TLS on in the client")
            }
            _ if first_byte != HANDSHAKE => Ok(None),
            Certificate::None => {
                refuse("it speaks TLS, which is off; set tls.server.mode and tls.server.certPath")
            }
            Certificate::Given(config) => Ok(Some(config.get())),
            Certificate::Test(test) => {
                let make = || server_config(&test.0).map(Arc::new).map_err(|it| it.to_string());
                test.1.get_or_init(make).clone().map(Some).map_err(io::Error::other)
            }
        }
    }

    /// Settles a layer that is still undecided.
    pub fn decide(&self, layer: &mut Layer, first_byte: u8) -> io::Result<()> {
        if matches!(layer, Layer::Undecided) {
            *layer = match self.choose(first_byte)?.map(ServerConnection::new) {
                None => Layer::Plain,
                Some(connection) => {
                    Layer::Tls(Session::new(connection.map_err(io::Error::other)?.into()))
                }
            };
        }
        Ok(())
    }

    /// Completes any handshake. It waits for the client without a timeout.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let mut first = [0];
        if socket.peek(&mut first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let Some(config) = self.choose(first[0])? else {
            return Ok(crate::plain(socket));
        };
        let stream = tokio_rustls::TlsAcceptor::from(config).accept(socket).await?;
        Ok(Stream::Right(Box::new(stream.into())))
    }
}

fn server_config(tls: &Tls) -> Result<ServerConfig, LoadError> {
    let failure = |error: &dyn std::fmt::Display| LoadError(format!("cannot set TLS up: {error}"));
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|it| failure(&it))?;
    let builder = match tls.client_roots.as_deref().filter(|_| tls.client_auth != ClientAuth::None)
    {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let mut verifier =
                WebPkiClientVerifier::builder_with_provider(pem::roots(path)?.into(), provider());
            if tls.client_auth == ClientAuth::Optional {
                verifier = verifier.allow_unauthenticated();
            }
            builder
                .with_client_cert_verifier(verifier.build().map_err(|it| LoadError::at(path, it))?)
        }
    };
    let mut config = match tls.certificate.as_deref().zip(tls.key.as_deref()) {
        Some((certificate, key)) => builder
            .with_single_cert(pem::certificates(certificate)?, pem::key(key)?)
            .map_err(|error| pem::mismatch(certificate, &error))?,
        None => {
            let made = rcgen::generate_simple_self_signed(["localhost".into()])
                .map_err(|it| failure(&it))?;
            let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
            builder.with_single_cert(vec![made.cert.into()], key).map_err(|it| failure(&it))?
        }
    };
    // Connections last long, and each new one has its certificate checked afresh.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(config)
}
