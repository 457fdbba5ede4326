apiVersion: 1
providers:
  - name: stream-outlier
    type: file
    options:
      path: /etc/grafana/dashboards
