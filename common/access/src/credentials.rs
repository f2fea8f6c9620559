//! Signing requests, and checking their signatures.
//!
//! A user's signature is RocketMQ's: HMAC-SHA1 over the values of the header's fields, in the order
//! of their names, and then the body. The cluster secret's also covers the code and the names, so
//! that one request of a server's cannot be turned into another.

use std::fmt;
use std::path::Path;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ringmq_remoting::{Decoder, Frame, FrameWriter};
use serde::Deserialize;
use smallvec::SmallVec;

use crate::{FileError, Secret, files, yaml};

/// The access key that goes with the cluster secret.
pub const CLUSTER_USER: &str = "ringmq-cluster";
pub(crate) const ACCESS_KEY: &str = "AccessKey";
/// Says that the request's address is not its user's. So it can only take rights away.
pub(crate) const RELAYED: &str = "Relayed";
const SIGNATURE: &str = "Signature";
/// Some clients add these after they have signed.
const MAY_BE_UNSIGNED: [&str; 2] = ["_UNIQUE_KEY_QUERY", "SecurityToken"];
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

    /// From a file that has nothing else, and that only its owner and its group can read.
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

    /// From a file like RocketMQ's `tools.yml`.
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

    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// It takes as long whatever the text is.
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

    pub fn has_signed(&self, frame: &Frame<'_>) -> bool {
        let mut claimed = [0; 64];
        let signature = frame.fields.get(SIGNATURE).unwrap_or_default();
        let Ok(len) = STANDARD.decode_slice(signature, &mut claimed) else {
            return false;
        };
        let matches = |skipped: &[&str]| {
            let is_covered = |&(name, _): &(&str, _)| name != SIGNATURE && !skipped.contains(&name);
            let tag = self.tag(frame, frame.fields.iter().filter(is_covered));
            verify_slices_are_equal(tag.as_ref(), &claimed[..len]).is_ok()
        };
        let has = |name: &&str| frame.fields.get(name).is_some();
        matches(&[])
            || !self.is_cluster && MAY_BE_UNSIGNED.iter().any(has) && matches(&MAY_BE_UNSIGNED)
    }

    fn tag<'a>(
        &self,
        frame: &Frame<'_>,
        fields: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> hmac::Tag {
        // A binary header drops empty values.
        let mut fields: SmallVec<[_; 24]> = fields.filter(|(_, value)| !value.is_empty()).collect();
        fields.sort_by_key(|&(name, _)| name);
        // In a binary header, Java 5 writes the fields of a signed send or pull twice.
        fields.dedup();
        let mut text = SmallVec::<[u8; 1024]>::new();
        if self.is_cluster {
            text.extend_from_slice(format!("request {} {fields:?}", frame.head.code).as_bytes());
        } else {
            fields.iter().for_each(|(_, value)| text.extend_from_slice(value.as_bytes()));
        }
        let mut context = hmac::Context::with_key(&self.key);
        context.update(&text);
        context.update(frame.body);
        context.sign()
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

/// Scratch space for signing.
#[derive(Default)]
pub struct Signer {
    decoder: Decoder,
    unsigned: Vec<u8>,
}

impl Signer {
    /// Replaces the frame that begins at `start`, and ends `out`, with its signed form. One that
    /// cannot be read stays as it is.
    pub fn sign(&mut self, credentials: &Credentials, out: &mut Vec<u8>, start: usize) {
        self.unsigned.clear();
        self.unsigned.extend_from_slice(&out[start..]);
        let Ok(frame) = self.decoder.decode(&self.unsigned) else {
            return;
        };
        let fields = || {
            let own =
                frame.fields.iter().filter(|it| ![ACCESS_KEY, SIGNATURE, RELAYED].contains(&it.0));
            own.chain([(ACCESS_KEY, &*credentials.name)])
                .chain(credentials.is_relayed.then_some((RELAYED, "true")))
        };
        let signature = STANDARD.encode(credentials.tag(&frame, fields()));
        out.truncate(start);
        let mut writer = FrameWriter::begin(out, frame.head, frame.remark);
        fields().for_each(|(name, value)| _ = writer.text(name, value));
        writer.text(SIGNATURE, &signature).finish(frame.body);
    }
}

#[cfg(test)]
mod tests {
    use ringmq_remoting::Command;

    use super::*;

    fn signed(credentials: &Credentials, request: &Command) -> Command {
        let mut bytes = request.to_bytes();
        Signer::default().sign(credentials, &mut bytes, 0);
        Command::from(&Decoder::new().decode(&bytes).unwrap())
    }

    #[test]
    fn a_users_signature_is_hmac_sha1_of_the_sorted_values_and_the_body() {
        // RFC 2202, case 2: the text is "what do ya want for nothing?".
        let user = Credentials::new("what", Secret::new("Jefe"));
        let request = Command::request(10).with("b", " want").with("a", " do ya");
        let request = signed(&user, &request.with_body(" for nothing?"));
        assert_eq!(request.get(SIGNATURE), Some("7/zfauXrL6LSdBbV8YTfnCWafHk="));
        assert!(user.has_signed(&request.as_frame()));
        assert!(user.has_signed(&request.clone().with("SecurityToken", "t").as_frame()));
        assert!(!user.has_signed(&request.clone().with("c", "more").as_frame()));
        assert!(!user.has_signed(&request.clone().with_body("other").as_frame()));
        for (again, is_signed) in [(" want", true), (" other", false)] {
            let (frame, mut bytes) = (request.as_frame(), Vec::new());
            let mut writer = FrameWriter::begin(&mut bytes, frame.head, None);
            frame.fields.iter().for_each(|(name, value)| _ = writer.text(name, value));
            writer.text("b", again).finish(frame.body);
            assert_eq!(user.has_signed(&Decoder::new().decode(&bytes).unwrap()), is_signed);
        }
        assert!(!user.has_signed(&request.with(SIGNATURE, "").as_frame()));
    }

    #[test]
    fn the_clusters_signature_covers_the_code_and_the_names() {
        let cluster = Credentials::new(CLUSTER_USER, random_secret());
        let mut request = signed(&cluster, &Command::request(105).with("topic", "t"));
        assert!(cluster.has_signed(&request.as_frame()));
        let renamed = Command::request(105).with("topik", "t").with(ACCESS_KEY, CLUSTER_USER);
        let renamed = renamed.with(SIGNATURE, request.get(SIGNATURE).unwrap());
        assert!(!cluster.has_signed(&renamed.as_frame()));
        request.head.code = 216;
        assert!(!cluster.has_signed(&request.as_frame()));
    }
}
