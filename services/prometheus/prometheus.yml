global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: jigless
    static_configs:
      - {targets: ["gateway-inner:7451"], labels: {service: gateway}}
      - {targets: ["detection:7451"], labels: {service: detection}}
      - {targets: ["pose:7451"], labels: {service: pose}}
      - {targets: ["overlay:7451"], labels: {service: overlay}}
