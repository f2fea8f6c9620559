//! The broker's settings, their defaults, and the rules that span several keys.

mod access;
mod alerts;
mod archive;
mod delivery;
mod http;
mod ignored;
mod kafka;
mod keys;
mod remote;
mod replication;
pub(crate) mod storage;
mod tuning;
mod unsupported;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use access::Access;
pub use alerts::{Thresholds, WebhookFormat};
pub use archive::{Archive, ArchiveUrl, archive_endpoint};
pub use http::HttpAddress;
pub use kafka::{Kafka, KafkaListener, KafkaNetwork};
pub(crate) use keys::TABLE;
pub use remote::{Changes, Origins, parse_changes, print_changes};
pub use replication::{BrokerRole, Replication};
pub(crate) use storage::CLASS_KEYS;
pub use storage::{DeleteWhen, FlushDiskType, MAX_STORAGE_CLASSES, StorageClass};
pub use tuning::{Cores, IoBackend, Tuning, WriteMode};

use crate::load::{self, Applied};
use crate::report::Report;
use crate::value::{self, DAY, GIB, HOUR, KIB, MIB, SECOND};
use crate::{ConfigError, Loaded, Overrides, Security, host};

/// Bounds what one group has popped from one queue and not acknowledged.
const MAX_POP_IN_FLIGHT: usize = 100_000;

/// What a broker runs with. `docs/configuration.md` explains each key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerConfig {
    /// At least 3: the VIP port is 2 below it.
    pub listen_port: u16,
    pub bind_address: IpAddr,
    /// The address or host name given to clients. IPv6 is without brackets.
    pub broker_ip1: String,
    /// The address given to other replicas, if it differs from `broker_ip1`.
    pub broker_ip2: Option<String>,
    /// `host:port` items; may be empty.
    pub namesrv_addr: Vec<String>,
    /// An `http://` URL that lists name servers. Set only if `namesrv_addr` is empty.
    pub namesrv_address_server: Option<String>,
    pub broker_name: String,
    pub broker_cluster_name: String,
    /// Above 0 for a `SLAVE`. 0 in controller mode, whatever the file says.
    pub broker_id: u64,
    pub broker_permission: u32,
    pub region_id: String,
    pub trace_on: bool,
    pub register_name_server_period: Duration,
    pub replication: Replication,
    pub kafka: Kafka,
    pub archive: Archive,

    pub auto_create_topic_enable: bool,
    pub auto_create_subscription_group: bool,
    pub cluster_topic_enable: bool,
    pub broker_topic_enable: bool,
    pub long_polling_enable: bool,
    pub notify_consumer_ids_changed_enable: bool,
    pub short_polling_time: Duration,
    pub default_topic_queue_nums: u32,
    pub channel_expired_timeout: Duration,
    /// Zero means never.
    pub server_channel_max_idle_time: Duration,
    pub trace_topic_enable: bool,
    pub msg_trace_topic_name: String,
    pub store_reply_message_enable: bool,
    pub enable_property_filter: bool,

    /// Level 1 first. Never empty; a level may be zero, and they need not rise.
    pub message_delay_level: Vec<Duration>,
    pub timer_wheel_enable: bool,
    pub timer_max_delay: Duration,
    pub recall_message_enable: bool,
    pub reject_transaction_message: bool,
    pub transaction_timeout: Duration,
    pub transaction_check_interval: Duration,
    pub transaction_check_max: u32,

    pub pops_by_default: bool,
    pub default_pop_share_queue_num: i32,
    pub server_load_balancer_enable: bool,
    pub enable_pop_message_threshold: bool,
    /// As configured. [`Self::pop_in_flight_limit`] is the bound that applies.
    pub pop_inflight_message_threshold: usize,
    pub init_pop_offset_by_check_msg_in_mem: bool,
    pub priority_order_asc: bool,

    pub store_path_root_dir: PathBuf,
    /// Never empty.
    pub store_path_commit_log: Vec<PathBuf>,
    /// The largest segment size.
    pub mapped_file_size_commit_log: u64,
    pub flush_disk_type: FlushDiskType,
    pub write_mode: WriteMode,
    pub tuning: Tuning,
    pub max_message_size: usize,
    pub message_index_enable: bool,
    pub max_transfer_bytes_on_message_in_memory: usize,
    pub max_transfer_count_on_message_in_memory: usize,
    pub access_message_in_memory_max_ratio: u32,

    pub file_reserved_time: Duration,
    pub delete_when: DeleteWhen,
    pub clean_resource_interval: Duration,
    pub delete_commit_log_files_interval: Duration,
    pub disk_max_used_space_ratio: u32,
    pub disk_space_clean_forcibly_ratio: u32,
    pub disk_space_warning_level_ratio: Option<u32>,
    /// Unless it is given, unexpired messages are deleted only for a limit in bytes.
    pub clean_file_forcibly_enable: Option<bool>,

    pub broker_cores: Cores,
    pub io_backend: IoBackend,
    /// Logs per storage class; `None` means the thread count when the store is created.
    pub log_count: Option<u16>,
    /// `None` leaves it to the broker, which knows its limits.
    pub memory_budget: Option<usize>,
    pub max_connections: usize,
    pub max_topics: usize,
    pub max_queues: usize,
    pub max_groups: usize,
    /// The limit of each data thread.
    pub max_deduplication_keys: usize,
    pub max_store_bytes: Option<u64>,
    /// When set, replaces the three percentage thresholds.
    pub disk_min_free_bytes: Option<u64>,
    /// Element 0 is the class `default`: a copy of the top-level keys, made on loading.
    pub storage_classes: Vec<StorageClass>,

    pub access: Access,
    pub security: Security,

    pub http_listen_address: HttpAddress,
    pub http_allowed_hosts: Vec<String>,
    pub metrics_max_series: usize,
    pub alert_webhook_url: Option<String>,
    pub alert_webhook_secret: Option<crate::Secret>,
    pub alert_webhook_format: WebhookFormat,
    pub thresholds: Thresholds,
}

