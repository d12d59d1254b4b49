templates:
  - mastwatch.tmpl

route:
  receiver: chat
  # Grouping leaves out the run and the source. All runs that are stuck on one tool are therefore one group, and one
  # PagerDuty incident, whether the alert came from mastwatch or from Prometheus.
  group_by: [alertname, service, tool]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    # Each test alert is its own group. Otherwise a second one would wait for the first one's group_interval.
    - matchers: [alertname = MastwatchTestPage]
      receiver: pager
      group_by: [alertname, run_id]
      group_wait: 0s
    - matchers: [severity = page]
      receiver: pager
      # This is long enough to collect the runs that hit one broken tool. An alert that ends before its group's next
      # notification reaches nobody, so mastwatch keeps each alert firing for `alerts.hold_seconds`, which must be
      # longer than this and than group_interval.
      group_wait: 10s
      repeat_interval: 4h
    # A new or regressed issue is announced once, with no message when its alert expires.
    - matchers: [severity = info]
      receiver: notices

inhibit_rules:
  # The Prometheus rule fires when any push fails, even for loops whose alerts were already delivered.
  - source_matchers: [alertname =~ Mastwatch.*, source = direct]
    target_matchers: [alertname =~ Mastwatch.*, source != direct]
    equal: [alertname, service, tool]

receivers:
  - name: pager
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/secrets/pagerduty-routing-key
        send_resolved: true
        severity: critical
        description: '{{ template "mastwatch.title" . }}'
        client: mastwatch
        client_url: '{{ template "mastwatch.link" . }}'
        details:
          firing: '{{ template "mastwatch.list" .Alerts.Firing }}'
          resolved: '{{ template "mastwatch.list" .Alerts.Resolved }}'
    slack_configs:
      - &slack
        api_url_file: /etc/alertmanager/secrets/slack-webhook-url
        send_resolved: true
        # Names and summaries hold agents' words. Only `pretext`, which is empty, is read as markup.
        mrkdwn_in: [pretext]
        link_names: false
        title: '{{ template "mastwatch.slack.title" . }}'
        fallback: '{{ template "mastwatch.slack.title" . }}'
        title_link: '{{ template "mastwatch.link" . }}'
        text: '{{ template "mastwatch.slack.text" . }}'

  - name: chat
    slack_configs: [*slack]

  - name: notices
    slack_configs:
      - <<: *slack
        send_resolved: false
