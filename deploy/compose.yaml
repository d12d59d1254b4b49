# docker compose -f deploy/compose.yaml up --build
# Add `--profile demo` before `up` for demo traffic. Variables can go in deploy/.env.
name: mastwatch

services:
  mastwatch:
    build: &build
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    environment:
      MASTWATCH_CONFIG: /etc/mastwatch/mastwatch.toml
      MASTWATCH_ALERTMANAGER: http://alertmanager:9093
      MASTWATCH_EXTERNAL_URL: ${MASTWATCH_EXTERNAL_URL:-http://127.0.0.1:4318}
      # Tokens are optional only because every port is published on loopback. Set all three before you change that.
      MASTWATCH_ALLOW_UNAUTHENTICATED: "true"
      MASTWATCH_ALLOWED_HOSTS: '["mastwatch"]'
      MASTWATCH_INGEST_TOKEN: ${MASTWATCH_INGEST_TOKEN:-}
      MASTWATCH_API_TOKEN: ${MASTWATCH_API_TOKEN:-}
      MASTWATCH_METRICS_TOKEN: ${MASTWATCH_METRICS_TOKEN:-}
      MASTWATCH_SECOND_OPINION: ${MASTWATCH_SECOND_OPINION:-}
      MASTWATCH_JUDGE__ENABLED: ${MASTWATCH_JUDGE__ENABLED:-}
      MASTWATCH_JUDGE__API_KEY: ${MASTWATCH_JUDGE__API_KEY:-}
    volumes:
      # The folder is mounted because a mounted file goes stale when an editor replaces it.
      - ./config:/etc/mastwatch:ro
      - mastwatch:/data
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:9090
    configs:
      - source: metrics-token
        target: /etc/prometheus/metrics-token
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/targets.yml:/etc/prometheus/targets.yml:ro
      - ./prometheus/rules:/etc/prometheus/rules:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      # Anyone on this machine may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/failure-modes.json
    volumes:
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

  demo:
    profiles: [demo]
    build: *build
    command: [demo, --endpoint, "http://mastwatch:4318"]
    environment:
      MASTWATCH_INGEST_TOKEN: ${MASTWATCH_INGEST_TOKEN:-}
      MASTWATCH_API_TOKEN: ${MASTWATCH_API_TOKEN:-}
    healthcheck:
      disable: true
    depends_on:
      mastwatch:
        condition: service_healthy

configs:
  metrics-token:
    # A service without a token ignores this one.
    content: ${MASTWATCH_METRICS_TOKEN:-unset}

volumes:
  alertmanager:
  mastwatch:
  prometheus:
