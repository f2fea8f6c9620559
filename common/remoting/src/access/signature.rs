//! Signing requests, and checking their signatures.
//!
//! A user's signature is RocketMQ's: HMAC-SHA1 over the values of the header's fields, in the order
//! of their names, and then the body. The cluster secret's also covers the code and the names, so
//! that one request of a server's cannot be turned into another.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ringmq_access::{AuthError, Credentials, Identity, Rules};
use smallvec::SmallVec;

use crate::{Decoder, Frame, FrameWriter};

const ACCESS_KEY: &str = "AccessKey";
/// Says that the request's address is not its user's. So it can only take rights away.
const RELAYED: &str = "Relayed";
const SIGNATURE: &str = "Signature";
/// Some clients add these fields after they have signed.
const MAY_BE_UNSIGNED: [&str; 2] = ["_UNIQUE_KEY_QUERY", "SecurityToken"];

/// Finds the user who has signed `frame`.
pub fn identify<'a>(
    rules: &'a Rules,
    frame: &Frame<'_>,
    from: IpAddr,
) -> Result<Identity<'a>, AuthError> {
    let field = |name| if rules.is_on() { frame.fields.get(name) } else { None };
    let address = field(RELAYED).is_none().then_some(from);
    rules.authenticate(field(ACCESS_KEY), address, |credentials| has_signed(credentials, frame))
}

pub fn has_signed(credentials: &Credentials, frame: &Frame<'_>) -> bool {
    let mut claimed = [0; 64];
    let signature = frame.fields.get(SIGNATURE).unwrap_or_default();
    let Ok(len) = STANDARD.decode_slice(signature, &mut claimed) else {
        return false;
    };
    let matches = |skipped: &[&str]| {
        let is_covered = |&(name, _): &(&str, _)| name != SIGNATURE && !skipped.contains(&name);
        let header = signed_header(credentials, frame, frame.fields.iter().filter(is_covered));
        credentials.is_mac(&claimed[..len], &header, frame.body)
    };
    let has = |name: &&str| frame.fields.get(name).is_some();
    matches(&[])
        || !credentials.is_cluster() && MAY_BE_UNSIGNED.iter().any(has) && matches(&MAY_BE_UNSIGNED)
}

/// The text that a signature covers before the body.
#[inline]
fn signed_header<'a>(
    credentials: &Credentials,
    frame: &Frame<'_>,
    fields: impl Iterator<Item = (&'a str, &'a str)>,
) -> SmallVec<[u8; 1024]> {
    // A binary header drops empty values.
    let mut fields: SmallVec<[_; 24]> = fields.filter(|(_, value)| !value.is_empty()).collect();
    fields.sort_by_key(|&(name, _)| name);
    // In a binary header, Java 5 writes the fields of a signed send or pull twice.
    fields.dedup();
    let mut text = SmallVec::new();
    if credentials.is_cluster() {
        text.extend_from_slice(format!("request {} {fields:?}", frame.head.code).as_bytes());
    } else {
        fields.iter().for_each(|(_, value)| text.extend_from_slice(value.as_bytes()));
    }
    text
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
            own.chain([(ACCESS_KEY, credentials.name())])
                .chain(credentials.is_relayed().then_some((RELAYED, "true")))
        };
        let header = signed_header(credentials, &frame, fields());
        let signature = STANDARD.encode(credentials.mac(&header, frame.body));
        out.truncate(start);
        let mut writer = FrameWriter::begin(out, frame.head, frame.remark);
        fields().for_each(|(name, value)| _ = writer.text(name, value));
        writer.text(SIGNATURE, &signature).finish(frame.body);
    }
}

#[cfg(test)]
mod tests {
    use ringmq_access::{CLUSTER_USER, Secret, random_secret};

    use super::*;
    use crate::Command;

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
        assert!(has_signed(&user, &request.as_frame()));
        assert!(has_signed(&user, &request.clone().with("SecurityToken", "t").as_frame()));
        assert!(!has_signed(&user, &request.clone().with("c", "more").as_frame()));
        assert!(!has_signed(&user, &request.clone().with_body("other").as_frame()));
        for (again, is_signed) in [(" want", true), (" other", false)] {
            let (frame, mut bytes) = (request.as_frame(), Vec::new());
            let mut writer = FrameWriter::begin(&mut bytes, frame.head, None);
            frame.fields.iter().for_each(|(name, value)| _ = writer.text(name, value));
            writer.text("b", again).finish(frame.body);
            assert_eq!(has_signed(&user, &Decoder::new().decode(&bytes).unwrap()), is_signed);
        }
        assert!(!has_signed(&user, &request.with(SIGNATURE, "").as_frame()));
    }

    #[test]
    fn the_clusters_signature_covers_the_code_and_the_names() {
        let cluster = Credentials::new(CLUSTER_USER, random_secret());
        let mut request = signed(&cluster, &Command::request(105).with("topic", "t"));
        assert!(has_signed(&cluster, &request.as_frame()));
        let renamed = Command::request(105).with("topik", "t").with(ACCESS_KEY, CLUSTER_USER);
        let renamed = renamed.with(SIGNATURE, request.get(SIGNATURE).unwrap());
        assert!(!has_signed(&cluster, &renamed.as_frame()));
        request.head.code = 216;
        assert!(!has_signed(&cluster, &request.as_frame()));
    }
}
