//! The name and the help of every metric. A name that begins with `rocketmq_` means what it does in
//! RocketMQ 5.

/// A metric's name and its help.
pub type Name = (&'static str, &'static str);

pub const BUILD_INFO: Name = ("ringmq_build_info", "Always 1, with the version");
pub const BROKER_PERMISSION: Name =
    ("rocketmq_broker_permission", "brokerPermission: 4 to read and 2 to write");
pub const REFUSALS: Name =
    ("ringmq_refusals_total", "Sends, pulls, pops and commits that were refused");
pub const SEND_TO_DLQ_MESSAGES: Name =
    ("rocketmq_send_to_dlq_messages_total", "Messages that have become dead letters");
pub const SEND_LATENCY_SECONDS: Name = (
    "ringmq_send_latency_seconds",
    "From reading a send until its answer, with any wait for the disk and the replicas",
);
pub const SYNC_LATENCY_SECONDS: Name =
    ("ringmq_sync_latency_seconds", "Syncs, and writes that include one");
pub const COMMIT_SIZE_BYTES: Name = ("ringmq_commit_size_bytes", "Group commits");
pub const MASTER: Name = ("ringmq_master", "1 on a master");
pub const TAKES_SENDS: Name = ("ringmq_takes_sends", "1 on a master that stores what it is sent");
pub const EPOCH: Name = ("ringmq_epoch", "Rises with each election, and each start of a master");
pub const DISK_HUNG: Name = ("ringmq_disk_hung", "1 while a disk of the store completes no writes");
pub const CONTROLLER_MISSING: Name = (
    "ringmq_controller_missing",
    "1 in controller mode while no controller that has a majority is heard",
);
pub const REPLICA_IN_SYNC: Name =
    ("ringmq_replica_in_sync", "1 for a slave of this master that is linked and in sync");
pub const REPLICA_LAG_BYTES: Name =
    ("ringmq_replica_lag_bytes", "How far a linked slave is behind this master");
pub const DAMAGED_RANGES: Name =
    ("ringmq_damaged_ranges", "Damaged parts of the store at which readers stop");
pub const STORAGE_SIZE_BYTES: Name = ("rocketmq_storage_size_bytes", "The store on disk");
pub const STORAGE_FLUSH_BEHIND_BYTES: Name =
    ("rocketmq_storage_flush_behind_bytes", "Written and not yet synced");
pub const STORAGE_MESSAGE_RESERVE_TIME_MILLIS: Name =
    ("rocketmq_storage_message_reserve_time_milliseconds", "The age of the oldest message");
pub const TIMING_MESSAGES: Name =
    ("rocketmq_timing_messages", "Timers, delays and retries that are not due yet");
pub const TIMER_DEQUEUE_LATENCY_MILLIS: Name = (
    "rocketmq_timer_dequeue_latency_milliseconds",
    "How long the earliest undelivered timer has been due",
);
pub const HALF_MESSAGES: Name = ("rocketmq_half_messages", "Open transactions");
pub const KAFKA_PRODUCERS: Name = (
    "ringmq_kafka_producers",
    "Idempotent producers that are remembered, counted for each partition",
);
pub const KAFKA_OPEN_TRANSACTIONS: Name = (
    "ringmq_kafka_open_transactions",
    "Kafka's transactions that are open, counted for each partition",
);
pub const KAFKA_ABORTED_TRANSACTIONS: Name = (
    "ringmq_kafka_aborted_transactions",
    "Aborted ones whose records have not expired, counted for each partition",
);
pub const DISK_USED_BYTES: Name =
    ("ringmq_disk_used_bytes", "Used bytes of a file system that holds some of the store");
pub const DISK_FREE_BYTES: Name = (
    "ringmq_disk_free_bytes",
    "Bytes that the broker can still use on a file system that holds some of the store",
);
pub const ARCHIVE_SIZE_BYTES: Name = ("ringmq_archive_size_bytes", "The objects in the archive");
pub const ARCHIVE_PENDING_BYTES: Name =
    ("ringmq_archive_pending_bytes", "Bytes of the logs that are due to be copied to the archive");
pub const ARCHIVE_COMPACTED_BYTES: Name =
    ("ringmq_archive_compacted_bytes_total", "Bytes that compaction has read");
pub const ARCHIVE_READ_BYTES: Name =
    ("ringmq_archive_read_bytes_total", "Bytes that readers have fetched from the archive");
