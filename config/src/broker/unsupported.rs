//! RocketMQ's broker keys that ask for something ringmq does not provide.

use crate::table::{Missing, Refused};
use crate::value::{self, Parsed};

const NO_REPLICATION: &str = "ringmq has no replication, so messages would have one copy; \
                              remove this line to run a single master";
const NO_CONTROLLER: &str = "ringmq has no controller mode, so there would be no replicas and \
                             no failover; remove this line to run a single master";
const NO_DLEDGER: &str = "ringmq does not run DLedger; its successor is controller mode \
                          (enableControllerMode), which ringmq lacks so far, so remove this line \
                          only if a single master will do";
const NO_ACCESS_CONTROL: &str = "ringmq has no access control, so anyone could read and write; \
                                 remove this line only if the network is trusted";
const NO_PLUG_INS: &str = "ringmq loads no store plug-ins, so nothing would be kept in tiered \
                           storage; remove this line and set fileReservedTime to the whole \
                           retention time";

pub(super) const REFUSED: &[Refused] = &[
    Refused {
        name: "brokerRole",
        when: "`SYNC_MASTER`, `SLAVE`",
        asks: |text| {
            let roles = [("ASYNC_MASTER", false), ("SYNC_MASTER", true), ("SLAVE", true)];
            value::one_of(text, &roles)
        },
        reason: NO_REPLICATION,
    },
    several_replicas("inSyncReplicas"),
    several_replicas("minInSyncReplicas"),
    Refused::when_true("allAckInSyncStateSet", NO_REPLICATION),
    Refused::when_true("enableControllerMode", NO_CONTROLLER),
    Refused::when_true("enableDLegerCommitLog", NO_DLEDGER),
    Refused { name: "messageStorePlugIn", when: "set", asks: |_| Ok(true), reason: NO_PLUG_INS },
    Refused::when_true("aclEnable", NO_ACCESS_CONTROL),
    Refused::when_true("authenticationEnabled", NO_ACCESS_CONTROL),
    Refused::when_true("authorizationEnabled", NO_ACCESS_CONTROL),
];

const fn several_replicas(name: &'static str) -> Refused {
    Refused {
        name,
        when: "above 1",
        asks: |text| value::number(text, 0..=i32::MAX).map(|count| count > 1),
        reason: NO_REPLICATION,
    }
}

/// RocketMQ writes -1 for an id that DLedger or a controller assigns.
pub(super) fn master_id(text: &str) -> Parsed<u64> {
    match text.parse::<i64>() {
        Ok(0) => Ok(0),
        Ok(_) => Err(NO_REPLICATION.into()),
        Err(_) => Err("expected 0, the id of a master".into()),
    }
}

pub(super) const MISSING: &[Missing] = &[
    Missing {
        feature: "replication",
        keys: "totalReplicas=1, haMasterAddress=, slaveReadEnable=false,
            enableSlaveActingMaster=false, enableRemoteEscape=false,
            enableAutoInSyncReplicas=false, lockInStrictMode=false, asyncLearner=false,
            syncFromLastFile=false, duplicationEnable=false, controllerAddr=",
    },
    Missing {
        feature: "access control",
        keys: "initAuthenticationUser=, innerClientAuthenticationCredentials=,
            migrateAuthFromV1Enabled=false",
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
        feature: "metrics exporters",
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
