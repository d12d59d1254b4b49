# `severity: page` is for a run that is wasting money, or for a fault that would hide such a run. The rest can wait.
groups:
  - name: mastwatch-agents
    rules:
      # This is the fallback for mastwatch's own push to Alertmanager, so it does not fire while the push works: there
      # are recent deliveries (a firing alert is pushed every minute), and none is pending or dropped. Inhibition alone
      # is not enough, because this alert outlasts the pushed one by a scrape and would then notify. The gauge counts an
      # alert for at least five minutes, so a loop that ends between two scrapes still fires this.
      - alert: MastwatchRunLooping
        expr: |
          sum by (job, service, tool) (mastwatch_firing_pages{cause="loop"}) > 0
          unless on (job) (
            sum by (job) (increase(mastwatch_deliveries_total{target="alertmanager", outcome="delivered"}[5m])) > 0
            and max by (job) (mastwatch_pending_deliveries{target="alertmanager"}) == 0
            and sum by (job) (increase(mastwatch_deliveries_total{target="alertmanager", outcome="dropped"}[5m])) == 0
          )
        for: 30s
        # A restart or a takeover hides the gauge for a moment, and must not start a second incident.
        keep_firing_for: 2m
        labels:
          severity: page
          source: prometheus
        annotations:
          summary: "Runs of {{ $labels.service }} are looping{{ with $labels.tool }} on {{ . }}{{ end }}."
          count: "{{ $value }}"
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
          summary: "{{ $labels.service }} has gone over a budget."
          count: "{{ $value }}"
          runbook: docs/runbook.md#mastwatchoverbudget

      # Both periods need enough runs, and the rise must be large in ratio and in points, or chance would fire this.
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
          summary: >-
            Mode {{ $labels.mode }} affects {{ $value | humanizePercentage }} of the last hour's runs of
            {{ $labels.service }}, over twice the share of the day before (found by: {{ $labels.found_by }}).
          runbook: docs/runbook.md#mastwatchfailuremoderising

      # A call also fails when an agent overflows its context, so a finding must have blamed the provider too.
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
          summary: >-
            {{ $value | humanizePercentage }} of the model calls of {{ $labels.service }} fail, and the errors point to
            the provider.
          runbook: docs/runbook.md#mastwatchprovideroutage

  - name: mastwatch-judge
    rules:
      # The window is long because the judge makes few calls, and fewer still while it backs off.
      - alert: MastwatchJudgeFailing
        expr: |
          sum by (job) (increase(mastwatch_judge_checks_total{outcome!="ok"}[30m]))
            / sum by (job) (increase(mastwatch_judge_checks_total[30m])) > 0.5
          and sum by (job) (increase(mastwatch_judge_checks_total{outcome!="ok"}[30m])) >= 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the judge's checks fail."
          runbook: docs/runbook.md#mastwatchjudgefailing

      # This counts skips because the budget's gauge never reaches zero: checks stop once a call's worst case exceeds
      # it.
      - alert: MastwatchJudgeOutOfBudget
        expr: sum by (job) (increase(mastwatch_judge_skips_total{reason="budget"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: The judge has spent today's budget and skips its checks until 00:00 UTC.
          runbook: docs/runbook.md#mastwatchjudgeoutofbudget

      # A check that is skipped at a shutdown is left out, since each rollout has a few.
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

      # One alert covers every way of being up but not analysing: spans arrive and none is read, a partition is far
      # behind, a partition has no worker (and so reports no lag), or the service has failed to detect its own test loop
      # three times in a row.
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
          summary: "{{ $value | humanizePercentage }} of OTLP requests are refused as {{ $labels.outcome }}."
          runbook: docs/runbook.md#mastwatchrefusingspans

      # The excluded reasons only lose detail in the metrics, or follow from a deletion, so they cannot hide a loop.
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
          summary: "mastwatch has dropped data in the last 30 minutes: {{ $labels.reason }}."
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
          summary: "The telemetry hides parts of runs, so loops may be missed: {{ $labels.kind }}."
          runbook: docs/runbook.md#mastwatchblind

      # Quiet nights are normal, so silence counts only at an hour that had traffic yesterday.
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

      # This is only a warning, because the loop behind an undelivered alert also fires MastwatchRunLooping above.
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

      # A repair at start-up is counted before the first scrape, where `increase` would miss it.
      - alert: MastwatchStoreRepaired
        expr: |
          sum by (job, kind) (
            mastwatch_store_repairs_total > 0 unless mastwatch_store_repairs_total offset 1h
            or increase(mastwatch_store_repairs_total[1h])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "The store was damaged, and mastwatch set aside what it could not read: {{ $labels.kind }}."
          runbook: docs/runbook.md#mastwatchstorerepaired

      # `for` outlasts the window, so one error does not fire this.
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
          summary: "{{ $labels.instance }} cannot reach RabbitMQ."
          runbook: docs/runbook.md#mastwatchbrokerunreachable
