apiVersion: 1
providers:
  - {name: jigless, type: file, options: {path: /etc/grafana/provisioning/dashboards}}