pub const ARCHIVE_FAILING: Name =
    ("ringmq_archive_failing", "1 while the archive cannot be written or read");
pub const THREAD_BUSY_SECONDS: Name =
    ("ringmq_thread_busy_seconds_total", "The CPU time of a data thread");
pub const MESSAGES_IN: Name = ("rocketmq_messages_in_total", "Messages stored");
pub const THROUGHPUT_IN: Name = ("rocketmq_throughput_in_total", "Bytes of the messages stored");
pub const MESSAGES_OUT: Name = ("rocketmq_messages_out_total", "Messages delivered");
pub const THROUGHPUT_OUT: Name =
    ("rocketmq_throughput_out_total", "Bytes of the messages delivered");
pub const CONSUMER_CONNECTIONS: Name = ("rocketmq_consumer_connections", "A group's members");
pub const GROUP_CONFLICTS: Name = (
    "ringmq_group_conflicts",
    "Groups whose members differ in their subscriptions, or share an id",
);
pub const DEAD_LETTERS: Name =
    ("ringmq_dead_letters", "A group's dead letters that have not been resent");
pub const CONSUMER_LAG_MESSAGES: Name =
    ("rocketmq_consumer_lag_messages", "Messages that a group has not consumed");
pub const CONSUMER_INFLIGHT_MESSAGES: Name =
    ("rocketmq_consumer_inflight_messages", "Messages delivered to a group, and not yet committed");
pub const CONSUMER_READY_MESSAGES: Name =
    ("rocketmq_consumer_ready_messages", "Messages that wait to be delivered to a group");
pub const CONSUMER_LAG_LATENCY_MILLIS: Name = (
    "rocketmq_consumer_lag_latency_milliseconds",
    "The age of the oldest message that a group has not consumed",
);
pub const CONSUMER_STALLED_SECONDS: Name = (
    "ringmq_consumer_stalled_seconds",
    "The longest that a queue has had unconsumed messages, and no progress",
);
pub const QUOTA_LIMIT: Name =
    ("ringmq_quota_limit", "A quota on this broker; those of traffic are for each second");
pub const QUOTA_USED: Name =
    ("ringmq_quota_used", "What is in use of a quota; traffic is over the last five seconds");
pub const QUOTA_SLOWED: Name =
    ("ringmq_quota_slowed_total", "Times that a request has waited for a quota");
pub const QUOTA_REFUSED: Name =
    ("ringmq_quota_refused_total", "Requests refused for a rate, a backlog or connections");

/// The metrics that copy one of the broker's counters: the counter, the metric's name and its help.
pub const COUNTERS: [(&str, &str, &str); 16] = [
    ("topics", "rocketmq_topic_number", "Topics, with the internal ones"),
    ("consumerGroups", "rocketmq_consumer_group_number", "Consumer groups, with the internal ones"),
    ("producers", "rocketmq_producer_connections", "Producers that have sent a heartbeat"),
    ("connections", "ringmq_connections", "Open connections of clients"),
    ("threadsOnEpoll", "ringmq_threads_on_epoll", "Data threads that have no io_uring"),
    (
        "heldDelivered",
        "ringmq_held_delivered_total",
        "Timers, retries and committed transactions that have joined their queues",
    ),
    (
        "heldDamaged",
        "ringmq_held_damaged_total",
        "Timers, retries and transactions that could not be read back",
    ),
    (
        "transactionsGivenUp",
        "ringmq_transactions_given_up_total",
        "Transactions that no producer decided",
    ),
    (
        "deletedUnread",
        "ringmq_deleted_unread_total",
        "Messages that retention took before a group had read them",
    ),
    (
        "duplicatesSuppressed",
        "ringmq_duplicates_suppressed_total",
        "Repeated messages that were not stored again",
    ),
    (
        "backpressureStalls",
        "ringmq_backpressure_stalls_total",
        "Times that a connection was left unread for lack of memory",
    ),
    ("connectionsRefused", "ringmq_connections_refused_total", "Connections closed at the limit"),
    ("malformedFrames", "ringmq_malformed_frames_total", "Connections closed for a bad frame"),
    ("coldReads", "ringmq_cold_reads_total", "Reads that had to wait for the disk"),
    ("pullSendfileBytes", "ringmq_sendfile_bytes_total", "Bytes delivered without a copy"),
    (
        "hopsBetweenThreads",
        "ringmq_thread_hops_total",
        "Requests and answers passed between data threads",
    ),
];
