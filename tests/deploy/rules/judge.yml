rule_files: [../../../deploy/prometheus/rules/alerts.yml]
evaluation_interval: 1m
tests:
  - name: most checks fail, for whatever causes
    interval: 1m
    input_series:
      - series: mastwatch_judge_checks_total{job="mastwatch", outcome="ok"}
        values: 0+1x30 30x60 31+4x40
      - series: mastwatch_judge_checks_total{job="mastwatch", outcome="timeout"}
        values: 0x30 1+1x60 61x40
      - series: mastwatch_judge_checks_total{job="mastwatch", outcome="overloaded"}
        values: 0x30 1+1x60 61x40
      - series: mastwatch_judge_checks_total{job="mastwatch-quiet", outcome="timeout"}
        values: 0x60 1x70
    alert_rule_test:
      - {alertname: MastwatchJudgeFailing, eval_time: 54m}
      - alertname: MastwatchJudgeFailing
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning}
            exp_annotations:
              summary: 100% of the judge's checks fail.
              runbook: docs/runbook.md#mastwatchjudgefailing
      - {alertname: MastwatchJudgeFailing, eval_time: 110m}

  - name: checks are skipped for want of budget
    interval: 1m
    input_series:
      - series: mastwatch_judge_skips_total{job="mastwatch", reason="budget"}
        values: 0x9 1+1x10 11x80
      - series: mastwatch_judge_skips_total{job="mastwatch", reason="run_cap"}
        values: 0+1x100
    alert_rule_test:
      - {alertname: MastwatchJudgeOutOfBudget, eval_time: 9m}
      - alertname: MastwatchJudgeOutOfBudget
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: mastwatch, severity: warning}
            exp_annotations:
              summary: The judge has spent today's budget and skips its checks until 00:00 UTC.
              runbook: docs/runbook.md#mastwatchjudgeoutofbudget
      - {alertname: MastwatchJudgeOutOfBudget, eval_time: 82m}

  - name: second opinions fail, or are skipped, or are slow
    interval: 1m
    input_series:
      - series: mastwatch_second_opinion_checks_total{job="failing", verdict="working"}
        values: 0+2x20 40x30 42+2x40
      - series: mastwatch_second_opinion_failures_total{job="failing", cause="timeout"}
        values: 0x20 2+2x30 62x40
      - series: mastwatch_second_opinion_checks_total{job="spent", verdict="working"}
        values: 0x90
      - series: mastwatch_second_opinion_skips_total{job="spent", reason="budget"}
        values: 0x20 2+2x30 62x40
      - series: mastwatch_second_opinion_checks_total{job="healthy", verdict="working"}
        values: 0+20x90
      - series: mastwatch_second_opinion_failures_total{job="healthy", cause="refusal"}
        values: 0+1x90
      - series: mastwatch_second_opinion_skips_total{job="healthy", reason="shutdown"}
        values: 0+50x90
    alert_rule_test:
      - {alertname: MastwatchSecondOpinionMissing, eval_time: 26m}
      - alertname: MastwatchSecondOpinionMissing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: failing, severity: warning}
            exp_annotations: &missing
              summary: Many second opinions fail or are skipped, so a loop that the rules cannot see may page nobody.
              runbook: docs/runbook.md#mastwatchsecondopinionmissing
          - exp_labels: {job: spent, severity: warning}
            exp_annotations: *missing
      - {alertname: MastwatchSecondOpinionMissing, eval_time: 70m}
