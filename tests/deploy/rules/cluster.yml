rule_files: [../../../deploy/prometheus/rules/alerts.yml]
evaluation_interval: 1m
tests:
  - name: one node is down, and then all are, which is another alert
    interval: 1m
    input_series:
      - series: up{job="mastwatch", instance="a"}
        values: 1x4 0x30
      - series: up{job="mastwatch", instance="b"}
        values: 1x19 0x15
    alert_rule_test:
      - {alertname: MastwatchNodeDown, eval_time: 14m}
      - alertname: MastwatchNodeDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning, instance: a}
            exp_annotations:
              summary: Prometheus cannot reach a. The cluster's other nodes answer.
              runbook: docs/runbook.md#mastwatchnodedown
      - {alertname: MastwatchNodeDown, eval_time: 20m}

  - name: one partition falls behind
    interval: 1m
    input_series:
      - series: mastwatch_cluster_lag_seconds{job="mastwatch", partition="0"}
        values: 1x4 90x4 1x5
      - series: mastwatch_cluster_lag_seconds{job="mastwatch", partition="1"}
        values: 2x15
    alert_rule_test:
      - {alertname: MastwatchClusterLagging, eval_time: 6m}
      - alertname: MastwatchClusterLagging
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning}
            exp_annotations:
              summary: The slowest partition is 1m 30s behind, so its alerts are delayed as long.
              runbook: docs/runbook.md#mastwatchclusterlagging
      - {alertname: MastwatchClusterLagging, eval_time: 10m}

  - name: one partition falls far behind
    interval: 1m
    input_series:
      - series: mastwatch_cluster_lag_seconds{job="mastwatch", partition="0"}
        values: 1x4 400x9 1x5
    alert_rule_test:
      - {alertname: MastwatchAnalysisStalled, eval_time: 9m}
      - alertname: MastwatchAnalysisStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchanalysisstalled
      - {alertname: MastwatchAnalysisStalled, eval_time: 15m}

  - name: a partition has no worker, and later no worker is left to report
    interval: 1m
    input_series:
      - series: mastwatch_cluster_partitions{job="mastwatch", instance="receiver"}
        values: 8x40
      - series: mastwatch_cluster_partitions{job="mastwatch", instance="a"}
        values: 8x19 stale
      - series: mastwatch_cluster_owned_partitions{job="mastwatch", instance="a"}
        values: 4x19 stale
      - series: mastwatch_cluster_owned_partitions{job="mastwatch", instance="b"}
        values: 4x4 3x9 4x4 stale
    alert_rule_test:
      - {alertname: MastwatchAnalysisStalled, eval_time: 9m}
      - alertname: MastwatchAnalysisStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchanalysisstalled
      - {alertname: MastwatchAnalysisStalled, eval_time: 19m}
      - alertname: MastwatchAnalysisStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchanalysisstalled

  - name: one node loses the broker
    interval: 1m
    input_series:
      - series: mastwatch_cluster_broker_up{job="mastwatch", instance="a"}
        values: 1x4 0x4 1x5
      - series: mastwatch_cluster_broker_up{job="mastwatch", instance="b"}
        values: 1x15
    alert_rule_test:
      - {alertname: MastwatchBrokerUnreachable, eval_time: 6m}
      - alertname: MastwatchBrokerUnreachable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning, instance: a}
            exp_annotations:
              summary: a cannot reach RabbitMQ.
              runbook: docs/runbook.md#mastwatchbrokerunreachable
      - {alertname: MastwatchBrokerUnreachable, eval_time: 10m}
