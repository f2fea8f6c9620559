//! The broker's keys that take effect.

use std::path::PathBuf;
use std::time::Duration;

use super::storage::{CLASS_PREFIX, DISK_BYTES};
use super::{
    BrokerConfig as Config, Draft, access, alerts, archive, delivery, ignored, kafka, replication,
    tuning, unsupported,
};
use crate::table::{Key, Section, Table, field};
use crate::value::{self, GIB, HOUR, MIB, MILLISECOND, Parsed, SECOND, TIB};
use crate::{security, tls};

pub(crate) static TABLE: Table<Config, Draft> = Table {
    sections: &[
        Section { title: "Identity and addresses", keys: IDENTITY },
        Section { title: "Kafka", keys: kafka::KEYS },
        Section { title: "Name servers", keys: NAME_SERVERS },
        Section { title: "Replication", keys: replication::REPLICAS },
        Section { title: "Automatic failover", keys: replication::FAILOVER },
        Section { title: "Topics and clients", keys: CLIENTS },
        Section { title: "Delays, timers and transactions", keys: delivery::TIMERS },
        Section { title: "POP and priority", keys: delivery::POP },
        Section { title: "Store", keys: STORE },
        Section { title: "Flushing, the page cache and polling", keys: tuning::LIVE },
        Section { title: "Retention and disk space", keys: RETENTION },
        Section { title: "The archive", keys: archive::KEYS },
        Section { title: "Threads, memory and limits", keys: RESOURCES },
        Section { title: "Access control", keys: access::KEYS },
        Section {
            title: "Networks, the cluster secret and the audit log",
            keys: security::keys!(),
        },
        Section { title: "TLS", keys: tls::keys!() },
        Section { title: "HTTP, metrics and alerts", keys: alerts::OUTLETS },
        Section { title: "Thresholds of alerts", keys: alerts::THRESHOLDS },
    ],
    aliases: &[
        ("mapedFileSizeCommitLog", "mappedFileSizeCommitLog"),
        ("mapedFileSizeConsumeQueue", "mappedFileSizeConsumeQueue"),
        ("haSlaveFallbehindMax", "haMaxGapNotInSync"),
        tls::ALIAS,
    ],
    open_prefixes: &[CLASS_PREFIX],
    refused: &[unsupported::REFUSED, tls::REFUSED],
    missing: &[unsupported::MISSING],
    ignored: &[ignored::IGNORED, crate::netty::IGNORED, tls::IGNORED],
};

const IDENTITY: &[Key<Config, Draft>] = &[
    field!("brokerClusterName", broker_cluster_name: value::name,
        "The cluster that the broker joins.")
    .important(),
    field!("brokerName", broker_name: value::name,
        "The broker's name in routes. Each master needs its own, which its replicas share.")
    .important()
    .default_note("the host name"),
    Key::<Config, Draft>::new(
        "brokerId",
        "0 for a master. Each of its slaves needs its own, from 1. Ignored in controller mode.",
        |draft, text| value::number(text, i64::MIN..=i64::MAX).map(|id| draft.broker_id = id),
        |config| config.broker_id.to_string(),
    )
    .important(),
    field!("bindAddress", bind_address: value::ip_address,
        "The address to listen on.")
    .important(),
    field!("listenPort", listen_port: number(3..=u16::MAX),
        "The port for clients. The broker also listens on the VIP port, 2 below it.")
    .important(),
    field!("brokerIP1", broker_ip1: value::advertised_host,
        "The address or host name that clients are told to connect to. Set it behind NAT and \
         in containers. A local address is chosen from the interfaces that are up and are not \
         bridges or tunnels: IPv4 before IPv6, public before private.")
    .important()
    .default_note("`bindAddress` if specific, else a local address"),
    field!("brokerPermission", broker_permission: number(0..=7),
        "The sum of 4 (read), 2 (write) and 1 (inherit)."),
    field!("regionId", region_id: value::name,
        "The region that producers are told, for message traces."),
    field!("traceOn", trace_on: boolean,
        "Tells clients whether to record message traces."),
];

