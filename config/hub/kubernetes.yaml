# A hub for `sidewatch wrap --hub`. Put in your image, and make the Secret. See docs/hub.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sidewatch-hub
data:
  sidewatch.toml: |
    [otlp]
    http = "0.0.0.0:4318"
    grpc = ""
    token_file = "/etc/sidewatch-token/token"
    max_request_bytes = 16_777_216  # What a burst of requests can take fits the memory limit.

    [metrics]
    listen = "0.0.0.0:19317"

    [memory]
    root = []  # No worker runs here.
    hook_socket = ""

    # [alertmanager]
    # endpoint = "http://alertmanager-operated.monitoring:9093"

    # With more than one replica, the commands ask the database that they share.
    # [fleet]
    # url = "postgresql://sidewatch_writer@postgres.monitoring/sidewatch"
    # password_file = "/etc/sidewatch-token/fleet-password"
---
apiVersion: v1
kind: Service
metadata:
  name: sidewatch-hub
spec:
  selector:
    app.kubernetes.io/name: sidewatch-hub
  sessionAffinity: ClientIP # A replica that stops hearing from a sandbox reports a gap.
  ports:
    - {name: otlp-http, port: 4318}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sidewatch-hub
spec:
  replicas: 1
  serviceName: sidewatch-hub
  selector:
    matchLabels:
      app.kubernetes.io/name: sidewatch-hub
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sidewatch-hub
        sidewatch: sidecar # What config/kubernetes/operator/podmonitor.yaml scrapes.
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sidewatch
          image: sidewatch
          ports:
            - {name: otlp-http, containerPort: 4318}
            - {name: sidewatch, containerPort: 19317}
          startupProbe:
            httpGet: {path: /readyz, port: sidewatch}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: sidewatch}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 192Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: journal, mountPath: /var/lib/sidewatch}
            - {name: settings, mountPath: /etc/sidewatch, readOnly: true}
            - {name: token, mountPath: /etc/sidewatch-token, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: sidewatch-hub}}
        - {name: token, secret: {secretName: sidewatch-hub}}
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
