global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: treeline
    # A service's name resolves to each of its replicas.
    dns_sd_configs:
      - names: [producer, enricher, consumer, api, monitor]
        type: A
        port: 8080