const NAME_SERVERS: &[Key<Config, Draft>] = &[
    field!("namesrvAddr", namesrv_addr: value::endpoints, |list: &Vec<String>| list.join(";"),
        "`host:port` of each name server, with `;` between.")
    .important(),
    field!("namesrvAddressServer", namesrv_address_server: |v| value::http_url(v).map(Some),
        |url: &Option<String>| value::show_optional(url.as_ref()),
        "An `http://` URL that answers with such a list.")
    .own()
    .free_text(),
    Key::<Config, Draft>::new(
        "fetchNamesrvAddrByAddressServer",
        "`false` turns the address server off. `true` needs some source of name servers.",
        |draft, text| value::boolean(text).map(|on| draft.fetch_from_address_server = Some(on)),
        |config| value::show_optional(config.namesrv_address_server.as_ref().map(|_| true)),
    )
    .default_note("`true` if one is named"),
    Key::<Config, Draft>::new(
        "rmqAddressServerDomain",
        "Another way to name the address server: `http://DOMAIN:8080/rocketmq/SUBGROUP`. \
         The domain may carry its own port.",
        |draft, text| value::name(text).map(|name| draft.address_server_domain = Some(name)),
        |_| String::new(),
    ),
    Key::<Config, Draft>::new(
        "rmqAddressServerSubGroup",
        "The last part of the URL that `rmqAddressServerDomain` makes.",
        |draft, text| value::name(text).map(|name| draft.address_server_subgroup = name),
        |_| String::new(),
    )
    .default_note("`nsaddr`"),
    field!("registerNameServerPeriod",
        register_name_server_period: duration(MILLISECOND, Duration::from_millis(100)),
        "Milliseconds between registrations, from 100. More than 60000 counts as 60000."),
];

const CLIENTS: &[Key<Config, Draft>] = &[
    field!("autoCreateTopicEnable", auto_create_topic_enable: boolean,
        "Creates a topic on the first send to it.")
    .important(),
    field!("defaultTopicQueueNums", default_topic_queue_nums: number(1..=65_536),
        "The most queues that such a topic gets. Producers ask for 4 unless told otherwise."),
    field!("autoCreateSubscriptionGroup", auto_create_subscription_group: boolean,
        "Creates a consumer group on first use.")
    .important(),
    field!("clusterTopicEnable", cluster_topic_enable: boolean,
        "Opens the topic named after the cluster for reading and writing."),
    field!("brokerTopicEnable", broker_topic_enable: boolean,
        "Opens the topic named after the broker for reading and writing."),
    field!("traceTopicEnable", trace_topic_enable: boolean,
        "Creates the topic to which clients send message traces."),
    field!("msgTraceTopicName", msg_trace_topic_name: value::topic, "The name of that topic."),
    field!("storeReplyMessageEnable", store_reply_message_enable: boolean,
        "Stores each reply to a request, besides passing it to the producer that waits for it."),
    field!("enablePropertyFilter", enable_property_filter: boolean,
        "Lets consumers filter with SQL92. Off by default in RocketMQ."),
    field!("maxMessageSize", max_message_size: size(1..=15 * MIB),
        "The largest body, or whole batch, in bytes. At most 15MiB."),
    field!("longPollingEnable", long_polling_enable: boolean,
        "Holds an empty pull for as long as the consumer asks."),
    field!("shortPollingTimeMills", short_polling_time: duration(MILLISECOND, Duration::ZERO),
        "Milliseconds to hold an empty pull when long polling is off."),
    field!("maxTransferBytesOnMessageInMemory",
        max_transfer_bytes_on_message_in_memory: size(1..=15 * MIB),
        "The most bytes in one pull's answer, which always has room for one message. \
         At most 15MiB."),
    field!("maxTransferCountOnMessageInMemory",
        max_transfer_count_on_message_in_memory: number(1..=i32::MAX as usize),
        "The most messages in one pull's answer."),
    field!("accessMessageInMemoryMaxRatio", access_message_in_memory_max_ratio: value::percent,
        "The newest messages count as recent up to this percentage of the machine's memory. \
         A new group starts from the first message of a queue whose messages are all recent."),
    field!("notifyConsumerIdsChangedEnable", notify_consumer_ids_changed_enable: boolean,
        "Tells a group's members to rebalance as soon as one joins or leaves."),
    field!("channelExpiredTimeout", channel_expired_timeout: duration(MILLISECOND, MILLISECOND),
        "Milliseconds without a heartbeat after which a client leaves its groups."),
    field!("serverChannelMaxIdleTimeSeconds",
        server_channel_max_idle_time: duration(SECOND, Duration::ZERO),
        "Seconds of silence after which a connection is closed. 0 means never."),
];

