# An nginx access log with $request_time added to the combined format. In the sample, most requests
# fail for 15 seconds from 06:04:00.
source:
  type: file
  path: samples/nginx.log  # live: /var/log/nginx/access.log, with `follow: true`
  format:
    type: access_log
    log_format: '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" $request_time'
time: time_local
where: {path: {not: /health}}
aggregate: 1s  # the sample lasts five minutes; most sites do better with 1m
features:
  - {name: requests, aggregate: count}
  - {name: missing requests, aggregate: count, transforms: [absence], direction: high, min_deviation: 30}
  - name: 5xx share
    aggregate: share
    where: {status: {min: 500}}
    direction: high
    min_deviation: 0.5  # a window has only five requests here; 0.05 suits a busy one
  - {name: p95 latency, field: request_time, aggregate: quantile, q: 0.95, direction: high}
incidents: {close_after: 10 events}
