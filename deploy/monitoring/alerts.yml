# Prometheus alert rules. They expect a scrape job called ringmq, with every broker as a target.
groups:
  - name: ringmq
    rules:
      - alert: RingmqBrokerDown
        expr: up{job="ringmq"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: RingmqTakesNoSends
        expr: max by (cluster, node_id) (ringmq_takes_sends) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.node_id }} takes sends; `ringmq doctor` says why"
      - alert: RingmqDiskHung
        expr: ringmq_disk_hung == 1
        labels: {severity: critical}
        annotations:
          summary: "A disk of {{ $labels.instance }} completes no writes"
      - alert: RingmqDamage
        expr: ringmq_damaged_ranges > 0
        labels: {severity: critical}
        annotations:
          summary: "Consumers stop at damage in the store of {{ $labels.instance }}; see `ringmq doctor`"
      - alert: RingmqNoController
        expr: ringmq_controller_missing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} hears no controller that has a majority, so {{ $labels.node_id }} may not fail over"
      - alert: RingmqFailover
        expr: ringmq_master == 1 and min_over_time(ringmq_master[10m]) == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has become the master of {{ $labels.node_id }}"
      - alert: RingmqReplicaBehind
        expr: ringmq_replica_in_sync == 0 or ringmq_replica_lag_bytes > 256 * 1024 * 1024
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The slave {{ $labels.replica }} of {{ $labels.node_id }} is behind"
      - alert: RingmqDiskNearlyFull
        expr: ringmq_disk_used_bytes / (ringmq_disk_used_bytes + ringmq_disk_free_bytes) > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
      - alert: RingmqArchiveFailing
        expr: ringmq_archive_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write or read its archive; `ringmq doctor` says why"
      - alert: RingmqArchiveBehind
        expr: ringmq_archive_pending_bytes > 4 * 1024 * 1024 * 1024
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.instance }} is {{ $value | humanize1024 }}B behind"
      - alert: RingmqSlowSyncs
        expr: histogram_quantile(0.99, rate(ringmq_sync_latency_seconds_bucket[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take over a second"
      - alert: RingmqCoreSaturated
        expr: max by (cluster, node_id, instance) (rate(ringmq_thread_busy_seconds_total[5m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A data thread of {{ $labels.instance }} has no time to spare"
      - alert: RingmqConsumerLag
        expr: max by (cluster, consumer_group, topic) (rocketmq_consumer_lag_latency_milliseconds) / 1000 > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}"
      - alert: RingmqDeadLetters
        expr: sum by (cluster, consumer_group) (ringmq_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} has {{ $value }} waiting dead letters"
      - alert: RingmqUnreadMessagesDeleted
        expr: increase(ringmq_deleted_unread_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention on {{ $labels.instance }} has deleted messages that a group had not read"
      - alert: RingmqTimersLate
        expr: rocketmq_timer_dequeue_latency_milliseconds > 10000 and ringmq_master == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The timers of {{ $labels.node_id }} are late"
