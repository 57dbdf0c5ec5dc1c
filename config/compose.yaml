# sidewatch, Prometheus, Alertmanager and Grafana beside a worker on one Linux host.
# All use the host's network and listen on loopback only. See docs/containers.md.
name: sidewatch

x-service: &service
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  sidewatch:
    <<: *service
    build: ..
    image: sidewatch
    pull_policy: build
    user: "${WORKER_UID:-1000}" # Stores are 0700.
    read_only: true
    mem_limit: 512m # As in the pod.
    volumes:
      - journal:/var/lib/sidewatch
      - ./sidewatch.toml:/etc/sidewatch/sidewatch.toml:ro
      # Docker would make a missing folder for root, where neither worker nor daemon could write.
      - type: bind
        source: ${MEMORY_ROOT:-/mnt/memory}
        target: /mnt/memory
        read_only: true
        bind: {create_host_path: false}
      - type: bind
        source: /run/sidewatch
        target: /run/sidewatch
        bind: {create_host_path: false}

  # Your worker, guarded: `--profile worker`. Its image needs sidewatch installed, and bash.
  worker:
    <<: *service
    profiles: [worker]
    image: ${WORKER_IMAGE:-agent-worker}
    entrypoint: [sidewatch, wrap, --confine, --undo, --hold-secrets, --]
    command: [python, worker.py]
    user: "${WORKER_UID:-1000}"
    environment: [ANTHROPIC_ENVIRONMENT_ID, ANTHROPIC_ENVIRONMENT_KEY, ANTHROPIC_BASE_URL]
    stop_grace_period: 200s # In a long tool call, it can need 3 minutes to save its stores.
    depends_on: [sidewatch]
    volumes:
      - type: bind
        source: ${MEMORY_ROOT:-/mnt/memory}
        target: /mnt/memory
        bind: {create_host_path: false}
      - type: bind
        source: /run/sidewatch
        target: /run/sidewatch
        read_only: true
        bind: {create_host_path: false}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    read_only: true
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - prometheus:/prometheus
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    read_only: true
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - alertmanager:/alertmanager
      - ./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - ./prometheus/alertmanager.tmpl:/etc/alertmanager/alertmanager.tmpl:ro

  grafana:
    <<: *service
    image: grafana/grafana:11.6.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      # The agent's shell can reach loopback, so there is no admin with a known password.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/sidewatch.json
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro

  # The fleet's database: `--profile fleet`. It does not start without POSTGRES_PASSWORD.
  postgres:
    <<: *service
    profiles: [fleet]
    image: postgres:17
    user: "999"
    command: [postgres, -c, listen_addresses=127.0.0.1]
    environment:
      POSTGRES_DB: sidewatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
      # By default it trusts loopback, which the agent's shell can reach.
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    volumes:
      - postgres:/var/lib/postgresql/data

volumes:
  journal:
  postgres:
  prometheus:
  alertmanager:
