//! Request and response codes, under the names that RocketMQ's logs and documents use.
//!
//! The audit log prints the requests' names, so none of them may change.

/// Declares the codes, and a list of them.
macro_rules! listed {
    ($($(#[$doc:meta])* pub const $name:ident: i32 = $code:literal;)*) => {
        $($(#[$doc])* pub const $name: i32 = $code;)*

        /// Every code that ringmq knows, with its name.
        pub const ALL: &[(i32, &str)] = &[$(($code, stringify!($name)),)*];
    };
}

pub mod request {
    pub fn name(code: i32) -> Option<&'static str> {
        ALL.iter().find(|known| known.0 == code).map(|known| known.1)
    }

    listed! {
        pub const SEND_MESSAGE: i32 = 10;
        pub const PULL_MESSAGE: i32 = 11;
        pub const QUERY_MESSAGE: i32 = 12;
        pub const QUERY_CONSUMER_OFFSET: i32 = 14;
        pub const UPDATE_CONSUMER_OFFSET: i32 = 15;
        pub const UPDATE_AND_CREATE_TOPIC: i32 = 17;
        pub const UPDATE_AND_CREATE_TOPIC_LIST: i32 = 18;
        pub const GET_ALL_TOPIC_CONFIG: i32 = 21;
        pub const UPDATE_BROKER_CONFIG: i32 = 25;
        pub const GET_BROKER_CONFIG: i32 = 26;
        pub const GET_BROKER_RUNTIME_INFO: i32 = 28;
        pub const SEARCH_OFFSET_BY_TIMESTAMP: i32 = 29;
        pub const GET_MAX_OFFSET: i32 = 30;
        pub const GET_MIN_OFFSET: i32 = 31;
        pub const GET_EARLIEST_MSG_STORETIME: i32 = 32;
        pub const VIEW_MESSAGE_BY_ID: i32 = 33;
        pub const HEART_BEAT: i32 = 34;
        pub const UNREGISTER_CLIENT: i32 = 35;
        pub const CONSUMER_SEND_MSG_BACK: i32 = 36;
        pub const END_TRANSACTION: i32 = 37;
        pub const GET_CONSUMER_LIST_BY_GROUP: i32 = 38;
        pub const CHECK_TRANSACTION_STATE: i32 = 39;
        pub const NOTIFY_CONSUMER_IDS_CHANGED: i32 = 40;
        pub const LOCK_BATCH_MQ: i32 = 41;
        pub const UNLOCK_BATCH_MQ: i32 = 42;
        pub const GET_ALL_CONSUMER_OFFSET: i32 = 43;
        pub const CHECK_CLIENT_CONFIG: i32 = 46;
        pub const PUT_KV_CONFIG: i32 = 100;
        pub const GET_KV_CONFIG: i32 = 101;
        pub const DELETE_KV_CONFIG: i32 = 102;
        pub const REGISTER_BROKER: i32 = 103;
        pub const UNREGISTER_BROKER: i32 = 104;
        pub const GET_ROUTEINFO_BY_TOPIC: i32 = 105;
        pub const GET_BROKER_CLUSTER_INFO: i32 = 106;
        pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP: i32 = 200;
        pub const GET_ALL_SUBSCRIPTIONGROUP_CONFIG: i32 = 201;
        pub const GET_TOPIC_STATS_INFO: i32 = 202;
        pub const GET_CONSUMER_CONNECTION_LIST: i32 = 203;
        pub const GET_PRODUCER_CONNECTION_LIST: i32 = 204;
        pub const WIPE_WRITE_PERM_OF_BROKER: i32 = 205;
        pub const GET_ALL_TOPIC_LIST_FROM_NAMESERVER: i32 = 206;
        pub const DELETE_SUBSCRIPTIONGROUP: i32 = 207;
        pub const GET_CONSUME_STATS: i32 = 208;
        pub const DELETE_TOPIC_IN_BROKER: i32 = 215;
        pub const DELETE_TOPIC_IN_NAMESRV: i32 = 216;
        pub const REGISTER_TOPIC_IN_NAMESRV: i32 = 217;
        pub const GET_KVLIST_BY_NAMESPACE: i32 = 219;
        pub const RESET_CONSUMER_CLIENT_OFFSET: i32 = 220;
        pub const GET_CONSUMER_STATUS_FROM_CLIENT: i32 = 221;
        pub const INVOKE_BROKER_TO_RESET_OFFSET: i32 = 222;
        pub const INVOKE_BROKER_TO_GET_CONSUMER_STATUS: i32 = 223;
        pub const GET_TOPICS_BY_CLUSTER: i32 = 224;
        pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST: i32 = 225;
        pub const QUERY_TOPIC_CONSUME_BY_WHO: i32 = 300;
        pub const QUERY_CONSUME_TIME_SPAN: i32 = 303;
        pub const GET_SYSTEM_TOPIC_LIST_FROM_NS: i32 = 304;
        pub const GET_SYSTEM_TOPIC_LIST_FROM_BROKER: i32 = 305;
        pub const CLEAN_EXPIRED_CONSUMEQUEUE: i32 = 306;
        pub const GET_CONSUMER_RUNNING_INFO: i32 = 307;
        pub const CONSUME_MESSAGE_DIRECTLY: i32 = 309;
        pub const SEND_MESSAGE_V2: i32 = 310;
        pub const GET_UNIT_TOPIC_LIST: i32 = 311;
        pub const GET_HAS_UNIT_SUB_TOPIC_LIST: i32 = 312;
        pub const GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST: i32 = 313;
        pub const VIEW_BROKER_STATS_DATA: i32 = 315;
        pub const CLEAN_UNUSED_TOPIC: i32 = 316;
        pub const GET_BROKER_CONSUME_STATS: i32 = 317;
        pub const UPDATE_NAMESRV_CONFIG: i32 = 318;
        pub const GET_NAMESRV_CONFIG: i32 = 319;
        pub const SEND_BATCH_MESSAGE: i32 = 320;
        pub const QUERY_CONSUME_QUEUE: i32 = 321;
        pub const QUERY_DATA_VERSION: i32 = 322;
        pub const SEND_REPLY_MESSAGE: i32 = 324;
        pub const SEND_REPLY_MESSAGE_V2: i32 = 325;
        pub const PUSH_REPLY_MESSAGE_TO_CLIENT: i32 = 326;
        pub const ADD_WRITE_PERM_OF_BROKER: i32 = 327;
        pub const GET_ALL_PRODUCER_INFO: i32 = 328;
        pub const DELETE_EXPIRED_COMMITLOG: i32 = 329;
        pub const QUERY_TOPICS_BY_CONSUMER: i32 = 343;
        pub const QUERY_SUBSCRIPTION_BY_CONSUMER: i32 = 345;
        pub const GET_TOPIC_CONFIG: i32 = 351;
        pub const GET_SUBSCRIPTIONGROUP_CONFIG: i32 = 352;
        pub const LITE_PULL_MESSAGE: i32 = 361;
        pub const RECALL_MESSAGE: i32 = 370;
        pub const QUERY_ASSIGNMENT: i32 = 400;
        pub const SET_MESSAGE_REQUEST_MODE: i32 = 401;
        pub const GET_ALL_MESSAGE_REQUEST_MODE: i32 = 402;
        pub const GET_BROKER_MEMBER_GROUP: i32 = 901;
        pub const BROKER_HEARTBEAT: i32 = 904;
        pub const GET_BROKER_HA_STATUS: i32 = 907;
        pub const AUTH_CREATE_USER: i32 = 3001;
        pub const AUTH_UPDATE_USER: i32 = 3002;
        pub const AUTH_DELETE_USER: i32 = 3003;
        pub const AUTH_GET_USER: i32 = 3004;
        pub const AUTH_LIST_USER: i32 = 3005;
        pub const AUTH_CREATE_ACL: i32 = 3006;
        pub const AUTH_UPDATE_ACL: i32 = 3007;
        pub const AUTH_DELETE_ACL: i32 = 3008;
        pub const AUTH_GET_ACL: i32 = 3009;
        pub const AUTH_LIST_ACL: i32 = 3010;
        /// ringmq's own. `group` gets the dead letter at the physical `offset` once more. With
        /// `onlyIfWaiting`, not if it was resent before; the answer says whether it `isSent`.
        pub const RESEND_DEAD_LETTER: i32 = 9001;
        /// ringmq's own. The answer's body is a `ReplicaReport`.
        pub const GET_REPLICA_REPORT: i32 = 9002;
        /// ringmq's own. The broker becomes master. With `force`, whatever that may lose.
        pub const PROMOTE: i32 = 9003;
        /// ringmq's own. The master passes the lead `to` the replica with this address, or to any.
        pub const HAND_OVER: i32 = 9004;
        /// ringmq's own. The answer's body is `BrokerStats`, with so many seconds of `history`.
        pub const GET_VITALS: i32 = 9005;
        /// ringmq's own. A `Page` of `TopicStats`: of one `topic`, of the retry topics
        /// `poppedBeside` one, or of those `after` a name.
        pub const GET_TOPIC_FIGURES: i32 = 9006;
        /// ringmq's own. A `Page` of `GroupStats`: of one `group`, of those that read a `topic`, or
        /// of those `after` a name.
        pub const GET_GROUP_FIGURES: i32 = 9007;
        /// ringmq's own. Every `Setting`, with where its value comes from.
        pub const GET_SETTINGS: i32 = 9008;
        /// ringmq's own. The body is a `QuotaChange`. With `create`, it may make a tenant.
        pub const SET_QUOTA: i32 = 9009;
        /// ringmq's own. The `tenant` goes, with its quotas.
        pub const DELETE_TENANT: i32 = 9010;
        /// ringmq's own. The answer lists the `Usage` of each tenant, and of all else with a quota.
        pub const GET_USAGE: i32 = 9011;
        /// ringmq's own, from a name server. The body is a frame from the address `client`, and the
        /// answer is the `Voucher` of whoever signed that.
        pub const VOUCH: i32 = 9012;
        /// ringmq's own. Readers pass over each `DamagedRange` that the body lists.
        pub const GIVE_UP_DAMAGE: i32 = 9020;
        /// ringmq's own. The answer lists a `DamageReport` for each range at which readers stop.
        pub const GET_DAMAGE: i32 = 9021;
        /// ringmq's own. The answer lists a `HeldCount` for each queue of a `topic`, or
        /// without one a single count of all topics.
        pub const COUNT_HELD_MESSAGES: i32 = 9030;
        /// ringmq's own. The timer or half message that a `topic` holds back: the one with this
        /// `id`, or at this physical `offset`. A timer's answer says when it is `due`.
        pub const FIND_HELD_MESSAGE: i32 = 9031;
        /// ringmq's own. The `MessageProgress` of a `group` at an `offset` of a queue.
        pub const GET_MESSAGE_PROGRESS: i32 = 9032;
        /// ringmq's own. The ranges of offsets that have been resent, among the dead letters of a
        /// `group` in one `queueId`.
        pub const GET_RESENT_LETTERS: i32 = 9033;
        /// ringmq's own. A `CatalogPage` of the cluster catalog: with one `topic`, or with the rows
        /// `after` a key.
        pub const GET_CLUSTER_CATALOG: i32 = 9040;
        /// ringmq's own. The body is a `CatalogRepair`.
        pub const REPAIR_CLUSTER_CATALOG: i32 = 9041;
        /// ringmq's own. The `topic` goes from every broker group, also from those that are down.
        pub const DELETE_TOPIC_IN_CLUSTER: i32 = 9042;
        /// ringmq's own, between brokers. The body goes to a `method`, which may be only for the
        /// master of a `brokerName`.
        pub const CALL_BROKER: i32 = 9043;
        /// ringmq's own. The `TopicStorage` of a `topic`, which has sizes only `withBytes`.
        pub const GET_TOPIC_STORAGE: i32 = 9050;
        /// ringmq's own. The body maps queue ids of a `topic` to offsets, before which all goes.
        pub const PURGE_TOPIC: i32 = 9051;
        /// ringmq's own, to a controller: a `ReplicaHeartbeat`, answered by a `HeartbeatResponse`.
        pub const PULSE: i32 = 9100;
        /// ringmq's own, between controllers.
        pub const CONTROLLER_RAFT: i32 = 9101;
        /// ringmq's own, to a controller: its role and, with `groups`, its sync state sets.
        pub const GET_CONTROLLER_REPORT: i32 = 9102;
        /// ringmq's own, to the leading controller: an operator's `Instruction`.
        pub const INSTRUCT_CONTROLLER: i32 = 9103;
        pub const POP_MESSAGE: i32 = 200_050;
        pub const ACK_MESSAGE: i32 = 200_051;
        pub const CHANGE_MESSAGE_INVISIBLETIME: i32 = 200_053;
        pub const BATCH_ACK_MESSAGE: i32 = 200_151;
    }
}

pub mod response {
    pub const SUCCESS: i32 = 0;
    pub const SYSTEM_ERROR: i32 = 1;
    pub const SYSTEM_BUSY: i32 = 2;
    pub const REQUEST_CODE_NOT_SUPPORTED: i32 = 3;
    pub const FLUSH_DISK_TIMEOUT: i32 = 10;
    pub const SLAVE_NOT_AVAILABLE: i32 = 11;
    pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
    pub const MESSAGE_ILLEGAL: i32 = 13;
    pub const SERVICE_NOT_AVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const TOPIC_NOT_EXIST: i32 = 17;
    pub const PULL_NOT_FOUND: i32 = 19;
    pub const PULL_RETRY_IMMEDIATELY: i32 = 20;
    pub const PULL_OFFSET_MOVED: i32 = 21;
    pub const QUERY_NOT_FOUND: i32 = 22;
    pub const SUBSCRIPTION_PARSE_FAILED: i32 = 23;
    pub const SUBSCRIPTION_NOT_EXIST: i32 = 24;
    pub const SUBSCRIPTION_NOT_LATEST: i32 = 25;
    pub const SUBSCRIPTION_GROUP_NOT_EXIST: i32 = 26;
    pub const INVALID_PARAMETER: i32 = 29;
    pub const CONSUMER_NOT_ONLINE: i32 = 206;
    pub const CONSUME_MSG_TIMEOUT: i32 = 207;
    pub const NO_MESSAGE: i32 = 208;
    pub const POLLING_TIMEOUT: i32 = 210;
    pub const FLOW_CONTROL: i32 = 215;
    pub const ILLEGAL_OPERATION: i32 = 604;
    pub const GO_AWAY: i32 = 1500;
}