/// The settings while a file is being read, with the keys that only feed others.
pub(crate) struct Draft {
    config: BrokerConfig,
    /// Files for controller mode have -1.
    broker_id: i64,
    fetch_from_address_server: Option<bool>,
    address_server_domain: Option<String>,
    address_server_subgroup: String,
}

impl BrokerConfig {
    /// Reads `file` over the defaults.
    pub fn load(file: Option<&Path>, overrides: &Overrides) -> Result<Loaded<Self>, ConfigError> {
        let mut report = Report::new(file);
        let mut draft = Draft::of(Self::defaults(host::home().join("store")));
        let applied = load::apply(&TABLE, file, &mut draft, &mut report);
        let name_servers = draft.take_given_name_servers(overrides, &mut report);
        draft.choose_address_server(&applied, &mut report);

        let mut config = draft.config;
        config.clamp(&applied, &mut report);
        replication::check(&mut config, draft.broker_id, &applied, &mut report);
        access::check(&mut config, &applied, &mut report);
        alerts::check(&config, &applied, &mut report);
        archive::check(&config, &applied, &mut report);
        kafka::check(&config, &applied, &mut report);
        config.security.tls.complete(&applied, &mut report);
        if applied.line("storePathCommitLog").is_none() {
            config.store_path_commit_log = vec![config.store_path_root_dir.join("commitlog")];
        }
        if applied.line("brokerName").is_none() {
            config.broker_name = host::name();
        }
        if applied.line("brokerIP1").is_none() {
            let bound = Some(config.bind_address).filter(|address| !address.is_unspecified());
            config.broker_ip1 = bound.unwrap_or_else(host::address).to_string();
        }
        config.storage_classes = storage::classes(&config, &applied.open, &mut report);
        storage::check(&config, &applied, &mut report);
        let origins = Origins { file: file.map(Path::to_owned), applied, name_servers };
        report.finish(config).map(|loaded| Loaded { origins, ..loaded })
    }

    /// A broker for one machine: loopback only, with the disk judged by free bytes.
    pub fn dev(dir: &Path, port: u16, name_server: SocketAddr) -> Self {
        Self {
            listen_port: port,
            bind_address: Ipv4Addr::LOCALHOST.into(),
            namesrv_addr: vec![name_server.to_string()],
            disk_min_free_bytes: Some(256 * MIB),
            ..Self::defaults(dir.to_owned())
        }
    }

    /// The effective values as `key=value` lines, which load again to the same values.
    pub fn print(&self, important_only: bool) -> String {
        let mut out = TABLE.print(self, important_only);
        for (key, value) in self.storage_classes.iter().skip(1).flat_map(StorageClass::values) {
            crate::table::print_line(&mut out, &key, &value);
        }
        out
    }

    /// The first class with a pattern that matches `topic`, or else `default`.
    pub fn class_for_topic(&self, topic: &str) -> &StorageClass {
        let found = self.storage_classes.iter().find(|class| class.claims(topic));
        found.unwrap_or(&self.storage_classes[0])
    }

