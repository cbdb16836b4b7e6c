global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Each worker reports the tasks that it runs, so list them all as targets.
scrape_configs:
  - job_name: spile
    authorization:
      credentials: playground-metrics
    static_configs:
      - targets: ["worker:8083"]
