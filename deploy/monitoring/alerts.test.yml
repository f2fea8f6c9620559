# promtool test rules alerts.test.yml
# Each rule fires for what is called bad, and for nothing else.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="ringmq",instance="bad"}', values: '1 0x5'}
      - {series: 'up{job="ringmq",instance="good"}', values: '1 1 1 0 1'}
    alert_rule_test:
      - alertname: RingmqBrokerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: ringmq, instance: bad}
            exp_annotations: {summary: "bad does not answer"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_takes_sends{cluster="c",node_id="b",instance="bad"}', values: '0x5'}
      - {series: 'ringmq_takes_sends{cluster="c",node_id="good",instance="master"}', values: '1x5'}
      - {series: 'ringmq_takes_sends{cluster="c",node_id="good",instance="slave"}', values: '0x5'}
    alert_rule_test:
      - alertname: RingmqTakesNoSends
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: b}
            exp_annotations: {summary: "No replica of b takes sends; `ringmq doctor` says why"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_master{cluster="c",node_id="b",instance="bad"}', values: '0 0 1 1'}
      - {series: 'ringmq_master{cluster="c",node_id="b",instance="former"}', values: '1 1 0 0'}
      - {series: 'ringmq_master{cluster="c",node_id="b",instance="good"}', values: '1x5'}
    alert_rule_test:
      - alertname: RingmqFailover
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "bad has become the master of b"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_replica_in_sync{cluster="c",node_id="b",instance="bad",replica="r"}', values: '1x5'}
      - {series: 'ringmq_replica_lag_bytes{cluster="c",node_id="b",instance="bad",replica="r"}', values: '300000000x5'}
      - {series: 'ringmq_replica_lag_bytes{cluster="c",node_id="b",instance="good",replica="r"}', values: '1000x5'}
    alert_rule_test:
      - alertname: RingmqReplicaBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, node_id: b, instance: bad, replica: r}
            exp_annotations: {summary: "The slave r of b is behind"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_disk_used_bytes{cluster="c",node_id="b",instance="bad",path="/data"}', values: '85x5'}
      - {series: 'ringmq_disk_free_bytes{cluster="c",node_id="b",instance="bad",path="/data"}', values: '15x5'}
      - {series: 'ringmq_disk_used_bytes{cluster="c",node_id="b",instance="good",path="/data"}', values: '75x5'}
      - {series: 'ringmq_disk_free_bytes{cluster="c",node_id="b",instance="good",path="/data"}', values: '25x5'}
    alert_rule_test:
      - alertname: RingmqDiskNearlyFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, node_id: b, instance: bad, path: /data}
            exp_annotations: {summary: "/data on bad is 85% full"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_sync_latency_seconds_bucket{cluster="c",node_id="b",instance="bad",le="1"}', values: '0+90x10'}
      - {series: 'ringmq_sync_latency_seconds_bucket{cluster="c",node_id="b",instance="bad",le="2"}', values: '0+100x10'}
      - {series: 'ringmq_sync_latency_seconds_bucket{cluster="c",node_id="b",instance="bad",le="+Inf"}', values: '0+100x10'}
      - {series: 'ringmq_sync_latency_seconds_bucket{cluster="c",node_id="b",instance="good",le="1"}', values: '0+100x10'}
      - {series: 'ringmq_sync_latency_seconds_bucket{cluster="c",node_id="b",instance="good",le="2"}', values: '0+100x10'}
      - {series: 'ringmq_sync_latency_seconds_bucket{cluster="c",node_id="b",instance="good",le="+Inf"}', values: '0+100x10'}
    alert_rule_test:
      - alertname: RingmqSlowSyncs
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "Syncs on bad take over a second"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_thread_busy_seconds_total{cluster="c",node_id="b",instance="bad",thread="0"}', values: '0+58x20'}
      - {series: 'ringmq_thread_busy_seconds_total{cluster="c",node_id="b",instance="bad",thread="1"}', values: '0+1x20'}
      - {series: 'ringmq_thread_busy_seconds_total{cluster="c",node_id="b",instance="good",thread="0"}', values: '0+50x20'}
    alert_rule_test:
      - alertname: RingmqCoreSaturated
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "A data thread of bad has no time to spare"}
  - interval: 1m
    input_series:
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{cluster="c",node_id="b",instance="a",consumer_group="bad",topic="t"}', values: '360000x5'}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{cluster="c",node_id="b",instance="a",consumer_group="good",topic="t"}', values: '290000x5'}
    alert_rule_test:
      - alertname: RingmqConsumerLag
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, consumer_group: bad, topic: t}
            exp_annotations: {summary: "bad is 6m 0s behind in t"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_dead_letters{cluster="c",node_id="b",instance="a",consumer_group="bad"}', values: '2x5'}
      - {series: 'ringmq_dead_letters{cluster="c",node_id="b",instance="b",consumer_group="bad"}', values: '1x5'}
    alert_rule_test:
      - alertname: RingmqDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, consumer_group: bad}
            exp_annotations: {summary: "bad has 3 waiting dead letters"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_deleted_unread_total{cluster="c",node_id="b",instance="bad"}', values: '0 0 7 7'}
      - {series: 'ringmq_deleted_unread_total{cluster="c",node_id="b",instance="good"}', values: '7x5'}
    alert_rule_test:
      - alertname: RingmqUnreadMessagesDeleted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "Retention on bad has deleted messages that a group had not read"}
  - interval: 1m
    input_series:
      - {series: 'rocketmq_timer_dequeue_latency_milliseconds{cluster="c",node_id="b",instance="bad"}', values: '20000x5'}
      - {series: 'ringmq_master{cluster="c",node_id="b",instance="bad"}', values: '1x5'}
      - {series: 'rocketmq_timer_dequeue_latency_milliseconds{cluster="c",node_id="b",instance="slave"}', values: '20000x5'}
      - {series: 'ringmq_master{cluster="c",node_id="b",instance="slave"}', values: '0x5'}
    alert_rule_test:
      - alertname: RingmqTimersLate
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "The timers of b are late"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_disk_hung{cluster="c",node_id="b",instance="bad"}', values: '0 0 0 1'}
      - {series: 'ringmq_disk_hung{cluster="c",node_id="b",instance="good"}', values: '0 1 1 0'}
    alert_rule_test:
      - alertname: RingmqDiskHung
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "A disk of bad completes no writes"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_controller_missing{cluster="c",node_id="b",instance="bad"}', values: '0 1x5'}
      - {series: 'ringmq_controller_missing{cluster="c",node_id="b",instance="electing"}', values: '0 0 0 1 0'}
    alert_rule_test:
      - alertname: RingmqNoController
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "bad hears no controller that has a majority, so b may not fail over"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_damaged_ranges{cluster="c",node_id="b",instance="bad"}', values: '0 0 1'}
      - {series: 'ringmq_damaged_ranges{cluster="c",node_id="b",instance="good"}', values: '0 1 0'}
    alert_rule_test:
      - alertname: RingmqDamage
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "Consumers stop at damage in the store of bad; see `ringmq doctor`"}
  - interval: 1m
    input_series:
      - {series: 'ringmq_archive_failing{cluster="c",node_id="b",instance="bad"}', values: '0 1x5'}
      - {series: 'ringmq_archive_failing{cluster="c",node_id="b",instance="retrying"}', values: '0 0 0 1 0'}
      - {series: 'ringmq_archive_pending_bytes{cluster="c",node_id="b",instance="bad"}', values: '5368709120x5'}
      - {series: 'ringmq_archive_pending_bytes{cluster="c",node_id="b",instance="good"}', values: '70000000x5'}
    alert_rule_test:
      - alertname: RingmqArchiveFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "bad cannot write or read its archive; `ringmq doctor` says why"}
      - alertname: RingmqArchiveBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: c, node_id: b, instance: bad}
            exp_annotations: {summary: "The archive of bad is 5GiB behind"}
