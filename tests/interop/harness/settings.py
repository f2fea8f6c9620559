"""Broker settings that keep the tests short."""

DELAY_LEVELS = {1: 2, 2: 1, 3: 1, 4: 2, 5: 3600, 6: 2}
"""Seconds. Retries start at level 3. Out of order, so that a mistaken level shows."""
TRANSACTION_TIMEOUT = 1000
CHECK_INTERVAL = 500
CHECK_MAX = 3

QUICK: dict[str, object] = {
    "messageDelayLevel": " ".join(f"{seconds}s" for seconds in DELAY_LEVELS.values()),
    "transactionTimeOut": TRANSACTION_TIMEOUT,
    "transactionCheckInterval": CHECK_INTERVAL,
    "transactionCheckMax": CHECK_MAX,
}

OFF_IN_ROCKETMQ: dict[str, object] = {
    "enablePropertyFilter": "true",
    "recallMessageEnable": "true",
    # Otherwise it notes decisions 3 s late, and meanwhile checks back on them.
    "transactionOpBatchInterval": 50,
}
"""What RocketMQ needs to do as ringmq does by default."""
