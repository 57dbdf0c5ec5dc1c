# A worker with sidewatch as a native sidecar (Kubernetes 1.29 or later): it is ready before the
# worker starts, and is stopped after the worker has ended. Put in your own two images.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sidewatch
data:
  sidewatch.toml: |
    drain_seconds = 20

    [metrics]
    listen = "0.0.0.0:19317"
    # Two scrapes of the PodMonitor, so that a bypass in the pod's last seconds still pages.
    last_scrape_seconds = 35

    [otlp]
    max_request_bytes = 16_777_216  # What a burst of requests can take fits the memory limit.

    [journal]
    keep_notes = true  # The worker's container does not mount the journal.

    [memory]
    read_only = ["policy"]

    # The journal goes with the pod. A back end keeps the spans and the findings.
    # [[forward]]
    # endpoint = "http://otel-collector.monitoring:4317"

    # The fleet's database keeps the records. Also turn on the volume `fleet` below.
    # [fleet]
    # url = "postgresql://sidewatch_writer@postgres.monitoring/sidewatch"
    # password_file = "/etc/sidewatch-fleet/password"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-worker
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: agent-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent-worker
        sidewatch: sidecar
    spec:
      automountServiceAccountToken: false
      # 200 s for the worker's teardown, then drain_seconds, last_scrape_seconds and 6 s more.
      terminationGracePeriodSeconds: 270
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000 # One uid for both containers, since stores are 0700.
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: sidewatch
          image: sidewatch
          restartPolicy: Always
          ports:
            - {name: sidewatch, containerPort: 19317}
          startupProbe:
            httpGet: {path: /readyz, port: sidewatch}
            periodSeconds: 1
            failureThreshold: 120
          # No readiness probe: a full journal must not take the worker's pod out of service.
          livenessProbe:
            httpGet: {path: /healthz, port: sidewatch}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: memory, mountPath: /mnt/memory, readOnly: true}
            - {name: hook, mountPath: /run/sidewatch}
            - {name: journal, mountPath: /var/lib/sidewatch}
            - {name: settings, mountPath: /etc/sidewatch, readOnly: true}
            # - {name: fleet, mountPath: /etc/sidewatch-fleet, readOnly: true}
      containers:
        - name: worker
          image: agent-worker # With sidewatch installed in it.
          # The guards of docs/guards.md, around your worker's command. They need no privilege.
          command: [sidewatch, wrap, --confine, --undo, --hold-secrets, --]
          args: [python, worker.py]
          envFrom:
            - secretRef: {name: agent-worker} # ANTHROPIC_ENVIRONMENT_ID and _KEY
          env:
            - {name: OTEL_SERVICE_NAME, value: agent-worker}
            - {name: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, value: "http://127.0.0.1:4317"}
            - {name: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, value: grpc}
            - {name: OTEL_BSP_SCHEDULE_DELAY, value: "1000"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: memory, mountPath: /mnt/memory}
            - {name: aside, mountPath: /var/lib/sidewatch-aside} # What undo keeps, hidden from the shell.
            # The hook can connect through a read-only mount, and the shell cannot swap the socket.
            - {name: hook, mountPath: /run/sidewatch, readOnly: true}
      volumes:
        - {name: memory, emptyDir: {}}
        - {name: aside, emptyDir: {}}
        - {name: hook, emptyDir: {}}
        - {name: journal, emptyDir: {}}
        - {name: settings, configMap: {name: sidewatch}}
        # - {name: fleet, secret: {secretName: sidewatch-fleet}}
