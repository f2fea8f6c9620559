//! The options by which every command signs its requests and uses TLS.
//!
//! No option takes a secret itself, since anyone on the machine can read a command line.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use ringmq_access::{Credentials, Secret};
use ringmq_client::Dialer;
use ringmq_config::Tls;
use ringmq_tls::Connector;

const SECRET_VARIABLE: &str = "RINGMQ_SECRET_KEY";
const HEADING: &str = "Credentials and TLS";

#[derive(Debug, Default, clap::Args)]
pub struct CredentialArgs {
    /// Sign as this user, whose secret is in RINGMQ_SECRET_KEY
    #[arg(long, value_name = "USER", env = "RINGMQ_ACCESS_KEY", global = true, help_heading = HEADING)]
    pub access_key: Option<String>,
    /// Sign by a file with the lines `accessKey: USER` and `secretKey: SECRET`, such as tools.yml
    #[arg(long, value_name = "FILE", env = "RINGMQ_CREDENTIALS", global = true, help_heading = HEADING)]
    pub credentials: Option<PathBuf>,
    /// Sign with the cluster secret, which may do anything
    #[arg(long, value_name = "FILE", global = true, help_heading = HEADING)]
    pub cluster_secret_file: Option<PathBuf>,
    /// Use TLS, and trust the system's authorities
    #[arg(long, env = "RINGMQ_TLS", global = true, help_heading = HEADING,
        value_parser = clap::builder::FalseyValueParser::new())]
    pub tls: bool,
    /// Use TLS, and trust these authorities
    #[arg(long, value_name = "FILE", env = "RINGMQ_TLS_CA", global = true, help_heading = HEADING)]
    pub tls_ca: Option<PathBuf>,
    /// Use TLS, and trust any server
    #[arg(long, global = true, help_heading = HEADING)]
    pub tls_insecure: bool,
    /// The certificate to show a server that wants one
    #[arg(long, value_name = "FILE", env = "RINGMQ_TLS_CERT", global = true, help_heading = HEADING, requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", env = "RINGMQ_TLS_KEY", global = true, help_heading = HEADING, requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

impl CredentialArgs {
    pub fn dialer(&self) -> Result<Dialer> {
        let tls = Tls {
            dials: self.tls
                || self.tls_insecure
                || self.tls_ca.is_some()
                || self.tls_cert.is_some(),
            verifies_servers: !self.tls_insecure,
            server_roots: self.tls_ca.clone().filter(|_| !self.tls_insecure),
            client_certificate: self.tls_cert.clone(),
            client_key: self.tls_key.clone(),
            ..Tls::default()
        };
        Ok(Dialer {
            credentials: self.credentials()?.map(Arc::new),
            tls: Connector::new(&tls, false)?,
        })
    }

    fn credentials(&self) -> Result<Option<Credentials>> {
        Ok(Some(match (&self.cluster_secret_file, &self.credentials, &self.access_key) {
            (Some(file), ..) => Credentials::of_cluster(file)?,
            (_, Some(file), name) => {
                let found = Credentials::from_file(file)?;
                anyhow::ensure!(
                    name.as_ref().is_none_or(|name| name == found.name()),
                    "the access key and the credentials file name different users; give only one of them"
                );
                found
            }
            (.., Some(name)) => {
                let secret = std::env::var(SECRET_VARIABLE).ok();
                let why = || {
                    format!(
                        "an access key needs its secret; set {SECRET_VARIABLE}, or use --credentials"
                    )
                };
                Credentials::new(name, Secret::new(secret.with_context(why)?))
            }
            _ => return Ok(None),
        }))
    }
}
