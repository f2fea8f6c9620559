//! RocketMQ's TLS keys, which the broker and the name server share.

use crate::table::{Ignored, Missing, Refused};
use crate::value::one_of;

const NO_TLS: &str = "ringmq has no TLS, so traffic would be in the clear; \
                      remove this line only if the network is trusted";

pub(crate) const REFUSED: &[Refused] = &[
    Refused::when_true("useTLS", NO_TLS),
    Refused::when_true("tls.enable", NO_TLS),
    Refused::when_true("tls.server.authClient", NO_TLS),
    Refused::when_true("tls.client.authServer", NO_TLS),
    Refused {
        name: "tls.server.mode",
        when: "`enforcing`",
        asks: |text| {
            let modes = [("disabled", false), ("permissive", false), ("enforcing", true)];
            one_of(text, &modes)
        },
        reason: NO_TLS,
    },
    Refused {
        name: "tls.server.need.client.auth",
        when: "`require`",
        asks: |text| one_of(text, &[("none", false), ("optional", false), ("require", true)]),
        reason: NO_TLS,
    },
];

pub(crate) const MISSING: &[Missing] = &[Missing {
    feature: "TLS",
    keys: "tls.config.file=/etc/rocketmq/tls.properties, tls.server.keyPath=,
        tls.server.keyPassword=, tls.server.certPath=, tls.server.trustCertPath=,
        tls.client.keyPath=, tls.client.keyPassword=, tls.client.certPath=,
        tls.client.trustCertPath=",
}];

pub(crate) const IGNORED: &[Ignored] =
    &[Ignored { part: "TLS test certificates", keys: "tls.test.mode.enable" }];
