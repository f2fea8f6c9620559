//! RocketMQ's broker keys, from 4.2 to 5.5, that tune parts with no counterpart here.

use crate::table::Ignored;

pub(super) const IGNORED: &[Ignored] = &[
    Ignored {
        part: "Thread pools and their queues",
        keys: "sendMessageThreadPoolNums putMessageFutureThreadPoolNums pullMessageThreadPoolNums
            litePullMessageThreadPoolNums ackMessageThreadPoolNums
            processReplyMessageThreadPoolNums queryMessageThreadPoolNums
            adminBrokerThreadPoolNums clientManageThreadPoolNums consumerManageThreadPoolNums
            loadBalanceProcessorThreadPoolNums heartbeatThreadPoolNums recoverThreadPoolNums
            endTransactionThreadPoolNums sendThreadPoolQueueCapacity putThreadPoolQueueCapacity
            pullThreadPoolQueueCapacity litePullThreadPoolQueueCapacity
            ackThreadPoolQueueCapacity replyThreadPoolQueueCapacity queryThreadPoolQueueCapacity
            clientManagerThreadPoolQueueCapacity consumerManagerThreadPoolQueueCapacity
            heartbeatThreadPoolQueueCapacity endTransactionPoolQueueCapacity
            adminBrokerThreadPoolQueueCapacity loadBalanceThreadPoolQueueCapacity
            brokerFastFailureEnable waitTimeMillsInSendQueue waitTimeMillsInPullQueue
            waitTimeMillsInLitePullQueue waitTimeMillsInHeartbeatQueue
            waitTimeMillsInTransactionQueue waitTimeMillsInAckQueue
            waitTimeMillsInAdminBrokerQueue transactionCheckRocksdbCoreThreads
            transactionCheckRocksdbMaxThreads asyncSendEnable compactionThreadNum
            timerGetMessageThreadNum timerPutMessageThreadNum dispatchCqThreads
            dispatchFromSenderThread batchDispatchRequestThreadPoolNums",
    },
    Ignored {
        part: "RocketMQ's replication, DLedger and controller",
        keys: "totalReplicas sendHeartbeatTimeoutMillis brokerNotActiveTimeoutMillis
            syncBrokerMemberGroupPeriod cleanOfflineBrokerInterval forwardTimeout skipPreOnline
            consumerOffsetUpdateVersionStep delayOffsetUpdateVersionStep syncBrokerMetadataPeriod
            checkSyncStateSetPeriod syncControllerMetadataPeriod storePathDLedgerCommitLog
            storePathEpochFile storePathBrokerIdentity haSendHeartbeatInterval haTransferBatchSize
            offsetCheckInSlave dLegerGroup dLegerPeers dLegerSelfId preferredLeaderId
            enableBatchPush haFlowControlEnable syncMasterFlushOffsetWhenStartup maxChecksumRange
            maxSlaveResendLength isEnableBatchPush",
    },
    Ignored {
        part: "RocksDB",
        keys: "transactionCheckRocksdbQueueCapacity configManagerVersion
            useSingleRocksDBForAllConfigs timerRocksDBEnable timerRocksDBStopScan
            timerRocksDBPrecisionMs timerRocksDBRollMaxTps timerRocksDBTimeExpiredMaxTps
            timerRocksDBRollIntervalHours timerRocksDBRollRangeHours transRocksDBEnable
            indexRocksDBEnable maxRocksDBIndexQueryDays storeType
            iteratorWhenUseRocksdbConsumeQueue cleanRocksDBDirtyCQIntervalMin
            statRocksDBCQIntervalSec memTableFlushIntervalMs realTimePersistRocksDBConfig
            enableRocksDBLog rocksdbCQDoubleWriteEnable combineCQLoadingCQTypes
            combineCQPreferCQType combineAssignOffsetCQType combineCQEnableCheckSelf
            combineCQMaxExtraSearchCommitLogFiles combineCQUseRocksdbForLmq
            bottomMostCompressionTypeForConsumeQueueStore rocksdbCompressionType
            rocksdbFlushWalFrequency rocksdbWalFileRollingThreshold
            useSeparateStorePathForRocksdbCQ transferMetadataJsonToRocksdb
            transferOffsetJsonToRocksdb batchWriteKvCqSize memTableFlushInterval",
    },
    Ignored {
        part: "Timers and transactions",
        keys: "transactionMetricFlushInterval transactionOpMsgMaxSize transactionOpBatchInterval
            liteEventFullDispatchDelayTime compactionScheduleInternal mappedFileSizeTimerLog
            timerRollWindowSlot timerFlushIntervalMs timerEnableDisruptor
            timerEnableCheckMetrics timerWheelSnapshotFlush timerCheckMetricsWhen
            timerSkipUnknownError timerWarmEnable timerEnableRetryUntilSuccess
            timerMetricSmallThreshold timerProgressLogIntervalMs timerWheelSnapshotIntervalMs
            timerRecallToTimeWheelEnable timerRecallToTimelineEnable
            timerReputServiceCorePoolSize timerReputServiceMaxPoolSize
            timerReputServiceQueueCapacity transWriteOriginTransHalfEnable
            flushDelayOffsetInterval enableScheduleMessageStats enableScheduleAsyncDeliver
            scheduleAsyncDeliverMaxPendingLimit scheduleAsyncDeliverMaxResendNum2Blocked
            timerColdDataCheckIntervalMs appendTopicForTimerDeleteKey maxDelayTime
            commercialTimerCount timerPrecisionMs timerCongestNumEachSlot",
    },
    Ignored {
        part: "POP, lite topics and filters",
        keys: "enableCalcFilterBitMap expectConsumerNumUseFilter maxErrorRateOfBloomFilter
            filterDataCleanTimeSpan popPollingSize popPollingMapSize
            popPollingMapExpireTimeSeconds maxPopPollingSize reviveQueueNum reviveInterval
            reviveMaxSlow reviveScanTime enableSkipLongAwaitingAck reviveAckWaitMs enablePopLog
            enablePopBufferMerge popCkStayBufferTime popCkStayBufferTimeOut popCkMaxBufferSize
            popCkOffsetMaxQueueSize enablePopBatchAck popLongPollingForceNotifyInterval
            enableNotifyBeforePopCalculateLag enableNotifyAfterPopOrderLockRelease
            retrieveMessageFromPopRetryTopicV1 popFromRetryProbability
            popFromRetryProbabilityForPriority popConsumerFSServiceInit popConsumerKVServiceLog
            popConsumerKVServiceInit popConsumerKVServiceEnable popReviveMaxReturnSizePerRead
            popReviveConcurrency popReviveMaxAttemptTimes popReviveSkipIfGroupAbsent
            useMessageFilterForNotification maxMessageFilterNumForNotification
            loadBalancePollNameServerInterval enablePopMetrics skipWhenCKRePutReachMaxTimes
            appendAckAsync appendCkAsync enableLmqStats enableLiteEventMode
            liteEventCheckInterval liteTtlCheckInterval minLiteTTl liteSubscriptionCheckInterval
            liteSubscriptionCheckTimeoutMills maxLiteSubscriptionCount enableLitePopLog
            maxClientEventCount liteEventFullDispatchDelayTimeForWildcardGroup
            liteLagLatencyCollectEnable liteLagLatencyMetricsEnable liteLagCountMetricsEnable
            liteLagLatencyTopK maxLmqConsumeQueueNum enableLmqQuota filterSupportRetry
            enableRetryTopicV2 popResponseReturnActualRetryTopic useSeparateRetryQueue",
    },
    Ignored {
        part: "Statistics and metrics",
        keys: "commercialBaseCount commercialSizePerMsg accountStatsEnable
            accountStatsPrintZeroValues maxStatsIdleTimeInMinutes enableDetailStat
            autoDeleteUnusedStats isolateLogEnable metricsOtelCardinalityLimit
            metricGrpcExporterTimeOutInMills metricGrpcExporterIntervalInMills
            metricLoggingExporterIntervalInMills metricsExportBatchMaxDataPoints
            enableRemotingMetrics enableMessageStoreMetrics enableConnectionMetrics
            enableTransactionMetrics enableStatsMetrics enableRequestMetrics
            enableLagAndDlqMetrics estimateAccumulation printChannelGroups
            printChannelGroupsMinNum diskFallRecorded maxConsumeQueueScan sampleCountThreshold
            sampleSteps commercialEnable commercialTransCount commercialBigCount",
    },
    Ignored {
        part: "The installation and broker containers",
        keys: "isBrokerContainer isInBrokerContainer inBrokerContainer brokerConfigPath
            configBlackList brokerContainerIP",
    },
    Ignored {
        part: "Registration and client bookkeeping",
        keys: "flushConsumerOffsetHistoryInterval registerBrokerTimeoutMills compressedRegister
            forceRegister updateNameServerAddrPeriod broadcastOffsetExpireSecond
            broadcastOffsetExpireMaxSecond compatibleWithOldNameSrv fetchNamesrvAddrInterval
            enableSingleTopicRegister enableSplitRegistration enableSplitMetadata
            splitMetadataSize enableFastChannelEventProcess splitRegistrationSize
            persistConsumerOffsetIncrementally updateNamesrvAddrInterval",
    },
    Ignored {
        part: "The parts and caches of access control",
        keys: "configName clusterName authConfigPath authenticationProvider
            authenticationMetadataProvider authenticationStrategy innerClientAuthenticationCredentials
            authorizationProvider authorizationMetadataProvider authorizationStrategy
            userCacheMaxNum userCacheExpiredSecond userCacheRefreshSecond
            aclCacheMaxNum aclCacheExpiredSecond aclCacheRefreshSecond
            statefulAuthenticationCacheMaxNum statefulAuthenticationCacheExpiredSecond
            statefulAuthorizationCacheMaxNum statefulAuthorizationCacheExpiredSecond",
    },
    Ignored {
        part: "Tiered storage, which is off",
        keys: "tieredStorageLevel recordGetMessageResult tieredStoreCommitLogMaxSize
            tieredStoreConsumeQueueMaxSize tieredStoreIndexFileMaxHashSlotNum
            tieredStoreIndexFileMaxIndexNum tieredMetadataServiceProvider
            tieredBackendServiceProvider tieredStoreDeleteFileEnable tieredStoreFileReservedTime
            tieredStoreDeleteFileInterval commitLogRollingInterval commitLogRollingMinimumSize
            tieredStoreGroupCommit tieredStoreGroupCommitTimeout tieredStoreGroupCommitCount
            tieredStoreGroupCommitSize tieredStoreMaxGroupCommitCount readAheadCacheEnable
            readAheadMessageCountThreshold readAheadMessageSizeThreshold
            readAheadCacheExpireDuration readAheadCacheSizeThresholdRate
            tieredStoreMaxPendingLimit tieredStoreCrcCheckEnable tieredStoreFilePath
            objectStoreEndpoint objectStoreBucket objectStoreAccessKey objectStoreSecretKey",
    },
    Ignored {
        part: "RocketMQ's storage engine",
        keys: "recoverConcurrently highSpeedMode transferMsgByHeap usePIDColdCtrStrategy
            cgColdReadThreshold globalColdReadThreshold compactionMappedFileSize
            compactionCqMappedFileSize maxOffsetMapSize enableCompaction commitLogRecoverMaxNum
            indexFileWriteEnable indexFileReadEnable mappedFileSizeConsumeQueue
            enableConsumeQueueExt mappedFileSizeConsumeQueueExt mapperFileSizeBatchConsumeQueue
            bitMapLengthConsumeQueueExt commitIntervalCommitLog maxRecoveryCommitlogFiles
            useReentrantLockWhenPutMessage flushCommitLogTimed flushIntervalConsumeQueue
            deleteConsumeQueueFilesInterval destroyMapedFileIntervalForcibly
            redeleteHangedFileInterval deleteFileBatchMax putMsgIndexHightWater
            checkCRCOnRecover checkCommitLogOffsetOnRecover
            commitCommitLogLeastPages flushLeastPagesWhenWarmMapedFile
            flushConsumeQueueLeastPages
            commitCommitLogThoroughInterval flushConsumeQueueThoroughInterval maxHashSlotNum
            maxIndexNum messageIndexSafe putMessageTimeout debugLockEnable
            osPageCacheBusyTimeOutMills transientStorePoolEnable transientStorePoolSize
            fastFailIfNoBufferInStorePool writeWithoutMmap maxBatchDeleteFilesNum
            dispatchCqCacheNum enableAsyncReput recheckReputOffsetFromCq
            autoMessageVersionOnTopicLen enableRunningFlagsInFlush travelCqFileNumWhenGetMessage
            correctLogicMinOffsetSleepInterval correctLogicMinOffsetForceInterval
            mappedFileSwapEnable commitLogForceSwapMapInterval commitLogSwapMapInterval
            commitLogSwapMapReserveFileNum logicQueueForceSwapMapInterval
            logicQueueSwapMapInterval cleanSwapedMapInterval logicQueueSwapMapReserveFileNum
            searchBcqByCacheEnable wakeCommitWhenPutMessage wakeFlushWhenPutMessage
            maxAsyncPutMessageRequests pullBatchMaxMessageCount replicasPerDiskPartition
            logicalDiskSpaceCleanForciblyThreshold coldDataScanEnable dataReadAheadEnable
            accessMessageInMemoryHotRatio enableBuildConsumeQueueConcurrently topicQueueLockNum
            readUnCommitted putConsumeQueueDataByFileChannel enableAcceleratedRecovery
            sharedByteBufferNum spinLockCollisionRetreatOptimalDegree useABSLock
            enableLogConsumeQueueRepeatedlyBuildWhenRecover",
    },
];
