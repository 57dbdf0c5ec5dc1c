# A hub for `sidewatch wrap --hub`, with Prometheus, Alertmanager and Grafana. See docs/hub.md.
# Only the hub's port 4318 is open to the network. The others listen on loopback.
name: sidewatch-hub

services:
  hub:
    build: ../..
    image: sidewatch
    pull_policy: build
    network_mode: host
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    mem_limit: 512m
    environment:
      SIDEWATCH_HUB_TOKEN: # From your shell. The hub does not start without it.
    volumes:
      - journal:/var/lib/sidewatch
      - ./sidewatch.toml:/etc/sidewatch/sidewatch.toml:ro

  prometheus:
    extends: {file: ../compose.yaml, service: prometheus}
  alertmanager:
    extends: {file: ../compose.yaml, service: alertmanager}
  grafana:
    extends: {file: ../compose.yaml, service: grafana}

volumes:
  journal:
  prometheus:
  alertmanager:
