# Adds mastwatch beside the backend that your OpenTelemetry Collector already feeds:
#   otelcol --config your-config.yaml --config collector.yaml
# It expects a receiver called `otlp` in yours. Before Collector 0.144, write `otlphttp` for `otlp_http`.
processors:
  # Also keeps a full queue here from being reported to senders, whose retries would reach your backend twice.
  batch/mastwatch:
    timeout: 200ms
    send_batch_size: 512
    send_batch_max_size: 512

exporters:
  otlp_http/mastwatch:
    endpoint: ${env:MASTWATCH_ENDPOINT}
    compression: gzip
    headers:
      Authorization: Bearer ${env:MASTWATCH_INGEST_TOKEN}
    sending_queue:
      # Sending one request at a time keeps a run's spans in order.
      num_consumers: 1

service:
  # Separate pipelines keep your sampling and filters from removing spans that mastwatch needs.
  pipelines:
    traces/mastwatch:
      receivers: [otlp]
      processors: [batch/mastwatch]
      exporters: [otlp_http/mastwatch]
    # Some instrumentations send prompts and replies as log records.
    logs/mastwatch:
      receivers: [otlp]
      processors: [batch/mastwatch]
      exporters: [otlp_http/mastwatch]
