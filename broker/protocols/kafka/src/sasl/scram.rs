//! The broker's side of SCRAM (RFC 5802), without channel binding.

use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::{constant_time, digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use foldhash::HashMap;
use ringmq_access::{Rules, Secret, User, random_secret};

use super::SaslError;

/// The fewest that Kafka's clients accept.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not 0");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm, &'static digest::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256, &digest::SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512, &digest::SHA512),
        }
    }

    fn mac(self, key: &[u8], text: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), text.as_bytes())
    }
}

/// Users' salted passwords. Each takes milliseconds to derive, so a thread does that once.
#[derive(Default)]
pub struct ScramKeys(HashMap<(Hash, String), (Secret, Vec<u8>)>);

impl ScramKeys {
    /// Forgets those of users that have gone.
    pub fn retain(&mut self, rules: &Rules) {
        self.0.retain(|(_, name), _| rules.user(name).is_some());
    }

    /// A name gets one whether or not it is a user's, so that the answer does not tell.
    fn salt(&self, name: &str) -> hmac::Tag {
        static KEY: LazyLock<Secret> = LazyLock::new(random_secret);
        Hash::Sha256.mac(KEY.expose().as_bytes(), name)
    }

    fn salted_password(&mut self, hash: Hash, user: &User) -> &[u8] {
        let (key, secret) = ((hash, user.profile().name.clone()), &user.profile().secret);
        if self.0.get(&key).is_none_or(|known| known.0 != *secret) {
            let (_, algorithm, digest) = hash.algorithms();
            let (salt, mut salted) = (self.salt(&key.1), vec![0; digest.output_len()]);
            pbkdf2::derive(
                algorithm,
                ITERATIONS,
                salt.as_ref(),
                secret.expose().as_bytes(),
                &mut salted,
            );
            self.0.insert(key.clone(), (secret.clone(), salted));
        }
        &self.0[&key].1
    }
}

pub struct Challenge {
    hash: Hash,
    pub(super) name: String,
    /// What the client's last message must begin with.
    binding: String,
    nonce: String,
    /// The two messages so far, which both proofs cover.
    transcript: String,
}

impl Challenge {
    /// Takes the client's first message, and gives the broker's.
    pub(super) fn new(
        hash: Hash,
        first: &str,
        keys: &ScramKeys,
    ) -> Result<(Self, String), SaslError> {
        let ["n" | "y", acting, bare] = Vec::from_iter(first.splitn(3, ','))[..] else {
            return Err(SaslError::Malformed);
        };
        let mut attributes = bare.split(',');
        let mut next =
            |key| attributes.next().and_then(|it| it.strip_prefix(key)).ok_or(SaslError::Malformed);
        let (name, nonce) = (next("n=")?, next("r=")?);
        if !acting.is_empty() && acting.strip_prefix("a=") != Some(name) {
            return Err(SaslError::OtherUser);
        }
        let name = name.replace("=2C", ",").replace("=3D", "=");
        let nonce = format!("{nonce}{}", BASE64.encode(random_secret().expose()));
        let reply = format!("r={nonce},s={},i={ITERATIONS}", BASE64.encode(keys.salt(&name)));
        let binding = format!("c={},r=", BASE64.encode(&first[..first.len() - bare.len()]));
        Ok((Self { hash, name, binding, nonce, transcript: format!("{bare},{reply}") }, reply))
    }

    /// Takes the client's last message, and gives the broker's if the proof is this user's.
    pub(super) fn verify(
        &self,
        last: &str,
        user: Option<&Arc<User>>,
        keys: &mut ScramKeys,
    ) -> Result<Option<String>, SaslError> {
        let (signed, proof) = last.rsplit_once(",p=").ok_or(SaslError::Malformed)?;
        let proof = BASE64.decode(proof).map_err(|_| SaslError::Malformed)?;
        let nonce = signed.strip_prefix(&self.binding).and_then(|rest| rest.split(',').next());
        // librdkafka before 2.6.1 puts its own nonce in front again.
        if !nonce.is_some_and(|nonce| nonce.ends_with(&self.nonce)) {
            return Err(SaslError::Malformed);
        }
        let (Some(user), hash) = (user, self.hash) else { return Ok(None) };
        let (salted, transcript) =
            (keys.salted_password(hash, user), format!("{},{signed}", self.transcript));
        let client_key = hash.mac(salted, "Client Key");
        let stored_key = digest::digest(hash.algorithms().2, client_key.as_ref());
        let signature = hash.mac(stored_key.as_ref(), &transcript);
        let expected =
            Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
        let own = hash.mac(hash.mac(salted, "Server Key").as_ref(), &transcript);
        let is_proved = constant_time::verify_slices_are_equal(&expected, &proof).is_ok();
        Ok(is_proved.then(|| format!("v={}", BASE64.encode(own))))
    }
}

#[cfg(test)]
mod tests {
    use ringmq_config::BrokerConfig;

    use super::*;

    // The exchange of RFC 7677, section 3.
    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
    const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    #[test]
    fn the_proof_of_the_rfc_holds_and_no_other_does() {
        let mut config = BrokerConfig::dev("store".as_ref(), 0, ([127, 0, 0, 1], 1).into());
        config.access.first_user = Some(("user".into(), Secret::new("pencil")));
        let rules = Rules::new(&config, None, &Default::default(), std::iter::empty());
        let (user, hash, mut keys) = (rules.user("user"), Hash::Sha256, ScramKeys::default());

        // The RFC's salt and nonce take the place of the random ones.
        let (salt, mut salted) = (BASE64.decode(SALT).unwrap(), vec![0; 32]);
        pbkdf2::derive(hash.algorithms().1, ITERATIONS, &salt, b"pencil", &mut salted);
        keys.0.insert((hash, "user".into()), (Secret::new("pencil"), salted));
        let (made, reply) = Challenge::new(hash, FIRST, &keys).unwrap();
        let transcript = made.transcript.replace(&reply, &format!("r={NONCE},s={SALT},i=4096"));
        let challenge = Challenge { nonce: NONCE.into(), transcript, ..made };

        let last = format!("c=biws,r={NONCE},p={PROOF}");
        assert_eq!(challenge.verify(&last, user, &mut keys), Ok(Some(SIGNATURE.into())));
        assert_eq!(challenge.verify(&last, None, &mut keys), Ok(None));
        for at in 0..last.len() {
            let changed = format!("{}#{}", &last[..at], &last[at + 1..]);
            let swapped = format!("{}B{}", &last[..at], &last[at + 1..]);
            for token in [&changed, &swapped, &last[..at]] {
                assert!(
                    !matches!(challenge.verify(token, user, &mut keys), Ok(Some(_))),
                    "{token}"
                );
            }
        }
    }

    #[test]
    fn a_first_message_names_one_user_and_binds_no_channel() {
        let name =
            |first| Challenge::new(Hash::Sha512, first, &ScramKeys::default()).map(|it| it.0.name);
        assert_eq!(name("y,a=a=2C=3D2C,n=a=2C=3D2C,r=1,more=2"), Ok("a,=2C".into()));
        assert_eq!(name("n,a=root,n=ann,r=1"), Err(SaslError::OtherUser));
        for first in ["", "n,,", "n,,n=ann", "n,,r=1,n=ann", "p=tls-unique,,n=ann,r=1"] {
            assert_eq!(name(first), Err(SaslError::Malformed), "{first}");
        }
    }
}
