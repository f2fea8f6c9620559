//! The tokens of a sign-in with SASL. None signs in without the password.
#![no_main]

use std::sync::LazyLock;

use ringmq_access::{Rules, Secret};
use ringmq_config::BrokerConfig;
use ringmq_kafka::sasl::{Exchange, MECHANISMS, Progress, ScramKeys};

const PASSWORD: &str = "secret-of-u";

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let mut config = BrokerConfig::dev("store".as_ref(), 0, ([127, 0, 0, 1], 1).into());
    config.access.authentication = true;
    config.access.first_user = Some(("u".into(), Secret::new(PASSWORD)));
    Rules::new(&config, None, &Default::default(), std::iter::empty())
});

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8], &[u8])| {
    let ((mechanism, first, last), keys) = (input, &mut ScramKeys::default());
    let exchange = Exchange::begin(MECHANISMS[usize::from(mechanism) % MECHANISMS.len()]).unwrap();
    let caller = (&*RULES, [127, 0, 0, 1].into());
    match exchange.step(first, caller, keys) {
        Ok((Progress::SignedIn(_), _)) => assert!(first.ends_with(PASSWORD.as_bytes())),
        Ok((Progress::Next(exchange), reply)) => {
            // No mutation would find the nonce.
            let start = format!("c=biws,{}", reply.split(',').next().unwrap());
            let start = if mechanism < 128 { start.as_bytes() } else { b"" };
            assert!(exchange.step(&[start, last].concat(), caller, keys).is_err());
        }
        Err(_) => {}
    }
});
