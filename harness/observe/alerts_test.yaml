# For `promtool test rules`. Samples are a minute apart. Each alert must be silent at first, then fire for the job
# "bad", and stay silent for the job "good".
rule_files: [../../deploy/helm/loglane/files/alerts.yaml]
tests:
  - name: no node is ready, or none is scraped
    interval: 1m
    input_series:
      - {series: 'loglane_ready{job="bad", instance="a"}', values: '1 0x30'}
      - {series: 'loglane_ready{job="gone", instance="a"}', values: '1 stale'}
      - {series: 'loglane_ready{job="good", instance="a"}', values: '1 0x30'}
      - {series: 'loglane_ready{job="good", instance="b"}', values: '1x30'}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, job) (ALERTS{alertstate="firing"})', eval_time: 2m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LoglaneDown", job="bad"}', value: 1}
          - {labels: '{alertname="LoglaneDown", job="gone"}', value: 1}
  - name: a node is missing for longer than a restart
    interval: 1m
    input_series:
      - {series: 'loglane_nodes{job="bad", instance="a"}', values: '3x30'}
      - {series: 'loglane_live_nodes{job="bad", instance="a"}', values: '2x30'}
      - {series: 'loglane_nodes{job="good", instance="a"}', values: '3x30'}
      - {series: 'loglane_live_nodes{job="good", instance="a"}', values: '2x3 3x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LoglaneNodeDown", job="bad"}', value: 1}
  - name: a node, and not any other process, starts again and again
    interval: 1m
    input_series:
      - {series: 'loglane_ready{job="bad", instance="a"}', values: '1x30'}
      - {series: 'process_start_time_seconds{job="bad", instance="a"}', values: '0+60x30'}
      - {series: 'process_start_time_seconds{job="other", instance="a"}', values: '0+60x30'}
      - {series: 'loglane_ready{job="good", instance="a"}', values: '1x30'}
      - {series: 'process_start_time_seconds{job="good", instance="a"}', values: '0 60x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LoglaneNodeRestarting", job="bad"}', value: 1}
  - name: every node, and not just one that is cut off, sees partitions without a leader
    interval: 1m
    input_series:
      - {series: 'loglane_offline_partitions{job="bad", instance="a"}', values: '4x30'}
      - {series: 'loglane_offline_partitions{job="good", instance="a"}', values: '4x30'}
      - {series: 'loglane_offline_partitions{job="good", instance="b"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="LoglanePartitionsOffline", job="bad"}', value: 1}
  - name: no node knows a leader of lane 0, which may be node 0
    interval: 1m
    input_series:
      - {series: 'loglane_lane_leader{job="bad", instance="a", lane="0"}', values: '-1x30'}
      - {series: 'loglane_lane_leader{job="good", instance="a", lane="0"}', values: '0x30'}
      - {series: 'loglane_lane_leader{job="good", instance="b", lane="0"}', values: '-1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="LoglaneNoController", job="bad"}', value: 1}
  - name: a replica stays behind
    interval: 1m
    input_series:
      - {series: 'loglane_under_replicated_lanes{job="bad", instance="a"}', values: '1x30'}
      - {series: 'loglane_under_replicated_lanes{job="good", instance="a"}', values: '1x10 0x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="LoglaneUnderReplicated", job="bad"}', value: 1}
  - name: elections go on, measured against the number of lanes
    interval: 1m
    input_series:
      - {series: 'loglane_elections_won_total{job="bad", instance="a"}', values: '0+1x30'}
      - {series: 'loglane_lane_leader{job="bad", instance="a", lane="0"}', values: '1x30'}
      - {series: 'loglane_elections_won_total{job="good", instance="a"}', values: '0+1x30'}
      - {series: 'loglane_lane_leader{job="good", instance="a", lane="0"}', values: '1x30'}
      - {series: 'loglane_lane_leader{job="good", instance="a", lane="1"}', values: '1x30'}
      - {series: 'loglane_lane_leader{job="good", instance="a", lane="2"}', values: '1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="LoglaneFrequentElections", job="bad"}', value: 1}
  - name: a node refuses records
    interval: 1m
    input_series:
      - {series: 'loglane_disk_full{job="bad", instance="a"}', values: '1x30'}
      - {series: 'loglane_disk_full{job="good", instance="a"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="LoglaneDiskFull", job="bad"}', value: 1}
  - name: little of a disk is free
    interval: 1m
    input_series:
      - {series: 'loglane_disk_free_bytes{job="bad", instance="a"}', values: '14x30'}
      - {series: 'loglane_disk_total_bytes{job="bad", instance="a"}', values: '100x30'}
      - {series: 'loglane_disk_free_bytes{job="good", instance="a"}', values: '16x30'}
      - {series: 'loglane_disk_total_bytes{job="good", instance="a"}', values: '100x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="LoglaneDiskFilling", job="bad"}', value: 1}
  - name: over one sync in a hundred is slow
    interval: 1m
    input_series:
      - {series: 'loglane_sync_seconds_bucket{job="bad", instance="a", le="0.25"}', values: '0+980x30'}
      - {series: 'loglane_sync_seconds_bucket{job="bad", instance="a", le="0.5"}', values: '0+1000x30'}
      - {series: 'loglane_sync_seconds_bucket{job="bad", instance="a", le="+Inf"}', values: '0+1000x30'}
      - {series: 'loglane_sync_seconds_bucket{job="good", instance="a", le="0.25"}', values: '0+995x30'}
      - {series: 'loglane_sync_seconds_bucket{job="good", instance="a", le="0.5"}', values: '0+1000x30'}
      - {series: 'loglane_sync_seconds_bucket{job="good", instance="a", le="+Inf"}', values: '0+1000x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LoglaneSlowSync", job="bad"}', value: 1}
  - name: damage is not repaired
    interval: 1m
    input_series:
      - {series: 'loglane_damaged_batches{job="bad", instance="a"}', values: '1x30'}
      - {series: 'loglane_damaged_batches{job="good", instance="a"}', values: '1x5 0x25'}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="LoglaneDamagedRecords", job="bad"}', value: 1}
  - name: requests fail, and not by their clients' mistakes
    interval: 1m
    input_series:
      - {series: 'loglane_request_seconds_count{job="bad", instance="a"}', values: '0+100x30'}
      - {series: 'loglane_request_errors_total{job="bad", instance="a", error="REQUEST_TIMED_OUT"}', values: '0+6x30'}
      - {series: 'loglane_request_seconds_count{job="good", instance="a"}', values: '0+100x30'}
      - {series: 'loglane_request_errors_total{job="good", instance="a", error="NOT_LEADER"}', values: '0+4x30'}
      - {series: 'loglane_request_errors_total{job="good", instance="a", error="UNKNOWN_TOPIC"}', values: '0+50x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LoglaneRequestErrors", job="bad"}', value: 1}
  - name: requests wait for memory without a break
    interval: 1m
    input_series:
      - {series: 'loglane_pool_waiters{job="bad", instance="a", pool="produce"}', values: '3x30'}
      - {series: 'loglane_pool_waiters{job="good", instance="a", pool="produce"}', values: '3x5 0 3x25'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="LoglaneMemoryShort", job="bad"}', value: 1}
  - name: few connections are left
    interval: 1m
    input_series:
      - {series: 'loglane_client_connections{job="bad", instance="a"}', values: '91x30'}
      - {series: 'loglane_max_client_connections{job="bad", instance="a"}', values: '100x30'}
      - {series: 'loglane_client_connections{job="good", instance="a"}', values: '89x30'}
      - {series: 'loglane_max_client_connections{job="good", instance="a"}', values: '100x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LoglaneConnectionsNearLimit", job="bad"}', value: 1}
  - name: logins fail steadily
    interval: 1m
    input_series:
      - {series: 'loglane_failed_logins_total{job="bad", instance="a"}', values: '0+60x30'}
      - {series: 'loglane_failed_logins_total{job="good", instance="a"}', values: '0+1x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LoglaneFailedLogins", job="bad"}', value: 1}
  - name: a certificate has 13 days left, and another 15
    interval: 1m
    input_series:
      - {series: 'loglane_certificate_expiry_timestamp_seconds{job="bad", instance="a", file="tls-cert"}', values: '1123200x30'}
      - {series: 'loglane_certificate_expiry_timestamp_seconds{job="good", instance="a", file="tls-cert"}', values: '1296000x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="LoglaneCertificateExpiring", job="bad"}', value: 1}
  - name: a group that has members is far behind
    interval: 1m
    input_series:
      - {series: 'loglane_group_lag_seconds{job="bad", instance="a", group="slow"}', values: '700x30'}
      - {series: 'loglane_group_members{job="bad", instance="a", group="slow"}', values: '1x30'}
      - {series: 'loglane_group_lag_seconds{job="good", instance="a", group="quick"}', values: '500x30'}
      - {series: 'loglane_group_members{job="good", instance="a", group="quick"}', values: '1x30'}
      - {series: 'loglane_group_lag_seconds{job="good", instance="a", group="abandoned"}', values: '700x30'}
      - {series: 'loglane_group_members{job="good", instance="a", group="abandoned"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="LoglaneGroupLagging", job="bad"}', value: 1}
  - name: retention is about to overtake a group that has members and is behind
    interval: 1m
    input_series:
      - {series: 'loglane_group_overtaken_in_seconds{job="bad", instance="a", group="slow"}', values: '900x30'}
      - {series: 'loglane_group_lag_seconds{job="bad", instance="a", group="slow"}', values: '100x30'}
      - {series: 'loglane_group_members{job="bad", instance="a", group="slow"}', values: '1x30'}
      - {series: 'loglane_group_overtaken_in_seconds{job="good", instance="a", group="safe"}', values: '9000x30'}
      - {series: 'loglane_group_lag_seconds{job="good", instance="a", group="safe"}', values: '100x30'}
      - {series: 'loglane_group_members{job="good", instance="a", group="safe"}', values: '1x30'}
      - {series: 'loglane_group_overtaken_in_seconds{job="good", instance="a", group="level"}', values: '900x30'}
      - {series: 'loglane_group_lag_seconds{job="good", instance="a", group="level"}', values: '1x30'}
      - {series: 'loglane_group_members{job="good", instance="a", group="level"}', values: '1x30'}
      - {series: 'loglane_group_overtaken_in_seconds{job="good", instance="a", group="abandoned"}', values: '900x30'}
      - {series: 'loglane_group_lag_seconds{job="good", instance="a", group="abandoned"}', values: '100x30'}
      - {series: 'loglane_group_members{job="good", instance="a", group="abandoned"}', values: '0x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="LoglaneGroupLosingRecords", job="bad"}', value: 1}
  - name: a transaction outlasts any timeout
    interval: 1m
    input_series:
      - {series: 'loglane_oldest_transaction_seconds{job="bad", instance="a"}', values: '1201+60x30'}
      - {series: 'loglane_oldest_transaction_seconds{job="good", instance="a"}', values: '900x30'}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="LoglaneTransactionStuck", job="bad"}', value: 1}
