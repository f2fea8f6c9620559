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
mod properties;
mod reference;
mod report;
mod table;
mod tls;
mod value;

pub use broker::{BrokerConfig, DeleteWhen, FlushDiskType, MAX_STORAGE_CLASSES, StorageClass};
pub use namesrv::NamesrvConfig;
pub use reference::reference;
pub use report::{ConfigError, Warning};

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
}
