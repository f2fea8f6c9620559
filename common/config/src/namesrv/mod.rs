//! The name server's settings.

mod controller;
mod keys;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use controller::{ControllerConfig, ControllerPeer};
pub(crate) use keys::TABLE;

use crate::report::Report;
use crate::value::SECOND;
use crate::{ConfigError, Loaded, Overrides, Security, host, load};

/// What a name server runs with. `docs/configuration.md` explains each key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamesrvConfig {
    /// Zero lets the kernel choose.
    pub listen_port: u16,
    pub bind_address: IpAddr,
    pub scan_not_active_broker_interval: Duration,
    pub broker_channel_expired_time: Duration,
    /// Zero means never.
    pub server_channel_max_idle_time: Duration,
    pub max_connections: usize,
    pub kv_config_path: PathBuf,
    pub order_message_enable: bool,
    pub http_listen_address: Option<SocketAddr>,
    /// What `/rocketmq/nsaddr` lists.
    pub namesrv_addr: Vec<String>,
    pub controller: ControllerConfig,
    pub security: Security,
}

pub(crate) struct Draft {
    config: NamesrvConfig,
}

impl NamesrvConfig {
    /// Reads `file` over the defaults. None of the overrides concerns a name server.
    pub fn load(file: Option<&Path>, _: &Overrides) -> Result<Loaded<Self>, ConfigError> {
        let mut report = Report::new(file);
        let config = Self::defaults(&host::home().join("namesrv"));
        let mut draft = Draft { config };
        let applied = load::apply(&TABLE, file, &mut draft, &mut report);
        controller::check(&draft.config, &applied, &mut report);
        draft.config.security.tls.complete(&applied, &mut report);
        report.finish(draft.config)
    }

    /// A name server on loopback that keeps its files in `dir`.
    pub fn dev(dir: &Path, port: u16) -> Self {
        Self { listen_port: port, bind_address: Ipv4Addr::LOCALHOST.into(), ..Self::defaults(dir) }
    }

    /// The effective values as `key=value` lines, which load again to the same values.
    pub fn print(&self, important_only: bool) -> String {
        TABLE.print(self, important_only)
    }

    pub(crate) fn defaults(dir: &Path) -> Self {
        Self {
            listen_port: 9876,
            bind_address: Ipv4Addr::UNSPECIFIED.into(),
            scan_not_active_broker_interval: 5 * SECOND,
            broker_channel_expired_time: 120 * SECOND,
            server_channel_max_idle_time: 120 * SECOND,
            max_connections: 50_000,
            kv_config_path: dir.join("kvConfig.json"),
            order_message_enable: false,
            http_listen_address: None,
            namesrv_addr: Vec::new(),
            security: Security::default(),
            controller: ControllerConfig {
                store_path: dir.join("controller"),
                ..Default::default()
            },
        }
    }
}
