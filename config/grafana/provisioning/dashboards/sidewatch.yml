apiVersion: 1
providers:
  - name: sidewatch
    type: file
    options:
      path: /var/lib/grafana/dashboards
