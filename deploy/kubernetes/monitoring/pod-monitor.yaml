# A ServiceMonitor would miss the workers, and its `service` label would replace the metrics' own.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: mastwatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mastwatch
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials:
          name: mastwatch
          key: MASTWATCH_METRICS_TOKEN
