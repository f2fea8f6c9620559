//! A client's side of TLS.

use std::io;
use std::sync::Arc;

use ringmq_config::Tls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio::net::TcpStream;

use crate::reloading::Reloading;
use crate::{LoadError, Session, Stream, pem, provider};

/// A client's trusted roots and certificate. Cheap to clone.
#[derive(Clone)]
pub struct Connector {
    config: Arc<Reloading<ClientConfig>>,
    is_server: bool,
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

/// The host of `host:port`, which the server's certificate must name.
fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)
}

impl Connector {
    /// `None` unless the settings ask for TLS. A server watches its files.
    pub fn new(tls: &Tls, is_server: bool) -> Result<Option<Self>, LoadError> {
        let files = [&tls.client_certificate, &tls.client_key, &tls.server_roots];
        let config = tls.dials.then(|| Reloading::start(tls, files, client_config, is_server));
        Ok(config.transpose()?.map(|config| Self { config, is_server }))
    }

    /// Completes the handshake. It waits for the server without a timeout.
    pub async fn connect(&self, address: &str, socket: TcpStream) -> io::Result<Stream> {
        let connector = tokio_rustls::TlsConnector::from(self.config.get());
        let stream = connector.connect(server_name(address)?, socket).await;
        Ok(Stream::Right(Box::new(stream.map_err(|error| self.explain(error))?.into())))
    }

    /// Shakes hands over a socket that blocks.
    pub fn connect_blocking(
        &self,
        address: &str,
        socket: &mut std::net::TcpStream,
    ) -> io::Result<Box<Session>> {
        let mut connection = ClientConnection::new(self.config.get(), server_name(address)?)
            .map_err(io::Error::other)?;
        while connection.is_handshaking() {
            connection.complete_io(socket).map_err(|error| self.explain(error))?;
        }
        Ok(Session::new(connection.into()))
    }

    fn explain(&self, error: io::Error) -> io::Error {
        let remedy = match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(Error::InvalidCertificate(_)) if self.is_server => {
                "trust its authority with tls.client.trustCertPath, and have its certificate name \
                 this address; or verify nobody, with tls.client.authServer=false"
            }
            Some(Error::InvalidCertificate(_)) => {
                "trust its authority, and have its certificate name this address"
            }
            _ => "check that the server has TLS on, and whether it wants a client's certificate",
        };
        io::Error::other(format!("TLS failed ({error}); {remedy}"))
    }
}

fn client_config(tls: &Tls) -> Result<ClientConfig, LoadError> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| LoadError(format!("cannot set TLS up: {error}")))?;
    let builder = match &tls.server_roots {
        Some(path) => builder.with_root_certificates(pem::roots(path)?),
        None if tls.verifies_servers => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(roots)
        }
        None => {
            let verifier = AcceptAny(provider().signature_verification_algorithms);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    match tls.client_certificate.as_deref().zip(tls.client_key.as_deref()) {
        Some((certificate, key)) => builder
            .with_client_auth_cert(pem::certificates(certificate)?, pem::key(key)?)
            .map_err(|error| pem::mismatch(certificate, &error)),
        None => Ok(builder.with_no_client_auth()),
    }
}

/// Takes any certificate, as RocketMQ's clients do by default.
#[derive(Debug)]
struct AcceptAny(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AcceptAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
