//! A connection's sign-in, and keeping its user current.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use ringmq_access::{AuthError, Event, Identity};
use ringmq_engine::{Cause, Policy};
use ringmq_net::{Charge, Malformed};

use super::Session;
use super::request::{Request, Served};
use crate::sasl::{Exchange, MECHANISMS, Progress, SaslError};
use crate::wire::Frame;

pub(super) enum Sasl {
    NotBegun,
    /// After version 0 of the handshake, tokens are frames of their own, with no header.
    UnderWay {
        exchange: Exchange,
        is_bare: bool,
    },
    Ended,
}

impl Sasl {
    #[inline]
    pub(super) fn awaits_bare_token(&self) -> bool {
        matches!(self, Self::UnderWay { is_bare: true, .. })
    }
}

impl Session {
    pub(super) fn sign_in(&mut self, who: Identity<'static>, policy: &Policy) {
        if policy.rules.is_on() {
            self.login.add_user(who.user());
            self.client.set_user(&who);
        }
        self.who = Some(who);
    }

    /// Moves on to a newer policy. False if the connection must be closed.
    pub(super) fn renew(&mut self, older: &Policy, newer: &Policy) -> bool {
        let Some(who) = &self.who else { return true };
        // The secret is the same, or else the login is not renewed.
        let who = newer.rules.authenticate(Some(who.name()), Some(self.address.ip()), |_| true);
        self.who = who.ok().map(Identity::into_owned);
        self.login.renew(older, newer) && self.who.is_some()
    }
}

impl Request<'_> {
    pub(super) fn choose_mechanism(&mut self, frame: &Frame<'_>) -> Served {
        let asked: SaslHandshakeRequest = frame.head.decode(Bytes::copy_from_slice(frame.body))?;
        let is_on = self.state.policy.rules.is_on();
        let error = match Exchange::begin(&asked.mechanism) {
            _ if !is_on || !matches!(self.session.sasl, Sasl::NotBegun) => {
                Some(ResponseError::IllegalSaslState)
            }
            Some(exchange) => {
                self.session.sasl = Sasl::UnderWay { exchange, is_bare: frame.head.version == 0 };
                None
            }
            None => Some(ResponseError::UnsupportedSaslMechanism),
        };
        if !is_on && self.state.warnings.allows(self.shard.now().instant) {
            tracing::warn!(
                "{} wants to sign in, but this broker has no access control; set \
                 authorizationEnabled=true, or the client's security.protocol to PLAINTEXT or SSL",
                self.session.address
            );
        }
        if error.is_some() {
            self.connections.hand_off(self.id);
        }
        let response = SaslHandshakeResponse::default()
            .with_error_code(error.map_or(0, |it| it.code()))
            .with_mechanisms(MECHANISMS.iter().filter(|_| is_on).map(|&it| it.into()).collect());
        self.respond(frame.head, &response)
    }

    pub(super) fn take_token(&mut self, frame: &Frame<'_>) -> Served {
        let asked: SaslAuthenticateRequest =
            frame.head.decode(Bytes::copy_from_slice(frame.body))?;
        let response = SaslAuthenticateResponse::default().with_error_message(None);
        let (error, message) = match self.step(&asked.auth_bytes) {
            Some(Ok(token)) => {
                return self.respond(frame.head, &response.with_auth_bytes(token.into()));
            }
            Some(Err(error)) => (ResponseError::SaslAuthenticationFailed, error.to_string()),
            None => (
                ResponseError::IllegalSaslState,
                "no sign-in is under way; send SaslHandshake".into(),
            ),
        };
        self.connections.hand_off(self.id);
        self.respond(
            frame.head,
            &response.with_error_code(error.code()).with_error_message(Some(message.into())),
        )
    }

    pub(super) fn take_bare_token(&mut self, token: &[u8]) -> Served {
        let token =
            self.step(token).expect("a sign-in is under way").map_err(|it| Malformed(it.into()))?;
        let request = self.connections.open_request(self.id, Charge::FREE);
        let frame = [&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat();
        self.connections.respond(request, |out| out.bytes(|out| out.extend(frame)));
        Ok(None)
    }

    /// The token for the client. `None` if no sign-in is under way.
    fn step(&mut self, token: &[u8]) -> Option<Result<String, SaslError>> {
        let Sasl::UnderWay { exchange, is_bare } =
            std::mem::replace(&mut self.session.sasl, Sasl::Ended)
        else {
            return None;
        };
        let caller = (&*self.state.policy.rules, self.session.address.ip());
        Some(match exchange.step(token, caller, &mut self.state.scram_keys) {
            Ok((Progress::Next(exchange), reply)) => {
                self.session.sasl = Sasl::UnderWay { exchange, is_bare };
                Ok(reply)
            }
            Ok((Progress::SignedIn(who), reply)) => {
                self.session.sign_in(who, &self.state.policy);
                Ok(reply)
            }
            Err(error) => {
                let user = match &error {
                    SaslError::Refused(refusal) => AuthError::user(refusal),
                    _ => None,
                };
                self.record_refusal(ApiKey::SaslAuthenticate, user, &error);
                Err(error)
            }
        })
    }

    #[cold]
    pub(super) fn refuse_stranger(&self, key: ApiKey) -> Malformed {
        let why = "it has not signed in; set the client's security.protocol to SASL_PLAINTEXT or SASL_SSL";
        self.record_refusal(key, None, &why);
        Malformed(why.into())
    }

    fn record_refusal(&self, key: ApiKey, user: Option<&str>, why: &dyn std::fmt::Display) {
        let event = || Event::named(&format!("{key:?}"), Some(self.session.address));
        self.state.context.shared.security.audit.refusal_for(event, user, why);
        self.shard.counters().refusals[Cause::Denied as usize].add(1);
    }
}
