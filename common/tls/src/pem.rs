//! Reading certificates and keys.

use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(pub(crate) String);

impl LoadError {
    pub(crate) fn at(path: &Path, why: impl std::fmt::Display) -> Self {
        Self(format!("{}: {why}", path.display()))
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    use std::io::Read;
    const MAX_BYTES: u64 = 4 << 20;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|it| it.take(MAX_BYTES).read_to_end(&mut bytes));
    read.map(|_| bytes)
        .map_err(|error| LoadError::at(path, format_args!("cannot read it: {error}")))
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, LoadError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let why = "expected certificates in PEM, each from a line BEGIN CERTIFICATE";
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| LoadError::at(path, why))
}

/// The parser's own error would quote the file.
pub(crate) fn key(path: &Path) -> Result<PrivateKeyDer<'static>, LoadError> {
    let why = "expected a private key in PEM; decrypt an encrypted one with `openssl pkey`";
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(|_| LoadError::at(path, why))
}

pub(crate) fn roots(path: &Path) -> Result<RootCertStore, LoadError> {
    let mut roots = RootCertStore::empty();
    let added = certificates(path)?.into_iter().try_for_each(|it| roots.add(it));
    added.map(|()| roots).map_err(|error| LoadError::at(path, error))
}

pub(crate) fn mismatch(certificate: &Path, error: &rustls::Error) -> LoadError {
    let why = format_args!(
        "it cannot be used with its key ({error}); it must be X.509 version 3, and the key its own"
    );
    LoadError::at(certificate, why)
}
