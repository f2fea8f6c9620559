//! Settings of the broker and the name server, read from RocketMQ-style files.
//!
//! No setting is silently ignored: a key is used, reported, or stops the
//! start. One table per program drives loading, printing and the reference
//! in `docs/configuration.md`. Files are only ever read.

mod broker;
mod host;
mod load;
mod namesrv;
mod netty;
mod networks;
mod properties;
mod reference;
mod report;
mod security;
mod table;
mod tls;
mod value;

pub use broker::storage::matches_pattern;
pub use broker::{
    Access, Archive, ArchiveUrl, BrokerConfig, BrokerRole, Changes, Cores, DeleteWhen,
    FlushDiskType, HttpAddress, IoBackend, Kafka, KafkaListener, KafkaNetwork, MAX_STORAGE_CLASSES,
    Origins, Replication, StorageClass, Thresholds, Tuning, WebhookFormat, WriteMode,
    archive_endpoint, parse_changes, print_changes,
};
pub use load::nearest;
pub use namesrv::{ControllerConfig, ControllerPeer, NamesrvConfig};
pub use networks::{Network, Networks};
pub use properties::decode_text;
pub use reference::reference;
pub use report::{ConfigError, Warning};
pub use security::{NETWORKS_KEY, Secret, Security};
pub use tls::{ClientAuth, Tls, TlsMode};

/// The file's notations, for command-line options. An error says what was expected.
pub mod parse {
    use std::time::Duration;

    pub use crate::broker::storage::name_pattern;
    use crate::value;
    pub use crate::value::{cpus, endpoint, endpoints};

    /// `1024` or `1KiB`.
    pub fn size(text: &str) -> Result<usize, String> {
        value::size(text, 0..=value::TIB)
    }

    /// `500ms` or `2m`; a bare number is seconds.
    pub fn duration(text: &str) -> Result<Duration, String> {
        value::duration(text, value::SECOND, Duration::ZERO)
    }
}

/// Settings that come from outside the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The `-n` option, which wins over the file.
    pub namesrv_addr: Option<String>,
    /// The `NAMESRV_ADDR` variable, which yields to the file.
    pub env_namesrv_addr: Option<String>,
}

/// Usable settings, and what the operator should be told about them.
#[derive(Clone, Debug)]
pub struct Loaded<C> {
    pub config: C,
    pub warnings: Vec<Warning>,
    pub origins: Origins,
}
