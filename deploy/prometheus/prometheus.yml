global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules/*.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The rules take each job whose name starts with "mastwatch" as one installation: a process, or a whole cluster.
  - job_name: mastwatch
    authorization:
      credentials_file: metrics-token
    file_sd_configs:
      - files: [targets.yml]
