# How long each target takes to scrape, which every Prometheus records. Each series is a key.
#
#   stream-outlier run configs/prometheus.yaml
source:
  type: prometheus
  url: http://127.0.0.1:9090
  query: scrape_duration_seconds
  every: 1m
  history: 1d
features:
  - {field: value, direction: high, min_deviation: 0.05}
