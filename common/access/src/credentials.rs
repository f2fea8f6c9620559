//! A name with its secret, and the MACs that the secret makes.

use std::fmt;
use std::path::Path;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde::Deserialize;

use crate::{FileError, Secret, files, yaml};

/// The access key that goes with the cluster secret.
pub const CLUSTER_USER: &str = "ringmq-cluster";
const LEAST_CLUSTER_SECRET_BYTES: usize = 16;

#[derive(Clone)]
pub struct Credentials {
    name: String,
    secret: Secret,
    key: hmac::Key,
    is_cluster: bool,
    is_relayed: bool,
}

/// 192 bits, as text that needs no quoting.
pub fn random_secret() -> Secret {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    Secret::new(URL_SAFE_NO_PAD.encode(bytes).replace('-', "x"))
}

impl Credentials {
    pub fn new(name: &str, secret: Secret) -> Self {
        let is_cluster = name == CLUSTER_USER;
        let algorithm =
            if is_cluster { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY };
        let key = hmac::Key::new(algorithm, secret.expose().as_bytes());
        Self { name: name.into(), secret, key, is_cluster, is_relayed: false }
    }

    /// Reads the cluster secret from a file that only its owner and its group can read.
    pub fn of_cluster(path: &Path) -> Result<Self, FileError> {
        let text = files::read_text(path)?;
        if !files::is_private(path) {
            return Err(FileError::new(path, "anyone here can read it; run `chmod o= FILE`"));
        }
        if text.trim().len() < LEAST_CLUSTER_SECRET_BYTES {
            let why = format!(
                "a cluster secret has at least {LEAST_CLUSTER_SECRET_BYTES} characters; make one \
                 with `openssl rand -hex 24`"
            );
            return Err(FileError::new(path, why));
        }
        Ok(Self::new(CLUSTER_USER, Secret::new(text.trim())))
    }

    /// Reads a file like RocketMQ's `tools.yml`.
    pub fn from_file(path: &Path) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Tools {
            access_key: String,
            secret_key: String,
        }
        let tools: Tools =
            yaml::parse(&files::read_text(path)?, "the lines accessKey and secretKey")
                .map_err(|why| FileError::new(path, why))?;
        Ok(Self::new(&tools.access_key, Secret::new(tools.secret_key)))
    }

    /// For a server that asks on this user's behalf.
    #[must_use]
    pub fn relayed(self) -> Self {
        Self { is_relayed: true, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_cluster(&self) -> bool {
        self.is_cluster
    }

    pub fn is_relayed(&self) -> bool {
        self.is_relayed
    }

    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// Whether `text` is the secret, in constant time.
    pub fn has_secret(&self, text: &str) -> bool {
        let digest = |text: &str| hmac::sign(&self.key, text.as_bytes());
        verify_slices_are_equal(digest(text).as_ref(), digest(self.secret.expose()).as_ref())
            .is_ok()
    }

    /// Shows knowledge of the secret to a peer. No request's signature has the same input.
    pub fn proof(&self, words: &[&str]) -> String {
        STANDARD.encode(hmac::sign(&self.key, format!("proof {words:?}").as_bytes()))
    }

    pub fn is_proof(&self, proof: &str, words: &[&str]) -> bool {
        verify_slices_are_equal(proof.as_bytes(), self.proof(words).as_bytes()).is_ok()
    }

    /// The HMAC of `header` followed by `body`: SHA-256 for the cluster, and SHA-1 for a user.
    pub fn mac(&self, header: &[u8], body: &[u8]) -> impl AsRef<[u8]> + use<> {
        let mut context = hmac::Context::with_key(&self.key);
        context.update(header);
        context.update(body);
        context.sign()
    }

    /// Whether `claimed` is the [`mac`](Self::mac), in constant time.
    pub fn is_mac(&self, claimed: &[u8], header: &[u8], body: &[u8]) -> bool {
        verify_slices_are_equal(self.mac(header, body).as_ref(), claimed).is_ok()
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.secret) == (&other.name, &other.secret)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("name", &self.name).finish_non_exhaustive()
    }
}
