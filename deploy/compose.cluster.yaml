# docker compose -f deploy/compose.cluster.yaml up --build
# For trying a cluster out. One machine, one broker and one database survive the loss of a node and nothing more.
name: mastwatch-cluster

x-settings: &settings
  MASTWATCH_ALLOWED_HOSTS: '["mastwatch", "receiver-1", "receiver-2", "worker-1", "worker-2"]'
  MASTWATCH_DATABASE_URL: postgresql://mastwatch:${POSTGRES_PASSWORD:-mastwatch}@postgres/mastwatch
  MASTWATCH_CLUSTER__BROKER_URL: rabbitmq-stream://mastwatch:${RABBITMQ_PASSWORD:-mastwatch}@rabbitmq:5552

services:
  receiver-1:
    extends: {file: compose.yaml, service: mastwatch}
    environment:
      <<: *settings
      MASTWATCH_CLUSTER__ROLE: receiver
      MASTWATCH_JUDGE__API_KEY: ""
    volumes: !override ["./config:/etc/mastwatch:ro"]
    ports: !reset []
    # A node waits for the broker by itself, but exits without its database.
    depends_on:
      postgres:
        condition: service_healthy

  receiver-2:
    extends: receiver-1

  worker-1:
    extends: receiver-1
    environment:
      MASTWATCH_CLUSTER__ROLE: worker
      MASTWATCH_JUDGE__API_KEY: ${MASTWATCH_JUDGE__API_KEY:-}

  worker-2:
    extends: worker-1

  # The load balancer has the single process's name and ports, so senders see no difference.
  mastwatch:
    image: haproxy:3.2-alpine
    restart: unless-stopped
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:4318/readyz"]
      interval: 10s
      start_period: 120s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mastwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-mastwatch}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that sets up a new database answers only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mastwatch]
      interval: 5s
      start_period: 60s

  rabbitmq:
    image: rabbitmq:4.2
    restart: unless-stopped
    # RabbitMQ stores its data under its host name, so the name must not change.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: mastwatch
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-mastwatch}
    configs:
      - source: rabbitmq-plugins
        target: /etc/rabbitmq/enabled_plugins
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  prometheus:
    extends: {file: compose.yaml, service: prometheus}
    volumes: ["./prometheus/targets.cluster.yml:/etc/prometheus/targets.yml:ro"]

  alertmanager:
    extends: {file: compose.yaml, service: alertmanager}

  grafana:
    extends: {file: compose.yaml, service: grafana}

  demo:
    extends: {file: compose.yaml, service: demo}

configs:
  metrics-token:
    content: ${MASTWATCH_METRICS_TOKEN:-unset}
  rabbitmq-plugins:
    content: "[rabbitmq_stream]."

volumes:
  alertmanager:
  postgres:
  prometheus:
  rabbitmq:
