global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: peerd
    static_configs:
      - targets: ["peer1:7422", "peer2:7422", "peer3:7422", "peer4:7422", "peer5:7422"]