    /// The class that a topic names in its `storage.class` attribute.
    pub fn class_named(&self, name: &str) -> Option<&StorageClass> {
        self.storage_classes.iter().find(|class| class.name == name)
    }

    /// `host:port` as it is registered with the name servers.
    pub fn advertised_addr(&self) -> String {
        host_and_port(&self.broker_ip1, self.listen_port)
    }

    /// The port from which other replicas copy. Loading makes sure that it is not 0.
    pub fn ha_port(&self) -> u16 {
        let chosen = self.replication.ha_listen_port.filter(|&port| port != 0);
        chosen.unwrap_or(self.listen_port.wrapping_add(1))
    }

    /// `host:port` as other replicas are told it.
    pub fn ha_address(&self) -> String {
        host_and_port(self.broker_ip2.as_ref().unwrap_or(&self.broker_ip1), self.ha_port())
    }

    /// The most messages that one group may have unacknowledged in one queue.
    pub fn pop_in_flight_limit(&self) -> usize {
        match self.enable_pop_message_threshold {
            true => self.pop_inflight_message_threshold,
            false => MAX_POP_IN_FLIGHT,
        }
    }

    /// The defaults that are the same on every machine.
    pub(crate) fn defaults(root: PathBuf) -> Self {
        let mut config = Self {
            listen_port: 10911,
            bind_address: Ipv4Addr::UNSPECIFIED.into(),
            broker_ip1: Ipv4Addr::LOCALHOST.to_string(),
            broker_ip2: None,
            http_listen_address: HttpAddress::Default,
            kafka: Kafka::default(),
            archive: Archive::default(),
            namesrv_addr: Vec::new(),
            namesrv_address_server: None,
            broker_name: "broker-a".into(),
            broker_cluster_name: "DefaultCluster".into(),
            broker_id: 0,
            broker_permission: 6,
            region_id: "DefaultRegion".into(),
            trace_on: true,
            register_name_server_period: 30 * SECOND,
            replication: Replication::default(),
            auto_create_topic_enable: true,
            auto_create_subscription_group: true,
            cluster_topic_enable: true,
            broker_topic_enable: true,
            long_polling_enable: true,
            notify_consumer_ids_changed_enable: true,
            short_polling_time: SECOND,
            default_topic_queue_nums: 8,
            channel_expired_timeout: 120 * SECOND,
            server_channel_max_idle_time: 120 * SECOND,
            trace_topic_enable: false,
            msg_trace_topic_name: "RMQ_SYS_TRACE_TOPIC".into(),
            store_reply_message_enable: true,
            enable_property_filter: true,
            message_delay_level: delivery::default_delay_levels(),
            timer_wheel_enable: true,
            timer_max_delay: 366 * DAY,
            recall_message_enable: true,
            reject_transaction_message: false,
            transaction_timeout: 6 * SECOND,
            transaction_check_interval: 30 * SECOND,
            transaction_check_max: 15,
            pops_by_default: false,
            default_pop_share_queue_num: -1,
            server_load_balancer_enable: true,
            enable_pop_message_threshold: false,
            pop_inflight_message_threshold: 10_000,
            init_pop_offset_by_check_msg_in_mem: true,
            priority_order_asc: true,
            store_path_commit_log: vec![root.join("commitlog")],
            store_path_root_dir: root,
            mapped_file_size_commit_log: GIB,
            flush_disk_type: FlushDiskType::Sync,
            write_mode: WriteMode::Auto,
            tuning: Tuning::default(),
            max_message_size: 4 * MIB as usize,
            message_index_enable: true,
            max_transfer_bytes_on_message_in_memory: 256 * KIB as usize,
            max_transfer_count_on_message_in_memory: 32,
            access_message_in_memory_max_ratio: 40,
            file_reserved_time: 72 * HOUR,
            delete_when: DeleteWhen::AT_FOUR,
            clean_resource_interval: 10 * SECOND,
            delete_commit_log_files_interval: Duration::from_millis(100),
            disk_max_used_space_ratio: 75,
            disk_space_clean_forcibly_ratio: storage::DEFAULT_FORCIBLY_RATIO,
            disk_space_warning_level_ratio: None,
            clean_file_forcibly_enable: None,
            broker_cores: Cores::Allowed,
            io_backend: IoBackend::Auto,
            log_count: None,
            memory_budget: None,
            max_connections: 50_000,
            max_topics: 100_000,
            max_queues: 1_000_000,
            max_groups: 100_000,
            max_deduplication_keys: 1_000_000,
            max_store_bytes: None,
            disk_min_free_bytes: None,
            storage_classes: Vec::new(),
            access: Access::default(),
            security: Security::default(),
            http_allowed_hosts: Vec::new(),
            metrics_max_series: 1000,
            alert_webhook_url: None,
            alert_webhook_secret: None,
            alert_webhook_format: WebhookFormat::Json,
            thresholds: Thresholds::default(),
        };
        config.storage_classes = vec![StorageClass::default_of(&config)];
        config
    }

