# For compose.yaml.
global: {scrape_interval: 5s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: inferbus
    static_configs: [{targets: ["forwarder:9464", "quick:9464", "careful:9464", "gateway:9464", "batch-worker:9464"]}]
