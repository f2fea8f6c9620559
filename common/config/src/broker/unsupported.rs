//! RocketMQ's broker keys that ask for something ringmq does not provide.

use crate::table::{Missing, Refused};

const NO_DLEDGER: &str = "ringmq does not run DLedger; for failover, replace this line with \
                          enableControllerMode=true and set controllerAddr";
const NO_PLUG_INS: &str = "ringmq loads no store plug-ins; remove this line, set archiveUrl for \
                           tiered storage, and set fileReservedTime to the whole retention time";

pub(super) const REFUSED: &[Refused] = &[
    Refused::when_true("enableDLegerCommitLog", NO_DLEDGER),
    Refused { name: "messageStorePlugIn", when: "set", asks: |_| Ok(true), reason: NO_PLUG_INS },
];

pub(super) const MISSING: &[Missing] = &[
    Missing {
        feature: "slaves that act for a dead master",
        keys: "enableSlaveActingMaster=false, enableRemoteEscape=false, lockInStrictMode=false",
    },
    Missing {
        feature: "a way for a SYNC_MASTER to wait for fewer slaves when some are away",
        keys: "enableAutoInSyncReplicas=false",
    },
    Missing { feature: "replicas that never join the in-sync set", keys: "asyncLearner=false" },
    Missing { feature: "priorities in elections", keys: "brokerElectionPriority=2147483647" },
    Missing { feature: "slaves that copy only the newest segment", keys: "syncFromLastFile=false" },
    Missing { feature: "replication by an outside tool", keys: "duplicationEnable=false" },
    Missing {
        feature: "controller discovery through DNS",
        keys: "fetchControllerAddrByDnsLookup=false",
    },
    Missing {
        feature: "requests that are exempt from access control",
        keys: "authenticationWhitelist=, authorizationWhitelist=",
    },
    Missing {
        feature: "a way to pause timers",
        keys: "timerStopEnqueue=false, timerStopDequeue=false",
    },
    Missing {
        feature: "a way to turn delay levels into timers",
        keys: "timerInterceptDelayLevel=false",
    },
    Missing {
        feature: "a way to refuse recalls on a read-only broker",
        keys: "allowRecallWhenBrokerNotWriteable=true",
    },
    Missing {
        feature: "rewinding by the consumers instead of the broker",
        keys: "useServerSideResetOffset=true",
    },
    Missing { feature: "filter servers", keys: "filterServerNums=0" },
    Missing { feature: "light message queues", keys: "enableLmq=false, enableMultiDispatch=false" },
    Missing {
        feature: "exporters other than /metrics on httpListenAddress",
        keys: "metricsExporterType=DISABLE, metricsGrpcExporterTarget=, metricsGrpcExporterHeader=,
            metricsPromExporterPort=5557, metricsPromExporterHost=, metricsLabel=,
            metricsInDelta=false",
    },
    Missing {
        feature: "throttling of consumers",
        keys: "disableConsumeIfConsumerReadSlowly=false, consumerFallbehindThreshold=17179869184,
            coldDataFlowControlEnable=false, coldCtrStrategyEnable=false,
            enableNetWorkFlowControl=false",
    },
    Missing {
        feature: "separate limits for pulls from disk",
        keys: "maxTransferBytesOnMessageInDisk=65536, maxTransferCountOnMessageInDisk=8",
    },
    Missing { feature: "read-only log folders", keys: "readOnlyCommitLogStorePaths=" },
    Missing {
        feature: "checksums in message properties",
        keys: "enabledAppendPropCRC=false, forceVerifyPropCRC=false",
    },
    Missing { feature: "broker containers", keys: "brokerConfigPaths=" },
    Missing {
        feature: "name server discovery through DNS",
        keys: "fetchNameSrvAddrByDnsLookup=false",
    },
    Missing { feature: "SOCKS proxies", keys: "socksProxyConfig={}" },
    Missing {
        feature: "a delayed start",
        keys: "startAcceptSendRequestTimeStamp=0, disappearTimeAfterStart=-1",
    },
    Missing {
        feature: "this setting",
        keys: "rejectPullConsumerEnable=false, litePullMessageEnable=true,
            useStaticSubscription=false,
            enableBroadcastOffsetStore=true, enableMixedMessageType=false,
            validateSystemTopicWhenUpdateTopic=true, clearRetryTopicWhenDeleteTopic=true,
            enableCreateSysGroup=true, enableRegisterProducer=true,
            enableCleanExpiredOffset=false, realTimeNotifyConsumerChange=true,
            subscriptionExpiredTimeout=600000, maxTopicLength=127|1000, maxMsgsNumBatch=64,
            defaultQueryMaxNum=32, maxFilterMessageSize=16000, syncFlushTimeout=5000,
            flushConsumerOffsetInterval=5000",
    },
];
