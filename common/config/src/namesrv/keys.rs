//! The name server's keys.

use std::path::PathBuf;
use std::time::Duration;

use super::{ControllerPeer, Draft, NamesrvConfig as Config, controller};
use crate::table::{Ignored, Key, Missing, Section, Table, field};
use crate::value::{self, MILLISECOND, SECOND};
use crate::{netty, security, tls};

pub(crate) static TABLE: Table<Config, Draft> = Table {
    sections: &[
        Section { title: "Name server keys", keys: KEYS },
        Section { title: "Controller keys", keys: CONTROLLER_KEYS },
        Section {
            title: "A name server's networks, secret and audit log",
            keys: security::keys!(),
        },
        Section { title: "A name server's TLS", keys: tls::keys!() },
    ],
    aliases: &[tls::ALIAS],
    open_prefixes: &[],
    refused: &[tls::REFUSED],
    missing: &[MISSING],
    ignored: &[IGNORED, netty::IGNORED, tls::IGNORED],
};

const KEYS: &[Key<Config, Draft>] = &[
    field!("bindAddress", bind_address: value::ip_address, "The address to listen on.").important(),
    field!("listenPort", listen_port: number(0..=u16::MAX),
        "The port for clients and brokers. 0 takes any free one.")
    .important(),
    field!("brokerChannelExpiredTime",
        broker_channel_expired_time: duration(MILLISECOND, MILLISECOND),
        "Milliseconds of silence after which a broker's routes are dropped. \
         A closed connection drops them at once.")
    .own(),
    field!("scanNotActiveBrokerInterval",
        scan_not_active_broker_interval: duration(MILLISECOND, MILLISECOND),
        "Milliseconds between checks for silent brokers."),
    field!("serverChannelMaxIdleTimeSeconds",
        server_channel_max_idle_time: duration(SECOND, Duration::ZERO),
        "Seconds of silence after which a connection is closed. 0 means never."),
    field!("maxConnections", max_connections: number(1..=10_000_000),
        "The most open connections.")
    .own(),
    field!("kvConfigPath", kv_config_path: value::path,
        |path: &PathBuf| path.display().to_string(),
        "The file that holds the key-value settings.")
    .important()
    .free_text()
    .default_note("`namesrv/kvConfig.json` in the home folder"),
    field!("orderMessageEnable", order_message_enable: boolean,
        "Adds a topic's `ORDER_TOPIC_CONFIG` setting to its route."),
    field!("httpListenAddress",
        http_listen_address: |v: &str| v.parse().map(|it: crate::HttpAddress| it.address()),
        |address: &Option<std::net::SocketAddr>| value::show_optional(*address),
        "The IP address and port for `/rocketmq/nsaddr` and `/healthz`. Clients look on port 8080.")
    .own(),
    field!("namesrvAddr", namesrv_addr: value::endpoints, |list: &Vec<String>| list.join(";"),
        "The name servers that `/rocketmq/nsaddr` lists, with `;` between.")
    .own()
    .default_note("this one, at the address that it was asked on"),
];

const CONTROLLER_KEYS: &[Key<Config, Draft>] = &[
    field!("enableControllerInNamesrv", controller.enabled: boolean,
        "Runs a [failover controller](controller.md) in this name server.")
    .important(),
    field!("controllerDLegerPeers", controller.peers: controller::peers,
        |peers: &Vec<ControllerPeer>| value::show_list(peers, ";"),
        "Every controller as `id-host:port`, with `;` between. The port is not `listenPort`.")
    .important(),
    field!("controllerDLegerSelfId", controller.self_id: controller::id,
        "Which of the peers this one is.")
    .important(),
    field!("controllerStorePath", controller.store_path: value::path,
        |path: &PathBuf| path.display().to_string(),
        "The controller keeps its store here, in a folder named after its id.")
    .important()
    .free_text()
    .default_note("`namesrv/controller` in the home folder"),
];

const MISSING: &[Missing] = &[
    Missing {
        feature: "slaves that act as masters",
        keys: "supportActingMaster=false, notifyMinBrokerIdChanged=false",
    },
    Missing {
        feature: "routes from another environment",
        keys: "clusterTest=false, productEnvName=center",
    },
    Missing {
        feature: "a delayed start",
        keys: "needWaitForService=false, waitSecondsForService=45",
    },
    Missing {
        feature: "this switch",
        keys: "enableAllTopicList=true, enableTopicList=true, returnOrderTopicConfigToBroker=true,
            deleteTopicWithBrokerRegistration=false",
    },
    Missing {
        feature: "automatic election of a replica that is out of sync",
        keys: "enableElectUncleanMaster=false",
    },
    Missing { feature: "jRaft", keys: "controllerType=DLedger" },
    Missing { feature: "SOCKS proxies", keys: "socksProxyConfig={}" },
];

const IGNORED: &[Ignored] = &[
    Ignored {
        part: "Thread pools and the installation",
        keys: "rocketmqHome configStorePath configBlackList clientRequestThreadPoolNums
            defaultThreadPoolNums clientRequestThreadPoolQueueCapacity
            defaultThreadPoolQueueCapacity unRegisterBrokerQueueCapacity",
    },
    Ignored {
        part: "RocketMQ's controller",
        keys: "controllerThreadPoolNums controllerRequestThreadPoolQueueCapacity
            controllerDLegerGroup mappedFileSize electMasterMaxRetryCount
            isProcessReadEvent processReadEvent notifyBrokerRoleChanged scanInactiveMasterInterval
            jraftConfig jRaftElectionTimeoutMs jRaftScanWaitTimeoutMs jRaftSnapshotIntervalSecs
            jRaftGroupId jRaftServerId jRaftInitConf jRaftControllerRPCAddr metricsExporterType
            metricsGrpcExporterTarget metricsGrpcExporterHeader metricGrpcExporterTimeOutInMills
            metricGrpcExporterIntervalInMills metricLoggingExporterIntervalInMills
            metricsPromExporterPort metricsPromExporterHost metricsLabel metricsInDelta",
    },
];
