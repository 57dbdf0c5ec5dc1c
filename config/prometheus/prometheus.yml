# Prometheus beside one sidewatch, all on loopback. docs/alerts.md describes the rules.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
  # Each runbook_url is a path in the repository. To make them links, name where you keep it:
  # external_labels:
  #   sidewatch_runbook_base: https://git.example.com/ops/sidewatch/blob/main/

rule_files:
  - rules.yml

alerting:
  alert_relabel_configs:
    - action: labeldrop
      regex: sidewatch_runbook_base
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: sidewatch # SidewatchDown and SidewatchNotScraped go by this name.
    static_configs:
      - targets: ["127.0.0.1:19317"]
