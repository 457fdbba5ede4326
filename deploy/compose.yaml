# A whole stack on made-up pumps: docker compose -f deploy/compose.yaml up --build
name: stream-outlier

x-ours: &ours
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  stream-outlier:
    <<: *ours
    command: [run, /etc/stream-outlier/pumps.yaml]
    stop_grace_period: 60s
    volumes:
      - ./pumps.yaml:/etc/stream-outlier/pumps.yaml:ro
      - events:/events:ro
      - state:/var/lib/stream-outlier
    depends_on: [demo-feed]

  demo-feed:
    <<: *ours
    init: true
    entrypoint: [python, /demo_feed.py, /events/pumps.jsonl]
    healthcheck: {disable: true}
    volumes:
      - ./demo_feed.py:/demo_feed.py:ro
      - events:/events

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream-outlier.json
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/datasources.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/dashboards.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/stream-outlier.json:ro

volumes:
  events:
  state:
  prometheus:
  alertmanager:
