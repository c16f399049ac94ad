# Prometheus rules. A cluster is a `job` within a `namespace`, and a node is an `instance`.
groups:
  - name: loglane-cluster
    rules:
      - alert: LoglaneDown
        expr: |
          group by (namespace, job) (present_over_time(loglane_ready[6h]))
          unless group by (namespace, job) (loglane_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} is ready, or none can be scraped."
          runbook: docs/alerts.md#loglanedown
      - alert: LoglaneNodeDown
        expr: max by (namespace, job) (loglane_nodes - loglane_live_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} node(s) of {{ $labels.job }} are down, or cut off from another."
          runbook: docs/alerts.md#loglanenodedown
      - alert: LoglaneNodeRestarting
        expr: |
          changes(process_start_time_seconds[30m]) > 3
          and on (namespace, job, instance) present_over_time(loglane_ready[30m])
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has started {{ $value }} times in half an hour."
          runbook: docs/alerts.md#loglanenoderestarting
      - alert: LoglanePartitionsOffline
        expr: min by (namespace, job) (loglane_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partition(s) of {{ $labels.job }} have no leader."
          runbook: docs/alerts.md#loglanepartitionsoffline
      - alert: LoglaneNoController
        expr: max by (namespace, job) (loglane_lane_leader{lane="0"}) < 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The metadata of {{ $labels.job }} has no leader."
          runbook: docs/alerts.md#loglanenocontroller
      - alert: LoglaneUnderReplicated
        expr: min by (namespace, job) (loglane_under_replicated_lanes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} lane(s) of {{ $labels.job }} have a replica that is not in sync."
          runbook: docs/alerts.md#loglaneunderreplicated
      - alert: LoglaneFrequentElections
        expr: |
          sum by (namespace, job) (increase(loglane_elections_won_total[10m]))
          / max by (namespace, job) (count without (lane) (loglane_lane_leader)) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Each lane of {{ $labels.job }} changes its leader {{ $value | humanize }} times in ten minutes."
          runbook: docs/alerts.md#loglanefrequentelections
  - name: loglane-disk
    rules:
      - alert: LoglaneDiskFull
        expr: loglane_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses records for want of disk space."
          runbook: docs/alerts.md#loglanediskfull
      - alert: LoglaneDiskFilling
        expr: loglane_disk_free_bytes / loglane_disk_total_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free."
          runbook: docs/alerts.md#loglanediskfilling
      - alert: LoglaneSlowSync
        expr: histogram_quantile(0.99, rate(loglane_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred on {{ $labels.instance }} takes over {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#loglaneslowsync
      - alert: LoglaneDamagedRecords
        expr: loglane_damaged_batches > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged batch(es) that it has not been able to repair."
          runbook: docs/alerts.md#loglanedamagedrecords
  - name: loglane-clients
    rules:
      - alert: LoglaneRequestErrors
        expr: |
          sum by (namespace, job) (rate(loglane_request_errors_total{
            error=~"NOT_LEADER.*|.*TIMED_OUT|NOT_ENOUGH_REPLICAS.*|COORDINATOR_NOT_AVAILABLE|KAFKA_STORAGE_ERROR|UNKNOWN_SERVER_ERROR|UNAVAILABLE|OVERLOADED|DISK_FULL"
          }[5m]))
          / sum by (namespace, job) (rate(loglane_request_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} fails {{ $value | humanizePercentage }} of requests through no fault of their clients."
          runbook: docs/alerts.md#loglanerequesterrors
      - alert: LoglaneMemoryShort
        expr: sum without (pool) (loglane_pool_waiters) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests keep waiting for memory on {{ $labels.instance }}."
          runbook: docs/alerts.md#loglanememoryshort
      - alert: LoglaneConnectionsNearLimit
        expr: loglane_client_connections / loglane_max_client_connections > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of the connections that it may."
          runbook: docs/alerts.md#loglaneconnectionsnearlimit
      - alert: LoglaneFailedLogins
        expr: sum by (namespace, job) (rate(loglane_failed_logins_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanize }} logins a second."
          runbook: docs/alerts.md#loglanefailedlogins
      - alert: LoglaneCertificateExpiring
        expr: loglane_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A certificate in --{{ $labels.file }} of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
          runbook: docs/alerts.md#loglanecertificateexpiring
      - alert: LoglaneGroupLagging
        expr: |
          max by (namespace, job, group) (loglane_group_lag_seconds) > 600
          and max by (namespace, job, group) (loglane_group_members) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/alerts.md#loglanegrouplagging
      - alert: LoglaneGroupLosingRecords
        expr: |
          min by (namespace, job, group) (loglane_group_overtaken_in_seconds) < 3600
          and max by (namespace, job, group) (loglane_group_lag_seconds) > 60
          and max by (namespace, job, group) (loglane_group_members) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "In {{ $value | humanizeDuration }}, retention deletes records that group {{ $labels.group }} has not read."
          runbook: docs/alerts.md#loglanegrouplosingrecords
      - alert: LoglaneTransactionStuck
        expr: loglane_oldest_transaction_seconds > 1200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} coordinates a transaction that began {{ $value | humanizeDuration }} ago."
          runbook: docs/alerts.md#loglanetransactionstuck
