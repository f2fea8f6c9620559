//! Signing in with SASL: PLAIN (RFC 4616), and SCRAM in [`scram`]. A password is a user's secret key.

mod scram;

use std::net::IpAddr;

use ringmq_access::{AuthError, Identity, Rules};
pub use scram::ScramKeys;

pub const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// No token of these mechanisms is longer, and part of one is kept between two steps.
const MAX_TOKEN_BYTES: usize = 2048;

/// A sign-in that awaits the client's next token.
pub enum Exchange {
    Plain,
    ScramFirst(scram::Hash),
    ScramFinal(Box<scram::Challenge>),
}

/// What a token has led to.
pub enum Progress {
    Next(Exchange),
    SignedIn(Identity<'static>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("Authentication failed: the SASL token is malformed")]
    Malformed,
    #[error("Authentication failed: a user cannot act as another; leave out the authorization id")]
    OtherUser,
    #[error("Authentication failed: Invalid username or password")]
    Refused(AuthError),
}

impl Exchange {
    pub fn begin(mechanism: &str) -> Option<Self> {
        Some(match MECHANISMS.iter().position(|&known| known == mechanism)? {
            0 => Self::Plain,
            1 => Self::ScramFirst(scram::Hash::Sha256),
            _ => Self::ScramFirst(scram::Hash::Sha512),
        })
    }

    /// Returns the token for the client too.
    pub fn step(
        self,
        token: &[u8],
        (rules, from): (&Rules, IpAddr),
        keys: &mut ScramKeys,
    ) -> Result<(Progress, String), SaslError> {
        let token = str::from_utf8(token).ok().filter(|text| text.len() <= MAX_TOKEN_BYTES);
        let token = token.ok_or(SaslError::Malformed)?;
        let signed_in = |who: Result<Identity<'_>, _>| {
            who.map(|who| Progress::SignedIn(who.into_owned())).map_err(SaslError::Refused)
        };
        match self {
            Self::Plain => {
                let [acting, name, secret] = Vec::from_iter(token.splitn(3, '\0'))[..] else {
                    return Err(SaslError::Malformed);
                };
                if !acting.is_empty() && acting != name {
                    return Err(SaslError::OtherUser);
                }
                let who = rules.authenticate(Some(name), Some(from), |it| {
                    !it.is_cluster() && it.has_secret(secret)
                });
                Ok((signed_in(who)?, String::new()))
            }
            Self::ScramFirst(hash) => {
                let (challenge, reply) = scram::Challenge::new(hash, token, keys)?;
                Ok((Progress::Next(Self::ScramFinal(challenge.into())), reply))
            }
            Self::ScramFinal(challenge) => {
                let user = rules.user(&challenge.name);
                let reply = challenge.verify(token, user, keys)?;
                // Even a client at a trusted address needs the broker's own proof.
                let refused =
                    || AuthError::BadCredentials(user.map(|it| it.profile().name.clone()));
                let reply = reply.ok_or_else(|| SaslError::Refused(refused()))?;
                Ok((
                    signed_in(rules.authenticate(Some(&challenge.name), Some(from), |_| true))?,
                    reply,
                ))
            }
        }
    }
}
