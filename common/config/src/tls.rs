//! RocketMQ's TLS keys, which the broker and the name server share.

use std::path::PathBuf;

use crate::load::{self, Applied};
use crate::report::Report;
use crate::table::{Ignored, Refused, Section, Table};
use crate::value::words;

words! {
    TlsMode {
        Disabled = "disabled",
        Permissive = "permissive",
        Enforcing = "enforcing",
    }
}

words! {
    /// Whether a server asks its clients for certificates.
    ClientAuth {
        None = "none",
        Optional = "optional",
        Require = "require",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub file: Option<PathBuf>,
    pub mode: TlsMode,
    /// Without a certificate, a server makes one up.
    pub allows_test_certificate: bool,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub client_auth: ClientAuth,
    pub client_roots: Option<PathBuf>,
    /// Whether the connections that this program opens use TLS.
    pub dials: bool,
    pub verifies_servers: bool,
    pub server_roots: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

impl Default for Tls {
    fn default() -> Self {
        Self {
            file: None,
            mode: TlsMode::Permissive,
            allows_test_certificate: true,
            certificate: None,
            key: None,
            client_auth: ClientAuth::None,
            client_roots: None,
            dials: false,
            verifies_servers: true,
            server_roots: None,
            client_certificate: None,
            client_key: None,
        }
    }
}

/// For the `Config` and the `Draft` of the module that uses it.
macro_rules! keys {
    () => {{
        use $crate::table::field;
        &[
            field!("tls.server.mode", security.tls.mode: str::parse,
                "`permissive` takes [TLS](security.md#tls) and plain connections on the same \
                 ports, `enforcing` only TLS, and `disabled` only plain ones."),
            field!("tls.server.certPath", security.tls.certificate: file,
                "The certificate and its chain, in PEM. It is read again when it changes."),
            field!("tls.server.keyPath", security.tls.key: file,
                "The private key of `tls.server.certPath`, in PEM and not encrypted."),
            field!("tls.test.mode.enable", security.tls.allows_test_certificate: boolean,
                "Makes up a certificate if none is given. No client can verify that one."),
            field!("tls.server.need.client.auth", security.tls.client_auth: str::parse,
                "Whether clients show a certificate: `none`, `optional` or `require`."),
            field!("tls.server.trustCertPath", security.tls.client_roots: file,
                "The authorities that sign clients' certificates."),
            field!("useTLS", security.tls.dials: boolean,
                "Uses TLS towards name servers, controllers and brokers. `enforcing` implies it."),
            field!("tls.client.trustCertPath", security.tls.server_roots: file,
                "The authorities that sign their certificates.")
            .default_note("the system's authorities"),
            field!("tls.client.authServer", security.tls.verifies_servers: boolean,
                "Verifies their certificates. `false` takes any, unless the key above is set."),
            field!("tls.client.certPath", security.tls.client_certificate: file,
                "The certificate to show them."),
            field!("tls.client.keyPath", security.tls.client_key: file, "The private key of `tls.client.certPath`."),
            field!("tls.config.file", security.tls.file: file,
                "A file with more of these keys, such as RocketMQ's `tls.properties`. It wins."),
        ]
    }};
}
pub(crate) use keys;

pub(crate) const ALIAS: (&str, &str) = ("tls.enable", "useTLS");

const NO_PASSWORDS: &str = "ringmq reads no encrypted key; decrypt it with `openssl pkey`, keep \
                            that file private, and remove this line";

pub(crate) const REFUSED: &[Refused] = &[
    Refused {
        name: "tls.server.keyPassword",
        when: "set",
        asks: |_| Ok(true),
        reason: NO_PASSWORDS,
    },
    Refused {
        name: "tls.client.keyPassword",
        when: "set",
        asks: |_| Ok(true),
        reason: NO_PASSWORDS,
    },
];

pub(crate) const IGNORED: &[Ignored] = &[Ignored {
    part: "Clients' certificates, which are always verified",
    keys: "tls.server.authClient",
}];

/// What `tls.config.file` may set.
struct Config {
    security: Security,
}

/// Puts the settings where [`keys`] looks for them.
struct Security {
    tls: Tls,
}

struct Draft {
    config: Config,
}

static TABLE: Table<Config, Draft> = Table {
    sections: &[Section { title: "", keys: keys!() }],
    aliases: &[ALIAS],
    open_prefixes: &[],
    refused: &[REFUSED],
    missing: &[],
    ignored: &[IGNORED],
};

impl Tls {
    /// Whether nobody can connect without a certificate from `tls.server.trustCertPath`.
    pub fn authenticates_clients(&self) -> bool {
        self.mode == TlsMode::Enforcing && self.client_auth == ClientAuth::Require
    }

    /// Reads `tls.config.file`, and applies the rules that span several keys.
    pub(crate) fn complete(&mut self, applied: &Applied, report: &mut Report) {
        if let Some(file) = self.file.clone() {
            let security = Security { tls: self.clone() };
            let (mut draft, mut own) =
                (Draft { config: Config { security } }, Report::new(Some(&file)));
            load::apply(&TABLE, Some(&file), &mut draft, &mut own);
            report.absorb(own);
            *self = draft.config.security.tls;
        }
        self.dials |= self.mode == TlsMode::Enforcing;
        if !self.verifies_servers && self.server_roots.is_some() {
            self.verifies_servers = true;
            let text = "tls.client.authServer=false has no effect beside \
                        tls.client.trustCertPath; remove one of them";
            report.warn(applied.line("tls.client.authServer"), text.into());
        }
        let is_enforcing = self.mode == TlsMode::Enforcing;
        let mut demand = |holds: bool, key, text: &str| {
            if !holds {
                report.error(applied.line(key), text.into());
            }
        };
        demand(
            self.certificate.is_some() == self.key.is_some(),
            "tls.server.certPath",
            "tls.server.certPath and tls.server.keyPath go together; set both",
        );
        demand(
            self.client_certificate.is_some() == self.client_key.is_some(),
            "tls.client.certPath",
            "tls.client.certPath and tls.client.keyPath go together; set both",
        );
        demand(
            !is_enforcing || self.certificate.is_some() || self.allows_test_certificate,
            "tls.server.mode",
            "tls.server.mode=enforcing needs a certificate; set tls.server.certPath and keyPath",
        );
        demand(
            self.client_auth == ClientAuth::None || self.client_roots.is_some(),
            "tls.server.need.client.auth",
            "clients' certificates cannot be verified; set tls.server.trustCertPath",
        );
        if self.client_auth == ClientAuth::Require && !is_enforcing {
            let text = "a plain connection needs no certificate; set tls.server.mode=enforcing";
            report.warn(applied.line("tls.server.need.client.auth"), text.into());
        }
        if self.dials && !self.verifies_servers {
            let text = "other servers' certificates are not verified, so anyone on the path can \
                        pose as one; set tls.client.trustCertPath instead of \
                        tls.client.authServer=false";
            report.warn(applied.line("tls.client.authServer"), text.into());
        } else if self.dials && self.certificate.is_none() {
            let text = "servers verify each other, and none can verify this one without a \
                        certificate; set tls.server.certPath, or tls.client.authServer=false on \
                        every server";
            report.warn(applied.line("useTLS").or(applied.line("tls.server.mode")), text.into());
        }
    }
}
