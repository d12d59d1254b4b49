# Written by `python -m deploy.generate`. Edit the source, not this file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: mastwatch
spec:
  groups:
  - name: mastwatch-rates
    interval: 30s
    rules:
    - record: service_release:mastwatch_runs:increase1h
      expr: |-
        sum by (job, service, release) (
          increase(mastwatch_runs_total[1h])
          or label_replace(min_over_time(mastwatch_runs_total[1h]) unless last_over_time(mastwatch_runs_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_release:mastwatch_runs_failing:increase1h
      expr: |-
        sum by (job, service, release) (
          increase(mastwatch_runs_failing_total[1h])
          or label_replace(min_over_time(mastwatch_runs_failing_total[1h]) unless last_over_time(mastwatch_runs_failing_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_release_category:mastwatch_runs_affected:increase1h
      expr: |-
        sum by (job, service, release, category) (
          increase(mastwatch_category_runs_affected_total[1h])
          or label_replace(min_over_time(mastwatch_category_runs_affected_total[1h]) unless last_over_time(mastwatch_category_runs_affected_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_agent:mastwatch_runs:increase1h
      expr: |-
        sum by (job, service, agent) (
          increase(mastwatch_agent_runs_total[1h])
          or label_replace(min_over_time(mastwatch_agent_runs_total[1h]) unless last_over_time(mastwatch_agent_runs_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_agent_mode:mastwatch_runs_affected:increase1h
      expr: |-
        sum by (job, service, agent, mode) (
          increase(mastwatch_agent_runs_affected_total[1h])
          or label_replace(min_over_time(mastwatch_agent_runs_affected_total[1h]) unless last_over_time(mastwatch_agent_runs_affected_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_kind:mastwatch_provider_faults:increase1h
      expr: |-
        sum by (job, service, kind) (
          increase(mastwatch_provider_faults_total[1h])
          or label_replace(min_over_time(mastwatch_provider_faults_total[1h]) unless last_over_time(mastwatch_provider_faults_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_release_mode:mastwatch_runs_affected:increase1h
      expr: |-
        sum by (job, service, release, mode) (
          increase(mastwatch_runs_affected_total[1h])
          or label_replace(min_over_time(mastwatch_runs_affected_total[1h]) unless last_over_time(mastwatch_runs_affected_total[1h] offset 1h), "part", "first", "", "")
        )
      labels:
        found_by: rules
    - record: service_release_mode:mastwatch_runs_checked:increase1h
      expr: service_release:mastwatch_runs:increase1h + on (job, service, release) group_right () 0 * service_release_mode:mastwatch_runs_affected:increase1h{found_by="rules"}
      labels:
        found_by: rules
    - record: service_release:mastwatch_judge_sampled_runs:increase1h
      expr: |-
        sum by (job, service, release) (
          increase(mastwatch_judge_sampled_runs_total[1h])
          or label_replace(min_over_time(mastwatch_judge_sampled_runs_total[1h]) unless last_over_time(mastwatch_judge_sampled_runs_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_release_mode:mastwatch_judge_sampled_runs_unknown:increase1h
      expr: |-
        sum by (job, service, release, mode) (
          increase(mastwatch_judge_sampled_runs_unknown_total[1h])
          or label_replace(min_over_time(mastwatch_judge_sampled_runs_unknown_total[1h]) unless last_over_time(mastwatch_judge_sampled_runs_unknown_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_release_mode:mastwatch_runs_affected:increase1h
      expr: |-
        sum by (job, service, release, mode) (
          increase(mastwatch_judge_sampled_runs_affected_total[1h])
          or label_replace(min_over_time(mastwatch_judge_sampled_runs_affected_total[1h]) unless last_over_time(mastwatch_judge_sampled_runs_affected_total[1h] offset 1h), "part", "first", "", "")
        )
      labels:
        found_by: judge
    - record: service_release_mode:mastwatch_runs_checked:increase1h
      expr: service_release:mastwatch_judge_sampled_runs:increase1h - on (job, service, release) group_right () service_release_mode:mastwatch_judge_sampled_runs_unknown:increase1h
      labels:
        found_by: judge
    - record: service_mode:mastwatch_runs_affected:increase1h
      expr: sum by (job, service, mode, found_by) (service_release_mode:mastwatch_runs_affected:increase1h)
    - record: service_mode:mastwatch_runs_checked:increase1h
      expr: sum by (job, service, mode, found_by) (service_release_mode:mastwatch_runs_checked:increase1h)
    - record: service_mode:mastwatch_runs_affected:ratio1h
      expr: clamp_max(sum by (job, service, mode, found_by) (service_release_mode:mastwatch_runs_affected:increase1h) / (sum by (job, service, mode, found_by) (service_release_mode:mastwatch_runs_checked:increase1h) > 0), 1)
    - record: service_release_mode:mastwatch_runs_affected:ratio1h
      expr: clamp_max(sum by (job, service, mode, found_by, release) (service_release_mode:mastwatch_runs_affected:increase1h) / (sum by (job, service, mode, found_by, release) (service_release_mode:mastwatch_runs_checked:increase1h) > 0), 1)
    - record: service_category:mastwatch_runs_affected:ratio1h
      expr: clamp_max(sum by (job, service, category) (service_release_category:mastwatch_runs_affected:increase1h) / on (job, service) group_left () (sum by (job, service) (service_release:mastwatch_runs:increase1h) > 0), 1)
    - record: service_agent_mode:mastwatch_runs_affected:ratio1h
      expr: clamp_max(sum by (job, service, agent, mode) (service_agent_mode:mastwatch_runs_affected:increase1h) / on (job, service, agent) group_left () (sum by (job, service, agent) (service_agent:mastwatch_runs:increase1h) > 0), 1)
    - record: service:mastwatch_runs_failing:ratio1h
      expr: clamp_max(sum by (job, service) (service_release:mastwatch_runs_failing:increase1h) / (sum by (job, service) (service_release:mastwatch_runs:increase1h) > 0), 1)
    - record: service_mode:mastwatch_runs_checked:increase_day_before
      expr: sum_over_time(service_mode:mastwatch_runs_checked:increase1h[1d:1h] offset 1h)
    - record: service_mode:mastwatch_runs_affected:ratio_day_before
      expr: sum_over_time(service_mode:mastwatch_runs_affected:increase1h[1d:1h] offset 1h) / (sum_over_time(service_mode:mastwatch_runs_checked:increase1h[1d:1h] offset 1h) > 0)
  - name: mastwatch-money
    interval: 30s
    rules:
    - record: service:mastwatch_dollars:increase1h
      expr: |-
        sum by (job, service) (
          increase(mastwatch_dollars_total[1h])
          or label_replace(min_over_time(mastwatch_dollars_total[1h]) unless last_over_time(mastwatch_dollars_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_mode:mastwatch_dollars_wasted:increase1h
      expr: |-
        sum by (job, service, mode) (
          increase(mastwatch_dollars_wasted_total[1h])
          or label_replace(min_over_time(mastwatch_dollars_wasted_total[1h]) unless last_over_time(mastwatch_dollars_wasted_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service:mastwatch_dollars_wasted:ratio1h
      expr: clamp_max(sum by (job, service) (service_mode:mastwatch_dollars_wasted:increase1h) / (sum by (job, service) (service:mastwatch_dollars:increase1h) > 0), 1)
    - record: service_agent_model:mastwatch_dollars:increase1h
      expr: |-
        sum by (job, service, agent, model) (
          increase(mastwatch_usage_dollars_total[1h])
          or label_replace(min_over_time(mastwatch_usage_dollars_total[1h]) unless last_over_time(mastwatch_usage_dollars_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_agent_tool:mastwatch_dollars:increase1h
      expr: |-
        sum by (job, service, agent, tool) (
          increase(mastwatch_usage_tool_dollars_total[1h])
          or label_replace(min_over_time(mastwatch_usage_tool_dollars_total[1h]) unless last_over_time(mastwatch_usage_tool_dollars_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_by:mastwatch_stops:increase1h
      expr: |-
        sum by (job, service, by) (
          increase(mastwatch_stops_total[1h])
          or label_replace(min_over_time(mastwatch_stops_total[1h]) unless last_over_time(mastwatch_stops_total[1h] offset 1h), "part", "first", "", "")
        )
    - record: service_by:mastwatch_nudges:increase1h
      expr: |-
        sum by (job, service, by) (
          increase(mastwatch_nudges_total[1h])
          or label_replace(min_over_time(mastwatch_nudges_total[1h]) unless last_over_time(mastwatch_nudges_total[1h] offset 1h), "part", "first", "", "")
        )
  - name: mastwatch-agents
    rules:
    - alert: MastwatchRunLooping
      expr: |
        sum by (job, service, tool) (mastwatch_firing_pages{cause="loop"}) > 0
        unless on (job) (
          sum by (job) (increase(mastwatch_deliveries_total{target="alertmanager", outcome="delivered"}[5m])) > 0
          and max by (job) (mastwatch_pending_deliveries{target="alertmanager"}) == 0
          and sum by (job) (increase(mastwatch_deliveries_total{target="alertmanager", outcome="dropped"}[5m])) == 0
        )
      for: 30s
      keep_firing_for: 2m
      labels:
        severity: page
        source: prometheus
      annotations:
        summary: Runs of {{ $labels.service }} are looping{{ with $labels.tool }} on {{ . }}{{ end }}.
        count: '{{ $value }}'
        runbook: docs/runbook.md#mastwatchrunlooping
    - alert: MastwatchOverBudget
      expr: |
        sum by (job, service, tool) (mastwatch_firing_pages{cause="budget"}) > 0
        unless on (job) (
          sum by (job) (increase(mastwatch_deliveries_total{target="alertmanager", outcome="delivered"}[5m])) > 0
          and max by (job) (mastwatch_pending_deliveries{target="alertmanager"}) == 0
          and sum by (job) (increase(mastwatch_deliveries_total{target="alertmanager", outcome="dropped"}[5m])) == 0
        )
      for: 30s
      keep_firing_for: 2m
      labels:
        severity: page
        source: prometheus
      annotations:
        summary: '{{ $labels.service }} has gone over a budget.'
        count: '{{ $value }}'
        runbook: docs/runbook.md#mastwatchoverbudget
    - alert: MastwatchFailureModeRising
      expr: |
        service_mode:mastwatch_runs_affected:ratio1h > 2 * service_mode:mastwatch_runs_affected:ratio_day_before
        and service_mode:mastwatch_runs_affected:ratio1h > 0.05 + service_mode:mastwatch_runs_affected:ratio_day_before
        and service_mode:mastwatch_runs_affected:increase1h >= 10
        and service_mode:mastwatch_runs_checked:increase1h >= 50
        and service_mode:mastwatch_runs_checked:increase_day_before >= 50
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: 'Mode {{ $labels.mode }} affects {{ $value | humanizePercentage }} of the last hour''s runs of {{ $labels.service }}, over twice the share of the day before (found by: {{ $labels.found_by }}).'
        runbook: docs/runbook.md#mastwatchfailuremoderising
    - alert: MastwatchProviderOutage
      expr: |
        sum by (job, service) (increase(mastwatch_model_calls_total{outcome="error"}[5m]))
          / sum by (job, service) (increase(mastwatch_model_calls_total[5m])) > 0.25
        and sum by (job, service) (increase(mastwatch_model_calls_total{outcome="error"}[5m])) >= 10
        and sum by (job, service) (service_kind:mastwatch_provider_faults:increase1h{kind!="refusal"}) > 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of the model calls of {{ $labels.service }} fail, and the errors point to the provider.'
        runbook: docs/runbook.md#mastwatchprovideroutage
  - name: mastwatch-judge
    rules:
    - alert: MastwatchJudgeFailing
      expr: |
        sum by (job) (increase(mastwatch_judge_checks_total{outcome!="ok"}[30m]))
          / sum by (job) (increase(mastwatch_judge_checks_total[30m])) > 0.5
        and sum by (job) (increase(mastwatch_judge_checks_total{outcome!="ok"}[30m])) >= 3
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of the judge''s checks fail.'
        runbook: docs/runbook.md#mastwatchjudgefailing
    - alert: MastwatchJudgeOutOfBudget
      expr: sum by (job) (increase(mastwatch_judge_skips_total{reason="budget"}[1h])) > 0
      labels:
        severity: warning
      annotations:
        summary: The judge has spent today's budget and skips its checks until 00:00 UTC.
        runbook: docs/runbook.md#mastwatchjudgeoutofbudget
    - alert: MastwatchSecondOpinionMissing
      expr: |
        sum by (job) (
          increase(mastwatch_second_opinion_failures_total[15m])
          or increase(mastwatch_second_opinion_skips_total{reason!="shutdown"}[15m])
        ) > clamp_min(sum by (job) (increase(mastwatch_second_opinion_checks_total[15m])) / 4, 2)
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: Many second opinions fail or are skipped, so a loop that the rules cannot see may page nobody.
        runbook: docs/runbook.md#mastwatchsecondopinionmissing
  - name: mastwatch-monitor
    rules:
    - alert: MastwatchDown
      expr: max by (job) (up{job=~"mastwatch.*"}) == 0 or absent(up{job=~"mastwatch.*"})
      for: 5m
      labels:
        severity: page
      annotations:
        summary: Prometheus reaches no mastwatch process, so a looping run may page nobody.
        runbook: docs/runbook.md#mastwatchdown
    - alert: MastwatchNodeDown
      expr: up{job=~"mastwatch.*"} == 0 and on (job) up == 1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Prometheus cannot reach {{ $labels.instance }}. The cluster's other nodes answer.
        runbook: docs/runbook.md#mastwatchnodedown
    - alert: MastwatchAnalysisStalled
      expr: |
        (
          sum by (job) (mastwatch_backlog_spans) > 0
          or sum by (job) (increase(mastwatch_spans_total{outcome="accepted"}[5m])) > 0
          or sum by (job) (increase(mastwatch_ingest_requests_total{outcome="unavailable"}[5m])) > 1
        ) unless sum by (job) (increase(mastwatch_analysis_delay_seconds_count[5m])) > 0
        or max by (job) (mastwatch_cluster_lag_seconds) > 300
        or max by (job) (mastwatch_self_check_age_seconds > 3 * mastwatch_self_check_interval_seconds)
        or (
          max by (job) (mastwatch_cluster_partitions)
          unless sum by (job) (mastwatch_cluster_owned_partitions) >= max by (job) (mastwatch_cluster_partitions)
        )
      for: 5m
      labels:
        severity: page
      annotations:
        summary: mastwatch is up but is not analysing spans, so a looping run may page nobody.
        runbook: docs/runbook.md#mastwatchanalysisstalled
    - alert: MastwatchAnalysisLagging
      expr: |
        histogram_quantile(0.9, sum by (job, le) (rate(mastwatch_analysis_delay_seconds_bucket[5m]))) > 15
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Spans wait over 15 s to be analysed, so alerts are delayed as long.
        runbook: docs/runbook.md#mastwatchanalysislagging
    - alert: MastwatchRefusingSpans
      expr: |
        sum by (job, outcome) (rate(mastwatch_ingest_requests_total{outcome!="ok"}[5m]))
          / on (job) group_left sum by (job) (rate(mastwatch_ingest_requests_total[5m])) > 0.05
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of OTLP requests are refused as {{ $labels.outcome }}.'
        runbook: docs/runbook.md#mastwatchrefusingspans
    - alert: MastwatchDropping
      expr: |
        sum by (job, reason) (
          increase(mastwatch_dropped_total{reason!~"label_values|agents_per_run|deleted_run"}[30m])
          or label_replace(increase(mastwatch_spans_total{outcome="rejected"}[30m]), "reason", "rejected", "", "")
          or label_replace(increase(mastwatch_cluster_lost_batches_total[30m]), "reason", "lost_batches", "", "")
          or label_replace(increase(mastwatch_cluster_stream_resets_total[30m]), "reason", "stream_reset", "", "")
        ) > 0
      labels:
        severity: warning
      annotations:
        summary: 'mastwatch has dropped data in the last 30 minutes: {{ $labels.reason }}.'
        runbook: docs/runbook.md#mastwatchdropping
    - alert: MastwatchBlind
      expr: |
        sum by (job, kind) (increase(mastwatch_blind_spots_total[30m])) >= 20
        and sum by (job, kind) (increase(mastwatch_blind_spots_total[30m]))
          > on (job) group_left 0.05 * sum by (job) (increase(mastwatch_spans_total{outcome="accepted"}[30m]))
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: 'The telemetry hides parts of runs, so loops may be missed: {{ $labels.kind }}.'
        runbook: docs/runbook.md#mastwatchblind
    - alert: MastwatchNoSpans
      expr: |
        sum by (job) (increase(mastwatch_spans_total{outcome="accepted"}[1h])) == 0
        and sum by (job) (increase(mastwatch_spans_total{outcome="accepted"}[1h] offset 1d)) > 0
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: No agent's spans have arrived for two hours, though they did at this time yesterday.
        runbook: docs/runbook.md#mastwatchnospans
    - alert: MastwatchDeliveryFailing
      expr: |
        sum by (job, target) (increase(mastwatch_deliveries_total{outcome="failed"}[5m])) > 0
          and max by (job, target) (mastwatch_pending_deliveries) > 0
        or sum by (job, target) (increase(mastwatch_deliveries_total{outcome="dropped"}[30m])) > 0
        or sum by (job, target) (increase(mastwatch_deliveries_total{outcome="partial"}[3m])) > 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: mastwatch cannot deliver alerts to its {{ $labels.target }} target.
        runbook: docs/runbook.md#mastwatchdeliveryfailing
    - alert: MastwatchStoreRepaired
      expr: |
        sum by (job, kind) (
          mastwatch_store_repairs_total > 0 unless mastwatch_store_repairs_total offset 1h
          or increase(mastwatch_store_repairs_total[1h])
        ) > 0
      labels:
        severity: warning
      annotations:
        summary: 'The store was damaged, and mastwatch set aside what it could not read: {{ $labels.kind }}.'
        runbook: docs/runbook.md#mastwatchstorerepaired
    - alert: MastwatchErrors
      expr: sum by (job, cause) (increase(mastwatch_errors_total[5m])) > 0
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: mastwatch keeps failing with {{ $labels.cause }} errors.
        runbook: docs/runbook.md#mastwatcherrors
    - alert: MastwatchConfigRefused
      expr: min by (job) (mastwatch_config_reload_ok) == 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: mastwatch refused its config file and runs on the old settings. It will not start with this file.
        runbook: docs/runbook.md#mastwatchconfigrefused
  - name: mastwatch-cluster
    rules:
    - alert: MastwatchClusterLagging
      expr: max by (job) (mastwatch_cluster_lag_seconds) > 30
      for: 2m
      labels:
        severity: warning
      annotations:
        summary: The slowest partition is {{ $value | humanizeDuration }} behind, so its alerts are delayed as long.
        runbook: docs/runbook.md#mastwatchclusterlagging
    - alert: MastwatchBrokerUnreachable
      expr: mastwatch_cluster_broker_up == 0
      for: 2m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.instance }} cannot reach RabbitMQ.'
        runbook: docs/runbook.md#mastwatchbrokerunreachable
