rule_files: [../../../deploy/prometheus/rules/alerts.yml]
evaluation_interval: 1m
tests:
  - name: the only process stops answering
    interval: 1m
    input_series:
      - series: up{job="mastwatch", instance="a"}
        values: 1x4 0x9 1x5
      - series: up{job="other"}
        values: 0x20
    alert_rule_test:
      - {alertname: MastwatchDown, eval_time: 9m}
      - alertname: MastwatchDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: Prometheus reaches no mastwatch process, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchdown
      - {alertname: MastwatchDown, eval_time: 15m}

  - name: it vanishes from service discovery
    interval: 1m
    input_series:
      - series: up{job="mastwatch", instance="a"}
        values: 1x4 stale _x9 1x5
    alert_rule_test:
      - {alertname: MastwatchDown, eval_time: 9m}
      - alertname: MastwatchDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Prometheus reaches no mastwatch process, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchdown
      - {alertname: MastwatchDown, eval_time: 15m}

  - name: the backlog is full and does not move
    interval: 1m
    input_series:
      - series: mastwatch_backlog_spans{job="mastwatch"}
        values: 0x4 20000x19 0x10
      - series: mastwatch_analysis_delay_seconds_count{job="mastwatch"}
        values: 0+10x4 40x19 50+10x10
      - series: mastwatch_spans_total{job="mastwatch", outcome="accepted"}
        values: 0+10x4 40x19 50+10x10
    alert_rule_test:
      - {alertname: MastwatchAnalysisStalled, eval_time: 12m}
      - alertname: MastwatchAnalysisStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchanalysisstalled
      - {alertname: MastwatchAnalysisStalled, eval_time: 26m}

  - name: the service's own loop does not come out of one worker
    interval: 1m
    input_series:
      - series: mastwatch_self_check_age_seconds{job="mastwatch", instance="a"}
        values: 59x4 119+60x10 10x5
      - series: mastwatch_self_check_age_seconds{job="mastwatch", instance="b"}
        values: 59x22
      - series: mastwatch_self_check_interval_seconds{job="mastwatch", instance="a"}
        values: 60x22
      - series: mastwatch_self_check_interval_seconds{job="mastwatch", instance="b"}
        values: 60x22
      - series: mastwatch_self_check_age_seconds{job="mastwatch-hourly"}
        values: 0+60x22
      - series: mastwatch_self_check_interval_seconds{job="mastwatch-hourly"}
        values: 3600x22
    alert_rule_test:
      - {alertname: MastwatchAnalysisStalled, eval_time: 11m}
      - alertname: MastwatchAnalysisStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchanalysisstalled
      - {alertname: MastwatchAnalysisStalled, eval_time: 16m}

  - name: the store is repaired before the first scrape
    interval: 1m
    input_series:
      - series: mastwatch_store_repairs_total{job="mastwatch", kind="file"}
        values: _x5 1x90
      - series: mastwatch_store_repairs_total{job="mastwatch", kind="rows"}
        values: _x5 0x90
    alert_rule_test:
      - {alertname: MastwatchStoreRepaired, eval_time: 4m}
      - alertname: MastwatchStoreRepaired
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: mastwatch, kind: file, severity: warning}
            exp_annotations:
              summary: "The store was damaged, and mastwatch set aside what it could not read: file."
              runbook: docs/runbook.md#mastwatchstorerepaired
      - {alertname: MastwatchStoreRepaired, eval_time: 70m}

  - name: one replica of Alertmanager is away
    interval: 1m
    input_series:
      - series: mastwatch_deliveries_total{job="mastwatch", target="alertmanager", outcome="partial"}
        values: 0x4 1+1x9 10x10
    alert_rule_test:
      - {alertname: MastwatchDeliveryFailing, eval_time: 9m}
      - alertname: MastwatchDeliveryFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: mastwatch, target: alertmanager, severity: warning}
            exp_annotations:
              summary: mastwatch cannot deliver alerts to its alertmanager target.
              runbook: docs/runbook.md#mastwatchdeliveryfailing
      - {alertname: MastwatchDeliveryFailing, eval_time: 19m}

  - name: spans are accepted and none is read
    interval: 1m
    input_series:
      - series: mastwatch_analysis_delay_seconds_count{job="mastwatch"}
        values: 0+10x4 40x19 50+10x10
      - series: mastwatch_spans_total{job="mastwatch", outcome="accepted"}
        values: 0+10x35
    alert_rule_test:
      - {alertname: MastwatchAnalysisStalled, eval_time: 12m}
      - alertname: MastwatchAnalysisStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchanalysisstalled
      - {alertname: MastwatchAnalysisStalled, eval_time: 26m}

  - name: the store takes nothing, and later nothing is offered
    interval: 1m
    input_series:
      - series: mastwatch_analysis_delay_seconds_count{job="mastwatch"}
        values: 7x40
      - series: mastwatch_ingest_requests_total{job="mastwatch", outcome="unavailable"}
        values: 0x4 10+10x14 150x20
    alert_rule_test:
      - {alertname: MastwatchAnalysisStalled, eval_time: 9m}
      - alertname: MastwatchAnalysisStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: page}
            exp_annotations:
              summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
              runbook: docs/runbook.md#mastwatchanalysisstalled
      - {alertname: MastwatchAnalysisStalled, eval_time: 30m}

  - name: every request waits between 15 and 60 s for a while
    interval: 1m
    input_series:
      - series: mastwatch_analysis_delay_seconds_bucket{job="mastwatch", le="15.0"}
        values: 0+10x4 40x19 50+10x10
      - series: mastwatch_analysis_delay_seconds_bucket{job="mastwatch", le="60.0"}
        values: 0+10x35
      - series: mastwatch_analysis_delay_seconds_bucket{job="mastwatch", le="+Inf"}
        values: 0+10x35
    alert_rule_test:
      - {alertname: MastwatchAnalysisLagging, eval_time: 14m}
      - alertname: MastwatchAnalysisLagging
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning}
            exp_annotations:
              summary: Spans wait over 15 s to be analysed, so alerts are delayed as long.
              runbook: docs/runbook.md#mastwatchanalysislagging
      - {alertname: MastwatchAnalysisLagging, eval_time: 31m}

  - name: a sender has the wrong token, while a rare bad request is let be
    interval: 1m
    input_series:
      - series: mastwatch_ingest_requests_total{job="mastwatch", outcome="ok"}
        values: 0+74x40
      - series: mastwatch_ingest_requests_total{job="mastwatch", outcome="bad_request"}
        values: 0+1x40
      - series: mastwatch_ingest_requests_total{job="mastwatch", outcome="unauthorized"}
        values: 0x4 25+25x19 500x15
    alert_rule_test:
      - {alertname: MastwatchRefusingSpans, eval_time: 14m}
      - alertname: MastwatchRefusingSpans
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning, outcome: unauthorized}
            exp_annotations:
              summary: 25% of OTLP requests are refused as unauthorized.
              runbook: docs/runbook.md#mastwatchrefusingspans
      - {alertname: MastwatchRefusingSpans, eval_time: 30m}

  - name: each kind of loss, beside a cap that loses no run
    interval: 1m
    input_series:
      - series: mastwatch_dropped_total{job="mastwatch", reason="live_runs"}
        values: 0x4 3x40
      - series: mastwatch_dropped_total{job="mastwatch", reason="label_values"}
        values: 0+5x45
      - series: mastwatch_spans_total{job="mastwatch", outcome="rejected"}
        values: 0x4 1x40
      - series: mastwatch_spans_total{job="mastwatch", outcome="ignored"}
        values: 0+5x45
      - series: mastwatch_cluster_lost_batches_total{job="mastwatch"}
        values: 0x4 1x40
      - series: mastwatch_cluster_stream_resets_total{job="mastwatch"}
        values: 0x4 1x40
    alert_rule_test:
      - {alertname: MastwatchDropping, eval_time: 4m}
      - alertname: MastwatchDropping
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning, reason: live_runs}
            exp_annotations:
              summary: "mastwatch has dropped data in the last 30 minutes: live_runs."
              runbook: docs/runbook.md#mastwatchdropping
          - exp_labels: {job: mastwatch, severity: warning, reason: rejected}
            exp_annotations:
              summary: "mastwatch has dropped data in the last 30 minutes: rejected."
              runbook: docs/runbook.md#mastwatchdropping
          - exp_labels: {job: mastwatch, severity: warning, reason: lost_batches}
            exp_annotations:
              summary: "mastwatch has dropped data in the last 30 minutes: lost_batches."
              runbook: docs/runbook.md#mastwatchdropping
          - exp_labels: {job: mastwatch, severity: warning, reason: stream_reset}
            exp_annotations:
              summary: "mastwatch has dropped data in the last 30 minutes: stream_reset."
              runbook: docs/runbook.md#mastwatchdropping
      - {alertname: MastwatchDropping, eval_time: 36m}

  - name: content goes missing, while a few late spans are let be
    interval: 1m
    input_series:
      - series: mastwatch_spans_total{job="mastwatch", outcome="accepted"}
        values: 0+100x120
      - series: mastwatch_blind_spots_total{job="mastwatch", kind="content_missing"}
        values: 0x30 100+100x29 3000x60
      - series: mastwatch_blind_spots_total{job="mastwatch", kind="late"}
        values: 0+2x120
    alert_rule_test:
      - {alertname: MastwatchBlind, eval_time: 46m}
      - alertname: MastwatchBlind
        eval_time: 48m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning, kind: content_missing}
            exp_annotations:
              summary: "The telemetry hides parts of runs, so loops may be missed: content_missing."
              runbook: docs/runbook.md#mastwatchblind
      - {alertname: MastwatchBlind, eval_time: 92m}

  - name: one target keeps failing, another refuses a page for good, and a third fails once
    interval: 1m
    input_series:
      - series: mastwatch_deliveries_total{job="mastwatch", target="webhook", outcome="failed"}
        values: 0x4 4+4x14 60x30
      - series: mastwatch_pending_deliveries{job="mastwatch", target="webhook"}
        values: 0x4 1x14 0x30
      - series: mastwatch_deliveries_total{job="mastwatch", target="slack", outcome="dropped"}
        values: 0x4 1x45
      - series: mastwatch_deliveries_total{job="mastwatch", target="alertmanager", outcome="failed"}
        values: 0x4 1x45
      - series: mastwatch_pending_deliveries{job="mastwatch", target="alertmanager"}
        values: 0x4 1 0x44
    alert_rule_test:
      - {alertname: MastwatchDeliveryFailing, eval_time: 9m}
      - alertname: MastwatchDeliveryFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning, target: webhook}
            exp_annotations:
              summary: mastwatch cannot deliver alerts to its webhook target.
              runbook: docs/runbook.md#mastwatchdeliveryfailing
          - exp_labels: {job: mastwatch, severity: warning, target: slack}
            exp_annotations:
              summary: mastwatch cannot deliver alerts to its slack target.
              runbook: docs/runbook.md#mastwatchdeliveryfailing
      - {alertname: MastwatchDeliveryFailing, eval_time: 36m}

  - name: errors that go on, beside one that does not
    interval: 1m
    input_series:
      - series: mastwatch_errors_total{job="mastwatch", cause="store"}
        values: 0x4 1+1x14 15x20
      - series: mastwatch_errors_total{job="mastwatch", cause="detector"}
        values: 0x4 1x35
    alert_rule_test:
      - {alertname: MastwatchErrors, eval_time: 14m}
      - alertname: MastwatchErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning, cause: store}
            exp_annotations:
              summary: mastwatch keeps failing with store errors.
              runbook: docs/runbook.md#mastwatcherrors
      - {alertname: MastwatchErrors, eval_time: 26m}

  - name: one process refuses the config file
    interval: 1m
    input_series:
      - series: mastwatch_config_reload_ok{job="mastwatch", instance="a"}
        values: 1x4 0x9 1x5
      - series: mastwatch_config_reload_ok{job="mastwatch", instance="b"}
        values: 1x20
    alert_rule_test:
      - {alertname: MastwatchConfigRefused, eval_time: 9m}
      - alertname: MastwatchConfigRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning}
            exp_annotations:
              summary: mastwatch refused its config file and runs on the old settings. It will not start with this file.
              runbook: docs/runbook.md#mastwatchconfigrefused
      - {alertname: MastwatchConfigRefused, eval_time: 15m}