const STORE: &[Key<Config, Draft>] = &[
    field!("storePathRootDir", store_path_root_dir: root_folder,
        |path: &PathBuf| path.display().to_string(),
        "The store's folder. A relative path starts at the working directory.")
    .important()
    .free_text()
    .default_note("`store` in the home folder"),
    field!("storePathCommitLog", store_path_commit_log: log_folders,
        |list: &Vec<PathBuf>| value::show_list(list.iter().map(|path| path.display()), ","),
        "Folders for the logs, with commas between. Name one on each disk to spread the load.")
    .important()
    .free_text()
    .default_note("`commitlog` in the store's folder"),
    field!("flushDiskType", flush_disk_type: str::parse,
        "`SYNC_FLUSH` acknowledges after the sync, which survives a power cut. `ASYNC_FLUSH` \
         acknowledges once the kernel has the write, which survives only `kill -9`.")
    .important(),
    field!("commitLogWriteMode", write_mode: str::parse,
        "`direct` writes past the page cache, on ext4 and XFS, and `buffered` through it. `auto` \
         writes large group commits directly, unless a disk spins or readers lag beyond \
         `tailCacheBytes`.")
    .own(),
    field!("mappedFileSizeCommitLog", mapped_file_size_commit_log: size(MIB..=2 * GIB),
        "The largest segment size, from 1MiB to 2GiB. A log starts with 16MiB segments and \
         grows them fourfold up to this. Also read as `mapedFileSizeCommitLog`."),
    field!("logCount", log_count: |v| value::number(v, 1..=256).map(Some),
        |count: &Option<u16>| value::show_optional(*count),
        "Logs for each storage class, from 1 to 256. One thread writes each log.")
    .own()
    .default_note("the thread count when the class is created; fewer if space is short, or for spinning disks under `brokerCores=auto`"),
    field!("messageIndexEnable", message_index_enable: boolean,
        "Indexes messages for look-up by key and by unique id."),
];