    /// RocketMQ moves some values into range without a word; working files rely on that.
    fn clamp(&mut self, applied: &Applied, report: &mut Report) {
        let mut warn = |key: &str, used: u32| {
            let text = format!("{key} is out of range; using {used}, as RocketMQ does");
            report.warn(applied.line(key), text);
        };
        #[rustfmt::skip]
        let ratios = [
            ("diskMaxUsedSpaceRatio", Some(&mut self.disk_max_used_space_ratio), 10, 95),
            ("diskSpaceCleanForciblyRatio", Some(&mut self.disk_space_clean_forcibly_ratio), 30, 85),
            ("diskSpaceWarningLevelRatio", self.disk_space_warning_level_ratio.as_mut(), 35, 90),
        ];
        for (key, ratio, min, max) in ratios {
            if let Some(ratio) = ratio.filter(|ratio| !(min..=max).contains(&**ratio)) {
                *ratio = (*ratio).clamp(min, max);
                warn(key, *ratio);
            }
        }
        if self.register_name_server_period > 60 * SECOND {
            self.register_name_server_period = 60 * SECOND;
            warn("registerNameServerPeriod", 60_000);
        }
    }
}

fn host_and_port(host: &str, port: u16) -> String {
    match host.parse::<Ipv6Addr>() {
        Ok(address) => format!("[{address}]:{port}"),
        Err(_) => format!("{host}:{port}"),
    }
}

impl Draft {
    fn of(config: BrokerConfig) -> Self {
        Self {
            config,
            broker_id: 0,
            fetch_from_address_server: None,
            address_server_domain: None,
            address_server_subgroup: "nsaddr".into(),
        }
    }

    /// Takes the first of `-n`, the file and `NAMESRV_ADDR`, and names it unless it is the file.
    fn take_given_name_servers(
        &mut self,
        given: &Overrides,
        report: &mut Report,
    ) -> Option<&'static str> {
        let config = &mut self.config;
        let present = |text: &Option<String>| text.clone().filter(|t| !t.trim().is_empty());
        let outside = match (present(&given.namesrv_addr), present(&given.env_namesrv_addr)) {
            (Some(text), _) => Some(("-n", text)),
            (None, Some(text)) if config.namesrv_addr.is_empty() => Some(("NAMESRV_ADDR", text)),
            _ => None,
        };
        let (source, text) = outside?;
        match value::endpoints(&text) {
            Ok(addresses) => config.namesrv_addr = addresses,
            Err(reason) => report.error_outside_file(format!("{source}: {reason}")),
        }
        Some(source)
    }

    /// An address server counts only if no name server is given.
    fn choose_address_server(&mut self, applied: &Applied, report: &mut Report) {
        let config = &mut self.config;
        let fetch = self.fetch_from_address_server;
        let mut line = applied.line("namesrvAddressServer");
        if let (None, Some(domain)) = (line, &self.address_server_domain) {
            line = applied.line("rmqAddressServerDomain");
            let port = if domain.contains(':') { "" } else { ":8080" };
            let url = format!("http://{domain}{port}/rocketmq/{}", self.address_server_subgroup);
            match value::http_url(&url) {
                Ok(url) => config.namesrv_address_server = Some(url),
                Err(_) => {
                    let text = format!("rmqAddressServerDomain gives the invalid URL {url}");
                    return report.error(line, text + "; expected host or host:port");
                }
            }
        }
        let listed = !config.namesrv_addr.is_empty();
        if config.namesrv_address_server.is_some() && (listed || fetch == Some(false)) {
            let why = match listed {
                true => "name servers are given directly",
                false => "fetchNamesrvAddrByAddressServer is false",
            };
            report.warn(line, format!("the address server is not used: {why}"));
            config.namesrv_address_server = None;
        }
        let named_any = listed || line.is_some() || applied.line("namesrvAddr").is_some();
        if fetch == Some(true) && !named_any {
            let text = "fetchNamesrvAddrByAddressServer=true: there is no built-in address server; \
                        name yours in namesrvAddressServer, or set namesrvAddr";
            report.error(applied.line("fetchNamesrvAddrByAddressServer"), text.into());
        }
    }
}
