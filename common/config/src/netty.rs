//! RocketMQ's Netty keys, which the broker and the name server share.

use crate::table::Ignored;

pub(crate) const IGNORED: &[Ignored] = &[Ignored {
    part: "Netty",
    keys: "serverWorkerThreads serverCallbackExecutorThreads serverSelectorThreads
            serverOnewaySemaphoreValue serverAsyncSemaphoreValue serverSocketSndBufSize
            serverSocketRcvBufSize writeBufferHighWaterMark writeBufferLowWaterMark
            serverSocketBacklog serverNettyWorkerGroupEnable serverPooledByteBufAllocatorEnable
            enableShutdownGracefully shutdownWaitTimeSeconds useEpollNativeSelector
            clientWorkerThreads clientCallbackExecutorThreads clientOnewaySemaphoreValue
            clientAsyncSemaphoreValue connectTimeoutMillis channelNotActiveInterval
            isScanAvailableNameSrv clientChannelMaxIdleTimeSeconds clientSocketSndBufSize
            clientSocketRcvBufSize clientPooledByteBufAllocatorEnable clientCloseSocketIfTimeout
            disableCallbackExecutor disableNettyWorkerGroup maxReconnectIntervalTimeSeconds
            enableReconnectForGoAway scanAvailableNameSrv enableTransparentRetry",
}];
