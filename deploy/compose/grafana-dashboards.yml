apiVersion: 1
providers:
  - name: Treeline
    type: file
    options: {path: /etc/grafana/dashboards}