const RETENTION: &[Key<Config, Draft>] = &[
    field!("fileReservedTime", file_reserved_time: duration(HOUR, Duration::ZERO),
        "Hours after which a segment expires, whether or not it has been read. The time that \
         the broker is stopped does not count.")
    .important(),
    field!("deleteWhen", delete_when: str::parse,
        "The local hours in which expired segments are deleted: `04`, `04;16`, or `*` for any.")
    .important(),
    field!("cleanResourceInterval", clean_resource_interval: duration(MILLISECOND, MILLISECOND),
        "Milliseconds between checks of retention and disk space."),
    field!("deleteCommitLogFilesInterval",
        delete_commit_log_files_interval: duration(MILLISECOND, Duration::ZERO),
        "Milliseconds to pause after each GiB deleted."),
    field!("diskMaxUsedSpaceRatio", disk_max_used_space_ratio: value::percent,
        "Above this percentage of the disk, expired segments are deleted at any hour. \
         Kept within 10 to 95."),
    field!("diskSpaceCleanForciblyRatio", disk_space_clean_forcibly_ratio: value::percent,
        "Refused sends resume at this percentage. With `cleanFileForciblyEnable=true`, unexpired \
         segments are deleted above it, those nearest to expiry first. Kept within 30 to 85."),
    field!("diskSpaceWarningLevelRatio",
        disk_space_warning_level_ratio: |v| value::optional(v, value::percent),
        |percent: &Option<u32>| value::show_optional(*percent),
        "Above this percentage, sends are refused. Kept within 35 to 90.")
    .default_note("90, but never while 64 GiB are free"),
    field!("cleanFileForciblyEnable",
        clean_file_forcibly_enable: |v| value::optional(v, value::boolean),
        |forcible: &Option<bool>| value::show_optional(*forcible),
        "`true` deletes unexpired messages when the disk fills, read or not. `false` never \
         deletes them, even for `maxStoreBytes`; sends are refused instead.")
    .default_note("only for `maxStoreBytes` and a class's `maxBytes`"),
    field!("maxStoreBytes", max_store_bytes: disk_bytes, show_optional_size,
        "Beyond this size the oldest segments are deleted, or sends are refused if \
         `cleanFileForciblyEnable=false`. At least three of the smallest segments for each log.")
    .own(),
    field!("diskMinFreeBytes", disk_min_free_bytes: disk_bytes, show_optional_size,
        "Replaces the three percentages. Sends are refused below this much free space, and \
         expired segments go below 3 times as much. With `cleanFileForciblyEnable=true`, the \
         oldest go below 1.5 times.")
    .own(),
];

const RESOURCES: &[Key<Config, Draft>] = &[
    field!("brokerCores", broker_cores: str::parse,
        "The CPUs to run on, such as `0-3,8`: one thread for each entry. A CPU that is listed \
         twice gets two. `auto` takes cores near the network card and the disks, and leaves some \
         for the system, as `ringmq tune check` shows.")
    .own()
    .important()
    .default_note("every allowed CPU, or as many as the cgroup's quota pays for"),
    field!("ioBackend", io_backend: str::parse,
        "`uring`, `epoll`, or `auto` for io_uring where the kernel gives it and otherwise epoll.")
    .own(),
    field!("memoryBudget", memory_budget: |v| value::size(v, 32 * MIB..=TIB).map(Some),
        |bytes: &Option<usize>| show_optional_size(&bytes.map(|bytes| bytes as u64)),
        "Memory for the requests and responses in progress. At least 32MiB.")
    .own()
    .default_note("`256MiB`, or a quarter of the cgroup's limit if that is less"),
    field!("maxConnections", max_connections: number(1..=10_000_000),
        "The most open connections.")
    .own(),
    field!("maxTopics", max_topics: number(1..=10_000_000), "The most topics.").own(),
    field!("maxQueues", max_queues: number(1..=100_000_000),
        "The most queues, over all topics.")
    .own(),
    field!("maxGroups", max_groups: number(1..=10_000_000), "The most consumer groups.").own(),
    field!("maxDeduplicationKeys", max_deduplication_keys: number(1..=100_000_000),
        "The unique keys that each thread remembers for topics with a `dedup.window`, at about \
         120 bytes each. Past it the oldest are forgotten early, and counted.")
    .own(),
];

/// By default it starts the list of `storePathCommitLog`, which a comma would split.
fn root_folder(text: &str) -> Parsed<PathBuf> {
    if text.contains(',') {
        return Err("expected one folder, with no comma; list several in storePathCommitLog".into());
    }
    value::path(text)
}

fn log_folders(text: &str) -> Parsed<Vec<PathBuf>> {
    const MAX: usize = 256;
    let folders = value::list(text, &[','], value::path)?;
    if folders.len() > MAX {
        return Err(format!("expected at most {MAX} folders"));
    }
    if (1..folders.len()).any(|index| folders[..index].contains(&folders[index])) {
        return Err("a folder is listed twice".into());
    }
    Ok(folders)
}

fn disk_bytes(text: &str) -> Parsed<Option<u64>> {
    value::size(text, DISK_BYTES).map(Some)
}

fn show_optional_size(bytes: &Option<u64>) -> String {
    value::show_optional(bytes.map(value::show_size))
}
