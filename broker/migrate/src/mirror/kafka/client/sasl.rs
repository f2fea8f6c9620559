//! Signing in with SCRAM (RFC 5802) or PLAIN.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::ResponseError::{SaslAuthenticationFailed, UnsupportedSaslMechanism};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ringmq_access::{Credentials, random_secret};
use ringmq_client::Dialer;

use super::connection::Connection;
use super::{Fault, Result, check};

const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Sha512,
    Sha256,
    Plain,
}

impl Mechanism {
    fn name(self) -> &'static str {
        match self {
            Self::Sha512 => "SCRAM-SHA-512",
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Plain => "PLAIN",
        }
    }
}

/// Tries the mechanisms in turn unless one is `known`, since Kafka keeps a secret for each.
pub async fn connect(
    dialer: &Dialer,
    address: &str,
    user: &Credentials,
    known: Option<Mechanism>,
) -> Result<(Connection, Mechanism)> {
    let mut denial = None;
    for mechanism in [Mechanism::Sha512, Mechanism::Sha256, Mechanism::Plain] {
        // PLAIN shows the secret, so without TLS it is only for a broker that has no SCRAM.
        let is_exposed = mechanism == Mechanism::Plain && dialer.tls.is_none() && denial.is_some();
        if is_exposed || known.is_some_and(|it| it != mechanism) {
            continue;
        }
        let mut connection = Connection::open(dialer, address).await?;
        match sign_in(&mut connection, address, user, mechanism).await {
            Ok(()) => return Ok((connection, mechanism)),
            Err(fault) if fault.is(&[UnsupportedSaslMechanism]) => {}
            Err(fault) if fault.is(&[SaslAuthenticationFailed]) => denial = Some(fault),
            Err(fault) => return Err(fault),
        }
    }
    Err(denial.unwrap_or_else(|| {
        Fault::Refused(format!(
            "{address} offers neither SCRAM nor PLAIN; enable one, or give no credentials"
        ))
    }))
}

async fn sign_in(
    connection: &mut Connection,
    address: &str,
    user: &Credentials,
    mechanism: Mechanism,
) -> Result<()> {
    let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
    check(address, connection.call(&handshake).await?.error_code, None)?;
    let mut say = async |text: String| {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(text.into());
        let reply = connection.call(&request).await?;
        check(address, reply.error_code, reply.error_message.as_deref())?;
        Ok::<_, Fault>(String::from_utf8_lossy(&reply.auth_bytes).into_owned())
    };
    let (name, secret) = (user.name(), user.secret().expose());
    if mechanism == Mechanism::Plain {
        return say(format!("\0{name}\0{secret}")).await.map(drop);
    }
    let unproved = || {
        Fault::Refused(format!(
            "{address} does not prove that it knows the user; check the address"
        ))
    };
    let nonce = BASE64.encode(random_secret().expose());
    let first = format!("n={},r={nonce}", name.replace('=', "=3D").replace(',', "=2C"));
    let challenge = say(format!("n,,{first}")).await?;
    let (last, expected) =
        prove(mechanism, secret, &nonce, &first, &challenge).ok_or_else(unproved)?;
    if say(last).await?.split(',').next() == Some(&expected) { Ok(()) } else { Err(unproved()) }
}

/// The client's last message, and what the broker must answer.
fn prove(
    mechanism: Mechanism,
    secret: &str,
    nonce: &str,
    first: &str,
    challenge: &str,
) -> Option<(String, String)> {
    let (keyed, derivation, hash) = match mechanism {
        Mechanism::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256, &digest::SHA256),
        _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512, &digest::SHA512),
    };
    let mac = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(keyed, key), text.as_bytes());
    let mut attributes = challenge.split(',');
    let mut next = |key| attributes.next()?.strip_prefix(key);
    let nonces = next("r=").filter(|it| it.starts_with(nonce))?;
    let salt = BASE64.decode(next("s=")?).ok()?;
    let rounds = next("i=")?.parse().ok().filter(|it| ITERATIONS.contains(it))?;
    let mut salted = vec![0; hash.output_len()];
    pbkdf2::derive(derivation, NonZeroU32::new(rounds)?, &salt, secret.as_bytes(), &mut salted);

    let signed = format!("c=biws,r={nonces}");
    let transcript = format!("{first},{challenge},{signed}");
    let key = mac(&salted, "Client Key");
    let signature = mac(digest::digest(hash, key.as_ref()).as_ref(), &transcript);
    let proof = Vec::from_iter(key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
    let expected = mac(mac(&salted, "Server Key").as_ref(), &transcript);
    Some((format!("{signed},p={}", BASE64.encode(proof)), format!("v={}", BASE64.encode(expected))))
}
